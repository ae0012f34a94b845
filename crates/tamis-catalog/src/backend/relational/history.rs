//! Lists commits, and the versions that tables have had.

use tamis_model::TableName;

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{
    COMMITS, CURRENT, DATABASES, FORGOTTEN_NAMES, PARTITIONS, TABLE_VERSIONS, TABLES, with_versions,
};
use super::value::{Row, values};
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

pub fn commits(versions: &[Version]) -> Query<'static, CommitEntry> {
    COMMITS.select("WHERE version IN ?1", values![versions], commit_of)
}

/// The last that was made by `time`.
pub fn commit_at(time: i64) -> Query<'static, CommitEntry> {
    COMMITS.select("WHERE time <= ?1 ORDER BY version DESC LIMIT 1", values![time], commit_of)
}

/// The one that ended a table's oldest version, if that has ended.
pub fn end_of_oldest_version(table: TableId) -> Query<'static, CommitEntry> {
    COMMITS.select(
        "WHERE version = (SELECT min(ended) FROM table_versions WHERE table_id = ?1)",
        values![table],
        commit_of,
    )
}

pub fn database_versions(name: &str) -> Query<'static, Versioned<Database>> {
    DATABASES.select("WHERE name = ?1 ORDER BY ended", values![name], |row| {
        with_versions(row, tables::database_of(row)?)
    })
}

pub fn forgotten_until(
    connection: &dyn Connection,
    name: &TableName,
) -> Result<Version, CatalogError> {
    let query = FORGOTTEN_NAMES.select(
        "WHERE database = ?1 AND name = ?2",
        values![name.database, name.table],
        |row| row.get(2),
    );
    Ok(query.optional(connection)?.unwrap_or_default())
}

fn versions_of(table: TableId, order: &str) -> Query<'static, Versioned<TableSizes>> {
    TABLE_VERSIONS.select(&format!("WHERE table_id = ?1 ORDER BY {order}"), values![table], |row| {
        with_versions(row, tables::sizes_of(row)?)
    })
}

/// Oldest first.
pub fn table_versions(table: TableId) -> Query<'static, Versioned<TableSizes>> {
    versions_of(table, "ended")
}

pub fn retained_tables(
    connection: &dyn Connection,
    database: Option<&str>,
) -> Result<Vec<RetainedTable>, CatalogError> {
    let (in_database, parameters) =
        database.map_or(("", values![]), |name| ("AND database = ?1", values![name]));
    let clauses = format!(
        "AS own WHERE session = '' {in_database} AND ended = (SELECT max(ended) FROM tables WHERE id = own.id)"
    );
    let tables = TABLES
        .select(&clauses, parameters, |row| Ok((row.get(0)?, tables::table_of(row)?)))
        .all(connection)?;
    let send = |(id, _): &(TableId, _)| {
        ["ended LIMIT 1", "ended DESC LIMIT 1"]
            .map(|order| versions_of(*id, order).sent(connection))
    };
    let ends = Vec::from_iter(tables.iter().map(send));
    let mut retained = Vec::new();
    for ((id, table), [oldest, newest]) in tables.into_iter().zip(ends) {
        let (oldest, newest) = (oldest.optional(connection)?.zip(newest.optional(connection)?))
            .ok_or_else(|| CatalogError::Damaged(format!("table {} has no version", table.name)))?;
        retained.push(RetainedTable {
            id,
            table,
            oldest: oldest.began,
            changed_at: newest.ended.unwrap_or(newest.began),
            is_dropped: newest.ended.is_some(),
        });
    }
    Ok(retained)
}

pub fn partition_versions(table: TableId) -> Query<'static, Versioned<Partition>> {
    PARTITIONS.select("WHERE table_id = ?1", values![table], |row| {
        with_versions(row, partitions::partition_of(row)?)
    })
}

pub fn history_bytes(table: TableId) -> Query<'static, u64> {
    let sql = format!(
        "SELECT CAST(coalesce(sum(byte_count), 0) AS BIGINT) FROM (
             SELECT path, byte_count FROM files AS past WHERE table_id = ?1 AND ended < {CURRENT} AND is_owned = 1
             AND NOT EXISTS (SELECT 1 FROM files WHERE path = past.path AND ended = {CURRENT} AND is_owned = 1)
             UNION SELECT path, byte_count FROM index_runs AS past WHERE table_id = ?1 AND ended < {CURRENT}
             AND NOT EXISTS (SELECT 1 FROM index_runs WHERE path = past.path AND ended = {CURRENT})) AS kept"
    );
    Query::column(sql, values![table])
}
