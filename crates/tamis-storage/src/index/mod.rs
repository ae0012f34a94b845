//! The key index: which files hold a key, and in which rows.
//!
//! A Bloom filter for each file cannot do this job, since among thousands of keys some false match
//! opens nearly every file. The index has an [`Entry`] for every row instead. Entries are kept in
//! runs, which never change: a write adds one, and merges those that have piled up.
//!
//! An entry has 48 bits of its key's hash, and not the key. Two keys that share them cost a page
//! read in vain, which at a billion rows happens to one key in 280,000. No row is ever missed.
//!
//! In a covering index an entry has the row's values too, so a lookup opens no data file.

mod decode;
mod encoding;
mod entries;
mod find;
mod found;
mod hot_keys;
mod run;
mod varint;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use bytes::Bytes;
use tamis_model::convert::canonical;
use tamis_model::{Error, Result};
use twox_hash::XxHash64;

pub use self::decode::RowDecoder;
pub use self::encoding::{Encoding, RowEncoder};
pub use self::entries::merged;
pub use self::found::{FindLimits, Found, FoundEntry};
pub use self::run::{Run, RunSize};

const HASH_BITS: u32 = 48;

/// One row in an index: the hash of its key, and where the row is.
#[derive(Clone, Debug)]
pub struct Entry {
    pub hash: u64,
    /// A number of the run's own, which the catalog ties to a file.
    pub file: u32,
    pub row: u32,
    /// Only in a covering index.
    pub values: Option<RowValues>,
}

/// The columns of one row that a covering index holds.
#[derive(Clone, Debug)]
pub struct RowValues {
    pub encoding: Arc<Encoding>,
    pub bytes: Bytes,
}

/// In order of hash.
pub type Entries = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// The hash of each row's key, or `None` if it has a NULL. This is part of the format.
///
/// Integers of every width hash alike, so that an indexed column can be widened.
pub fn hashes(key: &[ArrayRef]) -> Result<Vec<Option<u64>>> {
    let mut hashes = vec![Some(0); key.first().map_or(0, Array::len)];
    fn add<V: AsRef<[u8]>>(hashes: &mut [Option<u64>], values: impl Iterator<Item = Option<V>>) {
        for (hash, value) in hashes.iter_mut().zip(values) {
            *hash = hash.zip(value).map(|(seed, value)| XxHash64::oneshot(seed, value.as_ref()));
        }
    }
    for column in key {
        match column.data_type() {
            DataType::Utf8View => add(&mut hashes, column.as_string_view().iter()),
            DataType::BinaryView => add(&mut hashes, column.as_binary_view().iter()),
            DataType::Decimal128(..) => {
                add(
                    &mut hashes,
                    column
                        .as_primitive::<Decimal128Type>()
                        .iter()
                        .map(|value| value.map(i128::to_le_bytes)),
                );
            }
            data_type if data_type.is_floating() => {
                let wide = canonical(&cast(column, &DataType::Float64)?);
                add(
                    &mut hashes,
                    wide.as_primitive::<Float64Type>()
                        .iter()
                        .map(|value| value.map(f64::to_le_bytes)),
                );
            }
            data_type
                if data_type.is_string() || data_type.is_binary() || data_type.is_nested() =>
            {
                return Err(Error::internal(format!("{data_type} is indexed")));
            }
            _ => {
                let wide = cast(column, &DataType::Int64)?;
                add(
                    &mut hashes,
                    wide.as_primitive::<Int64Type>()
                        .iter()
                        .map(|value| value.map(i64::to_le_bytes)),
                );
            }
        }
    }
    Ok(hashes.into_iter().map(|hash| Some(hash? >> (64 - HASH_BITS))).collect())
}

/// Whether a value of `from` keeps its hash as a value of `to`.
pub fn hashes_alike(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) => a == b,
        _ => {
            from == to
                || (from.is_integer() && to.is_integer())
                || (from.is_floating() && to.is_floating())
        }
    }
}
