//! Writes one ORC file, shaped for the keyed read.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::compute::concat_batches;
use prost::Message;
use tamis_model::fail_point::step;
use tamis_model::{ColumnType, ColumnarCodec, Result, ScalarType, Table, Uri};

use super::MAGIC;
use super::compression::{CHUNK_BYTES, Compressor};
use super::proto::{
    Calendar, ColumnStatistics, Footer, Metadata, PostScript, Stream, StripeFooter,
    StripeInformation, StripeStatistics, TAMIS_WRITER, TIMES_IN_UTC, Type, TypeKind,
};
use super::statistics::Summary;
use super::write_stripe::StripeEncoder;
use crate::bounds::{KeyBounds, WrittenFile};
use crate::checksums::{ChecksummedFile, Finished, Piece};
use crate::{WriteOptions, batch_bytes, times};

/// A lookup decodes a row group of every column for each key, so a sorted file wants small ones.
const SORTED_STRIDE: usize = 1024;
const UNSORTED_STRIDE: usize = 10_000;
/// What a stripe's rows may take in memory, where they wait until it is full.
const STRIPE_BYTES: usize = 16 << 20;

/// An ORC file that is being written.
pub(crate) struct OrcWriter {
    uri: Uri,
    file: ChecksummedFile,
    compressor: Compressor,
    /// The type of a whole row.
    root: ColumnType,
    width: usize,
    /// By column number. `None` for one that is nested.
    scalars: Vec<Option<ScalarType>>,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    stripe_bytes: usize,
    footer: Footer,
    metadata: Metadata,
    summaries: Vec<Summary>,
    /// All that has been written, as it is to be checksummed.
    pieces: Vec<Piece>,
    bounds: KeyBounds,
}

impl OrcWriter {
    pub fn new(
        file: ChecksummedFile,
        uri: Uri,
        table: &Table,
        options: &WriteOptions,
    ) -> Result<Self> {
        let members =
            table.columns.iter().map(|column| (column.name.clone(), column.column_type.clone()));
        let root = ColumnType::Struct(members.collect());
        let (mut types, mut scalars) = (Vec::new(), Vec::new());
        list_types(&root, &mut types, &mut scalars);
        let by_layout =
            if table.layout.sorted_by.is_empty() { UNSORTED_STRIDE } else { SORTED_STRIDE };
        let calendar = if options.is_legacy { Calendar::Hybrid } else { Calendar::Proleptic };
        let compressor = Compressor::new(options.columnar_codec.unwrap_or(ColumnarCodec::Zlib));
        let mut writer = Self {
            compressor: compressor.map_err(uri.io_error("write"))?,
            uri,
            file,
            root,
            width: table.columns.len(),
            summaries: vec![Summary::default(); scalars.len()],
            scalars,
            waiting: Vec::new(),
            waiting_bytes: 0,
            stripe_bytes: options
                .memory
                .map_or(STRIPE_BYTES, |memory| STRIPE_BYTES.min(memory / 4)),
            footer: Footer {
                header_length: Some(MAGIC.len() as u64),
                types,
                number_of_rows: Some(0),
                row_index_stride: Some(options.page_rows.unwrap_or(by_layout) as u32),
                writer: Some(TAMIS_WRITER),
                calendar: Some(calendar.into()),
                software_version: Some(concat!("tamis ", env!("CARGO_PKG_VERSION")).into()),
                ..Footer::default()
            },
            metadata: Metadata::default(),
            pieces: Vec::new(),
            bounds: KeyBounds::of_all(table.columns.len()),
        };
        writer.put(MAGIC.as_bytes(), &[])?;
        Ok(writer)
    }

    pub fn bytes_written(&self) -> u64 {
        self.pieces.last().map_or(0, |piece| piece.end)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        step("write rows").map_err(self.uri.io_error("write"))?;
        self.bounds.add(|position| batch.column(position))?;
        let columns = batch.columns().iter().map(tamis_model::compact);
        let mut batch = RecordBatch::try_new(batch.schema(), columns.collect())?;
        if self.footer.calendar() == Calendar::Hybrid {
            batch = times::to_hybrid(&batch)?;
        }
        self.waiting_bytes += batch_bytes(&batch);
        self.waiting.extend((batch.num_rows() > 0).then_some(batch));
        if self.waiting_bytes >= self.stripe_bytes { self.write_stripe() } else { Ok(()) }
    }

    /// Writes a piece, whose chunks end at `chunk_ends`.
    fn put(&mut self, bytes: &[u8], chunk_ends: &[usize]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let start = self.bytes_written();
        let pages = chunk_ends.iter().map(|&end| (start + end as u64, 0));
        let pages = if chunk_ends.len() > 1 { pages.collect() } else { Vec::new() };
        let end = start + bytes.len() as u64;
        self.pieces.push(Piece { end, pages });
        self.file
            .write(bytes, chunk_ends.iter().map(|&end| start + end as u64).chain([end]))
            .map_err(self.uri.io_error("write"))
    }

