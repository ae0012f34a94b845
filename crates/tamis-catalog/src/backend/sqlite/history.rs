//! Lists commits, and the versions that tables have had.

use rusqlite::{Connection, Row};
use tamis_model::TableName;

use super::error::CatalogError;
use super::rows::FORGOTTEN_NAMES;
use super::rows::{
    COMMITS, CURRENT, DATABASES, PARTITIONS, TABLE_VERSIONS, TABLES, count, json_list,
    with_versions,
};
use super::{partitions, tables};
use crate::entries::{Database, Partition, TableId, TableSizes, Version};
use crate::history::{CommitEntry, RetainedTable, Versioned};

fn commit_of(row: &Row) -> Result<CommitEntry, CatalogError> {
    Ok(CommitEntry {
        version: row.get(0)?,
        time: row.get(1)?,
        user: row.get(2)?,
        statement: row.get(3)?,
    })
}

pub(super) fn commits(
    connection: &Connection,
    versions: &[Version],
) -> Result<Vec<CommitEntry>, CatalogError> {
    COMMITS.select(
        connection,
        "WHERE version IN (SELECT value FROM json_each(?1))",
        [json_list(versions)?],
        commit_of,
    )
}

pub(super) fn version_at(
    connection: &Connection,
    time: i64,
) -> Result<Option<Version>, CatalogError> {
    let mut found = COMMITS.select(
        connection,
        "WHERE time <= ?1 ORDER BY version DESC LIMIT 1",
        [time],
        commit_of,
    )?;
    Ok(found.pop().map(|commit| commit.version))
}

pub(super) fn database_versions(
    connection: &Connection,
    name: &str,
) -> Result<Vec<Versioned<Database>>, CatalogError> {
    DATABASES.select(connection, "WHERE name = ?1 ORDER BY ended", [name], |row| {
        with_versions(row, tables::database_of(row)?)
    })
}

pub(super) fn forgotten_until(
    connection: &Connection,
    name: &TableName,
) -> Result<Version, CatalogError> {
    let named = [&name.database, &name.table];
    let mut found =
        FORGOTTEN_NAMES.select(connection, "WHERE database = ?1 AND name = ?2", named, |row| {
            Ok(row.get(2)?)
        })?;
    Ok(found.pop().unwrap_or_default())
}

fn table_version_of(row: &Row) -> Result<Versioned<TableSizes>, CatalogError> {
    with_versions(row, tables::sizes_of(row)?)
}

/// Oldest first. A `limit` of -1 gives all.
pub(super) fn table_versions(
    connection: &Connection,
    table: TableId,
    limit: i64,
) -> Result<Vec<Versioned<TableSizes>>, CatalogError> {
    TABLE_VERSIONS.select(
        connection,
        "WHERE table_id = ?1 ORDER BY ended LIMIT ?2",
        (table, limit),
        table_version_of,
    )
}

pub(super) fn retained_tables(
    connection: &Connection,
    database: Option<&str>,
) -> Result<Vec<RetainedTable>, CatalogError> {
    let clauses = "AS own WHERE session = '' AND (database = ?1 OR ?1 IS NULL) AND ended = (SELECT max(ended) FROM tables WHERE id = own.id)";
    TABLES.select(connection, clauses, [database], |row| {
        let id = row.get(0)?;
        let table = tables::table_of(row)?;
        let oldest = table_versions(connection, id, 1)?.pop();
        let newest = TABLE_VERSIONS
            .select(
                connection,
                "WHERE table_id = ?1 ORDER BY ended DESC LIMIT 1",
                [id],
                table_version_of,
            )?
            .pop();
        let (oldest, newest) = oldest
            .zip(newest)
            .ok_or_else(|| CatalogError::Damaged(format!("table {} has no version", table.name)))?;
        Ok(RetainedTable {
            id,
            table,
            oldest: oldest.began,
            changed_at: newest.ended.unwrap_or(newest.began),
            is_dropped: newest.ended.is_some(),
        })
    })
}

pub(super) fn partition_versions(
    connection: &Connection,
    table: TableId,
) -> Result<Vec<Versioned<Partition>>, CatalogError> {
    PARTITIONS.select(connection, "WHERE table_id = ?1", [table], |row| {
        with_versions(row, partitions::partition_of(row)?)
    })
}

pub(super) fn history_bytes(connection: &Connection, table: TableId) -> Result<u64, CatalogError> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT coalesce(sum(byte_count), 0) FROM (
             SELECT path, byte_count FROM files AS past WHERE table_id = ?1 AND ended < {CURRENT} AND is_owned
             AND NOT EXISTS (SELECT 1 FROM files WHERE path = past.path AND ended = {CURRENT} AND is_owned)
             UNION SELECT path, byte_count FROM index_runs AS past WHERE table_id = ?1 AND ended < {CURRENT}
             AND NOT EXISTS (SELECT 1 FROM index_runs WHERE path = past.path AND ended = {CURRENT}))"
    ))?;
    Ok(query.query_row([table], |row| count(row, 0))?)
}
