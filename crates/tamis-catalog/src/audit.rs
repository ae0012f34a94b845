//! What CHECK TABLE asks of the catalog and the view.

use std::path::PathBuf;

use tamis_model::{Result, TableName};

use crate::{HiveLayoutFault, Snapshot, database, hive_layout};

impl Snapshot {
    /// What SQLite finds wrong with its own file.
    pub fn catalog_faults(&self) -> Result<Vec<String>> {
        self.read(|connection| {
            let mut query = connection.prepare("PRAGMA integrity_check(5)")?;
            let lines =
                query.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
            let named =
                |line| format!("catalog {}: {line}", database::path(self.warehouse()).display());
            Ok(lines.into_iter().filter(|line| line != "ok").map(named).collect())
        })
    }

    /// Each path of these partitions' view that is not as it should be, and what is wrong with it.
    /// The view follows the latest commit, so it is compared with that and not with the snapshot.
    pub fn view_faults(
        &self,
        table: &TableName,
        partitions: &[&str],
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>> {
        let warehouse = self.warehouse();
        let audit = || {
            let connection = database::open(warehouse)?;
            let _alone = database::lock(warehouse)?;
            connection.execute_batch("BEGIN")?;
            let mut is_stale = connection.prepare(
                "SELECT 1 FROM stale_directories
                 WHERE (database, table_name, partition_name) = (?1, ?2, ?3)",
            )?;
            let mut faults = Vec::new();
            for partition in partitions {
                if !is_stale.exists([&table.database, &table.table, *partition])? {
                    faults.extend(
                        hive_layout::Directory::read(warehouse, &connection, table, partition)?
                            .faults()?,
                    );
                }
            }
            Ok(faults)
        };
        audit().map_err(|fault: database::CatalogError| fault.named(warehouse))
    }
}
