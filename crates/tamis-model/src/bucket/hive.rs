//! Hive's two hashes.
//!
//! A row's hash starts at 0 and becomes `31 * hash + column_hash` for each key column, with NULL
//! counting as 0. Version 1 hashes a value much as Java's `hashCode` does. Version 2 uses Murmur3
//! over its big-endian bytes.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::murmur::{double_bits, float_bits, hive as murmur, of_big_integer};
use crate::{ColumnType, Result, ScalarType, vint};

fn combine(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn add<T>(hashes: &mut [i32], values: impl Iterator<Item = Option<T>>, f: impl Fn(T) -> i32) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = combine(*hash, value.map_or(0, &f));
    }
}

fn values<T: ArrowPrimitiveType>(column: &ArrayRef) -> impl Iterator<Item = Option<T::Native>> {
    column.as_primitive::<T>().iter()
}

pub(super) fn add_column(
    is_version_2: bool,
    column: &ArrayRef,
    column_type: &ColumnType,
    hashes: &mut [i32],
) -> Result<()> {
    let alone = |is_version_2, inner: &ArrayRef, column_type: &ColumnType| -> Result<Vec<i32>> {
        let mut hashes = vec![0; inner.len()];
        add_column(is_version_2, &cast(inner, &column_type.arrow())?, column_type, &mut hashes)?;
        Ok(hashes)
    };
    let rows = (0..column.len()).map(|row| column.is_valid(row).then_some(row));
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match column_type {
        ColumnType::Scalar(scalar_type) if is_version_2 => version_2(column, *scalar_type, hashes),
        ColumnType::Scalar(scalar_type) => version_1(column, *scalar_type, hashes),
        ColumnType::Array(item) => {
            let lists = column.as_list::<i32>();
            let items = alone(is_version_2, lists.values(), item)?;
            add(hashes, rows, |row| {
                items[span(lists.offsets(), row)].iter().copied().fold(0, combine)
            });
        }
        // A map's values keep version 1.
        ColumnType::Map(key, value) => {
            let maps = column.as_map();
            let keys = alone(is_version_2, maps.keys(), &(*key).into())?;
            let values = alone(false, maps.values(), value)?;
            add(hashes, rows, |row| {
                span(maps.offsets(), row)
                    .map(|position| keys[position] ^ values[position])
                    .fold(0, i32::wrapping_add)
            });
        }
        ColumnType::Struct(members) => {
            let members = column.as_struct().columns().iter().zip(members);
            let members =
                members.map(|(inner, (_, member_type))| alone(is_version_2, inner, member_type));
            let members = members.collect::<Result<Vec<_>>>()?;
            add(hashes, rows, |row| members.iter().map(|member| member[row]).fold(0, combine));
        }
    }
    Ok(())
}

fn version_1(column: &ArrayRef, scalar_type: ScalarType, hashes: &mut [i32]) {
    use ScalarType as T;
    let fold = |value: i64| (value ^ (value >> 32)) as i32;
    let polynomial =
        |start, bytes: &[u8]| bytes.iter().map(|&byte| i32::from(byte as i8)).fold(start, combine);
    match scalar_type {
        T::Boolean => add(hashes, column.as_boolean().iter(), i32::from),
        T::TinyInt => add(hashes, values::<Int8Type>(column), i32::from),
        T::SmallInt => add(hashes, values::<Int16Type>(column), i32::from),
        T::Int => add(hashes, values::<Int32Type>(column), |v| v),
        T::BigInt => add(hashes, values::<Int64Type>(column), fold),
        T::Date => add(hashes, values::<Date32Type>(column), |v| v),
        T::Float => add(hashes, values::<Float32Type>(column), float_bits),
        T::Double => add(hashes, values::<Float64Type>(column), |v| fold(double_bits(v))),
        T::Decimal(_, scale) => add(hashes, values::<Decimal128Type>(column), |v| {
            let (digits, scale) = without_trailing_zeros(v, scale);
            let words = [96, 64, 32, 0].map(|shift| (digits.unsigned_abs() >> shift) as i32);
            let magnitude = words.into_iter().fold(0, combine);
            combine(if digits < 0 { magnitude.wrapping_neg() } else { magnitude }, scale.into())
        }),
        T::Timestamp | T::DateTime => {
            add(hashes, values::<TimestampMicrosecondType>(column), |v| {
                let (seconds, nanos) = seconds_and_nanos(v);
                fold(seconds << 30 | nanos)
            })
        }
        T::String | T::Varchar(_) | T::Char(_) => {
            let start = i32::from(scalar_type != T::String);
            add(hashes, column.as_string_view().iter(), |v| polynomial(start, v.as_bytes()));
        }
        T::Binary => add(hashes, column.as_binary_view().iter(), |v| polynomial(1, v)),
    }
}

fn version_2(column: &ArrayRef, scalar_type: ScalarType, hashes: &mut [i32]) {
    use ScalarType as T;
    match scalar_type {
        T::Boolean | T::TinyInt => version_1(column, scalar_type, hashes),
        T::SmallInt => add(hashes, values::<Int16Type>(column), |v| murmur(&v.to_be_bytes())),
        T::Int => add(hashes, values::<Int32Type>(column), |v| murmur(&v.to_be_bytes())),
        T::BigInt => add(hashes, values::<Int64Type>(column), |v| murmur(&v.to_be_bytes())),
        T::Date => add(hashes, values::<Date32Type>(column), |v| murmur(&v.to_be_bytes())),
        // Hive takes a float's bits as an integer, and then converts that number to a float.
        T::Float => add(hashes, values::<Float32Type>(column), |v| {
            murmur(&(float_bits(v) as f32).to_be_bytes())
        }),
        T::Double => add(hashes, values::<Float64Type>(column), |v| {
            murmur(&(double_bits(v) as f64).to_be_bytes())
        }),
        T::Decimal(_, scale) => add(hashes, values::<Decimal128Type>(column), |v| {
            of_big_integer(without_trailing_zeros(v, scale).0, murmur)
        }),
        T::Timestamp | T::DateTime => {
            add(hashes, values::<TimestampMicrosecondType>(column), timestamp);
        }
        T::String | T::Varchar(_) | T::Char(_) => {
            add(hashes, column.as_string_view().iter(), |v| murmur(v.as_bytes()));
        }
        T::Binary => add(hashes, column.as_binary_view().iter(), murmur),
    }
}

fn without_trailing_zeros(mut digits: i128, mut scale: u8) -> (i128, u8) {
    while scale > 0 && digits % 10 == 0 {
        digits /= 10;
        scale -= 1;
    }
    (digits, scale)
}

fn seconds_and_nanos(micros: i64) -> (i64, i64) {
    (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) * 1000)
}

/// Hashes the bytes of Hive's `TimestampWritableV2`.
fn timestamp(micros: i64) -> i32 {
    let (seconds, nanos) = seconds_and_nanos(micros);
    let reversed = (0..9).fold(0, |digits, place| digits * 10 + nanos / 10i64.pow(place) % 10);
    let wide = !(0..1 << 31).contains(&seconds);
    let more_follows = u32::from(wide || nanos != 0) << 31;
    let mut bytes = (seconds as u32 & 0x7fff_ffff | more_follows).to_be_bytes().to_vec();
    if wide {
        vint::write(-reversed - 1, &mut bytes);
        vint::write(seconds >> 31, &mut bytes);
    } else if nanos != 0 {
        vint::write(reversed, &mut bytes);
    }
    murmur(&bytes)
}
