//! Finds partitions without reading them all.
//!
//! So a plan costs what its query touches. A predicate on the first partition column is answered from
//! an index, and files are listed only in the partitions that their summaries leave.

use std::sync::Arc;

use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, ColumnId, Table};

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{PARTITION_BOUNDS, PARTITION_DETAILS, PARTITIONS, visible};
use super::tables;
use super::value::{Row, Value, values};
use crate::choice::PartitionChoice;
use crate::entries::{
    ColumnStatistics, Partition, PartitionDetails, PartitionId, PartitionSizes, Summaries,
    TableEntry, TableSizes, ValueRange,
};
use crate::stored;

/// The position of `lead` in a row of `partitions`.
pub const LEAD: usize = 5;

/// With more ranges than this, every partition is read.
const MOST_RANGES: usize = 2000;

/// The sort key of a partition's first value. NULL for a type that the database would order differently.
pub fn sort_key(table: &Table, text: Option<&str>) -> Value {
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

pub fn partition_of(row: &Row) -> Result<Partition, CatalogError> {
    Ok(Partition {
        id: row.get(0)?,
        name: row.get(2)?,
        values: PartitionValues(serde_json::from_str(&row.get::<String>(3)?)?),
        location: row.get(4)?,
        changed_at: row.get(6)?,
        changed_time: row.get(7)?,
        is_exempt: row.get(8)?,
        sizes: PartitionSizes {
            files: row.get(9)?,
            rows: row.get(10)?,
            bytes: row.get(11)?,
            pages: row.get(12)?,
            buckets: row.get(13)?,
        },
    })
}

/// Some rows of `partitions`: what follows that name in FROM, and its parameters.
#[derive(Clone)]
pub struct Selection {
    pub clauses: String,
    pub parameters: Vec<Value>,
}

impl Selection {
    fn new(table: &TableEntry, index: &str, rest: &str, parameters: Vec<Value>) -> Self {
        Self {
            clauses: format!("INDEXED BY {index} WHERE {} AND {rest}", visible(table.as_of)),
            parameters,
        }
    }

    pub fn of_ids(table: &TableEntry, ids: &[PartitionId]) -> Self {
        Self::new(table, "partitions_by_id", "id IN ?1", values![ids])
    }

    fn between(connection: &dyn Connection, table: &TableEntry, [low, high]: &ValueRange) -> Self {
        let end = |end: &Option<String>, open| {
            connection
                .encode_lead(end.as_ref().map_or(open, |text| sort_key(&table.table, Some(text))))
        };
        let ends = vec![
            table.id.into(),
            end(low, Value::Integer(i64::MIN)),
            end(high, Value::Blob(Vec::new())),
        ];
        Self::new(table, "partitions_by_lead", "table_id = ?1 AND lead BETWEEN ?2 AND ?3", ends)
    }

    /// Chooses the rows of `partition_bounds` or `partition_details` that belong to them.
    fn owned_rows(&self) -> String {
        format!(
            "WHERE (partition_id, partition_began) IN (SELECT id, began FROM partitions {})",
            self.clauses
        )
    }
}

/// The queries for a [`PartitionChoice`].
pub struct PartitionQueries {
    pub selections: Vec<Selection>,
    queries: Vec<Query<'static, Partition>>,
    /// If all are chosen, their count is checked, since damage that hides a row is found by no checksum.
    table_sizes: Option<Query<'static, TableSizes>>,
}

impl PartitionQueries {
    pub fn send(connection: &dyn Connection, table: &TableEntry, choice: PartitionChoice) -> Self {
        let has_lead = sort_key(&table.table, Some("0")) != Value::Null;
        let mut is_all = false;
        let selections = match choice {
            PartitionChoice::Ids(ids) => vec![Selection::of_ids(table, ids)],
            PartitionChoice::Named(name) => vec![Selection::new(
                table,
                "partitions_by_name",
                "table_id = ?1 AND name = ?2",
                values![table.id, name],
            )],
            PartitionChoice::FirstValueIn(ranges) if has_lead && ranges.len() <= MOST_RANGES => {
                ranges.iter().map(|range| Selection::between(connection, table, range)).collect()
            }
            PartitionChoice::Last => {
                let rest = "table_id = ?1 AND row_count > 0 ORDER BY lead DESC NULLS LAST LIMIT ?2";
                vec![Selection::new(
                    table,
                    "partitions_by_lead",
                    rest,
                    values![table.id, if has_lead { 1 } else { i64::MAX }],
                )]
            }
            PartitionChoice::All | PartitionChoice::FirstValueIn(_) => {
                is_all = true;
                vec![Selection::new(
                    table,
                    "partitions_by_name",
                    "table_id = ?1",
                    values![table.id],
                )]
            }
        };
        let send = |selection: &Selection| {
            PARTITIONS
                .select(&selection.clauses, selection.parameters.clone(), partition_of)
                .sent(connection)
        };
        let queries = selections.iter().map(send).collect();
        Self {
            selections,
            queries,
            table_sizes: is_all.then(|| tables::sizes(table.id, table.as_of).sent(connection)),
        }
    }

    pub fn receive(
        self,
        connection: &dyn Connection,
        table: &TableEntry,
    ) -> Result<Vec<Partition>, CatalogError> {
        let mut found = Vec::new();
        for query in &self.queries {
            found.append(&mut query.all(connection)?);
        }
        if self.queries.len() > 1 {
            found.sort_by_key(|partition| partition.id);
            found.dedup_by_key(|partition| partition.id);
        }
        if let Some(sizes) = self.table_sizes {
            let expected = sizes.optional(connection)?.unwrap_or_default().partitions;
            if found.len() as u64 != expected {
                return Err(CatalogError::Damaged(format!(
                    "it lists {} of the {expected} partitions of table {}",
                    found.len(),
                    table.table.name
                )));
            }
        }
        Ok(found)
    }
}

/// On these columns, or on all.
pub fn bounds(
    partitions: &Selection,
    columns: Option<&[ColumnId]>,
) -> Query<'static, (PartitionId, ColumnId, Bounds)> {
    let (mut clauses, mut parameters) = (partitions.owned_rows(), partitions.parameters.clone());
    if let Some(columns) = columns {
        parameters.push(Value::Integers(columns.iter().copied().map(i64::from).collect()));
        clauses += &format!(" AND column_id IN ?{}", parameters.len());
    }
    PARTITION_BOUNDS.select(&clauses, parameters, |row| {
        Ok((row.get(0)?, row.get(2)?, Bounds { min: row.get(3)?, max: row.get(4)? }))
    })
}

