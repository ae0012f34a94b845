//! Reads the runs of key indexes, and which files each covers.

use rusqlite::{Connection, Row};
use tamis_model::Uri;

use super::error::CatalogError;
use super::rows::{INDEX_RUNS, INDEXED_FILES, count, json_list, visible};
use crate::choice::CoverageChoice;
use crate::entries::{IndexedFile, RunEntry, TableEntry};

pub(super) fn runs(
    connection: &Connection,
    table: &TableEntry,
    index: &str,
) -> Result<Vec<RunEntry>, CatalogError> {
    let clauses = format!("WHERE table_id = ?1 AND index_name = ?2 AND {}", visible(table.as_of));
    INDEX_RUNS.select(connection, &clauses, (table.id, index), |row| {
        Ok(RunEntry {
            id: row.get(0)?,
            uri: Uri::from_stored(&row.get::<_, String>(3)?),
            bytes: count(row, 4)?,
            bits: row.get(5)?,
            rows: count(row, 6)?,
            live_rows: count(row, 7)?,
        })
    })
}

fn indexed_file_of(row: &Row) -> Result<IndexedFile, CatalogError> {
    Ok(IndexedFile {
        file: row.get(0)?,
        partition: row.get(3)?,
        rows: count(row, 4)?,
        run: row.get::<_, Option<_>>(5)?.zip(row.get(6)?),
    })
}

pub(super) fn coverage(
    connection: &Connection,
    table: &TableEntry,
    index: &str,
    choice: CoverageChoice,
) -> Result<Vec<IndexedFile>, CatalogError> {
    let of_index = format!("index_name = ?1 AND {}", visible(table.as_of));
    let (run, numbers) = match choice {
        CoverageChoice::Files(ids) => {
            let clauses =
                format!("WHERE file_id IN (SELECT value FROM json_each(?2)) AND {of_index}");
            return INDEXED_FILES.select(
                connection,
                &clauses,
                (index, json_list(ids)?),
                indexed_file_of,
            );
        }
        CoverageChoice::Uncovered => (None, None),
        CoverageChoice::Run(run, numbers) => (Some(run), numbers.map(json_list).transpose()?),
    };
    let has_number = if numbers.is_some() {
        "number IN (SELECT value FROM json_each(?4))"
    } else {
        "?4 IS NULL"
    };
    let clauses = format!(
        "INDEXED BY indexed_files_by_run WHERE table_id = ?2 AND run_id IS ?3 AND {has_number} AND {of_index}"
    );
    INDEXED_FILES.select(connection, &clauses, (index, table.id, run, numbers), indexed_file_of)
}
