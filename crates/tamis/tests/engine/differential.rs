//! Random queries on random layouts must give the rows that they give with nothing skipped.
//!
//! `TAMIS_SEEDS=100..5000 cargo test --workspace differential` runs more of them.

use rand::prelude::*;

use crate::house::{House, seeds, threads};
use crate::random_queries::{Generator, TABLES};

const QUERIES_FOR_A_SEED: usize = 12;
const SETTINGS: [(&str, [&str; 2]); 6] = [
    ("odps.optimizer.force.dynamic.filter", ["true", "false"]),
    ("odps.optimizer.enable.dynamic.filter", ["true", "false"]),
    ("odps.optimizer.dynamic.filter.dpp.enable", ["true", "false"]),
    ("odps.optimizer.cbo.rule.filter.black", ["", "hj"]),
    ("odps.optimizer.enable.conditional.mapjoin", ["true", "false"]),
    ("tamis.filter.max_exact_keys", ["auto", "1"]),
];

/// Either zero may stand for a group that holds both.
fn comparable(rows: Vec<String>) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(|row| row.replace("-0.0", "0.0")).collect();
    rows.sort();
    rows
}

#[test]
fn filters_and_layouts_never_change_an_answer() {
    compare(House::with);
}

#[test]
fn nor_do_workers() {
    assert!(compare(House::on_workers) > 0.5);
}

/// Gives the share of the queries that had a stage on both workers.
fn compare(open: fn(tamis::Options) -> House) -> f64 {
    let mut queries = 0;
    let mut filtered = 0;
    let mut with_rows = 0;
    let mut indexed = 0;
    let mut spread = 0;
    let mut by_bucket = [("bucket_map", 0), ("sort_merge_bucket", 0)];
    for seed in seeds(0..30) {
        let mut generator = Generator::new(seed);
        let tables = TABLES.map(|name| generator.table(name)).concat();
        let mut house = open(threads([1, 2, 4, 7][seed as usize % 4]));
        house.run(&tables);
        house.run(&TABLES.map(|name| format!("CHECK TABLE {name};")).concat());

        // The same rows, unbucketed and unpartitioned. The LIMIT keeps constants from the scan.
        let mut plain = house.again(threads(1));
        plain.run("SET odps.optimizer.enable.dynamic.filter=false");
        let views = TABLES.map(|name| {
            plain.run(&format!("CREATE TABLE plain_{name} AS SELECT * FROM {name}"));
            format!("{name} AS (SELECT * FROM plain_{name} LIMIT 1000000)")
        });

        for _ in 0..QUERIES_FOR_A_SEED {
            let (query, hints) = generator.query();
            let settings = SETTINGS.map(|(key, values)| {
                format!("SET {key}={};\n", values[usize::from(generator.random.random_ratio(1, 3))])
            });
            let script = format!("{}SELECT {hints} {query}", settings.concat());
            let expected =
                comparable(plain.run(&format!("WITH {} SELECT {query}", views.join(", "))));
            assert!(plain.job().filters.is_empty());
            assert_eq!(comparable(house.run(&script)), expected, "seed {seed}\n{tables}{script}");

            let job = house.job();
            let skipped = job.scans.iter().any(|scan| scan.rows.read < scan.rows.total);
            queries += 1;
            spread += usize::from(job.stages.iter().any(|stage| stage.tasks > 1));
            filtered += usize::from(skipped && job.filters.iter().any(|filter| filter.applied));
            indexed += usize::from(
                job.scans
                    .iter()
                    .flat_map(|scan| &scan.indexes)
                    .any(|index| index.rows_ruled_out > 0),
            );
            with_rows += usize::from(!expected.is_empty());
            for (strategy, count) in &mut by_bucket {
                *count += usize::from(job.joins.iter().any(|join| join.strategy == *strategy));
            }
        }
    }
    println!(
        "{queries} queries: a filter dropped rows in {filtered}, an index in {indexed}, and {with_rows} had an answer; {by_bucket:?}"
    );
    assert!(by_bucket.iter().all(|(_, count)| 100 * count > queries), "{by_bucket:?}");
    assert!(2 * filtered > queries, "filters fired in only {filtered} of {queries} queries");
    assert!(40 * indexed > queries, "an index dropped rows in only {indexed} of {queries} queries");
    assert!(2 * with_rows > queries, "only {with_rows} of {queries} queries had any rows");
    spread as f64 / queries as f64
}
