//! Files that are no table's: those of `FROM 'path'`, LOAD DATA and COPY.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, Field, Schema};
use tamis_catalog::PartitionChoice;
use tamis_catalog::{FileId, Partition, PartitionSizes};
use tamis_model::{Column, Format};
use tamis_sql::FileReference;
use tamis_storage::directory::expand_glob;
use tamis_storage::records::{FileFormat, FileOptions, Purpose, RecordFile};
use tamis_storage::{FileMeta, FileReader, FileSchema, ReadMetrics, WrittenBy};

use super::relation::BaseRelation;
use super::table_source::{SourceFile, TableSource};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::metrics::Warnings;
use crate::roots::Roots;

/// The schema, and each file's reader and rows.
type OpenedFiles = (Schema, Vec<(FileReader, u64)>);

/// Files that a statement names, as one partition of which nothing else is known.
#[derive(Debug)]
struct InPlaceFiles {
    files: Vec<SourceFile>,
    /// What was read to learn their columns.
    metrics: Arc<ReadMetrics>,
}

impl TableSource for InPlaceFiles {
    fn partition_count(&self) -> u64 {
        1
    }

    fn partitions(&self, _: &QueryContext, _: PartitionChoice) -> Result<Vec<Partition>> {
        let sizes = PartitionSizes {
            files: self.files.len() as u64,
            rows: self.files.iter().map(|file| file.rows).sum(),
            bytes: self.files.iter().map(|file| file.reader.meta().bytes).sum(),
            ..PartitionSizes::default()
        };
        Ok(vec![Partition { sizes, ..Partition::default() }])
    }

    fn files(
        &self,
        _: &QueryContext,
        _: &[&Partition],
        _: Option<&[FileId]>,
    ) -> Result<Vec<SourceFile>> {
        Ok(self.files.clone())
    }

    fn has_inferred_types(&self) -> bool {
        self.files.first().is_some_and(|file| file.reader.is_records())
    }

    fn take_metrics(&self) -> ReadMetrics {
        self.metrics.take()
    }
}

pub(crate) fn open(
    reference: &FileReference,
    roots: &Roots,
    zone: Tz,
    warnings: &Warnings,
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
        warnings,
    )
}

pub(crate) fn open_files(
    path: &str,
    metas: Vec<FileMeta>,
    options: &FileOptions,
    warnings: &Warnings,
) -> Result<BaseRelation> {
    let metrics = Arc::default();
    let (schema, files) = match options.format {
        FileFormat::Parquet => open_typed(metas, |file| FileReader::parquet(file, &metrics))?,
        FileFormat::Orc => open_typed(metas, |file| FileReader::orc(file, &metrics))?,
        _ => open_records(metas, options, &metrics, warnings)?,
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

    Ok(relation(path, (schema, files), metrics))
}

/// Files in a table's format, which must hold exactly `columns`. Their rows are not counted.
pub(crate) fn to_load(
    name: &str,
    metas: &[FileMeta],
    columns: &[Column],
    format: &Format,
) -> BaseRelation {
    let file_schema =
        Arc::new(FileSchema::new(columns.to_vec(), format.clone(), WrittenBy::OthersForLoading));
    let filled = metas.iter().filter(|meta| meta.bytes > 0);
    let files = filled.map(|meta| (FileReader::of_table(meta.clone(), &file_schema), 0));
    relation(name, (schema_of(columns), files.collect()), Arc::default())
}

/// CSV or JSON files that have been told where `columns` are.
pub(crate) fn records_to_load(
    name: &str,
    files: Vec<RecordFile>,
    columns: &[Column],
    metrics: Arc<ReadMetrics>,
) -> BaseRelation {
    let files = files.into_iter().map(|file| (file.rows, FileReader::records(file)));
    relation(
        name,
        (schema_of(columns), files.map(|(rows, reader)| (reader, rows)).collect()),
        metrics,
    )
}

fn schema_of(columns: &[Column]) -> Schema {
    let field = |column: &Column| Field::new(&column.name, column.column_type.arrow(), true);
    Schema::new(columns.iter().map(field).collect::<Vec<_>>())
}

fn relation(name: &str, (schema, files): OpenedFiles, metrics: Arc<ReadMetrics>) -> BaseRelation {
    let layout = Arc::default();
    let file = |(id, (reader, rows))| SourceFile {
        id,
        partition: 0,
        reader: Arc::new(reader),
        rows,
        layout: Arc::clone(&layout),
        bucket: None,
    };
    let files = (0..).zip(files).map(file).collect();
    BaseRelation::unpartitioned(name, Arc::new(schema), Arc::new(InPlaceFiles { files, metrics }))
}

/// The first file gives the columns.
fn open_typed(
    metas: Vec<FileMeta>,
    open: impl Fn(FileMeta) -> tamis_model::Result<(FileReader, Schema, u64)>,
) -> Result<OpenedFiles> {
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
    warnings: &Warnings,
) -> Result<OpenedFiles> {
    let mut columns = Vec::new();
    let mut files = Vec::new();
    for meta in metas {
        let shown = meta.shown.to_string();
        let file = RecordFile::infer_schema(meta, options, Purpose::Query, metrics)?;
        file.warnings.iter().for_each(|warning| warnings.add(format!("{shown}: {warning}")));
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
    relation: &BaseRelation,
    positions: &[usize],
) -> Option<BaseRelation> {
    let fields = relation.schema.fields().iter().enumerate().map(|(position, field)| {
        if positions.contains(&position) {
            Field::new(field.name(), DataType::Utf8View, true)
        } else {
            Field::clone(field)
        }
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    (relation.source.has_inferred_types() && schema != relation.schema)
        .then(|| BaseRelation::unpartitioned(&relation.name, schema, Arc::clone(&relation.source)))
}
