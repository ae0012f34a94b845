//! A Parquet file's footer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::ParquetStatisticsPolicy::SkipAll;
use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};
use tamis_model::{Error, Result, TIMESTAMP};

use crate::file::{DecodeError, OpenFile};
use crate::matching;

/// A file to read. The threads that share it read its footer once.
#[derive(Debug, Default)]
pub(crate) struct ParquetFile {
    footer: Mutex<Option<Arc<Footer>>>,
}

/// A parsed footer, and the Arrow types of the file's columns.
#[derive(Debug)]
pub(super) struct Footer {
    pub metadata: ParquetMetaData,
    /// The types to decode into: as near to ours as the reader gets without a conversion.
    pub fields: Fields,
    /// Those that have been decoded, by where each chunk's column index is.
    page_bounds: Mutex<HashMap<Option<i64>, Arc<PageBounds>>>,
}

/// The least and greatest value in each page of a chunk.
#[derive(Debug)]
pub(super) struct PageBounds {
    pub mins: ArrayRef,
    pub maxes: ArrayRef,
    pub has_values: BooleanBuffer,
}

impl ParquetFile {
    pub fn describe(&self, file: &OpenFile) -> Result<(Schema, u64)> {
        let footer = self.footer(file)?;
        let schema = matching::schema_of(&footer.fields);
        Ok((schema, footer.metadata.file_metadata().num_rows().unsigned_abs()))
    }

    pub(super) fn footer(&self, file: &OpenFile) -> Result<Arc<Footer>> {
        let mut known = self.footer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(footer) = &*known {
            return Ok(Arc::clone(footer));
        }
        let footer = file.decode(|| Footer::read(file))?;
        Ok(Arc::clone(known.insert(Arc::new(footer))))
    }

    /// Lets the footer go, so that a scan of many files does not hold them all.
    pub fn forget_footer(&self) {
        *self.footer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Footer {
    /// Those of the column index at `offset`. `decode` is called only the first time.
    pub fn page_bounds(
        &self,
        offset: Option<i64>,
        decode: impl FnOnce() -> Result<Option<PageBounds>, DecodeError>,
    ) -> Result<Option<Arc<PageBounds>>, DecodeError> {
        let known = || self.page_bounds.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bounds) = known().get(&offset) {
            return Ok(Some(Arc::clone(bounds)));
        }
        Ok(decode()?
            .map(Arc::new)
            .inspect(|bounds| drop(known().insert(offset, Arc::clone(bounds)))))
    }

    fn read(file: &OpenFile) -> Result<Self, DecodeError> {
        let not_parquet = "it does not end as a Parquet file does";
        let size = file.meta.bytes;
        let end = size.checked_sub(FOOTER_SIZE as u64).ok_or(not_parquet)?;
        let tail = FooterTail::try_from(&*file.read(end..size)?).map_err(|_| not_parquet)?;
        if tail.is_encrypted_footer() {
            return Err(Error::unsupported("encrypted Parquet is not supported").into());
        }
        let start = end.checked_sub(tail.metadata_length() as u64).ok_or(not_parquet)?;
        let unused = ParquetMetaDataOptions::new()
            .with_encoding_stats_policy(SkipAll)
            .with_size_stats_policy(SkipAll);
        let metadata = ParquetMetaDataReader::decode_metadata_with_options(
            &file.read(start..end)?,
            Some(&unused),
        )?;

        let parquet = metadata.file_metadata().schema_descr();
        let plain = parquet_to_arrow_schema(parquet, None)?;
        let has_int96 = |root: usize| {
            let mut leaves = parquet.columns().iter().enumerate();
            leaves.any(|(leaf, column)| {
                column.physical_type() == PhysicalType::INT96
                    && parquet.get_column_root_idx(leaf) == root
            })
        };
        let decoded = plain.fields().iter().enumerate().map(|(root, field)| {
            let data_type = match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                data_type
                    if (data_type.is_temporal() || data_type.is_nested()) && has_int96(root) =>
                {
                    in_micros(data_type)
                }
                other => other.clone(),
            };
            Field::new(field.name(), data_type, field.is_nullable())
        });
        let fields = decoded.collect();
        Ok(Self { metadata, fields, page_bounds: Mutex::default() })
    }
}

/// For INT96. Nanoseconds, the default, would wrap for the year 9999.
fn in_micros(data_type: &DataType) -> DataType {
    let inner = |field: &Arc<Field>| {
        Arc::new(Field::clone(field).with_data_type(in_micros(field.data_type())))
    };
    match data_type {
        DataType::Timestamp(_, None) => TIMESTAMP,
        DataType::List(item) => DataType::List(inner(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        other => other.clone(),
    }
}
