//! Files that are no table's: those of `FROM 'path'`, and of LOAD DATA.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use tamis_model::{Column, ErrorKind, Format, suggestion};
use tamis_sql::FileReference;
use tamis_storage::csv::{CsvFile, CsvOptions};
use tamis_storage::directory::{expand_glob, local_path};
use tamis_storage::{FileReader, Location, ReadCounts, Shape, WrittenBy};

use super::source::{Place, Source};
use crate::error::{Failure, Outcome};
use crate::exec::ScanFile;
use crate::job_log::Recorder;

const CSV_OPTIONS: [&str; 4] = ["separator", "header", "skip_lines", "null_text"];

/// The schema, and each file's reader and rows.
type Opened = (Schema, Vec<(FileReader, u64)>);

pub(super) fn open(reference: &FileReference, recorder: &Recorder) -> Outcome<Source> {
    let path = &reference.path;
    let unsupported =
        |what: &str| Failure::new(ErrorKind::Unsupported, format!("'{path}': {what}"));
    let locations = expand_glob(local_path(path)?)?.into_iter().map(Location::of);
    let locations = locations.collect::<Result<Vec<_>, _>>()?;
    let extension =
        |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let counts = Arc::default();
    let (schema, files) = match extension(&locations[0].path).as_str() {
        "parquet" | "orc" if !reference.options.is_empty() => {
            return Err(Failure::invalid(format!(
                "'{path}': a Parquet or ORC file takes no options"
            )));
        }
        "parquet" => open_typed(locations, |file| FileReader::parquet(file, &counts))?,
        "orc" => open_typed(locations, |file| FileReader::orc(file, &counts))?,
        "csv" | "tsv" | "txt" => open_csv(locations, &csv_options(reference)?, &counts, recorder)?,
        _ => return Err(unsupported("the name must end in .parquet, .orc, .csv, .tsv or .txt")),
    };
    let mut names = HashSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        let name = twice.name();
        return Err(Failure::invalid(format!("'{path}' has two columns named {name}; rename one")));
    }

    Ok(source(path, (schema, files), counts))
}

/// Files in a table's format, which must hold exactly `columns`. Their rows are not counted.
pub(crate) fn to_load(
    name: &str,
    locations: &[Location],
    columns: &[Column],
    format: &Format,
) -> Source {
    let field = |column: &Column| Field::new(&column.name, column.column_type.arrow(), true);
    let schema = Schema::new(columns.iter().map(field).collect::<Vec<_>>());
    let shape = Arc::new(Shape {
        columns: columns.to_vec(),
        format: format.clone(),
        writer: WrittenBy::OthersForLoading,
    });
    let filled = locations.iter().filter(|location| location.bytes > 0);
    let files = filled.map(|location| (FileReader::of_table(location.clone(), &shape), 0));
    source(name, (schema, files.collect()), Arc::default())
}

fn source(name: &str, (schema, files): Opened, counts: Arc<ReadCounts>) -> Source {
    let file = |(number, (reader, rows))| ScanFile {
        reader: Arc::new(reader),
        number,
        partition: 0,
        bucket: None,
        rows,
        candidates: Vec::new(),
    };
    Source {
        name: name.into(),
        stored: schema.fields().len(),
        schema: Arc::new(schema),
        place: Place::Files(files.into_iter().enumerate().map(file).collect(), counts),
    }
}

/// The first file gives the columns.
fn open_typed(
    locations: Vec<Location>,
    open: impl Fn(Location) -> tamis_model::Result<(FileReader, Schema, u64)>,
) -> Outcome<Opened> {
    let (mut first, mut files) = (None, Vec::new());
    for location in locations {
        let (file, schema, rows) = open(location)?;
        first.get_or_insert(schema);
        files.push((file, rows));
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
        files.push((FileReader::csv(file), rows));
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
    let is_csv = files.first()?.reader.is_csv();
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
