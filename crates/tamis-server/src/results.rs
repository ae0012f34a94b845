//! Rows, in PostgreSQL's text and binary forms.
//!
//! They are encoded here because the libraries that could do it round decimals past 28 digits.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use pgwire::api::Type;
use pgwire::api::portal::Format;
use pgwire::api::results::{FieldFormat, FieldInfo};
use pgwire::error::PgWireResult;
use pgwire::messages::data::DataRow;
use tamis::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use tamis::arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Schema, TimestampMicrosecondType,
};

use crate::error::{failed, refusal};
use crate::parameters::{EPOCH_DAYS, EPOCH_MICROSECONDS};

/// Writes the value in a row.
type ValueEncoder<'a> = Box<dyn Fn(usize, &mut BytesMut) + 'a>;

pub fn type_of(data_type: &DataType) -> Type {
    match data_type {
        DataType::Boolean => Type::BOOL,
        DataType::Int8 | DataType::Int16 => Type::INT2,
        DataType::Int32 => Type::INT4,
        DataType::Int64 => Type::INT8,
        DataType::Float32 => Type::FLOAT4,
        DataType::Float64 => Type::FLOAT8,
        DataType::Decimal128(..) => Type::NUMERIC,
        DataType::Binary => Type::BYTEA,
        DataType::Date32 => Type::DATE,
        DataType::Timestamp(..) => Type::TIMESTAMP,
        nested if nested.is_nested() => Type::JSON,
        _ => Type::TEXT,
    }
}

/// `format`, checked against a count of values or columns.
pub fn fitting(format: &Format, count: usize) -> PgWireResult<&Format> {
    match format {
        Format::Individual(all) if all.len() != count => {
            Err(refusal("08P01", format!("{} formats were given for {count} values", all.len())))
        }
        _ => Ok(format),
    }
}

pub fn fields(schema: &Schema, format: &Format) -> PgWireResult<Arc<Vec<FieldInfo>>> {
    let format = fitting(format, schema.fields().len())?;
    let fields = schema.fields().iter().enumerate().map(|(position, field)| {
        let modifier = match *field.data_type() {
            DataType::Decimal128(digits, scale) => (i32::from(digits) << 16 | i32::from(scale)) + 4,
            _ => -1,
        };
        let name = field.name().replace('\0', "\\0");
        let pg_type = type_of(field.data_type());
        FieldInfo::new(name, None, None, pg_type, format.format_for(position))
            .with_type_modifier(modifier)
    });
    Ok(Arc::new(fields.collect()))
}

pub fn rows(batch: &RecordBatch, fields: &[FieldInfo]) -> PgWireResult<Vec<DataRow>> {
    let encoders = batch.columns().iter().zip(fields).map(|(column, field)| encoder(column, field));
    let encoders = encoders.collect::<tamis::Result<Vec<_>>>().map_err(failed)?;
    let nulls: Vec<_> = batch.columns().iter().map(Array::logical_nulls).collect();
    let row = |row| {
        let mut data = BytesMut::new();
        for (encode, nulls) in encoders.iter().zip(&nulls) {
            data.put_i32(-1);
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = data.len();
                encode(row, &mut data);
                let length = (data.len() - start) as i32;
                data[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        DataRow::new(data, encoders.len() as i16)
    };
    Ok((0..batch.num_rows()).map(row).collect())
}

fn encoder<'a>(column: &'a ArrayRef, field: &FieldInfo) -> tamis::Result<ValueEncoder<'a>> {
    macro_rules! number {
        ($arrow:ty, |$value:ident| $sent:expr) => {
            Box::new(|row, out| {
                let $value = column.as_primitive::<$arrow>().value(row);
                out.put_slice(&$sent.to_be_bytes());
            })
        };
    }
    let is_binary = field.format() == FieldFormat::Binary;
    Ok(match (column.data_type(), is_binary) {
        (DataType::Boolean, _) => {
            let spelt = if is_binary { [0, 1] } else { *b"ft" };
            Box::new(move |row, out| out.put_u8(spelt[usize::from(column.as_boolean().value(row))]))
        }
        (DataType::Binary, true) => {
            Box::new(|row, out| out.put_slice(column.as_binary::<i32>().value(row)))
        }
        (DataType::Binary, false) => Box::new(|row, out| {
            out.put_slice(b"\\x");
            let digits =
                column.as_binary::<i32>().value(row).iter().flat_map(|byte| [byte >> 4, byte & 15]);
            out.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        }),
        (DataType::Int8, true) => number!(Int8Type, |value| i16::from(value)),
        (DataType::Int16, true) => number!(Int16Type, |value| value),
        (DataType::Int32, true) => number!(Int32Type, |value| value),
        (DataType::Int64, true) => number!(Int64Type, |value| value),
        (DataType::Float32, true) => number!(Float32Type, |value| value),
        (DataType::Float64, true) => number!(Float64Type, |value| value),
        (DataType::Date32, true) => number!(Date32Type, |days| days.saturating_sub(EPOCH_DAYS)),
        (DataType::Timestamp(..), true) => {
            number!(TimestampMicrosecondType, |micros| micros.saturating_sub(EPOCH_MICROSECONDS))
        }
        (DataType::Decimal128(..), true) => {
            let texts = tamis::to_text(column)?;
            Box::new(move |row, out| numeric(texts.value(row), out))
        }
        (nested, _) if nested.is_nested() => {
            let texts = tamis::to_json(column)?;
            Box::new(move |row, out| out.put_slice(texts[row].as_bytes()))
        }
        _ => {
            let texts = tamis::to_text(column)?;
            Box::new(move |row, out| out.put_slice(texts.value(row).as_bytes()))
        }
    })
}

/// The reverse of `parameters::numeric`.
fn numeric(text: &str, out: &mut BytesMut) {
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let [before, after] = [whole, fraction].map(|digits| digits.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let group = |four: &[u8]| four.iter().fold(0, |all, digit| all * 10 + i16::from(digit - b'0'));
    let mut groups: Vec<_> = padded.as_bytes().chunks(4).map(group).collect();
    while groups.pop_if(|last| *last == 0).is_some() {}
    let zeros = groups.iter().take_while(|group| **group == 0).count();
    let power = if groups.is_empty() { 0 } else { before as i16 / 4 - 1 - zeros as i16 };
    let sign = if digits.len() < text.len() { 0x4000 } else { 0 };
    let head = [(groups.len() - zeros) as i16, power, sign, fraction.len() as i16];
    head.iter().chain(&groups[zeros..]).for_each(|word| out.put_i16(*word));
}

/// An encoded row's values, with tabs between them.
pub fn as_line(row: &DataRow) -> String {
    let mut rest = &row.data[..];
    let mut cells = Vec::new();
    while let Ok(length) = bytes::Buf::try_get_i32(&mut rest) {
        let value = usize::try_from(length).ok().and_then(|length| rest.split_off(..length));
        cells.push(value.map_or("NULL".into(), String::from_utf8_lossy));
    }
    cells.join("\t")
}
