//! Looks for damage in the catalog itself.

use super::connection::Connection;
use super::error::CatalogError;
use super::rows::{
    BOUNDS, FILES, INDEX_RUNS, INDEXED_FILES, LAYOUTS, PARTITION_BOUNDS, PARTITION_DETAILS,
    PARTITIONS, TABLE_VERSIONS, TABLES,
};
use super::value::values;
use crate::entries::TableId;

/// What the checksums find in any version of one table.
pub fn faults(connection: &dyn Connection, table: TableId) -> Result<Vec<String>, CatalogError> {
    let mut faults = Vec::new();

    let of_partitions = "partition_id IN (SELECT id FROM partitions WHERE table_id = ?1)";
    for (relation, condition) in [
        (TABLES, "id = ?1"),
        (TABLE_VERSIONS, "table_id = ?1"),
        (PARTITIONS, "table_id = ?1"),
        (PARTITION_BOUNDS, of_partitions),
        (PARTITION_DETAILS, of_partitions),
        (FILES, "table_id = ?1"),
        (LAYOUTS, "id IN (SELECT layout_id FROM files WHERE table_id = ?1)"),
        (BOUNDS, "file_id IN (SELECT id FROM files WHERE table_id = ?1)"),
        (INDEX_RUNS, "table_id = ?1"),
        (INDEXED_FILES, "table_id = ?1"),
    ] {
        match relation
            .select(&format!("WHERE {condition}"), values![table], |_| Ok(()))
            .all(connection)
        {
            Err(CatalogError::Damaged(what)) => faults.push(what),
            checked => drop(checked?),
        }
    }
    Ok(faults)
}
