//! Reads databases, tables, and the notes of exports.

use std::sync::Arc;

use rusqlite::Connection;
use tamis_model::{Result, TableName};

use super::error::CatalogError;
use crate::entries::{Database, ExportedFile, TableEntry};
use crate::stored;

pub(super) fn databases(connection: &Connection) -> Result<Vec<Database>, CatalogError> {
    let mut query = connection.prepare("SELECT name, comment FROM databases ORDER BY 1")?;
    query
        .query_and_then([], |row| Ok(Database { name: row.get(0)?, comment: row.get(1)? }))?
        .collect()
}

/// Those of a database that `owner` sees: all, or those called `name`.
pub(super) fn tables(
    connection: &Connection,
    database: &str,
    owner: &str,
    name: Option<&str>,
) -> Result<Vec<TableEntry>, CatalogError> {
    let name_condition = if name.is_some() { "name = ?3" } else { "?3 IS NULL" };
    let mut query = connection.prepare_cached(&format!(
        "SELECT id, created_time, database, name, owner, definition, partition_count FROM tables
         WHERE database = ?1 AND +owner IN ('', ?2) AND {name_condition} ORDER BY name, owner DESC"
    ))?;
    let tables = query.query_and_then((database, owner, name), |row| {
        let name = TableName { database: row.get(2)?, table: row.get(3)? };
        Ok(TableEntry {
            id: row.get(0)?,
            created_time: row.get(1)?,
            partition_count: row.get(6).map(i64::unsigned_abs)?,
            table: Arc::new(stored::read_table(name, row.get(4)?, &row.get::<_, String>(5)?)?),
        })
    })?;
    tables.collect()
}

pub(super) fn exported_files(
    connection: &Connection,
    directory: &str,
) -> Result<Vec<ExportedFile>, CatalogError> {
    let mut query = connection
        .prepare("SELECT name, byte_count, modified FROM exports WHERE directory = ?1")?;
    let files = query.query_and_then([directory], |row| {
        let bytes = row.get(1).map(i64::unsigned_abs)?;
        Ok(ExportedFile { name: row.get(0)?, bytes, modified: row.get(2)? })
    })?;
    files.collect()
}
