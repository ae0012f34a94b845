//! Bound values, from PostgreSQL's text and binary forms.

use bytes::Buf;
use pgwire::api::Type;
use pgwire::error::PgWireResult;
use tamis::Parameter;
use tamis::arrow::temporal_conversions::{date32_to_datetime, timestamp_us_to_datetime};

use crate::error::refusal;

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

const TEXTS: [Type; 7] =
    [Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::UNKNOWN, Type::JSON, Type::UUID];

/// A value with no type is text, as it is in Hive's own drivers.
pub fn read(bytes: Option<&[u8]>, pg_type: &Type, is_binary: bool) -> PgWireResult<Parameter> {
    let Some(bytes) = bytes else {
        return Ok(Parameter::Null);
    };
    let value = if is_binary {
        binary(bytes, pg_type)
    } else {
        str::from_utf8(bytes).ok().and_then(|all| text(all, pg_type))
    };
    value.ok_or_else(|| {
        refusal(
            "22P02",
            format!(
                "a bound value is no good {pg_type}, or Tamis has no such type; bind it as text"
            ),
        )
    })
}

/// JDBC gives dates and times no type, and adds its own zone, which PostgreSQL drops for a column
/// that has none. Its strings are `varchar`, and so are left alone.
pub fn as_jdbc_means(value: Parameter, pg_type: &Type) -> Parameter {
    let is_dated = |text: &str| {
        let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        shape.take(11).eq(*b"0000-00-00 ")
    };
    match value {
        Parameter::String(text) if *pg_type == Type::TEXT && is_dated(&text) => {
            Parameter::String(without_zone(&text).into())
        }
        other => other,
    }
}

/// Stands for a value when a statement is only described.
pub fn sample(pg_type: &Type) -> Parameter {
    let found = ["0", "2000-01-01", "\\x"].into_iter().find_map(|sample| text(sample, pg_type));
    match found {
        Some(Parameter::Date(_)) => Parameter::Date("2000-01-01".into()),
        Some(Parameter::Timestamp(_)) => Parameter::Timestamp("2000-01-01".into()),
        other => other.unwrap_or(Parameter::Null),
    }
}

fn text(text: &str, pg_type: &Type) -> Option<Parameter> {
    Some(match *pg_type {
        Type::BOOL => Parameter::Boolean(match text.to_lowercase().as_str() {
            "t" | "true" | "1" => true,
            "f" | "false" | "0" => false,
            _ => return None,
        }),
        Type::INT2 | Type::INT4 => Parameter::Int(text.parse().ok()?),
        Type::INT8 | Type::OID => Parameter::BigInt(text.parse().ok()?),
        Type::FLOAT4 => Parameter::Double(text.parse::<f32>().ok()?.into()),
        Type::FLOAT8 => Parameter::Double(text.parse().ok()?),
        Type::NUMERIC => Parameter::Decimal(text.into()),
        Type::DATE => Parameter::Date(without_zone(text).into()),
        Type::TIMESTAMP => Parameter::Timestamp(without_zone(text).into()),
        Type::TIMESTAMPTZ => Parameter::Timestamp(text.into()),
        Type::BYTEA => {
            let digits = text.strip_prefix("\\x")?;
            let byte = |position| u8::from_str_radix(digits.get(position..position + 2)?, 16).ok();
            Parameter::Binary((0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?)
        }
        _ if TEXTS.contains(pg_type) => Parameter::String(text.into()),
        _ => return None,
    })
}

/// PostgreSQL drops the zone from a value whose type has none, and JDBC counts on that.
fn without_zone(text: &str) -> &str {
    let zone = text.get(10..).and_then(|time| time.find(['+', '-']));
    zone.map_or(text, |position| text[..10 + position].trim_end())
}

fn binary(bytes: &[u8], pg_type: &Type) -> Option<Parameter> {
    let int = || bytes.try_into().map(i32::from_be_bytes);
    let long = || bytes.try_into().map(i64::from_be_bytes);
    Some(match *pg_type {
        Type::BOOL => Parameter::Boolean(*bytes.first()? != 0),
        Type::INT2 => Parameter::Int(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::INT4 => Parameter::Int(int().ok()?),
        Type::INT8 => Parameter::BigInt(long().ok()?),
        Type::FLOAT4 => Parameter::Double(f32::from_be_bytes(bytes.try_into().ok()?).into()),
        Type::FLOAT8 => Parameter::Double(f64::from_be_bytes(bytes.try_into().ok()?)),
        Type::NUMERIC => Parameter::Decimal(numeric(bytes)?),
        Type::DATE => Parameter::Date(
            date32_to_datetime(int().ok()?.checked_add(EPOCH_DAYS)?)?.date().to_string(),
        ),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let time = timestamp_us_to_datetime(long().ok()?.checked_add(EPOCH_MICROSECONDS)?)?;
            // With its offset, an instant is shown in the session's zone.
            let offset = if *pg_type == Type::TIMESTAMPTZ { "+00:00" } else { "" };
            Parameter::Timestamp(format!("{time}{offset}"))
        }
        Type::BYTEA => Parameter::Binary(bytes.into()),
        Type::UUID => return None,
        _ if TEXTS.contains(pg_type) => Parameter::String(str::from_utf8(bytes).ok()?.into()),
        _ => return None,
    })
}

/// Digits in base 10,000, after their count, the power of the first, a sign and a decimal scale.
fn numeric(mut bytes: &[u8]) -> Option<String> {
    let mut next = || bytes.try_get_i16().ok();
    let count = next()?;
    let power = i32::from(next()?);
    let sign = next()?;
    let scale = next()?;
    let digits = (0..count).map(|_| next().filter(|digit| (0..10_000).contains(digit)));
    let digits =
        digits.collect::<Option<Vec<_>>>().filter(|_| power < 20 && (0..80).contains(&scale))?;
    let group = |exponent: i32| {
        let digit =
            usize::try_from(power - exponent).ok().and_then(|position| digits.get(position));
        format!("{:04}", digit.unwrap_or(&0))
    };
    let whole: String = (0..=power.max(0)).rev().map(group).collect();
    let fraction: String = (1..=20).map(|place| group(-place)).collect();
    let sign = match sign {
        0 => "",
        0x4000 => "-",
        _ => return None,
    };
    Some(format!("{sign}{whole}.{}", &fraction[..scale as usize]).trim_end_matches('.').into())
}
