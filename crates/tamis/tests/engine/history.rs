//! History and transactions, where they touch the disk, the clock or another session.

use std::fs;

use parquet::file::reader::{FileReader, SerializedFileReader};
use tamis::ErrorKind;

use crate::house::{House, NO_HISTORY, files_in, threads};

fn stored_bytes(house: &House) -> u64 {
    let data = house.path().join("_store/data");
    files_in(&data).iter().map(|name| data.join(name).metadata().unwrap().len()).sum()
}

fn fact(house: &mut House, name: &str) -> u64 {
    let facts = house.attempt("DESCRIBE FORMATTED t").unwrap();
    facts.iter().find(|row| row[0] == name).unwrap()[1].parse().unwrap()
}

#[test]
fn going_back_copies_nothing_and_a_purge_frees_what_history_was_said_to_hold() {
    let mut house = House::new();
    house.run("CREATE TABLE t AS SELECT * FROM range(5000); INSERT OVERWRITE t VALUES (1)");
    let before = stored_bytes(&house);
    house.run(
        "RESTORE TABLE t TO VERSION AS OF 1; CREATE TABLE c CLONE t; DROP TABLE t; UNDROP TABLE t",
    );
    assert_eq!(stored_bytes(&house), before);

    // The clone still has the first file, so only the second is history's alone.
    house.run("TRUNCATE TABLE t");
    let held = fact(&mut house, "History Bytes");
    assert!(held > 0);
    house.run("PURGE TABLE t");
    assert_eq!((stored_bytes(&house), fact(&mut house, "History Bytes")), (before - held, 0));
    assert_eq!(house.run("SELECT count(*) FROM c"), ["5000"]);
}

#[test]
fn history_says_when_who_and_what_and_a_time_finds_its_version() {
    let mut house = House::new();
    house.session.set_user("billing");
    house.run(
        "SET odps.sql.timezone=Asia/Shanghai;
         CREATE TABLE t (n INT) PARTITIONED BY (dt INT);
         INSERT INTO t VALUES (1, 1), (2, 2);
         BEGIN; INSERT INTO t VALUES (3, 2); DELETE FROM t\n  WHERE n = 2; COMMIT;
         DROP TABLE t",
    );
    let history = house.attempt("DESCRIBE HISTORY t").unwrap();
    let shown = |rows: &[Vec<String>]| {
        Vec::from_iter(
            rows.iter().map(|row| [0, 2, 3, 5, 7].map(|position| &*row[position]).join("|")),
        )
    };
    assert_eq!(
        shown(&history),
        [
            "4|billing|NULL|NULL|DROP TABLE t",
            "3|billing|2|2|INSERT INTO t VALUES (3, 2); DELETE FROM t WHERE n = 2",
            "2|billing|2|2|INSERT INTO t VALUES (1, 1), (2, 2)",
            "1|billing|0|0|CREATE TABLE t (n INT) PARTITIONED BY (dt INT)",
        ]
    );
    let of_first = house.attempt("SHOW HISTORY FOR TABLE t PARTITION (dt = 1)").unwrap();
    assert_eq!(
        shown(&of_first),
        ["4|billing|NULL|NULL|DROP TABLE t", "2|billing|1|1|INSERT INTO t VALUES (1, 1), (2, 2)"]
    );
    assert_eq!(house.attempt("SHOW HISTORY FOR TABLES").unwrap()[0][3..7], ["t", "true", "1", "7"]);

    let time = &history[1][1];
    for (written, sum) in [
        (format!("'{time}'"), "4"),
        (format!("'{time}+08:00'"), "4"),
        (format!("'{}'", history[2][1]), "3"),
    ] {
        assert_eq!(house.run(&format!("SELECT sum(n) FROM t TIMESTAMP AS OF {written}")), [sum]);
        assert_eq!(
            house.run(&format!(
                "SET tamis.as_of={written}; SELECT sum(n) FROM t; SET tamis.as_of=latest"
            )),
            [sum]
        );
    }
    house.refusal("SELECT * FROM t");
    let job = house.job();
    assert_eq!(
        (job.read_version, job.committed_version, job.error_kind.as_deref()),
        (Some(4), None, Some("not_found"))
    );
}

#[test]
fn a_query_keeps_its_files_through_a_purge_and_through_the_end_of_its_transaction() {
    let mut house = House::with(threads(1));
    house.run("CREATE TABLE t CLUSTERED BY (value) INTO 16 BUCKETS AS SELECT * FROM range(160000); TRUNCATE TABLE t");
    let cases = [
        ("", "t VERSION AS OF 1", "PURGE TABLE t"),
        ("BEGIN; INSERT INTO t SELECT * FROM range(160000)", "t", "ROLLBACK"),
        (
            &format!("{NO_HISTORY}; INSERT INTO t SELECT * FROM range(160000); BEGIN"),
            "t",
            "TRUNCATE TABLE t; COMMIT",
        ),
    ];
    for (before, relation, during) in cases {
        house.run(before);
        let mut rows =
            house.session.execute(&tamis::split(&format!("SELECT * FROM {relation}"))[0]).unwrap();
        let first = rows.next().unwrap().unwrap().num_rows();
        house.run(&format!("{during}; VACUUM"));
        assert_eq!(first + rows.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 160_000);
        house.run("VACUUM");
        assert_eq!(stored_bytes(&house), 0, "{during}");
    }
}

