//! A [`Catalog`] over any [`Backend`].

use std::path::PathBuf;
use std::sync::Arc;

use tamis_model::{Result, TableName, Uri};

use super::backend::Backend;
use super::connection::Connection;
use super::error::CatalogError;
use super::lease::HeldLease;
use super::snapshot::RelationalSnapshot;
use super::{gc, integrity, links, observations, publications};
use crate::catalog::{BackupRequest, Catalog, Lease, Lock, Snapshot};
use crate::entries::{Observation, PublishedTable, TableId};
use crate::hive_layout::HiveLayoutFault;

/// Writes a backup from a connection that is in a snapshot's transaction. One in a remote store has a lock. Gives warnings.
pub type BackUp =
    fn(&dyn Backend, &dyn Connection, &BackupRequest, Option<&dyn Lock>) -> Result<Vec<String>>;

/// A warehouse's catalog. Each transaction has a connection of its own.
#[derive(Debug)]
pub struct RelationalCatalog {
    pub backend: Arc<dyn Backend>,
    /// A backup is SQLite's, of which this module knows nothing.
    pub back_up: BackUp,
}

impl RelationalCatalog {
    /// A connection that was kept may have been cut while it was idle, so work that is lost with one is tried again.
    fn retried<T>(&self, work: impl Fn() -> Result<T, CatalogError>) -> Result<T> {
        let done = work().or_else(|error| {
            if let CatalogError::Disconnected(_) = error { work() } else { Err(error) }
        });
        done.map_err(|error| self.backend.warehouse().error(error))
    }

    fn connected<T>(&self, work: impl Fn(&dyn Connection) -> Result<T, CatalogError>) -> Result<T> {
        self.retried(|| work(&*self.backend.connect()?))
    }

    /// Gives `work` a connection in a read transaction, whose files stay meanwhile.
    pub fn with_snapshot<T>(
        &self,
        work: impl FnOnce(&dyn Connection) -> Result<T, CatalogError>,
    ) -> Result<T> {
        let snapshot = self.retried(|| RelationalSnapshot::take(&self.backend, ""))?;
        snapshot
            .ok_or_else(|| {
                tamis_model::Error::invalid(format!("there is no warehouse at {}", self.name()))
            })?
            .read(work)
    }
}

impl Catalog for RelationalCatalog {
    fn name(&self) -> &str {
        &self.backend.warehouse().name
    }

    fn warehouse(&self) -> &Uri {
        &self.backend.warehouse().data
    }

    fn create(&self) -> Result<()> {
        self.retried(|| self.backend.create())
    }

    fn snapshot(&self, statement: &str) -> Result<Option<Arc<dyn Snapshot>>> {
        Ok(self
            .retried(|| RelationalSnapshot::take(&self.backend, statement))?
            .map(|snapshot| Arc::new(snapshot) as _))
    }

    fn open_session(&self) -> Result<Arc<dyn Lease>> {
        let claim = self.retried(|| Arc::clone(&self.backend).open_session())?;
        Ok(Arc::new(HeldLease::new(Arc::clone(&self.backend), claim)))
    }

    fn instance(&self) -> Result<String> {
        self.retried(|| self.backend.instance())
    }

    fn adopt(&self) -> Result<()> {
        self.retried(|| self.backend.adopt())
    }

    fn take_warning(&self) -> Option<String> {
        self.backend.take_warning()
    }

    fn lock(&self, name: &str) -> Result<Box<dyn Lock>> {
        self.retried(|| self.backend.lock(name))
    }

    fn release_reserve(&self) -> bool {
        self.backend.release_reserve()
    }

    fn integrity_faults(&self, table: TableId) -> Result<Vec<String>> {
        let faults = self.connected(|connection| {
            connection.read(|| {
                Ok([
                    self.backend.storage_faults(connection)?,
                    integrity::faults(connection, table)?,
                ]
                .concat())
            })
        })?;
        Ok(faults
            .iter()
            .map(|fault| format!("catalog {}: {fault}", self.backend.warehouse().catalog))
            .collect())
    }

    fn hive_layout_faults(
        &self,
        table: &TableName,
        partitions: &[&str],
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>> {
        let Some(directory) = self.warehouse().as_local() else {
            return Ok(Vec::new());
        };
        let _exclusive = self.lock(links::LOCK)?;
        self.connected(|connection| {
            connection.read(|| links::faults(directory, connection, table, partitions))
        })
    }

    fn unreferenced_remote_files(&self) -> Result<Vec<Uri>> {
        self.connected(|connection| gc::unseen(&*self.backend, connection, true))
    }

    fn has_retired_files(&self, location: &Uri) -> Result<bool> {
        self.connected(|connection| gc::has_retired_files(connection, location))
    }

    fn forget_remote_files(&self, files: &[Uri]) -> Result<()> {
        self.connected(|connection| gc::forget(connection, files))
    }

    fn remove_orphans(&self) -> Result<usize> {
        if self.backend.is_shared() {
            self.connected(|connection| gc::remove_orphans(&*self.backend, connection))
        } else {
            Ok(0)
        }
    }

    fn remember(&self, observations: &[Observation]) -> Result<()> {
        self.connected(|connection| {
            self.backend.check_writable()?;
            observations::write(connection, observations).map(|()| self.backend.tidy(connection))
        })
    }

    fn published_tables(&self) -> Result<Vec<PublishedTable>> {
        self.connected(|connection| publications::all().all(connection))
    }

    fn note_published(&self, table: PublishedTable) -> Result<()> {
        self.connected(|connection| {
            self.backend.check_writable().and_then(|()| publications::note(connection, table))
        })
    }

    fn forget_published(&self, table: TableId) -> Result<()> {
        self.connected(|connection| publications::forget(connection, table))
    }

    fn back_up(&self, request: &BackupRequest) -> Result<Vec<String>> {
        let lock = request
            .to
            .as_local()
            .is_none()
            .then(|| {
                self.lock(&format!(
                    "backup-{:08x}.lock",
                    crc32fast::hash(request.to.to_string().as_bytes())
                ))
            })
            .transpose()?;
        self.with_snapshot(|connection| {
            Ok((self.back_up)(&*self.backend, connection, request, lock.as_deref())?)
        })
    }
}
