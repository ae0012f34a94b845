//! Reads the runs of key indexes, and which files each covers.

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{INDEX_RUNS, INDEXED_FILES, visible};
use super::value::{Row, Value, values};
use crate::choice::CoverageChoice;
use crate::entries::{IndexedFile, RunEntry, TableEntry};

pub fn run_of(row: &Row) -> Result<RunEntry, CatalogError> {
    Ok(RunEntry {
        id: row.get(0)?,
        uri: row.get(3)?,
        bytes: row.get(4)?,
        bits: row.get(5)?,
        rows: row.get(6)?,
        live_rows: row.get(7)?,
    })
}

pub fn runs(table: &TableEntry, index: &str) -> Query<'static, RunEntry> {
    let clauses = format!("WHERE table_id = ?1 AND index_name = ?2 AND {}", visible(table.as_of));
    INDEX_RUNS.select(&clauses, values![table.id, index], run_of)
}

pub fn indexed_file_of(row: &Row) -> Result<IndexedFile, CatalogError> {
    Ok(IndexedFile {
        file: row.get(0)?,
        partition: row.get(3)?,
        rows: row.get(4)?,
        run: row.get::<Option<_>>(5)?.zip(row.get(6)?),
    })
}

pub fn coverage(
    connection: &dyn Connection,
    table: &TableEntry,
    index: &str,
    choice: CoverageChoice,
) -> Result<Vec<IndexedFile>, CatalogError> {
    let of_index = format!("index_name = ?1 AND {}", visible(table.as_of));
    let by_run = |condition: &str, more: Vec<Value>| {
        (
            format!(
                "INDEXED BY indexed_files_by_run WHERE table_id = ?2 AND {condition} AND {of_index}"
            ),
            [values![index, table.id], more].concat(),
        )
    };
    let selections = match choice {
        CoverageChoice::Files(ids) => {
            vec![(format!("WHERE file_id IN ?2 AND {of_index}"), values![index, ids])]
        }
        CoverageChoice::Uncovered => vec![by_run("run_id IS NULL", values![])],
        CoverageChoice::Run(run) => vec![by_run("run_id = ?3", values![run])],
        CoverageChoice::Numbered(runs) => {
            let of_run = |(run, numbers): &(_, Vec<u32>)| {
                by_run(
                    "run_id = ?3 AND number IN ?4",
                    vec![
                        Value::Integer(*run),
                        Value::Integers(numbers.iter().copied().map(i64::from).collect()),
                    ],
                )
            };
            runs.iter().map(of_run).collect()
        }
    };
    let send = |(clauses, parameters): (String, _)| {
        INDEXED_FILES.select(&clauses, parameters, indexed_file_of).sent(connection)
    };
    let mut files = Vec::new();
    for query in Vec::from_iter(selections.into_iter().map(send)) {
        files.append(&mut query.all(connection)?);
    }
    Ok(files)
}
