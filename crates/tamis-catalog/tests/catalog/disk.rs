//! As much of a store as the suite needs. Its files are on a disk, which the catalog clears by itself.

use tamis_catalog::{FileCopy, FileStore};
use tamis_model::{Error, Result, Uri};

#[derive(Debug)]
pub struct Disk;

fn unused<T>() -> Result<T> {
    Err(Error::internal("the suite has no remote store"))
}

impl FileStore for Disk {
    fn list(&self, directory: &Uri) -> Result<Vec<Uri>> {
        Ok(directory
            .path()
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path().into())
            .collect())
    }

    fn write(&self, file: &Uri, bytes: &[u8]) -> Result<()> {
        file.path()
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(file.path(), bytes))
            .map_err(file.io_error("write"))
    }

    fn size(&self, file: &Uri) -> Result<Option<u64>> {
        Ok(file.path().metadata().ok().map(|found| found.len()))
    }

    fn list_below(&self, _: &Uri) -> Result<Vec<(Uri, u64)>> {
        unused()
    }

    fn copy(&self, _: &[FileCopy]) -> Result<()> {
        unused()
    }

    fn remove(&self, _: &[Uri]) -> Result<()> {
        unused()
    }

    fn abort_uploads(&self, _: &Uri, _: &dyn Fn(&Uri) -> bool) -> Result<()> {
        unused()
    }
}
