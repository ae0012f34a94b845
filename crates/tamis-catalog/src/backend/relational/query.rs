//! A query as a value, so that several can be sent before the first is read.

use super::connection::Connection;
use super::error::CatalogError;
use super::value::{FromCell, Row, Value};

/// Decodes a row.
type Decode<'a, T> = Box<dyn Fn(&Row) -> Result<T, CatalogError> + 'a>;

/// A statement with its parameters, and the way to read its rows.
pub struct Query<'a, T> {
    sql: String,
    parameters: Vec<Value>,
    decode: Decode<'a, T>,
}

impl<'a, T> Query<'a, T> {
    pub fn new(
        sql: impl Into<String>,
        parameters: Vec<Value>,
        decode: impl Fn(&Row) -> Result<T, CatalogError> + 'a,
    ) -> Self {
        Self { sql: sql.into(), parameters, decode: Box::new(decode) }
    }

    /// See [`Connection::send_ahead`].
    pub fn sent(self, connection: &dyn Connection) -> Self {
        connection.send_ahead(&self.sql, &self.parameters);
        self
    }

    /// `take` must not use the connection.
    pub fn for_each(
        &self,
        connection: &dyn Connection,
        mut take: impl FnMut(T) -> Result<(), CatalogError>,
    ) -> Result<(), CatalogError> {
        connection.query(&self.sql, &self.parameters, &mut |row| take((self.decode)(row)?))
    }

    pub fn all(&self, connection: &dyn Connection) -> Result<Vec<T>, CatalogError> {
        let mut rows = Vec::new();
        self.for_each(connection, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// For a query that gives one row at most.
    pub fn optional(&self, connection: &dyn Connection) -> Result<Option<T>, CatalogError> {
        Ok(self.all(connection)?.pop())
    }

    /// For a query that always gives one row.
    pub fn one(&self, connection: &dyn Connection) -> Result<T, CatalogError> {
        self.optional(connection)?
            .ok_or_else(|| CatalogError::Damaged(format!("no row answers `{}`", self.sql)))
    }
}

impl<T: FromCell + 'static> Query<'_, T> {
    /// One that gives a single column.
    pub fn column(sql: impl Into<String>, parameters: Vec<Value>) -> Self {
        Self::new(sql, parameters, |row| row.get(0))
    }
}

/// The database's time, in microseconds since 1970.
pub fn now(connection: &dyn Connection) -> Query<'static, i64> {
    let (sql, parameters) = connection.clock();
    Query::column(sql, parameters)
}
