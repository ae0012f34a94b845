//! Moves an external table's files between their own names and their hidden ones. See [`ExternalFile`].
//!
//! Each move does nothing if it has been done, so a list of them can be run again after a crash. None replaces
//! a file that is not the one it was given.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tamis_model::fail_point::step;
use tamis_model::{Error, ErrorKind, ExternalFile, HIDDEN_DIRECTORY, Result, Uri};

use crate::FileMeta;
use crate::store;

/// The largest object that S3 copies in one request.
pub const MAX_REMOTE_BYTES: u64 = 5 << 30;

fn find(uri: &Uri) -> Result<Option<FileMeta>> {
    match store::of(uri).head(uri) {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Runs `put` once the directory of `to` exists. Another process may remove that while it is empty.
fn into_directory(to: &Path, put: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let attempt = || to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| put());
    (0..3).fold(attempt(), |outcome, _| match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => attempt(),
        other => other,
    })
}

/// Gives a file another name in its store.
pub fn rename(from: &Uri, to: &Uri) -> Result<()> {
    step("move an external file").map_err(to.io_error("write"))?;
    match to.as_local() {
        Some(path) => into_directory(path, || fs::rename(from.path(), path))
            .map_err(|cause| Error::from_io(format_args!("cannot move {from} to {to}"), cause)),
        None if store::can_rename(to) => store::of(to).rename(from, to),
        None => {
            store::of(to).copy(from, to).and_then(|()| store::remove(std::slice::from_ref(from)))
        }
    }
}

/// Brings a finished file from the warehouse to a hidden name on any disk of this machine.
pub fn bring(from: &Uri, to: &Uri) -> Result<FileMeta> {
    let (source, target) = (from.path(), to.path());
    if from.as_local().is_none() {
        store::of(to).receive(&store::of(from).head(from)?, to)?;
    }
    let put = || match from.as_local().map_or(Ok(()), |source| fs::rename(source, target)) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs::copy(source, target).and_then(|_| File::open(target)?.sync_all())
        }
        renamed => renamed,
    };
    // A file is known by its name, size and time, and the kernel's clock is so coarse that two writers' files may agree in all.
    let stamp = |()| {
        File::open(target)?.set_modified(
            SystemTime::now() - Duration::from_nanos(rand::random_range(0..10_000_000)),
        )
    };
    step("stage an external file")
        .and_then(|()| into_directory(target, put))
        .and_then(stamp)
        .map_err(to.io_error("write"))?;
    store::of(to).head(to)
}

/// Gives a staged or a kept file its own name. `root` and `keeper` are as for [`ExternalFile::kept`].
pub fn show(file: &ExternalFile, root: &Uri, keeper: &str) -> Result<()> {
    let is_copied = !store::can_rename(&file.uri);
    let staged = file.staged(root);
    let is_staged = find(&staged)?.is_some();
    let source = if is_staged { staged } else { file.kept(root, keeper) };
    if !is_staged && find(&source)?.is_none() {
        return Ok(());
    }
    match find(&file.uri)? {
        // A copy may get another ETag than the catalog has, so its readers still need the kept file.
        None if is_copied && !is_staged => store::of(&source).copy(&source, &file.uri),
        None => rename(&source, &file.uri),
        Some(found) if is_copied && found.bytes == file.bytes => {
            store::remove(Vec::from_iter(is_staged.then_some(source)).as_slice())
        }
        Some(_) => Err(Error::new(
            ErrorKind::Conflict,
            format!(
                "another file has taken the name {}, so other engines read that in place of the table's; move it away",
                file.uri
            ),
        )),
    }
}

/// Takes a file out of other engines' sight, or keeps one that never came into it.
pub fn hide(file: &ExternalFile, root: &Uri, keeper: &str) -> Result<()> {
    let staged = file.staged(root);
    if find(&file.uri)?.is_some_and(|found| file.is(&found.as_external())) {
        rename(&file.uri, &file.kept(root, keeper))
    } else if find(&staged)?.is_some() {
        rename(&staged, &file.kept(root, keeper))
    } else {
        Ok(())
    }
}

/// Removes a directory and those above it, while they are empty and no higher than `root`.
pub fn remove_empty_directories(directory: &Uri, root: &Uri) {
    let within = directory
        .as_local()
        .into_iter()
        .flat_map(Path::ancestors)
        .take_while(|path| path.starts_with(root.path()));
    within.map_while(|path| fs::remove_dir(path).ok()).for_each(drop);
}

/// Removes staged or kept files, and their directory once it is empty.
pub fn remove_hidden(files: &[Uri]) -> Result<()> {
    store::remove(files)?;
    for directory in files
        .iter()
        .filter_map(Uri::parent)
        .filter(|directory| directory.file_name() == HIDDEN_DIRECTORY)
    {
        remove_empty_directories(&directory, &directory);
    }
    Ok(())
}

/// Makes the names in a directory outlast a power cut. One that has gone needs nothing.
pub fn sync_directory(directory: &Uri) -> Result<()> {
    match directory.as_local().map(File::open) {
        None => Ok(()),
        Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Some(opened) => {
            opened.and_then(|opened| opened.sync_all()).map_err(directory.io_error("sync"))
        }
    }
}
