//! Gives the catalog the stores, of which it knows nothing by itself.

use std::sync::Arc;

use tamis_catalog::{FileCopy, FileStore};
use tamis_model::{ErrorKind, Result, Uri};
use tamis_storage::{FileMeta, store};

/// Whichever store a file is in.
#[derive(Debug)]
struct AnyStore;

pub(crate) fn any() -> Arc<dyn FileStore> {
    Arc::new(AnyStore)
}

impl FileStore for AnyStore {
    fn size(&self, file: &Uri) -> Result<Option<u64>> {
        match store::of(file).head(file) {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            found => Ok(Some(found?.bytes)),
        }
    }

    fn list(&self, directory: &Uri) -> Result<Vec<Uri>> {
        store::of(directory).list_names(directory)
    }

    fn list_below(&self, directory: &Uri) -> Result<Vec<(Uri, u64)>> {
        store::of(directory).list_below(directory)
    }

    fn copy(&self, files: &[FileCopy]) -> Result<()> {
        let pair = |FileCopy { from, bytes, to }: &FileCopy| {
            (FileMeta::plain(from.clone(), *bytes), to.clone())
        };
        store::copy_all(&Vec::from_iter(files.iter().map(pair)))
    }

    fn write(&self, file: &Uri, bytes: &[u8]) -> Result<()> {
        store::of(file).write_whole(file, bytes)
    }

    fn remove(&self, files: &[Uri]) -> Result<()> {
        store::remove(files)
    }

    fn abort_uploads(&self, directory: &Uri, is_abandoned: &dyn Fn(&Uri) -> bool) -> Result<()> {
        store::of(directory).abort_uploads(directory, is_abandoned)
    }
}
