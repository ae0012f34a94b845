//! A snapshot as an open read transaction.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;
use tamis_model::{Bounds, DEFAULT_DATABASE, Error, Result, TableName, Uri};

use super::error::CatalogError;
use super::files::{self, Layouts};
use super::lease::FileLease;
use super::{backup, commit, connection, gc, indexes, partitions, stale_directories, tables};
use crate::catalog::{Lease, Transaction};
use crate::change::Change;
use crate::entries::{
    ColumnStatistics, Database, ExportedFile, FileEntry, FileId, IndexedFile, Partition,
    PartitionId, RunEntry, TableEntry, ValueRange,
};
use crate::warehouse_files::sync_directory;

/// The warehouse as it was when a statement began.
#[derive(Debug)]
pub(super) struct SqliteTransaction {
    warehouse: PathBuf,
    /// The lease whose temporary tables it sees, or else empty.
    owner: String,
    layouts: Mutex<Layouts>,
    /// `None` if the warehouse does not exist.
    snapshot: Option<Snapshot>,
}

/// One commit, held open for reading.
#[derive(Debug)]
struct Snapshot {
    lease: Arc<FileLease>,
    /// Inside a read transaction until the statement commits.
    connection: Mutex<Connection>,
    commit: i64,
}

impl Snapshot {
    fn take(warehouse: &Path) -> Result<Self, CatalogError> {
        // The format is checked first, so that a newer warehouse is refused untouched.
        let connection = connection::open(warehouse)?;
        let lease = Arc::new(FileLease::for_statement(warehouse)?);
        connection.execute_batch("BEGIN")?;
        let commit = connection::latest_commit(&connection)?;
        lease.lock.record(commit)?;
        Ok(Self { lease, connection: Mutex::new(connection), commit })
    }
}

impl SqliteTransaction {
    pub fn begin(warehouse: &Path, owner: &str) -> Result<Self> {
        let snapshot =
            connection::exists(warehouse)?.then(|| Snapshot::take(warehouse)).transpose();
        Ok(Self {
            warehouse: warehouse.into(),
            owner: owner.into(),
            layouts: Mutex::default(),
            snapshot: snapshot.map_err(|error| error.in_warehouse(warehouse))?,
        })
    }

    /// Runs `work` on the snapshot, which must exist.
    fn with_snapshot<T>(
        &self,
        work: impl FnOnce(&Connection, &Snapshot) -> Result<T, CatalogError>,
    ) -> Result<T> {
        let snapshot = self.snapshot.as_ref().ok_or_else(|| {
            Error::invalid(format!("there is no warehouse at {}", self.warehouse.display()))
        })?;
        let connection = snapshot.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&connection, snapshot).map_err(|error| error.in_warehouse(&self.warehouse))
    }

    /// A warehouse that does not exist lists nothing.
    fn list<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<Vec<T>, CatalogError>,
    ) -> Result<Vec<T>> {
        match self.snapshot {
            Some(_) => self.with_snapshot(|connection, _| query(connection)),
            None => Ok(Vec::new()),
        }
    }

    /// As [`Self::list`], for a query about `ids`, which need not be made if there are none.
    fn list_for<T>(
        &self,
        ids: &[i64],
        query: impl FnOnce(&Connection) -> Result<Vec<T>, CatalogError>,
    ) -> Result<Vec<T>> {
        if ids.is_empty() { Ok(Vec::new()) } else { self.list(query) }
    }

    fn files_where(&self, id_column: &str, ids: &[i64]) -> Result<Vec<FileEntry>> {
        let mut layouts = self.layouts.lock().unwrap_or_else(PoisonError::into_inner);
        self.list_for(ids, |connection| files::files(connection, &mut layouts, id_column, ids))
    }
}

impl Transaction for SqliteTransaction {
    fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    fn lease(&self) -> Option<Arc<dyn Lease>> {
        Some(Arc::clone(&self.snapshot.as_ref()?.lease) as _)
    }

    fn databases(&self) -> Result<Vec<Database>> {
        match self.snapshot {
            Some(_) => self.list(tables::databases),
            None => Ok(vec![Database { name: DEFAULT_DATABASE.into(), comment: None }]),
        }
    }

    fn tables(&self, database: &str) -> Result<Vec<TableEntry>> {
        self.list(|connection| tables::tables(connection, database, &self.owner, None))
    }

