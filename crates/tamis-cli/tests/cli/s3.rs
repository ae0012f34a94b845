//! Tables and files on S3.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::binary::{Finished, command, files_in, finish};
use crate::s3_server::{Fault, SECRET, Server, Trouble};

struct Cloud {
    server: Server,
    folder: TempDir,
    /// What scripts call `${root}`: a prefix that no other test has.
    root: String,
}

impl Cloud {
    fn new(server: Server) -> Self {
        let folder = tempdir().unwrap();
        let root =
            format!("s3://books/{}", &folder.path().file_name().unwrap().to_str().unwrap()[1..]);
        Self { server, folder, root }
    }

    fn attempt(&self, script: &str, variables: &[(&str, &str)]) -> Finished {
        let root = format!("root={}", self.root);
        let mut process = command(&self.folder, &["--job-log", "log", "-d", &root, "-e", script]);
        self.server.point(process.envs(variables.iter().copied()));
        finish(process.spawn().unwrap())
    }

    fn run(&self, script: &str) -> String {
        let done = self.attempt(script, &[]);
        assert_eq!(done.status, 0, "{}\n{script}", done.err);
        done.out
    }

    fn refusal(&self, script: &str) -> String {
        let done = self.attempt(script, &[]);
        assert_eq!(done.status, 1, "{script}");
        done.err
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn last_job(&self) -> Value {
        serde_json::from_str(self.log().lines().last().unwrap()).unwrap()
    }

    fn trouble(&self, operation: &'static str, fault: Fault, after: usize, times: usize) {
        *self.server.watch.trouble.lock().unwrap() =
            Some(Trouble { operation, fault, after, times });
    }
}

const TRADES: &str = "
    CREATE TABLE t (id INT, code STRING) PARTITIONED BY (dt STRING) CLUSTERED BY (id) INTO 2 BUCKETS
      LOCATION '${root}/t';
    CREATE INDEX by_code ON t (code);
    INSERT INTO t SELECT value, md5(value), if(value < 50, 'a', 'b/c d') FROM range(100)";
const NO_HISTORY: &str = "SETPROJECT odps.timemachine.retention.days=0";
const IN_PLACE: &str = "SELECT count(*), sum(id) FROM '${root}/t/*/*.parquet'";

#[test]
fn a_managed_table_lives_on_s3_and_its_old_files_go_with_its_history() {
    let cloud = Cloud::new(Server::start().or_another());
    cloud.run(TRADES);
    assert_eq!(cloud.run("SELECT id, dt FROM t WHERE code = md5(70)"), "70\tb/c d\n");
    assert_eq!(cloud.last_job()["scans"][0]["files"]["read"], 1);
    let store = files_in(&cloud.folder.path().join("warehouse/_store/data"));
    assert!(store.iter().all(|path| path.extension().unwrap() == "index"), "{store:?}");

    cloud.run(
        "DELETE FROM t WHERE id = 7; INSERT INTO t VALUES (7, '', 'a'); ALTER TABLE t COMPACT",
    );
    assert!(cloud.run("CHECK TABLE t").starts_with("t\tok\t4\t100\t"));
    let list =
        fs::read_to_string(cloud.folder.path().join("warehouse/t/dt=a/tamis_files.txt")).unwrap();
    let counts = list.lines().map(|url| cloud.run(&format!("SELECT count(*) FROM '{url}'")));
    assert_eq!(counts.map(|count| count.trim().parse::<u32>().unwrap()).sum::<u32>(), 50);

    cloud.run("VACUUM t");
    assert_eq!(cloud.run("SELECT count(*) FROM t VERSION AS OF 4"), "99\n");
    cloud.run(NO_HISTORY);
    assert!(cloud.attempt("VACUUM t DRY RUN", &[]).err.contains("would remove 3 of the files"));
    assert_ne!(cloud.run(IN_PLACE), "100\t4950\n");
    assert_eq!(cloud.run(&format!("VACUUM t; {IN_PLACE}")), "100\t4950\n");
    assert!(cloud.run("SHOW CREATE TABLE t").contains(&format!("LOCATION '{}/t'", cloud.root)));

    assert!(cloud.refusal(&format!("DROP TABLE t; {IN_PLACE}")).contains("no file matches"));
}

#[test]
fn external_tables_and_files_on_s3_are_read_in_place_and_never_changed() {
    let cloud = Cloud::new(Server::start().or_another());
    cloud.run(TRADES);
    let create = "CREATE EXTERNAL TABLE e (id INT, code STRING) PARTITIONED BY (dt STRING)
        CLUSTERED BY (id) INTO 2 BUCKETS STORED AS PARQUET LOCATION '${root}/t/'; MSCK REPAIR TABLE e";
    assert_eq!(cloud.run(&format!("{create}; SELECT dt FROM e WHERE id = 70")), "b/c d\n");
    assert_eq!(cloud.last_job()["scans"][0]["buckets"]["read"], 1);

    cloud.run("DELETE FROM t WHERE id = 7; PURGE TABLE t");

    assert_eq!(cloud.run("SELECT sum(id) FROM e"), "4943\n");
    assert_eq!(cloud.run(&format!("DROP TABLE e; VACUUM; {IN_PLACE}")), "99\t4943\n");

    // One file, large enough to be uploaded in parts.
    cloud.run(
        "CREATE TABLE notes (id INT, note STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
               LOCATION '${root}/notes' AS SELECT value, repeat('x', 1000) FROM range(9000)",
    );
    let sums = "SELECT sum(id), sum(length(note)) FROM";
    let load = "CREATE TABLE here (id INT, note STRING);
                COPY here FROM '${root}/notes' (format => 'csv', header => false)";
    assert_eq!(
        cloud.run(&format!("{sums} notes; {load}; {sums} here")),
        "40495500\t9000000\n".repeat(2)
    );
    assert!(
        cloud
            .refusal("LOAD DATA INPATH '${root}/notes' INTO TABLE notes")
            .contains("LOAD DATA LOCAL")
    );
    assert!(cloud.refusal("SELECT * FROM '${root}/none.parquet'").contains("does not exist"));
}

#[test]
fn a_lookup_on_s3_fetches_little_in_few_requests_side_by_side() {
    let cloud = Cloud::new(Server::start());
    cloud.run("CREATE TABLE t CLUSTERED BY (id) INTO 4 BUCKETS LOCATION '${root}/t' AS
               SELECT value AS id, md5(value) AS a, md5(-value) AS b, value * 7 AS c FROM range(80000)");
    let lookup =
        "SELECT count(a), count(b), sum(c) FROM range(40000, 40400) k JOIN t ON k.value = t.id";
    cloud.server.watch.reads.store(0, SeqCst);
    assert_eq!(cloud.run(lookup), "400\t400\t112558600\n");
    let job = cloud.last_job();
    let watch = &cloud.server.watch;
    let scan = job["scans"].as_array().unwrap().iter().find(|scan| scan["table"] == "t").unwrap();
    let bytes = |which| scan["bytes"][which].as_u64().unwrap();
    assert!(10 * bytes("read") < bytes("total"), "{scan}");
    assert_eq!(scan["requests"], watch.reads.load(SeqCst));
    // For each file: its footer, its indexes, the key's pages, and each other column's.
    assert!(watch.reads.load(SeqCst) <= 4 * 6, "{scan}");
    assert!(watch.most_at_once.load(SeqCst) > 2);
}

#[test]
fn trouble_on_s3_is_retried_or_reported_and_commits_nothing_partial() {
    let cloud = Cloud::new(Server::start());
    cloud.trouble("PutObject", Fault::Busy, 1, 3);
    cloud.run(TRADES);
    for (fault, times) in [(Fault::Busy, 3), (Fault::Silent, 1)] {
        cloud.trouble("GetObject", fault, 1, times);
        let done = cloud.attempt("SELECT sum(id) FROM t", &[("AWS_TIMEOUT", "1s")]);
        assert_eq!(done.out, "4950\n", "{}", done.err);
        assert_eq!(cloud.server.watch.trouble.lock().unwrap().unwrap().times, 0);
    }
    cloud.trouble("GetObject", Fault::Denied, 1, usize::MAX);
    assert!(cloud.refusal("SELECT sum(id) FROM t").contains("the request to S3 failed"));

    let overwrite = "INSERT OVERWRITE TABLE t SELECT -id, code, dt FROM t";
    cloud.trouble("PutObject", Fault::Denied, 2, usize::MAX);
    assert!(cloud.refusal(overwrite).contains("cannot write s3://books/"));
    cloud.trouble("PutObject", Fault::Denied, 0, 0);
    let kill = |step| {
        cloud.attempt(overwrite, &[("FAILPOINTS", &format!("step={step}*off->return(kill)"))])
    };
    assert!((24..60).any(|step| kill(step).err.contains("apply a change")));
    assert_ne!(cloud.run(IN_PLACE), "100\t4950\n");
    assert_eq!(
        cloud.run(&format!("SELECT sum(id) FROM t; VACUUM; {IN_PLACE}")),
        "4950\n100\t4950\n"
    );
    assert!(!cloud.log().contains(SECRET));
}

#[test]
fn secrets_reach_neither_the_catalog_nor_the_log() {
    let cloud = Cloud::new(Server::start());
    cloud.run(&format!("{TRADES}; SET fs.s3a.secret.key={SECRET}"));
    for statement in [
        format!("CREATE TABLE u (id INT) LOCATION 's3a://tamis:{SECRET}@books/u'"),
        format!("CREATE TABLE u (id INT) TBLPROPERTIES ('fs.s3a.secret.key' = '{SECRET}')"),
        format!("ALTER TABLE t SET TBLPROPERTIES ('aws.session.token' = '{SECRET}')"),
    ] {
        assert!(cloud.refusal(&statement).contains("AWS_"));
    }
    for file in files_in(cloud.folder.path()) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(SECRET), "{file:?}");
    }
}

