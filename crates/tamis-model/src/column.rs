//! A column of a table.

use serde::{Deserialize, Serialize};

use crate::types::ColumnType;

/// A column, as CREATE TABLE defines it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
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
        Self { name, column_type, comment: None, is_required: false, default: None }
    }
}
