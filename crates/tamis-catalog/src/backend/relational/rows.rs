//! Writes rows with a checksum, and checks it as it reads them.
//!
//! SQLite does not notice a flipped bit in a value, and one in a bound or a bucket would lose rows in
//! silence. A row's last column is the CRC-32 of its others, taken from `ended` if it has one. So a
//! commit can end a row without reading it.

use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::value::{Cell, Row, Value};
use crate::entries::Version;
use crate::history::Versioned;

/// The `ended` of a row that is current.
pub const CURRENT: Version = i64::MAX;

/// One of the catalog's own tables.
#[derive(Clone, Copy)]
pub struct Relation {
    pub name: &'static str,
    /// Whether its checksum follows `began` and `ended`.
    is_versioned: bool,
}

const fn versioned(name: &'static str) -> Relation {
    Relation { name, is_versioned: true }
}

const fn plain(name: &'static str) -> Relation {
    Relation { name, is_versioned: false }
}

pub const WAREHOUSE: Relation = plain("warehouse");
pub const COMMITS: Relation = plain("commits");
pub const DATABASES: Relation = versioned("databases");
pub const FUNCTIONS: Relation = versioned("functions");
pub const PRINCIPALS: Relation = versioned("principals");
pub const CATALOGS: Relation = versioned("catalogs");
pub const OBSERVATIONS: Relation = plain("observations");
pub const TABLES: Relation = versioned("tables");
pub const FORGOTTEN_NAMES: Relation = plain("forgotten_names");
pub const TABLE_VERSIONS: Relation = versioned("table_versions");
pub const EXPIRIES: Relation = plain("expiries");
pub const PARTITIONS: Relation = versioned("partitions");
pub const PARTITION_BOUNDS: Relation = plain("partition_bounds");
pub const PARTITION_DETAILS: Relation = plain("partition_details");
pub const LAYOUTS: Relation = plain("layouts");
pub const FILES: Relation = versioned("files");
pub const BOUNDS: Relation = plain("bounds");
pub const INDEX_RUNS: Relation = versioned("index_runs");
pub const INDEXED_FILES: Relation = versioned("indexed_files");

/// Every table that has checksums.
pub const RELATIONS: [Relation; 19] = [
    WAREHOUSE,
    COMMITS,
    DATABASES,
    FUNCTIONS,
    PRINCIPALS,
    CATALOGS,
    OBSERVATIONS,
    TABLES,
    FORGOTTEN_NAMES,
    TABLE_VERSIONS,
    EXPIRIES,
    PARTITIONS,
    PARTITION_BOUNDS,
    PARTITION_DETAILS,
    LAYOUTS,
    FILES,
    BOUNDS,
    INDEX_RUNS,
    INDEXED_FILES,
];

/// The condition for a row to be of a past version, or else of the latest. The latest is one seek in
/// each index, however much history there is.
pub fn visible(as_of: Option<Version>) -> String {
    match as_of {
        None => format!("ended = {CURRENT}"),
        Some(version) => format!("ended > {version} AND began <= {version}"),
    }
}

/// What a versioned row says, with the versions that have it.
pub fn with_versions<T>(row: &Row, value: T) -> Result<Versioned<T>, CatalogError> {
    let ended: Version = row.get(row.0.len() - 1)?;
    Ok(Versioned {
        began: row.get(row.0.len() - 2)?,
        ended: (ended != CURRENT).then_some(ended),
        value,
    })
}

impl Relation {
    /// `cells` are a row's, without its checksum. `buffer` is only room to work in.
    fn checksum(self, cells: &[Cell], buffer: &mut Vec<u8>) -> i64 {
        let (ended, summed) = match cells {
            [summed @ .., Cell::Integer(ended)] if self.is_versioned => (*ended, summed),
            _ => (0, cells),
        };
        buffer.clear();
        for cell in summed {
            let (tag, number, bytes) = match *cell {
                Cell::Null => (0, 0, &[][..]),
                Cell::Integer(number) => (1, number, &[][..]),
                Cell::Text(bytes) => (3, bytes.len() as i64, bytes),
                Cell::Blob(bytes) => (4, bytes.len() as i64, bytes),
            };
            buffer.push(tag);
            buffer.extend_from_slice(&number.to_le_bytes());
            buffer.extend_from_slice(bytes);
        }
        ended.wrapping_sub(crc32fast::hash(buffer).into())
    }

    /// `values` are for all its columns but the checksum, in order.
    pub fn insert(
        self,
        connection: &dyn Connection,
        mut values: Vec<Value>,
    ) -> Result<(), CatalogError> {
        let checksum =
            self.checksum(&Vec::from_iter(values.iter().map(Value::as_cell)), &mut Vec::new());
        values.push(checksum.into());
        connection.insert(self.name, values)
    }

    /// Has `version` end the current rows that meet a condition.
    pub fn end(
        self,
        connection: &dyn Connection,
        version: Version,
        condition: &str,
        mut parameters: Vec<Value>,
    ) -> Result<(), CatalogError> {
        if parameters.contains(&Value::Integers(Vec::new())) {
            return Ok(());
        }
        parameters.push(version.into());
        let new = parameters.len();
        let sql = format!(
            "UPDATE {} SET ended = ?{new}, checksum = checksum - ended + ?{new} WHERE {condition} AND ended = {CURRENT}",
            self.name
        );
        connection.execute(&sql, parameters)
    }

    pub fn delete(
        self,
        connection: &dyn Connection,
        condition: &str,
        parameters: Vec<Value>,
    ) -> Result<(), CatalogError> {
        connection.execute(&format!("DELETE FROM {} WHERE {condition}", self.name), parameters)
    }

    /// Reads whole rows, which `decode` is given without their checksums. `clauses` are what follows its name in FROM.
    pub fn select<'a, T>(
        self,
        clauses: &str,
        parameters: Vec<Value>,
        decode: impl Fn(&Row) -> Result<T, CatalogError> + 'a,
    ) -> Query<'a, T> {
        let buffer = std::cell::RefCell::default();
        Query::new(format!("SELECT * FROM {} {clauses}", self.name), parameters, move |row| {
            match row.0 {
                [cells @ .., Cell::Integer(checksum)]
                    if *checksum == self.checksum(cells, &mut buffer.borrow_mut()) =>
                {
                    decode(&Row(cells))
                }
                _ => Err(CatalogError::Damaged(format!(
                    "a row of `{}` fails its checksum",
                    self.name
                ))),
            }
        })
    }
}
