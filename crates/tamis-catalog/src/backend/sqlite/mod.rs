//! The catalog as one SQLite file in the warehouse, with leases as locked files beside it.
//!
//! The file is in WAL mode, so readers never wait. That mode shares memory between processes, which ties them to one machine.

mod catalog_file;
mod claim;
mod connection;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod file_locks;
mod idle;
mod lock_file;
mod machine;
mod migrations;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tamis_model::Result;

pub use self::catalog_file::{install, write_draft};
use self::claim::FileClaim;

pub use self::idle::catalog_path;
use self::lock_file::LockFile;
use super::relational::backend::{Backend, Claim, Reading, Warehouse, locked};
use super::relational::connection::Connection;
use super::relational::error::CatalogError;
use super::relational::query::Query;
use crate::catalog::Lock;
use crate::entries::Version;
use crate::file_store::FileStore;
use crate::reserve;
use crate::warehouse_files::{instance, lock};

/// The database of a warehouse on this machine.
#[derive(Debug)]
pub struct SqliteBackend {
    directory: PathBuf,
    warehouse: Warehouse,
    /// `None` until it is known which machine last had the warehouse. Then it has any warning that is yet to be given.
    machine_warning: Mutex<Option<Option<String>>>,
}

impl SqliteBackend {
    /// Nothing is read or created until it is used.
    pub fn new(directory: &Path, store: Arc<dyn FileStore>) -> Self {
        let warehouse = Warehouse {
            name: directory.display().to_string(),
            catalog: catalog_path(directory).display().to_string(),
            data: directory.into(),
            store,
        };
        Self { directory: directory.into(), warehouse, machine_warning: Mutex::default() }
    }

    fn check_machine(&self) -> Result<()> {
        let mut warning = locked(&self.machine_warning);
        if warning.is_none() {
            *warning = Some(machine::check(&self.directory)?);
        }
        Ok(())
    }
}

impl Lock for std::fs::File {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for SqliteBackend {
    fn drop(&mut self) {
        idle::close(&self.directory);
    }
}

impl Backend for SqliteBackend {
    fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    fn create(&self) -> Result<(), CatalogError> {
        catalog_file::create(&self.directory)
    }

    fn connect(&self) -> Result<Box<dyn Connection>, CatalogError> {
        Ok(Box::new(catalog_file::open(&self.directory)?))
    }

    fn begin(self: Arc<Self>) -> Result<Option<Reading>, CatalogError> {
        if !catalog_file::exists(&self.directory)? {
            return Ok(None);
        }
        // The format is checked first, so that a newer warehouse is refused untouched.
        let connection = catalog_file::open_to_read(&self.directory)?;
        self.check_machine()?;
        let claim = FileClaim::take(self, false)?;
        connection.begin_reading()?;
        Ok(Some((Arc::new(Mutex::new(Box::new(connection))), Box::new(claim))))
    }

    fn open_session(self: Arc<Self>) -> Result<Box<dyn Claim>, CatalogError> {
        // A warehouse of a later format is refused before anything is written in it.
        self.connect()?;
        let claim = FileClaim::take(self, true)?;
        claim.release_snapshot()?;
        Ok(Box::new(claim))
    }

    fn instance(&self) -> Result<String, CatalogError> {
        Ok(instance(&self.directory)?)
    }

    fn lock(&self, name: &str) -> Result<Box<dyn Lock>, CatalogError> {
        Ok(Box::new(lock(&self.directory, name)?))
    }

    fn oldest_read(&self, _: &dyn Connection) -> Result<Version, CatalogError> {
        Ok(LockFile::scan(&self.directory)?.oldest_read)
    }

    fn leases(&self, _: &dyn Connection) -> Result<HashSet<String>, CatalogError> {
        Ok(LockFile::names(&self.directory)?.into_iter().collect())
    }

    fn clear_dead_leases(&self, connection: &dyn Connection) -> Result<(), CatalogError> {
        let dead = LockFile::scan(&self.directory)?.dead;
        // One that fails holds up no other.
        Vec::from_iter(dead.iter().map(|lock| claim::clear_dead(&self.warehouse, connection, lock)))
            .into_iter()
            .collect()
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn check_writable(&self) -> Result<(), CatalogError> {
        Ok(catalog_file::check_is_unshared(&self.directory)?)
    }

    fn tidy(&self, connection: &dyn Connection) {
        // Whoever closes the catalog last does this too.
        let _ = catalog_file::empty_log(connection);
        // If the disk has no room for it, the next write of data says so.
        let _ = catalog_file::fill_reserve(&self.directory);
    }

    fn storage_faults(&self, connection: &dyn Connection) -> Result<Vec<String>, CatalogError> {
        let mut faults =
            Query::<String>::column("PRAGMA integrity_check(5)", Vec::new()).all(connection)?;
        faults.retain(|line| line != "ok");
        Ok(faults)
    }

    fn release_reserve(&self) -> bool {
        reserve::release(&self.directory)
    }

    fn take_warning(&self) -> Option<String> {
        locked(&self.machine_warning).as_mut()?.take()
    }
}
