//! How a covering index keeps a row's values.
//!
//! Each row is compressed by itself, so that a lookup decodes no other and a merge copies bytes. Its
//! columns follow one another. A value starts with a LEB128 number, which is 0 for NULL and otherwise
//! one more than:
//!
//! | For | The number | And then |
//! |---|---|---|
//! | A number, a time or a BOOLEAN | Its bits as an integer, less a base, zigzagged | |
//! | Text or BINARY | A count of bytes | FSST's codes: each a symbol's number, or 255 before a plain byte. With no symbols, the bytes themselves. |
//! | An array or a map | A count of items | The items, of which a map's are structs |
//! | A struct | 0 | Its members |
//!
//! The bases and the symbols are learned from a sample. FSST is from Boncz, Neumann and Leis, "FSST: Fast
//! Random Access String Compression", 2020.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use fsst::{Compressor, Symbol};
use serde::{Deserialize, Serialize};
use tamis_model::{Column, ColumnId, Error, Result};

use super::varint;

/// An encoding that was learned from fewer rows gives way to one that can have twice as many.
const ENOUGH_SAMPLE_ROWS: usize = 256;
/// An encoding is learned anew if that should save a tenth of a write's bytes, and at least these.
const LEAST_SAVING: f64 = 256e3;
/// Each takes 160 kB to write with, so any further text is left as it is.
const MOST_SYMBOL_TABLES: usize = 64;

/// What is needed to read some rows. This is part of the format, as MessagePack.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    /// That of the table at the time. No managed file had a column with a later id.
    pub(super) last_column_id: ColumnId,
    pub(super) columns: Vec<EncodedColumn>,
    sample_rows: usize,
    /// The sample's size in this encoding, over its size in [`Self::plain`].
    sample_ratio: f64,
}

/// One column of an [`Encoding`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct EncodedColumn {
    pub id: ColumnId,
    /// As SQL spells it.
    pub column_type: String,
    pub scheme: Scheme,
}

/// How the values of one column, or of one part of a nested one, are written.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Scheme {
    Number {
        base: i64,
    },
    /// Each symbol's bytes, least first, and how many they are.
    Text(Vec<(u64, u8)>),
    List(Box<Scheme>),
    Struct(Vec<Scheme>),
}

/// An array, as one of the four shapes that are encoded.
struct Values {
    nulls: Option<NullBuffer>,
    shape: Shape,
}

/// See [`Values`].
enum Shape {
    Number(Vec<i128>),
    Text(BinaryViewArray),
    List(OffsetBuffer<i32>, Box<Values>),
    Struct(Vec<Values>),
}

