//! What a user may do. A new kind of statement does not compile until `statement/access/rules.rs` has a rule for it, and
//! fails a test here until it has a line in [`STATEMENTS`].

use std::collections::BTreeSet;

use tamis::ErrorKind;

use crate::house::House;

const WAREHOUSE: &str = "
    CREATE TABLE pay (id INT, salary INT, card STRING) PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS;
    INSERT INTO pay VALUES (1, 4111, 'secret', '20240818');
    CREATE INDEX by_salary ON pay (salary);
    CREATE VIEW ids AS SELECT id FROM pay WHERE salary > 0;
    CREATE DATABASE other;
    CREATE CATALOG lake USING hive OPTIONS (uri 'thrift://127.0.0.1:1');
    CREATE SQL FUNCTION twice(@n INT) AS @n * 2;
    CREATE USER ana PASSWORD 'made-up'; CREATE USER bo PASSWORD 'made-up'; CREATE ROLE clerk";

/// Each is refused to a user with no rights. `HOME` is the directory that holds the warehouse.
const STATEMENTS: &str = "
    SELECT * FROM pay; SELECT count(*) FROM pay; SELECT * FROM ids; SELECT max_pt('pay'); SELECT 1 FROM pay VERSION AS OF 2;
    SELECT (SELECT max(id) FROM pay); SELECT * FROM 'HOME/ids.csv'; SELECT * FROM 'HOME/warehouse/pay/*/*.parquet';
    EXPLAIN SELECT * FROM pay; EXPLAIN ANALYZE DELETE FROM pay; @rows := SELECT * FROM pay; CACHE TABLE pay;
    DESCRIBE pay; DESCRIBE EXTENDED pay; SHOW COLUMNS IN pay; SHOW PARTITIONS pay; SHOW BUCKETS pay; SHOW STATISTICS pay;
    SHOW INDEXES ON pay; SHOW TBLPROPERTIES pay; SHOW HISTORY FOR TABLE pay; SHOW HISTORY FOR TABLES; SHOW CREATE TABLE pay;
    SHOW CREATE TABLE ids; SHOW GRANTS FOR bo; USE other; SET tamis.clock=2020-01-01; SETPROJECT odps.timemachine.retention.days=3;
    INSERT INTO pay VALUES (2, 2, '', ''); FROM range(1) INSERT INTO pay SELECT 1, 1, '', '' INSERT INTO pay SELECT 2, 2, '', 'b';
    UPDATE pay SET salary = 0; DELETE FROM pay; TRUNCATE TABLE pay;
    MERGE INTO pay USING (SELECT 1 AS id) s ON pay.id = s.id WHEN MATCHED THEN DELETE;
    COPY pay FROM 'HOME/ids.csv'; COPY (SELECT 1) TO 'HOME/out.csv'; INSERT OVERWRITE DIRECTORY 'HOME/out' SELECT 1;
    LOAD DATA INPATH 'HOME/ids.csv' INTO TABLE pay PARTITION (dt = '1');
    CREATE TABLE mine (n INT); CREATE TEMPORARY TABLE mine AS SELECT * FROM pay; CREATE TABLE mine CLONE pay; CREATE TABLE mine LIKE pay;
    CREATE EXTERNAL TABLE mine (n INT) LOCATION 'HOME/out'; CREATE VIEW mine AS SELECT 1 AS n; CREATE INDEX mine ON pay (card);
    CREATE DATABASE mine; CREATE SQL FUNCTION mine(@n INT) AS @n; DROP FUNCTION twice;
    ALTER TABLE pay RENAME TO mine; ALTER TABLE pay ADD COLUMNS (n INT); ALTER TABLE pay DROP PARTITION (dt = '20240818');
    ALTER VIEW ids AS SELECT 1 AS id; ALTER INDEX by_salary ON pay REBUILD; ALTER DATABASE other SET DBPROPERTIES ('a' = 'b');
    DROP TABLE pay; DROP VIEW ids; DROP INDEX by_salary ON pay; DROP DATABASE other;
    MSCK REPAIR TABLE pay; REFRESH TABLE pay; ANALYZE TABLE pay COMPUTE STATISTICS; CHECK TABLE pay; VACUUM; VACUUM pay;
    BACKUP TO 'HOME/copy'; RESTORE TABLE pay TO VERSION AS OF 2; PURGE TABLE pay; REPAIR TABLE pay FROM 'HOME/copy'; CLAIM LOCATION 'HOME/out';
    CREATE USER eve PASSWORD 'x'; ALTER USER bo PASSWORD 'x'; DROP USER bo; CREATE ROLE mine; DROP ROLE clerk;
    GRANT admin TO ana; GRANT SELECT ON pay TO ana; REVOKE clerk FROM bo; KILL 1;
    CREATE CATALOG mine USING hive OPTIONS (uri 'thrift://127.0.0.1:1'); DROP CATALOG lake; USE lake.sales;
    SELECT * FROM lake.sales.pay; DESCRIBE lake.sales.pay; SHOW TABLES IN lake.sales; CREATE INDEX mine ON lake.sales.pay (id);
    INSERT INTO lake.sales.pay VALUES (1); CREATE EXTERNAL TABLE mine STORED BY ICEBERG LOCATION 'HOME/out'";

