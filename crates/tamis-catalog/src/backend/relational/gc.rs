//! Removes the files that no statement can see: retired ones, and those of dead writers.

use std::collections::BTreeSet;
use std::fs;

use tamis_model::{Error, Uri};

use super::backend::{Backend, Warehouse};
use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::value::values;
use super::{expiry, tables};
use crate::entries::Version;
use crate::warehouse_files::{STORE, lease_directory, names_in, remove_file, step};

/// The retired files that no lease sees: those in tables' own locations, or else those in the warehouse's directory.
pub fn unseen(
    backend: &dyn Backend,
    connection: &dyn Connection,
    is_in_location: bool,
) -> Result<Vec<Uri>, CatalogError> {
    // No row names a retired file, unless this list is damaged.
    let sql = format!(
        "SELECT path, retired_at FROM retired_files WHERE {} AND NOT {} AND path NOT IN (SELECT path FROM stale_links WHERE path IS NOT NULL)",
        if is_in_location {
            "path LIKE '%://%'".into()
        } else {
            format!("path > '{STORE}/' AND path < '{STORE}0'")
        },
        expiry::is_named("retired_files.path")
    );
    // Retired files are listed before leases are. A lease taken in between reads a later commit.
    let retired: Vec<(Uri, Version)> =
        Query::new(sql, values![], |row| Ok((row.get(0)?, row.get(1)?))).all(connection)?;
    if retired.is_empty() {
        return Ok(Vec::new());
    }
    let oldest_read = backend.oldest_read(connection)?;
    Ok(retired
        .into_iter()
        .filter(|(_, retired_at)| *retired_at <= oldest_read)
        .map(|(uri, _)| uri)
        .collect())
}

pub fn has_retired_files(
    connection: &dyn Connection,
    location: &Uri,
) -> Result<bool, CatalogError> {
    let retired =
        Query::<Uri>::column("SELECT path FROM retired_files WHERE path LIKE '%://%'", values![])
            .all(connection)?;
    Ok(retired.iter().any(|file| file.starts_with(location)))
}

pub fn forget(connection: &dyn Connection, files: &[Uri]) -> Result<(), CatalogError> {
    connection.execute_now(
        "DELETE FROM retired_files WHERE path IN ?1",
        values![Vec::from_iter(files.iter().map(Uri::to_string))],
    )
}

/// Removes the retired files in the warehouse's directory that no lease sees.
pub fn remove_retired(
    backend: &dyn Backend,
    connection: &dyn Connection,
) -> Result<(), CatalogError> {
    let unseen = unseen(backend, connection, false)?;
    if unseen.is_empty() {
        return Ok(());
    }
    backend.check_owns_files()?;
    remove(backend.warehouse(), &unseen, "remove a replaced file")?;
    step("forget removed files", backend.warehouse().data.path())?;
    forget(connection, &unseen)
}

/// `files` are relative to the warehouse's directory.
fn remove(
    Warehouse { data, store, .. }: &Warehouse,
    files: &[Uri],
    step_name: &str,
) -> Result<(), CatalogError> {
    let files = Vec::from_iter(files.iter().map(|file| file.resolve(data)));
    if data.as_local().is_none() {
        step(step_name, data.path())?;
        return Ok(store.remove(&files)?);
    }
    for path in files.iter().map(Uri::path) {
        step(step_name, path)?;
        if path.is_dir() {
            fs::remove_dir_all(path).map_err(Error::io("remove", path))?
        } else {
            remove_file(path)?
        }
        // This fails, rightly, until the directory's last file has gone.
        let _ = path.parent().map(fs::remove_dir);
    }
    Ok(())
}

