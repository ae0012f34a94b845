//! Keeps the Hive layout in step with the commits.
//!
//! A commit records which links it made stale, in its own transaction, and [`refresh`] works through
//! that list. So the next write finishes whatever a crash left undone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Row};
use tamis_model::{TableName, Uri};

use super::error::CatalogError;
use super::rows::{CURRENT, FILES, count, json_list};
use crate::entries::PartitionId;
use crate::hive_layout::{HiveLayoutFault, PartitionDirectory};
use crate::warehouse_files::{lock, step};

/// One partition's directory, and what the latest commit says of it.
struct Directory<'a> {
    connection: &'a Connection,
    on_disk: PartitionDirectory<'a>,
    /// With its count of files. `None` if there is no such partition now.
    partition: Option<(PartitionId, u64)>,
    /// Each with its row's id.
    stale: Vec<(i64, Option<(String, Uri)>)>,
}

impl<'a> Directory<'a> {
    fn new(
        warehouse: &'a Path,
        connection: &'a Connection,
        table: &TableName,
        partition: &str,
    ) -> Result<Self, CatalogError> {
        let mut query = connection.prepare_cached(&format!(
            "SELECT p.id, file_count FROM tables t CROSS JOIN partitions p ON p.table_id = t.id
             WHERE (t.database, t.name, t.ended, t.session) = (?1, ?2, {CURRENT}, '') AND p.ended = {CURRENT} AND p.name = ?3 AND location IS NULL"
        ))?;
        let found = query.query_row([&table.database, &table.table, partition], |row| {
            Ok((row.get(0)?, count(row, 1)?))
        });
        Ok(Self {
            connection,
            on_disk: PartitionDirectory::new(warehouse, table, partition),
            partition: found.optional()?,
            stale: Vec::new(),
        })
    }

    /// Each with its name, in that order: all, or the one that has `name`.
    fn files(&self, name: Option<&str>) -> Result<Vec<(String, Uri)>, CatalogError> {
        let has_name = if name.is_some() { "name = ?2" } else { "?2 IS NULL" };
        let clauses =
            format!("WHERE partition_id = ?1 AND ended = {CURRENT} AND {has_name} ORDER BY name");
        let read = |row: &Row| Ok((row.get(3)?, Uri::from_stored(&row.get::<_, String>(4)?)));
        FILES.select(self.connection, &clauses, (self.partition.map(|(id, _)| id), name), read)
    }

    /// Adds the ids of the stale links that it has dealt with to `done`, and gives what is still wrong.
    fn refresh(
        &self,
        done: &mut Vec<i64>,
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
        let mut refreshed = Vec::new();
        let mut wanted = Vec::new();
        let mut has_remote_files = false;
        for (id, file) in &self.stale {
            match file {
                Some((_, uri)) if uri.as_local().is_none() => has_remote_files = true,
                Some((name, uri))
                    if self.files(Some(name))?.iter().any(|(_, current)| current == uri) =>
                {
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

fn stale_links(connection: &Connection) -> Result<StaleLinks, CatalogError> {
    let mut links = StaleLinks::new();
    let mut query = connection.prepare_cached("SELECT * FROM stale_links ORDER BY id")?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let table = TableName { database: row.get(1)?, table: row.get(2)? };
        let uri = row.get::<_, Option<String>>(5)?.as_deref().map(Uri::from_stored);
        links
            .entry((table, row.get(3)?))
            .or_default()
            .push((row.get(0)?, row.get::<_, Option<String>>(4)?.zip(uri)));
    }
    Ok(links)
}

pub(super) fn has_stale_links(
    connection: &Connection,
    table: &TableName,
) -> Result<bool, CatalogError> {
    Ok(connection
        .prepare("SELECT 1 FROM stale_links WHERE database = ?1 AND table_name = ?2")?
        .exists([&table.database, &table.table])?)
}

/// Makes and removes the stale links, and adds to `warnings` what other people have put beside them. A
/// link that fails stays stale, and holds up no other.
pub(super) fn refresh(
    warehouse: &Path,
    connection: &Connection,
    warnings: &mut Vec<String>,
) -> Result<(), CatalogError> {
    let _exclusive = lock(warehouse)?;
    let reading = connection.unchecked_transaction()?;
    let mut done = Vec::new();
    let mut first_failure = Ok(());
    for ((table, partition), stale) in stale_links(connection)? {
        let directory =
            Directory { stale, ..Directory::new(warehouse, connection, &table, &partition)? };
        match directory.refresh(&mut done) {
            Ok(faults) => {
                warnings.extend(faults.first().map(|(path, fault)| fault.describe(path, &table)))
            }
            Err(failure) => first_failure = first_failure.and(Err(failure)),
        }
    }
    reading.finish()?;
    if !done.is_empty() {
        step("mark the layout as current", warehouse)?;
        connection.execute(
            "DELETE FROM stale_links WHERE id IN (SELECT value FROM json_each(?1))",
            [json_list(&done)?],
        )?;
    }
    first_failure
}

/// The layout follows the latest commit, so it is compared with that and not with a snapshot.
pub(super) fn faults(
    warehouse: &Path,
    connection: &Connection,
    table: &TableName,
    partitions: &[&str],
) -> Result<Vec<(PathBuf, HiveLayoutFault)>, CatalogError> {
    let _exclusive = lock(warehouse)?;
    let _reading = connection.unchecked_transaction()?;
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
