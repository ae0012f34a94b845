//! Small operations on the warehouse's own directory, whatever the back end.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use tamis_model::{Error, Result, Uri};

/// The directory in a warehouse that holds everything but the Hive layout.
pub const STORE: &str = "_store";

/// The file that gives the URL of its catalog, in the directory of a warehouse that is shared.
pub(crate) const SHARED_MARKER: &str = "_store/catalog.url";

/// The file that shows a shared warehouse's directory to be that of the catalog with this instance.
pub(crate) fn owner_marker(data: &Uri, instance: &str) -> Uri {
    data.join(STORE).join(&format!("owner-{instance}"))
}

/// The directory of the files written under a lease, relative to the warehouse.
pub(crate) fn lease_directory(lease: &str) -> String {
    format!("{STORE}/data/{lease}")
}

/// Where a backup has a managed file, relative to its own directory. A remote file's name is unique.
pub fn path_in_backup(file: &Uri) -> Uri {
    file.as_local().map_or_else(
        || Uri::from_stored(&lease_directory("remote")).join(file.file_name()),
        Into::into,
    )
}

/// Tells a warehouse from any copy of it. A directory keeps its inode and its time of birth when it is renamed, and a
/// copy gets others.
pub(crate) fn instance(warehouse: &Path) -> Result<String> {
    let store = warehouse.join(STORE);
    let directory = store.metadata().map_err(Error::io("open", &store))?;
    let born = directory.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(format!("{}-{}", directory.ino(), born.unwrap_or_default().as_nanos()))
}

/// A directory that does not exist is empty.
pub(crate) fn names_in(directory: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::io("list", directory))?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<Result<_, _>>().map_err(Error::io("list", directory))
}

/// A file that is already gone counts as removed.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::io("remove", path)),
    }
}

/// Waits for the lock of this name.
pub(crate) fn lock(warehouse: &Path, name: &str) -> Result<File> {
    let path = warehouse.join(STORE).join(name);
    let file = File::create(&path).map_err(Error::io("create", &path))?;
    file.lock().map_err(Error::io("lock", &path))?;
    Ok(file)
}

/// A fail point in the work on `path`.
pub(crate) fn step(name: &str, path: &Path) -> Result<()> {
    tamis_model::fail_point::step(name).map_err(Error::io("write", path))
}

pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    step("sync a directory", path)?;
    File::open(path).and_then(|directory| directory.sync_all()).map_err(Error::io("sync", path))
}
