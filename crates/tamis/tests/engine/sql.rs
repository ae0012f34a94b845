//! Runs the SQL tests that are data files.
//!
//! `sql/*.slt` are sqllogictest files. Besides SQL, they may ask about the last statement's job:
//! `JOB scans partitions buckets` gives those figures for each scan, and `JOB filters`,
//! `JOB joins`, `JOB indexes`, `JOB writes`, `JOB versions` and `JOB warnings` give those lists.
//!
//! Each statement also runs in the plain mode, and on workers with the catalog in PostgreSQL.
//! `TAMIS_SQL_FILE=text` chooses the files
//! whose names hold that text.
//!
//! `traps/*.sql` are ways in which other engines' filters have lost rows, and `answers/*.sql` ways in
//! which an optimizer or a function has given wrong ones. `files/*.sql` read what other programs wrote, from
//! `files/inputs`. Each runs in every mode, and gives `NAME.expected.tsv` or
//! an error that holds the text of `NAME.error`.

use std::fs;
use std::path::PathBuf;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tamis::{JobLog, Share};

use crate::house::{Backend, House, data, threads};

fn listed(directory: &str, extension: &str) -> Vec<PathBuf> {
    let paths = data(directory).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    assert!(!paths.is_empty());
    paths
}

fn about(job: &JobLog, words: &[&str]) -> Vec<String> {
    let share = |share: Share| format!("{}/{}", share.read, share.total);
    match words {
        ["scans", figures @ ..] => (job.scans.iter())
            .map(|scan| {
                let figures = figures.iter().map(|&name| match name {
                    "partitions" => share(scan.partitions),
                    "buckets" => share(scan.buckets),
                    "files" => share(scan.files),
                    "pages" => share(scan.pages.unwrap()),
                    "rows" => share(scan.rows),
                    "bytes_read" => if scan.bytes.read == 0 { "none" } else { "some" }.into(),
                    other => panic!("a scan has no {other}"),
                });
                format!("{} {}", scan.table, figures.collect::<Vec<_>>().join(" "))
            })
            .collect(),
        ["filters"] => (job.filters.iter())
            .map(|filter| match (&filter.kind, &filter.reason) {
                (Some(kind), None) => {
                    format!("{} {} {kind} {}", filter.producer, filter.consumer, filter.keys)
                }
                (_, reason) => format!(
                    "{} {} declined: {}",
                    filter.producer,
                    filter.consumer,
                    reason.as_ref().unwrap()
                ),
            })
            .collect(),
        ["joins"] => job
            .joins
            .iter()
            .map(|join| format!("{} {}", join.strategy, job.shuffled_rows))
            .collect(),
        ["writes"] => (job.writes.iter())
            .map(|write| {
                format!(
                    "{} {} files in {} partitions, from {}",
                    write.table, write.files, write.partitions, write.rewritten_files
                )
            })
            .collect(),
        ["indexes"] => (job.scans.iter().flat_map(|scan| &scan.indexes))
            .map(|index| {
                let outcome = match (index.gave_rows, index.applied) {
                    (true, _) => "gave rows",
                    (_, true) => "applied",
                    _ => "declined",
                };
                format!(
                    "{} {outcome} in {} runs, ruling out {} files",
                    index.name, index.runs, index.files_ruled_out
                )
            })
            .collect(),
        ["warnings"] => job.warnings.clone(),
        ["versions"] => {
            vec![format!("read {:?}, committed {:?}", job.read_version, job.committed_version)]
        }
        other => panic!("a job has no {other:?}"),
    }
}

/// Runs each statement on one machine, on two workers and in the plain mode, which must agree.
struct Triplets {
    alone: House,
    on_workers: House,
    plain: House,
}

fn answer(house: &mut House, statement: &str) -> tamis::Result<Vec<Vec<String>>> {
    match statement.split_whitespace().collect::<Vec<_>>().as_slice() {
        ["JOB", words @ ..] => {
            Ok(about(&house.job(), words).into_iter().map(|line| vec![line]).collect())
        }
        _ => house.attempt(statement),
    }
}

