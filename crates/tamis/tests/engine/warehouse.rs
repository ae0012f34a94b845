//! What is on disk: the Hive layout, clean-up, snapshots, damage and old formats.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use tamis::ErrorKind;

use crate::house::{House, NO_HISTORY, cells, copy, data, files_in, threads};

const TRADES: &str = "
    CREATE TABLE t (id INT) PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS;
    INSERT INTO t PARTITION (dt = 'a') SELECT * FROM range(10)";

fn stored_files(house: &House) -> usize {
    files_in(&house.path().join("_store/data")).len()
}

#[test]
fn reading_does_not_make_a_warehouse() {
    let mut house = House::new();
    assert_eq!(house.run("SELECT 1; SHOW TABLES; DROP TABLE IF EXISTS t"), ["1"]);
    assert!(!house.path().exists());
}

#[test]
fn the_view_holds_only_current_files_under_hives_names() {
    let mut house = House::new();
    house.run(NO_HISTORY);
    house.run(TRADES);
    house.run("INSERT INTO t PARTITION (dt) VALUES (1, 'a'), (1, '../x'), (1, NULL)");
    let view = house.path().join("t");
    assert_eq!(
        files_in(&view),
        [
            "dt=..%2Fx/000001_0.parquet",
            "dt=__HIVE_DEFAULT_PARTITION__/000001_0.parquet",
            "dt=a/000000_0.parquet",
            "dt=a/000001_0.parquet",
            "dt=a/000001_0_copy_1.parquet",
        ]
    );

    house.run(
        "INSERT OVERWRITE TABLE t PARTITION (dt = 'a') SELECT id FROM t WHERE dt = 'a' AND id = 1",
    );
    assert_eq!(files_in(&view.join("dt=a")), ["000001_0.parquet"]);
    assert_eq!(
        house.run(&format!("SELECT * FROM '{}/dt=a/*.parquet'", view.display())),
        ["1\ta", "1\ta"]
    );
    assert_eq!(stored_files(&house), 3);

    house.run("DROP TABLE t");
    assert!(!view.exists());
    assert_eq!(stored_files(&house), 0);
}

#[test]
fn files_that_are_not_ours_are_never_removed() {
    let mut house = House::new();
    house.run(TRADES);
    fs::write(house.path().join("t/dt=a/notes.parquet"), "mine").unwrap();
    house.run("DROP TABLE t");
    assert_eq!(files_in(&house.path().join("t")), ["dt=a/notes.parquet"]);
    assert!(house.refusal(TRADES).contains("holds files that are not this warehouse's"));
}

#[test]
fn a_write_that_fails_late_changes_nothing_and_leaves_nothing() {
    let mut house = House::new();
    house.run("CREATE TABLE t (id SMALLINT); INSERT INTO t VALUES (1)");
    assert!(
        house.refusal("INSERT OVERWRITE TABLE t SELECT * FROM range(40000)").contains("'32768'")
    );
    assert!(
        house
            .refusal("CREATE TABLE u (id SMALLINT) AS SELECT * FROM range(40000)")
            .contains("'32768'")
    );
    assert_eq!(house.run("SELECT * FROM t; SHOW TABLES"), ["1", "t"]);
    assert_eq!(stored_files(&house), 1);
    assert!(files_in(&house.path().join("_store/leases")).is_empty());
}

#[test]
fn the_next_write_clears_what_a_dead_writer_left() {
    let mut house = House::new();
    house.run(TRADES);
    fs::write(house.path().join("_store/leases/dead"), "1").unwrap();
    fs::create_dir(house.path().join("_store/data/dead")).unwrap();
    fs::write(house.path().join("_store/data/dead/0.parquet"), "half").unwrap();
    house.run("CREATE TABLE u (id INT)");
    assert_eq!(stored_files(&house), 2);
    assert!(files_in(&house.path().join("_store/leases")).is_empty());
}

#[test]
fn a_reader_keeps_its_snapshot_while_its_files_are_replaced() {
    let mut reader = House::with(threads(1));
    reader.run(NO_HISTORY);
    reader.run(
        "CREATE TABLE t (id INT) CLUSTERED BY (id) INTO 16 BUCKETS;
         INSERT INTO t SELECT * FROM range(160000)",
    );
    let mut writer = reader.again(threads(1));
    let mut rows = reader.session.execute(&tamis::split("SELECT * FROM t")[0]).unwrap();
    let first = rows.next().unwrap().unwrap().num_rows();
    writer.run("INSERT OVERWRITE TABLE t VALUES (1)");
    assert_eq!(stored_files(&writer), 17);
    assert_eq!(first + rows.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 160_000);

    writer.run("CREATE TABLE u (id INT)");
    assert_eq!(stored_files(&writer), 1);
}

