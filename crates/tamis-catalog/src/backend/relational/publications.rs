//! Keeps the list of the tables that have Iceberg's metadata, so that a commit need not look in the store for them.

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::value::values;
use crate::entries::{PublishedTable, TableId};

pub fn all() -> Query<'static, PublishedTable> {
    Query::new("SELECT * FROM publications", values![], |row| {
        Ok(PublishedTable { id: row.get(0)?, versions: row.get::<Option<_>>(1)?.zip(row.get(2)?) })
    })
}

pub fn note(
    connection: &dyn Connection,
    PublishedTable { id, versions }: PublishedTable,
) -> Result<(), CatalogError> {
    let (oldest, newest) = versions.unzip();
    connection.execute_now("INSERT INTO publications VALUES (?1, ?2, ?3) ON CONFLICT (table_id) DO UPDATE SET oldest = excluded.oldest, newest = excluded.newest", values![id, oldest, newest])
}

pub fn forget(connection: &dyn Connection, table: TableId) -> Result<(), CatalogError> {
    connection.execute_now("DELETE FROM publications WHERE table_id = ?1", values![table])
}
