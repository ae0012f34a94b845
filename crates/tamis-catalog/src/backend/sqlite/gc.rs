//! Removes the files that no statement can see: retired ones, and those of dead writers.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use tamis_model::{Error, Uri};

use super::error::CatalogError;
use super::lock_file::LockFile;
use super::{connection, expiry, tables};
use crate::entries::Version;
use crate::warehouse_files::{names_in, remove_file, step};

/// The file in a lease's directory that has a line for each URL that its statement may upload.
pub(super) const UPLOADS: &str = "uploads";

/// The retired files whose stored URIs match a glob, each with the commit that retired it.
fn retired(connection: &Connection, pattern: &str) -> Result<Vec<(Uri, Version)>, CatalogError> {
    // No row names a retired file, unless this list is damaged.
    let mut query = connection.prepare_cached(&format!(
        "SELECT path, retired_at FROM retired_files WHERE path GLOB ?1 AND NOT {}
         AND path NOT IN (SELECT path FROM stale_links WHERE path IS NOT NULL)",
        expiry::is_named("retired_files.path")
    ))?;
    let files = query.query_map([pattern], |row| {
        Ok((Uri::from_stored(&row.get::<_, String>(0)?), row.get(1)?))
    })?;
    Ok(files.collect::<Result<_, _>>()?)
}

/// Those that no lease sees.
fn unseen(
    warehouse: &Path,
    connection: &Connection,
    pattern: &str,
) -> Result<Vec<Uri>, CatalogError> {
    // Retired files are listed before leases are. A lease taken in between reads a later commit.
    let retired = retired(connection, pattern)?;
    if retired.is_empty() {
        return Ok(Vec::new());
    }
    let oldest_read = LockFile::scan(warehouse)?.oldest_read;
    Ok(retired
        .into_iter()
        .filter(|(_, retired_at)| *retired_at <= oldest_read)
        .map(|(uri, _)| uri)
        .collect())
}

/// The retired files in remote stores that no lease sees.
pub(super) fn unreferenced_remote_files(
    warehouse: &Path,
    connection: &Connection,
) -> Result<Vec<Uri>, CatalogError> {
    unseen(warehouse, connection, "*://*")
}

pub(super) fn has_retired_files(
    connection: &Connection,
    location: &Uri,
) -> Result<bool, CatalogError> {
    let mut query =
        connection.prepare_cached("SELECT path FROM retired_files WHERE path GLOB '*://*'")?;
    for path in query.query_map([], |row| row.get::<_, String>(0))? {
        if Uri::from_stored(&path?).starts_with(location) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn forget(connection: &Connection, files: &[Uri]) -> Result<(), CatalogError> {
    connection::write(connection, || {
        let mut delete = connection.prepare_cached("DELETE FROM retired_files WHERE path = ?1")?;
        Ok(files.iter().try_for_each(|file| delete.execute([file.to_string()]).map(drop))?)
    })
}

/// Clears up after dead leases, and removes the retired files on this machine that no lease sees.
pub(super) fn run(warehouse: &Path, connection: &Connection) -> Result<(), CatalogError> {
    for lease in LockFile::scan(warehouse)?.dead {
        drop_temporary_tables(connection, &lease)?;
        abandon(warehouse, connection, &lease)?;
    }
    let unseen = unseen(warehouse, connection, "_store/*")?;
    if unseen.is_empty() {
        return Ok(());
    }
    unseen.iter().try_for_each(|file| remove_data_file(&warehouse.join(file.path())))?;
    step("forget removed files", warehouse)?;
    forget(connection, &unseen)
}

fn remove_data_file(path: &Path) -> Result<(), CatalogError> {
    step("remove a replaced file", path)?;
    remove_file(path)?;
    // This fails, rightly, until the directory's last file has gone.
    let _ = path.parent().map(fs::remove_dir);
    Ok(())
}

/// Their files are retired, unless a clone has them.
pub(super) fn drop_temporary_tables(
    connection: &Connection,
    lease: &LockFile,
) -> Result<(), CatalogError> {
    let owner = Some(lease.name.as_str());
    if expiry::temporary_tables(connection, owner)?.is_empty() {
        return Ok(());
    }
    connection::write(connection, || {
        expiry::forget_temporary_tables(connection, owner, tables::warehouse(connection)?.version)
    })
}

/// Ends a lease, and removes the files written under it that no commit named.
///
/// The catalog decides, because a writer may die after its commit as well as before.
pub(super) fn abandon(
    warehouse: &Path,
    connection: &Connection,
    lease: &LockFile,
) -> Result<(), CatalogError> {
    let directory = lease.data_directory();
    let is_named = |path: &str| {
        let mut query = connection.prepare_cached(&format!(
            "SELECT 1 WHERE {} OR EXISTS (SELECT 1 FROM retired_files WHERE path = ?1)",
            expiry::is_named("?1")
        ))?;
        query.exists([path])
    };
    for name in names_in(&warehouse.join(&directory))? {
        let relative = format!("{directory}/{name}");
        let path = warehouse.join(&relative);
        if is_named(&relative)? {
            continue;
        }
        step("remove an abandoned file", &path)?;
        if name == UPLOADS {
            let note = fs::read(&path).map_err(Error::io("read", &path))?;
            connection::write(connection, || {
                // A line with no end was cut short, before any upload began.
                for line in String::from_utf8_lossy(&note).split_inclusive('\n') {
                    if let Some(url) = line.strip_suffix('\n')
                        && !is_named(url)?
                    {
                        connection.execute("INSERT INTO retired_files VALUES (?1, 0)", [url])?;
                    }
                }
                Ok(())
            })?;
        }
        if path.is_dir() {
            fs::remove_dir_all(&path).map_err(Error::io("remove", &path))?
        } else {
            remove_file(&path)?
        }
    }
    let _ = fs::remove_dir(warehouse.join(directory));
    Ok(lease.release()?)
}
