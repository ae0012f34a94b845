//! Work that is larger than the memory limit. Expected rows are worked out here, from the formulas that made the tables.

use std::collections::HashMap;

use tamis::Options;

use crate::house::{House, threads};

fn limited(mebibytes: u64) -> Options {
    let mut options = threads(2);
    options.memory_limit = Some(mebibytes << 20);
    options
}

/// Runs a query that must spill.
fn spilling(house: &mut House, query: &str) -> Vec<String> {
    let rows = house.run(query);
    assert!(house.job().spilled_bytes > 0, "{query}");
    rows
}

/// A table `(n, k)`, where `k` is a long string made of `(n * step + start) % keys`, and NULL in every 97th row.
#[derive(Clone, Copy)]
struct Side {
    rows: i64,
    step: i64,
    start: i64,
    keys: i64,
    key_bytes: usize,
}

impl Side {
    fn create(self, house: &mut House, name: &str) {
        let Self { rows, step, start, keys, key_bytes } = self;
        house.run(&format!(
            "CREATE TABLE {name} AS SELECT value AS n,
                 if(value % 97 = 96, NULL, rpad((value * {step} + {start}) % {keys}, {key_bytes}, 'x')) AS k
             FROM range({rows})"
        ));
    }

    fn key(self, n: i64) -> Option<i64> {
        (n % 97 != 96).then_some((n * self.step + self.start) % self.keys)
    }
}

/// What `count(*), sum(l.n), sum(r.n)` gives, where a sum of nothing is 0.
fn totals(rows: impl Iterator<Item = (Option<i64>, Option<i64>)>) -> [String; 1] {
    let (count, left, right) = rows.fold((0, 0, 0), |(count, left, right), row| {
        (count + 1, left + row.0.unwrap_or(0), right + row.1.unwrap_or(0))
    });
    [format!("{count}\t{left}\t{right}")]
}

fn check_every_kind_of_join(left: Side, right: Side) {
    let mut roomy = House::new();
    left.create(&mut roomy, "l");
    right.create(&mut roomy, "r");
    let mut house = roomy.again(limited(16));
    house.run("SET odps.optimizer.enable.dynamic.filter=false");

    let mut by_key = HashMap::<i64, Vec<i64>>::new();
    for n in 0..right.rows {
        right.key(n).into_iter().for_each(|key| by_key.entry(key).or_default().push(n));
    }
    let matches = |l: i64| left.key(l).and_then(|key| by_key.get(&key)).into_iter().flatten();
    for (condition, modulus) in
        [("l.k = r.k", i64::MAX), ("l.k = r.k AND (l.n + r.n + 1) % 3 > 0", 3)]
    {
        let pairs = (0..left.rows).flat_map(|l| matches(l).map(move |&r| (l, r)));
        let pairs: Vec<_> = pairs.filter(|(l, r)| (l + r + 1) % modulus > 0).collect();
        let mut is_matched = [left, right].map(|side| vec![false; side.rows as usize]);
        for &(l, r) in &pairs {
            (is_matched[0][l as usize], is_matched[1][r as usize]) = (true, true);
        }
        let rows = |side: usize, wanted: bool| {
            let found = (0..).zip(&is_matched[side]).filter(move |(_, is)| **is == wanted);
            found.map(move |(n, _)| if side == 0 { (Some(n), None) } else { (None, Some(n)) })
        };
        let inner = || pairs.iter().map(|&(l, r)| (Some(l), Some(r)));
        for (kind, expected) in [
            ("INNER", totals(inner())),
            ("LEFT", totals(inner().chain(rows(0, false)))),
            ("RIGHT", totals(inner().chain(rows(1, false)))),
            ("FULL", totals(inner().chain(rows(0, false)).chain(rows(1, false)))),
            ("LEFT SEMI", totals(rows(0, true))),
            ("LEFT ANTI", totals(rows(0, false))),
        ] {
            let right_sum = if kind.contains(' ') { "0" } else { "nvl(sum(r.n), 0)" };
            let query = format!(
                "SELECT count(*), nvl(sum(l.n), 0), {right_sum} FROM l {kind} JOIN r ON {condition}"
            );
            assert_eq!(spilling(&mut house, &query), expected, "{query}");
        }
    }

    let not_in = "SELECT count(*), nvl(sum(n), 0), 0 FROM l WHERE k NOT IN (SELECT k FROM r WHERE";
    let absent = (0..left.rows).filter(|&l| left.key(l).is_some() && matches(l).next().is_none());
    assert_eq!(
        spilling(&mut house, &format!("{not_in} k IS NOT NULL)")),
        totals(absent.map(|l| (Some(l), None)))
    );
    assert_eq!(house.run(&format!("{not_in} k IS NOT NULL OR n = 96)")), ["0\t0\t0"]);
    assert_eq!(
        house.run(&format!("{not_in} n * n = 2)")),
        totals((0..left.rows).map(|l| (Some(l), None)))
    );
}

#[test]
fn every_kind_of_join_spills() {
    let left = Side { rows: 20_000, step: 7, start: 0, keys: 15_013, key_bytes: 500 };
    let right = Side { rows: 24_000, step: 2, start: 1, keys: 18_000, ..left };
    check_every_kind_of_join(left, right);
    check_every_kind_of_join(right, left);
}

#[test]
fn one_key_may_have_more_rows_than_fit() {
    let left = Side { rows: 400, step: 1, start: 0, keys: 2, key_bytes: 30_000 };
    let right = Side { rows: 500, step: 2, start: 1, keys: 4, ..left };
    check_every_kind_of_join(left, right);
    check_every_kind_of_join(right, left);
}

