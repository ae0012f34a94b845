//! The warehouse as it was when a statement began.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, Params};
use tamis_model::{DEFAULT_DATABASE, DataFile, Error, Layout, Result, TableName, Uri};

use crate::database::{self, CatalogError};
use crate::lease::Lease;
use crate::{
    Change, ColumnStatistics, Database, ExportedFile, FileEntry, Partition, STORE, TableEntry,
    commit, gc, hive_layout, stored,
};

/// Every file that a snapshot names stays readable until the snapshot is dropped or commits.
#[derive(Debug)]
pub struct Snapshot {
    warehouse: PathBuf,
    /// Whose temporary tables it sees, or else empty.
    owner: String,
    /// Those that have been read, by id.
    layouts: Mutex<HashMap<i64, Arc<Layout>>>,
    /// Absent if nothing has ever been written to the warehouse.
    open: Option<Open>,
}

#[derive(Debug)]
pub(crate) struct Open {
    /// Inside a read transaction until the commit.
    connection: Mutex<Connection>,
    pub lease: Lease,
    commit: i64,
}

impl Snapshot {
    /// A warehouse that does not exist reads as empty, and is not created.
    pub fn for_reading(warehouse: &Path) -> Result<Self> {
        let begin = || {
            // The version is checked first, so that a newer warehouse is refused untouched.
            let connection = database::open(warehouse)?;
            let lease = Lease::take(warehouse)?;
            connection.execute_batch("BEGIN")?;
            let commit = database::latest_commit(&connection)?;
            lease.record(commit)?;
            Ok(Open { connection: Mutex::new(connection), lease, commit })
        };
        let catalog = database::path(warehouse);
        let exists = catalog.try_exists().map_err(Error::io("open", &catalog))?;
        Ok(Self {
            warehouse: warehouse.into(),
            owner: String::new(),
            layouts: Mutex::default(),
            open: exists
                .then(begin)
                .transpose()
                .map_err(|fault: CatalogError| fault.named(warehouse))?,
        })
    }

    /// Creates the warehouse if need be.
    pub fn for_writing(warehouse: &Path) -> Result<Self> {
        database::create(warehouse).map_err(|fault| fault.named(warehouse))?;
        Self::for_reading(warehouse)
    }

    /// Lets it see the temporary tables of an [`TemporaryOwner`](crate::Owner), which hide others.
    pub fn show_temporary_tables(&mut self, owner: &str) {
        self.owner = owner.into();
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    /// A directory on the warehouse's own disk for nameless temporary files, if there is one.
    pub fn spill_directory(&self) -> Option<PathBuf> {
        self.open.as_ref().map(|_| self.warehouse.join(STORE))
    }

    pub(crate) fn read<T: Default>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, CatalogError>,
    ) -> Result<T> {
        let Some(open) = &self.open else {
            return Ok(T::default());
        };
        let connection = open.connection.lock().unwrap_or_else(PoisonError::into_inner);
        query(&connection).map_err(|fault| fault.named(&self.warehouse))
    }

    /// In order of name.
    pub fn databases(&self) -> Result<Vec<Database>> {
        let mut all: Vec<_> = self.read(|connection| {
            let mut query = connection.prepare("SELECT name, comment FROM databases ORDER BY 1")?;
            query
                .query_and_then([], |row| Ok(Database { name: row.get(0)?, comment: row.get(1)? }))?
                .collect()
        })?;
        all.extend(
            all.is_empty().then(|| Database { name: DEFAULT_DATABASE.into(), comment: None }),
        );
        Ok(all)
    }

    /// The tables and views of a database, in order of name. A temporary table comes before the
    /// one that it hides.
    pub fn tables(&self, database: &str) -> Result<Vec<TableEntry>> {
        self.tables_where("", [database, &self.owner])
    }

    pub fn table(&self, name: &TableName) -> Result<Option<TableEntry>> {
        let found = self.tables_where("AND name = ?3", [&name.database, &self.owner, &name.table]);
        Ok(found?.into_iter().next())
    }