#[test]
fn a_copy_or_a_backup_never_removes_the_live_tables_files() {
    let cloud = Cloud::new(Server::start());
    cloud.run(&format!("{TRADES}; BACKUP TO 'backup'; BACKUP TO 'whole' WITH REMOTE FILES"));
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.args(["-a", "warehouse", "copy"])
            .current_dir(&cloud.folder)
            .status()
            .unwrap()
            .success()
    );
    let within =
        |warehouse: &str, script: &str| cloud.attempt(script, &[("TAMIS_WAREHOUSE", warehouse)]);
    let total = "SELECT sum(id) FROM t";
    for other in ["backup", "copy"] {
        assert_eq!(within(other, total).out, "4950\n");
        let refusal = within(other, "DELETE FROM t WHERE id = 7").err;
        assert!(
            refusal.contains("this one is a copy") && refusal.contains("CLAIM LOCATION"),
            "{refusal}"
        );
        assert!(within(other, "DROP TABLE t PURGE; VACUUM").err.contains("left 4 of the files"));
    }
    assert!(within("another", TRADES).err.contains("owned by another warehouse"));

    // A rename is no copy.
    fs::rename(cloud.folder.path().join("warehouse"), cloud.folder.path().join("moved")).unwrap();
    assert!(within("moved", &format!("{total}; CHECK TABLE t")).out.starts_with("4950\nt\tok"));
    assert_eq!(within("copy", "CLAIM LOCATION '${root}/t'").status, 0);
    assert_eq!(within("moved", "DELETE FROM t WHERE id = 7").status, 1);
    assert!(
        within("moved", "CLAIM LOCATION '${root}/t'; DROP TABLE t PURGE")
            .err
            .contains("removed 4 of the files")
    );

    // The location is empty and free now, and this backup needs none of it.
    assert_eq!(within("another", TRADES).err, "");
    let done = within(
        "whole",
        &format!(
            "INSERT INTO t VALUES (50, '', 'a'); {total}; SELECT id FROM t WHERE code = md5(70); CHECK TABLE t"
        ),
    );
    assert!(done.out.starts_with("5000\n70\nt\tok"), "{}", done.err);
}

