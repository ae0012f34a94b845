//! Forgets history that has outlived its retention, or that is purged.
//!
//! A table's versions go oldest first, so what is kept has no gaps. Their rows are deleted at once, since
//! an open snapshot still sees them. A file that no row names any more is retired, and waits until no
//! lease can see it. All of this happens inside a write transaction.

use std::collections::HashSet;

use tamis_model::TableName;

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::value::values;

use super::rows::{
    BOUNDS, COMMITS, CURRENT, EXPIRIES, FILES, FORGOTTEN_NAMES, INDEX_RUNS, INDEXED_FILES,
    PARTITION_BOUNDS, PARTITION_DETAILS, PARTITIONS, TABLE_VERSIONS, TABLES, with_versions,
};
use super::{history, moves};
use crate::catalog::SimulatedTime;
use crate::entries::{TableId, Version};
use crate::history::Versioned;

const DAY_MICROSECONDS: i64 = 86_400_000_000;

/// The condition that the catalog has a file of ours at `path`, in any version.
pub fn is_named(path: &str) -> String {
    format!(
        "(EXISTS (SELECT 1 FROM files AS f WHERE f.path = {path} AND f.is_owned = 1) OR EXISTS (SELECT 1 FROM index_runs AS r WHERE r.path = {path}))"
    )
}

/// Notes when each table's oldest past version ended, if it has one. Each comes with its own retention.
pub fn schedule(
    connection: &dyn Connection,
    tables: &[(TableId, Option<u32>)],
) -> Result<(), CatalogError> {
    EXPIRIES.delete(
        connection,
        "table_id IN ?1",
        values![Vec::from_iter(tables.iter().map(|(id, _)| *id))],
    )?;
    let queries = Vec::from_iter(
        tables.iter().map(|(id, _)| history::end_of_oldest_version(*id).sent(connection)),
    );
    let ends =
        queries.iter().map(|query| query.optional(connection)).collect::<Result<Vec<_>, _>>()?;
    for ((table, days), end) in tables.iter().zip(ends) {
        end.map_or(Ok(()), |commit| {
            EXPIRIES.insert(connection, values![table, days, commit.time])
        })?;
    }
    Ok(())
}

/// Forgets what has outlived its retention by `now`, in microseconds. `version` is the one being made.
pub fn expire(
    connection: &dyn Connection,
    default_days: u32,
    now: i64,
    version: Version,
) -> Result<(), CatalogError> {
    due(connection, default_days, now)?.into_iter().try_for_each(|table| {
        expire_table(connection, table, default_days, now, (version, version))
    })
}

/// As [`expire`], but only for some tables, and never what the commit in hand ends.
pub fn expire_simulated(
    connection: &dyn Connection,
    default_days: u32,
    SimulatedTime { now, tables }: &SimulatedTime,
    version: Version,
) -> Result<(), CatalogError> {
    let due = due(connection, default_days, *now)?.into_iter();
    due.filter(|(table, _)| tables.contains(table)).try_for_each(|table| {
        expire_table(connection, table, default_days, *now, (version - 1, version))
    })
}

/// The tables that have a version to forget by `now`, each with its own retention.
fn due(
    connection: &dyn Connection,
    default_days: u32,
    now: i64,
) -> Result<Vec<(TableId, Option<u32>)>, CatalogError> {
    let is_due = format!(
        "WHERE coalesce(days, ?1) = 0 OR oldest_time <= ?2 - coalesce(days, ?1) * {DAY_MICROSECONDS}"
    );
    EXPIRIES
        .select(&is_due, values![default_days, now], |row| Ok((row.get(0)?, row.get(1)?)))
        .all(connection)
}

/// It keeps whatever ended after `last`.
fn expire_table(
    connection: &dyn Connection,
    (table, days): (TableId, Option<u32>),
    default_days: u32,
    now: i64,
    (last, version): (Version, Version),
) -> Result<(), CatalogError> {
    let cutoff = match days.unwrap_or(default_days) {
        0 => i64::MAX,
        days => now - i64::from(days) * DAY_MICROSECONDS,
    };
    let sql = "SELECT ended FROM table_versions CROSS JOIN commits WHERE version = ended AND table_id = ?1 AND time > ?2 ORDER BY ended LIMIT 1";
    let first_kept =
        Query::column(sql, values![table, cutoff]).optional(connection)?.unwrap_or(CURRENT);
    forget_through(connection, table, last.min(first_kept - 1), version)?;
    schedule(connection, &[(table, days)])
}

/// Forgets all of a table's past.
pub fn purge(
    connection: &dyn Connection,
    table: TableId,
    version: Version,
) -> Result<(), CatalogError> {
    forget_through(connection, table, CURRENT - 1, version)?;
    moves::end_retention(connection, table)?;
    EXPIRIES.delete(connection, "table_id = ?1", values![table])
}

