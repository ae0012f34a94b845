//! Reads the warehouse's own row, databases, functions, users, attached catalogs, tables, and the notes of exports.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_model::{Error, Table, TableName};

use super::connection::Connection;
use super::error::CatalogError;
use super::query::{self, Query};
use super::rows::{
    CATALOGS, DATABASES, FUNCTIONS, PRINCIPALS, TABLE_VERSIONS, TABLES, WAREHOUSE, visible,
};
use super::value::{Row, Value, values};
use crate::choice::TableChoice;
use crate::draft::IdCounts;
use crate::entries::{
    AttachedCatalog, Database, ExportedFile, FunctionEntry, TableEntry, TableId, TableSizes,
    Version, WarehouseEntry,
};
use crate::principal::Principal;
use crate::stored;

/// The one row of `warehouse`.
#[derive(Clone, Debug)]
pub struct WarehouseRow {
    pub entry: WarehouseEntry,
    pub version: Version,
    pub last_ids: IdCounts,
}

pub fn warehouse() -> Query<'static, WarehouseRow> {
    WAREHOUSE.select("", values![], |row| {
        Ok(WarehouseRow {
            entry: WarehouseEntry { id: row.get(0)?, retention_days: row.get(2)? },
            version: row.get(1)?,
            last_ids: IdCounts {
                tables: row.get(3)?,
                partitions: row.get(4)?,
                files: row.get(5)?,
                runs: row.get(6)?,
            },
        })
    })
}

/// Where the warehouse has been moved to, if it has.
pub fn successor() -> Query<'static, String> {
    Query::column("SELECT location FROM successor", values![])
}

/// The queries with which every transaction starts.
pub struct Opening {
    warehouse: Query<'static, WarehouseRow>,
    successor: Query<'static, String>,
    now: Query<'static, i64>,
}

impl Opening {
    pub fn send(connection: &dyn Connection) -> Self {
        Self {
            warehouse: warehouse().sent(connection),
            successor: successor().sent(connection),
            now: query::now(connection).sent(connection),
        }
    }

    /// Gives the database's time too. A warehouse that has been moved is refused.
    pub fn receive(self, connection: &dyn Connection) -> Result<(WarehouseRow, i64), CatalogError> {
        let warehouse = self.warehouse.one(connection)?;
        if let Some(successor) = self.successor.optional(connection)? {
            return Err(Error::invalid(format!(
                "this warehouse has been moved to {successor}; use that one, once the `tamis move` has ended. If it was cut short, run it again"
            ))
            .into());
        }
        Ok((warehouse, self.now.one(connection)?))
    }
}

pub fn database_of(row: &Row) -> Result<Database, CatalogError> {
    let properties = serde_json::from_str(&row.get::<String>(3)?)?;
    Ok(Database {
        name: row.get(0)?,
        comment: row.get(1)?,
        location: row.get(2)?,
        properties,
        created_at: Some(row.get(4)?),
    })
}

pub fn functions(as_of: Option<Version>) -> Query<'static, FunctionEntry> {
    FUNCTIONS.select(&format!("WHERE {}", visible(as_of)), values![], |row| {
        Ok(FunctionEntry {
            name: TableName { database: row.get(0)?, table: row.get(1)? },
            statement: row.get(2)?,
            database: row.get(3)?,
        })
    })
}

pub fn principals() -> Query<'static, Arc<Principal>> {
    PRINCIPALS.select(&format!("WHERE {}", visible(None)), values![], |row| {
        Ok(Arc::new(stored::read_principal(row.get(0)?, &row.get::<String>(1)?)?))
    })
}

pub fn catalogs() -> Query<'static, AttachedCatalog> {
    CATALOGS.select(&format!("WHERE {}", visible(None)), values![], |row| {
        Ok(AttachedCatalog {
            name: row.get(0)?,
            kind: row.get(1)?,
            options: serde_json::from_str(&row.get::<String>(2)?)?,
        })
    })
}

pub fn databases(as_of: Option<Version>) -> Query<'static, Database> {
    DATABASES.select(&format!("WHERE {}", visible(as_of)), values![], database_of)
}