#[test]
fn a_transaction_is_unseen_until_its_commit_and_conflicts_only_over_what_it_read_and_writes() {
    let mut house = House::new();
    let mut other = house.again(threads(1));
    house.run("CREATE TABLE t (n INT) PARTITIONED BY (dt INT); CREATE TABLE u (n INT); INSERT INTO t VALUES (1, 1)");
    for (work, conflicts) in [
        ("INSERT INTO t VALUES (0, 1)", false),
        ("INSERT INTO u SELECT n FROM t", false),
        ("SELECT n FROM t WHERE dt = 2; INSERT INTO t VALUES (0, 2)", false),
        ("SELECT n FROM t WHERE dt = 1; INSERT INTO t VALUES (0, 2)", true),
        ("SAVEPOINT s; SELECT n FROM t; ROLLBACK TO s; INSERT INTO t VALUES (0, 2)", true),
        ("INSERT INTO u SELECT n FROM t; DROP TABLE t", true),
        ("CREATE TABLE c CLONE t; TRUNCATE TABLE t PARTITION (dt = 1)", true),
        ("ALTER TABLE t CHANGE n n STRING", true),
        ("SHOW PARTITIONS t; INSERT INTO t VALUES (0, 2)", true),
        ("SELECT * FROM information_schema.partitions; INSERT INTO t VALUES (0, 2)", true),
    ] {
        let state = "SELECT count(*) FROM t; SELECT count(*) FROM u; SHOW TABLES";
        let before = other.run(state);
        house.run(&format!("BEGIN; {work}"));
        assert_eq!(other.run(state), before, "{work}");
        other.run("INSERT INTO t VALUES (1, 1)");
        let appended = other.run(state);
        let outcome = house.attempt("COMMIT").map_err(|error| error.kind()).err();
        assert_eq!(outcome, conflicts.then_some(ErrorKind::Conflict), "{work}");
        assert_eq!(other.run(state) == appended, conflicts, "{work}");
    }
}

#[test]
fn what_relied_on_a_table_being_empty_or_dropped_conflicts_once_it_has_not_been() {
    for (before, work, meanwhile) in [
        (
            "",
            "ALTER TABLE t SET TBLPROPERTIES ('skip.header.line.count' = '1')",
            "INSERT INTO t VALUES (1)",
        ),
        (
            "DROP TABLE t",
            "UNDROP TABLE t",
            "UNDROP TABLE t; ALTER TABLE t ADD COLUMNS (fee INT); DROP TABLE t",
        ),
        ("", "DROP TABLE t PURGE", "ALTER TABLE t RENAME TO u; DROP TABLE u"),
    ] {
        let mut house = House::new();
        house.run(&format!("CREATE TABLE t (n INT) STORED AS TEXTFILE; {before}; BEGIN; {work}"));
        house.again(threads(1)).run(meanwhile);
        assert_eq!(house.attempt("COMMIT").unwrap_err().kind(), ErrorKind::Conflict, "{work}");
    }
}

#[test]
fn a_loaded_file_stays_if_an_external_table_has_it_by_the_commit() {
    let mut house = House::new();
    let (file, inbox) = (house.save("inbox/a", "1\n"), house.quoted("inbox"));
    house.run(&format!(
        "CREATE TABLE t (n INT) STORED AS TEXTFILE; BEGIN; LOAD DATA INPATH {file} INTO TABLE t;
         CREATE EXTERNAL TABLE e (n INT) STORED AS TEXTFILE LOCATION {inbox}; COMMIT"
    ));
    assert!(house.warnings().contains("the external table e reads it"));
    assert_eq!(house.run("SELECT * FROM t; SELECT * FROM e"), ["1", "1"]);
}

#[test]
fn a_catalog_that_a_copy_shares_is_not_written() {
    let mut house = House::new();
    house.run("CREATE TABLE t AS SELECT 1 AS n");
    let shared = house.folder.path().join("catalog.sqlite");
    fs::hard_link(house.path().join("_store/catalog.sqlite"), &shared).unwrap();
    assert!(house.refusal("DROP TABLE t PURGE").contains("is a hard link"));
    fs::remove_file(shared).unwrap();
    assert_eq!(house.run("INSERT INTO t VALUES (2); SELECT sum(n) FROM t"), ["3"]);
}

