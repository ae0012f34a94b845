//! Opens the SQLite file, or makes it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::OpenFlags;
use tamis_model::{Error, ErrorKind, Result};

use super::connection::SqliteConnection;
use super::idle::{self, FileStamp, catalog_path};
use super::migrations::{self, MIGRATIONS};
use crate::backend::relational::connection::Connection;
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::links;
use crate::warehouse_files::{SHARED_MARKER, STORE, lock, names_in, step, sync_directory};

/// How long a commit waits for others' commits.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Opens a catalog that exists, and brings an older format up to date.
pub fn open(warehouse: &Path) -> Result<SqliteConnection, CatalogError> {
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    super::file_locks::prepare(&catalog_path(warehouse))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = rusqlite::Connection::open_with_flags(catalog_path(warehouse), flags)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.busy_timeout(LONGEST_WAIT)?;

    // The version comes first, since a pragma may read a schema that is too new to parse.
    let connection = SqliteConnection::new(connection);
    migrations::upgrade(&connection, MIGRATIONS, warehouse)?;
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    Ok(connection)
}

/// As [`open`], for a connection that may have been kept, and that is to be kept again.
pub fn open_to_read(warehouse: &Path) -> Result<SqliteConnection, CatalogError> {
    let stamp = FileStamp::of(warehouse);
    let Some(idle) = stamp.as_ref().and_then(idle::take) else {
        return Ok(open(warehouse)?.kept_under(stamp));
    };
    let connection = SqliteConnection::from(idle);
    migrations::upgrade(&connection, MIGRATIONS, warehouse)?;
    Ok(connection.kept_under(stamp))
}

/// Whether the warehouse has been made. Data files with no catalog are an error, and not an empty
/// warehouse.
pub fn exists(warehouse: &Path) -> Result<bool> {
    let catalog = catalog_path(warehouse);
    let has_catalog = || catalog.try_exists().map_err(Error::io("open", &catalog));
    if has_catalog()? {
        return Ok(true);
    }
    if let Ok(url) = fs::read_to_string(warehouse.join(SHARED_MARKER)) {
        return Err(Error::invalid(format!(
            "{} has only the data of a warehouse whose catalog is in PostgreSQL; open that as {}",
            warehouse.display(),
            url.trim()
        )));
    } else if names_in(&warehouse.join(STORE).join("data"))?.is_empty() {
        return Ok(false);
    }
    // Another process may have made both meanwhile.
    has_catalog()?.then_some(true).ok_or_else(|| {
        Error::new(ErrorKind::Corrupt, format!("{} is missing, though the warehouse has data files; put it back, or restore a backup", catalog.display()))
    })
}

/// Refuses a catalog that a copy made by `cp -al` has too, since a commit would change both warehouses.
pub fn check_is_unshared(warehouse: &Path) -> Result<()> {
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
pub fn create(warehouse: &Path) -> Result<(), CatalogError> {
    if exists(warehouse)? { Ok(()) } else { install(warehouse, &|_| Ok(())).map(drop) }
}

/// Fills a new catalog's tables.
type Fill<'a> = &'a dyn Fn(&dyn Connection) -> Result<(), CatalogError>;

/// Gives a directory a catalog, unless it has one. Says whether it did.
///
/// The catalog is built under another name and then renamed, so that nobody opens half of one.
pub fn install(warehouse: &Path, fill: Fill) -> Result<bool, CatalogError> {
    let store = warehouse.join(STORE);
    let catalog = catalog_path(warehouse);
    fs::create_dir_all(&store).map_err(Error::io("create", &store))?;
    let _alone = lock(warehouse, links::LOCK)?;
    if catalog.exists() {
        return Ok(false);
    }
    let draft = store.join("catalog.draft");
    write_draft(&draft, fill)?;
    step("name the catalog", warehouse)?;
    fs::rename(&draft, &catalog).map_err(Error::io("create", &catalog))?;
    sync_directory(&store)?;
    sync_directory(warehouse)?;
    sync_directory(&warehouse.join(".."))?;
    Ok(true)
}

/// Writes a whole catalog to one file.
pub fn write_draft(draft: &Path, fill: Fill) -> Result<(), CatalogError> {
    // Remove any draft that a killed process left. SQLite then discards its journal.
    let _ = fs::remove_file(draft);
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    super::file_locks::install_once()?;
    let connection = SqliteConnection::new(rusqlite::Connection::open(draft)?);
    migrations::apply(&connection, MIGRATIONS, draft)?;
    (&connection as &dyn Connection).write(|| fill(&connection))?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    connection.close()
}

/// Holds back room for the catalog's next writes.
pub fn fill_reserve(warehouse: &Path) -> Result<()> {
    crate::reserve::fill(warehouse, catalog_path(warehouse).metadata().map_or(0, |file| file.len()))
}

/// Moves the log into the catalog's file, unless a statement is reading it. An idle session would otherwise
/// keep the log there, to be replayed over any file that is put in the catalog's place.
pub fn empty_log(connection: &dyn Connection) -> Result<(), CatalogError> {
    let wait = |time: Duration| {
        connection.execute_now(&format!("PRAGMA busy_timeout = {}", time.as_millis()), Vec::new())
    };
    wait(Duration::ZERO)?;
    let emptied = connection.execute_now("PRAGMA wal_checkpoint(TRUNCATE)", Vec::new());
    wait(LONGEST_WAIT).and(emptied)
}
