//! The runs of key indexes, and which files each covers.
//!
//! Every file that has rows has a line in `indexed_files` for each of its table's indexes, from the
//! commit that adds either. Until a run covers it, lookups must read it. When the file goes, so
//! does its line, and with it the meaning of its entries. A run with no line left is retired.
//!
//! Two writers may merge the same runs. Each merged run is whole, and the later takes the files
//! over, so appends still never conflict.

use rusqlite::Connection;
use tamis_model::{Result, Table, Uri};

use crate::database::CatalogError;
use crate::{Snapshot, TableEntry};

#[derive(Clone, Debug)]
pub struct RunEntry {
    pub id: i64,
    /// Relative to the warehouse.
    pub uri: Uri,
    pub bytes: u64,
    pub bits: u32,
    /// The rows of the files that it was made for, and of those that it still covers.
    pub rows: u64,
    pub live_rows: u64,
}

pub struct NewRun {
    pub index: String,
    pub uri: Uri,
    pub bytes: u64,
    pub bits: u32,
    /// In the order of their numbers in the run.
    pub files: Vec<CoveredFile>,
}

pub enum CoveredFile {
    Id(i64),
    /// The path of a file that the same commit has added.
    New(Uri),
}

/// A file, and the id of its partition.
#[derive(Clone, Copy, Debug)]
pub struct FileIds {
    pub file: i64,
    pub partition: i64,
}

impl Snapshot {
    pub fn runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT id, path, byte_count, bits, row_count, live_rows FROM index_runs
                 WHERE table_id = ?1 AND index_name = ?2 ORDER BY id",
            )?;
            let runs = query.query_and_then((table.id, index), |row| {
                let count = |at| row.get(at).map(i64::unsigned_abs);
                Ok(RunEntry {
                    id: row.get(0)?,
                    uri: Uri::from_stored(&row.get::<_, String>(1)?),
                    bytes: count(2)?,
                    bits: row.get(3)?,
                    rows: count(4)?,
                    live_rows: count(5)?,
                })
            })?;
            runs.collect()
        })
    }

    /// The files that a run still covers, each after its number there: all, or that of one number.
    pub fn covered(&self, run: &RunEntry, number: Option<u32>) -> Result<Vec<(u32, FileIds)>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT number, file_id, partition_id FROM indexed_files
                 WHERE run_id = ?1 AND number BETWEEN ?2 AND ?3",
            )?;
            let ends = (run.id, number.unwrap_or(0), number.unwrap_or(u32::MAX));
            query
                .query_and_then(ends, |row| {
                    Ok((row.get(0)?, FileIds { file: row.get(1)?, partition: row.get(2)? }))
                })?
                .collect()
        })
    }

    pub fn uncovered(&self, table: &TableEntry, index: &str) -> Result<Vec<FileIds>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT file_id, partition_id FROM indexed_files
                 WHERE run_id IS NULL AND table_id = ?1 AND index_name = ?2",
            )?;
            query
                .query_and_then((table.id, index), |row| {
                    Ok(FileIds { file: row.get(0)?, partition: row.get(1)? })
                })?
                .collect()
        })
    }
}

/// Gives each of a table's files a line for each of its indexes, and for no other. With
/// `partition`, only files there are looked at.
pub(crate) fn enrol(
    connection: &Connection,
    id: i64,
    table: &Table,
    partition: Option<i64>,
) -> Result<(), CatalogError> {
    if partition.is_none() {
        let names =
            serde_json::to_string(&Vec::from_iter(table.indexes.iter().map(|index| &index.name)))?;
        connection.execute(
            "DELETE FROM indexed_files
             WHERE table_id = ?1 AND index_name NOT IN (SELECT value FROM json_each(?2))",
            (id, names),
        )?;
    }
    let partitions = if partition.is_some() {
        "?3"
    } else {
        "SELECT id FROM partitions WHERE table_id = ?1 AND ?3 IS NULL"
    };
    for index in &table.indexes {
        let mut insert = connection.prepare_cached(&format!(
            "INSERT OR IGNORE INTO indexed_files (file_id, index_name, table_id, partition_id, row_count)
             SELECT id, ?2, ?1, partition_id, row_count FROM files
             WHERE row_count > 0 AND partition_id IN ({partitions})"
        ))?;
        insert.execute((id, &index.name, partition))?;
    }
    Ok(())
}

pub(crate) fn add_run(
    connection: &Connection,
    table: i64,
    run: &NewRun,
) -> Result<(), CatalogError> {
    connection.execute(
        "INSERT INTO index_runs (table_id, index_name, path, byte_count, bits) VALUES (?1, ?2, ?3, ?4, ?5)",
        (table, &run.index, run.uri.to_string(), run.bytes.cast_signed(), run.bits),
    )?;
    let id = connection.last_insert_rowid();
    let cover = "UPDATE indexed_files SET run_id = ?1, number = ?2 WHERE index_name = ?3 AND";
    let mut by_id = connection.prepare(&format!("{cover} file_id = ?4"))?;
    // External tables, and even their partitions, may share a path.
    let mut by_path = connection.prepare(&format!(
        "{cover} +run_id IS NULL AND +table_id = ?5 AND file_id IN (SELECT id FROM files WHERE path = ?4)"
    ))?;
    for (number, file) in (0u32..).zip(&run.files) {
        match file {
            CoveredFile::Id(file) => by_id.execute((id, number, &run.index, file))?,
            CoveredFile::New(path) => {
                by_path.execute((id, number, &run.index, path.to_string(), table))?
            }
        };
    }
    connection.execute("UPDATE index_runs SET row_count = live_rows WHERE id = ?1", [id])?;
    Ok(())
}

pub(crate) fn retire_runs(connection: &Connection, commit: i64) -> Result<(), CatalogError> {
    connection.execute(
        "INSERT INTO retired_files SELECT path, ?1 FROM index_runs WHERE live_rows = 0",
        [commit],
    )?;
    connection.execute("DELETE FROM index_runs WHERE live_rows = 0", [])?;
    Ok(())
}
