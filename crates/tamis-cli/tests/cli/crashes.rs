//! Writes that are killed, run out of disk, or get a signal.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tempfile::{TempDir, tempdir};

use crate::binary::{CATALOG_URL, command, files_in, finish, rows, start, tamis};

/// Three runs of the index, so that the next write merges them.
const TABLES: &str = "
    SETPROJECT odps.timemachine.retention.days=0;
    CREATE TABLE t (id INT, code STRING) PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 1 BUCKETS;
    CREATE INDEX by_code ON t (code) INCLUDE (*);
    CREATE TABLE u (id INT) STORED AS TEXTFILE;
    INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'y');
    INSERT INTO t VALUES (3, 'c', 'x');
    INSERT INTO t VALUES (4, 'd', 'y')";
const STATE: &str = "SELECT id, code, dt FROM t UNION ALL SELECT id, '', '' FROM u ORDER BY 1, 2";

fn copy_of(original: &TempDir) -> TempDir {
    let folder = tempdir().unwrap();
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-R")
            .arg(original.path().join("."))
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    folder
}

/// The same, with its catalog in PostgreSQL.
fn shared_copy_of(original: &TempDir) -> TempDir {
    let (folder, url) = (tempdir().unwrap(), tamis_testing::new_catalog_url());
    let done = tamis(
        &folder,
        &[
            "restore",
            original.path().join("warehouse").to_str().unwrap(),
            &url,
            "--data",
            "warehouse",
        ],
    );
    assert_eq!(done.status, 0, "{}", done.err);
    std::fs::write(folder.path().join(CATALOG_URL), url).unwrap();
    folder
}

/// After one more write, nothing is left but what the tables and indexes have.
fn assert_tidy(folder: &TempDir, context: &str) {
    let report =
        rows(folder, "CREATE TABLE next (id INT); CHECK TABLE t; CHECK TABLE u; SHOW INDEXES ON t");
    let counts = report
        .lines()
        .zip([2, 2, 4])
        .map(|(line, position)| line.split('\t').nth(position).unwrap());
    let named: usize = counts.map(|count| count.parse::<usize>().unwrap()).sum();
    let store = folder.path().join("warehouse/_store");
    assert_eq!(files_in(&store.join("data")).len(), named, "{context}");
    assert!(files_in(&store.join("leases")).is_empty(), "{context}");
}

/// Stops the statement at each of its steps in turn, with each kind of catalog, and gives their names.
fn stop_everywhere(statement: &str, how: &str) -> BTreeSet<String> {
    let [alone, shared] =
        [copy_of, shared_copy_of].map(|copy| stop_on_copies(statement, how, copy));
    assert_eq!(alone, shared);
    alone
}

fn stop_on_copies(
    statement: &str,
    how: &str,
    copy_of: fn(&TempDir) -> TempDir,
) -> BTreeSet<String> {
    let original = tempdir().unwrap();
    let mut names = BTreeSet::new();
    let old = rows(&original, &format!("{TABLES}; {STATE}"));
    let new = rows(&copy_of(&original), &format!("{statement}; {STATE}"));
    for step in 0.. {
        let folder = copy_of(&original);
        let mut stopped = command(&folder, &["--threads", "1", "-e", statement]);
        let done = finish(
            stopped.env("FAILPOINTS", format!("step={step}*off->return({how})")).spawn().unwrap(),
        );
        let Some(name) = done.err.lines().find_map(|line| line.strip_prefix("fail point: ")) else {
            assert_eq!(done.status, 0, "{}", done.err);
            break;
        };
        let state = rows(&folder, STATE);
        let context = format!("{statement}, at {step}: {}", done.err);
        match done.status {
            0 => assert_eq!(state, new, "{context}"),
            1 => assert!(state == old && done.err.contains("no storage space"), "{context}"),
            status => assert!(status == 137 && (state == old || state == new), "{context}"),
        }
        assert_tidy(&folder, &context);
        names.insert(name.to_string());
    }
    names
}

const TWO_TABLES: &str = "FROM (SELECT 5 AS id) s
    INSERT OVERWRITE TABLE t PARTITION (dt = 'x') SELECT id, 'e' INSERT INTO u SELECT id";

#[test]
fn a_write_that_is_killed_at_any_step_leaves_the_old_tables_or_the_new() {
    let names = stop_everywhere(TWO_TABLES, "kill");
    let expected = "add checksums, apply a change, commit, create a file, forget removed files, \
        link into the layout, mark the layout as current, remove a replaced file, sync a directory, \
        sync a file, sync an index, unlink from the layout, write an index, write rows";
    assert_eq!(Vec::from_iter(names).join(", "), expected);
}