/// These touch only the session.
const OPEN_TO_ALL: [&str; 6] = ["BEGIN", "COMMIT", "RELEASE", "RESET", "ROLLBACK", "SAVEPOINT"];

/// The administrator's session, and Ana's.
fn team() -> (House, House) {
    let mut house = House::new();
    house.save("ids.csv", "id\n1\n");
    house.run(WAREHOUSE);
    house.session.list_as_client("test");
    let mut ana = House {
        name: house.name.clone(),
        folder: house.folder.clone(),
        session: house.session.fork(),
    };
    ana.session.act_as(&house.session.find_user("ana").unwrap().unwrap());
    (house, ana)
}

fn is_refused(house: &mut House, statement: &str) -> bool {
    let Err(error) = house.attempt(statement) else { return false };
    assert_eq!(error.kind(), ErrorKind::Forbidden, "{statement}: {error}");
    assert!(
        !["4111", "secret", "20240818"]
            .iter()
            .any(|value| error.to_string().contains(value) && !statement.contains(value)),
        "{error}"
    );
    true
}

#[test]
fn every_kind_of_statement_is_refused_to_a_user_with_no_rights() {
    let (house, mut ana) = team();
    let script = STATEMENTS.replace("HOME", house.folder.path().to_str().unwrap());
    let mut tried = BTreeSet::from(OPEN_TO_ALL);
    for source in tamis_sql::split(&script) {
        tried.insert(
            tamis_sql::parse(&source, &[])
                .unwrap_or_else(|error| panic!("{}: {error}", source.text))
                .kind()
                .keywords(),
        );
        assert!(is_refused(&mut ana, &source.text), "{}", source.text);
    }
    // Each kind's keywords are a string in that file.
    let kinds = include_str!("../../../tamis-sql/src/kind.rs").split("=> \"").skip(1);
    assert_eq!(tried, kinds.map(|rest| rest.split('"').next().unwrap()).collect());
    for listing in [
        "SHOW TABLES",
        "SELECT * FROM information_schema.columns",
        "SELECT * FROM information_schema.partitions",
        "SHOW GRANTS",
        "SHOW PROCESSLIST",
    ] {
        assert_eq!(ana.run(listing), [""; 0], "{listing}");
    }
}

