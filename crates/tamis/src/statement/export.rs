//! COPY ... TO, and INSERT OVERWRITE DIRECTORY. Each writes one file, in the query's order.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tamis_model::{Column, Error, Format, ScalarType, Table};
use tamis_sql::{Destination, Export, Name};
use tamis_storage::FileWriter;
use tamis_storage::directory::{self, local_path};
use tamis_storage::records::{FileFormat, FileOptions, Purpose, RecordWriter};

use super::outside::Outgoing;
use super::target::Target;
use crate::error::{Failure, Outcome};
use crate::plan::{self, Attribute, Binder, Context, Mode};

/// Hive's name for the one file of a directory, before any extension.
const FIRST_FILE: &str = "000000_0";

type Rows = BoxStream<'static, Outcome<RecordBatch>>;

pub(super) async fn run(context: &Arc<Context>, export: Export) -> Outcome<()> {
    let binder = Binder::of(context, &export.query)?;
    let rows = binder.plan(&export.query)?;
    let column = |output: &Attribute| {
        Column::new(output.name().into(), output.column_type().unwrap_or(ScalarType::String.into()))
    };
    let name = context.whole_name(&Name { database: None, table: "exported".into() });
    let mut table = Table::new(name, rows.columns.iter().map(column).collect());
    let mut path = Path::new(local_path(&export.path)?).to_path_buf();
    let mut records = None;
    match &export.to {
        Destination::Directory(format) => {
            table.format = format.clone();
            path.push(
                FIRST_FILE.to_string() + context.settings.write_options(&table)?.extension(format),
            );
        }
        Destination::File(given) => {
            match FileOptions::new(&path, given, Purpose::Export, context.zone)? {
                FileOptions { format: FileFormat::Parquet, .. } => {}
                FileOptions { format: FileFormat::Orc, .. } => table.format = Format::Orc,
                options => records = Some(RecordWriter::new(options)?),
            }
        }
    }
    if table.format == Format::Orc {
        return Err(
            Error::unsupported("Tamis reads ORC, but does not write it; export Parquet").into()
        );
    }
    // Hive's text has no names, so two columns may share one.
    let mut named = table.clone();
    if table.format.delimited().is_some() {
        named.columns.iter_mut().enumerate().for_each(|(at, own)| own.name = format!("_c{at}"));
    }
    named.validate()?;

    let rows = Target::new(named.clone(), Vec::new(), Vec::new())?.fill(context, rows)?;
    let outgoing = Outgoing::new(context, &path)?;
    let planned = plan::plan(context, rows, &binder.hints(), Mode::Run).await?;
    let (schema, recorder) = (named.stored_schema(), Arc::clone(&context.recorder));
    let rows = execute_stream(planned.plan, Arc::clone(&context.task))?.map(move |batch| {
        let batch = RecordBatch::try_new(Arc::clone(&schema), batch?.columns().to_vec())?;
        recorder.log().rows += batch.num_rows() as u64;
        Ok(batch)
    });
    match records {
        Some(writer) => {
            write_records(&writer, &named, rows.boxed(), &outgoing.draft(), &path).await?
        }
        None => write_table_file(context, &named, rows.boxed(), &outgoing.draft()).await?,
    }
    outgoing.publish(context)?;
    match (export.to, path.parent()) {
        (Destination::Directory(_), Some(directory)) => {
            clear_others(context, &outgoing, directory, &path)
        }
        _ => Ok(()),
    }
}

async fn write_records(
    writer: &RecordWriter,
    table: &Table,
    mut rows: Rows,
    draft: &Path,
    shown: &Path,
) -> Outcome<()> {
    let failed = |cause| Error::io("write", shown)(cause);
    let mut file = File::create_new(draft).map_err(failed)?;
    file.write_all(&writer.header(&table.schema())?).map_err(failed)?;
    while let Some(batch) = rows.try_next().await? {
        file.write_all(&writer.rows(&batch)?).map_err(failed)?;
    }
    Ok(file.sync_all().map_err(failed)?)
}

async fn write_table_file(
    context: &Context,
    table: &Table,
    mut rows: Rows,
    draft: &Path,
) -> Outcome<()> {
    let first = rows.try_next().await?.unwrap_or_else(|| RecordBatch::new_empty(table.schema()));
    let mut file =
        FileWriter::create(draft.into(), table, context.settings.write_options(table)?, &first)?;
    file.write(&first)?;
    while let Some(batch) = rows.try_next().await? {
        file.write(&batch)?;
    }
    file.finish()?;
    // A table's files are read-only, but this one is the user's.
    let mode = fs::metadata(draft).map_err(Error::io("open", draft))?.permissions().mode();
    Ok(fs::set_permissions(draft, fs::Permissions::from_mode(mode | 0o200))
        .map_err(Error::io("write", draft))?)
}

/// Hive empties the directory. Here only an earlier export of a directory leaves it.
fn clear_others(
    context: &Context,
    outgoing: &Outgoing,
    directory: &Path,
    new: &Path,
) -> Outcome<()> {
    let listing = directory::list(directory)?;
    let mut others = listing.directories;
    for path in listing.files.into_iter().map(|file| file.path).filter(|path| path != new) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match name.starts_with(FIRST_FILE) && outgoing.is_ours(&name) {
            true => {
                fs::remove_file(&path).map_err(Error::io("remove", &path)).map_err(Failure::from)?
            }
            false => others.push(path),
        }
    }
    if let Some(first) = others.first() {
        context.recorder.warn(format!(
            "{} also holds other files, such as {}, which are left there",
            directory.display(),
            first.display()
        ));
    }
    Ok(())
}
