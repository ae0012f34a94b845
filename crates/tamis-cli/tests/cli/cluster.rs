//! Worker processes: who may call them, and what happens when they fail.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::binary::{Finished, command, files_in, finish, rows};

const TOKEN: &str = "TAMIS_CLUSTER_TOKEN";
const TABLE: &str =
    "CREATE TABLE t CLUSTERED BY (id) INTO 8 BUCKETS AS SELECT value AS id FROM range(4000)";
/// Gives each row of `t` once, after a few seconds of work.
const SLOW: &str = "SELECT id FROM t WHERE length(md5(repeat(string(id), 5000))) > 0";

struct Worker {
    process: Child,
    address: String,
}

impl Worker {
    fn start(folder: &TempDir, flags: &[&str]) -> Self {
        let mut worker = command(folder, &["worker", "--listen", "127.0.0.1:0", "--threads", "1"]);
        let mut process = worker.args(flags).env(TOKEN, "made up").spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("worker listening on ").expect(&line).into();
        Self { process, address }
    }

    /// In hundredths of a second.
    fn cpu(&self) -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    fn wait_until_busy(&self) {
        let before = self.cpu();
        wait_until(|| self.cpu() > before + 20);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn wait_until(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to pass");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn signal(name: &str, process: &Child) {
    let kill = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn coordinator(folder: &TempDir, workers: &[Worker], script: &str) -> Command {
    let addresses: Vec<_> = workers.iter().map(|worker| worker.address.as_str()).collect();
    let flags = ["--set", "tamis.cluster.min_bytes=0", "--job-log", "jobs", "-e", script];
    let mut command = command(folder, &flags);
    command.env("TAMIS_WORKERS", addresses.join(",")).env(TOKEN, "made up");
    command
}

fn run(command: &mut Command) -> Finished {
    finish(command.spawn().unwrap())
}

fn last_job(folder: &TempDir) -> Value {
    let jobs = std::fs::read_to_string(folder.path().join("jobs")).unwrap();
    serde_json::from_str(jobs.lines().last().unwrap()).unwrap()
}

fn with_table() -> TempDir {
    let folder = tempdir().unwrap();
    rows(&folder, TABLE);
    folder
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_lost_in_a_query_or_a_write_costs_a_retry_and_no_row_comes_twice() {
    let write = format!(
        "CREATE TABLE u CLUSTERED BY (id) INTO 4 BUCKETS AS {SLOW}; SET tamis.cluster.min_bytes=1000000000; SELECT * FROM u"
    );
    for (how, script) in [("KILL", SLOW), ("STOP", SLOW), ("KILL", &write)] {
        let folder = with_table();
        let workers = [(); 2].map(|()| Worker::start(&folder, &[]));
        let running = coordinator(&folder, &workers, script).spawn().unwrap();
        workers[0].wait_until_busy();
        signal(how, &workers[0].process);
        let done = finish(running);
        let mut ids: Vec<u32> = done.out.lines().map(|line| line.parse().unwrap()).collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..4000), "{how}: {}", done.err);
        let warning = format!("warning: worker {} does not answer", workers[0].address);
        assert!(done.err.contains(&warning) && done.err.contains("run again"), "{}", done.err);
        let files = files_in(&folder.path().join("warehouse/_store/data"));
        assert_eq!(files.len(), if script == SLOW { 8 } else { 12 }, "{files:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_end_of_the_coordinator_stops_the_tasks() {
    let folder = with_table();
    let workers = [Worker::start(&folder, &[])];
    let endless = "SELECT max(a.id * b.id + c.id) FROM t a, t b, t c";
    for how in ["INT", "KILL"] {
        let mut running = coordinator(&folder, &workers, endless).spawn().unwrap();
        workers[0].wait_until_busy();
        signal(how, &running);
        running.wait().unwrap();
        wait_until(|| {
            let before = workers[0].cpu();
            std::thread::sleep(Duration::from_millis(500));
            workers[0].cpu() <= before + 1
        });
    }
}

#[test]
fn a_worker_answers_a_check_and_stops_cleanly_and_the_coordinator_goes_on_alone() {
    let folder = with_table();
    let mut workers = [Worker::start(&folder, &[])];
    let mut check = command(&folder, &["worker", "--check", &workers[0].address]);
    assert_eq!(run(check.env(TOKEN, "made up")).status, 0);
    signal("TERM", &workers[0].process);
    assert_eq!(workers[0].process.wait().unwrap().code(), Some(0));
    assert_eq!(run(&mut check).status, 1);
    let done = run(&mut coordinator(&folder, &workers, "SELECT count(*) FROM t"));
    assert!(done.out == "4000\n" && done.err.contains("does the work alone"), "{}", done.err);
}

#[test]
fn a_worker_needs_a_token_and_beyond_loopback_tls_and_a_root() {
    let folder = with_table();
    let refusal = |flags: &[&str], token: &str| {
        let done = run(command(&folder, &["worker", "--listen"]).args(flags).env(TOKEN, token));
        assert_eq!(done.status, 2, "{}", done.err);
        done.err
    };
    assert!(refusal(&["127.0.0.1:0"], "").contains(TOKEN));
    assert!(refusal(&["0.0.0.0:0", "--root", "."], "x").contains("--allow-plaintext"));
    assert!(refusal(&["0.0.0.0:0", "--allow-plaintext"], "x").contains("--root"));

    let workers = [Worker::start(&folder, &[])];
    let done = run(coordinator(&folder, &workers, "SELECT count(*) FROM t").env(TOKEN, "made uq"));
    assert!(done.status == 1 && done.err.contains("refuses the cluster token"), "{}", done.err);
}

#[test]
fn a_worker_stays_within_its_root_and_says_what_it_cannot_see() {
    let folder = with_table();
    let elsewhere = tempdir().unwrap();
    let outside = elsewhere.path().join("t.parquet");
    rows(&folder, &format!("COPY (SELECT * FROM t) TO '{}'", outside.display()));
    std::os::unix::fs::symlink(&outside, folder.path().join("warehouse/link.parquet")).unwrap();
    let workers = [Worker::start(&folder, &["--root", "warehouse"])];
    let ask = |from: &str| {
        run(&mut coordinator(&folder, &workers, &format!("SELECT sum(id) FROM {from}")))
    };
    assert_eq!(ask("t").out, "7998000\n");
    for path in [outside.to_str().unwrap(), "warehouse/link.parquet"] {
        let error = ask(&format!("'{path}'")).err;
        assert!(
            error.contains(&workers[0].address) && error.contains("outside the roots"),
            "{error}"
        );
    }
    let narrow = [Worker::start(&folder, &["--root", elsewhere.path().to_str().unwrap()])];
    let write = format!("INSERT INTO t SELECT * FROM '{}'", outside.display());
    assert!(run(&mut coordinator(&folder, &narrow, &write)).err.contains("outside the roots"));

    std::fs::remove_file(&files_in(&folder.path().join("warehouse/_store/data"))[0]).unwrap();
    assert!(ask("t").err.contains("must see the same files"));
}

#[test]
fn workers_shuffle_over_tls_and_a_stranger_is_not_trusted() {
    let folder = with_table();
    for name in ["ours", "theirs"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_string()]).unwrap();
        std::fs::write(folder.path().join(name), made.cert.pem()).unwrap();
        std::fs::write(folder.path().join(format!("{name}.key")), made.signing_key.serialize_pem())
            .unwrap();
    }
    let workers =
        [(); 2].map(|()| Worker::start(&folder, &["--tls-cert", "ours", "--tls-key", "ours.key"]));
    let ask = |flags: &[&str]| {
        run(coordinator(&folder, &workers, "SELECT count(DISTINCT id % 1000) FROM t").args(flags))
    };
    assert_eq!(ask(&["--tls-ca", "ours"]).out, "1000\n");
    assert!(last_job(&folder)["stages"][0]["network_bytes"].as_u64().unwrap() > 0);
    assert!(ask(&["--tls-ca", "theirs"]).err.contains("is not trusted"));
    assert!(ask(&[]).err.contains("--tls-ca"));
}

#[test]
fn a_worker_spills_under_its_own_limit() {
    let folder = tempdir().unwrap();
    rows(
        &folder,
        "CREATE TABLE wide AS SELECT value AS id, repeat(string(value), 100) AS note FROM range(30000)",
    );
    let workers = [Worker::start(&folder, &["--memory-limit", "24M"])];
    let write = "CREATE TABLE sorted CLUSTERED BY (id) INTO 4 BUCKETS AS SELECT * FROM wide";
    let done = run(&mut coordinator(&folder, &workers, write));
    let job = last_job(&folder);
    assert!(job["rows"] == 30000 && job["workers"][0]["tasks"] != 0, "{}", done.err);
    assert!(job["writes"][0]["spilled_bytes"].as_u64().unwrap() > 0);
}