impl Values {
    fn of(array: &dyn Array) -> Result<Self> {
        fn bits<T: ArrowNativeType + Into<i128>>(array: &dyn Array) -> Shape {
            let data = array.to_data();
            let values =
                ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
            Shape::Number(values.iter().map(|value| (*value).into()).collect())
        }
        let list = |offsets: &OffsetBuffer<i32>, items: &dyn Array| {
            Ok::<_, Error>(Shape::List(offsets.clone(), Box::new(Self::of(items)?)))
        };
        let shape = match (array.data_type(), array.data_type().primitive_width()) {
            (_, Some(1)) => bits::<i8>(array),
            (_, Some(2)) => bits::<i16>(array),
            (_, Some(4)) => bits::<i32>(array),
            (_, Some(8)) => bits::<i64>(array),
            (_, Some(16)) => bits::<i128>(array),
            (DataType::Boolean, _) => {
                Shape::Number(array.as_boolean().values().iter().map(i128::from).collect())
            }
            (DataType::Utf8, _) => return Self::of(&cast(array, &DataType::Binary)?),
            (DataType::List(_), _) => {
                list(array.as_list().offsets(), array.as_list::<i32>().values())?
            }
            (DataType::Map(..), _) => list(array.as_map().offsets(), array.as_map().entries())?,
            (DataType::Struct(_), _) => {
                let members = array.as_struct().columns().iter().map(|member| Self::of(member));
                Shape::Struct(members.collect::<Result<_>>()?)
            }
            _ => Shape::Text(cast(array, &DataType::BinaryView)?.as_binary_view().clone()),
        };
        Ok(Self { nulls: array.nulls().cloned(), shape })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn learn(&self, tables_left: &mut usize) -> Scheme {
        match &self.shape {
            Shape::Number(numbers) => {
                let valid = numbers.iter().enumerate().filter(|(row, _)| !self.is_null(*row));
                let mut sorted: Vec<_> = valid.map(|(_, number)| *number).collect();
                sorted.sort_unstable();
                let median =
                    sorted.get(sorted.len() / 2).and_then(|number| i64::try_from(*number).ok());
                Scheme::Number { base: median.unwrap_or_default() }
            }
            Shape::Text(texts) if *tables_left == 0 || texts.null_count() == texts.len() => {
                Scheme::Text(Vec::new())
            }
            Shape::Text(texts) => {
                *tables_left -= 1;
                let trained = Compressor::train(&texts.iter().flatten().collect());
                let symbols = trained.symbol_table().iter().map(|symbol| symbol.to_u64());
                let symbols = symbols.zip(trained.symbol_lengths().iter().copied());
                // One that ended in a zero could match the padding after a value.
                Scheme::Text(
                    symbols
                        .filter(|(bytes, length)| *length == 1 || bytes >> (8 * (length - 1)) != 0)
                        .collect(),
                )
            }
            Shape::List(_, items) => Scheme::List(Box::new(items.learn(tables_left))),
            Shape::Struct(members) => {
                Scheme::Struct(members.iter().map(|member| member.learn(tables_left)).collect())
            }
        }
    }
}

impl Encoding {
    /// `sample` has an array for each of `columns`.
    fn learn(columns: &[Column], last_column_id: ColumnId, sample: &[ArrayRef]) -> Result<Self> {
        let mut tables_left = MOST_SYMBOL_TABLES;
        let learn = |(column, values): (&Column, &ArrayRef)| {
            Ok(EncodedColumn {
                id: column.id,
                column_type: column.column_type.to_string(),
                scheme: Values::of(values)?.learn(&mut tables_left),
            })
        };
        let columns = columns.iter().zip(sample).map(learn).collect::<Result<_>>()?;
        Ok(Self {
            last_column_id,
            columns,
            sample_rows: sample.first().map_or(0, Array::len),
            sample_ratio: 1.0,
        })
    }

    /// One that has learned nothing, and so gives equal rows equal bytes.
    pub fn plain(columns: &[Column]) -> Result<Self> {
        let none = Vec::from_iter(
            columns.iter().map(|column| new_empty_array(&column.column_type.arrow())),
        );
        Self::learn(columns, ColumnId::default(), &none)
    }

    /// For a write of `rows` rows that are like `sample`: the best of `known` if it still suits them, and
    /// otherwise a new one. So a merged run has few.
    pub fn choose(
        columns: &[Column],
        last_column_id: ColumnId,
        (sample, rows): (&RecordBatch, u64),
        known: &[Arc<Self>],
    ) -> Result<Arc<Self>> {
        let plain = Self::plain(columns)?;
        let plain_bytes = plain.size_of(sample)?;
        let total = plain_bytes * rows as f64 / sample.num_rows().max(1) as f64;
        let is_candidate = |known: &&Arc<Self>| {
            known.last_column_id == last_column_id
                && known.column_types().eq(plain.column_types())
                && known.sample_rows >= ENOUGH_SAMPLE_ROWS.min(sample.num_rows() / 2)
        };
        let mut suited = Vec::new();
        for known in known.iter().filter(is_candidate) {
            let ratio = known.size_of(sample)? / plain_bytes;
            if (ratio - known.sample_ratio) * total < LEAST_SAVING.max(ratio * total / 10.0) {
                suited.push((ratio, known));
            }
        }
        if let Some((_, best)) = suited.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            return Ok(Arc::clone(best));
        }
        let new = Self::learn(columns, last_column_id, sample.columns())?;
        Ok(Arc::new(Self { sample_ratio: new.size_of(sample)? / plain_bytes, ..new }))
    }