/// `id` is a permutation of the rows' numbers.
fn wide_rows(rows: u64, bytes: usize) -> House {
    let mut roomy = House::new();
    roomy.run(&format!(
        "CREATE TABLE t AS SELECT id, rpad(id, {bytes}, 'x') AS memo
         FROM (SELECT value * 7919 % {rows} AS id FROM range({rows})) ids"
    ));
    roomy.again(limited(16))
}

#[test]
fn sorts_of_wide_rows_spill_and_so_does_a_large_top_n() {
    for (rows, bytes) in [(40_000, 1000), (600, 100_000)] {
        let mut house = wide_rows(rows, bytes);
        for kept in [rows, rows / 2] {
            let limit = if kept < rows { format!("LIMIT {kept}") } else { String::new() };
            let sorted =
                spilling(&mut house, &format!("SELECT memo FROM t ORDER BY id DESC {limit}"));
            let expected = (0..rows)
                .rev()
                .take(kept as usize)
                .map(|id| format!("{id}{}", "x".repeat(bytes - id.to_string().len())));
            assert!(sorted.into_iter().eq(expected), "{rows} rows, {limit}");
        }
    }
}

#[test]
fn distinct_values_and_groups_spill() {
    let mut house = wide_rows(40_000, 1000);
    let query = "SELECT count(DISTINCT memo), count(DISTINCT id % 1000), sum(DISTINCT id % 5), count(*) FROM t";
    assert_eq!(spilling(&mut house, query), ["40000\t1000\t10\t40000"]);
    let query = "SELECT count(*), min(size(memos)), max(size(memos))
                 FROM (SELECT collect_list(memo) AS memos FROM t GROUP BY id % 400) lists";
    assert_eq!(spilling(&mut house, query), ["400\t100\t100"]);
}

#[test]
fn groups_spill_while_a_join_holds_most_of_the_memory() {
    let mut options = threads(4);
    options.memory_limit = Some(16 << 20);
    let mut house = wide_rows(150_000, 60).again(options);
    let query = "WITH latest AS (SELECT memo, max(id) AS id FROM t GROUP BY memo)
                 SELECT count(*), max(length(b.memo)) FROM latest a JOIN latest b ON a.id = b.id + 1";
    assert_eq!(spilling(&mut house, query), ["149999\t60"]);
}

#[test]
fn a_shuffle_spills_when_one_key_has_all_the_rows() {
    let mut house = wide_rows(40_000, 1000);
    let query = "SELECT max(n), count(memo) FROM (
                     SELECT memo, row_number() OVER (PARTITION BY id < 0 ORDER BY memo) AS n
                     FROM (SELECT * FROM t WHERE id % 2 = 0 UNION ALL SELECT * FROM t WHERE id % 2 = 1) halves) x";
    assert_eq!(spilling(&mut house, query), ["40000\t40000"]);
    assert_eq!(house.job().shuffled_rows, 40_000);
}

#[test]
fn a_window_over_a_whole_partition_spills() {
    let mut house = wide_rows(40_000, 1000);
    let query = "SELECT total, count(*), max(length(memo))
                 FROM (SELECT memo, sum(id) OVER (PARTITION BY id % 2) AS total FROM t) totals GROUP BY total ORDER BY 1";
    assert_eq!(spilling(&mut house, query), ["399980000\t20000\t1000", "400000000\t20000\t1000"]);
}

#[test]
fn a_running_total_spills_the_peers_of_a_row() {
    let mut house = wide_rows(40_000, 1000);
    let query = "SELECT DISTINCT total, length(memo)
                 FROM (SELECT memo, count(*) OVER (PARTITION BY id < 100 ORDER BY id % 2) AS total FROM t) totals ORDER BY 1";
    assert_eq!(
        spilling(&mut house, query),
        ["50\t1000", "100\t1000", "19950\t1000", "39900\t1000"]
    );
}

#[test]
fn several_distinct_counts_of_narrow_rows_spill_in_the_least_limit() {
    let mut house = wide_rows(200_000, 60);
    let query = "SELECT count(DISTINCT id % 50000), count(DISTINCT memo), count(*), sum(id), length(min(memo)) FROM t";
    assert_eq!(spilling(&mut house, query), ["50000\t200000\t200000\t19999900000\t60"]);
}

#[test]
fn what_cannot_spill_names_its_operator_and_the_session_goes_on() {
    let mut house = wide_rows(40_000, 1000);
    for (query, operator) in [
        ("SELECT size(collect_list(memo)) FROM t", "Aggregate"),
        (
            "SELECT max(memo), max(share) FROM (SELECT memo, cume_dist() OVER (ORDER BY id) AS share FROM t) x",
            "Window",
        ),
        (
            "SELECT max(memo), max(past) FROM (SELECT memo, lag(id, 30000) OVER (ORDER BY id) AS past FROM t) x",
            "Window",
        ),
        // If it spilled, this would not end. With a smaller side, it would give unmatched rows twice.
        ("SELECT count(*) FROM t a LEFT JOIN t b ON a.memo < b.memo", "NestedLoop"),
    ] {
        let refusal = house.refusal(query);
        assert!(refusal.contains("--memory-limit") && refusal.contains(operator), "{refusal}");
    }
    assert_eq!(house.run("SELECT count(DISTINCT memo) FROM t"), ["40000"]);
}

#[test]
fn sessions_that_share_a_limit_take_turns_and_none_fails() {
    let house = wide_rows(20_000, 1000);
    let query =
        "SELECT count(*), max(length(a.memo) + length(b.memo)) FROM t a JOIN t b ON a.id = b.id";
    std::thread::scope(|scope| {
        for _ in 0..6 {
            let mut client = House {
                name: house.name.clone(),
                folder: house.folder.clone(),
                session: house.session.fork(),
            };
            scope.spawn(move || assert_eq!(client.run(query), ["20000\t2000"]));
        }
    });
}
