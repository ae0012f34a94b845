//! Notices a second machine on a warehouse whose catalog is SQLite's, which a shared disk makes possible.

use std::fs;
use std::path::Path;

use tamis_model::{Error, ErrorKind, Result};

use super::lock_file::LockFile;
use crate::warehouse_files::{STORE, instance};

const REMEDY: &str = "to share it, put its catalog in PostgreSQL with `tamis move`";

/// Records this machine as the one that has the warehouse. Gives a warning if another had it last, and refuses if another
/// is running a statement on it.
pub fn check(warehouse: &Path) -> Result<Option<String>> {
    let path = warehouse.join(STORE).join("machine");
    // Containers on one machine have names of their own, but share its kernel, and so SQLite's memory.
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let own = [&instance(warehouse)?, &whoami::hostname().unwrap_or_default(), kernel.trim()];
    let recorded = fs::read_to_string(&path).unwrap_or_default();
    let mut warning = None;
    match Vec::from_iter(recorded.split('\n'))[..] {
        [instance, host, kernel] if [instance, host, kernel] == own => return Ok(None),
        // A copy of the warehouse has another instance.
        [instance, host, kernel] if instance == own[0] => {
            let said = format!(
                "the catalog of warehouse {} is SQLite's, which serves one machine at a time",
                warehouse.display()
            );
            if kernel != own[2] && LockFile::scan(warehouse)?.has_live {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("{said}, and {host} is using it"),
                )
                .with_remedy(REMEDY));
            }
            warning = (host != own[1]).then(|| format!("{said}, and {host} had it last; {REMEDY}"));
        }
        _ => {}
    }
    // It is only advice, so a full disk or another user's file does not stop a statement.
    let _ = fs::write(&path, own.join("\n"));
    Ok(warning)
}
