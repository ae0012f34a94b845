//! A temporary directory that does not outlive its process for long, however that ends.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tamis_model::{Error, Result};
use tempfile::TempDir;

const PREFIX: &str = "tamis-spill-";

/// A directory in the system's temporary one. It is locked, so one that can be locked is a dead process's.
#[derive(Debug)]
pub struct SpillDirectory {
    directory: TempDir,
    _lock: File,
}

impl SpillDirectory {
    /// Also removes those that this user's dead processes have left.
    pub fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        let make = || loop {
            let directory = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(&parent)?;
            let lock = File::open(&directory).and_then(|file| file.lock().map(|()| file));
            // Before it was locked, another process may have taken it for dead.
            if directory.path().exists() {
                let owner = directory.path().metadata()?.uid();
                return Ok((Self { directory, _lock: lock? }, owner));
            }
        };
        let (made, owner) = make().map_err(|cause| {
            Error::io("create a directory in", &parent)(cause)
                .with_remedy("set TMPDIR to a disk with room")
        })?;
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == owner)
                && let Ok(directory) = File::open(entry.path())
                && directory.try_lock().is_ok()
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(made)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}
