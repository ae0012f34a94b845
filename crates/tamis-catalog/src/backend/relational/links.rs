//! Keeps the Hive layout in step with the commits.
//!
//! A commit records which links it made stale, in its own transaction, and [`refresh`] works through
//! that list. So the next write finishes whatever a crash left undone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tamis_model::{TableName, Uri};

use super::backend::Backend;
use super::connection::Connection;
use super::error::CatalogError;
use super::query::Query;
use super::rows::{CURRENT, FILES};
use super::value::{Row, values};
use crate::entries::PartitionId;
use crate::hive_layout::{HiveLayoutFault, PartitionDirectory};
use crate::warehouse_files::step;

/// The name of the lock that guards the Hive layout.
pub const LOCK: &str = "lock";

/// One partition's directory, and what the latest commit says of it.
struct Directory<'a> {
    connection: &'a dyn Connection,
    on_disk: PartitionDirectory<'a>,
    /// With its count of files. `None` if there is no such partition now.
    partition: Option<(PartitionId, u64)>,
    /// Each with its row's id.
    stale: Vec<(i64, Option<(String, Uri)>)>,
}

impl<'a> Directory<'a> {
    fn new(
        warehouse: &'a Path,
        connection: &'a dyn Connection,
        table: &TableName,
        partition: &str,
    ) -> Result<Self, CatalogError> {
        let sql = format!(
            "SELECT p.id, file_count FROM tables t CROSS JOIN partitions p WHERE p.table_id = t.id
             AND t.database = ?1 AND t.name = ?2 AND t.ended = {CURRENT} AND t.session = '' AND p.ended = {CURRENT} AND p.name = ?3 AND location IS NULL"
        );
        let found = Query::new(sql, values![table.database, table.table, partition], |row| {
            Ok((row.get(0)?, row.get(1)?))
        });
        Ok(Self {
            connection,
            on_disk: PartitionDirectory::new(warehouse, table, partition),
            partition: found.optional(connection)?,
            stale: Vec::new(),
        })
    }

    /// Each with its name, in that order: all, or those that have these names.
    fn files(&self, names: Option<Vec<String>>) -> Result<Vec<(String, Uri)>, CatalogError> {
        let Some((partition, _)) = self.partition else {
            return Ok(Vec::new());
        };
        let (has_name, parameters) = names.map_or(("", values![partition]), |names| {
            ("AND name IN ?2", values![partition, names])
        });
        let clauses =
            format!("WHERE partition_id = ?1 AND ended = {CURRENT} {has_name} ORDER BY name");
        FILES
            .select(&clauses, parameters, |row| Ok((row.get(3)?, row.get(4)?)))
            .all(self.connection)
    }

