//! Column types, and the one Arrow type that holds each.

mod scalar;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};

pub use self::scalar::{ScalarType, TIMESTAMP};
use crate::{Error, Result};

const MAX_DEPTH: usize = 16;

/// The SQL type of a column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    Scalar(ScalarType),
    Array(Box<ColumnType>),
    Map(ScalarType, Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
}

/// The type of a part of a value that has only ever been NULL, such as the item of `array()`. It is
/// held as text, but gives way to any other type.
pub const UNTYPED: ScalarType = ScalarType::Varchar(0);

impl From<ScalarType> for ColumnType {
    fn from(scalar: ScalarType) -> Self {
        Self::Scalar(scalar)
    }
}

impl ColumnType {
    pub fn scalar(&self) -> Option<ScalarType> {
        match self {
            Self::Scalar(scalar) => Some(*scalar),
            _ => None,
        }
    }

    pub fn is_text(&self) -> bool {
        self.scalar().is_some_and(ScalarType::is_text)
    }

    /// With STRING for each part that is [`UNTYPED`].
    pub fn settled(&self) -> Self {
        let scalar = |part: ScalarType| if part == UNTYPED { ScalarType::String } else { part };
        match self {
            Self::Scalar(part) => scalar(*part).into(),
            Self::Array(item) => Self::Array(item.settled().into()),
            Self::Map(key, value) => Self::Map(scalar(*key), value.settled().into()),
            Self::Struct(members) => Self::Struct(
                members.iter().map(|(name, member)| (name.clone(), member.settled())).collect(),
            ),
        }
    }

    pub fn has_untyped_part(&self) -> bool {
        *self != self.settled()
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Scalar(scalar) => scalar.arrow(),
            Self::Array(item) => DataType::List(item.item_field()),
            Self::Map(key, value) => DataType::Map(Self::entries_field(*key, value), false),
            Self::Struct(members) => DataType::Struct(Self::member_fields(members)),
        }
    }

    /// Its type inside another. Only a whole column is ever compacted, so these are not views.
    pub fn inner_arrow(&self) -> DataType {
        match self.arrow() {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            other => other,
        }
    }

    pub(crate) fn item_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(self.inner_arrow(), true))
    }

    pub(crate) fn entry_fields(key: ScalarType, value: &Self) -> Fields {
        let key = Field::new("key", Self::from(key).inner_arrow(), false);
        vec![key, Field::new("value", value.inner_arrow(), true)].into()
    }

    pub(crate) fn entries_field(key: ScalarType, value: &Self) -> FieldRef {
        Arc::new(Field::new_struct("entries", Self::entry_fields(key, value), false))
    }

    pub(crate) fn member_fields(members: &[(String, Self)]) -> Fields {
        members
            .iter()
            .map(|(name, member_type)| Field::new(name, member_type.inner_arrow(), true))
            .collect()
    }

    /// The column type that holds values of an Arrow type, if there is one.
    pub fn holding(arrow: &DataType) -> Option<Self> {
        let inner = |field: &FieldRef| Self::holding(field.data_type());
        Some(match arrow {
            DataType::List(item) | DataType::LargeList(item) => Self::Array(inner(item)?.into()),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(both) if both.len() == 2 => {
                    Self::Map(inner(&both[0])?.scalar()?, inner(&both[1])?.into())
                }
                _ => return None,
            },
            DataType::Struct(members) if !members.is_empty() => {
                let member = |field: &FieldRef| Some((field.name().to_lowercase(), inner(field)?));
                Self::Struct(members.iter().map(member).collect::<Option<_>>()?)
            }
            other => ScalarType::holding(other)?.into(),
        })
    }

    fn parse(text: &str, depth: usize) -> Result<Self> {
        let text = text.trim();
        let Some((kind, inside)) = text.strip_suffix('>').and_then(|text| text.split_once('<'))
        else {
            return text.parse().map(Self::Scalar);
        };
        let refuse = |rule: &str| Err(Error::invalid(format!("{text}: {rule}")));
        if depth == MAX_DEPTH {
            return refuse(&format!("types nest at most {MAX_DEPTH} deep"));
        }
        let inner = |text| Self::parse(text, depth + 1);
        match (kind.trim().to_ascii_lowercase().as_str(), parts(inside).as_slice()) {
            ("array", [item]) => Ok(Self::Array(inner(item)?.into())),
            ("map", [key, value]) => match inner(key)?.scalar() {
                Some(key) => Ok(Self::Map(key, inner(value)?.into())),
                None => refuse("a map's key cannot be an array, a map or a struct"),
            },
            ("struct", listed) => {
                let mut members: Vec<(String, Self)> = Vec::new();
                for member in listed {
                    let (name, type_text) =
                        member.trim().split_once([':', ' ']).unwrap_or_default();
                    let name = name.trim_matches('`').to_lowercase();
                    if name.is_empty() || members.iter().any(|(other, _)| *other == name) {
                        return refuse("write each member once, as name:type");
                    }
                    members.push((name, inner(type_text.trim_start_matches([':', ' ']))?));
                }
                Ok(Self::Struct(members))
            }
            _ => refuse("write ARRAY<type>, MAP<type,type> or STRUCT<name:type,...>"),
        }
    }
}

/// Cuts text at the commas that are outside brackets.
fn parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_cut = |c| {
        depth += i32::from(matches!(c, '<' | '(')) - i32::from(matches!(c, '>' | ')'));
        c == ',' && depth == 0
    };
    text.split(is_cut).collect()
}

/// An Arrow type as a message should name it.
pub fn type_name(arrow: &DataType) -> String {
    match ColumnType::holding(arrow) {
        Some(known) => known.to_string(),
        None if matches!(arrow, DataType::Interval(_) | DataType::Duration(_)) => "interval".into(),
        None => arrow.to_string(),
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(f),
            Self::Array(item) => write!(f, "array<{item}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(members) => {
                let members =
                    members.iter().map(|(name, member_type)| format!("{name}:{member_type}"));
                write!(f, "struct<{}>", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    /// Reads a type as SQL and the catalog spell it.
    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, 0)
    }
}
