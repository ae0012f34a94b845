//! Room on the warehouse's disk that is held back, so that a full disk can still be looked at and freed.
//!
//! Even a read must write its lease, and a purge must write to the catalog before it removes a file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use tamis_model::{Error, Result};

use crate::warehouse_files::STORE;

const BYTES: std::ops::RangeInclusive<u64> = (1 << 20)..=(64 << 20);

fn path(warehouse: &Path) -> PathBuf {
    warehouse.join(STORE).join("reserve")
}

/// Holds back room to write a catalog of this size again. It fails only if the disk has too little.
pub(crate) fn fill(warehouse: &Path, catalog_bytes: u64) -> Result<()> {
    let path = path(warehouse);
    let bytes = (2 * catalog_bytes).next_power_of_two().clamp(*BYTES.start(), *BYTES.end());
    if path.metadata().is_ok_and(|file| file.len() >= bytes) {
        return Ok(());
    }
    let opened = File::options().create(true).append(true).open(&path);
    match opened.and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, bytes)?)) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            ) =>
        {
            Err(Error::io("write", &path)(error)
                .with_remedy("SHOW HISTORY FOR TABLES shows what PURGE TABLE would free"))
        }
        // Some file systems cannot set room aside.
        _ => Ok(()),
    }
}

/// Says whether any room was given up.
pub(crate) fn release(warehouse: &Path) -> bool {
    fs::remove_file(path(warehouse)).is_ok()
}
