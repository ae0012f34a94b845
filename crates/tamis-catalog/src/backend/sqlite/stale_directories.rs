//! Keeps the Hive layout in step with the commits.
//!
//! A commit records which directories it made stale, in its own transaction, and [`refresh`] works
//! through that list. So the next write finishes whatever a crash left undone.

use super::connection::json_list;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use tamis_model::{Error, Result, TableName, Uri};

use super::error::CatalogError;
use crate::hive_layout::{HiveLayoutFault, PartitionDirectory};
use crate::warehouse_files::{lock, names_in, step};

/// Refuses to make a table where somebody else's files are.
pub(super) fn check_vacant(
    warehouse: &Path,
    connection: &Connection,
    table: &TableName,
) -> Result<(), CatalogError> {
    let directory = warehouse.join(table.directory());
    let mut stale = connection
        .prepare("SELECT 1 FROM stale_directories WHERE database = ?1 AND table_name = ?2")?;
    if stale.exists([&table.database, &table.table])? || names_in(&directory)?.is_empty() {
        return Ok(());
    }
    Err(CatalogError::Known(Error::invalid(format!(
        "cannot create table {table}: {} holds files that are not this warehouse's; move them, \
         or choose another name",
        directory.display()
    ))))
}

/// Makes each stale directory again. One that fails stays stale, and holds up no other.
pub(super) fn refresh(warehouse: &Path, connection: &Connection) -> Result<(), CatalogError> {
    let _exclusive = lock(warehouse)?;
    let stale: Vec<(i64, String, String, String)> = connection
        .prepare(
            "SELECT id, database, table_name, partition_name FROM stale_directories ORDER BY id",
        )?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    if stale.is_empty() {
        return Ok(());
    }
    let mut directories = BTreeMap::<_, Vec<i64>>::new();
    for (id, database, table, partition) in stale {
        directories.entry((TableName { database, table }, partition)).or_default().push(id);
    }
    let mut refreshed = Vec::new();
    let mut first_failure = Ok(());
    for ((table, partition), ids) in directories {
        match expected(warehouse, connection, &table, &partition)?.make() {
            Ok(()) => refreshed.extend(ids),
            failure => first_failure = first_failure.and(failure),
        }
    }
    step("mark the view as current", warehouse)?;
    let forget = "DELETE FROM stale_directories WHERE id IN (SELECT value FROM json_each(?1))";
    connection.execute(forget, [json_list(&refreshed)?])?;
    Ok(first_failure?)
}

/// The layout follows the latest commit, so it is compared with that and not with a snapshot.
pub(super) fn faults(
    warehouse: &Path,
    connection: &Connection,
    table: &TableName,
    partitions: &[&str],
) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
    let _exclusive = lock(warehouse)?;
    connection.execute_batch("BEGIN")?;
    let mut is_stale = connection.prepare("SELECT 1 FROM stale_directories WHERE (database, table_name, partition_name) = (?1, ?2, ?3)")?;
    let mut faults = Vec::new();
    for partition in partitions {
        if !is_stale.exists([&table.database, &table.table, *partition])? {
            faults.extend(expected(warehouse, connection, table, partition)?.faults()?);
        }
    }
    Ok(faults)
}

fn expected<'a>(
    warehouse: &'a Path,
    connection: &Connection,
    table: &TableName,
    partition: &str,
) -> Result<PartitionDirectory<'a>, CatalogError> {
    let mut query = connection.prepare_cached(
        "SELECT f.name, f.path
         FROM tables t JOIN partitions p ON p.table_id = t.id JOIN files f ON f.partition_id = p.id
         WHERE t.database = ?1 AND t.name = ?2 AND t.owner = '' AND p.name = ?3 AND p.location IS NULL
         ORDER BY f.name",
    )?;
    let files = query.query_map([&table.database, &table.table, partition], |row| {
        Ok((row.get(0)?, Uri::from_stored(&row.get::<_, String>(1)?)))
    })?;
    Ok(PartitionDirectory::new(warehouse, table, partition, files.collect::<Result<_, _>>()?))
}
