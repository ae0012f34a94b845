//! A connection to the SQLite file.

use std::borrow::Cow;
use std::cell::{Cell as Flag, RefCell};

use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, ErrorCode, ToSql};
use tamis_model::ErrorKind;

use super::idle::{self, FileStamp, IdleConnection};
use crate::backend::relational::connection::{Connection, RowReader};
use crate::backend::relational::error::CatalogError;
use crate::backend::relational::read_cache::ReadCache;
use crate::backend::relational::value::{Cell, Row, Value};

impl From<rusqlite::Error> for CatalogError {
    fn from(cause: rusqlite::Error) -> Self {
        let kind = match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Corrupt,
            _ => ErrorKind::Unavailable,
        };
        Self::Database(kind, cause.into())
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let failed =
            |cause: serde_json::Error| rusqlite::Error::ToSqlConversionFailure(cause.into());
        match self {
            Self::Null => rusqlite::types::Null.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
            Self::Integers(list) => serde_json::to_string(list).map_err(failed)?.to_sql(parameter),
            Self::Texts(list) => serde_json::to_string(list).map_err(failed)?.to_sql(parameter),
        }
    }
}

/// A connection, which is kept for the next snapshot if it has a `stamp`.
#[derive(Debug)]
pub struct SqliteConnection {
    /// `None` only as it is dropped.
    sqlite: Option<rusqlite::Connection>,
    stamp: RefCell<Option<FileStamp>>,
    cache: RefCell<ReadCache>,
    /// That of the cache. SQLite changes it whenever another connection has committed anything, clean-ups too.
    data_version: Flag<Option<i64>>,
}

impl SqliteConnection {
    pub fn new(sqlite: rusqlite::Connection) -> Self {
        Self {
            sqlite: Some(sqlite),
            stamp: RefCell::default(),
            cache: RefCell::default(),
            data_version: Flag::default(),
        }
    }

    pub fn kept_under(self, stamp: Option<FileStamp>) -> Self {
        self.stamp.replace(stamp);
        self
    }

    /// Runs statements that are SQLite's own.
    pub fn execute_batch(&self, sql: &str) -> Result<(), CatalogError> {
        Ok(self.sqlite()?.execute_batch(sql)?)
    }

    pub fn sqlite(&self) -> Result<&rusqlite::Connection, CatalogError> {
        self.sqlite.as_ref().ok_or_else(|| CatalogError::Disconnected("it is closed".into()))
    }

    pub fn close(mut self) -> Result<(), CatalogError> {
        Ok(self
            .sqlite
            .take()
            .map_or(Ok(()), |sqlite| sqlite.close().map_err(|(_, error)| error))?)
    }

    fn prepare(
        &self,
        sql: &str,
        parameters: &[Value],
    ) -> Result<CachedStatement<'_>, CatalogError> {
        let mut sql = Cow::Borrowed(sql);
        for (number, _) in (1..)
            .zip(parameters)
            .filter(|(_, value)| matches!(value, Value::Integers(_) | Value::Texts(_)))
        {
            sql = sql
                .replace(
                    &format!("IN ?{number}"),
                    &format!("IN (SELECT value FROM json_each(?{number}))"),
                )
                .into();
        }
        Ok(self.sqlite()?.prepare_cached(&sql)?)
    }
}

impl From<IdleConnection> for SqliteConnection {
    fn from(IdleConnection { connection, cache, data_version, .. }: IdleConnection) -> Self {
        Self {
            sqlite: Some(connection),
            stamp: RefCell::default(),
            cache: cache.into(),
            data_version: data_version.into(),
        }
    }
}

impl Connection for SqliteConnection {
    fn query(&self, sql: &str, parameters: &[Value], read: RowReader) -> Result<(), CatalogError> {
        let mut statement = self.prepare(sql, parameters)?;
        let width = statement.column_count();
        let mut rows = statement.query(rusqlite::params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            let cell = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Integer(number) => Cell::Integer(number),
                    ValueRef::Text(bytes) => Cell::Text(bytes),
                    ValueRef::Blob(bytes) => Cell::Blob(bytes),
                    // Only damage makes a real.
                    ValueRef::Null | ValueRef::Real(_) => Cell::Null,
                })
            };
            read(&Row(&(0..width).map(cell).collect::<rusqlite::Result<Vec<_>>>()?))?;
        }
        Ok(())
    }

    fn execute(&self, sql: &str, parameters: Vec<Value>) -> Result<(), CatalogError> {
        Ok(self
            .prepare(sql, &parameters)?
            .execute(rusqlite::params_from_iter(&parameters))
            .map(drop)?)
    }

    fn insert(&self, table: &'static str, values: Vec<Value>) -> Result<(), CatalogError> {
        self.execute(
            &format!("INSERT INTO {table} VALUES (?{})", ", ?".repeat(values.len() - 1)),
            values,
        )
    }

    fn begin_reading(&self) -> Result<(), CatalogError> {
        self.execute("BEGIN", Vec::new())?;
        let data_version =
            Some(self.prepare("PRAGMA data_version", &[])?.query_row([], |row| row.get(0))?);
        if self.data_version.replace(data_version) != data_version {
            self.cache.take();
        }
        Ok(())
    }

    fn begin_writing(&self) -> Result<(), CatalogError> {
        self.data_version.take();
        self.cache.take();
        self.execute("BEGIN IMMEDIATE", Vec::new())
    }

    fn commit(&self) -> Result<(), CatalogError> {
        self.execute("COMMIT", Vec::new())
    }

    fn roll_back(&self) -> Result<(), CatalogError> {
        if self.sqlite()?.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK", Vec::new()) }
    }

    fn clock(&self) -> (String, Vec<Value>) {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |since| since.as_micros() as i64);
        ("SELECT ?1".into(), vec![now.into()])
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn cache(&self) -> &RefCell<ReadCache> {
        &self.cache
    }

    /// It is then closed after use, so that the log can move into the catalog's file.
    fn note_other_writer(&self) {
        self.stamp.take();
    }
}

impl Drop for SqliteConnection {
    fn drop(&mut self) {
        if let Some(stamp) = self.stamp.take()
            && self.roll_back().is_ok()
            && let Some(connection) = self.sqlite.take()
        {
            idle::keep(IdleConnection {
                stamp,
                connection,
                cache: self.cache.take(),
                data_version: self.data_version.get(),
            });
        }
    }
}
