//! What is sent where, on two workers in this process.

use tamis::JobLog;

use crate::house::{House, threads};

const HISTORY: &str = "
    CREATE TABLE history (id STRING, n BIGINT, note STRING) PARTITIONED BY (dt STRING)
      CLUSTERED BY (id) INTO 8 BUCKETS;
    INSERT INTO history SELECT md5(value), value, md5(-value), concat('d', value % 2) FROM range(40000);
    CREATE TABLE plain AS SELECT * FROM history;
    CREATE TABLE wanted AS SELECT id FROM plain WHERE n % 10 = 0";

fn house() -> House {
    let mut house = House::on_workers(threads(2));
    house.run(HISTORY);
    house
}

fn tasks(job: &JobLog) -> Vec<u64> {
    job.stages.iter().map(|stage| stage.tasks).collect()
}

fn network_bytes(job: &JobLog) -> u64 {
    job.stages.iter().map(|stage| stage.network_bytes + stage.task_bytes).sum()
}

#[test]
fn workers_figures_add_up_to_those_of_one_machine() {
    let mut house = house();
    let mut alone = house.again(threads(2));
    let query = "SELECT dt, count(*), sum(n) FROM history GROUP BY dt ORDER BY dt";
    assert_eq!(house.run(query), ["d0\t20000\t399980000", "d1\t20000\t400000000"]);
    alone.run(query);
    let shared = house.scan("history");
    let whole = alone.scan("history");
    assert_eq!((shared.files, shared.rows, shared.pages), (whole.files, whole.rows, whole.pages));
    let read: Vec<_> = house.job().workers.iter().map(|worker| worker.bytes_read).collect();
    assert!(read.len() == 2 && read.iter().all(|bytes| *bytes > 0), "{read:?}");
    assert_eq!(read.iter().sum::<u64>(), whole.bytes.read);
    assert!(house.job().shuffled_rows > 0);

    let plan = house.run(&format!("EXPLAIN ANALYZE {query}")).join("\n");
    for expected in
        ["OnWorkers", "NetworkShuffle: stage 1, tasks=2  [task bytes=", "rows=40000/40000"]
    {
        assert!(plan.contains(expected), "{plan}");
    }
    house.run("SET tamis.cluster.min_bytes=100000000");
    house.run(query);
    assert!(house.job().workers.is_empty());
}

#[test]
fn a_pruned_bucket_gets_no_task_and_a_task_only_its_own_keys() {
    let mut house = house();
    assert_eq!(house.run("SELECT n FROM history WHERE id = md5(7) AND dt = 'd1'"), ["7"]);
    assert_eq!((tasks(&house.job()), house.scan("history").buckets.read), (vec![1], 1));

    // The keys are 4,000 ids of 32 bytes, each with a view of 16.
    let keys = 4000 * 48;
    let semi = "SELECT /*+ dynamicfilter(w, h) */ count(*), min(rand() < 2) FROM wanted w
                JOIN (SELECT id, max(n) FROM history GROUP BY id) h ON w.id = h.id AND rand() < 2";
    assert_eq!(house.run(semi), ["4000\ttrue"]);
    let job = house.job();
    let scan = job.stages.last().unwrap();
    assert!(
        scan.tasks == 2 && (keys..keys * 5 / 4).contains(&scan.task_bytes),
        "{:?}",
        house.job()
    );
    assert_eq!(house.scan("history").rows.read, 4000);
}

#[test]
fn a_bucketed_join_shuffles_nothing_and_a_filter_acts_before_a_shuffle() {
    let mut house = house();
    let by_bucket = "SELECT sum(a.n - b.n), count(*) FROM history a JOIN history b ON a.id = b.id";
    assert_eq!(house.run(by_bucket), ["0\t40000"]);
    let job = house.job();
    assert_eq!((job.joins[0].strategy.as_str(), job.shuffled_rows), ("bucket_map", 0));
    assert!(tasks(&job) == [2] && job.stages[0].rows <= 4, "{job:?}");

    let shuffled = "SELECT max(p.note) FROM (SELECT id FROM wanted ORDER BY id LIMIT 125) w JOIN plain p ON w.id = p.id";
    house.run("SET odps.optimizer.cbo.rule.filter.black=hj");
    let mut run = |settings: &str| {
        let rows = house.run(&format!("{settings}; {shuffled}"));
        (rows, house.job().shuffled_rows, network_bytes(&house.job()))
    };
    let whole = run("SET odps.optimizer.enable.dynamic.filter=false");
    let exact = run("SET odps.optimizer.enable.dynamic.filter=true");
    let bloom = run("SET tamis.filter.max_exact_keys=0");
    assert!(whole.1 > 40000, "{whole:?}");
    for filtered in [exact, bloom] {
        assert!(
            filtered.0 == whole.0 && filtered.1 < 400 && filtered.2 < whole.2 / 20,
            "{filtered:?} {whole:?}"
        );
    }
}

