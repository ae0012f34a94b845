//! The warehouse as it was when a statement began.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, OptionalExtension};
use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, DataFile, Error, Layout, Result};

use crate::database::{self, Fault};
use crate::lease::Lease;
use crate::{Change, FileEntry, Partition, STORE, TableEntry, clean_up, commit, stored, view};

/// Every file that a snapshot names stays readable until the snapshot is dropped or commits.
#[derive(Debug)]
pub struct Snapshot {
    warehouse: PathBuf,
    /// Absent if nothing has ever been written to the warehouse.
    open: Option<Open>,
}

#[derive(Debug)]
struct Open {
    /// Inside a read transaction until the commit.
    connection: Mutex<Connection>,
    lease: Lease,
    commit: i64,
}

impl Snapshot {
    /// A warehouse that does not exist reads as empty, and is not created.
    pub fn for_reading(warehouse: &Path) -> Result<Self> {
        let begin = || {
            // The version is checked first, so that a newer warehouse is refused untouched.
            let connection = database::open(warehouse)?;
            let mut lease = Lease::take(warehouse)?;
            connection.execute_batch("BEGIN")?;
            let commit = database::latest_commit(&connection)?;
            lease.record(commit)?;
            Ok(Open { connection: Mutex::new(connection), lease, commit })
        };
        let catalog = database::path(warehouse);
        let exists = catalog.try_exists().map_err(Error::io("open", &catalog))?;
        Ok(Self {
            warehouse: warehouse.into(),
            open: exists.then(begin).transpose().map_err(|fault: Fault| fault.named(warehouse))?,
        })
    }

    /// Creates the warehouse if need be.
    pub fn for_writing(warehouse: &Path) -> Result<Self> {
        database::create(warehouse).map_err(|fault| fault.named(warehouse))?;
        Self::for_reading(warehouse)
    }

    pub fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    /// A directory on the warehouse's own disk for nameless temporary files, if there is one.
    pub fn spill_directory(&self) -> Option<PathBuf> {
        self.open.as_ref().map(|_| self.warehouse.join(STORE))
    }

    fn read<T: Default>(&self, query: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T> {
        let Some(open) = &self.open else {
            return Ok(T::default());
        };
        let connection = open.connection.lock().unwrap_or_else(PoisonError::into_inner);
        query(&connection).map_err(|fault| fault.named(&self.warehouse))
    }

    pub fn table_names(&self) -> Result<Vec<String>> {
        self.read(|connection| {
            let mut names = connection.prepare("SELECT name FROM tables ORDER BY name")?;
            Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub fn table(&self, name: &str) -> Result<Option<TableEntry>> {
        self.read(|connection| {
            let found: Option<(i64, String)> = connection
                .prepare_cached("SELECT id, definition FROM tables WHERE name = ?1")?
                .query_row([name], |row| row.try_into())
                .optional()?;
            let Some((id, json)) = found else {
                return Ok(None);
            };
            let table = stored::read_table(name, &json)?;
            Ok(Some(TableEntry { id, table }))
        })
    }

    /// In order of name.
    pub fn partitions(&self, table: &TableEntry) -> Result<Vec<Partition>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT id, name, part_values, location FROM partitions
                 WHERE table_id = ?1 ORDER BY name",
            )?;
            let partitions = query.query_and_then([table.id], |row| {
                Ok(Partition {
                    id: row.get(0)?,
                    name: row.get(1)?,
                    values: PartitionValues(serde_json::from_str(&row.get::<_, String>(2)?)?),
                    location: row.get(3)?,
                })
            })?;
            partitions.collect()
        })
    }

    /// In the order they were written.
    pub fn files(&self, partition: &Partition) -> Result<Vec<FileEntry>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT f.id, name, path, layout_id, definition, bucket,
                        row_count, byte_count, page_count, modified
                 FROM files f JOIN layouts l ON l.id = layout_id
                 WHERE partition_id = ?1 ORDER BY f.id",
            )?;
            let mut layouts: HashMap<i64, Arc<Layout>> = HashMap::new();
            let files = query.query_and_then([partition.id], |row| {
                let layout = match layouts.get(&row.get(3)?) {
                    Some(layout) => Arc::clone(layout),
                    None => Arc::new(stored::read_layout(&row.get::<_, String>(4)?)?),
                };
                layouts.insert(row.get(3)?, Arc::clone(&layout));
                let count = |at| row.get(at).map(i64::unsigned_abs);
                Ok(FileEntry {
                    id: row.get(0)?,
                    name: row.get(1)?,
                    file: DataFile {
                        path: row.get(2)?,
                        layout,
                        bucket: row.get(5)?,
                        rows: count(6)?,
                        bytes: count(7)?,
                        pages: count(8)?,
                        modified: row.get(9)?,
                    },
                })
            })?;
            files.collect()
        })
    }

    /// Each file's bounds on the column at `position`, where they are known.
    pub fn bounds(&self, files: &[&FileEntry], position: usize) -> Result<Vec<Option<Bounds>>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT min, max FROM bounds WHERE file_id = ?1 AND position = ?2",
            )?;
            let bounds = files.iter().map(|file| {
                let found = query.query_row((file.id, position as i64), |row| row.try_into());
                Ok(found.optional()?.map(|(min, max)| Bounds { min, max }))
            });
            bounds.collect()
        })
    }

    fn writable(&self) -> Result<&Open> {
        self.open
            .as_ref()
            .ok_or_else(|| Error::internal("the warehouse was not opened for writing"))
    }

    /// Makes the directory for this statement's new files, and gives it relative to the warehouse.
    /// Files there that no commit names are removed when the statement ends.
    pub fn new_files_directory(&self) -> Result<String> {
        let relative = self.writable()?.lease.data_directory();
        let directory = self.warehouse.join(&relative);
        fs::create_dir_all(&directory).map_err(Error::io("create", &directory))?;
        Ok(relative)
    }

    /// Applies all the changes or none. New files must have been synced. This ends the snapshot.
    ///
    /// The view is then brought up to date and unseen files are removed. The commit stands if
    /// those fail, so their failures come back as warnings.
    pub fn commit(&self, changes: &[Change]) -> Result<Vec<String>> {
        let (open, warehouse) = (self.writable()?, self.warehouse.as_path());
        let new_files = warehouse.join(open.lease.data_directory());
        if new_files.exists() {
            new_files.ancestors().take(3).try_for_each(database::sync_directory)?;
        }
        self.read(|connection| {
            connection.execute_batch("COMMIT")?;
            commit::apply(warehouse, connection, open.commit, changes)?;
            let chores = [
                ("update the directory view", view::refresh(warehouse, connection)),
                ("remove old files", clean_up::run(warehouse, connection, &open.lease)),
            ];
            let warnings = chores.into_iter().filter_map(|(chore, outcome)| {
                let cause = outcome.err()?.named(warehouse);
                Some(format!(
                    "committed, but could not {chore}, which the next write retries: {cause}"
                ))
            });
            Ok(warnings.collect())
        })
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if let Some(open) = &self.open {
            // On failure the lease is left behind, dead, and the next write clears it.
            let _ =
                self.read(|connection| clean_up::abandon(&self.warehouse, connection, &open.lease));
        }
    }
}
