//! Spark's hash: Murmur3 over each value's little-endian bytes, seeded with the hash so far.
//! NULL leaves the hash alone.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::murmur::{double_bits, float_bits, of_big_integer, spark as murmur};
use crate::{ColumnType, Error, Result, ScalarType};

pub(super) const SEED: i32 = 42;

pub(super) fn add_column(
    column: &ArrayRef,
    column_type: &ColumnType,
    hashes: &mut [i32],
) -> Result<()> {
    let valid = || (0..column.len()).filter(|&row| column.is_valid(row));
    match column_type {
        ColumnType::Scalar(scalar_type) => add_scalars(column, *scalar_type, hashes),
        ColumnType::Array(item) => {
            let offsets = column.as_list::<i32>().offsets();
            let spans = valid().map(|row| (row, offsets[row] as u32..offsets[row + 1] as u32));
            add_items(column.as_list::<i32>().values(), item, spans.collect(), hashes)?;
        }
        ColumnType::Struct(members) => {
            for (inner, (_, member_type)) in column.as_struct().columns().iter().zip(members) {
                let spans = valid().map(|row| (row, row as u32..row as u32 + 1));
                add_items(inner, member_type, spans.collect(), hashes)?;
            }
        }
        ColumnType::Map(..) => return Err(Error::invalid("Spark's hash does not take a map")),
    }
    Ok(())
}

/// Hashes each row's items in order, a column at a time: every row's first item, then every second.
fn add_items(
    items: &ArrayRef,
    item_type: &ColumnType,
    mut spans: Vec<(usize, Range<u32>)>,
    hashes: &mut [i32],
) -> Result<()> {
    let items = cast(items, &item_type.arrow())?;
    loop {
        spans.retain(|(_, span)| !span.is_empty());
        if spans.is_empty() {
            return Ok(());
        }
        let next: UInt32Array = spans.iter_mut().map(|(_, span)| span.next()).collect();
        let mut seeds: Vec<_> = spans.iter().map(|(row, _)| hashes[*row]).collect();
        add_column(&take(&items, &next, None)?, item_type, &mut seeds)?;
        spans.iter().zip(seeds).for_each(|((row, _), hash)| hashes[*row] = hash);
    }
}

fn add_scalars(column: &ArrayRef, scalar_type: ScalarType, hashes: &mut [i32]) {
    use ScalarType as T;
    fn add<T>(all: &mut [i32], values: impl Iterator<Item = Option<T>>, f: impl Fn(i32, T) -> i32) {
        for (hash, value) in all.iter_mut().zip(values) {
            *hash = value.map_or(*hash, |value| f(*hash, value));
        }
    }
    fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> impl Iterator<Item = Option<T::Native>> {
        column.as_primitive::<T>().iter()
    }
    fn int(seed: i32, value: impl Into<i32>) -> i32 {
        murmur(seed, &value.into().to_le_bytes())
    }
    let long = |seed, value: i64| murmur(seed, &value.to_le_bytes());
    match scalar_type {
        T::Boolean => add(hashes, column.as_boolean().iter(), int),
        T::TinyInt => add(hashes, values::<Int8Type>(column), int),
        T::SmallInt => add(hashes, values::<Int16Type>(column), int),
        T::Int => add(hashes, values::<Int32Type>(column), int),
        T::Date => add(hashes, values::<Date32Type>(column), int),
        T::BigInt => add(hashes, values::<Int64Type>(column), long),
        T::Timestamp | T::DateTime => add(hashes, values::<TimestampMicrosecondType>(column), long),
        // Adding zero turns -0.0 into 0.0.
        T::Float => add(hashes, values::<Float32Type>(column), |h, v| int(h, float_bits(v + 0.0))),
        T::Double => {
            add(hashes, values::<Float64Type>(column), |h, v| long(h, double_bits(v + 0.0)));
        }
        T::Decimal(..=18, _) => {
            add(hashes, values::<Decimal128Type>(column), |h, v| long(h, v as i64));
        }
        T::Decimal(..) => add(hashes, values::<Decimal128Type>(column), |h, v| {
            of_big_integer(v, |bytes| murmur(h, bytes))
        }),
        T::String | T::Varchar(_) | T::Char(_) => {
            add(hashes, column.as_string_view().iter(), |h, v| murmur(h, v.as_bytes()));
        }
        T::Binary => add(hashes, column.as_binary_view().iter(), murmur),
    }
}
