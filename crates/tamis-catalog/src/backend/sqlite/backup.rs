//! Copies a snapshot into a new warehouse, while others go on writing.

use std::fs::{self, File};
use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use tamis_model::{Error, Result, fail_point};

use super::error::{CatalogError, catalog_path};
use super::{connection, indexes, stale_directories};
use crate::warehouse_files::{STORE, names_in, sync_directory};

/// `from` is inside the snapshot's transaction. The catalog comes last, so a backup that has one is
/// whole.
pub(super) fn run(
    warehouse: &Path,
    from: &Connection,
    to: &Path,
    check_cancelled: &dyn Fn() -> Result<()>,
) -> Result<Vec<String>> {
    let store = to.join(STORE);
    if !names_in(to)?.is_empty() {
        let to = to.display();
        return Err(Error::invalid(format!("{to} is not empty; back up to a new directory")));
    }
    fs::create_dir_all(to)
        .and_then(|()| fs::create_dir(&store))
        .map_err(Error::io("create", to))?;
    if let Err(error) = copy(warehouse, from, to, check_cancelled) {
        let _ = fs::remove_dir_all(&store);
        return Err(error.in_warehouse(to));
    }
    let refreshed = connection::open(to).and_then(|copy| stale_directories::refresh(to, &copy));
    let warning = refreshed.err().map(|error| {
        format!(
            "the backup is whole, but has no Hive layout for other engines: {}",
            error.in_warehouse(to)
        )
    });
    Ok(Vec::from_iter(warning))
}

fn copy(
    warehouse: &Path,
    from: &Connection,
    to: &Path,
    check_cancelled: &dyn Fn() -> Result<()>,
) -> Result<(), CatalogError> {
    let draft = to.join(STORE).join("catalog.draft");
    let mut catalog = Connection::open(&draft)?;
    // `from` is inside the snapshot's transaction, so this is the commit that its lease guards.
    if Backup::new(from, &mut catalog)?.step(-1)? != StepResult::Done {
        return Err(Error::internal("the catalog was copied only in part").into());
    }
    catalog.execute_batch("PRAGMA foreign_keys = ON; DELETE FROM tables WHERE owner <> ''")?;
    indexes::retire_runs(&catalog, 0)?;
    catalog.execute_batch(
        "DELETE FROM retired_files;
         INSERT INTO stale_directories (database, table_name, partition_name)
         SELECT t.database, t.name, p.name FROM tables t JOIN partitions p ON p.table_id = t.id
         WHERE p.location IS NULL;
         PRAGMA journal_mode = WAL",
    )?;
    let paths: Vec<String> = catalog
        .prepare(
            "SELECT path FROM files WHERE path GLOB '_store/*' UNION SELECT path FROM index_runs",
        )?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    catalog.close().map_err(|(_, error)| error)?;

    let data = to.join(STORE).join("data");
    fs::create_dir(&data).map_err(Error::io("create", &data))?;
    for path in paths {
        check_cancelled()?;
        let original = warehouse.join(&path);
        let copy = to.join(&path);
        let write = || {
            fail_point::step("copy a file to a backup")?;
            copy.parent().map(fs::create_dir_all).transpose()?;
            fs::copy(&original, &copy).and_then(|_| File::open(&copy)?.sync_all())
        };
        write().map_err(Error::io(&format!("copy {} to", original.display()), &copy))?;
    }
    names_in(&data)?.iter().try_for_each(|name| sync_directory(&data.join(name)))?;
    sync_directory(&data)?;
    fs::rename(&draft, catalog_path(to)).map_err(Error::io("create", &draft))?;
    Ok([&to.join(STORE), to].into_iter().try_for_each(sync_directory)?)
}