    fn column_types(&self) -> impl Iterator<Item = (ColumnId, &str)> {
        self.columns.iter().map(|column| (column.id, column.column_type.as_str()))
    }

    /// It is never 0.
    fn size_of(&self, rows: &RecordBatch) -> Result<f64> {
        let mut bytes = vec![0];
        let encoder = RowEncoder::new(self);
        let rows_to_encode = encoder.prepare(rows.columns())?;
        (0..rows.num_rows()).try_for_each(|row| rows_to_encode.encode(row, &mut bytes))?;
        Ok(bytes.len() as f64)
    }
}

/// A [`Scheme`], ready to write with.
enum ValueEncoder {
    Number { base: i128 },
    Text(Option<Box<Compressor>>),
    List(Box<ValueEncoder>),
    Struct(Vec<ValueEncoder>),
}

impl ValueEncoder {
    fn new(scheme: &Scheme) -> Self {
        match scheme {
            Scheme::Number { base } => Self::Number { base: (*base).into() },
            Scheme::Text(symbols) if symbols.is_empty() => Self::Text(None),
            Scheme::Text(symbols) => {
                let symbol = |(bytes, length): &(u64, u8)| {
                    (Symbol::from_slice(&bytes.to_le_bytes()), *length)
                };
                let (symbols, lengths): (Vec<_>, Vec<_>) = symbols.iter().map(symbol).unzip();
                Self::Text(Some(Box::new(Compressor::rebuild_from(symbols, lengths))))
            }
            Scheme::List(items) => Self::List(Box::new(Self::new(items))),
            Scheme::Struct(members) => Self::Struct(members.iter().map(Self::new).collect()),
        }
    }

    /// `None` if the values have another shape.
    fn encode(&self, values: &Values, row: usize, out: &mut Vec<u8>) -> Option<()> {
        match (self, &values.shape) {
            _ if values.is_null(row) => out.push(0),
            (Self::Number { base }, Shape::Number(numbers)) => {
                let distance = numbers[row].checked_sub(*base)?;
                varint::put(
                    ((distance << 1) ^ (distance >> 127)).cast_unsigned().checked_add(1)?,
                    out,
                );
            }
            (Self::Text(compressor), Shape::Text(texts)) => {
                let codes =
                    compressor.as_ref().map(|compressor| compressor.compress(texts.value(row)));
                let codes = codes.as_deref().unwrap_or(texts.value(row));
                varint::put(codes.len() as u64 + 1, out);
                out.extend_from_slice(codes);
            }
            (Self::List(encoder), Shape::List(offsets, items)) => {
                let mut rows = offsets[row] as usize..offsets[row + 1] as usize;
                varint::put(rows.len() as u64 + 1, out);
                rows.try_for_each(|item| encoder.encode(items, item, out))?;
            }
            (Self::Struct(encoders), Shape::Struct(members)) => {
                out.push(1);
                encoders
                    .iter()
                    .zip(members)
                    .try_for_each(|(encoder, member)| encoder.encode(member, row, out))?;
            }
            _ => return None,
        }
        Some(())
    }
}

/// Writes rows in one encoding.
pub struct RowEncoder(Vec<ValueEncoder>);

/// A batch, of which any row can be encoded.
pub struct RowsToEncode<'a>(Vec<(&'a ValueEncoder, Values)>);

impl RowEncoder {
    pub fn new(encoding: &Encoding) -> Self {
        Self(encoding.columns.iter().map(|column| ValueEncoder::new(&column.scheme)).collect())
    }

    /// `columns` are those of the encoding, in its order.
    pub fn prepare(&self, columns: &[ArrayRef]) -> Result<RowsToEncode<'_>> {
        let prepared =
            self.0.iter().zip(columns).map(|(encoder, column)| Ok((encoder, Values::of(column)?)));
        prepared.collect::<Result<_>>().map(RowsToEncode)
    }
}

impl RowsToEncode<'_> {
    /// Adds the row's bytes to `out`.
    pub fn encode(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let encoded =
            self.0.iter().try_for_each(|(encoder, values)| encoder.encode(values, row, out));
        encoded.ok_or_else(|| Error::internal("a value does not suit its index's encoding"))
    }
}
