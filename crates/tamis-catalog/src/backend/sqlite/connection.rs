//! Opens the SQLite file, or makes it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use tamis_model::{Error, ErrorKind, Result};

use super::error::{CatalogError, catalog_path};
use super::migrations::{self, MIGRATIONS};
use crate::warehouse_files::{STORE, lock, names_in, step, sync_directory};

/// How long a commit waits for others' commits.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Opens a catalog that exists, and brings an older format up to date.
pub(super) fn open(warehouse: &Path) -> Result<Connection, CatalogError> {
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    super::file_locks::prepare(&catalog_path(warehouse))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(catalog_path(warehouse), flags)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.busy_timeout(LONGEST_WAIT)?;

    // The version comes first, since a pragma may read a schema that is too new to parse.
    check_format(&connection, warehouse)?;
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    Ok(connection)
}

/// Upgrades an older format, and refuses a later one.
pub(super) fn check_format(connection: &Connection, warehouse: &Path) -> Result<(), CatalogError> {
    migrations::upgrade(connection, MIGRATIONS, warehouse)
}

/// Whether the warehouse has been made. Data files with no catalog are an error, and not an empty
/// warehouse.
pub(super) fn exists(warehouse: &Path) -> Result<bool> {
    let catalog = catalog_path(warehouse);
    let has_catalog = || catalog.try_exists().map_err(Error::io("open", &catalog));
    if has_catalog()? {
        return Ok(true);
    }
    if names_in(&warehouse.join(STORE).join("data"))?.is_empty() {
        return Ok(false);
    }
    // Another process may have made both meanwhile.
    has_catalog()?.then_some(true).ok_or_else(|| {
        Error::new(ErrorKind::Corrupt, format!("{} is missing, though the warehouse has data files; put it back, or restore a backup", catalog.display()))
    })
}

/// Refuses a catalog that a copy made by `cp -al` has too, since a commit would change both warehouses.
pub(super) fn check_is_unshared(warehouse: &Path) -> Result<()> {
    let catalog = catalog_path(warehouse);
    if catalog.metadata().map_err(Error::io("open", &catalog))?.nlink() > 1 {
        return Err(Error::invalid(format!(
            "{} is a hard link that a copy of the warehouse shares, so a write would change both; while neither is in use, \
             replace it with a plain copy of itself, and use BACKUP TO for copies",
            catalog.display()
        )));
    }
    Ok(())
}

/// Makes an empty warehouse, unless there is one.
///
/// The catalog is built under another name and then renamed, so that nobody opens half of one.
pub(super) fn create(warehouse: &Path) -> Result<(), CatalogError> {
    let store = warehouse.join(STORE);
    let catalog = catalog_path(warehouse);
    if exists(warehouse)? {
        return Ok(());
    }
    fs::create_dir_all(&store).map_err(Error::io("create", &store))?;
    let _alone = lock(warehouse)?;
    if catalog.exists() {
        return Ok(());
    }
    // Remove any draft that a killed process left. SQLite then discards its journal.
    let draft = store.join("catalog.draft");
    let _ = fs::remove_file(&draft);
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    super::file_locks::install_once()?;
    let connection = Connection::open(&draft)?;
    migrations::apply(&connection, MIGRATIONS, warehouse)?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    step("name the catalog", warehouse)?;
    fs::rename(&draft, &catalog).map_err(Error::io("create", &catalog))?;
    sync_directory(&store)?;
    sync_directory(warehouse)?;
    Ok(sync_directory(&warehouse.join(".."))?)
}

/// Runs `work` in a write transaction, which is rolled back if it fails.
pub(super) fn write<T>(
    connection: &Connection,
    work: impl FnOnce() -> Result<T, CatalogError>,
) -> Result<T, CatalogError> {
    let transaction =
        rusqlite::Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let done = work()?;
    transaction.commit()?;
    Ok(done)
}

/// Holds back room for the catalog's next writes.
pub(super) fn fill_reserve(warehouse: &Path) -> Result<()> {
    crate::reserve::fill(warehouse, catalog_path(warehouse).metadata().map_or(0, |file| file.len()))
}

/// Moves the log into the catalog's file, unless a statement is reading it. An idle session would otherwise
/// keep the log there, to be replayed over any file that is put in the catalog's place.
pub(super) fn empty_log(connection: &Connection) -> Result<(), CatalogError> {
    connection.busy_timeout(Duration::ZERO)?;
    let emptied = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    connection.busy_timeout(LONGEST_WAIT)?;
    Ok(emptied?)
}
