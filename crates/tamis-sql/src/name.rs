//! Names of tables, before they are looked up.

/// A table's name as written.
#[derive(Clone, Debug, Default)]
pub struct Name {
    pub database: Option<String>,
    pub table: String,
}
