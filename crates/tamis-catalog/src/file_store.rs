//! What the catalog has done to whole files, in whichever store they are.

use std::fmt::Debug;

use tamis_model::{Result, Uri};

/// A file that is to be copied.
#[derive(Clone, Debug)]
pub struct FileCopy {
    pub from: Uri,
    pub bytes: u64,
    pub to: Uri,
}

/// Reaches the disk and the remote stores.
pub trait FileStore: Debug + Send + Sync {
    /// `None` if there is no such file.
    fn size(&self, file: &Uri) -> Result<Option<u64>>;

    /// Its files and directories, hidden ones too. A missing directory has none.
    fn list(&self, directory: &Uri) -> Result<Vec<Uri>>;

    /// Every file at any depth, hidden ones too, with its size.
    fn list_below(&self, directory: &Uri) -> Result<Vec<(Uri, u64)>>;

    /// Each copy appears whole or not at all, in place of any file of its name.
    fn copy(&self, files: &[FileCopy]) -> Result<()>;

    /// As [`Self::copy`], for a small file.
    fn write(&self, file: &Uri, bytes: &[u8]) -> Result<()>;

    /// A file that is already gone counts as removed.
    fn remove(&self, files: &[Uri]) -> Result<()>;

    /// Ends the multipart uploads below a directory whose files `is_abandoned` chooses.
    fn abort_uploads(&self, directory: &Uri, is_abandoned: &dyn Fn(&Uri) -> bool) -> Result<()>;
}
