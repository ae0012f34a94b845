//! Opening the SQLite file, and checking its format version.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use tamis_model::{Error, ErrorKind, Result};

use crate::STORE;

/// Kept in SQLite's `user_version`.
const FORMAT_VERSION: i64 = 1;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// An error on its way out of this crate, so that `?` works on both kinds.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CatalogError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Known(#[from] Error),
}

impl CatalogError {
    pub fn named(self, warehouse: &Path) -> Error {
        let kind = match self {
            Self::Known(error) => return error,
            Self::Json(_) => ErrorKind::Corrupt,
            Self::Sqlite(ref error) => match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Corrupt,
                _ => ErrorKind::Unavailable,
            },
        };
        let context = format!("catalog {}", path(warehouse).display());
        match self {
            Self::Sqlite(cause) => Error::wrap(kind, context, cause),
            other => Error::wrap(kind, context, other),
        }
    }
}

pub(crate) fn path(warehouse: &Path) -> PathBuf {
    warehouse.join(STORE).join("catalog.sqlite")
}

pub(crate) fn open(warehouse: &Path) -> Result<Connection, CatalogError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path(warehouse), flags)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.busy_timeout(LONGEST_WAIT)?;
    let version: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if version != FORMAT_VERSION {
        return Err(CatalogError::Known(Error::unsupported(format!(
            "warehouse {} has format version {version}, and this Tamis reads version \
             {FORMAT_VERSION}; install the Tamis that wrote it, or a later one",
            warehouse.display()
        ))));
    }
    connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

/// Makes an empty warehouse, unless there is one.
///
/// The catalog is built under another name and then renamed, so that nobody opens half of one.
pub(crate) fn create(warehouse: &Path) -> Result<(), CatalogError> {
    let store = warehouse.join(STORE);
    let catalog = path(warehouse);
    if catalog.exists() {
        return Ok(());
    }
    fs::create_dir_all(&store).map_err(Error::io("create", &store))?;
    let _alone = lock(warehouse)?;
    if catalog.exists() {
        return Ok(());
    }
    // One that is there is a killed process's. SQLite drops the journal of a file that is gone.
    let draft = store.join("catalog.draft");
    let _ = fs::remove_file(&draft);
    let connection = Connection::open(&draft)?;
    connection.execute_batch(&format!(
        "BEGIN; {} PRAGMA user_version = {FORMAT_VERSION}; COMMIT; PRAGMA journal_mode = WAL",
        include_str!("schema.sql")
    ))?;
    connection.close().map_err(|(_, error)| error)?;
    step("name the catalog", warehouse)?;
    fs::rename(&draft, &catalog).map_err(Error::io("create", &catalog))?;
    sync_directory(&store)?;
    Ok(sync_directory(warehouse)?)
}

/// Waits for the lock that guards what SQLite cannot: making the catalog, and changing the view.
pub(crate) fn lock(warehouse: &Path) -> Result<File> {
    let path = warehouse.join(STORE).join("lock");
    let file = File::create(&path).map_err(Error::io("create", &path))?;
    file.lock().map_err(Error::io("lock", &path))?;
    Ok(file)
}

/// A fail point in the work on `path`.
pub(crate) fn step(name: &str, path: &Path) -> Result<()> {
    tamis_model::fail_point::step(name).map_err(Error::io("write", path))
}

/// Ends a snapshot's transaction, if it has not ended.
pub(crate) fn end_reading(connection: &Connection) -> rusqlite::Result<()> {
    if connection.is_autocommit() { Ok(()) } else { connection.execute_batch("COMMIT") }
}

pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    step("sync a directory", path)?;
    File::open(path).and_then(|directory| directory.sync_all()).map_err(Error::io("sync", path))
}

pub(crate) fn latest_commit(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("SELECT commit_number FROM clock", [], |row| row.get(0))
}