    fn tables_where(&self, test: &str, parameters: impl Params) -> Result<Vec<TableEntry>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(&format!(
                "SELECT id, created_time, database, name, owner, definition, partition_count
                 FROM tables
                 WHERE database = ?1 AND +owner IN ('', ?2) {test} ORDER BY name, owner DESC"
            ))?;
            let tables = query.query_and_then(parameters, |row| {
                let name = TableName { database: row.get(2)?, table: row.get(3)? };
                let table = stored::read_table(name, row.get(4)?, &row.get::<_, String>(5)?)?;
                Ok(TableEntry {
                    id: row.get(0)?,
                    created_time: row.get(1)?,
                    partition_count: row.get(6).map(i64::unsigned_abs)?,
                    table,
                })
            })?;
            tables.collect()
        })
    }

    /// In the order they were written.
    pub fn files(&self, partition: &Partition) -> Result<Vec<FileEntry>> {
        self.files_where("partition_id", partition.id)
    }

    pub fn file(&self, id: i64) -> Result<Option<FileEntry>> {
        Ok(self.files_where("f.id", id)?.pop())
    }

    fn files_where(&self, column: &str, id: i64) -> Result<Vec<FileEntry>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(&format!(
                "SELECT f.id, name, path, layout_id, definition, bucket,
                        row_count, byte_count, page_count, modified, column_count, checksums
                 FROM files f JOIN layouts l ON l.id = layout_id
                 WHERE {column} = ?1 ORDER BY f.id"
            ))?;
            let mut layouts = self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
            let files = query.query_and_then([id], |row| {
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
                        uri: Uri::from_stored(&row.get::<_, String>(2)?),
                        layout,
                        bucket: row.get(5)?,
                        rows: count(6)?,
                        bytes: count(7)?,
                        pages: count(8)?,
                        modified: row.get(9)?,
                        columns: count(10)? as usize,
                        checksums: row.get::<_, Option<Vec<u8>>>(11)?.map(Arc::from),
                    },
                })
            })?;
            files.collect()
        })
    }

    /// The id of a file's partition, and the file's count of rows.
    pub fn partition_and_rows(&self, file: i64) -> Result<(i64, i64)> {
        self.read(|connection| {
            let mut query = connection
                .prepare_cached("SELECT partition_id, row_count FROM files WHERE id = ?1")?;
            Ok(query.query_row([file], |row| row.try_into())?)
        })
    }

    /// In order of position.
    pub fn statistics(&self, partition: i64) -> Result<Vec<ColumnStatistics>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT position, null_count, distinct_count, min, max FROM statistics
                 WHERE partition_id = ?1 ORDER BY position",
            )?;
            let columns = query.query_and_then([partition], |row| {
                let count = |at| row.get(at).map(i64::unsigned_abs);
                Ok(ColumnStatistics {
                    position: count(0)? as usize,
                    nulls: count(1)?,
                    distinct: count(2)?,
                    min: row.get(3)?,
                    max: row.get(4)?,
                })
            })?;
            columns.collect()
        })
    }

    /// What exports have put in a directory.
    pub fn exported(&self, directory: &str) -> Result<Vec<ExportedFile>> {
        self.read(|connection| {
            let mut query = connection
                .prepare("SELECT name, byte_count, modified FROM exports WHERE directory = ?1")?;
            let files = query.query_and_then([directory], |row| {
                let bytes = row.get(1).map(i64::unsigned_abs)?;
                Ok(ExportedFile { name: row.get(0)?, bytes, modified: row.get(2)? })
            })?;
            files.collect()
        })
    }

    /// Lets go of the files that it names. Nothing may be read from it afterwards.
    pub fn stop_reading(&self) -> Result<()> {
        self.read(|connection| {
            connection.execute_batch("COMMIT")?;
            Ok(self.writable()?.lease.record(i64::MAX)?)
        })
    }

    pub(crate) fn writable(&self) -> Result<&Open> {
        self.open
            .as_ref()
            .ok_or_else(|| Error::internal("the warehouse was not opened for writing"))
    }

    /// Makes the directory for this statement's new files, and gives it relative to the warehouse.
    /// Files there that no commit names are removed when the statement ends.
    pub fn new_files_directory(&self) -> Result<Uri> {
        let relative = self.writable()?.lease.data_directory();
        let directory = self.warehouse.join(&relative);
        fs::create_dir_all(&directory).map_err(Error::io("create", &directory))?;
        Ok(Uri::from_stored(&relative))
    }

    /// Applies all the changes or none. New files must have been synced. This ends the snapshot.
    /// `time` is in seconds since 1970.
    ///
    /// The view is then brought up to date and unseen files are removed. The commit stands if
    /// those fail, so their failures come back as warnings.
    pub fn commit(&self, changes: &[Change], time: i64) -> Result<Vec<String>> {
        let open = self.writable()?;
        let warehouse = self.warehouse.as_path();
        let new_files = warehouse.join(open.lease.data_directory());
        if new_files.exists() {
            new_files.ancestors().take(3).try_for_each(database::sync_directory)?;
        }
        self.read(|connection| {
            connection.execute_batch("COMMIT")?;
            commit::apply(warehouse, connection, open.commit, time, changes)?;
            let chores = [
                ("update the directory view", hive_layout::refresh(warehouse, connection)),
                ("remove old files", gc::run(warehouse, connection, &open.lease)),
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
            let _ = self.read(|connection| {
                database::end_reading(connection)?;
                gc::abandon(&self.warehouse, connection, &open.lease)
            });
        }
    }
}
