//! Copies a snapshot, with its history, while others go on writing. The copy's catalog is SQLite's, whatever the original's is.
//!
//! On a disk a backup is a warehouse, which may be written, so each takes a new directory. In a remote store it is only ever
//! read, so the next backup there adds the files that are new and another catalog, and then removes what that does not name.
//! The catalog comes after its files, so a backup that has one is whole. In a remote store its name has its version, and the
//! highest counts. So one that arrives late, from a process that has lost its lock, does no harm.

use std::fs;
use std::path::Path;

use tamis_model::{Error, Result, Uri};

use super::file_copies::{self, Copied};
use super::relational::backend::Backend;
use super::relational::connection::Connection;
use super::relational::copy::{self, Purpose};
use super::relational::error::CatalogError;
use super::relational::{links, tables};
use super::sqlite::{self, SqliteBackend};
use crate::catalog::{BackupRequest, Lock};
use crate::file_store::{FileCopy, FileStore};
use crate::spill_directory::SpillDirectory;
use crate::warehouse_files::{STORE, names_in};

/// `from` is inside a snapshot's transaction. Gives warnings of what the backup lacks.
pub fn run(
    backend: &dyn Backend,
    from: &dyn Connection,
    request: &BackupRequest,
    lock: Option<&dyn Lock>,
) -> Result<Vec<String>> {
    let written = match lock {
        Some(lock) => to_store(backend, from, request, lock),
        None => to_disk(backend, from, request, request.to.path()),
    };
    let (left_out, mut warnings) = written.map_err(|error| backend.warehouse().error(error))?;
    warnings.extend((left_out > 0).then(|| format!("the backup names {left_out} files on S3, and does not hold them; to copy them too, add WITH REMOTE FILES")));
    Ok(warnings)
}

fn copy_files(
    backend: &dyn Backend,
    from: &dyn Connection,
    request: &BackupRequest,
) -> Result<Copied, CatalogError> {
    Ok(file_copies::update(
        backend.warehouse(),
        copy::files().all(from)?,
        request.to,
        request.admit_remote_file,
        request.check_cancelled,
    )?)
}

fn purpose(request: &BackupRequest) -> Purpose<'static> {
    Purpose::Backup { holds_remote_files: request.admit_remote_file.is_some() }
}

/// This and the next give how many files were left out, and warnings.
fn to_disk(
    backend: &dyn Backend,
    from: &dyn Connection,
    request: &BackupRequest,
    to: &Path,
) -> Result<(usize, Vec<String>), CatalogError> {
    if !names_in(to)?.is_empty() {
        return Err(Error::invalid(format!(
            "{} is not empty; back up to a new directory",
            to.display()
        ))
        .into());
    }
    let store = to.join(STORE);
    fs::create_dir_all(to)
        .and_then(|()| fs::create_dir(&store))
        .map_err(Error::io("create", to))?;
    let copy = || {
        let copied = copy_files(backend, from, request)?;
        sqlite::install(to, &|catalog| copy::rows(from, catalog, purpose(request), true))
            .map(|_| copied)
    };
    let copied = copy().inspect_err(|_| drop(fs::remove_dir_all(&store)))?;
    let backup = SqliteBackend::new(to, backend.warehouse().store.clone());
    let mut warnings = Vec::new();
    if let Err(error) =
        backup.connect().and_then(|catalog| links::refresh(&backup, &*catalog, &mut warnings))
    {
        warnings.push(format!(
            "the backup is whole, but has no Hive layout for other engines: {}",
            backup.warehouse().error(error)
        ));
    }
    Ok((copied.left_out, warnings))
}

/// Those of a backup in a remote store, oldest first.
pub fn catalogs_in(store: &dyn FileStore, backup: &Uri) -> Result<Vec<Uri>> {
    let mut files = store.list(&backup.join(STORE))?;
    files.retain(|file| file.file_name().starts_with("catalog-"));
    files.sort();
    Ok(files)
}

fn to_store(
    backend: &dyn Backend,
    from: &dyn Connection,
    request: &BackupRequest,
    lock: &dyn Lock,
) -> Result<(usize, Vec<String>), CatalogError> {
    let (store, to) = (&*backend.warehouse().store, request.to);
    // A copy of the warehouse must not replace the original's backup.
    let warehouse = tables::warehouse().one(from)?;
    let marker = format!("backup-of-{}-{}", warehouse.entry.id, backend.instance()?);
    if !file_copies::occupy(store, to, &marker)? {
        return Err(Error::invalid(format!(
            "{to} is not empty, and is no backup of this warehouse; back up to a new prefix"
        ))
        .into());
    }
    store.abort_uploads(&to.join(STORE), &|_| true)?;
    let copied = copy_files(backend, from, request)?;
    let mut older = catalogs_in(store, to)?;
    // So all that has been listed was there before any later backup began.
    lock.check()?;
    let spills = SpillDirectory::new()?;
    let draft = spills.path().join("catalog");
    sqlite::write_draft(&draft, &|catalog| copy::rows(from, catalog, purpose(request), false))?;
    (request.check_cancelled)()?;
    let bytes = draft.metadata().map_err(Error::io("open", &draft))?.len();
    let catalog = to.join(STORE).join(&format!("catalog-{:019}.sqlite", warehouse.version));
    if older.last().is_some_and(|latest| *latest > catalog) {
        return Err(Error::invalid(format!(
            "{to} has a later version than the warehouse has; back up to a new prefix"
        ))
        .into());
    }
    older.retain(|file| *file != catalog);
    store.copy(&[FileCopy { from: draft.into(), bytes, to: catalog }])?;
    let warning =
        store.remove(&older).and_then(|()| store.remove(&copied.spare)).err().map(|cause| {
            format!("the backup is whole, but keeps files that it no longer needs: {cause}")
        });
    Ok((copied.left_out, Vec::from_iter(warning)))
}
