//! Finds partitions without reading them all, and keeps a summary of each one's files.
//!
//! So a plan costs what its query touches. A predicate on the first partition column is answered
//! from an index, and files are listed only in the partitions that their summaries leave.

use rusqlite::types::Value;
use rusqlite::{Connection, Params};
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, Result, Table, Uri};

use super::connection::json_list;
use super::error::CatalogError;
use crate::entries::{
    ColumnStatistics, Partition, PartitionId, PartitionSizes, TableEntry, ValueRange,
};

/// The stored sort key of a partition's first value. NULL for a type that SQLite would order
/// differently.
pub(super) fn sort_key(table: &Table, text: Option<&str>) -> Value {
    match table.partition_columns.first().map(|column| column.column_type.arrow()).zip(text) {
        Some((data_type, text)) if data_type.is_integer() => {
            text.parse().map_or(Value::Null, Value::Integer)
        }
        Some((data_type, text)) if data_type.is_string() || data_type.is_temporal() => {
            Value::Text(text.into())
        }
        _ => Value::Null,
    }
}

/// In order of name.
pub(super) fn all(
    connection: &Connection,
    table: &TableEntry,
) -> Result<Vec<Partition>, CatalogError> {
    select(connection, "table_id = ?1 ORDER BY name", [table.id])
}

pub(super) fn by_id(
    connection: &Connection,
    ids: &[PartitionId],
) -> Result<Vec<Partition>, CatalogError> {
    select(connection, "id IN (SELECT value FROM json_each(?1)) ORDER BY id", [json_list(ids)?])
}

fn has_lead(table: &TableEntry) -> bool {
    sort_key(&table.table, Some("0")) != Value::Null
}

pub(super) fn between(
    connection: &Connection,
    table: &TableEntry,
    ranges: &[ValueRange],
) -> Result<Vec<Partition>, CatalogError> {
    if !has_lead(table) {
        return all(connection, table);
    }
    let end = |end: &Option<String>, open| {
        end.as_ref().map_or(open, |text| sort_key(&table.table, Some(text)))
    };
    let mut found = Vec::new();
    for [low, high] in ranges {
        // SQLite puts numbers before text, and text before bytes.
        let ends =
            (table.id, end(low, Value::Integer(i64::MIN)), end(high, Value::Blob(Vec::new())));
        found.extend(select(connection, "table_id = ?1 AND lead BETWEEN ?2 AND ?3", ends)?);
    }
    found.sort_by(|a, b| a.name.cmp(&b.name));
    found.dedup_by_key(|partition| partition.id);
    Ok(found)
}

pub(super) fn last(
    connection: &Connection,
    table: &TableEntry,
) -> Result<Vec<Partition>, CatalogError> {
    let limit = if has_lead(table) { 1 } else { -1 };
    select(
        connection,
        "table_id = ?1 AND row_count > 0 ORDER BY lead DESC LIMIT ?2",
        (table.id, limit),
    )
}

fn select(
    connection: &Connection,
    condition: &str,
    parameters: impl Params,
) -> Result<Vec<Partition>, CatalogError> {
    let mut query = connection.prepare_cached(&format!(
        "SELECT id, name, part_values, location, changed_time, is_exempt,
                file_count, row_count, byte_count, page_count, bucket_count
         FROM partitions WHERE {condition}"
    ))?;
    let partitions = query.query_and_then(parameters, |row| {
        let count = |column| row.get(column).map(i64::unsigned_abs);
        Ok(Partition {
            id: row.get(0)?,
            name: row.get(1)?,
            values: PartitionValues(serde_json::from_str(&row.get::<_, String>(2)?)?),
            location: row.get::<_, Option<String>>(3)?.as_deref().map(Uri::from_stored),
            changed_time: row.get(4)?,
            is_exempt: row.get(5)?,
            sizes: PartitionSizes {
                files: count(6)?,
                rows: count(7)?,
                bytes: count(8)?,
                pages: count(9)?,
                buckets: count(10)?,
            },
        })
    })?;
    partitions.collect()
}

pub(super) fn statistics(
    connection: &Connection,
    ids: &[PartitionId],
) -> Result<Vec<Vec<ColumnStatistics>>, CatalogError> {
    let mut query = connection.prepare_cached(
        "SELECT wanted.key, position, null_count, distinct_count, min, max
         FROM json_each(?1) wanted CROSS JOIN statistics ON partition_id = wanted.value ORDER BY position",
    )?;
    let mut statistics = vec![Vec::new(); ids.len()];
    let mut rows = query.query([json_list(ids)?])?;
    while let Some(row) = rows.next()? {
        let count = |column| row.get(column).map(i64::unsigned_abs);
        statistics[count(0)? as usize].push(ColumnStatistics {
            position: count(1)? as usize,
            nulls: count(2)?,
            distinct: count(3)?,
            min: row.get(4)?,
            max: row.get(5)?,
        });
    }
    Ok(statistics)
}

/// Brings a partition's summary up to date with its files.
pub(super) fn summarise(
    connection: &Connection,
    table: &Table,
    partition: i64,
) -> Result<(), CatalogError> {
    let mut counts = connection.prepare_cached(
        "UPDATE partitions SET
           (file_count, row_count, byte_count, page_count) = (
             SELECT count(*), total(row_count), total(byte_count), total(page_count)
             FROM files WHERE partition_id = ?1),
           bucket_count = (
             SELECT total(spec ->> 'count') FROM (
               SELECT DISTINCT coalesce(definition ->> 'buckets', definition ->> 'ranges') AS spec
               FROM layouts WHERE id IN (SELECT layout_id FROM files WHERE partition_id = ?1)))
         WHERE id = ?1
         RETURNING (SELECT count(*) FROM files f WHERE f.partition_id = ?1 AND f.row_count > 0)",
    )?;
    let filled: i64 = counts.query_row([partition], |row| row.get(0))?;

    // For each column, the bounds so far, and how many files gave them.
    let mut all: Vec<Option<(Bounds, i64)>> = vec![None; table.columns.len()];
    let mut bounds = connection.prepare_cached(
        "SELECT position, min, max FROM files f JOIN bounds b ON b.file_id = f.id
         WHERE partition_id = ?1 AND row_count > 0",
    )?;
    for row in bounds.query_map([partition], |row| <(u32, String, String)>::try_from(row))? {
        let (position, min, max) = row?;
        if let Some((merged, column)) =
            all.get_mut(position as usize).zip(table.columns.get(position as usize))
        {
            *merged = Some(match merged.take() {
                None => (Bounds { min, max }, 1),
                Some((known, files)) => {
                    (known.with(Bounds { min, max }, &column.column_type), files + 1)
                }
            });
        }
    }
    connection
        .prepare_cached("DELETE FROM partition_bounds WHERE partition_id = ?1")?
        .execute([partition])?;
    for (position, column_bounds) in (0u32..).zip(all) {
        if let Some((Bounds { min, max }, _)) = column_bounds.filter(|(_, files)| *files == filled)
        {
            let mut insert = connection
                .prepare_cached("INSERT INTO partition_bounds VALUES (?1, ?2, ?3, ?4)")?;
            insert.execute((partition, position, min, max))?;
        }
    }
    Ok(())
}
