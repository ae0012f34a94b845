//! The catalog's statements and values, as PostgreSQL takes them.
//!
//! Its text cannot hold a NUL, which a bound or a comment may have. So U+0000 is stored as U+0001 U+0001, and U+0001 as
//! U+0001 U+0002, which keeps their order.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::backend::relational::value::{Cell, Value};

/// What the driver's conversions give.
type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn escaped(text: &str) -> Cow<'_, str> {
    if text.contains(['\0', '\x01']) {
        text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01").into()
    } else {
        text.into()
    }
}

fn unescaped(stored: &[u8]) -> Vec<u8> {
    let mut bytes = stored.iter().copied();
    std::iter::from_fn(|| {
        bytes.next().and_then(|byte| {
            if byte == 1 { bytes.next().map(|code| code.wrapping_sub(1)) } else { Some(byte) }
        })
    })
    .collect()
}

/// See [`Connection`](crate::backend::relational::connection::Connection). No statement has a `?` in its quotes.
pub fn translate(sql: &str) -> String {
    let mut rest = sql;
    let mut unhinted = String::new();
    while let Some((before, after)) = rest.split_once("INDEXED BY ") {
        unhinted += before;
        rest = after.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
    }
    let unhinted = (unhinted + rest).replace("NOT INDEXED", "");
    let mut pieces = unhinted.split("IN ?");
    let mut translated = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (number, rest) =
            piece.split_at(piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(piece.len()));
        translated += &format!("= ANY(?{number}){rest}");
    }
    translated.replace('?', "$")
}

pub fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::UNKNOWN,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Blob(_) => Type::BYTEA,
        Value::Integers(_) => Type::INT8_ARRAY,
        Value::Texts(_) => Type::TEXT_ARRAY,
    }
}

impl ToSql for Value {
    fn to_sql(&self, of_type: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql(of_type, out),
            Self::Text(text) => escaped(text).to_sql(of_type, out),
            Self::Blob(bytes) => bytes.to_sql(of_type, out),
            Self::Integers(list) => list.to_sql(of_type, out),
            Self::Texts(list) => {
                Vec::from_iter(list.iter().map(|text| escaped(text))).to_sql(of_type, out)
            }
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// One column of a row that has come.
pub enum Received<'a> {
    Plain(Cell<'a>),
    Unescaped(Vec<u8>),
}

impl Received<'_> {
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Plain(cell) => *cell,
            Self::Unescaped(text) => Cell::Text(text),
        }
    }
}

impl<'a> FromSql<'a> for Received<'a> {
    fn from_sql(of_type: &Type, raw: &'a [u8]) -> Outcome<Self> {
        Ok(match *of_type {
            Type::INT8 => Self::Plain(Cell::Integer(i64::from_sql(of_type, raw)?)),
            Type::TEXT if raw.contains(&1) => Self::Unescaped(unescaped(raw)),
            Type::TEXT => Self::Plain(Cell::Text(raw)),
            _ => Self::Plain(Cell::Blob(raw)),
        })
    }

    fn from_sql_null(_: &Type) -> Outcome<Self> {
        Ok(Self::Plain(Cell::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A letter for its type, and then text that is in the order of its values.
pub fn encode_lead(lead: Value) -> Value {
    match lead {
        Value::Integer(number) => {
            Value::Text(format!("i{:016x}", (number ^ i64::MIN).cast_unsigned()))
        }
        Value::Text(text) => Value::Text(format!("t{text}")),
        Value::Null => Value::Null,
        _ => Value::Text("z".into()),
    }
}

pub fn decode_lead(stored: Value) -> Value {
    let Value::Text(text) = stored else {
        return stored;
    };
    match text.split_at_checked(1) {
        Some(("i", digits)) => u64::from_str_radix(digits, 16)
            .map_or(Value::Null, |number| Value::Integer(number.cast_signed() ^ i64::MIN)),
        Some(("t", text)) => text.into(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_leads_come_back_the_same_and_keep_their_order() {
        let texts = [
            "", "\0", "\0\0", "\0\x01", "\x01", "\x01\0", "\x01\x01", "\x01\x02", "\x02", "a", "é",
        ];
        assert!(texts.map(escaped).is_sorted());
        assert_eq!(
            texts.map(|text| unescaped(escaped(text).as_bytes())),
            texts.map(|text| text.as_bytes().to_vec())
        );

        let leads = [i64::MIN, -1, 0, 9, 10, i64::MAX]
            .map(Value::Integer)
            .into_iter()
            .chain(texts.map(Value::from));
        let encoded = Vec::from_iter(leads.clone().map(encode_lead));
        assert!(
            encoded
                .is_sorted_by(|a, b| matches!((a, b), (Value::Text(a), Value::Text(b)) if a < b))
        );
        assert!(encoded.into_iter().map(decode_lead).eq(leads));
    }
}
