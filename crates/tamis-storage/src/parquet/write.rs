//! Writes one data file, shaped for the keyed read.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use tamis_model::fail_point::step;
use tamis_model::key_filter::KeyRange;
use tamis_model::zone::Tz;
use tamis_model::{
    Bounds, ColumnId, ColumnarCodec, Error, ErrorKind, Layout, Result, Table, Uri, nested_id,
};

use super::column_encoding::ColumnEncoding;
use super::legacy;
use super::sink::ParquetSink;
use crate::bounds::{WrittenFile, as_text, has_bounds};
use crate::checksums::{ChecksummedFile, Finished};
use crate::field_ids::with_id;
use crate::{WriteOptions, times};

/// A lookup fetches a page of every column for each key, so a sorted file wants small ones.
const SORTED_PAGE_ROWS: usize = 256;
/// An unsorted file is mostly read whole, and each page costs time to open.
const UNSORTED_PAGE_ROWS: usize = 8192;
/// A sorted file's wide column gets pages of fewer rows. The writer may let one reach twice this.
const WIDE_PAGE_BYTES: usize = 5 << 10;
/// Each match reads its row group's page indexes, so a row group is kept to few pages.
const PAGES_IN_ROW_GROUP: usize = 128;
const ROWS_IN_ROW_GROUP: std::ops::RangeInclusive<usize> = 1024..=131_072;
const BYTES_IN_ROW_GROUP: usize = 32 << 20;
/// What the parquet crate sets aside for each column of deltas, and what the allocator may round that to.
const DELTA_ENCODER_BYTES: usize = 2 << 20;
/// Any read of a column chunk reads its whole dictionary, so a dictionary's size is limited in
/// proportion to a page's rows.
const DICTIONARY_BYTES_PER_PAGE_ROW: usize = 32;

/// A Parquet file that is being written.
pub(crate) struct ParquetWriter {
    uri: Uri,
    schema: SchemaRef,
    writer: ArrowWriter<ParquetSink>,
    /// If it is in the legacy format, the zone whose clocks its times are readings of.
    legacy_zone: Option<Tz>,
}

