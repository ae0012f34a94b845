//! LOAD DATA. Hive only moves the files. Here their rows are read, checked and bucketed.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::DataType;
use tamis_catalog::{HiveLayoutFault, TableChoice};
use tamis_model::{Column, ErrorKind};
use tamis_sql::Load;
use tamis_storage::directory::Directories;
use tamis_storage::{FileMeta, FileReader, SelfDescribing, store, unified_schema};

use crate::adaptive::{AdaptiveDriver, Mode};
use tamis_model::Privilege;

use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::external_paths::ExternalPaths;
use crate::logical::Plan;
use crate::source::found_files::FoundFiles;
use crate::source::in_place::to_load;
use crate::statement::write::target::WriteTarget;
use crate::statement::write::{commit, partition_clause};

pub(crate) async fn run(context: &Arc<QueryContext>, load: Load) -> Result<()> {
    let table = context.names.writable_table(&load.table)?.entry.table;
    let format = table.format.clone();
    let static_partition = partition_clause::static_partition(context, &table, &load.partition)?;
    let mut target = WriteTarget::new(table, static_partition, Vec::new())?;
    target.overwrite = load.overwrite;
    let mut files = FoundFiles::at(
        &load.path,
        Directories::Matched,
        &context.names.paths(Privilege::Select),
        &context.recorder.warnings,
    )?
    .files;
    if !load.is_local {
        // They are to be moved.
        let writable = context.names.paths(Privilege::Insert);
        files.iter().try_for_each(|file| writable.admit(&file.uri))?;
    }
    if let Some(open) = context.open_transaction() {
        // Outside a transaction, these would be gone by now.
        let real = |file: &FileMeta| file.uri.path().canonicalize().ok();
        let moved: HashSet<_> = open.loaded_files()?.iter().filter_map(real).collect();
        files.retain(|file| real(file).is_none_or(|path| !moved.contains(&path)));
        if files.is_empty() {
            return Err(EngineError::new(
                ErrorKind::NotFound,
                format!("'{}' has no files to load that this transaction has not moved", load.path),
            ));
        }
    }
    if !load.is_local && store::of(&files[0].uri).is_remote() {
        return Err(EngineError::new(
            ErrorKind::Unsupported,
            "LOAD DATA would remove its files from a remote store, which Tamis never does; write LOAD DATA LOCAL to copy them",
        ));
    } else if !load.is_local {
        let external = ExternalPaths::near(&context.transaction, &files)?;
        for file in &files {
            check_unowned(context, file, &external)?;
            if let Some(format) = SelfDescribing::of(&format).filter(|_| file.bytes > 0) {
                check_nothing_is_dropped(file, format, &target.filled)?;
            }
        }
    }

    let source =
        Arc::new(to_load(&load.path, &files, &target.filled, (&format, context.clock.zone)));
    let rows = target.fill(context, Plan::table(source))?;
    let planned = AdaptiveDriver::new(context, Mode::Run).run_early_phases(rows, &[]).await?;
    let mut written = target.write_files(context, planned.plan).await.map_err(|failure| {
        let help = format!(
            "LOAD DATA takes files in the table's own format, {}; for CSV or JSON, write COPY {} FROM 'file.csv'",
            format.name(),
            load.table.table
        );
        failure.with_remedy(ErrorKind::Corrupt, &help)
    })?;

    if !load.is_local {
        written.loaded_files = files;
    }
    commit::commit(context, vec![written]).await
}

/// Whether somebody else put a file in a table's directory. `path` has no links in it.
fn is_foreign(context: &QueryContext, path: &Path) -> Result<bool> {
    let Some(warehouse) = context.transaction.warehouse().as_local() else {
        return Ok(false);
    };
    let root = warehouse.canonicalize().unwrap_or_default();
    let Ok(relative) = path.strip_prefix(root) else {
        return Ok(false);
    };
    for database in context.transaction.databases(None)? {
        for entry in context.transaction.tables(TableChoice::InDatabase(&database.name), None)? {
            let name = &entry.table.name;
            if let Some(partition) = relative
                .strip_prefix(name.directory())
                .ok()
                .and_then(Path::parent)
                .and_then(Path::to_str)
            {
                let faults = context.engine.catalog.hive_layout_faults(name, &[partition])?;
                return Ok(faults.contains(&(warehouse.join(relative), HiveLayoutFault::Foreign)));
            }
        }
    }
    Ok(false)
}

/// Refuses to remove a file that a table has.
fn check_unowned(context: &QueryContext, file: &FileMeta, external: &ExternalPaths) -> Result<()> {
    let real = file.uri.path().canonicalize().map_err(file.uri.io_error("open"))?;

    let owner = if super::output_file::belongs_to_warehouse(context, &real)?
        && !is_foreign(context, &real)?
    {
        "the warehouse's own".into()
    } else if let Some(table) = external.reader_of(file)? {
        format!("read by the external table {table}")
    } else {
        return Ok(());
    };
    Err(EngineError::invalid(format!(
        "{} is {owner}, so it cannot be moved; write LOAD DATA LOCAL to copy it",
        file.shown
    )))
}

/// Refuses to remove a Parquet or ORC file that has a column, or a member of one, that would not be loaded.
fn check_nothing_is_dropped(
    file: &FileMeta,
    format: SelfDescribing,
    loaded: &[Column],
) -> Result<()> {
    // A file that cannot be read fails in the load itself, with a fuller message.
    let Ok((_, fields, _)) = FileReader::describe(file.clone(), format, &Arc::default()) else {
        return Ok(());
    };
    for (position, field) in unified_schema(&[fields]).fields().iter().enumerate() {
        let by_position =
            loaded.get(position).filter(|_| *field.name() == format!("_col{position}"));
        let column = loaded.iter().find(|column| column.name == *field.name()).or(by_position);
        if !column
            .is_some_and(|column| has_every_member(&column.column_type.arrow(), field.data_type()))
        {
            return Err(EngineError::invalid(format!(
                "{} has the column {}, which would not be loaded whole, so the file cannot be moved; \
                 change the table, or write LOAD DATA LOCAL to keep the file",
                file.shown,
                field.name()
            )));
        }
    }
    Ok(())
}

/// Whether `target` has each member of each struct in `source`, at any depth.
fn has_every_member(target: &DataType, source: &DataType) -> bool {
    match (target, source) {
        (DataType::Struct(targets), DataType::Struct(sources)) => sources.iter().all(|source| {
            let target =
                targets.iter().find(|target| target.name().eq_ignore_ascii_case(source.name()));
            target.is_some_and(|target| has_every_member(target.data_type(), source.data_type()))
        }),
        (DataType::List(target), DataType::List(source))
        | (DataType::Map(target, _), DataType::Map(source, _)) => {
            has_every_member(target.data_type(), source.data_type())
        }
        _ => true,
    }
}
