//! The values that go to a database, and the rows that come back.

use super::error::CatalogError;

/// A parameter, or a column of a row that is to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
    /// This and the next are for a parameter that follows `IN`.
    Integers(Vec<i64>),
    Texts(Vec<String>),
}

/// A list of [`Value`]s. Each is copied.
macro_rules! values {
    ($($value:expr),*) => { vec![$($crate::backend::relational::value::Value::from($value.to_owned())),*] };
}
pub(crate) use values;

macro_rules! convert {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
convert!(i64 => Integer, u32 => Integer, bool => Integer, String => Text, &str => Text, Vec<u8> => Blob);
convert!(Vec<i64> => Integers, Vec<String> => Texts);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One column of a row that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    /// It is UTF-8, unless it is damaged.
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

impl Value {
    /// A list is in no row, and counts as NULL.
    pub fn as_cell(&self) -> Cell<'_> {
        match self {
            Self::Integer(number) => Cell::Integer(*number),
            Self::Text(text) => Cell::Text(text.as_bytes()),
            Self::Blob(bytes) => Cell::Blob(bytes),
            Self::Null | Self::Integers(_) | Self::Texts(_) => Cell::Null,
        }
    }
}

/// A type that a [`Cell`] can be read as.
pub trait FromCell: Sized {
    /// `None` if the cell has another type.
    fn from_cell(cell: Cell) -> Option<Self>;
}

impl FromCell for i64 {
    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Integer(number) = cell { Some(number) } else { None }
    }
}

impl FromCell for u64 {
    fn from_cell(cell: Cell) -> Option<Self> {
        i64::from_cell(cell).map(i64::unsigned_abs)
    }
}

impl FromCell for u32 {
    fn from_cell(cell: Cell) -> Option<Self> {
        i64::from_cell(cell)?.try_into().ok()
    }
}

impl FromCell for bool {
    fn from_cell(cell: Cell) -> Option<Self> {
        i64::from_cell(cell).map(|number| number != 0)
    }
}

impl FromCell for String {
    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Text(bytes) = cell { str::from_utf8(bytes).ok().map(Into::into) } else { None }
    }
}

impl FromCell for Vec<u8> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Blob(bytes) = cell { Some(bytes.into()) } else { None }
    }
}

impl FromCell for tamis_model::Uri {
    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Text(bytes) = cell {
            str::from_utf8(bytes).ok().map(Self::from_stored)
        } else {
            None
        }
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if cell == Cell::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

impl FromCell for Value {
    fn from_cell(cell: Cell) -> Option<Self> {
        Some(match cell {
            Cell::Null => Self::Null,
            Cell::Integer(number) => Self::Integer(number),
            Cell::Text(_) => Self::Text(String::from_cell(cell)?),
            Cell::Blob(bytes) => Self::Blob(bytes.into()),
        })
    }
}

/// A row that has been read.
pub struct Row<'a>(pub &'a [Cell<'a>]);

impl Row<'_> {
    pub fn get<T: FromCell>(&self, column: usize) -> Result<T, CatalogError> {
        let value = self.0.get(column).copied().and_then(T::from_cell);
        value.ok_or_else(|| {
            CatalogError::Damaged(format!("column {column} of a row has the wrong type"))
        })
    }

    pub fn to_values(&self) -> Result<Vec<Value>, CatalogError> {
        (0..self.0.len()).map(|column| self.get(column)).collect()
    }
}
