//! Reads ORC files. Their stripes are skipped by their bounds, and divided among threads.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Date32Array, Int64Array, RecordBatch, StringViewArray,
};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Decimal128Type, Field, Fields, Schema, TimestampMicrosecondType};
use bytes::Bytes;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::statistics::TypeStatistics;
use orc_rust::stripe::StripeMetadata;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};
use tamis_model::Result;

use crate::file::{DecodeError, OpenFile};
use crate::matching::{self, FileColumn, MatchedRequest};
use crate::request::chain;
use crate::{BATCH_ROWS, BatchIterator, FileSchema, ReadRequest, Split};

/// The ORC library's reader, before it has been told what to read.
type Builder = ArrowReaderBuilder<OrcBytes>;

/// Lets the ORC library read a file through our store.
struct OrcBytes(Arc<OpenFile>);

impl ChunkReader for OrcBytes {
    type T = Cursor<Bytes>;

    fn len(&self) -> u64 {
        self.0.meta.bytes
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.0.read(start..self.len()).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.0.read(start..start.saturating_add(length))
    }
}

fn open(file: &Arc<OpenFile>) -> Result<Builder, DecodeError> {
    if *file.read(0..file.meta.bytes.min(3))? != *b"ORC" {
        return Err("it does not begin as an ORC file does".into());
    }
    let builder = Builder::try_new(OrcBytes(Arc::clone(file)))?;
    Ok(builder.with_timestamp_precision(TimestampPrecision::Microsecond))
}

pub(crate) fn describe(file: &Arc<OpenFile>) -> Result<(Schema, u64)> {
    file.decode(|| {
        let builder = open(file)?;
        Ok((
            matching::schema_of(builder.schema().fields()),
            builder.file_metadata().number_of_rows(),
        ))
    })
}

pub(crate) fn read(
    file: Arc<OpenFile>,
    split: Split,
    file_schema: Option<&FileSchema>,
    whole: ReadRequest,
) -> Result<BatchIterator> {
    let (reader, builder) = file.decode(|| {
        let builder = open(&file)?;
        let fields = builder.schema().fields().clone();
        let matched = matching::match_columns(&file, &fields, file_schema, &whole)?;
        let children = builder.file_metadata().root_data_type().children().iter();
        let ids = children.map(|child| child.data_type().column_index()).collect();
        Ok((Arc::new(StripeReader { file: Arc::clone(&file), fields, ids, matched }), builder))
    })?;
    let served = reader.matched.request.columns.clone();
    let stripes = builder.file_metadata().stripe_metadatas().to_vec();
    let mut first = Some(builder);
    let batches = split.chunks(stripes.len()).map(move |index| {
        let stripe = &stripes[index];
        file.metrics.rows_settled.fetch_add(stripe.number_of_rows(), Relaxed);
        file.decode(|| {
            if reader.may_match(stripe)? {
                reader.read(first.take().map_or_else(|| open(&file), Ok)?, stripe)
            } else {
                Ok(Box::new(std::iter::empty()))
            }
        })
    });
    Ok(matching::complete(chain(batches), served, whole))
}

/// Reads the wanted columns of an ORC file, a stripe at a time.
struct StripeReader {
    file: Arc<OpenFile>,
    fields: Fields,
    /// ORC's number for each of `fields`, which counts nested columns too.
    ids: Vec<usize>,
    matched: MatchedRequest,
}

impl StripeReader {
    fn may_match(&self, stripe: &StripeMetadata) -> Result<bool, DecodeError> {
        let MatchedRequest { columns, request } = &self.matched;
        for (position, candidates) in &request.candidates {
            let wanted = request.schema.field(*position).data_type();
            if let Some(ends) = self.bounds(stripe, &columns[position]) {
                let ends = cast(&ends, wanted)?;
                if !candidates.overlap(&ends.slice(0, 1), &ends.slice(1, 1))?.value(0) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The least and greatest value. Writers too old to name their columns got those of text wrong.
    fn bounds(&self, stripe: &StripeMetadata, column: &FileColumn) -> Option<ArrayRef> {
        let is_believed = !column.is_trimmed() && !matching::is_nameless(&self.fields);
        Some(match stripe.column_statistics().get(self.ids[column.root])?.type_statistics()? {
            TypeStatistics::Integer { min, max, .. } => {
                Arc::new(Int64Array::from(vec![*min, *max]))
            }
            TypeStatistics::Date { min, max } => Arc::new(Date32Array::from(vec![*min, *max])),
            TypeStatistics::String {
                lower_bound,
                upper_bound,
                is_exact_min: true,
                is_exact_max: true,
                ..
            } if is_believed => {
                Arc::new(StringViewArray::from_iter_values([lower_bound, upper_bound]))
            }
            _ => return None,
        })
    }

    fn read(
        self: &Arc<Self>,
        builder: Builder,
        stripe: &StripeMetadata,
    ) -> Result<BatchIterator, DecodeError> {
        let MatchedRequest { columns, request } = &self.matched;
        let mut roots: Vec<_> = columns.values().map(|column| column.root).collect();
        roots.sort_unstable();
        let rows = usize::try_from(stripe.number_of_rows())?;
        if roots.is_empty() {
            let request = request.clone();
            let starts = (0..rows).step_by(BATCH_ROWS);
            return Ok(Box::new(
                starts.map(move |position| request.batch(vec![], BATCH_ROWS.min(rows - position))),
            ));
        }
        // As microseconds, a finer timestamp would be an error. As a decimal it can be cut.
        let decoded = roots.iter().map(|&root| match self.fields[root].data_type() {
            DataType::Timestamp(_, None) => Field::new("", DataType::Decimal128(38, 9), true),
            _ => Field::clone(&self.fields[root]),
        });
        let ids = roots.iter().map(|&root| self.ids[root]);
        let mask = ProjectionMask::roots(builder.file_metadata().root_data_type(), ids);
        let start = usize::try_from(stripe.offset())?;
        let mut batches = builder
            .with_projection(mask)
            .with_schema(Arc::new(Schema::new(decoded.collect::<Vec<_>>())))
            .with_file_byte_range(start..start + 1)
            .with_batch_size(BATCH_ROWS)
            .build();
        let reader = Arc::clone(self);
        Ok(Box::new(std::iter::from_fn(move || {
            let next = || match batches.next().transpose()? {
                Some(batch) => Ok(Some(reader.narrow(&roots, &batch)?)),
                None => Ok(None),
            };
            reader.file.decode(next).transpose()
        })))
    }

    fn narrow(&self, roots: &[usize], batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays: BTreeMap<_, _> = roots.iter().zip(batch.columns()).collect();
        self.matched.request.narrow(batch.num_rows(), |position, kept| {
            let column = &self.matched.columns[&position];
            let mut array = Arc::clone(arrays[&column.root]);
            if let Some(kept) = kept {
                array = filter(&array, &BooleanArray::new(kept.clone(), None))?;
            }
            if let DataType::Timestamp(_, None) = self.fields[column.root].data_type() {
                let nanos = array.as_primitive::<Decimal128Type>();
                array = Arc::new(
                    nanos.unary::<_, TimestampMicrosecondType>(|v| v.div_euclid(1000) as i64),
                );
            }
            column.convert(array)
        })
    }
}
