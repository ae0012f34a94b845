//! From format 1 to format 2, which keeps history. No data file is touched.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rusqlite::Connection;
use tamis_model::TableName;

use crate::backend::relational::error::CatalogError;
use crate::backend::relational::query::Query;
use crate::backend::relational::rows::{self, Relation};
use crate::backend::sqlite::connection::SqliteConnection;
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

/// Those that take rows from the old.
const NEW_TABLES: [Relation; 13] = [
    rows::WAREHOUSE,
    rows::COMMITS,
    rows::DATABASES,
    rows::TABLES,
    rows::TABLE_VERSIONS,
    rows::PARTITIONS,
    rows::PARTITION_BOUNDS,
    rows::PARTITION_DETAILS,
    rows::LAYOUTS,
    rows::FILES,
    rows::BOUNDS,
    rows::INDEX_RUNS,
    rows::INDEXED_FILES,
];

/// Format 2 has no triggers, and uses these indexes' names again.
const DROP_OLD_OBJECTS: &str = "
    DROP TRIGGER partition_added; DROP TRIGGER partition_removed; DROP TRIGGER file_covered; DROP TRIGGER file_uncovered;
    DROP INDEX tables_by_owner; DROP INDEX partitions_by_lead; DROP INDEX files_by_path; DROP INDEX indexed_files_by_run";

pub(super) fn migrate(catalog: &SqliteConnection, warehouse: &Path) -> Result<(), CatalogError> {
    catalog.execute_batch(DROP_OLD_OBJECTS)?;
    for table in OLD_TABLES {
        catalog.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}"))?;
    }
    catalog.execute_batch(include_str!("2.sql"))?;
    catalog.execute_batch(include_str!("2-rows.sql"))?;
    for relation in NEW_TABLES {
        let table = relation.name;
        step("upgrade a table of the catalog", warehouse)?;
        Query::new(format!("SELECT * FROM new_{table}"), Vec::new(), |row| row.to_values())
            .for_each(catalog, |values| relation.insert(catalog, values))?;
        catalog.execute_batch(&format!("DROP VIEW new_{table}"))?;
    }
    claim_old_links(catalog.sqlite()?, warehouse)?;
    catalog.execute_batch("DROP VIEW current; DROP VIEW with_inputs")?;
    OLD_TABLES
        .iter()
        .try_for_each(|table| catalog.execute_batch(&format!("DROP TABLE old_{table}")))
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