#[test]
fn a_grant_of_columns_opens_no_other_by_any_route() {
    let (mut house, mut ana) = team();
    house.run("GRANT SELECT (id) ON pay TO clerk; GRANT clerk TO ana; GRANT CREATE ON DATABASE default TO ana");
    assert_eq!(ana.run("SELECT id, count(*) FROM pay GROUP BY id"), ["1\t1"]);
    assert_eq!(ana.run("SELECT column_name FROM information_schema.columns"), ["id"]);
    for statement in [
        "SELECT * FROM pay",
        "SELECT id FROM pay WHERE salary > 1",
        "SELECT id FROM pay ORDER BY salary",
        "SELECT count(*) FROM pay GROUP BY card",
        "SELECT id, rank() OVER (ORDER BY salary) FROM pay",
        "SELECT id FROM pay JOIN (SELECT 4111 AS salary) guess USING (salary)",
        "SELECT id FROM pay NATURAL JOIN (SELECT 4111 AS salary) guess",
        "SELECT id FROM pay p WHERE EXISTS (SELECT 1 FROM range(9) WHERE value = p.salary)",
        "SELECT id FROM pay TABLESAMPLE (BUCKET 1 OUT OF 2 ON salary)",
        "SELECT max_pt('pay')",
        "SHOW PARTITIONS pay",
        "SELECT id FROM pay VERSION AS OF 2",
        "CREATE TABLE mine CLONE pay",
        "CREATE VIEW mine AS SELECT salary FROM pay",
    ] {
        assert!(is_refused(&mut ana, statement), "{statement}");
    }
    for statement in [
        "SELECT * FROM pay",
        "SELECT struct(p.*) FROM pay p",
        "SELECT `s.*` FROM pay",
        "SELECT `z.*` FROM pay",
        "SELECT * FROM pay PIVOT (count(id) FOR id IN (1))",
        "SELECT a.id FROM pay a NATURAL JOIN pay b",
        "SELECT a FROM pay p (a, b, c, d)",
        "SHOW PARTITIONS pay",
        "SELECT max_pt('pay')",
        "SELECT salry FROM pay",
    ] {
        let said = ana.refusal(statement);
        assert!(!["salary", "card", "dt"].iter().any(|name| said.contains(name)), "{said}");
        assert_eq!(said.contains("on a column"), !statement.contains("salry"), "{said}");
    }
    let said = ana.refusal("SET odps.sql.allow.fullscan=false; SELECT id FROM pay");
    assert!(said.contains("on a partition column"), "{said}");
    house.run("DROP ROLE clerk");
    assert!(is_refused(&mut ana, "SELECT id FROM pay"));
}

#[test]
fn a_grant_of_a_views_column_follows_its_name_and_opens_no_other() {
    let (mut house, mut ana) = team();
    house.run("CREATE VIEW v AS SELECT salary, id, card FROM pay; GRANT SELECT (id) ON v TO ana");
    for change in [
        "SELECT 1",
        "ALTER VIEW v AS SELECT card, salary, id FROM pay",
        "CREATE OR REPLACE VIEW v AS SELECT id, salary, card FROM pay",
    ] {
        house.run(change);
        assert_eq!(ana.run("SELECT id FROM v"), ["1"]);
        assert_eq!(ana.run("SELECT column_name FROM information_schema.columns"), ["id"]);
        for column in ["salary", "card", "*"] {
            assert!(is_refused(&mut ana, &format!("SELECT {column} FROM v")), "{change}");
        }
    }
    house.run(
        "ALTER VIEW v AS SELECT card FROM pay; ALTER VIEW v AS SELECT card, salary AS id FROM pay",
    );
    assert!(is_refused(&mut ana, "SELECT id FROM v"));
}

#[test]
fn a_view_reads_with_its_owners_rights_as_they_are_now() {
    let (mut house, mut ana) = team();
    house.run("GRANT SELECT ON ids TO ana; GRANT CREATE ON DATABASE default TO ana");
    assert_eq!(ana.run("CREATE VIEW mine AS SELECT * FROM ids; SELECT * FROM mine"), ["1"]);
    assert!(is_refused(&mut ana, "EXPLAIN ANALYZE SELECT * FROM ids"));
    house.run("REVOKE SELECT ON ids FROM ana");
    assert!(
        is_refused(&mut ana, "SELECT * FROM mine") && is_refused(&mut house, "SELECT * FROM mine")
    );
}

fn version(house: &mut House) -> i64 {
    house.run("SELECT 1");
    house.job().read_version.unwrap()
}