#[test]
fn racing_appends_all_land_and_racing_updates_lose_nothing() {
    let mut house = House::new();
    house.run(
        "CREATE TABLE t (n INT) PARTITIONED BY (dt STRING);
         INSERT INTO t PARTITION (dt = 'count') VALUES (0)",
    );
    let increment =
        "INSERT OVERWRITE TABLE t PARTITION (dt = 'count') SELECT n + 1 FROM t WHERE dt = 'count'";
    std::thread::scope(|scope| {
        for mut racer in [(); 4].map(|()| house.again(threads(1))) {
            scope.spawn(move || {
                for _ in 0..5 {
                    racer.run("INSERT INTO t PARTITION (dt = 'log') VALUES (1)");
                    while let Err(error) = racer.attempt(increment) {
                        assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
                    }
                }
            });
        }
    });
    assert_eq!(
        house.run("SELECT dt, sum(n) FROM t GROUP BY dt ORDER BY dt"),
        ["count\t20", "log\t20"]
    );
    assert_eq!(files_in(&house.path().join("t")).len(), 21);
}

#[test]
fn a_table_larger_than_memory_loads_in_order_and_serves_as_a_producer() {
    let mut options = threads(2);
    options.memory_limit = Some(24 << 20);
    let mut house = House::with(options);
    house.run(
        "CREATE TABLE t (id BIGINT, note STRING) CLUSTERED BY (id) SORTED BY (id DESC) INTO 2 BUCKETS;
         INSERT INTO t SELECT value * 7919 % 200003, repeat('x', 150) FROM range(200003)",
    );
    assert!(house.job().writes[0].spilled_bytes > 24 << 20);

    let mut one_thread = house.again(threads(1));
    let file = house.path().join("t/000001_0.parquet");
    let rows = one_thread
        .session
        .execute(&tamis::split(&format!("SELECT id FROM '{}'", file.display()))[0]);
    let ids = rows.unwrap().flat_map(|batch| cells(&batch.unwrap()));
    assert!(ids.map(|row| -row[0].parse::<i64>().unwrap()).is_sorted());

    let joined = "SELECT /*+ dynamicfilter(x, y) */ count(*), sum(y.id), min(length(x.note))
                  FROM t x JOIN t y ON x.id = y.id";
    assert_eq!(house.run(joined), ["200003\t20000500003\t150"]);
    assert_eq!(house.job().filters[0].kind.as_deref(), Some("bloom"));
}

#[test]
fn a_damaged_file_is_an_error_under_the_name_that_the_user_sees() {
    let mut house = House::new();
    house.run(TRADES);
    let victim = house.path().join("t/dt=a/000001_0.parquet");
    fs::set_permissions(&victim, fs::Permissions::from_mode(0o644)).unwrap();
    let file = fs::File::options().write(true).open(&victim).unwrap();
    let damage: [&dyn Fn(); 2] =
        [&|| file.write_all_at(&[0xff; 16], 4).unwrap(), &|| file.set_len(20).unwrap()];
    for damage in damage {
        damage();
        let error = house.attempt("SELECT sum(id) FROM t").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains("t/dt=a/000001_0.parquet"), "{error}");
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let mut house = House::new();
    house.run(TRADES);
    let catalog = house.path().join("_store/catalog.sqlite");
    // SQLite keeps `user_version` at this offset.
    fs::File::options()
        .write(true)
        .open(&catalog)
        .unwrap()
        .write_all_at(&[0, 0, 0, 99], 60)
        .unwrap();
    let before = (files_in(&house.path()), fs::read(&catalog).unwrap());
    assert!(house.refusal("SELECT * FROM t").contains("format version 99"));
    assert!(house.refusal("CREATE TABLE u (id INT)").contains("format version 99"));
    assert_eq!(before, (files_in(&house.path()), fs::read(&catalog).unwrap()));
}

/// A copy of a released warehouse, whose rows have been checked. `make.sql` there wrote it, and it
/// must never be written again.
fn released_warehouse(name: &str) -> House {
    let mut house = House::new();
    let fixture = data("formats").join(name);
    copy(&fixture.join("warehouse"), &house.path());
    let read = |name| fs::read_to_string(fixture.join(name)).unwrap();
    assert_eq!(
        house.run(&read("check.sql")),
        read("check.expected.tsv").lines().collect::<Vec<_>>()
    );
    house
}

#[test]
fn a_view_of_format_1_keeps_its_columns() {
    released_warehouse("1-views");
}

