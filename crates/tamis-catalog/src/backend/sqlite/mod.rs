//! The catalog as one SQLite file in the warehouse, with leases as locked files beside it.
//!
//! A snapshot is a read transaction in WAL mode, so readers never wait. A commit is a short write
//! transaction that first checks for conflicts.

mod backup;
mod commit;
mod connection;
mod error;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod file_locks;
mod files;
mod gc;
mod indexes;
mod lease;
mod lock_file;
mod migrations;
mod partitions;
mod stale_directories;
mod tables;
mod transaction;

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Connection;
use tamis_model::{Result, TableName, Uri};

use crate::catalog::{Catalog, Lease, Transaction};
use crate::hive_layout::HiveLayoutFault;
use error::{CatalogError, catalog_path};
use lease::FileLease;
use transaction::SqliteTransaction;

/// The catalog of a warehouse on this machine. Each transaction has a connection of its own.
#[derive(Debug)]
pub(super) struct SqliteCatalog {
    pub warehouse: PathBuf,
}

impl SqliteCatalog {
    fn connected<T>(&self, work: impl FnOnce(&Connection) -> Result<T, CatalogError>) -> Result<T> {
        let done = connection::open(&self.warehouse).and_then(|connection| work(&connection));
        done.map_err(|error| error.in_warehouse(&self.warehouse))
    }
}

impl Catalog for SqliteCatalog {
    fn create(&self) -> Result<()> {
        connection::create(&self.warehouse).map_err(|error| error.in_warehouse(&self.warehouse))
    }

    fn begin(&self, session: Option<&Arc<dyn Lease>>) -> Result<Arc<dyn Transaction>> {
        let owner = session.map_or("", |lease| lease.name());
        Ok(Arc::new(SqliteTransaction::begin(&self.warehouse, owner)?))
    }

    fn open_session(&self) -> Result<Arc<dyn Lease>> {
        // A warehouse of a later format is refused before anything is written in it.
        self.connected(|_| Ok(()))?;
        Ok(Arc::new(FileLease::for_session(&self.warehouse)?))
    }

    fn integrity_faults(&self) -> Result<Vec<String>> {
        let lines: Vec<String> = self.connected(|connection| {
            let mut query = connection.prepare("PRAGMA integrity_check(5)")?;
            Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })?;
        let path = catalog_path(&self.warehouse);
        let faults = lines.into_iter().filter(|line| line != "ok");
        Ok(faults.map(|line| format!("catalog {}: {line}", path.display())).collect())
    }

    fn hive_layout_faults(
        &self,
        table: &TableName,
        partitions: &[&str],
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>> {
        self.connected(|connection| {
            stale_directories::faults(&self.warehouse, connection, table, partitions)
        })
    }

    fn forget_remote_files(&self, files: &[Uri]) -> Result<()> {
        self.connected(|connection| gc::forget(connection, files))
    }
}
