//! Makes a warehouse in a new place.

use std::path::Path;

use tamis_catalog::{Destination, RetainedTable, Transaction};

use crate::error::EngineError;
use crate::error::public::Result;
use crate::{ownership, stores};

fn at<T>(
    warehouse: &Path,
    data: Option<&str>,
    work: impl FnOnce(&Destination) -> tamis_model::Result<T>,
) -> Result<T> {
    Destination::new(warehouse, data, stores::any())
        .and_then(|to| work(&to))
        .map_err(|error| EngineError::from(error).public())
}

/// Makes an empty warehouse. `warehouse` is a directory, or a `postgresql://` URL. Only a URL takes `data`, and needs
/// it: a prefix in a remote store, or a directory that every machine mounts.
pub fn init(warehouse: impl AsRef<Path>, data: Option<&str>) -> Result<()> {
    at(warehouse.as_ref(), data, tamis_catalog::create)
}

/// Moves a warehouse, with its history, users and grants, to a place as [`init`] takes it. The original then refuses
/// every statement, and its files are left to be deleted. If this is cut short, it can be called again. Gives warnings.
pub fn move_warehouse(
    from: impl AsRef<Path>,
    to: impl AsRef<Path>,
    data: Option<&str>,
) -> Result<Vec<String>> {
    at(to.as_ref(), data, |destination| {
        let (original, mut warnings) = tamis_catalog::move_to(from.as_ref(), destination)?;
        let catalog = tamis_catalog::open(to.as_ref(), stores::any())?;
        let transaction = Transaction::begin(&*catalog)?;
        for RetainedTable { table, .. } in transaction.retained_tables(None)? {
            if let Some(location) =
                table.kind.location().filter(|location| location.starts_with(&original.data))
            {
                warnings.push(format!("table {} still has its files in {location}, so do not delete that with the old warehouse", table.name));
            }
        }
        ownership::inherit(&*catalog, &transaction, original).map(|()| warnings)
    })
}

/// Opens a warehouse that [`move_warehouse`] has closed, as it was then. It has nothing that has been written in the new place.
pub fn undo_move(warehouse: impl AsRef<Path>) -> Result<()> {
    tamis_catalog::undo_move(warehouse.as_ref(), stores::any())
        .map_err(|error| EngineError::from(error).public())
}

/// Makes a warehouse from what `BACKUP TO` wrote, in a place as [`init`] takes it. If this is cut short, it can be called
/// again. Gives warnings.
pub fn restore_backup(
    backup: &str,
    to: impl AsRef<Path>,
    data: Option<&str>,
) -> Result<Vec<String>> {
    at(to.as_ref(), data, |destination| tamis_catalog::restore(backup, destination))
}
