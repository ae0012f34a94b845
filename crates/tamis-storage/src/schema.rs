//! What a table's definition says of its files.

use serde::{Deserialize, Serialize};
use tamis_model::Format;

use tamis_model::Column;

/// The columns and format that a table's files are expected to have.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSchema {
    /// Those that the files hold. A request may have more, which read as NULL.
    pub columns: Vec<Column>,
    pub format: Format,
    pub writer: WrittenBy,
}

/// Whose files they are, which decides what becomes of a value that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WrittenBy {
    /// It is damage.
    Tamis,
    /// It is read as Hive would read it, with a warning.
    Others,
    /// It is an error, because the rows are being loaded into a table.
    OthersForLoading,
}