/// Forgets the temporary tables of the sessions that `has_ended` chooses. Their files are retired, unless a clone has them.
pub fn drop_temporary_tables(
    connection: &dyn Connection,
    has_ended: impl Fn(&str) -> bool,
) -> Result<(), CatalogError> {
    let tables = expiry::temporary_tables().all(connection)?.into_iter();
    let ended =
        Vec::from_iter(tables.filter(|(_, session)| has_ended(session)).map(|(table, _)| table));
    if ended.is_empty() {
        return Ok(());
    }
    connection.write(|| {
        expiry::forget_temporary_tables(
            connection,
            &ended,
            tables::warehouse().one(connection)?.version,
        )
    })
}

/// Removes the files that were written under a lease, and that no commit named. The lease can commit no more.
/// `uploads` are the directories that it noted.
///
/// The catalog decides, because a writer may die after its commit as well as before.
pub fn abandon(
    warehouse: &Warehouse,
    connection: &dyn Connection,
    lease: &str,
    uploads: &[Uri],
) -> Result<(), CatalogError> {
    let Warehouse { data, store, .. } = warehouse;
    for directory in uploads {
        let is_of_lease = |file: &Uri| file.file_name().contains(lease);
        store.abort_uploads(directory, &is_of_lease)?;
        let files =
            store.list_below(directory)?.into_iter().map(|(file, _)| file).filter(is_of_lease);
        let paths = Vec::from_iter(files.map(|file| file.to_string()));
        // Only the owner of a table's location removes files there.
        connection.write(|| expiry::retire(connection, paths, 0))?;
    }
    let relative = lease_directory(lease);
    let directory = data.join(&relative);
    let names = match directory.as_local() {
        Some(path) => names_in(path)?,
        None => {
            store.abort_uploads(&directory, &|_| true)?;
            store.list_below(&directory)?.iter().map(|(file, _)| file.file_name().into()).collect()
        }
    };
    remove_unknown(
        warehouse,
        connection,
        names.iter().map(|name| format!("{relative}/{name}")).collect(),
    )?;
    let _ = directory.as_local().map(fs::remove_dir);
    Ok(())
}

/// `paths` are relative to the warehouse's directory. Gives how many were removed.
fn remove_unknown(
    warehouse: &Warehouse,
    connection: &dyn Connection,
    paths: Vec<String>,
) -> Result<usize, CatalogError> {
    const PATHS_AT_ONCE: usize = 10_000;
    let mut count = 0;
    for some in paths.chunks(PATHS_AT_ONCE) {
        let unknown = Vec::from_iter(
            expiry::unknown(connection, some.into())?.iter().map(|path| Uri::from_stored(path)),
        );
        count += unknown.len();
        if !unknown.is_empty() {
            remove(warehouse, &unknown, "remove an abandoned file")?;
        }
    }
    Ok(count)
}

/// As [`abandon`], for every lease that is gone. It finds what a writer has added after its lease was cleared up.
/// Gives how many files were removed.
pub fn remove_orphans(
    backend: &dyn Backend,
    connection: &dyn Connection,
) -> Result<usize, CatalogError> {
    let warehouse = backend.warehouse();
    let root = warehouse.data.join(STORE).join("data");
    // A lease comes before its files, so it is looked for after them.
    let is_orphaned = |file: &Uri| {
        file.parent().is_some_and(|directory| {
            backend.leases(connection).is_ok_and(|all| !all.contains(directory.file_name()))
        }) && backend.check_owns_files().is_ok()
    };
    warehouse.store.abort_uploads(&root, &is_orphaned)?;
    let files = warehouse.store.list_below(&root)?;
    let leases = backend.leases(connection)?;
    backend.check_owns_files()?;
    let mut paths = BTreeSet::new();
    for (file, _) in files {
        if let Some(directory) =
            file.parent().filter(|directory| directory.parent().as_ref() == Some(&root))
            && !leases.contains(directory.file_name())
        {
            paths.insert(format!(
                "{}/{}",
                lease_directory(directory.file_name()),
                file.file_name()
            ));
        }
    }
    remove_unknown(warehouse, connection, Vec::from_iter(paths))
}
