//! The runs of key indexes, and which files each covers.
//!
//! Every file that has rows has a row in `indexed_files` for each of its table's indexes, from the
//! commit that adds either. Until a run covers it, lookups must read it. When the file goes, so
//! does its row, and with it the meaning of its entries. A run with no such row left is retired.
//!
//! Two writers may merge the same runs. Each merged run is whole, and the later takes the files
//! over, so appends still never conflict.

use super::connection::json_list;
use rusqlite::Connection;
use tamis_model::{Result, Table, Uri};

use super::error::CatalogError;
use crate::change::{CoveredFile, NewRun};
use crate::entries::{IndexedFile, RunEntry, TableEntry};

pub(super) fn runs(
    connection: &Connection,
    table: &TableEntry,
    index: &str,
) -> Result<Vec<RunEntry>, CatalogError> {
    let mut query = connection.prepare_cached(
        "SELECT id, path, byte_count, bits, row_count, live_rows FROM index_runs
         WHERE table_id = ?1 AND index_name = ?2 ORDER BY id",
    )?;
    let runs = query.query_and_then((table.id, index), |row| {
        let count = |column| row.get(column).map(i64::unsigned_abs);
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
}

pub(super) fn covered(
    connection: &Connection,
    run: &RunEntry,
    numbers: Option<&[u32]>,
) -> Result<Vec<(u32, IndexedFile)>, CatalogError> {
    let number_condition = if numbers.is_some() {
        "number IN (SELECT value FROM json_each(?2))"
    } else {
        "?2 IS NULL"
    };
    let mut query = connection.prepare_cached(&format!(
        "SELECT number, file_id, partition_id FROM indexed_files WHERE run_id = ?1 AND {number_condition}"
    ))?;
    let files = query.query_and_then((run.id, numbers.map(json_list).transpose()?), |row| {
        Ok((row.get(0)?, IndexedFile { file: row.get(1)?, partition: row.get(2)? }))
    })?;
    files.collect()
}

pub(super) fn uncovered(
    connection: &Connection,
    table: &TableEntry,
    index: &str,
) -> Result<Vec<IndexedFile>, CatalogError> {
    let mut query = connection.prepare_cached(
        "SELECT file_id, partition_id FROM indexed_files
         WHERE run_id IS NULL AND table_id = ?1 AND index_name = ?2",
    )?;
    query
        .query_and_then((table.id, index), |row| {
            Ok(IndexedFile { file: row.get(0)?, partition: row.get(1)? })
        })?
        .collect()
}

/// Gives each of a table's files a row for each of its indexes, and for no other. With
/// `partition`, only files there are looked at.
pub(super) fn register_files(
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

pub(super) fn add_run(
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

pub(super) fn retire_runs(connection: &Connection, commit: i64) -> Result<(), CatalogError> {
    connection.execute(
        "INSERT INTO retired_files SELECT path, ?1 FROM index_runs WHERE live_rows = 0",
        [commit],
    )?;
    connection.execute("DELETE FROM index_runs WHERE live_rows = 0", [])?;
    Ok(())
}