#[test]
fn workers_write_one_file_for_each_bucket_and_an_index_guides_them() {
    let mut house = house();
    house.run(
        "CREATE TABLE t (n BIGINT, code STRING) PARTITIONED BY (p STRING) CLUSTERED BY (n) INTO 4 BUCKETS;
         CREATE INDEX by_code ON t (code);
         INSERT INTO t SELECT n, id, CASE n % 3 WHEN 0 THEN '' WHEN 1 THEN NULL ELSE 'x' END FROM history",
    );
    let job = house.job();
    // Two stages write the files, and two more the index.
    assert_eq!((job.rows, job.writes[0].files, tasks(&job)), (40000, 8, vec![2, 2, 2, 1]));
    assert!(house.run("CHECK TABLE t")[0].starts_with("t\tok\t8\t40000"));
    assert_eq!(house.run("SELECT n FROM t WHERE code = md5(77)"), ["77"]);
    assert_eq!((house.scan("t").files.read, tasks(&house.job())), (1, vec![1]));

    let error = house
        .refusal("CREATE TABLE u (n TINYINT); INSERT INTO u SELECT n FROM history WHERE n = 300");
    assert!(error.starts_with("column n") && error.contains("300"), "{error}");
}

/// A function that could not be sent would still give right answers, on the coordinator.
#[test]
fn functions_of_every_kind_are_sent() {
    let mut house = House::on_workers(threads(2));
    house.run("CREATE TABLE t AS SELECT 'a,b' AS s, 7 AS n, 2.50 AS d, TIMESTAMP '2024-08-18 09:00:00' AS at");
    let calls = [
        "substr(s, 2), regexp_extract(s, '(.),', 1), split(s, ',')[1], concat(s, n), sha2(s, 256)",
        "n * 2 + d, n DIV 2, round(d, 1), CAST(s AS INT), if(n > 1, s, NULL), n = '7', map(s, n)[s]",
        "date_format(at, 'yyyyMM'), unix_timestamp(at), dateadd(at, n, 'dd'), get_json_object(s, '$.a')",
        "avg(d), collect_set(s), wm_concat('-', s), percentile(n, 0.5), max_by(s, n)",
        "row_number() OVER (PARTITION BY upper(s) ORDER BY n), lag(n, 1, 0) OVER (ORDER BY at)",
        "lag(n) IGNORE NULLS OVER (ORDER BY at), sum(d) FILTER (WHERE n > 1) OVER (ORDER BY n)",
        "nullif(n * n, 1), n + 1 BETWEEN 1 AND 9, printf('%s', d), stddev(n) OVER (ORDER BY n)",
        "explode(split(s, ','))",
    ];
    for call in calls {
        let plan = house
            .run(&format!("SET odps.sql.timezone=Asia/Shanghai; EXPLAIN SELECT {call} FROM t"));
        assert_eq!(plan[0], "OnWorkers", "{plan:#?}");
    }
}

#[test]
fn the_log_says_what_stayed_on_the_coordinator() {
    let mut house = house();
    assert_eq!(house.run("SELECT count(*) FROM history WHERE n < 9"), ["9"]);
    assert!(house.job().on_coordinator.is_empty());

    assert_eq!(house.run("SELECT floor(max(n) + rand(1)) FROM history"), ["39999"]);
    let job = house.job();
    let reasons: Vec<_> = job.on_coordinator.iter().map(|stayed| &stayed.reason).collect();
    assert_eq!(reasons, ["workers do not run rand"]);
    assert!(!job.stages.is_empty());
}

#[test]
fn a_bad_value_is_named_whichever_worker_meets_it() {
    let mut house = house();
    house.run("CREATE TABLE numbers (n INT) CLUSTERED BY (n) INTO 2 BUCKETS");
    // The first comes through a shuffle, and the second reads like a fault of TLS.
    for value in ["concat('x', id)", "concat('gift certificate ', max(id))"] {
        let refusal = house.refusal(&format!("INSERT INTO numbers SELECT {value} FROM history"));
        assert!(refusal.starts_with("column n: the value"), "{refusal}");
    }
}
