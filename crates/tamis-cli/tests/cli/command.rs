//! Flags, scripts, output formats and the job log.

use std::fs;
use std::io::Read;

use serde_json::{Value, json};
use tamis::arrow::datatypes::DataType;
use tamis::arrow::ipc::reader::StreamReader;
use tempfile::tempdir;

use crate::binary::{piped, rows, start, tamis};

#[test]
fn scripts_run_in_the_order_given_with_their_variables() {
    let folder = tempdir().unwrap();
    let script = "\u{feff}-- saved on Windows; ${unset}\r\nINSERT INTO t VALUES ('${day}'), ('${hiveconf:x.y}');\r\n";
    fs::write(folder.path().join("load.sql"), script).unwrap();
    let create = "-- first\nCREATE TABLE t (s STRING)";
    let flags = [
        "-e",
        create,
        "-f",
        "load.sql",
        "-e",
        "SELECT * FROM t",
        "-d",
        "day=18",
        "--hiveconf",
        "x.y=z",
    ];
    let done = tamis(&folder, &flags);
    assert_eq!((done.status, done.out.as_str()), (0, "18\nz\n"));
    assert_eq!(done.err, "warning: x.y has no effect in Tamis\n");
    assert_eq!(piped(&folder, &["-w", "warehouse"], "SELECT count(*) FROM t;").out, "2\n");
}

#[test]
fn an_error_points_at_its_place_in_a_script_saved_on_windows() {
    let folder = tempdir().unwrap();
    let script = "\u{feff}-- 账单\r\nSELECT 'a\r\nb' = 'a\\nb';\r\nSELECT t.amount,\r\n\t'商户', amout FROM (SELECT 1 AS amount) t;";
    let wide: Vec<_> = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [script.as_bytes(), &wide] {
        fs::write(folder.path().join("job.sql"), bytes).unwrap();
        let done = tamis(&folder, &["-f", "job.sql"]);
        let expected = [
            "error: job.sql:5:8: column amout does not exist; did you mean amount?",
            "  line 5 |  '商户', amout FROM (SELECT 1 AS amount) t",
            "                    ^",
        ];
        assert_eq!(
            (done.out.as_str(), Vec::from_iter(done.err.lines())),
            ("true\n", expected.into())
        );
    }
    let done = tamis(&folder, &["-d", "bizdate=1", "-e", "SELECT 1; SELECT ${bizdat}"]);
    assert!(
        done.err
            .ends_with("did you mean bizdate?\n  line 1 | SELECT ${bizdat}\n                  ^\n"),
        "{}",
        done.err
    );
}

