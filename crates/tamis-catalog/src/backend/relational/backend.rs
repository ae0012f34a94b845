//! What differs between one database and another, beside its [`Connection`]s.

use std::collections::HashSet;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tamis_model::{Error, Result, Uri};

use super::connection::Connection;
use super::error::CatalogError;
use crate::catalog::Lock;
use crate::entries::Version;
use crate::file_store::FileStore;

/// Where a warehouse is.
#[derive(Debug)]
pub struct Warehouse {
    /// What a user gives to open it, less any password.
    pub name: String,
    /// The catalog's file or URL, for messages.
    pub catalog: String,
    /// The directory at which relative URIs start.
    pub data: Uri,
    pub store: Arc<dyn FileStore>,
}

impl Warehouse {
    pub fn error(&self, error: CatalogError) -> Error {
        error.in_catalog(&self.catalog)
    }
}

/// A connection that several owners take turns with.
pub type SharedConnection = Arc<Mutex<Box<dyn Connection>>>;

pub fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection in a read transaction, and the claim that was made before that began.
pub type Reading = (SharedConnection, Box<dyn Claim>);

/// One warehouse's database.
pub trait Backend: Debug + Send + Sync {
    fn warehouse(&self) -> &Warehouse;

    /// Makes an empty catalog, unless there is one.
    fn create(&self) -> Result<(), CatalogError>;

    fn connect(&self) -> Result<Box<dyn Connection>, CatalogError>;

    /// `None` if there is no catalog.
    fn begin(self: Arc<Self>) -> Result<Option<Reading>, CatalogError>;

    /// A claim that reads no version, and owns temporary tables.
    fn open_session(self: Arc<Self>) -> Result<Box<dyn Claim>, CatalogError>;

    /// See [`Catalog::instance`](crate::Catalog::instance).
    fn instance(&self) -> Result<String, CatalogError>;

    /// See [`Catalog::lock`](crate::Catalog::lock).
    fn lock(&self, name: &str) -> Result<Box<dyn Lock>, CatalogError>;

    /// The oldest version that a lease may be reading.
    fn oldest_read(&self, connection: &dyn Connection) -> Result<Version, CatalogError>;

    /// The names of the leases that are live, or that have yet to be cleared up.
    fn leases(&self, connection: &dyn Connection) -> Result<HashSet<String>, CatalogError>;

    /// Removes what dead leases have left, and then those.
    fn clear_dead_leases(&self, connection: &dyn Connection) -> Result<(), CatalogError>;

    /// Whether other machines may have it open.
    fn is_shared(&self) -> bool;

    /// See [`Catalog::adopt`](crate::Catalog::adopt).
    fn adopt(&self) -> Result<(), CatalogError> {
        Ok(())
    }

    /// Comes before anything is written. It may go by what it has found a moment ago.
    fn check_writable(&self) -> Result<(), CatalogError> {
        Ok(())
    }

    /// Comes after files are listed and before they are removed, since a copy of the catalog may have claimed them.
    fn check_owns_files(&self) -> Result<(), CatalogError> {
        self.check_writable()
    }

    /// Comes after a statement's last write.
    fn tidy(&self, _: &dyn Connection) {}

    /// What the database finds wrong with its own storage.
    fn storage_faults(&self, _: &dyn Connection) -> Result<Vec<String>, CatalogError> {
        Ok(Vec::new())
    }

    /// See [`Catalog::release_reserve`](crate::Catalog::release_reserve).
    fn release_reserve(&self) -> bool {
        false
    }

    /// See [`Catalog::take_warning`](crate::Catalog::take_warning).
    fn take_warning(&self) -> Option<String> {
        None
    }
}

/// What shows other processes that a [`Lease`](crate::Lease) is live.
pub trait Claim: Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Narrows it to the version that its snapshot has turned out to have.
    fn note_version(&self, _: Version) -> Result<(), CatalogError> {
        Ok(())
    }

    /// Lets garbage collection remove the files that it was reading.
    fn release_snapshot(&self) -> Result<(), CatalogError>;

    /// Comes before its directory is made on a disk.
    fn prepare_for_files(&self) -> Result<(), CatalogError> {
        Ok(())
    }

    /// See [`Lease::note_uploads`](crate::Lease::note_uploads).
    fn note_uploads(&self, directory: &Uri) -> Result<(), CatalogError>;

    /// See [`Lease::scratch_directory`](crate::Lease::scratch_directory).
    fn scratch_directory(&self) -> PathBuf;

    /// See [`Lease::check_held`](crate::Lease::check_held).
    fn check_held(&self) -> Result<(), CatalogError> {
        Ok(())
    }

    /// Starts a commit's transaction, which cannot succeed once the claim is lost.
    fn begin_commit(&self, writer: &dyn Connection) -> Result<(), CatalogError>;

    /// Ends that transaction, which makes `version`.
    fn finish_commit(&self, writer: &dyn Connection, version: Version) -> Result<(), CatalogError>;

    /// Gives it up. `uploads` is `None` if a commit names every file that was made under it. Otherwise it has the
    /// directories that were [noted](Self::note_uploads).
    fn end(&self, uploads: Option<&[Uri]>) -> Result<(), CatalogError>;
}
