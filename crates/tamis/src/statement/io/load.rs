//! LOAD DATA. Hive only moves the files. Here their rows are read, checked and bucketed.

use crate::source::files::to_load;
use std::sync::Arc;

use tamis_model::{Error, ErrorKind, is_on_s3};
use tamis_sql::Load;
use tamis_storage::{FileMeta, directory};

use crate::adaptive::{self, Mode};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::Plan;
use crate::statement::write::partition_clause;
use crate::statement::write::target::WriteTarget;

pub(crate) async fn run(context: &Arc<QueryContext>, load: Load) -> Result<()> {
    let table = context.table(&load.table)?.table;
    let format = table.format.clone();
    let static_partition = partition_clause::static_partition(context, &table, &load.partition)?;
    let mut target = WriteTarget::new(table, static_partition, Vec::new())?;
    target.overwrite = load.overwrite;
    let files = files(context, &load.path)?;
    if !load.is_local && is_on_s3(&files[0].path) {
        return Err(EngineError::new(
            ErrorKind::Unsupported,
            "LOAD DATA would remove its files from S3, which Tamis never does; write LOAD DATA LOCAL to copy them",
        ));
    } else if !load.is_local {
        files.iter().try_for_each(|file| check_outside(context, file))?;
    }

    let source = Arc::new(to_load(&load.path, &files, &target.filled, &format));
    let rows = target.fill(context, Plan::table(source))?;
    let planned = adaptive::plan(context, rows, &[], Mode::Run).await?;
    target.write(context, planned).await.map_err(|failure| {
        let help = format!(
            "LOAD DATA takes files in the table's own format, {}; for CSV or JSON, write COPY {} FROM 'file.csv'",
            format.name(),
            load.table.table
        );
        failure.with_remedy(ErrorKind::Corrupt, &help)
    })?;

    for file in files.iter().filter(|_| !load.is_local) {
        let why = if file.is_unchanged() {
            std::fs::remove_file(&file.path).err().map(|cause| cause.to_string())
        } else {
            Some("it has changed since it was read".into())
        };
        if let Some(why) = why {
            context
                .recorder
                .warn(format!("{} was loaded, but not removed: {why}", file.shown.display()));
        }
    }
    Ok(())
}

/// A file, the files in a directory, or those of each match of a glob.
pub(crate) fn files(context: &QueryContext, written: &str) -> Result<Vec<FileMeta>> {
    let roots = &context.engine.roots;
    roots.admit_written(written)?;
    let directory::Listing { mut files, directories } = directory::expand_glob(written)?;
    files.retain(|file| {
        file.path.as_os_str() == written || !file.path.file_name().is_some_and(directory::is_hidden)
    });
    for path in directories {
        roots.admit(&path)?;
        let listing = directory::list(&path)?;
        if let Some(inner) = listing.directories.first() {
            return Err(EngineError::invalid(format!(
                "{} is a directory, and LOAD DATA reads none inside another; load each on its own",
                inner.display()
            )));
        }
        files.extend(listing.files);
    }
    files.iter().try_for_each(|file| roots.admit(&file.path))?;
    if files.is_empty() {
        Err(EngineError::new(ErrorKind::NotFound, format!("'{written}' has no files to load")))
    } else {
        Ok(files)
    }
}

/// Removing one of the warehouse's own files would damage a table, or its view.
fn check_outside(context: &QueryContext, file: &FileMeta) -> Result<()> {
    let real = file.path.canonicalize().map_err(Error::io("open", &file.path))?;
    if super::output_file::is_warehouses_own(context, &real)? {
        Err(EngineError::invalid(format!(
            "{} is the warehouse's own, so it cannot be moved; write LOAD DATA LOCAL to copy it",
            file.shown.display()
        )))
    } else {
        Ok(())
    }
}