/// Forgets temporary tables. `version` is the latest.
pub fn forget_temporary_tables(
    connection: &dyn Connection,
    tables: &[TableId],
    version: Version,
) -> Result<(), CatalogError> {
    tables.iter().try_for_each(|table| forget_through(connection, *table, CURRENT, version))
}

/// Each with the name of its session's lease.
pub fn temporary_tables() -> Query<'static, (TableId, String)> {
    TABLES.select("WHERE session > ''", values![], |row| Ok((row.get(0)?, row.get(3)?)))
}

/// Deletes a table's rows that ended at `last` or before.
fn forget_through(
    connection: &dyn Connection,
    table: TableId,
    last: Version,
    version: Version,
) -> Result<(), CatalogError> {
    let expired = "table_id = ?1 AND ended <= ?2";
    let chosen = || values![table, last];
    let clauses = format!("WHERE {expired}");
    let boundaries = TABLE_VERSIONS
        .select(&clauses, chosen(), |row| Ok([row.get(5)?, row.get(6)?]))
        .sent(connection);
    let files = FILES
        .select(&format!("{clauses} AND is_owned = 1"), chosen(), |row| row.get::<String>(4))
        .sent(connection);
    let runs = INDEX_RUNS.select(&clauses, chosen(), |row| row.get(3)).sent(connection);
    let boundaries = boundaries.all(connection)?;
    let paths = [files.all(connection)?, runs.all(connection)?].concat();

    BOUNDS.delete(connection, &format!("file_id IN (SELECT id FROM files {clauses})"), chosen())?;
    let of_partitions =
        format!("(partition_id, partition_began) IN (SELECT id, began FROM partitions {clauses})");
    for relation in [PARTITION_BOUNDS, PARTITION_DETAILS] {
        relation.delete(connection, &of_partitions, chosen())?;
    }
    for relation in [FILES, PARTITIONS, INDEX_RUNS, INDEXED_FILES, TABLE_VERSIONS] {
        relation.delete(connection, expired, chosen())?;
    }
    forget_definitions(connection, table, last)?;
    moves::retire_unnamed(connection, table, version)?;

    retire(connection, paths, version)?;
    forget_commits(connection, boundaries.as_flattened())
}

/// Those of these paths that the catalog neither names nor has retired.
pub fn unknown(
    connection: &dyn Connection,
    mut paths: Vec<String>,
) -> Result<Vec<String>, CatalogError> {
    if !paths.is_empty() {
        let sql = "SELECT path FROM files WHERE path IN ?1 AND is_owned = 1 UNION ALL SELECT path FROM index_runs WHERE path IN ?1
            UNION ALL SELECT path FROM retired_files WHERE path IN ?1";
        let mut known =
            HashSet::<String>::from_iter(Query::column(sql, values![paths]).all(connection)?);
        paths.retain(|path| known.insert(path.clone()));
    }
    Ok(paths)
}

/// Has the files that no row names removed once no lease reads a version before this.
pub fn retire(
    connection: &dyn Connection,
    paths: Vec<String>,
    version: Version,
) -> Result<(), CatalogError> {
    unknown(connection, paths)?
        .into_iter()
        .try_for_each(|path| connection.insert("retired_files", values![path, version]))
}

/// Deletes a table's definitions that ended at `last` or before, and notes that their names were taken.
fn forget_definitions(
    connection: &dyn Connection,
    table: TableId,
    last: Version,
) -> Result<(), CatalogError> {
    let expired = "id = ?1 AND ended <= ?2";
    let names =
        TABLES.select(&format!("WHERE {expired} AND session = ''"), values![table, last], |row| {
            with_versions(row, TableName { database: row.get(1)?, table: row.get(2)? })
        });
    for Versioned { value: name, ended, .. } in names.all(connection)? {
        let ended = ended.unwrap_or(CURRENT).max(history::forgotten_until(connection, &name)?);
        FORGOTTEN_NAMES.delete(
            connection,
            "database = ?1 AND name = ?2",
            values![name.database, name.table],
        )?;
        FORGOTTEN_NAMES.insert(connection, values![name.database, name.table, ended])?;
    }
    TABLES.delete(connection, expired, values![table, last])
}

/// Forgets those of these commits that are not the latest, and that begin or end nothing.
pub fn forget_commits(
    connection: &dyn Connection,
    versions: &[Version],
) -> Result<(), CatalogError> {
    let is_unused = "version IN ?1 AND version < (SELECT w.version FROM warehouse AS w)
        AND NOT EXISTS (SELECT 1 FROM table_versions WHERE began = version)
        AND NOT EXISTS (SELECT 1 FROM table_versions WHERE ended = version)
        AND NOT EXISTS (SELECT 1 FROM databases WHERE version IN (began, ended))
        AND NOT EXISTS (SELECT 1 FROM functions WHERE version IN (began, ended))
        AND NOT EXISTS (SELECT 1 FROM catalogs WHERE version IN (began, ended))
        AND NOT EXISTS (SELECT 1 FROM principals WHERE began = version OR ended = version)";
    COMMITS.delete(connection, is_unused, values![versions])
}