#[test]
fn space_on_s3_is_freed_without_applying_a_lifecycle() {
    let cloud = Cloud::new(Server::start());
    cloud.run(&format!("{TRADES}; ALTER TABLE t SET LIFECYCLE 1; DELETE FROM t WHERE id = 7"));
    assert_eq!(
        cloud.run(&format!(
            "SET tamis.clock=2999-01-01; VACUUM FILES ONLY; {IN_PLACE}; SELECT count(*) FROM t"
        )),
        "99\t4943\n99\n"
    );
}

#[test]
fn a_lookup_takes_few_requests_and_none_from_the_cache_on_disk() {
    let cloud = Cloud::new(Server::start());
    cloud.run(
        "SET tamis.page_rows=32; CREATE TABLE t CLUSTERED BY (id) INTO 1 BUCKETS LOCATION '${root}/t' AS
         SELECT value AS id, md5(value) AS code FROM range(60000)",
    );
    cloud.server.watch.most_at_once.store(0, SeqCst);
    let look_up = |variables: &[(&str, &str)]| {
        let query = "SELECT count(*) FROM t JOIN range(0, 60000, 3000) r ON id = r.value WHERE code = md5(id)";
        let done = cloud.attempt(query, variables);
        assert_eq!(done.out, "20\n", "{}", done.err);
        cloud.last_job()["scans"]
            .as_array()
            .unwrap()
            .iter()
            .map(|scan| scan["requests"].as_u64().unwrap())
            .sum::<u64>()
    };
    // Each of 15 row groups has a key, and they are read side by side.
    assert!(look_up(&[]) <= 1 + 2 * 15);
    assert!(cloud.server.watch.most_at_once.load(SeqCst) > 4);

    let cached = [("TAMIS_S3_CACHE", "cache")];
    assert_eq!([look_up(&cached) > 0, look_up(&cached) > 0], [true, false]);
    // A check believes no cache.
    assert_eq!(cloud.attempt("CHECK TABLE t", &cached).status, 0);
    assert!(
        cloud.last_job()["scans"][0]["bytes"]["read"].as_u64()
            >= cloud.last_job()["scans"][0]["bytes"]["total"].as_u64()
    );
    let blocks = || files_in(&cloud.folder.path().join("cache"));
    for block in blocks() {
        let mut bytes = fs::read(&block).unwrap();
        bytes[0] ^= 1;
        fs::write(block, bytes).unwrap();
    }
    assert!(look_up(&[cached[0], ("TAMIS_S3_CACHE_MIB", "1")]) > 0);
    assert!(blocks().iter().map(|block| block.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
}

#[test]
fn an_external_table_is_written_and_restored_where_others_list_it() {
    let cloud = Cloud::new(Server::start().or_another());

    cloud.run("CREATE EXTERNAL TABLE t (id INT) PARTITIONED BY (dt STRING) STORED AS ORC LOCATION '${root}/lake';
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO t VALUES (4, 'a')");
    let version = cloud.last_job()["committed_version"].clone();
    let both = |statement: &str| {
        cloud.run(&format!("{statement}; SELECT sum(id) FROM t; CREATE TEMPORARY EXTERNAL TABLE other LIKE t LOCATION '${{root}}/lake'; MSCK REPAIR TABLE other; SELECT sum(id) FROM other"))
    };
    assert_eq!(both("INSERT OVERWRITE TABLE t VALUES (8, 'a')"), "10\n10\n");
    assert_eq!(both(&format!("RESTORE TABLE t TO VERSION AS OF {version}")), "7\n7\n");
}
