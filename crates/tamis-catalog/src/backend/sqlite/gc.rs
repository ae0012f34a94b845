//! Removes the files that no statement can see: replaced ones, and those of dead writers.

use std::fs;
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};
use tamis_model::{Error, Uri};

use super::error::CatalogError;
use super::lock_file::LockFile;
use crate::warehouse_files::{names_in, remove_file, step};

/// The file in a lease's directory that has a line for each URL that its statement may upload.
pub(super) const UPLOADS: &str = "uploads";

/// The retired files whose stored URIs match a glob, each with the commit that retired it.
fn retired(connection: &Connection, pattern: &str) -> Result<Vec<(Uri, i64)>, CatalogError> {
    let mut query =
        connection.prepare("SELECT path, retired_at FROM retired_files WHERE path GLOB ?1")?;
    let files = query.query_map([pattern], |row| {
        Ok((Uri::from_stored(&row.get::<_, String>(0)?), row.get(1)?))
    })?;
    Ok(files.collect::<Result<_, _>>()?)
}

/// The retired files in remote stores that no other lease sees.
pub(super) fn unreferenced_remote_files(
    warehouse: &Path,
    connection: &Connection,
    lease: &LockFile,
) -> Result<Vec<Uri>, CatalogError> {
    run(warehouse, connection, lease)?;
    let retired = retired(connection, "*://*")?;
    let oldest_read = lease.scan_others(warehouse)?.oldest_read;
    Ok(retired
        .into_iter()
        .filter(|(_, retired_at)| *retired_at <= oldest_read)
        .map(|(uri, _)| uri)
        .collect())
}

pub(super) fn forget(connection: &Connection, files: &[Uri]) -> Result<(), CatalogError> {
    let transaction =
        rusqlite::Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    for file in files {
        connection
            .prepare_cached("DELETE FROM retired_files WHERE path = ?1")?
            .execute([file.to_string()])?;
    }
    Ok(transaction.commit()?)
}

/// Clears up after dead leases, and removes the retired files on this machine that no lease sees.
/// `lease` is the caller's, which must have finished reading.
pub(super) fn run(
    warehouse: &Path,
    connection: &Connection,
    lease: &LockFile,
) -> Result<(), CatalogError> {
    // Retired files are listed before leases are. A lease taken in between reads a later commit.
    let retired = retired(connection, "_store/*")?;
    let others = lease.scan_others(warehouse)?;
    for lease in &others.dead {
        drop_temporary_tables(warehouse, connection, lease)?;
        abandon(warehouse, connection, lease)?;
    }

    let unseen = retired.into_iter().filter(|(_, retired_at)| *retired_at <= others.oldest_read);
    let unseen: Vec<_> = unseen.map(|(file, _)| file).collect();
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

/// Nobody but the lease's session could see them, so their files go at once.
pub(super) fn drop_temporary_tables(
    warehouse: &Path,
    connection: &Connection,
    lease: &LockFile,
) -> Result<(), CatalogError> {
    let mut files = connection.prepare(
        "SELECT f.path FROM tables t
         JOIN partitions p ON p.table_id = t.id JOIN files f ON f.partition_id = p.id
         WHERE t.owner = ?1 AND p.location IS NULL",
    )?;
    for path in files.query_map([&lease.name], |row| row.get::<_, String>(0))? {
        remove_data_file(&warehouse.join(path?))?;
    }
    connection.execute("DELETE FROM tables WHERE owner = ?1", [&lease.name])?;
    Ok(())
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
        let mut query = connection.prepare_cached(
            "SELECT 1 FROM files WHERE path = ?1
             UNION ALL SELECT 1 FROM index_runs WHERE path = ?1
             UNION ALL SELECT 1 FROM retired_files WHERE path = ?1",
        )?;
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
            let transaction =
                rusqlite::Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            // A line with no end was cut short, before any upload began.
            for line in String::from_utf8_lossy(&note).split_inclusive('\n') {
                if let Some(url) = line.strip_suffix('\n')
                    && !is_named(url)?
                {
                    connection.execute("INSERT INTO retired_files VALUES (?1, 0)", [url])?;
                }
            }
            transaction.commit()?;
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