    fn write_stripe(&mut self) -> Result<()> {
        let Some(schema) = self.waiting.first().map(RecordBatch::schema) else {
            return Ok(());
        };
        let rows = concat_batches(&schema, &std::mem::take(&mut self.waiting))?;
        self.waiting_bytes = 0;
        let (count, stride) = (rows.num_rows(), self.footer.row_index_stride() as usize);
        let groups: Vec<_> =
            (0..count).step_by(stride).map(|start| start..count.min(start + stride)).collect();
        let mut encoder = StripeEncoder::new(&mut self.compressor);
        encoder.column(&(Arc::new(StructArray::from(rows)) as ArrayRef), &self.root, &groups)?;
        let StripeEncoder { indexes, streams, encodings, summaries, .. } = encoder;

        let offset = self.bytes_written();
        let mut footer = StripeFooter {
            streams: Vec::new(),
            columns: encodings,
            writer_timezone: Some("GMT".into()),
        };
        for stream in indexes.iter().chain(&streams) {
            self.put(&stream.bytes, &stream.chunk_ends)?;
            footer.streams.push(Stream {
                kind: Some(stream.kind.into()),
                column: Some(stream.column as u32),
                length: Some(stream.bytes.len() as u64),
            });
        }
        let index_length = indexes.iter().map(|stream| stream.bytes.len() as u64).sum();
        let footer = self.compressed(&footer).map_err(self.uri.io_error("write"))?;
        self.footer.stripes.push(StripeInformation {
            offset: Some(offset),
            index_length: Some(index_length),
            data_length: Some(self.bytes_written() - offset - index_length),
            footer_length: Some(footer.len() as u64),
            number_of_rows: Some(count as u64),
        });
        self.footer.number_of_rows = Some(self.footer.number_of_rows() + count as u64);
        self.metadata.stripes.push(StripeStatistics { columns: self.statistics(&summaries) });
        self.summaries.iter_mut().zip(&summaries).for_each(|(whole, more)| whole.add(more));
        self.put(&footer, &[])
    }

    fn statistics(&self, summaries: &[Summary]) -> Vec<ColumnStatistics> {
        summaries
            .iter()
            .zip(&self.scalars)
            .map(|(summary, scalar)| summary.to_message(*scalar))
            .collect()
    }

    fn compressed(&mut self, message: &impl Message) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.compressor.append(&message.encode_to_vec(), &mut bytes).map(|_| bytes)
    }

    /// The stripes' statistics, the footer, the postscript and its length.
    fn tail(&mut self) -> io::Result<Vec<u8>> {
        let footer = Footer {
            content_length: Some(self.bytes_written()),
            statistics: self.statistics(&self.summaries),
            ..self.footer.clone()
        };
        let metadata = std::mem::take(&mut self.metadata);
        let (metadata, footer) = (self.compressed(&metadata)?, self.compressed(&footer)?);
        let script = PostScript {
            footer_length: Some(footer.len() as u64),
            compression: Some(self.compressor.kind().into()),
            compression_block_size: Some(CHUNK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(metadata.len() as u64),
            writer_version: Some(TIMES_IN_UTC),
            magic: Some(MAGIC.into()),
        };
        Ok([metadata, footer, script.encode_to_vec(), vec![script.encoded_len() as u8]].concat())
    }

    pub fn finish(mut self) -> Result<WrittenFile> {
        self.write_stripe()?;
        let tail = step("add checksums").and_then(|()| self.tail());
        let finished = tail.and_then(|tail| self.file.finish_pieces(&self.pieces, &tail));
        let Finished { root: checksums, bytes, upload } =
            finished.map_err(self.uri.io_error("write"))?;
        let bounds = self.bounds.finish(self.width);
        Ok(WrittenFile {
            rows: self.footer.number_of_rows(),
            bytes,
            pages: 0,
            bounds,
            checksums,
            upload,
        })
    }
}

/// Adds a type and then those inside it, and gives its number.
fn list_types(
    column_type: &ColumnType,
    types: &mut Vec<Type>,
    scalars: &mut Vec<Option<ScalarType>>,
) -> u32 {
    let number = types.len();
    types.push(Type::default());
    scalars.push(column_type.scalar());
    let mut inner = |inner: &ColumnType| list_types(inner, types, scalars);
    let nested =
        |kind: TypeKind, subtypes| Type { kind: Some(kind.into()), subtypes, ..Type::default() };
    let listed = match column_type {
        ColumnType::Scalar(scalar) => scalar_type(*scalar),
        ColumnType::Array(item) => nested(TypeKind::List, vec![inner(item)]),
        ColumnType::Map(key, value) => {
            nested(TypeKind::Map, vec![inner(&(*key).into()), inner(value)])
        }
        ColumnType::Struct(members) => Type {
            field_names: members.iter().map(|(name, _)| name.clone()).collect(),
            ..nested(TypeKind::Struct, members.iter().map(|(_, member)| inner(member)).collect())
        },
    };
    types[number] = listed;
    number as u32
}

fn scalar_type(scalar: ScalarType) -> Type {
    use ScalarType as T;
    let of = |kind: TypeKind| Type { kind: Some(kind.into()), ..Type::default() };
    match scalar {
        T::Boolean => of(TypeKind::Boolean),
        T::TinyInt => of(TypeKind::Byte),
        T::SmallInt => of(TypeKind::Short),
        T::Int => of(TypeKind::Int),
        T::BigInt => of(TypeKind::Long),
        T::Float => of(TypeKind::Float),
        T::Double => of(TypeKind::Double),
        T::Decimal(precision, scale) => Type {
            precision: Some(precision.into()),
            scale: Some(scale.into()),
            ..of(TypeKind::Decimal)
        },
        T::String => of(TypeKind::String),
        T::Varchar(length) => Type { maximum_length: Some(length.into()), ..of(TypeKind::Varchar) },
        T::Char(length) => Type { maximum_length: Some(length.into()), ..of(TypeKind::Char) },
        T::Binary => of(TypeKind::Binary),
        T::Date => of(TypeKind::Date),
        T::Timestamp | T::DateTime => of(TypeKind::Timestamp),
    }
}
