//! Writes one data file, shaped for the keyed read.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use tamis_model::key_filter::KeyRange;
use tamis_model::text::to_text;
use tamis_model::{Bounds, Error, ErrorKind, Layout, Result};

use super::packing::Packing;

/// A lookup fetches a page of every column for each key, so a sorted file wants small ones.
const SORTED_PAGE_ROWS: usize = 256;
/// An unsorted file is mostly read whole, and each page costs time to open.
const UNSORTED_PAGE_ROWS: usize = 8192;
/// A hit costs its row group's page indexes, so row groups are kept to few pages.
const PAGES_IN_ROW_GROUP: usize = 128;
const ROWS_IN_ROW_GROUP: std::ops::RangeInclusive<usize> = 1024..=131_072;
const BYTES_IN_ROW_GROUP: usize = 32 << 20;
/// Touching a column chunk costs its whole dictionary, so it may be about this many rows' worth.
const DICTIONARY_BYTES_PER_PAGE_ROW: usize = 32;

#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub layout: Arc<Layout>,
    /// `None` chooses by the layout.
    pub page_rows: Option<usize>,
}

/// A finished file, synced to disk.
pub struct Written {
    pub rows: u64,
    pub bytes: u64,
    pub pages: u64,
    pub bounds: Vec<Option<Bounds>>,
}

pub struct ParquetWriter {
    path: PathBuf,
    schema: SchemaRef,
    writer: ArrowWriter<File>,
}

impl ParquetWriter {
    /// Creates the file, read-only, and writes `first`, from which it chooses encodings.
    /// Rows must come in the layout's order.
    pub fn create(path: PathBuf, options: &WriteOptions, first: &RecordBatch) -> Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o444).open(&path);
        let file = file.map_err(Error::io("create", &path))?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties(options, first)?)
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(file, first.schema(), options);
        let mut writer = Self {
            writer: writer.map_err(|cause| failed(&path, cause))?,
            schema: first.schema(),
            path,
        };
        writer.write(first)?;
        Ok(writer)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch).map_err(|cause| failed(&self.path, cause))
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn finish(mut self) -> Result<Written> {
        let metadata = self.writer.finish().map_err(|cause| failed(&self.path, cause))?;
        self.writer.inner().sync_all().map_err(Error::io("sync", &self.path))?;
        let chunks = metadata.offset_index().into_iter().flatten().flatten();
        let positions = 0..self.schema.fields().len();
        Ok(Written {
            rows: metadata.file_metadata().num_rows().unsigned_abs(),
            bytes: self.bytes_written(),
            pages: chunks.map(|chunk| chunk.page_locations().len() as u64).sum(),
            bounds: positions.map(|at| bounds(&metadata, &self.schema, at)).collect(),
        })
    }
}

fn failed(path: &Path, cause: ParquetError) -> Error {
    Error::new(ErrorKind::Unavailable, format!("cannot write {}: {cause}", path.display()))
}

fn properties(options: &WriteOptions, sample: &RecordBatch) -> Result<WriterProperties> {
    let Layout { buckets, sorted_by } = &*options.layout;
    let by_layout = if sorted_by.is_empty() { UNSORTED_PAGE_ROWS } else { SORTED_PAGE_ROWS };
    let page_rows = options.page_rows.unwrap_or(by_layout);
    let group_rows = (page_rows * PAGES_IN_ROW_GROUP)
        .clamp(*ROWS_IN_ROW_GROUP.start(), *ROWS_IN_ROW_GROUP.end())
        .max(page_rows);
    let dictionary_bytes = page_rows.max(SORTED_PAGE_ROWS) * DICTIONARY_BYTES_PER_PAGE_ROW;
    let sorting = sorted_by.iter().map(|key| SortingColumn {
        column_idx: key.column as i32,
        descending: key.descending,
        nulls_first: !key.descending,
    });
    let mut properties = WriterProperties::builder()
        .set_created_by(concat!("tamis version ", env!("CARGO_PKG_VERSION")).into())
        .set_data_page_row_count_limit(page_rows)
        // The page limit is only checked between write batches.
        .set_write_batch_size(page_rows.min(1024))
        .set_max_row_group_row_count(Some(group_rows))
        .set_max_row_group_bytes(Some(BYTES_IN_ROW_GROUP))
        .set_dictionary_page_size_limit(dictionary_bytes)
        .set_sorting_columns(Some(sorting.collect()).filter(|_| !sorted_by.is_empty()));

    for (at, (field, values)) in sample.schema().fields().iter().zip(sample.columns()).enumerate() {
        let is_key = sorted_by.iter().any(|key| key.column == at)
            || buckets.as_ref().is_some_and(|spec| spec.columns.contains(&at));
        // In a sorted file, other columns' page bounds would be many and rule out little.
        let statistics = match is_key || sorted_by.is_empty() {
            true => EnabledStatistics::Page,
            false => EnabledStatistics::Chunk,
        };
        let path = ColumnPath::new(vec![field.name().clone()]);
        let packing = Packing::choose(values, dictionary_bytes)?;
        properties = properties
            .set_column_statistics_enabled(path.clone(), statistics)
            .set_column_dictionary_enabled(path.clone(), packing.dictionary)
            .set_column_encoding(path.clone(), packing.encoding)
            .set_column_compression(path, packing.codec);
    }
    Ok(properties.build())
}

/// A column's bounds over the whole file. They are unknown unless every row group gives its own.
fn bounds(metadata: &ParquetMetaData, schema: &Schema, position: usize) -> Option<Bounds> {
    let field = schema.field(position);
    if field.data_type().is_floating() || *field.data_type() == DataType::BinaryView {
        return None;
    }
    let parquet = metadata.file_metadata().schema_descr();
    let converter = StatisticsConverter::try_new(field.name(), schema, parquet).ok()?;
    let groups = metadata.row_groups();
    let ends = [converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?];
    let all_null = |group: usize| {
        let nulls = groups[group].column(position).statistics().and_then(|s| s.null_count_opt());
        nulls == Some(groups[group].num_rows().unsigned_abs())
    };
    let mut range = KeyRange::default();
    for end in &ends {
        if (0..groups.len()).any(|group| end.is_null(group) && !all_null(group)) {
            return None;
        }
        range.widen(end).ok()?;
    }
    let text = |end: Option<ArrayRef>| Some(to_text(&end?).ok()?.value(0).to_string());
    Some(Bounds { min: text(range.low)?, max: text(range.high)? })
}
