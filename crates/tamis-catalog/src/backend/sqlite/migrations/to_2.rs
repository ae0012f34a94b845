//! From format 1 to format 2, which keeps history. No data file is touched.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::types::Value;
use tamis_model::TableName;

use crate::backend::sqlite::error::CatalogError;
use crate::backend::sqlite::rows;
use crate::warehouse_files::{names_in, step};

/// Each comes before any that it refers to.
const OLD_TABLES: [&str; 13] = [
    "clock",
    "stale_directories",
    "indexed_files",
    "index_runs",
    "bounds",
    "files",
    "layouts",
    "dropped_partitions",
    "statistics",
    "partition_bounds",
    "partitions",
    "tables",
    "databases",
];

/// Those that take rows from the old, and whether each is versioned.
const NEW_TABLES: [(&str, bool); 13] = [
    ("warehouse", false),
    ("commits", false),
    ("databases", true),
    ("tables", true),
    ("table_versions", true),
    ("partitions", true),
    ("partition_bounds", false),
    ("partition_details", false),
    ("layouts", false),
    ("files", true),
    ("bounds", false),
    ("index_runs", true),
    ("indexed_files", true),
];

/// Format 2 has no triggers, and uses these indexes' names again.
const DROP_OLD_OBJECTS: &str = "
    DROP TRIGGER partition_added; DROP TRIGGER partition_removed; DROP TRIGGER file_covered; DROP TRIGGER file_uncovered;
    DROP INDEX tables_by_owner; DROP INDEX partitions_by_lead; DROP INDEX files_by_path; DROP INDEX indexed_files_by_run";

pub(super) fn migrate(catalog: &Connection, warehouse: &Path) -> Result<(), CatalogError> {
    catalog.execute_batch(DROP_OLD_OBJECTS)?;
    for table in OLD_TABLES {
        catalog.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}"))?;
    }
    catalog.execute_batch(include_str!("2.sql"))?;
    catalog.execute_batch(include_str!("2-rows.sql"))?;
    for (table, is_versioned) in NEW_TABLES {
        step("upgrade a table of the catalog", warehouse)?;
        let mut query = catalog.prepare(&format!("SELECT * FROM new_{table}"))?;
        let width = query.column_count();
        let mut old_rows = query.query([])?;
        while let Some(row) = old_rows.next()? {
            let values =
                (0..width).map(|position| row.get(position)).collect::<Result<Vec<Value>, _>>()?;
            rows::insert_values(catalog, table, is_versioned, values)?;
        }
        catalog.execute_batch(&format!("DROP VIEW new_{table}"))?;
    }
    claim_old_links(catalog, warehouse)?;
    catalog.execute_batch("DROP VIEW current; DROP VIEW with_inputs")?;
    OLD_TABLES
        .iter()
        .try_for_each(|table| Ok(catalog.execute_batch(&format!("DROP TABLE old_{table}"))?))
}

/// Format 1 did not record which links a stale directory has to lose. They are those that are a stored
/// file under another name.
fn claim_old_links(catalog: &Connection, warehouse: &Path) -> Result<(), CatalogError> {
    let mut query = catalog.prepare(
        "SELECT DISTINCT database, table_name, partition_name FROM old_stale_directories",
    )?;
    let stale: Vec<(String, String, String)> =
        query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    if stale.is_empty() {
        return Ok(());
    }
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let mut stored = HashMap::new();
    let mut query = catalog.prepare("SELECT path FROM (SELECT path FROM old_files UNION SELECT path FROM retired_files) WHERE path GLOB '_store/*'")?;
    for path in query.query_map([], |row| row.get::<_, String>(0))? {
        let path = path?;
        stored.extend(identity(&warehouse.join(&path)).zip(Some(path)));
    }
    for (database, table, partition) in stale {
        let table = TableName { database, table };
        let directory = warehouse.join(table.directory()).join(&partition);
        // It may be stale because it cannot be listed.
        for name in names_in(&directory).unwrap_or_default() {
            if let Some(path) = identity(&directory.join(&name)).and_then(|link| stored.get(&link))
            {
                catalog.execute(
                    "INSERT INTO stale_links VALUES (NULL, ?1, ?2, ?3, ?4, ?5)",
                    (&table.database, &table.table, &partition, &name, path),
                )?;
            }
        }
    }
    Ok(())
}
