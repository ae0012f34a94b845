//! What a table is, and what is known of each of its files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use crate::{BucketSpec, ColumnType, Error, Result};

/// The name of the setting, and of the table property, that gives the rows in a page.
pub const PAGE_ROWS: &str = "tamis.page_rows";
pub const MAX_PAGE_ROWS: usize = 1_000_000;
const MAX_BUCKETS: u32 = 65_536;
const MAX_COLUMNS: usize = 4_096;
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub column_type: ColumnType,
    pub comment: Option<String>,
}

/// NULL is the lowest value: first ascending, last descending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
}

/// How rows are spread over files and ordered in them. Each file records its own, so a table's
/// layout only governs its next write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub buckets: Option<BucketSpec>,
    pub sorted_by: Vec<SortKey>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: String,
    /// The columns that files hold. A file's columns are matched to these by position.
    pub columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    pub layout: Layout,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

/// One immutable file of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFile {
    /// Relative to the warehouse.
    pub path: String,
    pub layout: Arc<Layout>,
    /// Set exactly when the layout has buckets.
    pub bucket: Option<u32>,
    pub rows: u64,
    pub bytes: u64,
    /// Data pages, over all columns.
    pub pages: u64,
}

/// The text of two values between which all of a column's non-NULL values lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: String,
    pub max: String,
}

impl Table {
    /// The columns of `SELECT *`: partition columns come last.
    pub fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.partition_columns)
    }

    pub fn schema(&self) -> SchemaRef {
        let field = |column: &Column| Field::new(&column.name, column.column_type.arrow(), true);
        Arc::new(Schema::new(self.all_columns().map(field).collect::<Vec<_>>()))
    }

    /// The table's own choice of rows in a page, if it has one.
    pub fn page_rows(&self) -> Result<Option<usize>> {
        let parse = |text: &String| match text.parse() {
            Ok(rows @ 1..=MAX_PAGE_ROWS) => Ok(rows),
            _ => Err(Error::invalid(format!(
                "{PAGE_ROWS} must be a whole number from 1 to {MAX_PAGE_ROWS}, not '{text}'"
            ))),
        };
        self.properties.get(PAGE_ROWS).map(parse).transpose()
    }

    /// Refuses a definition that could not be stored or read back.
    pub fn validate(&self) -> Result<()> {
        let refuse = |why: String| Err(Error::invalid(format!("table {}: {why}", self.name)));
        // The name becomes a directory, and the warehouse keeps names with a leading `_`.
        let plain = self.name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !plain || self.name.starts_with('_') || !(1..=MAX_NAME_BYTES).contains(&self.name.len())
        {
            return refuse(format!(
                "a table name is 1 to {MAX_NAME_BYTES} bytes of letters, digits and underscores, \
                 and does not start with an underscore"
            ));
        }
        if self.columns.is_empty() || self.all_columns().count() > MAX_COLUMNS {
            return refuse(format!(
                "a table needs a column besides its partition columns, \
                 and has at most {MAX_COLUMNS}"
            ));
        }
        let mut names = HashSet::new();
        for Column { name, .. } in self.all_columns() {
            if name.is_empty() {
                return refuse("a column has an empty name".into());
            }
            if !names.insert(name) {
                return refuse(format!("column {name} appears twice; rename one"));
            }
        }
        let is_binary = |column: &&Column| column.column_type == ColumnType::Binary;
        if let Some(Column { name, .. }) = self.partition_columns.iter().find(is_binary) {
            return refuse(format!("partition column {name} cannot be BINARY; use STRING"));
        }
        if let Some(BucketSpec { count, .. }) = self.layout.buckets
            && !(1..=MAX_BUCKETS).contains(&count)
        {
            return refuse(format!("it can have 1 to {MAX_BUCKETS} buckets, not {count}"));
        }
        self.page_rows().map(drop)
    }
}

/// Every table is in the database `default`.
pub fn check_database(name: &str) -> Result<()> {
    match name {
        "default" => Ok(()),
        _ => Err(Error::unsupported(format!(
            "database {name} does not exist: only the database default is supported"
        ))),
    }
}
