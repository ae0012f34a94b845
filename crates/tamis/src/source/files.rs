//! Files that are no table's: those of `FROM 'path'`, LOAD DATA and COPY.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, Schema};
use tamis_model::{Column, Format};
use tamis_sql::FileReference;
use tamis_storage::directory::expand_glob;
use tamis_storage::records::{FileFormat, FileOptions, Purpose, RecordFile};
use tamis_storage::{FileMeta, FileReader, FileSchema, ReadMetrics, WrittenBy};

use super::relation::{BaseRelation, RelationFiles};
use crate::error::{EngineError, Result};
use crate::exec::ScanFile;
use crate::metrics::JobRecorder;
use crate::roots::Roots;

/// The schema, and each file's reader and rows.
type Opened = (Schema, Vec<(FileReader, u64)>);

pub(crate) fn open(
    reference: &FileReference,
    roots: &Roots,
    zone: Tz,
    recorder: &JobRecorder,
) -> Result<BaseRelation> {
    let path = &reference.path;
    let found = expand_glob(&roots.parse(path)?)?;
    found.files.iter().try_for_each(|file| roots.admit(&file.uri))?;
    if let Some(directory) = found.directories.first() {
        return Err(EngineError::invalid(format!(
            "{directory} is a directory, not a regular file; name its files, as in '{directory}/*.parquet'"
        )));
    }
    let metas = found.files;
    let options = FileOptions::new(metas[0].uri.path(), &reference.options, Purpose::Query, zone);
    open_files(
        path,
        metas,
        &options.map_err(|error| error.within(format_args!("'{path}'")))?,
        recorder,
    )
}

pub(crate) fn open_files(
    path: &str,
    metas: Vec<FileMeta>,
    options: &FileOptions,
    recorder: &JobRecorder,
) -> Result<BaseRelation> {
    let metrics = Arc::default();
    let (schema, files) = match options.format {
        FileFormat::Parquet => open_typed(metas, |file| FileReader::parquet(file, &metrics))?,
        FileFormat::Orc => open_typed(metas, |file| FileReader::orc(file, &metrics))?,
        _ => open_records(metas, options, &metrics, recorder)?,
    };
    if schema.fields().is_empty() {
        return Err(EngineError::invalid(format!("'{path}' has no rows, and so no columns")));
    }
    let mut names = HashSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        let name = twice.name();
        return Err(EngineError::invalid(format!(
            "'{path}' has two columns named {name}; rename one"
        )));
    }

    Ok(source(path, (schema, files), metrics))
}

/// Files in a table's format, which must hold exactly `columns`. Their rows are not counted.
pub(crate) fn to_load(
    name: &str,
    metas: &[FileMeta],
    columns: &[Column],
    format: &Format,
) -> BaseRelation {
    let file_schema = Arc::new(FileSchema {
        columns: columns.to_vec(),
        format: format.clone(),
        writer: WrittenBy::OthersForLoading,
    });
    let filled = metas.iter().filter(|meta| meta.bytes > 0);
    let files = filled.map(|meta| (FileReader::of_table(meta.clone(), &file_schema), 0));
    source(name, (schema_of(columns), files.collect()), Arc::default())
}

/// Surveyed files that have been told where `columns` are.
pub(crate) fn records_to_load(
    name: &str,
    files: Vec<RecordFile>,
    columns: &[Column],
    metrics: Arc<ReadMetrics>,
) -> BaseRelation {
    let files = files.into_iter().map(|file| (file.rows, FileReader::records(file)));
    source(
        name,
        (schema_of(columns), files.map(|(rows, reader)| (reader, rows)).collect()),
        metrics,
    )
}

fn schema_of(columns: &[Column]) -> Schema {
    let field = |column: &Column| Field::new(&column.name, column.column_type.arrow(), true);
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}

fn source(name: &str, (schema, files): Opened, metrics: Arc<ReadMetrics>) -> BaseRelation {
    let file = |(number, (reader, rows))| ScanFile::new(Arc::new(reader), number, rows);
    let files = files.into_iter().enumerate().map(file).collect();
    BaseRelation::files(name, Arc::new(schema), RelationFiles::Files(files, metrics))
}

/// The first file gives the columns.
fn open_typed(
    metas: Vec<FileMeta>,
    open: impl Fn(FileMeta) -> tamis_model::Result<(FileReader, Schema, u64)>,
) -> Result<Opened> {
    let mut first = None;
    let mut files = Vec::new();
    for meta in metas {
        let (file, schema, rows) = open(meta)?;
        first.get_or_insert(schema);
        files.push((file, rows));
    }
    Ok((first.unwrap_or_else(Schema::empty), files))
}

fn open_records(
    metas: Vec<FileMeta>,
    options: &FileOptions,
    metrics: &Arc<ReadMetrics>,
    recorder: &JobRecorder,
) -> Result<Opened> {
    let mut columns = Vec::new();
    let mut files = Vec::new();
    for meta in metas {
        let shown = meta.shown.to_string();
        let file = RecordFile::infer_schema(meta, options, Purpose::Query, metrics)?;
        file.warnings.iter().for_each(|warning| recorder.warn(format!("{shown}: {warning}")));
        if files.is_empty() {
            columns = file.names.iter().cloned().zip(file.kinds.iter().copied()).collect();
        }
        // An object may leave out a name whose value is NULL.
        let is_json = options.format == FileFormat::Json;
        for name in file.names.iter().filter(|_| is_json) {
            if columns.iter().all(|(known, _)| known != name) {
                columns.push((name.clone(), Default::default()));
            }
        }
        for (name, kind) in &mut columns {
            let position = file.names.iter().position(|known| known == name);
            if position.is_none() && is_json {
                continue;
            }
            let position = position.ok_or_else(|| {
                EngineError::invalid(format!(
                    "{shown} has no column {name}; files read together need the same columns"
                ))
            })?;
            *kind = kind.merge(file.kinds[position]);
        }
        let rows = file.rows;
        files.push((FileReader::records(file), rows));
    }
    let fields =
        columns.into_iter().map(|(name, kind)| Field::new(name, kind.column_type().arrow(), true));
    Ok((Schema::new(fields.collect::<Vec<_>>()), files))
}

/// The same CSV or JSON files with some columns left as the text that they hold.
pub(crate) fn with_text_columns(
    source: &BaseRelation,
    positions: &[usize],
) -> Option<BaseRelation> {
    let RelationFiles::Files(files, metrics) = &source.place else {
        return None;
    };
    let is_records = files.first()?.reader.is_records();
    let fields = source.schema.fields().iter().enumerate().map(|(position, field)| {
        if positions.contains(&position) {
            Field::new(field.name(), DataType::Utf8View, true)
        } else {
            Field::clone(field)
        }
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let place = RelationFiles::Files(files.clone(), Arc::clone(metrics));
    (is_records && schema != source.schema)
        .then(|| BaseRelation::files(&source.name, schema, place))
}
