//! Makes the rows that a covering index holds into columns again.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, NullBufferBuilder,
    StringArray, StructArray, cast::AsArray, make_array, new_null_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use fsst::ESCAPE_CODE;
use tamis_model::{Column, ColumnType, Error, ErrorKind, Result, ScalarType, convert};

use super::encoding::{Encoding, Scheme};
use super::varint;

/// The most bytes that a symbol has.
const SYMBOL_BYTES: usize = 8;

/// Reads some of a table's columns from rows in one encoding.
pub struct RowDecoder {
    encoding: Arc<Encoding>,
    wanted: Vec<(Source, DataType)>,
}

/// Where one column's values come from.
enum Source {
    /// It was added since the rows were written.
    Absent,
    /// A position among the encoding's columns, and the type that it had.
    Held(usize, DataType),
    /// The same, and the type that it has now.
    Widened(usize, DataType, ScalarType),
}

impl RowDecoder {
    /// `None` if the rows do not tell what their files would give for one of the columns, which are all
    /// different. Another writer's file may have a column that its table did not.
    pub fn new(encoding: &Arc<Encoding>, columns: &[Column], is_managed: bool) -> Option<Self> {
        let source = |column: &Column| {
            let Some(position) = encoding.columns.iter().position(|held| held.id == column.id)
            else {
                return (is_managed && column.id > encoding.last_column_id)
                    .then_some(Source::Absent);
            };
            let held: ColumnType = encoding.columns[position].column_type.parse().ok()?;
            if held == column.column_type {
                return Some(Source::Held(position, held.arrow()));
            }
            let now = column.column_type.scalar().filter(|_| is_managed)?;
            match held.arrow() {
                same if same == now.arrow() => Some(Source::Held(position, same)),
                narrower => convert::is_widening(&narrower, &now.arrow())
                    .then_some(Source::Widened(position, narrower, now)),
            }
        };
        let wanted =
            columns.iter().map(|column| Some((source(column)?, column.column_type.arrow())));
        Some(Self { wanted: wanted.collect::<Option<_>>()?, encoding: Arc::clone(encoding) })
    }

    /// An array for each of its columns. The rows' text must come to under 2 GiB.
    pub fn decode(&self, rows: &[&[u8]]) -> Result<Vec<ArrayRef>> {
        let columns = &self.encoding.columns;
        let mut builders: Vec<_> = columns.iter().map(|_| None).collect();
        for (source, _) in &self.wanted {
            if let Source::Held(position, _) | Source::Widened(position, ..) = source {
                builders[*position] =
                    Some(ColumnBuilder::new(&columns[*position].scheme, rows.len()));
            }
        }
        builders.truncate(builders.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        let malformed = || Error::new(ErrorKind::Corrupt, "a row does not suit its encoding");
        // A column at a time, so that each loop has one type.
        let mut rests = rows.to_vec();
        for (builder, column) in builders.iter_mut().zip(columns) {
            let read = match builder {
                Some(builder) => rests.iter_mut().try_for_each(|rest| builder.push(rest)),
                None => rests.iter_mut().try_for_each(|rest| skip(&column.scheme, rest)),
            };
            read.ok_or_else(malformed)?;
        }
        let mut finish = |position: usize, held: &DataType| {
            builders[position].take().ok_or_else(malformed)?.finish(held)
        };
        let array = |(source, data_type): &(Source, DataType)| match source {
            Source::Absent => Ok(new_null_array(data_type, rows.len())),
            Source::Held(position, held) => finish(*position, held),
            Source::Widened(position, held, now) => convert::fit(&finish(*position, held)?, *now),
        };
        self.wanted.iter().map(array).collect()
    }
}

fn skip(scheme: &Scheme, bytes: &mut &[u8]) -> Option<()> {
    match (scheme, varint::take_wide(bytes)?.checked_sub(1)) {
        (Scheme::Number { .. }, _) | (_, None) => Some(()),
        (Scheme::Text(_), Some(length)) => bytes.split_off(..length as usize).map(drop),
        (Scheme::List(item), Some(count)) => (0..count).try_for_each(|_| skip(item, bytes)),
        (Scheme::Struct(members), _) => members.iter().try_for_each(|member| skip(member, bytes)),
    }
}

/// The values of one column, or of one part of a nested one, as far as they have been decoded.
struct ColumnBuilder {
    nulls: NullBufferBuilder,
    values: ValuesBuilder,
}

/// See [`ColumnBuilder`].
enum ValuesBuilder {
    Number { base: i128, numbers: Vec<i128> },
    Text(Box<TextBuilder>),
    List { offsets: Vec<i32>, items: Box<ColumnBuilder> },
    Struct(Vec<ColumnBuilder>),
}

/// Expands FSST's codes into one buffer.
struct TextBuilder {
    symbols: [[u8; SYMBOL_BYTES]; 256],
    lengths: [u8; 256],
    has_symbols: bool,
    /// It has room to spare after `end`, since each symbol is written at its full width.
    bytes: Vec<u8>,
    end: usize,
    offsets: Vec<i32>,
}

impl TextBuilder {
    #[inline]
    fn push(&mut self, codes: &[u8]) -> Option<()> {
        let most = self.end + SYMBOL_BYTES * codes.len();
        if self.bytes.len() < most {
            self.bytes.resize(most + most.min(16 << 10), 0);
        }
        let room = &mut self.bytes[self.end..];
        let mut length = 0;
        let mut codes = match self.has_symbols {
            true => codes.iter(),
            false => {
                length = codes.len();
                room[..length].copy_from_slice(codes);
                [].iter()
            }
        };
        while let Some(&code) = codes.next() {
            if code == ESCAPE_CODE {
                *room.get_mut(length)? = *codes.next()?;
                length += 1;
            } else {
                *room.get_mut(length..)?.first_chunk_mut()? = self.symbols[usize::from(code)];
                length += usize::from(self.lengths[usize::from(code)]);
            }
        }
        self.end += length;
        self.offsets.push(self.end.try_into().ok()?);
        Some(())
    }
}

impl ColumnBuilder {
    fn new(scheme: &Scheme, rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        let values = match scheme {
            Scheme::Number { base } => {
                ValuesBuilder::Number { base: (*base).into(), numbers: Vec::with_capacity(rows) }
            }
            Scheme::Text(symbols) => {
                let symbol = |code: usize| symbols.get(code).copied().unwrap_or_default();
                ValuesBuilder::Text(Box::new(TextBuilder {
                    symbols: std::array::from_fn(|code| symbol(code).0.to_le_bytes()),
                    lengths: std::array::from_fn(|code| symbol(code).1.min(SYMBOL_BYTES as u8)),
                    has_symbols: !symbols.is_empty(),
                    bytes: Vec::new(),
                    end: 0,
                    offsets,
                }))
            }
            Scheme::List(item) => {
                ValuesBuilder::List { offsets, items: Box::new(Self::new(item, rows)) }
            }
            Scheme::Struct(members) => ValuesBuilder::Struct(
                members.iter().map(|member| Self::new(member, rows)).collect(),
            ),
        };
        Self { nulls: NullBufferBuilder::new(rows), values }
    }

