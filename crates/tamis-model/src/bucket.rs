//! Which bucket a row belongs to, bit for bit as Hive decides it.
//!
//! A row's hash starts at 0 and becomes `31 * hash + column_hash` for each key column, with
//! NULL counting as 0. Version 2 hashes a column with Murmur3 over its big-endian bytes. The
//! oddities below are Hive's, and files are only interchangeable if we share them.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimeUnit, TimestampMicrosecondType,
};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BucketHash {
    /// Hive's `bucketing_version` 2.
    Hive2,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BucketSpec {
    /// The key, as positions among the table's columns, in the order they are hashed.
    pub columns: Vec<usize>,
    pub hash: BucketHash,
    /// At least 1.
    pub count: u32,
}

impl BucketSpec {
    /// The bucket of each row. `key` holds one array for each of `columns`, in its stored type.
    pub fn buckets(&self, key: &[ArrayRef]) -> Result<Vec<u32>> {
        // Hive masks the sign bit before the modulo, so `abs` would pick another bucket.
        let bucket = |hash: i32| (hash & i32::MAX) as u32 % self.count;
        Ok(self.hash.rows(key)?.into_iter().map(bucket).collect())
    }
}

impl BucketHash {
    /// The hash of each row of `key`.
    pub fn rows(self, key: &[ArrayRef]) -> Result<Vec<i32>> {
        let mut hashes = vec![0; key.first().map_or(0, Array::len)];
        key.iter().try_for_each(|column| add_column(column, &mut hashes))?;
        Ok(hashes)
    }
}

fn add_column(column: &ArrayRef, hashes: &mut [i32]) -> Result<()> {
    fn add<T>(hashes: &mut [i32], values: impl Iterator<Item = Option<T>>, f: impl Fn(T) -> i32) {
        for (hash, value) in hashes.iter_mut().zip(values) {
            *hash = hash.wrapping_mul(31).wrapping_add(value.map_or(0, &f));
        }
    }
    fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> impl Iterator<Item = Option<T::Native>> {
        column.as_primitive::<T>().iter()
    }
    match column.data_type() {
        DataType::Boolean => add(hashes, column.as_boolean().iter(), i32::from),
        DataType::Int8 => add(hashes, values::<Int8Type>(column), i32::from),
        DataType::Int16 => add(hashes, values::<Int16Type>(column), |v| murmur(&v.to_be_bytes())),
        DataType::Int32 => add(hashes, values::<Int32Type>(column), |v| murmur(&v.to_be_bytes())),
        DataType::Int64 => add(hashes, values::<Int64Type>(column), |v| murmur(&v.to_be_bytes())),
        DataType::Date32 => add(hashes, values::<Date32Type>(column), |v| murmur(&v.to_be_bytes())),
        // Hive takes a float's bits as an integer, and then converts that number to a float.
        DataType::Float32 => add(hashes, values::<Float32Type>(column), |v| {
            let bits = if v.is_nan() { 0x7fc0_0000 } else { v.to_bits() };
            murmur(&(bits as i32 as f32).to_be_bytes())
        }),
        DataType::Float64 => add(hashes, values::<Float64Type>(column), |v| {
            let bits = if v.is_nan() { 0x7ff8 << 48 } else { v.to_bits() };
            murmur(&(bits as i64 as f64).to_be_bytes())
        }),
        DataType::Decimal128(_, scale) => {
            add(hashes, values::<Decimal128Type>(column), |v| decimal(v, *scale));
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            add(hashes, values::<TimestampMicrosecondType>(column), timestamp);
        }
        DataType::Utf8View => add(hashes, column.as_string_view().iter(), |v| murmur(v.as_bytes())),
        DataType::BinaryView => add(hashes, column.as_binary_view().iter(), murmur),
        other => return Err(Error::internal(format!("{other} has no bucket hash"))),
    }
    Ok(())
}

/// Hashes the digits without the fraction's trailing zeros, in the fewest bytes that hold them.
fn decimal(mut unscaled: i128, mut scale: i8) -> i32 {
    while scale > 0 && unscaled % 10 == 0 {
        unscaled /= 10;
        scale -= 1;
    }
    let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones());
    murmur(&unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..])
}

/// Hashes the bytes of Hive's `TimestampWritableV2`.
fn timestamp(micros: i64) -> i32 {
    let seconds = micros.div_euclid(1_000_000);
    let nanos = micros.rem_euclid(1_000_000) * 1000;
    let reversed = (0..9).fold(0, |digits, place| digits * 10 + nanos / 10i64.pow(place) % 10);
    let wide = !(0..1 << 31).contains(&seconds);
    let more_follows = u32::from(wide || nanos != 0) << 31;
    let mut bytes = (seconds as u32 & 0x7fff_ffff | more_follows).to_be_bytes().to_vec();
    if wide {
        push_vint(-reversed - 1, &mut bytes);
        push_vint(seconds >> 31, &mut bytes);
    } else if nanos != 0 {
        push_vint(reversed, &mut bytes);
    }
    murmur(&bytes)
}

/// Hadoop's variable-length integer.
fn push_vint(value: i64, out: &mut Vec<u8>) {
    if (-112..=127).contains(&value) {
        return out.push(value as u8);
    }
    let (marker, magnitude) = if value < 0 { (-120, !value) } else { (-112, value) };
    let skipped = magnitude.leading_zeros() as usize / 8;
    out.push((marker - (8 - skipped as i32)) as u8);
    out.extend(&magnitude.to_be_bytes()[skipped..]);
}

/// 32-bit Murmur3 with Hive's seed, and its departure: leftover bytes are sign-extended.
fn murmur(bytes: &[u8]) -> i32 {
    let scramble = |k: u32| k.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (groups, leftover) = bytes.as_chunks::<4>();
    let mut hash = groups.iter().fold(104_729, |hash: u32, group| {
        let mixed = (hash ^ scramble(u32::from_le_bytes(*group))).rotate_left(13);
        mixed.wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let tail = leftover.iter().enumerate();
    hash ^= scramble(tail.fold(0, |k, (i, &byte)| k ^ ((byte as i8 as u32) << (8 * i))));
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    (hash ^ (hash >> 16)) as i32
}