#[test]
fn a_warehouse_of_format_1_opens_whole_and_takes_writes() {
    let mut house = released_warehouse("1");
    assert!(house.scan("orders").indexes[0].applied);
    for table in
        ["trades", "every_type", "notes", "sparks", "records", "sales.fees", "sales.orders"]
    {
        house.run(&format!("CHECK TABLE {table}"));
    }

    house.run("INSERT INTO trades PARTITION (dt = '20240818') VALUES (7, 0.07)");
    assert_eq!(
        house.run("SELECT amount FROM trades WHERE id = 7 AND dt = '20240818' ORDER BY 1"),
        ["0.07", "7.50"]
    );
    assert_eq!(house.scan("trades").buckets.read, 1);

    // Its history starts at the upgrade.
    let history = house.attempt("SHOW HISTORY FOR TABLE trades").unwrap();
    assert_eq!(history[1][7], "History starts here");
    house.run(&format!(
        "RESTORE TABLE trades TO VERSION AS OF {}; CHECK TABLE trades",
        history[1][0]
    ));
    assert_eq!(house.run("SELECT amount FROM trades WHERE id = 7 AND dt = '20240818'"), ["7.50"]);
}

#[test]
fn sessions_that_race_to_upgrade_a_warehouse_all_find_it_whole() {
    let house = House::new();
    copy(&data("formats/1/warehouse"), &house.path());
    std::thread::scope(|scope| {
        for mut racer in [(); 6].map(|()| house.again(threads(1))) {
            scope.spawn(move || {
                racer.run("INSERT INTO sales.fees (id, dt) VALUES (9, 'new'); CHECK TABLE trades")
            });
        }
    });
    assert_eq!(house.again(threads(1)).run("SELECT count(*) FROM sales.fees"), ["8"]);
}