    /// Takes one value from `bytes`. `None` if they are malformed.
    #[inline]
    fn push(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let number = varint::take_wide(bytes)?.checked_sub(1);
        self.nulls.append(number.is_some());
        let count = number.unwrap_or_default();
        match &mut self.values {
            ValuesBuilder::Number { base, numbers } => {
                let distance = (count >> 1).cast_signed() ^ -(count & 1).cast_signed();
                numbers.push(distance.wrapping_add(*base));
            }
            ValuesBuilder::Text(texts) => texts.push(bytes.split_off(..count as usize)?)?,
            ValuesBuilder::List { offsets, items } => {
                (0..count).try_for_each(|_| items.push(bytes))?;
                offsets.push(items.nulls.len().try_into().ok()?);
            }
            ValuesBuilder::Struct(members) if number.is_some() => {
                members.iter_mut().try_for_each(|member| member.push(bytes))?
            }
            ValuesBuilder::Struct(members) => {
                members.iter_mut().try_for_each(|member| member.push(&mut &[0][..]))?
            }
        }
        Some(())
    }

    fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let rows = self.nulls.len();
        let nulls = self.nulls.finish();
        Ok(match (self.values, data_type) {
            (ValuesBuilder::Number { numbers, .. }, DataType::Boolean) => Arc::new(
                BooleanArray::new(numbers.iter().map(|number| *number != 0).collect(), nulls),
            ),
            (ValuesBuilder::Number { numbers, .. }, _) => {
                let bits = match data_type.primitive_width() {
                    Some(1) => {
                        Buffer::from_vec(numbers.iter().map(|number| *number as i8).collect())
                    }
                    Some(2) => {
                        Buffer::from_vec(numbers.iter().map(|number| *number as i16).collect())
                    }
                    Some(4) => {
                        Buffer::from_vec(numbers.iter().map(|number| *number as i32).collect())
                    }
                    Some(8) => {
                        Buffer::from_vec(numbers.iter().map(|number| *number as i64).collect())
                    }
                    _ => Buffer::from_vec(numbers),
                };
                make_array(
                    ArrayData::builder(data_type.clone())
                        .len(rows)
                        .add_buffer(bits)
                        .nulls(nulls)
                        .build()?,
                )
            }
            (ValuesBuilder::Text(mut texts), _) => {
                texts.bytes.truncate(texts.end);
                let offsets = OffsetBuffer::new(texts.offsets.into());
                match data_type.is_string() {
                    true => {
                        cast(&StringArray::try_new(offsets, texts.bytes.into(), nulls)?, data_type)?
                    }
                    false => {
                        cast(&BinaryArray::try_new(offsets, texts.bytes.into(), nulls)?, data_type)?
                    }
                }
            }
            (ValuesBuilder::List { offsets, items }, DataType::List(item)) => {
                let items = items.finish(item.data_type())?;
                Arc::new(ListArray::try_new(
                    Arc::clone(item),
                    OffsetBuffer::new(offsets.into()),
                    items,
                    nulls,
                )?)
            }
            (ValuesBuilder::List { offsets, items }, DataType::Map(entry, is_sorted)) => {
                let entries = items.finish(entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(
                    Arc::clone(entry),
                    OffsetBuffer::new(offsets.into()),
                    entries,
                    nulls,
                    *is_sorted,
                )?)
            }
            (ValuesBuilder::Struct(members), DataType::Struct(fields)) => {
                let members = members
                    .into_iter()
                    .zip(fields)
                    .map(|(member, field)| member.finish(field.data_type()));
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    members.collect::<Result<_>>()?,
                    nulls,
                    rows,
                )?)
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    "an encoding does not suit its column's type",
                ));
            }
        })
    }
}