pub fn statistics(partitions: &Selection) -> Query<'static, (PartitionId, Vec<ColumnStatistics>)> {
    PARTITION_DETAILS.select(
        &format!("{} AND statistics <> '[]'", partitions.owned_rows()),
        partitions.parameters.clone(),
        |row| Ok((row.get(0)?, stored::read_statistics(&row.get::<String>(3)?)?)),
    )
}

pub fn summaries(partitions: &Selection) -> Query<'static, (PartitionId, Arc<Summaries>)> {
    PARTITION_DETAILS.select(&partitions.owned_rows(), partitions.parameters.clone(), |row| {
        Ok((row.get(0)?, Arc::new(stored::read_summaries(&row.get::<String>(4)?)?)))
    })
}

/// Without their bounds.
pub fn details(partitions: &Selection) -> Query<'static, (PartitionId, PartitionDetails)> {
    PARTITION_DETAILS.select(&partitions.owned_rows(), partitions.parameters.clone(), |row| {
        let details = PartitionDetails {
            bounds: Default::default(),
            bucket_counts: serde_json::from_str(&row.get::<String>(2)?)?,
            statistics: stored::read_statistics(&row.get::<String>(3)?)?,
            summaries: stored::read_summaries(&row.get::<String>(4)?)?,
        };
        Ok((row.get(0)?, details))
    })
}

pub fn details_with_bounds(
    connection: &dyn Connection,
    partition: &Selection,
) -> Result<PartitionDetails, CatalogError> {
    let (bounds, details) =
        (bounds(partition, None).sent(connection), details(partition).sent(connection));
    let bounds =
        bounds.all(connection)?.into_iter().map(|(_, column, bounds)| (column, bounds)).collect();
    Ok(details
        .optional(connection)?
        .map(|(_, details)| PartitionDetails { bounds, ..details })
        .unwrap_or_default())
}
