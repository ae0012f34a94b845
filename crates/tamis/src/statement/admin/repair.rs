//! REPAIR TABLE t FROM 'backup': replaces a table's damaged files, its history's too, with the backup's
//! copies of them.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use tamis_catalog::path_in_backup;
use tamis_catalog::{Change, Partition, TableEntry};
use tamis_model::{DataFile, Error, ErrorKind, Uri};
use tamis_sql::Name;
use tamis_storage::{FileMeta, store};

use crate::cancel;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::ownership;
use crate::source::TableFiles;
use crate::statement::history::restore::at_version;

pub(crate) fn run(context: &QueryContext, name: &Name, written: &str) -> Result<()> {
    let entry = context.names.table(name)?;
    let table = &entry.table;
    if !table.kind.owns_files() {
        return Err(EngineError::unsupported(format!(
            "table {} is external, so no backup has its files",
            table.name
        )));
    }
    let backup = Uri::parse(written)?.absolute()?;
    context.engine.roots.admit(&backup)?;
    if !store::of(&backup).is_directory(&backup.join(tamis_catalog::STORE))? {
        return Err(EngineError::new(
            ErrorKind::NotFound,
            format!("{backup} is no backup; give the directory that BACKUP TO wrote"),
        ));
    }
    ownership::check_writable(&*context.engine.catalog, &context.transaction, table)?;

    let warehouse = context.transaction.warehouse();
    let mut changes = Vec::new();
    let mut lacking = Vec::new();
    let mut checked = HashSet::new();
    for (version, partition) in kept_partitions(context, &entry)? {
        let mut readers = TableFiles::new(&version.table, context);
        let mut is_whole =
            |file: &DataFile| match readers.reader(file, "", None)?.check_whole(&Arc::default()) {
                Err(error) if matches!(error.kind, ErrorKind::Corrupt | ErrorKind::NotFound) => {
                    Ok(false)
                }
                checked => Ok::<_, EngineError>(checked.map(|()| true)?),
            };
        let mut files = context.transaction.files(&version, &[partition.id])?;
        files.retain(|found| checked.insert(found.file.uri.clone()));
        for found in files {
            cancel::check(&context.cancel)?;
            let copy = DataFile {
                uri: path_in_backup(&found.file.uri).resolve(&backup),
                ..found.file.clone()
            };
            let mut shown = Path::new(&partition.name).join(&found.name).display().to_string();
            shown.extend(version.as_of.map(|past| format!(" of version {past}")));
            if is_whole(&found.file)? {
                continue;
            } else if !is_whole(&copy)? {
                lacking.push(shown);
                continue;
            }
            let damaged = found.file.uri.resolve(warehouse);
            let whole = FileMeta::plain(copy.uri, copy.bytes);
            match damaged.as_local() {
                Some(path) => overwrite(path, &whole).map_err(Error::io("write", path))?,
                None => store::of(&damaged).receive(&whole, &damaged)?,
            }
            context.recorder.warn(format!("table {}: repaired {shown}", table.name));
            changes.push(Change::RefreshDirectory(Arc::clone(table), partition.name.clone()));
        }
    }
    if changes.is_empty() && lacking.is_empty() {
        context.recorder.warn(format!("no file of table {} is damaged", table.name));
    } else if !changes.is_empty() {
        context.commit(changes)?;
    }
    match lacking.first() {
        None => Ok(()),
        Some(first) => Err(EngineError::new(
            ErrorKind::Corrupt,
            format!(
                "table {}: the backup has no whole copy of {} of the damaged files, such as {first}; try another backup, or RESTORE or overwrite their partitions and PURGE TABLE",
                table.name,
                lacking.len()
            ),
        )),
    }
}

/// Each partition that the table has, and then each that its history has, with a version that has it.
fn kept_partitions(
    context: &QueryContext,
    entry: &TableEntry,
) -> Result<Vec<(TableEntry, Partition)>> {
    let present = context.transaction.partitions(entry)?.into_iter();
    let mut kept: Vec<_> = present.map(|partition| (entry.clone(), partition)).collect();
    if entry.table.kind.owner().is_none() {
        for past in context.transaction.partition_versions(entry.id)? {
            if let Some(ended) = past.ended {
                kept.push((at_version(context, entry.id, ended - 1)?, past.value));
            }
        }
    }
    Ok(kept)
}

/// In place, so that every hard link to the file is mended too. A kill leaves it no worse than it was.
fn overwrite(damaged: &Path, whole: &FileMeta) -> io::Result<()> {
    let directory = damaged.parent().unwrap_or(damaged);
    fs::create_dir_all(directory)?;
    if damaged.exists() {
        fs::set_permissions(damaged, Permissions::from_mode(0o644))?;
    }
    let mut file = File::create(damaged)?;
    store::copy_out(whole, &mut file, Error::io("write", damaged)).map_err(io::Error::other)?;
    file.set_permissions(Permissions::from_mode(0o444))?;
    file.sync_all()?;
    directory.ancestors().take(2).try_for_each(|level| File::open(level)?.sync_all())
}