#[test]
fn history_gives_a_user_no_right_that_the_present_does_not() {
    let (mut house, mut ana) = team();
    house.run("GRANT ALL ON DATABASE other TO ana; CREATE VIEW other.v AS SELECT card FROM pay; CREATE TABLE other.moved (n INT);
        CREATE DATABASE hr; CREATE TABLE hr.pay AS SELECT 4111 AS n");
    let then = version(&mut house);
    house.run("ALTER VIEW other.v AS SELECT id FROM pay; ALTER TABLE other.moved RENAME TO default.moved; DROP TABLE moved;
        DROP DATABASE hr CASCADE; CREATE DATABASE hr; GRANT ALL ON DATABASE hr TO ana");
    for statement in [
        format!("RESTORE TABLE other.v TO VERSION AS OF {then}"),
        format!("RESTORE TABLE other.moved TO VERSION AS OF {then}"),
        format!("SELECT * FROM hr.pay VERSION AS OF {then}"),
        "UNDROP TABLE hr.pay".into(),
    ] {
        assert!(is_refused(&mut ana, &statement), "{statement}");
    }
    assert_eq!(ana.run("SHOW HISTORY FOR TABLES IN hr"), [""; 0]);
    ana.refusal("PURGE TABLE hr.pay");
    assert_eq!(house.run("UNDROP TABLE hr.pay; SELECT * FROM hr.pay"), ["4111"]);

    let history = "SHOW HISTORY FOR TABLE other.mine";
    assert!(
        ana.run(&format!("CREATE TABLE other.mine AS SELECT 'secret' AS s; {history}"))[0]
            .contains("secret")
    );
    house.run("DROP USER ana; CREATE USER ana PASSWORD 'x'; GRANT SELECT ON other.mine TO ana");
    ana.session.act_as(&house.session.find_user("ana").unwrap().unwrap());
    assert!(!ana.run(history)[0].contains("secret"));
}

#[test]
fn a_grant_reaches_nothing_of_a_database_that_was_made_anew_in_one_commit() {
    let (mut house, mut ana) = team();
    house.run("CREATE DATABASE hr; CREATE TABLE hr.pay AS SELECT 4111 AS n; CREATE TABLE other.moved (n INT)");
    let then = version(&mut house);
    house.run("ALTER TABLE other.moved RENAME TO hr.moved; BEGIN; DROP DATABASE hr CASCADE; CREATE DATABASE hr; COMMIT;
        GRANT ALL ON DATABASE hr TO ana; GRANT ALL ON DATABASE other TO ana");
    for statement in [
        format!("SELECT * FROM hr.pay VERSION AS OF {then}"),
        format!("RESTORE TABLE other.moved TO VERSION AS OF {then}"),
        "UNDROP TABLE hr.pay".into(),
    ] {
        assert!(is_refused(&mut ana, &statement), "{statement}");
    }
    let listed = format!("SELECT table_name FROM information_schema.tables VERSION AS OF {then}");
    assert_eq!(ana.run(&listed), ["moved"]);
    assert!(!ana.refusal("SELECT * FROM hr.pay").contains("UNDROP"));

    // One that is altered, or dropped and brought back, is still the same.
    house.run("CREATE TABLE hr.own AS SELECT 7 AS n; DROP TABLE hr.own; ALTER DATABASE hr SET DBPROPERTIES ('a' = 'b');
        DROP DATABASE hr; UNDROP DATABASE hr; GRANT ALL ON DATABASE hr TO ana");
    assert_eq!(ana.run("UNDROP TABLE hr.own; SELECT * FROM hr.own"), ["7"]);
}

#[test]
fn a_grant_on_a_table_reads_its_past_only_while_it_exists() {
    let (mut house, mut ana) = team();
    house.run("GRANT SELECT ON pay TO ana");
    let past = format!("SELECT id FROM pay VERSION AS OF {}", version(&mut house));
    assert_eq!(ana.run(&past), ["1"]);
    house.run("CREATE OR REPLACE TABLE pay AS SELECT 2 AS id");
    assert!(is_refused(&mut ana, &past));
}

#[test]
fn bringing_back_a_view_neither_borrows_rights_nor_lends_them() {
    let (mut house, mut ana) = team();
    house.run(
        "CREATE VIEW other.v AS SELECT card FROM pay; DROP VIEW other.v;
        GRANT ALL ON DATABASE other TO ana; GRANT SELECT ON ids TO ana",
    );
    ana.run("CREATE TEMPORARY TABLE default.pay (card STRING)");
    assert!(is_refused(&mut ana, "UNDROP VIEW other.v"));
    house.run("GRANT SELECT ON pay TO ana");
    ana.run("UNDROP VIEW other.v");
    house.run("REVOKE SELECT ON pay FROM ana");
    // It is still the administrator's.
    assert_eq!(house.run("SELECT * FROM other.v"), ["secret"]);
}

#[test]
fn a_view_that_is_broken_names_nothing_beneath_it_to_its_reader() {
    let (mut house, mut ana) = team();
    house.run("CREATE VIEW whole AS SELECT * FROM pay; CREATE VIEW v AS SELECT id FROM whole; GRANT SELECT ON v TO ana;
        ALTER TABLE pay DROP COLUMNS (card)");
    assert!(house.refusal("SELECT * FROM v").contains("card"));
    let said = ana.refusal("SELECT * FROM v");
    assert!(said.contains("its owner") && !said.contains("card"), "{said}");
}

#[test]
fn a_grant_of_a_location_opens_its_files_and_never_the_warehouses() {
    let (mut house, mut ana) = team();
    let folder = house.folder.path().display().to_string();
    house.run(&format!("GRANT SELECT ON LOCATION '{folder}' TO ana"));
    assert_eq!(ana.run(&format!("SELECT * FROM '{folder}/ids.csv'")), ["1"]);
    assert!(is_refused(&mut ana, &format!("COPY (SELECT 1) TO '{folder}/out.csv'")));
    assert!(is_refused(&mut ana, &format!("SELECT * FROM '{folder}/warehouse/pay/*/*.parquet'")));
}

#[test]
fn no_error_and_no_past_version_tells_of_the_rows_that_a_view_hides() {
    let (mut house, mut ana) = team();
    house.run(
        "INSERT INTO pay VALUES (2, 0, 'open', '20240819');
         CREATE TABLE allowed AS SELECT * FROM (VALUES (1), (2)) ids (id);
         CREATE VIEW joined AS SELECT pay.* FROM pay JOIN allowed ON pay.id = allowed.id;
         CREATE VIEW listed AS SELECT * FROM pay WHERE id IN (SELECT id FROM allowed);
         CREATE VIEW lowest AS SELECT * FROM pay QUALIFY rank() OVER (ORDER BY salary) = 1",
    );
    let before = house.job().committed_version.unwrap();
    house.run("DELETE FROM allowed WHERE id = 1");
    for view in ["joined", "listed", "lowest"] {
        house.run(&format!("GRANT SELECT ON {view} TO ana"));
        for test in [
            "salary + 2147483647 > 0",
            "assert_true(card = 'open') IS NULL",
            "assert_true(dt = '20240819') IS NULL",
        ] {
            assert_eq!(ana.run(&format!("SELECT id FROM {view} WHERE {test}")), ["2"]);
        }
        assert!(is_refused(&mut ana, &format!("SELECT * FROM {view} VERSION AS OF {before}")));
    }
    // A comparison still prunes.
    assert_eq!(ana.run("SELECT id FROM joined WHERE dt = '20240819'"), ["2"]);
    assert_eq!(ana.scan("pay").partitions.read, 1);
}

#[test]
fn alter_alone_loses_and_changes_no_value() {
    let (mut house, mut ana) = team();
    house.run("GRANT ALTER ON pay TO ana");
    ana.run("ALTER TABLE pay ADD COLUMNS (n INT); ALTER TABLE pay SET TBLPROPERTIES ('comment' = 'salaries')");
    for change in [
        "DROP COLUMNS (card)",
        "SET LIFECYCLE 1",
        "SET TBLPROPERTIES ('odps.timemachine.retention.days' = '0')",
        "PARTITION (dt = '20240818') RENAME TO PARTITION (dt = '1')",
        "ADD PARTITION (dt = '20240818')",
    ] {
        assert!(is_refused(&mut ana, &format!("ALTER TABLE pay {change}")), "{change}");
    }
}