#[test]
fn the_first_failure_ends_a_script_with_status_1() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("job.sql"), "SELECT 1;\n\nSELECT * FROM missing;\nSELECT 3;")
        .unwrap();
    let done = tamis(&folder, &["-f", "job.sql", "--job-log", "log"]);
    assert_eq!((done.status, done.out.as_str()), (1, "1\n"));
    assert!(
        done.err.starts_with("error: job.sql:3:15: table missing does not exist"),
        "{}",
        done.err
    );
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    let failed: Vec<_> = log.lines().map(|line| line.contains(r#""error":"table"#)).collect();
    assert_eq!(failed, [false, true]);
}

#[test]
fn a_wrong_flag_gives_status_2() {
    let wrong: [&[&str]; 5] = [
        &["--nope"],
        &["--threads", "0"],
        &["--memory-limit", "lots"],
        &["--set", "tamis.nope=1"],
        &["-e", "SELECT 1", "demo"],
    ];
    for flags in wrong {
        assert_eq!(tamis(&tempdir().unwrap(), flags).status, 2, "{flags:?}");
    }
}

#[test]
fn a_statement_past_a_limit_is_refused_and_one_below_it_runs() {
    let folder = tempdir().unwrap();
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    let chained = |terms| format!("SELECT 0{}", " + 1".repeat(terms));
    let unions =
        |count| format!("SELECT count(*) FROM (SELECT 1{}) t", " UNION ALL SELECT 1".repeat(count));
    for sql in [nested(50_000), chained(200_000), unions(50_000)] {
        let done = piped(&folder, &[], &sql);
        assert!(done.status == 1 && done.err.contains("split the statement"), "{}", done.err);
    }
    let choices = format!(
        "SELECT count(*) FROM range(9) WHERE value = 3{}",
        " OR (value = 5 AND true)".repeat(500)
    );
    for (sql, answer) in
        [(choices, "2\n"), (nested(60), "1\n"), (chained(1000), "1000\n"), (unions(200), "201\n")]
    {
        assert_eq!(piped(&folder, &[], &sql).out, answer);
    }
}

#[test]
fn each_format_keeps_null_apart_and_decimals_exact() {
    let folder = tempdir().unwrap();
    let sql = "SELECT 2024081800000000001.10 AS n, '' AS e, NULL AS z, 'a,\"b\"' AS q, CAST('NaN' AS DOUBLE) AS d";
    let print = |format| tamis(&folder, &["--format", format, "-e", sql]);
    let object = r#"{"n":2024081800000000001.10,"e":"","z":null,"q":"a,\"b\"","d":"NaN"}"#;
    assert_eq!(print("tsv").out, "2024081800000000001.10\t\tNULL\ta,\"b\"\tNaN\n");
    assert_eq!(print("csv").out, "n,e,z,q,d\n2024081800000000001.10,\"\",,\"a,\"\"b\"\"\",NaN\n");
    assert_eq!(print("jsonl").out, format!("{object}\n"));
    assert_eq!(print("json").out, format!("[{object}]\n"));
    assert_eq!(tamis(&folder, &["--format", "json", "-e", "SELECT 1 WHERE false"]).out, "[]\n");
    assert!(print("table").out.contains("│ 2024081800000000001.10 ┆   ┆ NULL ┆ a,\"b\" ┆ NaN │"));

    let arrow = print("arrow").bytes;
    let batch = StreamReader::try_new(arrow.as_slice(), None).unwrap().next().unwrap().unwrap();
    assert_eq!(batch.column(0).data_type(), &DataType::Decimal128(21, 2));
    assert_eq!(batch.column(1).data_type(), &DataType::Utf8);
}

#[test]
fn control_characters_reach_neither_a_table_nor_a_message() {
    let folder = tempdir().unwrap();
    let done =
        tamis(&folder, &["--format", "table", "-e", "SELECT '\\033[2J'; SELECT DATE '\\033[2J'"]);
    assert!(done.out.contains("\\u{1b}[2J") && done.err.contains("\\u{1b}[2J"));
}

#[test]
fn plans_and_the_job_log_show_the_filter() {
    let folder = tempdir().unwrap();
    let lookup =
        "SELECT /*+ dynamicfilter(k, t) */ t.* FROM (VALUES (7)) k (id) JOIN t ON k.id = t.id";
    let script = format!(
        "CREATE TABLE t (id INT) CLUSTERED BY (id) INTO 4 BUCKETS; INSERT INTO t SELECT * FROM range(100);
         EXPLAIN {lookup}; EXPLAIN ANALYZE {lookup}; {lookup}"
    );
    let done = tamis(&folder, &["--job-log", "log", "-e", &script]);
    assert_eq!(done.out.matches("DynamicFilterProducer1: k").count(), 2);
    assert_eq!(done.out.matches("DynamicFilterConsumer1: t on id = k.id").count(), 2);
    assert_eq!(done.out.matches("buckets=1/4").count(), 1);

    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    let jobs: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&jobs[1]["rows"], &jobs[1]["writes"][0]["files"]), (&json!(100), &json!(4)));
    let job = &jobs[4];
    assert_eq!(
        (&job["sql"], &job["rows"], &job["shuffled_rows"]),
        (&json!(lookup), &json!(1), &json!(0))
    );
    assert!(job["wall_ms"].is_u64() && job["cpu_ms"].is_u64());
    assert_eq!(job["scans"][0]["buckets"], json!({"read": 1, "total": 4}));
    assert_eq!(job["joins"], json!([{"strategy": "map"}]));
    let filter = json!({"operator": "DynamicFilterConsumer1", "producer": "k", "consumer": "t",
                        "kind": "in", "keys": 1, "bytes": 5, "applied": true, "reason": null});
    assert_eq!(job["filters"], json!([filter]));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = tempdir().unwrap();
    let mut child = start(&folder, &["-e", "SELECT * FROM range(100000000000)"]);
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[test]
fn the_demo_compares_both_ways_and_its_next_steps_run() {
    let folder = tempdir().unwrap();
    let done = tamis(&folder, &["demo", "--rows", "20000"]);
    assert_eq!(done.status, 0, "{}", done.err);
    assert!(done.out.contains("Both ways found the same") && done.out.contains("bytes read"));

    let warehouse = done.out.rsplit('\'').nth(1).unwrap();
    let steps = done.out.split_once("and try:").unwrap().1.split_once("To remove").unwrap().0;
    let next = piped(&folder, &["-w", warehouse], steps);
    assert!(next.status == 0 && next.out.contains("DynamicFilterConsumer1"), "{}", next.err);
}

#[test]
fn a_script_commits_whole_or_not_at_all() {
    let folder = tempdir().unwrap();
    rows(&folder, "CREATE TABLE t (n INT)");
    let write = "INSERT INTO t VALUES (1)";
    for (flags, said) in [
        (
            &["--single-transaction", "-e", write, "-e", "SELECT missing"][..],
            "The transaction was rolled back",
        ),
        (
            &["--single-transaction", "-e", write, "-e", "COMMIT"],
            "cannot begin or end a transaction",
        ),
        (&["-e", "BEGIN", "-e", write], "ended with no COMMIT"),
    ] {
        let done = tamis(&folder, flags);
        assert!(done.status == 1 && done.err.contains(said), "{}", done.err);
    }
    assert_eq!(tamis(&folder, &["--single-transaction", "-e", write, "-e", write]).status, 0);
    assert_eq!(rows(&folder, "SELECT count(*) FROM t VERSION AS OF 2"), "2\n");
}
