//! Literals, and their types.

use arrow::compute::kernels::cast_utils::{
    IntervalParseConfig, IntervalUnit, parse_interval_month_day_nano_config,
};
use datafusion::common::ScalarValue;
use sqlparser::ast::{self, Interval, UnaryOperator, Value};
use tamis_functions::TypedExpr;
use tamis_model::{ColumnType, Error, ScalarType};

use super::Binder;
use crate::error::{EngineError, Result};

/// The column that a bare integer in `clause` stands for, counting from 0.
pub(super) fn position(key: &ast::Expr, columns: usize, clause: &str) -> Result<Option<usize>> {
    let ast::Expr::Value(value) = key else {
        return Ok(None);
    };
    match &value.value {
        Value::Number(digits, _) if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            match digits.parse::<usize>() {
                Ok(number @ 1..) if number <= columns => Ok(Some(number - 1)),
                _ => Err(EngineError::invalid(format!(
                    "{clause} {digits} names no column; the query has columns 1 to {columns}"
                ))),
            }
        }
        _ => Ok(None),
    }
}

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<TypedExpr> {
        Ok(match value {
            Value::Null => TypedExpr::literal(ScalarValue::Null),
            Value::Boolean(truth) => TypedExpr::literal(*truth),
            Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::NationalStringLiteral(text) => TypedExpr::literal(text.as_str()),
            Value::HexStringLiteral(digits) => {
                TypedExpr::literal(ScalarValue::Binary(Some(hex_bytes(digits).ok_or_else(
                    || EngineError::invalid(format!("{value} must have pairs of hex digits")),
                )?)))
            }
            Value::Number(number, _) => match number.parse::<i32>() {
                Ok(integer) => TypedExpr::literal(integer),
                Err(_) => {
                    let (digits, to) = number_type(number)?;
                    self.typed_literal(TypedExpr::literal(digits), to.into())?
                }
            },
            other => return Err(Error::unsupported(format!("{other} is not supported")).into()),
        })
    }

    /// `DATE '2024-08-18'` and the like. The text must fit the type.
    pub(super) fn typed_literal(&self, text: TypedExpr, to: ColumnType) -> Result<TypedExpr> {
        Ok(text.fit(to, "bad literal".into(), self.environment.zone)?)
    }
}

fn hex_bytes(digits: &str) -> Option<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else {
        return None;
    };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|[high, low]| Some((digit(*high)? * 16 + digit(*low)?) as u8)).collect()
}

/// `INTERVAL 2 DAYS`, `INTERVAL '2' DAY` or `INTERVAL '2 days'`.
pub(super) fn interval(written: &Interval, is_negated: bool) -> Result<TypedExpr> {
    let refusal = || {
        let message = format!("{written} is not supported; write INTERVAL, a number and one unit");
        EngineError::from(Error::unsupported(message))
    };
    let Interval {
        value,
        leading_field,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    } = written
    else {
        return Err(refusal());
    };
    let mut amount = &**value;
    let mut is_negated = is_negated;
    let text = loop {
        amount = match amount {
            ast::Expr::Nested(inner)
            | ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => inner,
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                is_negated = !is_negated;
                inner
            }
            ast::Expr::Value(ast::ValueWithSpan {
                value: Value::Number(text, _) | Value::SingleQuotedString(text),
                ..
            }) => break text,
            _ => return Err(refusal()),
        };
    };
    // With no unit at all, the number would be taken for seconds.
    if leading_field.is_none() && !text.contains(char::is_alphabetic) {
        return Err(refusal());
    }
    let text = leading_field.as_ref().map_or(text.clone(), |unit| format!("{text} {unit}"));
    let config = IntervalParseConfig::new(IntervalUnit::Second);
    let span = parse_interval_month_day_nano_config(&text, config).map_err(|_| refusal())?;
    let span = if is_negated { span.checked_neg().ok_or_else(refusal)? } else { span };
    Ok(TypedExpr::literal(ScalarValue::IntervalMonthDayNano(Some(span))))
}

/// A number's digits, and the type that its suffix or its size gives it.
fn number_type(number: &str) -> tamis_model::Result<(&str, ScalarType)> {
    let digits = number.trim_end_matches(|c: char| c.is_alphabetic() || c == '_');
    let bad = || {
        Error::invalid(format!(
            "{number} is not a number; put a name in backticks, and text in quotes"
        ))
    };
    digits.parse::<f64>().map_err(|_| bad())?;
    let to = match &number[digits.len()..] {
        "Y" => ScalarType::TinyInt,
        "S" => ScalarType::SmallInt,
        "L" => ScalarType::BigInt,
        "F" => ScalarType::Float,
        "D" => ScalarType::Double,
        "" if digits.parse::<i32>().is_ok() => ScalarType::Int,
        "" if digits.parse::<i64>().is_ok() => ScalarType::BigInt,
        "" if digits.contains(['e', 'E']) => ScalarType::Double,
        "" | "BD" => decimal_type(digits).ok_or_else(|| {
            Error::invalid(format!(
                "{number} has over 38 digits; end it with D to make it a DOUBLE"
            ))
        })?,
        _ => return Err(bad()),
    };
    Ok((digits, to))
}

fn decimal_type(digits: &str) -> Option<ScalarType> {
    let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let whole = (whole.trim_start_matches(['-', '0']).len() as i64 + exponent).max(0);
    let scale = (fraction.len() as i64 - exponent).max(0);
    (whole + scale <= 38).then(|| ScalarType::Decimal((whole + scale).max(1) as u8, scale as u8))
}