pub fn table_of(row: &Row) -> Result<Arc<Table>, CatalogError> {
    let name = TableName { database: row.get(1)?, table: row.get(2)? };
    Ok(Arc::new(stored::read_table(name, row.get(3)?, &row.get::<String>(4)?)?))
}

pub fn sizes_of(row: &Row) -> Result<TableSizes, CatalogError> {
    Ok(TableSizes {
        partitions: row.get(1)?,
        files: row.get(2)?,
        rows: row.get(3)?,
        bytes: row.get(4)?,
    })
}

/// A table's sizes. There is no row if it cannot be read at `as_of`.
pub fn sizes(id: TableId, as_of: Option<Version>) -> Query<'static, TableSizes> {
    TABLE_VERSIONS.select(
        &format!("WHERE table_id = ?1 AND {} ORDER BY ended LIMIT 1", visible(as_of)),
        values![id],
        sizes_of,
    )
}

/// The queries for the tables that meet a condition.
pub struct TableQueries {
    as_of: Option<Version>,
    definitions: Query<'static, TableEntry>,
    /// Each table's sizes, and the version that last changed it.
    states: Query<'static, (TableId, (TableSizes, Version))>,
}

impl TableQueries {
    pub fn send(
        connection: &dyn Connection,
        (condition, parameters): (&str, Vec<Value>),
        as_of: Option<Version>,
    ) -> Self {
        let visible = visible(as_of);
        let chosen = format!("WHERE {condition} AND {visible}");
        let definitions = TABLES.select(&chosen, parameters.clone(), move |row| {
            Ok(TableEntry {
                id: row.get(0)?,
                as_of,
                defined_at: row.get(6)?,
                changed_at: 0,
                created_time: row.get(5)?,
                sizes: TableSizes::default(),
                table: table_of(row)?,
            })
        });
        let states = TABLE_VERSIONS.select(
            &format!("WHERE table_id IN (SELECT id FROM tables {chosen}) AND {visible}"),
            parameters,
            |row| Ok((row.get(0)?, (sizes_of(row)?, row.get(5)?))),
        );
        Self { as_of, definitions: definitions.sent(connection), states: states.sent(connection) }
    }

    pub fn receive(self, connection: &dyn Connection) -> Result<Vec<TableEntry>, CatalogError> {
        let definitions = self.definitions.all(connection)?;
        let states: HashMap<_, _> = HashMap::from_iter(self.states.all(connection)?);
        let mut entries = Vec::new();
        for entry in definitions {
            match states.get(&entry.id) {
                Some(&(sizes, changed_at)) => {
                    entries.push(TableEntry { sizes, changed_at, ..entry })
                }
                None if self.as_of.is_some() => {}
                None => {
                    return Err(CatalogError::Damaged(format!(
                        "table {} has no current version",
                        entry.table.name
                    )));
                }
            }
        }
        Ok(entries)
    }
}

pub fn tables(
    connection: &dyn Connection,
    choice: TableChoice,
    as_of: Option<Version>,
) -> Result<Vec<TableEntry>, CatalogError> {
    let condition = match choice {
        TableChoice::InDatabase(database) => ("database = ?1", values![database]),
        TableChoice::Named(name) => {
            ("database = ?1 AND name = ?2", values![name.database, name.table])
        }
        // A slash is the character after a dot.
        TableChoice::InCatalog(catalog) => (
            "database > ?1 AND database < ?2",
            values![format!("{catalog}."), format!("{catalog}/")],
        ),
        TableChoice::Id(id) => ("id = ?1", values![id]),
    };
    TableQueries::send(connection, condition, as_of).receive(connection)
}

pub fn exported_files(directory: &str) -> Query<'static, ExportedFile> {
    Query::new(
        "SELECT name, byte_count, modified FROM exports WHERE directory = ?1",
        values![directory],
        |row| Ok(ExportedFile { name: row.get(0)?, bytes: row.get(1)?, modified: row.get(2)? }),
    )
}