    fn table(&self, name: &TableName) -> Result<Option<TableEntry>> {
        let found = self.list(|connection| {
            tables::tables(connection, &name.database, &self.owner, Some(&name.table))
        })?;
        Ok(found.into_iter().next())
    }

    fn partitions(&self, table: &TableEntry) -> Result<Vec<Partition>> {
        self.list(|connection| partitions::all(connection, table))
    }

    fn partitions_between(
        &self,
        table: &TableEntry,
        ranges: &[ValueRange],
    ) -> Result<Vec<Partition>> {
        self.list(|connection| partitions::between(connection, table, ranges))
    }

    fn last_partitions(&self, table: &TableEntry) -> Result<Vec<Partition>> {
        self.list(|connection| partitions::last(connection, table))
    }

    fn partitions_by_id(&self, ids: &[PartitionId]) -> Result<Vec<Partition>> {
        self.list_for(ids, |connection| partitions::by_id(connection, ids))
    }

    fn files(&self, partitions: &[PartitionId]) -> Result<Vec<FileEntry>> {
        self.files_where("partition_id", partitions)
    }

    fn files_by_id(&self, ids: &[FileId]) -> Result<Vec<FileEntry>> {
        self.files_where("id", ids)
    }

    fn partition_bounds(
        &self,
        ids: &[PartitionId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        self.list_for(ids, |connection| {
            files::bounds(connection, ("partition_bounds", "partition_id"), ids, position)
        })
    }

    fn file_bounds(&self, ids: &[FileId], position: usize) -> Result<Vec<Option<Bounds>>> {
        self.list_for(ids, |connection| {
            files::bounds(connection, ("bounds", "file_id"), ids, position)
        })
    }

    fn statistics(&self, ids: &[PartitionId]) -> Result<Vec<Vec<ColumnStatistics>>> {
        self.list_for(ids, |connection| partitions::statistics(connection, ids))
    }

    fn index_runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>> {
        self.list(|connection| indexes::runs(connection, table, index))
    }

    fn covered_files(
        &self,
        run: &RunEntry,
        numbers: Option<&[u32]>,
    ) -> Result<Vec<(u32, IndexedFile)>> {
        self.list(|connection| indexes::covered(connection, run, numbers))
    }

    fn uncovered_files(&self, table: &TableEntry, index: &str) -> Result<Vec<IndexedFile>> {
        self.list(|connection| indexes::uncovered(connection, table, index))
    }

    fn exported_files(&self, directory: &str) -> Result<Vec<ExportedFile>> {
        self.list(|connection| tables::exported_files(connection, directory))
    }

    fn commit(&self, changes: &[Change], time: i64) -> Result<Vec<String>> {
        let warehouse = self.warehouse.as_path();
        self.with_snapshot(|connection, snapshot| {
            let new_files = snapshot.lease.directory();
            if new_files.exists() {
                new_files.ancestors().take(3).try_for_each(sync_directory)?;
            }
            // This fails if the transaction has ended already.
            connection.execute_batch("COMMIT")?;
            commit::apply(warehouse, connection, snapshot.commit, time, changes)?;
            let clean_ups = [
                ("update the Hive layout", stale_directories::refresh(warehouse, connection)),
                ("remove old files", gc::run(warehouse, connection, &snapshot.lease.lock)),
            ];
            let warnings = clean_ups.into_iter().filter_map(|(task, done)| {
                let cause = done.err()?.in_warehouse(warehouse);
                Some(format!(
                    "committed, but could not {task}, which the next write retries: {cause}"
                ))
            });
            Ok(warnings.collect())
        })
    }

    fn release(&self) -> Result<()> {
        self.with_snapshot(|connection, snapshot| {
            connection::end_reading(connection)?;
            Ok(snapshot.lease.release_snapshot()?)
        })
    }

    fn back_up(&self, to: &Path, check_cancelled: &dyn Fn() -> Result<()>) -> Result<Vec<String>> {
        self.with_snapshot(|connection, _| {
            Ok(backup::run(&self.warehouse, connection, to, check_cancelled)?)
        })
    }

    fn unreferenced_remote_files(&self) -> Result<Vec<Uri>> {
        if self.snapshot.is_none() {
            return Ok(Vec::new());
        }
        self.with_snapshot(|connection, snapshot| {
            connection::end_reading(connection)?;
            gc::unreferenced_remote_files(&self.warehouse, connection, &snapshot.lease.lock)
        })
    }
}
