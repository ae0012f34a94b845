//! The file behind a lease.
//!
//! Its statement keeps it locked. The operating system drops the lock when the process ends,
//! however it ends, so a file that can be locked is a dead lease's. It holds the number of the
//! commit that the statement reads, and is empty until that is known.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tamis_model::{Error, Result};

use crate::warehouse_files::{STORE, names_in, remove_file};

/// A locked file in the directory of leases.
#[derive(Debug)]
pub struct LockFile {
    pub name: String,
    path: PathBuf,
    file: File,
}

/// What the leases allow a clean-up to remove.
pub struct LeaseScan {
    /// The oldest commit that a live statement may be reading.
    pub oldest_read: i64,
    /// Leases whose statements are gone, now locked by us.
    pub dead: Vec<LockFile>,
    pub has_live: bool,
}

impl LockFile {
    pub fn take(warehouse: &Path) -> Result<Self> {
        let directory = leases(warehouse);
        fs::create_dir_all(&directory).map_err(Error::io("create", &directory))?;
        loop {
            let name = uuid::Uuid::new_v4().simple().to_string();
            let path = directory.join(&name);
            let file = File::create_new(&path).map_err(Error::io("create", &path))?;
            file.lock().map_err(Error::io("lock", &path))?;
            // Before it was locked, a clean-up may have taken it for dead and removed it.
            if path.exists() {
                return Ok(Self { name, path, file });
            }
        }
    }

    /// Records which commit the lease reads. It overwrites without truncating, so a new number needs
    /// at least as many digits.
    pub fn record(&self, commit: i64) -> Result<()> {
        let text = commit.to_string();
        self.file.write_all_at(text.as_bytes(), 0).map_err(Error::io("write", &self.path))
    }

    /// Those of the leases that are live, or that have yet to be cleared up.
    pub fn names(warehouse: &Path) -> Result<Vec<String>> {
        names_in(&leases(warehouse))
    }

    /// Removes the lease while it is still locked.
    pub fn release(&self) -> Result<()> {
        remove_file(&self.path)
    }

    /// A lock belongs to its descriptor, so this process's own leases are found to be live too.
    pub fn scan(warehouse: &Path) -> Result<LeaseScan> {
        let directory = leases(warehouse);
        let mut oldest_read = i64::MAX;
        let mut dead = Vec::new();
        let mut has_live = false;
        for name in names_in(&directory)? {
            let path = directory.join(&name);
            // NFS grants an exclusive lock only on a file that is open for writing.
            let mut file = match File::options().read(true).write(true).open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // Another user's, on a disk where reading is enough.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    File::open(&path).map_err(Error::io("open", &path))?
                }
                opened => opened.map_err(Error::io("open", &path))?,
            };
            match file.try_lock() {
                Ok(()) => dead.push(Self { name, path, file }),
                Err(TryLockError::WouldBlock) => {
                    has_live = true;
                    let mut commit = String::new();
                    file.read_to_string(&mut commit).map_err(Error::io("read", &path))?;
                    oldest_read = oldest_read.min(commit.parse().unwrap_or(0));
                }
                Err(TryLockError::Error(error)) => return Err(Error::io("lock", &path)(error)),
            }
        }
        Ok(LeaseScan { oldest_read, dead, has_live })
    }
}

fn leases(warehouse: &Path) -> PathBuf {
    warehouse.join(STORE).join("leases")
}
