//! Where a file is, and how to tell that it is still the one that was planned for.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tamis_model::{BoxedError, Error, ErrorKind, Result, is_on_s3};

use crate::s3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileMeta {
    /// On this machine, or a URL on S3.
    pub path: PathBuf,
    /// The path by which the user knows the file, for messages.
    pub shown: PathBuf,
    /// The size that it had when the statement was planned.
    pub bytes: u64,
    /// When it was written, for a file that somebody else may write again.
    pub modified: Option<i64>,
    /// The root of its checksums, if it has any.
    pub checksums: Option<Arc<[u8]>>,
}

pub(crate) fn modified(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}

impl FileMeta {
    /// A file of which only the size is known.
    pub fn plain(path: PathBuf, bytes: u64) -> Self {
        Self { shown: path.clone(), path, bytes, modified: None, checksums: None }
    }

    /// Another writer's file, as it is now.
    pub fn of(path: PathBuf) -> Result<Self> {
        if is_on_s3(&path) {
            return s3::head(&path);
        }
        let file = path.metadata().map_err(Error::io("open", &path))?;
        if !file.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        Ok(Self { modified: Some(modified(&file)), ..Self::plain(path, file.len()) })
    }

    /// For a file on this machine.
    pub fn is_unchanged(&self) -> bool {
        self.path.metadata().is_ok_and(|now| self.check_same(now.len(), modified(&now)).is_ok())
    }

    /// The arguments are what has just been found at its path.
    pub(crate) fn check_same(&self, bytes: u64, modified: i64) -> Result<()> {
        match self.modified {
            Some(then) if (then, self.bytes) != (modified, bytes) => {
                Err(self.damaged("it changed while the statement ran; run it again"))
            }
            None if self.bytes != bytes => Err(self.damaged(format!(
                "it has {bytes} bytes where {} were expected, so it was changed or cut short; \
                 restore it or write it again",
                self.bytes
            ))),
            _ => Ok(()),
        }
    }

    /// The error for a file whose bytes are not what they should be.
    pub(crate) fn damaged(&self, cause: impl Into<BoxedError>) -> Error {
        Error::wrap(ErrorKind::Corrupt, format_args!("cannot read {}", self.shown.display()), cause)
    }
}
