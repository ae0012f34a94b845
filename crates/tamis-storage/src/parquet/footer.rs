//! A Parquet file's footer, and how its columns answer to a table's.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{DataType, Field, Fields, Schema};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use tamis_model::{ColumnType, Error, Result, TIMESTAMP};

use super::{Fault, naming};
use crate::file::CountedFile;
use crate::{Location, ReadCounts};

/// A file to read. The threads that share it read its footer once.
#[derive(Debug)]
pub struct ParquetFile {
    pub(super) location: Location,
    /// A table's own files match its columns by position, and other files by name.
    by_name: bool,
    footer: Mutex<Option<Arc<Footer>>>,
}

#[derive(Debug)]
pub(super) struct Footer {
    pub metadata: ParquetMetaData,
    /// The types to decode into: as near to ours as the reader gets without a conversion.
    pub fields: Fields,
}

impl ParquetFile {
    /// A file that Tamis wrote for a table.
    pub fn managed(location: Location) -> Self {
        Self { location, by_name: false, footer: Mutex::new(None) }
    }

    /// Anybody's file.
    pub fn in_place(location: Location) -> Self {
        Self { by_name: true, ..Self::managed(location) }
    }

    /// The file's columns, in lower case and in our types, and its count of rows.
    pub fn describe(&self, counts: &Arc<ReadCounts>) -> Result<(Schema, u64)> {
        let footer = self.footer(&CountedFile::open(&self.location, counts)?)?;
        let ours = |field: &Arc<Field>| {
            let known = ColumnType::holding(field.data_type());
            let data_type = known.map_or_else(|| field.data_type().clone(), ColumnType::arrow);
            Field::new(field.name().to_lowercase(), data_type, true)
        };
        let schema = Schema::new(footer.fields.iter().map(ours).collect::<Vec<_>>());
        Ok((schema, footer.metadata.file_metadata().num_rows().unsigned_abs()))
    }

    pub(super) fn footer(&self, file: &CountedFile) -> Result<Arc<Footer>> {
        let mut known = self.footer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(footer) = &*known {
            return Ok(Arc::clone(footer));
        }
        let footer = naming(&self.location, || Footer::read(file))?;
        Ok(Arc::clone(known.insert(Arc::new(footer))))
    }

    /// Lets the footer go, so that a scan of many files does not hold them all.
    pub(super) fn forget_footer(&self) {
        *self.footer.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Which of the file's columns is the one at `position` in `schema`.
    pub(super) fn find(&self, footer: &Footer, schema: &Schema, position: usize) -> Result<usize> {
        let name = schema.field(position).name();
        let found = match self.by_name {
            true => footer.fields.iter().position(|field| field.name().to_lowercase() == *name),
            false => (position < footer.fields.len()).then_some(position),
        };
        found.ok_or_else(|| {
            Error::invalid(format!(
                "it has no column {name}; files read together need the same columns"
            ))
        })
    }
}

impl Footer {
    fn read(file: &CountedFile) -> Result<Self, Fault> {
        let not_parquet = "it does not end as a Parquet file does";
        let size = file.location.bytes;
        let end = size.checked_sub(FOOTER_SIZE as u64).ok_or(not_parquet)?;
        let tail = FooterTail::try_from(&*file.read(end..size)?).map_err(|_| not_parquet)?;
        if tail.is_encrypted_footer() {
            return Err(Error::unsupported("encrypted Parquet is not supported").into());
        }
        let start = end.checked_sub(tail.metadata_length() as u64).ok_or(not_parquet)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&file.read(start..end)?)?;

        let parquet = metadata.file_metadata().schema_descr();
        let plain = parquet_to_arrow_schema(parquet, None)?;
        let stored = parquet.root_schema().get_fields();
        let decoded = plain.fields().iter().zip(stored).map(|(field, stored)| {
            let is_int96 =
                stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96;
            let data_type = match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                // Nanoseconds, the default, would wrap for the year 9999.
                DataType::Timestamp(..) if is_int96 => TIMESTAMP,
                other => other.clone(),
            };
            Field::new(field.name(), data_type, field.is_nullable())
        });
        let fields = decoded.collect();
        Ok(Self { metadata, fields })
    }
}