    /// Adds the ids of the stale links that it has dealt with to `done`, and gives what is still wrong.
    fn refresh(
        &self,
        done: &mut Vec<i64>,
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
        let mut refreshed = Vec::new();
        let mut wanted = Vec::new();
        let mut has_remote_files = false;
        let names = self.stale.iter().filter_map(|(_, file)| Some(file.as_ref()?.0.clone()));
        let current = BTreeMap::from_iter(self.files(Some(names.collect()))?);
        for (id, file) in &self.stale {
            match file {
                Some((_, uri)) if uri.as_local().is_none() => has_remote_files = true,
                Some((name, uri)) if current.get(name) == Some(uri) => {
                    wanted.push((*id, name, uri));
                    continue;
                }
                Some((name, uri)) => self.on_disk.unlink(name, uri)?,
                None => {}
            }
            refreshed.push(*id);
        }
        // An upgraded catalog may know of a stale directory, and of none of its files.
        if has_remote_files || self.partition.is_none_or(|(_, files)| files == 0) {
            self.on_disk.list_remote_files(&self.files(None)?)?;
        }
        let mut is_blocked = false;
        let mut linked = Ok(());
        for (id, name, uri) in wanted {
            match self.on_disk.link(name, uri) {
                Ok(true) => refreshed.push(id),
                Ok(false) => is_blocked = true,
                Err(error) => linked = linked.and(Err(error)),
            }
        }
        let names = self.on_disk.finish()? as u64;
        done.append(&mut refreshed);
        linked?;
        // Counting is far cheaper than looking at every file.
        match self.partition {
            Some((_, files)) if is_blocked || names > if has_remote_files { 0 } else { files } => {
                self.faults()
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Leaves out what a refresh is yet to put right.
    fn faults(&self) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
        let mut faults = self.on_disk.faults(&self.files(None)?)?;
        faults.retain(|(path, fault)| match fault {
            HiveLayoutFault::Outdated => self.stale.is_empty(),
            HiveLayoutFault::Foreign => {
                let mut stale = self.stale.iter().filter_map(|(_, file)| file.as_ref());
                !stale.any(|(name, uri)| path.ends_with(name) && self.on_disk.shows(name, uri))
            }
        });
        Ok(faults)
    }
}

/// The stale links of each table and partition.
type StaleLinks = BTreeMap<(TableName, String), Vec<(i64, Option<(String, Uri)>)>>;

fn stale_links(connection: &dyn Connection) -> Result<StaleLinks, CatalogError> {
    let mut links = StaleLinks::new();
    let decode = |row: &Row| {
        let table = TableName { database: row.get(1)?, table: row.get(2)? };
        Ok(((table, row.get(3)?), (row.get(0)?, row.get::<Option<String>>(4)?.zip(row.get(5)?))))
    };
    for (directory, link) in
        Query::new("SELECT * FROM stale_links ORDER BY id", values![], decode).all(connection)?
    {
        links.entry(directory).or_default().push(link);
    }
    Ok(links)
}

pub fn has_stale_links(
    connection: &dyn Connection,
    table: &TableName,
) -> Result<bool, CatalogError> {
    let query = Query::<i64>::column(
        "SELECT id FROM stale_links WHERE database = ?1 AND table_name = ?2 LIMIT 1",
        values![table.database, table.table],
    );
    Ok(query.optional(connection)?.is_some())
}

/// Makes and removes the stale links, and adds to `warnings` what other people have put beside them. A
/// link that fails stays stale, and holds up no other. A warehouse in a remote store has no layout.
pub fn refresh(
    backend: &dyn Backend,
    connection: &dyn Connection,
    warnings: &mut Vec<String>,
) -> Result<(), CatalogError> {
    let Some(warehouse) = backend.warehouse().data.as_local() else {
        return Ok(());
    };
    if Query::<i64>::column("SELECT id FROM stale_links LIMIT 1", values![])
        .optional(connection)?
        .is_none()
    {
        return Ok(());
    }
    let lock = backend.lock(LOCK)?;

    let mut done = Vec::new();
    let mut first_failure = None;
    connection.read(|| {
        for ((table, partition), stale) in stale_links(connection)? {
            let directory =
                Directory { stale, ..Directory::new(warehouse, connection, &table, &partition)? };
            match directory.refresh(&mut done) {
                Ok(faults) => warnings
                    .extend(faults.first().map(|(path, fault)| fault.describe(path, &table))),
                Err(failure) => _ = first_failure.get_or_insert(failure),
            }
        }
        Ok(())
    })?;
    if !done.is_empty() {
        lock.check()?;
        step("mark the layout as current", warehouse)?;
        connection.execute_now("DELETE FROM stale_links WHERE id IN ?1", values![done])?;
    }
    first_failure.map_or(Ok(()), Err)
}

/// The layout follows the latest commit, so it is compared with that and not with a snapshot. The caller holds
/// [`LOCK`], and is in a transaction.
pub fn faults(
    warehouse: &Path,
    connection: &dyn Connection,
    table: &TableName,
    partitions: &[&str],
) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
    let mut links = stale_links(connection)?;
    let mut faults = Vec::new();
    for partition in partitions {
        let stale = links.remove(&(table.clone(), partition.to_string())).unwrap_or_default();
        faults.extend(
            Directory { stale, ..Directory::new(warehouse, connection, table, partition)? }
                .faults()?,
        );
    }
    Ok(faults)
}
