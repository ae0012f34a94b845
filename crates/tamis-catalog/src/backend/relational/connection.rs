//! What the catalog needs of a connection to a database.
//!
//! Statements are in the SQL that SQLite and PostgreSQL share, with three things that a connection translates.
//! A parameter is `?1`, and `IN ?1` takes a list. `INDEXED BY name` and `NOT INDEXED` are hints.

use std::cell::RefCell;
use std::fmt::Debug;

use super::error::CatalogError;
use super::read_cache::ReadCache;
use super::value::{Row, Value};

/// Is given each row in turn. It must not use the connection.
pub type RowReader<'a> = &'a mut dyn FnMut(&Row) -> Result<(), CatalogError>;

/// One connection. Its calls block.
pub trait Connection: Debug + Send {
    fn query(&self, sql: &str, parameters: &[Value], read: RowReader) -> Result<(), CatalogError>;

    /// Says that this query comes next, after any others of which that has been said. They then share a round trip.
    fn send_ahead(&self, _sql: &str, _parameters: &[Value]) {}

    /// It need not wait. A later query or [`Self::commit`] then reports a failure.
    fn execute(&self, sql: &str, parameters: Vec<Value>) -> Result<(), CatalogError>;

    /// As [`Self::execute`], to add a row. `table` lists its columns, unless the row has all.
    fn insert(&self, table: &'static str, values: Vec<Value>) -> Result<(), CatalogError>;

    /// Starts a transaction that sees one state of the catalog.
    fn begin_reading(&self) -> Result<(), CatalogError>;

    /// Starts a transaction that shuts out every other that writes.
    fn begin_writing(&self) -> Result<(), CatalogError>;

    fn commit(&self) -> Result<(), CatalogError>;

    /// Ends its transaction, if it has one, and keeps none of its changes.
    fn roll_back(&self) -> Result<(), CatalogError>;

    /// A query for the time on the database's machine, in microseconds since 1970.
    fn clock(&self) -> (String, Vec<Value>);

    /// Whether a query crosses a network.
    fn is_remote(&self) -> bool;

    /// How `partitions.lead` holds an integer or a text. They keep their order, with integers first, and bytes last.
    fn encode_lead(&self, lead: Value) -> Value {
        lead
    }

    /// Undoes [`Self::encode_lead`].
    fn decode_lead(&self, stored: Value) -> Value {
        stored
    }

    /// What its transaction has read, and what earlier ones have that is still true.
    fn cache(&self) -> &RefCell<ReadCache>;

    /// Says that its statement writes through another connection.
    fn note_other_writer(&self) {}
}

impl dyn Connection + '_ {
    /// Runs `work` in a write transaction, which is rolled back if it fails.
    pub fn write<T>(
        &self,
        work: impl FnOnce() -> Result<T, CatalogError>,
    ) -> Result<T, CatalogError> {
        let done = self.begin_writing().and_then(|()| work());
        // The first failure is the one to report.
        done.and_then(|done| self.commit().map(|()| done)).inspect_err(|_| drop(self.roll_back()))
    }

    /// Runs `work` on one state of the catalog.
    pub fn read<T>(
        &self,
        work: impl FnOnce() -> Result<T, CatalogError>,
    ) -> Result<T, CatalogError> {
        let done = self.begin_reading().and_then(|()| work());
        let ended = self.roll_back();
        done.and_then(|done| ended.map(|()| done))
    }

    /// Runs one statement, outside any transaction, and waits until it is durable.
    pub fn execute_now(&self, sql: &str, parameters: Vec<Value>) -> Result<(), CatalogError> {
        self.query(sql, &parameters, &mut |_| Ok(()))
    }
}
