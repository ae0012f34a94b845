//! Values as Hive prints them.

use std::fmt::{Display, LowerExp, Write};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::{Error, Result, TIMESTAMP};

/// The text of each value. NULL stays NULL, and bytes that are not UTF-8 become `\xNN`.
pub fn to_text(array: &dyn Array) -> Result<StringViewArray> {
    match array.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone())
        }
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>();
            each(array, |row, out| write_float(values.value(row), out))
        }
        DataType::Float64 => {
            let values = array.as_primitive::<Float64Type>();
            each(array, |row, out| write_float(values.value(row), out))
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            let bytes = cast(array, &DataType::BinaryView)?;
            let bytes = bytes.as_binary_view();
            each(array, |row, out| {
                bytes.value(row).utf8_chunks().try_for_each(|chunk| {
                    write!(out, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())
                })
            })
        }
        DataType::Timestamp(..) => timestamps(&cast(array, &TIMESTAMP)?),
        _ => {
            let options = FormatOptions::new().with_null("NULL");
            let formatter = ArrayFormatter::try_new(array, &options)?;
            each(array, |row, out| write!(out, "{}", formatter.value(row)))
        }
    }
}

fn timestamps(array: &ArrayRef) -> Result<StringViewArray> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
    each(array, |row, out| {
        write!(out, "{}", formatter.value(row))?;
        if let Some(at) = out.find('T') {
            out.replace_range(at..=at, " ");
        }
        if out.contains('.') {
            out.truncate(out.trim_end_matches('0').len());
        }
        Ok(())
    })
}

fn each(
    array: &dyn Array,
    write: impl Fn(usize, &mut String) -> std::fmt::Result,
) -> Result<StringViewArray> {
    let nulls = array.logical_nulls();
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut text = String::new();
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
            continue;
        }
        text.clear();
        write(row, &mut text).map_err(|_| {
            Error::invalid(format!("a value of type {} is out of range", array.data_type()))
        })?;
        texts.append_value(&text);
    }
    Ok(texts.finish())
}

/// Java's spelling: the shortest digits that read back the same, as `1.0`, `1.0E7` or `1.0E-4`.
fn write_float<F>(value: F, out: &mut String) -> std::fmt::Result
where
    F: Copy + Display + LowerExp + Into<f64>,
{
    let wide: f64 = value.into();
    if wide.is_nan() {
        out.write_str("NaN")
    } else if wide.is_infinite() {
        out.write_str(if wide > 0.0 { "Infinity" } else { "-Infinity" })
    } else if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        write!(out, "{value}{}", if wide.fract() == 0.0 { ".0" } else { "" })
    } else {
        let text = format!("{value:e}");
        out.write_str(&text.replace('e', if text.contains('.') { "E" } else { ".0E" }))
    }
}
