//! Brings a directory's copies of a warehouse's files up to date. Data files never change, so one that is there is kept.

use std::collections::{BTreeSet, HashMap};

use tamis_model::{Result, Uri};

use super::relational::backend::Warehouse;
use crate::catalog::Admit;
use crate::file_store::{FileCopy, FileStore};
use crate::warehouse_files::{STORE, path_in_backup, step, sync_directory};

/// A cancel is noticed between so many files.
const FILES_AT_ONCE: usize = 32;

/// What [`update`] has found.
pub struct Copied {
    /// The copies that are there and no longer needed.
    pub spare: Vec<Uri>,
    /// How many files in tables' own locations were not copied.
    pub left_out: usize,
}

/// `files` are as the catalog has them, each with its size. Those in tables' own locations are copied only with `admit`.
pub fn update(
    from: &Warehouse,
    files: Vec<(Uri, u64)>,
    to: &Uri,
    admit: Option<Admit>,
    check_cancelled: &dyn Fn() -> Result<()>,
) -> Result<Copied> {
    let data = to.join(STORE).join("data");
    let mut present: HashMap<_, _> = HashMap::from_iter(from.store.list_below(&data)?);
    let mut missing = Vec::new();
    let mut left_out = 0;
    for (file, bytes) in files {
        match admit {
            _ if file.as_local().is_some() => {}
            Some(admit) => admit(&file)?,
            None => {
                left_out += 1;
                continue;
            }
        }
        let copy = path_in_backup(&file).resolve(to);
        if present.remove(&copy) != Some(bytes) {
            missing.push(FileCopy { from: file.resolve(&from.data), bytes, to: copy });
        }
    }
    for some in missing.chunks(FILES_AT_ONCE) {
        check_cancelled()?;
        step("copy files", to.path())?;
        from.store.copy(some)?;
    }
    if to.as_local().is_some() {
        let directories =
            missing.iter().flat_map(|copy| copy.to.path().ancestors().skip(1).take(3));
        BTreeSet::from_iter(directories).into_iter().try_for_each(sync_directory)?;
    }
    Ok(Copied { spare: present.into_keys().collect(), left_out })
}

/// Has a directory for the purpose that `marker` names, below [`STORE`]. Says whether it could: it must be empty, or have
/// that marker already.
pub fn occupy(store: &dyn FileStore, directory: &Uri, marker: &str) -> Result<bool> {
    let marker = directory.join(STORE).join(marker);
    if store.size(&marker)?.is_some() {
        return Ok(true);
    }
    let is_empty = store.list(directory)?.is_empty();
    if is_empty {
        store.write(&marker, b"Tamis keeps a copy of a warehouse here.\n")?;
    }
    Ok(is_empty)
}