#[test]
fn a_disk_that_fills_at_any_step_is_an_error_before_the_commit_and_a_warning_after() {
    assert!(stop_everywhere(TWO_TABLES, "full").contains("commit"));
}

#[test]
fn upkeep_that_is_killed_at_any_step_loses_nothing() {
    for statement in [
        "BEGIN; CREATE TABLE c CLONE t; DELETE FROM t WHERE id = 1; INSERT INTO u SELECT id FROM c; DROP TABLE c; COMMIT",
        "ALTER TABLE t PARTITION (dt = 'x') COMPACT",
        "ALTER TABLE t DROP PARTITION (dt = 'y')",
    ] {
        assert!(stop_everywhere(statement, "kill").contains("remove a replaced file"));
    }
}

#[test]
fn a_kill_while_a_warehouse_is_made_or_cleared_needs_no_repair() {
    let folder = tempdir().unwrap();
    let kill = |script: &str, step: usize| {
        let mut killed = command(&folder, &["-e", script]);
        finish(killed.env("FAILPOINTS", format!("step={step}*off->return(kill)")).spawn().unwrap())
            .err
    };
    assert!((0..20).any(|step| kill(TABLES, step).contains("name the catalog")));
    rows(&folder, TABLES);
    assert!(kill("INSERT INTO u VALUES (1)", 2).contains("write rows"));
    assert!(
        (0..9).any(
            |step| kill("ALTER TABLE t TOUCH PARTITION (dt = 'x')", step).contains("abandoned")
        )
    );
    assert_tidy(&folder, "");
}

#[test]
fn a_signal_ends_a_spilling_write_and_leaves_nothing() {
    let script = "INSERT INTO u SELECT DISTINCT -value FROM range(2000000000)";
    for (signal, status) in [("-INT", Some(130)), ("-TERM", Some(143)), ("-KILL", None)] {
        let folder = tempdir().unwrap();
        rows(&folder, TABLES);
        let before = files_in(folder.path());
        let mut child = start(&folder, &["--memory-limit", "16M", "-e", script]);
        let data = folder.path().join("warehouse/_store/data");
        while files_in(&data).iter().all(|path| before.contains(path)) {
            assert!(child.try_wait().unwrap().is_none(), "{}", finish(child).err);
            std::thread::sleep(Duration::from_millis(10));
        }
        let kill = format!("kill {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), status);
        if status.is_some() {
            assert_eq!(files_in(folder.path()), before);
        }
        assert_tidy(&folder, signal);
    }
}

#[test]
fn an_upgrade_that_is_killed_at_any_step_loses_nothing() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tamis/tests/formats/1");
    let read = |name| std::fs::read_to_string(fixture.join(name)).unwrap();
    let mut names = BTreeSet::new();
    for step in 0.. {
        let folder = tempdir().unwrap();
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(fixture.join("warehouse"))
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
        let mut killed = command(&folder, &["-e", "SHOW TABLES"]);
        let done = finish(
            killed.env("FAILPOINTS", format!("step={step}*off->return(kill)")).spawn().unwrap(),
        );
        assert_eq!(rows(&folder, &read("check.sql")), read("check.expected.tsv"), "{}", done.err);
        if done.status == 0 {
            break;
        }
        names.insert(done.err);
    }
    assert_eq!(
        Vec::from_iter(names),
        ["fail point: commit an upgrade\n", "fail point: upgrade a table of the catalog\n"]
    );
}

#[test]
fn a_killed_write_to_an_external_table_is_finished_or_undone_by_the_next() {
    const LAKE: &str = "SETPROJECT odps.timemachine.retention.days=0;
        CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (dt STRING) STORED AS TEXTFILE LOCATION 'lake';
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO t VALUES (3, 'a')";
    let mut outcomes = BTreeSet::new();
    for step in 0.. {
        let folder = tempdir().unwrap();
        rows(&folder, LAKE);
        let mut stopped = command(
            &folder,
            &["--threads", "1", "-e", "INSERT OVERWRITE TABLE t VALUES (4, 'a'), (5, 'c')"],
        );
        let done = finish(
            stopped.env("FAILPOINTS", format!("step={step}*off->return(kill)")).spawn().unwrap(),
        );
        if done.status == 0 {
            break;
        }
        let seen = rows(&folder, "SELECT id FROM t ORDER BY 1");
        rows(&folder, "CREATE TABLE next (id INT)");
        let files = files_in(&folder.path().join("lake"));
        let mut on_disk: Vec<_> =
            files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
        on_disk.sort();
        assert_eq!(on_disk.concat(), seen, "{}", done.err);
        assert!(files.iter().all(|file| !file.to_string_lossy().contains(".tamis")), "{files:?}");
        outcomes.insert(seen);
    }
    assert_eq!(Vec::from_iter(outcomes), ["1\n2\n3\n", "2\n4\n5\n"]);
}