impl ParquetWriter {
    /// Encodings are chosen from `sample`.
    pub fn new(
        file: ChecksummedFile,
        uri: Uri,
        table: &Table,
        options: &WriteOptions,
        sample: &RecordBatch,
    ) -> Result<Self> {
        let legacy_zone = options.is_legacy.then_some(options.zone.0);
        let stored = in_stored_types(sample, legacy_zone)?;
        let schema = stored.schema();
        // For nested columns, these types have the names that Hive expects inside them.
        let mut parquet = ArrowSchemaConverter::new()
            .with_coerce_types(true)
            .convert(&with_field_ids(&schema, table));
        if options.is_legacy {
            parquet = parquet.and_then(|parquet| legacy::with_decimals_as_bytes(&parquet));
        }
        let parquet = parquet.map_err(|cause| {
            Error::wrap(ErrorKind::Internal, "Parquet has no such columns", cause)
        })?;
        let options = ArrowWriterOptions::new()
            .with_properties(properties(&table.layout, options, &parquet, &stored)?)
            .with_parquet_schema(parquet)
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(ParquetSink::new(file), schema, options);
        Ok(Self {
            writer: writer.map_err(|cause| failed(&uri, cause))?,
            schema: sample.schema(),
            uri,
            legacy_zone,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        step("write rows").map_err(self.uri.io_error("write"))?;
        let stored = in_stored_types(batch, self.legacy_zone)?;
        self.writer.write(&stored).map_err(|cause| failed(&self.uri, cause))
    }

    pub fn bytes_written(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn finish(mut self) -> Result<WrittenFile> {
        self.writer.flush().map_err(|cause| failed(&self.uri, cause))?;
        self.writer.sync().map_err(self.uri.io_error("write"))?;
        self.writer.inner_mut().end_pages();
        let metadata = self.writer.finish().map_err(|cause| failed(&self.uri, cause))?;
        let footer = self.legacy_zone.map(|_| legacy::footer(&metadata));
        let footer = footer.transpose().map_err(|cause| failed(&self.uri, cause))?;
        let finished =
            step("add checksums").and_then(|()| self.writer.inner_mut().finish(&metadata, footer));
        let Finished { root: checksums, bytes, upload } =
            finished.map_err(self.uri.io_error("write"))?;
        let chunks = metadata.offset_index().into_iter().flatten().flatten();
        let positions = 0..self.schema.fields().len();
        let bounds = |position: usize| {
            let is_changed =
                self.legacy_zone.is_some() && self.schema.field(position).data_type().is_temporal();
            bounds(&metadata, &self.schema, position).filter(|_| !is_changed)
        };
        Ok(WrittenFile {
            rows: metadata.file_metadata().num_rows().unsigned_abs(),
            bytes,
            checksums,
            upload,
            pages: chunks.map(|chunk| chunk.page_locations().len() as u64).sum(),
            bounds: positions.map(bounds).collect(),
        })
    }
}

fn in_stored_types(batch: &RecordBatch, legacy_zone: Option<Tz>) -> Result<RecordBatch> {
    legacy_zone.map_or_else(|| Ok(batch.clone()), |zone| legacy::convert(batch, zone))
}

/// What tells Hive and Spark the calendar and the zone. Spark heeds its keys only beside a version of its own, and
/// with none it may refuse an old date.
fn time_metadata(options: &WriteOptions) -> Vec<KeyValue> {
    let zone = String::from(options.zone);
    let mut pairs = vec![
        (times::SPARK_VERSION, "3.1.0"),
        (times::HIVE_IS_PROLEPTIC, if options.is_legacy { "false" } else { "true" }),
    ];
    if options.is_legacy {
        pairs.extend([
            (times::SPARK_IS_HYBRID, ""),
            (times::SPARK_INT96_IS_HYBRID, ""),
            (times::SPARK_ZONE, &zone),
            (times::HIVE_ZONE, &zone),
            (times::HIVE_HAS_JAVA_OFFSETS, "true"),
        ]);
    }
    pairs.into_iter().map(|(key, value)| KeyValue::new(key.into(), value.to_string())).collect()
}

fn compression(codec: ColumnarCodec) -> Compression {
    match codec {
        ColumnarCodec::None => Compression::UNCOMPRESSED,
        ColumnarCodec::Zlib => Compression::GZIP(Default::default()),
        ColumnarCodec::Snappy => Compression::SNAPPY,
        ColumnarCodec::Lz4 => Compression::LZ4,
        ColumnarCodec::Zstd => Compression::ZSTD(Default::default()),
    }
}

/// Other engines can then follow a column through a rename. An export's columns have no ids, nor have those of a table
/// that another catalog defines.
fn with_field_ids(schema: &Schema, table: &Table) -> SchemaRef {
    let fields = schema.fields().iter().zip(&table.columns).map(|(field, column)| {
        if column.id > 0 && table.name.catalog().is_none() {
            numbered(field, column.id)
        } else {
            Field::clone(field)
        }
    });
    Schema::new(Vec::from_iter(fields)).into()
}

/// The same field, with ids for it and all its parts.
fn numbered(field: &Field, id: ColumnId) -> Field {
    let part = |inner: &Field, name: &str| numbered(inner, nested_id(id, name));
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(part(item, "element").into()),
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| part(member, member.name())).collect())
        }
        DataType::Map(entries, is_sorted) => {
            // Its entries have no id of their own.
            DataType::Map(with_id(numbered(entries, id), None::<ColumnId>).into(), *is_sorted)
        }
        scalar => scalar.clone(),
    };
    with_id(field.clone().with_data_type(data_type), Some(id))
}

fn failed(uri: &Uri, cause: ParquetError) -> Error {
    let cause = match cause {
        ParquetError::External(inner) => inner,
        other => other.into(),
    };
    Error::wrap(ErrorKind::Unavailable, format_args!("cannot write {uri}"), cause)
}

/// Parquet numbers the scalars inside nested columns too.
fn first_leaf(parquet: &SchemaDescriptor, position: usize) -> usize {
    (0..parquet.num_columns())
        .take_while(|&leaf| parquet.get_column_root_idx(leaf) < position)
        .count()
}