#[test]
fn markers_are_no_fault_and_a_namesake_of_the_file_list_is_kept() {
    let mut house = House::new();
    house.run("CREATE TABLE t AS SELECT 1 AS n");
    house.save("warehouse/t/_SUCCESS", "");
    house.run("CHECK TABLE t");
    house.save("warehouse/t/tamis_files.txt", "my notes\n");
    house.run("DROP TABLE t");
    assert_eq!(files_in(&house.path().join("t")), ["_SUCCESS", "tamis_files.txt"]);
}

#[test]
fn a_transaction_moves_its_loaded_files_only_if_it_commits() {
    let mut house = House::new();
    let load = format!("LOAD DATA INPATH {} INTO TABLE t", house.save("inbox/a", "1\n"));
    let file = house.folder.path().join("inbox/a");
    house.run(&format!("CREATE TABLE t (n INT) STORED AS TEXTFILE; BEGIN; SAVEPOINT s; {load}"));
    assert!(house.refusal(&load).contains("has not moved"));
    house.run("ROLLBACK TO s; INSERT INTO t VALUES (2); COMMIT");
    assert!(file.exists());
    assert_eq!(house.run(&format!("BEGIN; {load}; COMMIT; SELECT sum(n) FROM t")), ["3"]);
    assert!(!file.exists());
}

#[test]
fn a_file_under_one_of_hives_names_is_kept_and_can_be_loaded() {
    let mut house = House::new();
    house.run(&format!(
        "{NO_HISTORY}; CREATE TABLE t (n INT) PARTITIONED BY (dt INT) STORED AS TEXTFILE"
    ));
    let quoted = house.save("warehouse/t/dt=1/000000_0", "7\n");
    let theirs = house.path().join("t/dt=1/000000_0");
    for statement in [
        "ALTER TABLE t ADD PARTITION (dt = 1)",
        "MSCK REPAIR TABLE t",
        "INSERT INTO t VALUES (1, 1)",
        "INSERT OVERWRITE t VALUES (2, 1)",
        "TRUNCATE TABLE t",
    ] {
        house.run(statement);
        assert!(
            house.warnings().contains(&format!("LOAD DATA INPATH {quoted}")),
            "{statement}: {}",
            house.warnings()
        );
        assert_eq!(fs::read_to_string(&theirs).unwrap(), "7\n", "{statement}");
    }
    house.run("DROP TABLE t; CREATE TABLE u (n INT) STORED AS TEXTFILE");
    assert!(theirs.exists());

    let quoted = house.save("warehouse/u/000000_0", "8\n");
    house.run("INSERT INTO u VALUES (1)");
    house.run(&format!("LOAD DATA INPATH {quoted} INTO TABLE u"));
    assert_eq!(house.warnings(), "");
    assert_eq!(house.run("SELECT sum(n) FROM u; CHECK TABLE u")[0], "9");
    assert!(
        house
            .refusal(&format!("LOAD DATA INPATH {quoted} INTO TABLE u"))
            .contains("the warehouse's own")
    );
}

#[test]
fn compact_gives_every_file_todays_names_and_then_has_nothing_to_do() {
    let mut house = House::new();
    house.run(
        "CREATE TABLE t (a BOOLEAN, b TINYINT, c FLOAT, d DECIMAL(38,10), e VARCHAR(4), f CHAR(4), g BINARY, h DATE,
           i TIMESTAMP, j DATETIME, k ARRAY<STRING>, l MAP<STRING,INT>, m STRUCT<x:DATE,y:ARRAY<CHAR(2)>>, n DECIMAL(5,2));
         INSERT INTO t (a) VALUES (true);
         ALTER TABLE t COMPACT",
    );
    assert!(house.job().writes.is_empty());
    for change in ["RENAME COLUMN a TO z", "CHANGE n n DECIMAL(9,4)", "ADD COLUMNS (m.w INT)"] {
        for statement in [&format!("ALTER TABLE t {change}"), "CHECK TABLE t"] {
            house.run(statement);
            assert!(house.warnings().contains("run ALTER TABLE t COMPACT"), "{statement}");
        }
        house.run("ALTER TABLE t COMPACT; CHECK TABLE t");
        assert_eq!(house.warnings(), "", "{change}");
    }
    house.run("ALTER TABLE t DROP COLUMN b; ALTER TABLE t ADD COLUMNS (o INT FIRST); ALTER TABLE t COMPACT");
    let file =
        SerializedFileReader::new(fs::File::open(house.path().join("t/000000_0.parquet")).unwrap())
            .unwrap();
    let fields = file.metadata().file_metadata().schema().get_fields().iter().take(3);
    assert_eq!(
        Vec::from_iter(fields.map(|field| (field.name(), field.get_basic_info().id()))),
        [("o", 15), ("z", 1), ("c", 3)]
    );
}
