//! A lease's claim as a locked file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamis_model::{Error, Result, Uri, fail_point};

use super::catalog_file;
use super::lock_file::LockFile;
use crate::backend::relational::backend::{Backend, Claim, Warehouse};
use crate::backend::relational::connection::Connection;
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::gc;
use crate::entries::Version;
use crate::warehouse_files::{STORE, lease_directory, sync_directory};

/// The file in a lease's directory that has a line for each place to which it may upload. A line is a URL, whose directory
/// is what counts.
const UPLOADS: &str = "uploads";

/// The claim of a transaction, or of a session's temporary tables.
///
/// Those are in the catalog like any other, under the name of the session's lease. So one commit can write both kinds.
#[derive(Debug)]
pub struct FileClaim {
    lock: LockFile,
    backend: Arc<dyn Backend>,
    owns_tables: bool,
}

impl FileClaim {
    pub fn take(backend: Arc<dyn Backend>, owns_tables: bool) -> Result<Self> {
        Ok(Self { lock: LockFile::take(backend.warehouse().data.path())?, backend, owns_tables })
    }

    fn warehouse(&self) -> &Path {
        self.backend.warehouse().data.path()
    }

    fn directory(&self) -> PathBuf {
        self.warehouse().join(lease_directory(&self.lock.name))
    }
}

/// Removes what a dead lease has left, and then the lease.
pub fn clear_dead(
    warehouse: &Warehouse,
    connection: &dyn Connection,
    lock: &LockFile,
) -> Result<(), CatalogError> {
    let note = warehouse.data.path().join(lease_directory(&lock.name)).join(UPLOADS);
    let lines = match fs::read(&note) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(Error::io("read", &note))?,
    };
    // A line with no end was cut short, before any upload began.
    let directory_of =
        |line: &str| Some(Uri::from_stored(line.strip_suffix('\n')?.rsplit_once('/')?.0));
    let mut uploads = Vec::from_iter(
        String::from_utf8_lossy(&lines).split_inclusive('\n').filter_map(directory_of),
    );
    uploads.sort();
    uploads.dedup();
    gc::drop_temporary_tables(connection, |session| session == lock.name)?;
    gc::abandon(warehouse, connection, &lock.name, &uploads)?;
    Ok(lock.release()?)
}

impl Claim for FileClaim {
    fn name(&self) -> &str {
        &self.lock.name
    }

    fn note_version(&self, version: Version) -> Result<(), CatalogError> {
        Ok(self.lock.record(version)?)
    }

    fn release_snapshot(&self) -> Result<(), CatalogError> {
        self.note_version(Version::MAX)
    }

    fn prepare_for_files(&self) -> Result<(), CatalogError> {
        // New data must not take the room that was given up so that old data could be purged.
        catalog_file::fill_reserve(self.warehouse())?;
        // The lease must outlast a power cut too, or nobody would clear up after it.
        Ok(sync_directory(&self.warehouse().join(STORE).join("leases"))?)
    }

    fn note_uploads(&self, directory: &Uri) -> Result<(), CatalogError> {
        self.prepare_for_files()?;
        let own = self.directory();
        let note = own.join(UPLOADS);
        let write = || {
            fail_point::step("note uploads")?;
            fs::create_dir_all(&own)?;
            let mut file = File::options().create(true).append(true).open(&note)?;
            file.write_all(format!("{directory}/\n").as_bytes()).and_then(|()| file.sync_all())
        };
        write().map_err(Error::io("write", &note))?;
        Ok(own.ancestors().take(3).try_for_each(sync_directory)?)
    }

    fn scratch_directory(&self) -> PathBuf {
        self.warehouse().join(STORE)
    }

    fn begin_commit(&self, writer: &dyn Connection) -> Result<(), CatalogError> {
        writer.begin_writing()
    }

    fn finish_commit(&self, writer: &dyn Connection, _: Version) -> Result<(), CatalogError> {
        writer.commit()
    }

    fn end(&self, uploads: Option<&[Uri]>) -> Result<(), CatalogError> {
        if !self.owns_tables && !self.directory().exists() {
            return Ok(self.lock.release()?);
        }
        let (connection, name) = (&*self.backend.connect()?, &self.lock.name);
        if self.owns_tables {
            gc::drop_temporary_tables(connection, |session| session == name)?;
        }
        gc::abandon(self.backend.warehouse(), connection, name, uploads.unwrap_or_default())?;
        self.lock.release()?;
        if self.owns_tables { gc::remove_retired(&*self.backend, connection) } else { Ok(()) }
    }
}