fn properties(
    layout: &Layout,
    options: &WriteOptions,
    parquet: &SchemaDescriptor,
    sample: &RecordBatch,
) -> Result<WriterProperties> {
    let sorted_by = &layout.sorted_by;
    let key_columns = layout.key_columns();
    let WriteOptions { page_rows, is_legacy, .. } = *options;
    let codec =
        options.columnar_codec.or(is_legacy.then_some(ColumnarCodec::Snappy)).map(compression);
    // Hive takes an INT96 for an instant only if the writer's name starts so.
    let writer = if is_legacy { "parquet-mr-tamis" } else { "tamis" };
    let by_layout = if sorted_by.is_empty() { UNSORTED_PAGE_ROWS } else { SORTED_PAGE_ROWS };
    let cuts_wide_pages = page_rows.is_none() && !sorted_by.is_empty();
    let page_rows = page_rows.unwrap_or(by_layout);
    let group_rows = (page_rows * PAGES_IN_ROW_GROUP)
        .clamp(*ROWS_IN_ROW_GROUP.start(), *ROWS_IN_ROW_GROUP.end())
        .max(page_rows);
    let dictionary_bytes = page_rows.max(SORTED_PAGE_ROWS) * DICTIONARY_BYTES_PER_PAGE_ROW;
    let memory = options.memory.unwrap_or(usize::MAX);
    let mut delta_encoders = memory / DELTA_ENCODER_BYTES;
    let sorting = sorted_by.iter().map(|key| SortingColumn {
        column_idx: first_leaf(parquet, key.column) as i32,
        descending: key.descending,
        nulls_first: !key.descending,
    });
    let mut properties = WriterProperties::builder()
        .set_created_by(format!("{writer} version {}", env!("CARGO_PKG_VERSION")))
        .set_key_value_metadata(Some(time_metadata(options)))
        .set_compression(codec.unwrap_or(Compression::LZ4_RAW))
        .set_data_page_row_count_limit(page_rows)
        // The page limit is only checked between write batches.
        .set_write_batch_size(page_rows.min(1024))
        .set_max_row_group_row_count(Some(group_rows))
        .set_max_row_group_bytes(Some(BYTES_IN_ROW_GROUP.min(memory / 2)))
        .set_dictionary_page_size_limit(dictionary_bytes)
        .set_sorting_columns(Some(sorting.collect()).filter(|_| !sorted_by.is_empty()));

    for (position, (field, values)) in
        sample.schema().fields().iter().zip(sample.columns()).enumerate()
    {
        if field.data_type().is_nested() {
            continue;
        }
        let is_key = key_columns.contains(&position);
        // In a sorted file, other columns' page bounds would be many and rule out little.
        let statistics = if is_key || sorted_by.is_empty() {
            EnabledStatistics::Page
        } else {
            EnabledStatistics::Chunk
        };
        let path = ColumnPath::new(vec![field.name().clone()]);
        let column_encoding = ColumnEncoding::choose(values, dictionary_bytes, delta_encoders > 0)?;
        delta_encoders -= usize::from(column_encoding.encoding == Encoding::DELTA_BINARY_PACKED);
        if cuts_wide_pages && !is_key && column_encoding.width * page_rows > 3 * WIDE_PAGE_BYTES {
            properties = properties.set_column_data_page_size_limit(path.clone(), WIDE_PAGE_BYTES);
        }
        properties = properties
            .set_column_statistics_enabled(path.clone(), statistics)
            .set_column_dictionary_enabled(path.clone(), column_encoding.dictionary)
            .set_column_encoding(
                path.clone(),
                if is_legacy { Encoding::PLAIN } else { column_encoding.encoding },
            )
            .set_column_compression(path, codec.unwrap_or(column_encoding.codec));
    }
    // The bytes of an INT96 are not in the order of its times.
    for leaf in parquet.columns().iter().filter(|leaf| legacy::is_int96(leaf.self_type())) {
        properties =
            properties.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
    }
    Ok(properties.build())
}

/// A column's bounds over the whole file. They are unknown unless every row group gives its own.
fn bounds(metadata: &ParquetMetaData, schema: &Schema, position: usize) -> Option<Bounds> {
    let field = schema.field(position);
    if !has_bounds(field.data_type()) {
        return None;
    }
    let parquet = metadata.file_metadata().schema_descr();
    let converter = StatisticsConverter::try_new(field.name(), schema, parquet).ok()?;
    let groups = metadata.row_groups();
    let ends = [converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?];
    let leaf = first_leaf(parquet, position);
    let all_null = |group: usize| {
        let nulls = groups[group].column(leaf).statistics().and_then(|s| s.null_count_opt());
        nulls == Some(groups[group].num_rows().unsigned_abs())
    };
    let mut range = KeyRange::default();
    for end in &ends {
        if (0..groups.len()).any(|group| end.is_null(group) && !all_null(group)) {
            return None;
        }
        range.widen(end).ok()?;
    }
    as_text(range)
}
