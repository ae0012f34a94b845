//! LOAD DATA. Hive only moves the files. Here their rows are read, checked and bucketed.

use std::sync::Arc;

use tamis_model::ErrorKind;
use tamis_sql::Load;
use tamis_storage::directory::{self, ChangeDetector};
use tamis_storage::{FileMeta, store};

use crate::adaptive::{AdaptiveDriver, Mode};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::Plan;
use crate::source::in_place::to_load;
use crate::statement::write::partition_clause;
use crate::statement::write::target::WriteTarget;

pub(crate) async fn run(context: &Arc<QueryContext>, load: Load) -> Result<()> {
    let table = context.names.table(&load.table)?.table;
    let format = table.format.clone();
    let static_partition = partition_clause::static_partition(context, &table, &load.partition)?;
    let mut target = WriteTarget::new(table, static_partition, Vec::new())?;
    target.overwrite = load.overwrite;
    let files = files(context, &load.path)?;
    if !load.is_local && store::of(&files[0].uri).is_remote() {
        return Err(EngineError::new(
            ErrorKind::Unsupported,
            "LOAD DATA would remove its files from S3, which Tamis never does; write LOAD DATA LOCAL to copy them",
        ));
    } else if !load.is_local {
        files.iter().try_for_each(|file| check_outside(context, file))?;
    }

    let source = Arc::new(to_load(&load.path, &files, &target.filled, &format));
    let rows = target.fill(context, Plan::table(source))?;
    let planned = AdaptiveDriver::new(context, Mode::Run).run_early_phases(rows, &[]).await?;
    target.write(context, planned).await.map_err(|failure| {
        let help = format!(
            "LOAD DATA takes files in the table's own format, {}; for CSV or JSON, write COPY {} FROM 'file.csv'",
            format.name(),
            load.table.table
        );
        failure.with_remedy(ErrorKind::Corrupt, &help)
    })?;

    for file in files.iter().filter(|_| !load.is_local) {
        let why = if ChangeDetector::default().is_unchanged(file)? {
            store::remove(std::slice::from_ref(&file.uri)).err().map(|cause| cause.to_string())
        } else {
            Some("it has changed since it was read".into())
        };
        if let Some(why) = why {
            context.recorder.warn(format!("{} was loaded, but not removed: {why}", file.shown));
        }
    }
    Ok(())
}

/// A file, the files in a directory, or those of each match of a glob.
pub(crate) fn files(context: &QueryContext, written: &str) -> Result<Vec<FileMeta>> {
    let roots = &context.engine.roots;
    let pattern = roots.parse(written)?;
    let store::Listing { mut files, directories } = directory::expand_glob(&pattern)?;
    files.retain(|file| file.uri == pattern || !store::is_hidden(&file.uri));
    for path in directories {
        roots.admit(&path)?;
        let listing = directory::list(&path)?;
        if let Some(inner) = listing.directories.first() {
            return Err(EngineError::invalid(format!(
                "{} is a directory, and LOAD DATA reads none inside another; load each on its own",
                inner
            )));
        }
        files.extend(listing.files);
    }
    files.iter().try_for_each(|file| roots.admit(&file.uri))?;
    if files.is_empty() {
        Err(EngineError::new(ErrorKind::NotFound, format!("'{written}' has no files to load")))
    } else {
        Ok(files)
    }
}

/// Removing one of the warehouse's own files would damage a table, or its view.
fn check_outside(context: &QueryContext, file: &FileMeta) -> Result<()> {
    let real = file.uri.path().canonicalize().map_err(file.uri.io_error("open"))?;
    if super::output_file::belongs_to_warehouse(context, &real)? {
        Err(EngineError::invalid(format!(
            "{} is the warehouse's own, so it cannot be moved; write LOAD DATA LOCAL to copy it",
            file.shown
        )))
    } else {
        Ok(())
    }
}
