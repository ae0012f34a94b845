//! An exact set of key tuples, kept as columns.

use std::cmp::Ordering;

use ahash::RandomState;
use arrow::array::{Array, ArrayRef, AsArray, DynComparator, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, cast, take_arrays};
use arrow::datatypes::{ArrowNativeType, DataType};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::bitmap::Bitmap;
use crate::{Error, Result};

/// Distinct key tuples, and an index for testing a tuple against them.
#[derive(Debug)]
pub(super) struct KeySet {
    columns: Vec<ArrayRef>,
    members: Membership,
}

/// The index of a [`KeySet`].
#[derive(Debug)]
enum Membership {
    /// Row numbers in the set's columns, by the hash of the tuple.
    Hashed(HashTable<u32>),
    Dense(Bitmap),
}

impl KeySet {
    /// `columns` may repeat tuples, and must have fewer than 2^32 rows.
    pub fn new(columns: Vec<ArrayRef>) -> Result<Self> {
        if let [only] = columns.as_slice()
            && let Some((bitmap, distinct)) = Bitmap::new(only)?
        {
            return Ok(Self { columns: vec![distinct], members: Membership::Dense(bitmap) });
        }
        let hashes = hash_rows(&columns)?;
        let same = RowComparator::new(&columns, &columns)?;
        let mut rows = HashTable::with_capacity(hashes.len());
        let mut firsts = Vec::with_capacity(hashes.len());
        for (row, &hash) in hashes.iter().enumerate() {
            let is_same = |&key: &u32| same.holds(firsts[key as usize] as usize, row);
            let rehash = |&key: &u32| hashes[firsts[key as usize] as usize];
            if let Entry::Vacant(slot) = rows.entry(hash, is_same, rehash) {
                slot.insert(firsts.len() as u32);
                firsts.push(row as u32);
            }
        }
        if firsts.len() == hashes.len() {
            return Ok(Self { columns, members: Membership::Hashed(rows) });
        }
        rows.shrink_to_fit(|&key| hashes[firsts[key as usize] as usize]);
        let columns = take_arrays(&columns, &UInt32Array::from(firsts), None)?;
        Ok(Self { columns, members: Membership::Hashed(rows) })
    }

    pub fn columns(&self) -> &[ArrayRef] {
        &self.columns
    }

    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Array::len)
    }

    pub fn bytes(&self) -> usize {
        let members = match &self.members {
            Membership::Hashed(rows) => rows.allocation_size(),
            Membership::Dense(bitmap) => bitmap.bytes(),
        };
        self.columns.iter().map(crate::used_bytes).sum::<usize>() + members
    }

    pub fn contains(&self, probe: &[ArrayRef]) -> Result<BooleanBuffer> {
        let rows = match &self.members {
            Membership::Dense(bitmap) => return bitmap.contains(&probe[0]),
            Membership::Hashed(rows) => rows,
        };
        let hashes = hash_rows(probe)?;
        let same = RowComparator::new(&self.columns, probe)?;
        Ok(BooleanBuffer::collect_bool(hashes.len(), |row| {
            let is_same = |&key: &u32| same.holds(key as usize, row);
            rows.find(hashes[row], is_same).is_some()
        }))
    }
}

/// Compares rows of two sets of columns. NULL equals NULL.
struct RowComparator(Vec<DynComparator>);

impl RowComparator {
    fn new(left: &[ArrayRef], right: &[ArrayRef]) -> Result<Self> {
        let compare =
            |(l, r): (&ArrayRef, &ArrayRef)| make_comparator(l, r, SortOptions::default());
        Ok(Self(left.iter().zip(right).map(compare).collect::<Result<_, _>>()?))
    }

    fn holds(&self, left: usize, right: usize) -> bool {
        self.0.iter().all(|compare| compare(left, right) == Ordering::Equal)
    }
}

/// A 64-bit hash of each row, for use in memory only: it may differ between builds.
pub fn hash_rows(columns: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; columns.first().map_or(0, Array::len)];
    columns.iter().try_for_each(|column| add_column(column, &mut hashes))?;
    Ok(hashes)
}

fn add_column(column: &ArrayRef, hashes: &mut [u64]) -> Result<()> {
    const BYTES: RandomState = RandomState::with_seeds(0x7461, 0x6d69, 0x7320, 0x6b65);

    fn mix(hash: u64, value: u64) -> u64 {
        let product = u128::from(hash ^ value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        let folded = (product as u64) ^ (product >> 64) as u64;
        (folded ^ (folded >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }
    fn add(column: &ArrayRef, hashes: &mut [u64], values: impl Iterator<Item = u64>) {
        let rows = hashes.iter_mut().zip(values);
        match column.nulls() {
            None => rows.for_each(|(hash, value)| *hash = mix(*hash, value)),
            Some(nulls) => rows.zip(nulls).for_each(|((hash, value), valid)| {
                *hash = mix(*hash, if valid { value } else { u64::MAX });
            }),
        }
    }
    fn add_bits<T: ArrowNativeType>(
        column: &ArrayRef,
        hashes: &mut [u64],
        bits: impl Fn(T) -> u64,
    ) {
        let data = column.to_data();
        add(column, hashes, data.buffer::<T>(0).iter().map(|&value| bits(value)));
    }

    match (column.data_type(), column.data_type().primitive_width()) {
        (_, Some(1)) => add_bits::<u8>(column, hashes, u64::from),
        (_, Some(2)) => add_bits::<u16>(column, hashes, u64::from),
        (_, Some(4)) => add_bits::<u32>(column, hashes, u64::from),
        (DataType::Interval(_), _) => return Err(Error::internal("an interval cannot be a key")),
        (_, Some(8)) => add_bits::<u64>(column, hashes, u64::from),
        (_, Some(16)) => add_bits::<i128>(column, hashes, |v| mix(v as u64, 0) ^ (v >> 64) as u64),
        (DataType::Decimal256(..), _) => {
            add_bits::<arrow::datatypes::i256>(column, hashes, |v| BYTES.hash_one(v));
        }
        (DataType::Boolean, _) => {
            add(column, hashes, column.as_boolean().values().iter().map(u64::from));
        }
        (DataType::Utf8View, _) => {
            let values = column.as_string_view().bytes_iter();
            add(column, hashes, values.map(|bytes| BYTES.hash_one(bytes)));
        }
        _ => {
            let bytes = cast(column, &DataType::BinaryView)?;
            let values = bytes.as_binary_view().bytes_iter();
            add(column, hashes, values.map(|bytes| BYTES.hash_one(bytes)));
        }
    }
    Ok(())
}
