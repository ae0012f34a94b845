//! Brings an external table's new files from the warehouse to their hidden names, just before their commit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tamis_catalog::{STORE, TableChoice};
use tamis_model::{DataFile, Error, ExternalFile, HIDDEN_DIRECTORY, Table, Uri};
use tamis_storage::external::{self, MAX_REMOTE_BYTES};
use tamis_storage::{FileMeta, store};

use crate::context::QueryContext;
use crate::error::{EngineError, ErrorKind, Result};

/// Stages each file, and gives it the name beside it.
pub(super) fn run(
    context: &QueryContext,
    (table, root): (&Table, &Uri),
    files: Vec<(&mut DataFile, Uri)>,
) -> Result<()> {
    let lease = context.lease()?;
    let warehouse = context.transaction.warehouse();
    // On a disk, a file's hidden name has its time, which is known only once it is there.
    let mut drafts = Vec::new();
    let mut uploads = Vec::new();
    for (number, (file, name)) in files.into_iter().enumerate() {
        let is_remote = name.as_local().is_none();
        let written = std::mem::replace(
            &mut file.uri,
            if is_remote || table.name.catalog().is_some() { unique(&name) } else { name },
        )
        .resolve(warehouse);
        file.pages = 0;
        check_copyable(&file.as_external())?;
        if is_remote {
            uploads.push((FileMeta::plain(written, file.bytes), file.as_external().staged(root)));
        } else {
            let draft = file
                .as_external()
                .home(root)
                .join(HIDDEN_DIRECTORY)
                .join(&format!("{}-{number}.draft", lease.name()));
            drafts.push((written, draft, file));
        }
    }
    let first_names =
        drafts.iter().map(|(_, draft, _)| draft).chain(uploads.iter().map(|(_, staged)| staged));
    lease.note_staged(&Vec::from_iter(first_names.cloned()))?;
    store::copy_all(&uploads)?;
    let mut staged = Vec::new();
    for (written, draft, file) in &mut drafts {
        file.modified = external::bring(written, draft)?.modified;
        staged.push(file.as_external().staged(root));
    }
    if !staged.is_empty() {
        if let Some(taken) = staged.iter().find(|file| file.path().exists()) {
            return Err(EngineError::new(
                ErrorKind::Conflict,
                format!("another writer has staged {taken}; run the statement again"),
            ));
        }
        lease.note_staged(&staged)?;
    }
    drafts
        .iter()
        .zip(&staged)
        .try_for_each(|((_, draft, _), staged)| external::rename(draft, staged))?;
    let directories: BTreeSet<_> = staged
        .iter()
        .flat_map(|file| std::iter::successors(file.parent(), Uri::parent).take(3))
        .collect();
    Ok(directories.iter().try_for_each(external::sync_directory)?)
}

/// A copy on S3 may get another ETag, so a file of ours there is known by a name that is never used again. A metastore's
/// table gets such names too, since other warehouses may write to it.
fn unique(name: &Uri) -> Uri {
    let copy = rand::random_range(100_000_000..i32::MAX);
    let (stem, extension) =
        name.file_name().split_at(name.file_name().find('.').unwrap_or(name.file_name().len()));
    let unique = match stem.split_once("-tamis_") {
        Some((start, bucket)) => format!("{start}-tamis{copy}_{bucket}{extension}"),
        None => format!("{}_copy_{copy}{extension}", stem.split("_copy_").next().unwrap_or(stem)),
    };
    name.parent().map_or_else(|| name.clone(), |directory| directory.join(&unique))
}

/// On S3, to show or to hide a file is to copy it.
pub(super) fn check_copyable(file: &ExternalFile) -> Result<()> {
    if store::can_rename(&file.uri) || file.bytes <= MAX_REMOTE_BYTES {
        return Ok(());
    }
    Err(EngineError::unsupported(format!(
        "{} is over 5 GiB, which is more than Tamis can write or replace in an external table on S3; give the table more buckets, or use a managed one",
        file.uri
    )))
}

/// A partition with no files has a directory too.
pub(super) fn make_directory(directory: &Uri) -> Result<()> {
    Ok(directory
        .as_local()
        .map_or(Ok(()), std::fs::create_dir_all)
        .map_err(directory.io_error("create"))?)
}

/// With the links in its existing part followed.
fn real(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).map_err(Error::io("find", path))?;
    let resolved = |ancestor: &Path| {
        Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
    };
    Ok(path.ancestors().find_map(resolved).unwrap_or_else(|| path.clone()))
}

/// Refuses to change a directory that is outside the roots, or that holds the warehouse's own files.
pub(super) fn check_directory(context: &QueryContext, directory: &Uri) -> Result<()> {
    context.engine.roots.admit(directory)?;
    let transaction = &context.transaction;
    let real = |uri: &Uri| uri.as_local().map_or(Ok(uri.clone()), |path| real(path).map(Uri::from));
    let (warehouse, path) = (real(transaction.warehouse())?, real(directory)?);
    if path.as_local().is_some() && !path.starts_with(&warehouse) {
        return Ok(());
    }
    let refusal = |whose: String| {
        Err(EngineError::invalid(format!(
            "{directory} is {whose}, so an external table cannot change it; give that another LOCATION"
        )))
    };
    if path == warehouse || path.starts_with(&warehouse.join(STORE)) {
        return refusal("the warehouse's own".into());
    }
    for database in transaction.databases(None)? {
        for entry in transaction.tables(TableChoice::InDatabase(&database.name), None)? {
            let kind = &entry.table.kind;
            let is_within = path.as_local().is_some_and(|path| {
                path.starts_with(warehouse.path().join(entry.table.name.directory()))
            }) || kind
                .remote_location()
                .is_some_and(|location| directory.starts_with(location));
            if is_within && kind.has_hive_layout() {
                return refusal(format!("in the managed table {}", entry.table.name));
            }
        }
    }
    Ok(())
}