/// An answer, without what may differ on workers: plans, counts of files, and any order that is not asked for.
fn comparable(statement: &str, answer: &tamis::Result<Vec<Vec<String>>>, house: &House) -> String {
    let folder = house.folder.path().to_str().unwrap();
    let may_differ =
        ["EXPLAIN", "JOB joins", "SET"].iter().any(|start| statement.starts_with(start))
            || (statement.starts_with("JOB scans") && statement.contains("files"));
    match answer.clone() {
        Err(error) => error.to_string().replace(folder, ""),
        Ok(_) if may_differ => String::new(),
        Ok(mut rows) => {
            if !statement.rsplit(')').next().unwrap().contains("ORDER BY") {
                rows.sort();
            }
            format!("{rows:?}").replace(folder, "")
        }
    }
}

impl DB for Triplets {
    type Error = tamis::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> tamis::Result<DBOutput<DefaultColumnType>> {
        let mut rows = Vec::new();
        for statement in tamis::split(sql) {
            let text = statement.text();
            let alone = answer(&mut self.alone, text);
            let expected = comparable(text, &alone, &self.alone);
            let on_workers = answer(&mut self.on_workers, text);
            assert_eq!(
                comparable(text, &on_workers, &self.on_workers),
                expected,
                "on workers: {text}"
            );
            // The plain mode skips nothing, so its jobs differ.
            if !text.starts_with("JOB") {
                let plain = answer(&mut self.plain, text);
                assert_eq!(
                    comparable(text, &plain, &self.plain),
                    expected,
                    "in the plain mode: {text}"
                );
            }
            rows.extend(alone?);
        }
        let shown = |cell: String| if cell.is_empty() { "(empty)".into() } else { cell };
        let rows: Vec<Vec<_>> =
            rows.into_iter().map(|row| row.into_iter().map(shown).collect()).collect();
        let types = vec![DefaultColumnType::Text; rows.first().map_or(1, Vec::len)];
        Ok(DBOutput::Rows { types, rows })
    }
}

#[test]
fn sql_files_pass() {
    let chosen = std::env::var("TAMIS_SQL_FILE").unwrap_or_default();
    let mut paths = listed("sql", "slt");
    paths.retain(|path| path.file_name().unwrap().to_str().unwrap().contains(&chosen));
    assert!(!paths.is_empty());
    let failures = paths.into_iter().filter_map(|path| {
        let failure = Runner::new(|| async {
            let mut plain = House::new();
            plain.run("SET tamis.optimizer=off");
            Ok(Triplets {
                alone: House::new(),
                on_workers: House::on_workers_and(Backend::Postgres, threads(2)),
                plain,
            })
        })
        .run_file(path)
        .err()?;
        Some(failure.display(false).to_string())
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn no_trap_changes_an_answer() {
    run_in_every_mode("traps");
}

#[test]
fn no_rewrite_changes_an_answer() {
    run_in_every_mode("answers");
}

#[test]
fn other_writers_files_are_read_as_they_meant() {
    run_in_every_mode("files");
}

fn run_in_every_mode(directory: &str) {
    const ON_WORKERS: usize = 3;
    let modes = [
        (1, ""),
        (4, ""),
        (2, "SET tamis.optimizer=off"),
        (2, "SET tamis.page_rows=2; SET odps.optimizer.force.dynamic.filter=true"),
        (2, "SET tamis.filter.max_exact_keys=0; SET tamis.batch_rows=2"),
        (2, "SET odps.optimizer.cbo.rule.filter.black=hj"),
        (ON_WORKERS, ""),
        (
            ON_WORKERS,
            "SET tamis.filter.max_exact_keys=0; SET odps.optimizer.cbo.rule.filter.black=hj",
        ),
    ];
    for path in listed(directory, "sql") {
        let [rows, refusal] =
            ["expected.tsv", "error"].map(|kind| fs::read_to_string(path.with_extension(kind)));
        for (count, settings) in modes {
            let open = if count == ON_WORKERS { House::on_workers } else { House::with };
            let mut house = open(threads(count));
            let inputs = data(directory).join("inputs");
            let script = format!(
                "SET hivevar:inputs={}; {settings};\n{}",
                inputs.display(),
                fs::read_to_string(&path).unwrap()
            );
            let mode = format!("{path:?}, {count} threads, {settings}");
            match &refusal {
                Ok(text) => assert!(house.refusal(&script).contains(text.trim()), "{mode}"),
                Err(_) => assert_eq!(
                    house.run(&script),
                    rows.as_ref().unwrap().lines().collect::<Vec<_>>(),
                    "{mode}"
                ),
            }
        }
    }
}
