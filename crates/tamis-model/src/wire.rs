//! Values on their way between a coordinator and its workers.
//!
//! Both ends are the same version of Tamis, and nothing here is ever stored.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::ErrorKind;
use crate::{Error, Result, consolidate};

pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec(value)
        .map_err(|cause| Error::wrap(ErrorKind::Internal, "cannot send it", cause))
}

pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| {
        Error::wrap(ErrorKind::Internal, "a message is unreadable; run one build of Tamis", cause)
    })
}

/// Bytes that are sent as a whole, where a `Vec<u8>` would be a list of numbers.
#[derive(Clone, Debug)]
pub struct Blob(pub Vec<u8>);

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        /// A serde visitor that reads a string of bytes.
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Blob;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Blob, E> {
                Ok(Blob(bytes.into()))
            }
        }
        from.deserialize_bytes(Bytes)
    }
}

/// Sent as Arrow IPC. One with no rows stands for a schema.
#[derive(Clone, Debug)]
pub struct Batch(pub RecordBatch);

impl Batch {
    pub fn of_schema(schema: &SchemaRef) -> Self {
        Self(RecordBatch::new_empty(Arc::clone(schema)))
    }

    /// There is at least one, and all have the same length.
    pub fn of_columns(columns: &[ArrayRef]) -> Result<Self> {
        let named = columns.iter().map(|column| ("", Arc::clone(column), true));
        Ok(Self(RecordBatch::try_from_iter_with_nullable(named)?))
    }

    fn write(&self) -> Result<Vec<u8>, ArrowError> {
        let columns = self.0.columns().iter().map(consolidate).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.0.num_rows()));
        let mut stream = StreamWriter::try_new(Vec::new(), self.0.schema_ref())?;
        stream.write(&RecordBatch::try_new_with_options(self.0.schema(), columns, &options)?)?;
        stream.into_inner()
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Blob(self.write().map_err(serde::ser::Error::custom)?).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = Blob::deserialize(from)?.0;
        let first =
            StreamReader::try_new(&bytes[..], None).and_then(|mut all| all.next().transpose());
        let first = first.map_err(serde::de::Error::custom)?;
        first.map(Self).ok_or_else(|| serde::de::Error::custom("a batch is missing"))
    }
}
