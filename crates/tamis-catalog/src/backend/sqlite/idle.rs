//! Connections that are kept from one statement to the next, with their prepared statements and pages.
//!
//! The list is the whole process's, since all must be closed before a fork: see `file_locks`. Where that
//! module is not built, none is kept.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::Connection;

use crate::backend::relational::read_cache::ReadCache;
use crate::warehouse_files::STORE;

const MOST_IDLE: usize =
    if cfg!(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))) {
        16
    } else {
        0
    };

pub fn catalog_path(warehouse: &Path) -> PathBuf {
    warehouse.join(STORE).join("catalog.sqlite")
}

/// Tells a catalog's file from one that has since been put in its place, or written over it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileStamp {
    warehouse: PathBuf,
    /// The device and the inode.
    identity: (u64, u64),
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(warehouse: &Path) -> Option<Self> {
        let file = catalog_path(warehouse).metadata().ok()?;
        Some(Self {
            warehouse: warehouse.into(),
            identity: (file.dev(), file.ino()),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

/// A connection that is in no transaction, and what it has read.
pub struct IdleConnection {
    /// From before the connection was opened or taken.
    pub stamp: FileStamp,
    pub connection: Connection,
    pub cache: ReadCache,
    pub data_version: Option<i64>,
}

/// The connections that are in no transaction, oldest first, locked.
pub type IdleConnections = MutexGuard<'static, Vec<IdleConnection>>;

pub fn all() -> IdleConnections {
    static IDLE: Mutex<Vec<IdleConnection>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One to the file as it is now. Any to what it was before are closed.
pub fn take(stamp: &FileStamp) -> Option<IdleConnection> {
    let mut idle = all();
    idle.retain(|kept| kept.stamp.warehouse != stamp.warehouse || kept.stamp == *stamp);
    let position = idle.iter().rposition(|kept| kept.stamp == *stamp)?;
    Some(idle.remove(position))
}

pub fn keep(connection: IdleConnection) {
    let mut idle = all();
    idle.push(connection);
    if idle.len() > MOST_IDLE {
        idle.remove(0);
    }
}

/// Closing a catalog's last connection moves its log into the file.
pub fn close(warehouse: &Path) {
    all().retain(|kept| kept.stamp.warehouse != warehouse);
}
