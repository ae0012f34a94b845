//! `FROM 'path'`: learns the columns of files that are read in place.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use tamis_model::{ErrorKind, suggestion};
use tamis_sql::FileReference;
use tamis_storage::csv::{CsvFile, CsvOptions};
use tamis_storage::parquet::ParquetFile;
use tamis_storage::{Location, ReadCounts, expand_glob};

use super::source::{Place, Source};
use crate::error::{Failure, Outcome};
use crate::exec::{FileFormat, ScanFile};
use crate::job_log::Recorder;

const CSV_OPTIONS: [&str; 4] = ["separator", "header", "skip_lines", "null_text"];

/// The schema, and each file's reader and rows.
type Opened = (Schema, Vec<(FileFormat, u64)>);

pub(super) fn open(reference: &FileReference, recorder: &Recorder) -> Outcome<Source> {
    let path = &reference.path;
    let unsupported =
        |what: &str| Failure::new(ErrorKind::Unsupported, format!("'{path}': {what}"));
    if path.contains("://") {
        return Err(unsupported("only files on this machine can be read"));
    }
    let locations = expand_glob(path)?;
    let sizes: Vec<_> = locations.iter().map(|location| location.bytes).collect();
    let extension =
        |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let counts = Arc::default();
    let (schema, files) = match extension(&locations[0].path).as_str() {
        "parquet" if reference.options.is_empty() => open_parquet(locations, &counts)?,
        "parquet" => {
            return Err(Failure::invalid(format!("'{path}': a Parquet file takes no options")));
        }
        "csv" | "tsv" | "txt" => open_csv(locations, &csv_options(reference)?, &counts, recorder)?,
        _ => return Err(unsupported("the name must end in .parquet, .csv, .tsv or .txt")),
    };
    let mut names = HashSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        let name = twice.name();
        return Err(Failure::invalid(format!("'{path}' has two columns named {name}; rename one")));
    }

    let files =
        files.into_iter().zip(sizes).enumerate().map(|(number, ((format, rows), bytes))| {
            ScanFile {
                format,
                number,
                partition: 0,
                bucket: None,
                rows,
                bytes,
                candidates: Vec::new(),
            }
        });
    Ok(Source {
        name: path.clone(),
        stored: schema.fields().len(),
        schema: Arc::new(schema),
        place: Place::Files(files.collect(), counts),
    })
}

/// The first file gives the columns.
fn open_parquet(locations: Vec<Location>, counts: &Arc<ReadCounts>) -> Outcome<Opened> {
    let (mut first, mut files) = (None, Vec::new());
    for location in locations {
        let file = ParquetFile::in_place(location);
        let (schema, rows) = file.describe(counts)?;
        first.get_or_insert(schema);
        files.push((FileFormat::Parquet(Arc::new(file)), rows));
    }
    Ok((first.unwrap_or_else(Schema::empty), files))
}

fn open_csv(
    locations: Vec<Location>,
    options: &CsvOptions,
    counts: &Arc<ReadCounts>,
    recorder: &Recorder,
) -> Outcome<Opened> {
    let (mut columns, mut files) = (Vec::new(), Vec::new());
    for location in locations {
        let shown = location.shown.display().to_string();
        let file = CsvFile::survey(location, options, counts)?;
        file.warnings.iter().for_each(|warning| recorder.warn(format!("{shown}: {warning}")));
        if files.is_empty() {
            columns = file.names.iter().cloned().zip(file.kinds.iter().copied()).collect();
        }
        for (name, kind) in &mut columns {
            let at = file.names.iter().position(|own| own == name);
            let at = at.ok_or_else(|| {
                Failure::invalid(format!(
                    "{shown} has no column {name}; files read together need the same columns"
                ))
            })?;
            *kind = kind.merge(file.kinds[at]);
        }
        let rows = file.rows;
        files.push((FileFormat::Csv(Arc::new(file)), rows));
    }
    let fields =
        columns.into_iter().map(|(name, kind)| Field::new(name, kind.column_type().arrow(), true));
    Ok((Schema::new(fields.collect::<Vec<_>>()), files))
}

fn csv_options(reference: &FileReference) -> Outcome<CsvOptions> {
    let mut options = CsvOptions::default();
    for (name, value) in &reference.options {
        let refuse = |wanted| {
            Failure::invalid(format!(
                "'{}': {name} must be {wanted}, not '{value}'",
                reference.path
            ))
        };
        match (name.as_str(), value.as_bytes()) {
            ("separator", &[byte]) if !b"\"\r\n".contains(&byte) => options.separator = Some(byte),
            ("separator", _) => return Err(refuse("one ASCII character")),
            ("header", _) => {
                options.no_header = !value.parse::<bool>().map_err(|_| refuse("true or false"))?
            }
            ("skip_lines", _) => {
                options.skip_lines = Some(value.parse().map_err(|_| refuse("a whole number"))?)
            }
            ("null_text", _) => options.null_text = Some(value.clone()),
            _ => {
                let (near, all) = (suggestion(name, CSV_OPTIONS), CSV_OPTIONS.join(", "));
                return Err(Failure::invalid(format!(
                    "{name} is not one of the file options {all}{near}"
                )));
            }
        }
    }
    Ok(options)
}

/// The same CSV files with some columns left as the text that they hold.
pub(super) fn with_text_columns(source: &Source, positions: &[usize]) -> Option<Source> {
    let Place::Files(files, counts) = &source.place else {
        return None;
    };
    let is_csv = matches!(files.first()?.format, FileFormat::Csv(_));
    let fields = source.schema.fields().iter().enumerate().map(|(at, field)| {
        match positions.contains(&at) {
            true => Field::new(field.name(), DataType::Utf8View, true),
            false => Field::clone(field),
        }
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    (is_csv && schema != source.schema).then(|| Source {
        name: source.name.clone(),
        schema,
        stored: source.stored,
        place: Place::Files(files.clone(), Arc::clone(counts)),
    })
}