#[test]
fn a_view_keeps_the_columns_of_each_file_and_of_each_version() {
    let mut house = House::new();
    let file = house.save("a.csv", "id,fee\n1,5\n");
    house.run(&format!(
        "CREATE VIEW fees AS SELECT 0 AS id, 0 AS fee UNION ALL SELECT * FROM {file}"
    ));
    house.save("a.csv", "card,fee,id\n4111,5,1\n");
    assert_eq!(house.run("SELECT sum(id), sum(fee) FROM fees"), ["1\t5"]);
    house.save("a.csv", "id,card\n1,4111\n");
    assert!(house.refusal("SELECT * FROM fees").contains("no longer gives the column fee"));

    let edges = house.save("edges.csv", "src,dst,weight\n1,2,5\n");
    house.run(&format!(
        "CREATE VIEW path AS WITH RECURSIVE p (n, cost) AS (SELECT 1L, 0L UNION ALL
             SELECT b, c FROM p JOIN {edges} e (a, b, c) ON a = n) SELECT max(n) AS n FROM p"
    ));
    house.save("edges.csv", "src,weight,dst\n1,5.25,2\n");
    assert_eq!(house.run("SELECT * FROM path"), ["2"]);

    house.run("CREATE TABLE t AS SELECT 1 AS a");
    let then = house.job().committed_version.unwrap();
    house.run(&format!("ALTER TABLE t ADD COLUMNS (c INT); UPDATE t SET c = 3;
        CREATE VIEW at_two AS SELECT (SELECT max(c) FROM t) AS n FROM t VERSION AS OF {then}, (SELECT 99 AS c) other"));
    assert_eq!(house.run("SELECT * FROM at_two"), ["3"]);
}

#[test]
fn a_variable_never_gives_the_rows_of_a_later_transaction() {
    let mut house = House::new();
    house.run(
        "CREATE TABLE t (a INT); BEGIN; INSERT INTO t VALUES (5); @w := SELECT * FROM t; ROLLBACK",
    );
    assert!(
        house.refusal("BEGIN; INSERT INTO t VALUES (6); SELECT * FROM @w").contains("has changed")
    );
}

#[test]
fn an_upgraded_view_knows_its_tables_columns() {
    let mut house = House::new();
    copy(&data("formats/1/warehouse"), &house.path());
    house.run("ALTER TABLE sales.fees ALTER COLUMN note FIRST; ALTER TABLE sales.fees RENAME COLUMN id TO fee_id");
    assert_eq!(house.run("SELECT fee FROM sales.first"), ["1"]);
}

#[test]
fn a_warehouse_of_format_2_opens_whole_with_its_history() {
    let mut house = released_warehouse("2");
    assert!(house.scan("trades").indexes[0].applied);
    let row = house.attempt(
        "SET odps.optimizer.force.dynamic.filter=true; SELECT label, tags FROM covered WHERE k = 7",
    );
    assert_eq!(row.unwrap(), [["label of 7", r#"{"x":[3.5,null]}"#]]);
    assert!(house.scan("covered").indexes[0].gave_rows);
    house.run("INSERT INTO covered SELECT * FROM covered; CHECK TABLE covered");
    house.run("UNDROP DATABASE sales; RESTORE TABLE trades TO VERSION AS OF 5; INSERT INTO notes (id) VALUES (9)");
    for table in ["trades", "twin", "notes", "sales.fees", "prices"] {
        house.run(&format!("CHECK TABLE {table}"));
    }
}

#[test]
fn a_statement_is_cancelled_from_another_thread_and_the_session_goes_on() {
    let mut house = House::new();
    house.run(TRADES);
    let endless = "SELECT max(value), 'a' FROM range(1000000000000)";
    for script in [endless.to_string(), format!("INSERT INTO t {endless}")] {
        let watcher = house.session.watcher();
        let canceller = std::thread::spawn(move || {
            while watcher.progress().is_none() {
                std::thread::yield_now();
            }
            watcher.cancel();
        });
        assert_eq!(house.attempt(&script).unwrap_err().kind(), ErrorKind::Cancelled);
        canceller.join().unwrap();
    }
    assert_eq!(house.run("SELECT count(*) FROM t"), ["10"]);
}

#[test]
fn sorts_that_spill_side_by_side_share_the_limit() {
    let mut options = threads(2);
    options.memory_limit = Some(32 << 20);
    let mut house = House::with(options);
    house.run("CREATE TABLE t AS SELECT value * 7919 % 400009 AS id, repeat('x', 60) AS note FROM range(400009)");
    house.run("SET odps.optimizer.cbo.rule.filter.black=hj");
    let joined =
        "SELECT count(*), max(length(a.note) + length(b.note)) FROM t a JOIN t b ON a.id = b.id";
    assert_eq!(house.run(joined), ["400009\t120"]);
    assert_eq!(house.job().joins[0].strategy, "merge");
}

#[test]
fn a_lost_catalog_is_damage_and_not_an_empty_warehouse() {
    let mut house = House::new();
    house.run(TRADES);
    let catalog = house.path().join("_store/catalog.sqlite");
    fs::remove_file(&catalog).unwrap();
    for statement in ["SHOW TABLES", "CREATE TABLE u (a INT)"] {
        assert_eq!(house.attempt(statement).unwrap_err().kind(), ErrorKind::Corrupt);
    }
    assert!(!catalog.exists());
}

#[test]
fn a_blocked_directory_leaves_no_other_stale() {
    let mut house = House::new();
    house.run(TRADES);
    house.run("CREATE TABLE u AS SELECT 1 AS id");
    let blocker = house.path().join("t/dt=b");
    fs::write(&blocker, "").unwrap();
    house.run("INSERT INTO t VALUES (1, 'b'); INSERT OVERWRITE u VALUES (2)");
    assert!(house.warnings().contains("dt=b"), "{}", house.warnings());
    let read = |path: &str| format!("SELECT id FROM '{}/{path}/*.parquet'", house.path().display());
    let [of_u, of_b] = ["u", "t/dt=b"].map(read);
    assert_eq!(house.run(&of_u), ["2"]);

    fs::remove_file(&blocker).unwrap();
    house.run("INSERT INTO u VALUES (3)");
    assert_eq!(house.run(&of_b), ["1"]);
}

#[test]
fn load_data_removes_no_file_that_has_more_than_was_loaded() {
    let mut house = House::new();
    let [lake, wide, deep, whole] =
        ["lake", "wide.parquet", "deep.parquet", "whole.parquet"].map(|name| house.quoted(name));
    house.run(&format!(
        "CREATE TABLE t (id INT, fees MAP<STRING, STRUCT<tax: INT>>);
         COPY (SELECT 1 id, map('a', named_struct('tax', 2)) fees) TO {whole};
         COPY (SELECT *, 3 extra FROM {whole}) TO {wide};
         COPY (SELECT 1 id, map('a', named_struct('tax', 2, 'tip', 3)) fees) TO {deep};
         INSERT OVERWRITE DIRECTORY {lake} STORED AS PARQUET SELECT * FROM {whole};
         CREATE EXTERNAL TABLE e (id INT) STORED AS PARQUET LOCATION {lake}"
    ));
    for (path, why) in [(lake, "external table e"), (wide, "column extra"), (deep, "column fees")] {
        let refusal = house.refusal(&format!("LOAD DATA INPATH {path} INTO TABLE t"));
        assert!(refusal.contains(why), "{refusal}");
        house.run(&format!("LOAD DATA LOCAL INPATH {path} INTO TABLE t"));
    }
    std::os::unix::fs::symlink(
        house.folder.path().join("whole.parquet"),
        house.folder.path().join("lake/link"),
    )
    .unwrap();
    let refusal =
        house.refusal(&format!("MSCK REPAIR TABLE e; LOAD DATA INPATH {whole} INTO TABLE t"));
    assert!(refusal.contains("external table e"), "{refusal}");
    house.run(&format!("DROP TABLE e; LOAD DATA INPATH {whole} INTO TABLE t"));
    assert_eq!(house.run("SELECT count(*) FROM t"), ["4"]);
    assert!(house.attempt(&format!("SELECT * FROM {whole}")).is_err());
}
