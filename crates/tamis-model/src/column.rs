//! A column of a table.

use serde::{Deserialize, Serialize};

use crate::types::ColumnType;

/// Tells a table's columns apart, whatever they are called and wherever they stand. A table never
/// uses one twice. They count from 1.
pub type ColumnId = u32;

/// A column, as CREATE TABLE defines it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// 0 until [`Table::number_columns`](crate::Table::number_columns) gives it one.
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub comment: Option<String>,
    /// NOT NULL.
    pub is_required: bool,
    /// The text of the value that it takes when a write leaves it out.
    pub default: Option<String>,
}

impl Column {
    pub fn new(name: String, column_type: ColumnType) -> Self {
        Self { id: 0, name, column_type, comment: None, is_required: false, default: None }
    }
}
