//! The JSON in the catalog. It has types of its own, so that renaming a field in memory cannot
//! change what is on disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tamis_model::{BucketHash, BucketSpec, Column, Layout, Result, SortKey, Table};

use crate::database::Fault;

#[derive(Serialize, Deserialize)]
struct StoredTable {
    columns: Vec<StoredColumn>,
    partition_columns: Vec<StoredColumn>,
    layout: StoredLayout,
    comment: Option<String>,
    properties: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    name: String,
    #[serde(rename = "type")]
    column_type: String,
    comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredLayout {
    buckets: Option<StoredBuckets>,
    sorted_by: Vec<StoredSortKey>,
}

#[derive(Serialize, Deserialize)]
struct StoredBuckets {
    columns: Vec<usize>,
    hash: StoredHash,
    count: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredHash {
    Hive2,
}

#[derive(Serialize, Deserialize)]
struct StoredSortKey {
    column: usize,
    descending: bool,
}

pub(crate) fn write_table(table: &Table) -> Result<String, Fault> {
    let store = |column: &Column| StoredColumn {
        name: column.name.clone(),
        column_type: column.column_type.to_string(),
        comment: column.comment.clone(),
    };
    Ok(serde_json::to_string(&StoredTable {
        columns: table.columns.iter().map(store).collect(),
        partition_columns: table.partition_columns.iter().map(store).collect(),
        layout: StoredLayout::from(&table.layout),
        comment: table.comment.clone(),
        properties: table.properties.clone(),
    })?)
}

pub(crate) fn read_table(name: &str, json: &str) -> Result<Table, Fault> {
    let stored: StoredTable = serde_json::from_str(json)?;
    let load = |column: StoredColumn| {
        Ok(Column {
            name: column.name,
            column_type: column.column_type.parse()?,
            comment: column.comment,
        })
    };
    Ok(Table {
        name: name.into(),
        columns: stored.columns.into_iter().map(load).collect::<Result<_>>()?,
        partition_columns: stored.partition_columns.into_iter().map(load).collect::<Result<_>>()?,
        layout: stored.layout.into(),
        comment: stored.comment,
        properties: stored.properties,
    })
}

pub(crate) fn write_layout(layout: &Layout) -> Result<String, Fault> {
    Ok(serde_json::to_string(&StoredLayout::from(layout))?)
}

pub(crate) fn read_layout(json: &str) -> Result<Layout, Fault> {
    Ok(serde_json::from_str::<StoredLayout>(json)?.into())
}

impl From<&Layout> for StoredLayout {
    fn from(layout: &Layout) -> Self {
        let key = |&SortKey { column, descending }| StoredSortKey { column, descending };
        Self {
            buckets: layout.buckets.as_ref().map(|spec| StoredBuckets {
                columns: spec.columns.clone(),
                hash: match spec.hash {
                    BucketHash::Hive2 => StoredHash::Hive2,
                },
                count: spec.count,
            }),
            sorted_by: layout.sorted_by.iter().map(key).collect(),
        }
    }
}

impl From<StoredLayout> for Layout {
    fn from(stored: StoredLayout) -> Self {
        let key = |StoredSortKey { column, descending }| SortKey { column, descending };
        Self {
            buckets: stored.buckets.map(|spec| BucketSpec {
                columns: spec.columns,
                hash: match spec.hash {
                    StoredHash::Hive2 => BucketHash::Hive2,
                },
                count: spec.count,
            }),
            sorted_by: stored.sorted_by.into_iter().map(key).collect(),
        }
    }
}
