//! A snapshot as an open read transaction.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use std::time::Instant;

use tamis_model::{Bounds, ColumnId, Error, Result, TableName};

use super::backend::{Backend, SharedConnection, locked};
use super::connection::Connection;
use super::error::CatalogError;
use super::files::{self, FileQueries, Layouts};
use super::lease::HeldLease;
use super::partitions::{self, PartitionQueries, Selection};
use super::query::Query;
use super::read_ahead::{FirstQueries, ReadAhead};
use super::tables::{self, Opening, WarehouseRow};
use super::{commit, gc, history, indexes, links, moves, observations};
use crate::catalog::{CommitRequest, Lease, Snapshot};
use crate::choice::{CoverageChoice, FileChoice, PartitionChoice, TableChoice};
use crate::draft::Draft;
use crate::entries::{
    AttachedCatalog, ColumnStatistics, Database, ExportedFile, FileEntry, FileId, FunctionEntry,
    IndexedFile, Observation, Partition, PartitionDetails, PartitionId, RunEntry, Summaries,
    TableEntry, TableId, TableSizes, Version, WarehouseEntry,
};
use crate::history::{CommitEntry, RetainedTable, Versioned};
use crate::moves::{FileMove, FileMover};
use crate::principal::Principal;
use crate::warehouse_files::step;

/// One version, held open for reading.
#[derive(Debug)]
pub struct RelationalSnapshot {
    warehouse: WarehouseRow,
    /// The database's, when it was taken.
    time: i64,
    taken: Instant,
    /// Inside a transaction until it is released.
    connection: SharedConnection,
    is_released: AtomicBool,
    /// Another, which commits and cleans up while the first still reads.
    writer: OnceLock<SharedConnection>,
    layouts: Mutex<Layouts>,
    /// Only over a network.
    ahead: Option<Mutex<ReadAhead>>,
    lease: Arc<HeldLease>,
    /// After the connections, since it closes those that are idle when it is dropped.
    backend: Arc<dyn Backend>,
}

/// What a read of a table's rows in the catalog depends on.
fn identity(table: &TableEntry) -> (TableId, Option<Version>) {
    (table.id, table.as_of)
}

impl RelationalSnapshot {
    /// `statement` is as for [`Catalog::snapshot`](crate::Catalog::snapshot).
    pub fn take(backend: &Arc<dyn Backend>, statement: &str) -> Result<Option<Self>, CatalogError> {
        let Some((connection, claim)) = Arc::clone(backend).begin()? else {
            return Ok(None);
        };
        let lease = Arc::new(HeldLease::new(Arc::clone(backend), claim));
        let snapshot = Self::open(backend, lease, connection, Some(statement))?;
        snapshot.lease.claim.note_version(snapshot.warehouse.version)?;
        Ok(Some(snapshot))
    }

    /// `connection` has begun a transaction.
    fn open(
        backend: &Arc<dyn Backend>,
        lease: Arc<HeldLease>,
        connection: SharedConnection,
        statement: Option<&str>,
    ) -> Result<Self, CatalogError> {
        let held = locked(&connection);
        let opening = Opening::send(&**held);
        let first = statement
            .filter(|_| held.is_remote())
            .map(|statement| FirstQueries::send(&**held, statement));
        let (warehouse, time) = opening.receive(&**held)?;
        let ahead = match first.map(|first| first.receive(&**held)) {
            // It may be of a table that the statement does not read.
            Some(Err(CatalogError::Damaged(_) | CatalogError::Json(_))) => None,
            received => received.transpose()?.map(Mutex::new),
        };
        drop(held);
        Ok(Self {
            warehouse,
            time,
            taken: Instant::now(),
            connection,
            is_released: false.into(),
            writer: OnceLock::new(),
            layouts: Mutex::default(),
            ahead,
            lease,
            backend: Arc::clone(backend),
        })
    }

    pub fn read<T>(
        &self,
        query: impl FnOnce(&dyn Connection) -> Result<T, CatalogError>,
    ) -> Result<T> {
        let connection = locked(&self.connection);
        if self.is_released.load(Relaxed) {
            return Err(Error::internal("a snapshot was read after its end"));
        }
        query(&**connection).map_err(|error| self.backend.warehouse().error(error))
    }

    fn all<T>(&self, query: Query<T>) -> Result<Vec<T>> {
        self.read(|connection| query.all(connection))
    }

    /// As [`Self::read`], for what every lookup asks. See [`ReadCache::get_or_read`](super::read_cache::ReadCache::get_or_read).
    fn read_cached<T: Clone + Send + 'static>(
        &self,
        question: fmt::Arguments,
        query: impl FnOnce(&dyn Connection) -> Result<Vec<T>, CatalogError>,
    ) -> Result<Vec<T>> {
        self.read(|connection| {
            connection.cache().borrow_mut().get_or_read(question, || query(connection))
        })
    }

    /// Asks what has been read ahead, if the question is of the snapshot's own version.
    fn ahead<T>(
        &self,
        as_of: Option<Version>,
        ask: impl FnOnce(&mut ReadAhead) -> Option<T>,
    ) -> Option<T> {
        ask(&mut locked(self.ahead.as_ref().filter(|_| as_of.is_none())?))
    }

    /// As [`Self::read_cached`], unless the answer has been read ahead.
    fn answer<T: Clone + Send + 'static>(
        &self,
        known: Option<Vec<T>>,
        question: fmt::Arguments,
        query: impl FnOnce(&dyn Connection) -> Result<Vec<T>, CatalogError>,
    ) -> Result<Vec<T>> {
        known.map_or_else(|| self.read_cached(question, query), Ok)
    }

    fn read_files(
        &self,
        connection: &dyn Connection,
        table: &TableEntry,
        choice: FileChoice,
    ) -> Result<Vec<FileEntry>, CatalogError> {
        let choice = match choice {
            // SQLite has no index by bucket, and a whole partition's files can be counted.
            FileChoice::InBuckets(partitions, _) if !connection.is_remote() => {
                FileChoice::InPartitions(partitions)
            }
            other => other,
        };
        let selection = files::Selection::new(table, choice)?;
        let tested = self
            .ahead(table.as_of, |ahead| Some(ahead.tested_columns(table.id)))
            .unwrap_or_default();
        let queries = FileQueries::send(connection, &selection);
        let bounds = (!tested.is_empty()).then(|| selection.bounds(&tested).sent(connection));
        let count = files::expected_count(table, choice).map(|query| query.sent(connection));
        let files = queries.receive(connection, &mut locked(&self.layouts))?;
        if let Some((bounds, ahead)) = bounds.zip(self.ahead.as_ref()) {
            locked(ahead).keep_file_bounds(&files, &tested, bounds.all(connection)?);
        }
        count.map_or(Ok(()), |count| files::check_count(table, &files, count.one(connection)?))?;
        Ok(files)
    }

    fn writer(&self) -> Result<&SharedConnection, CatalogError> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        locked(&self.connection).note_other_writer();
        let opened = self.backend.connect()?;
        Ok(self.writer.get_or_init(|| Arc::new(opened.into())))
    }

    /// For what follows a commit, and can be done twice. The commit may have been looked up after its connection was lost.
    fn with_writer(
        &self,
        mut work: impl FnMut(&dyn Connection) -> Result<(), CatalogError>,
    ) -> Result<()> {
        let mut attempt = || {
            let mut writer = locked(self.writer()?);
            match work(&**writer) {
                Err(CatalogError::Disconnected(_)) => {
                    *writer = self.backend.connect()?;
                    work(&**writer)
                }
                done => done,
            }
        };
        attempt().map_err(|error| self.backend.warehouse().error(error))
    }

    fn try_commit(
        &self,
        request: &CommitRequest,
        plan: &dyn Fn(Arc<dyn Snapshot>) -> Result<Draft>,
    ) -> Result<Version, CatalogError> {
        self.backend.check_writable()?;
        self.lease.sync()?;
        let (writer, claim) = (self.writer()?, &self.lease.claim);
        let write = || {
            claim.begin_commit(&**locked(writer))?;
            let latest =
                Self::open(&self.backend, Arc::clone(&self.lease), Arc::clone(writer), None)?;
            let found = (latest.warehouse.clone(), latest.time);
            let draft = plan(Arc::new(latest))?;
            let connection = locked(writer);
            let version =
                commit::write(&**connection, found, &draft, request, &self.backend.instance()?)?;
            step("commit", self.backend.warehouse().data.path())?;
            claim.finish_commit(&**connection, version)?;
            self.lease.note_committed(&draft);
            Ok(version)
        };
        // The first failure is the one to report.
        write().inspect_err(|_| drop(locked(writer).roll_back()))
    }
}

impl Snapshot for RelationalSnapshot {
    fn version(&self) -> Version {
        self.warehouse.version
    }

    fn shared_time(&self) -> Option<i64> {
        self.backend.is_shared().then(|| self.time + self.taken.elapsed().as_micros() as i64)
    }

    fn first_unused_copy(&self) -> Option<u64> {
        self.backend.is_shared().then_some(self.warehouse.last_ids.files.unsigned_abs() + 1)
    }

    fn lease(&self) -> Arc<dyn Lease> {
        Arc::clone(&self.lease) as _
    }

    fn warehouse_entry(&self) -> Result<WarehouseEntry> {
        Ok(self.warehouse.entry.clone())
    }

    fn databases(&self, as_of: Option<Version>) -> Result<Vec<Database>> {
        let known = self.ahead(as_of, |ahead| ahead.databases.clone());
        self.answer(known, format_args!("databases {as_of:?}"), |connection| {
            tables::databases(as_of).all(connection)
        })
    }

    fn principals(&self) -> Result<Vec<Arc<Principal>>> {
        let known = self.ahead(None, |ahead| ahead.principals.clone());
        self.answer(known, format_args!("principals"), |connection| {
            tables::principals().all(connection)
        })
    }

    fn functions(&self, as_of: Option<Version>) -> Result<Vec<FunctionEntry>> {
        let known = self.ahead(as_of, |ahead| ahead.functions.clone());
        self.answer(known, format_args!("functions {as_of:?}"), |connection| {
            tables::functions(as_of).all(connection)
        })
    }

    fn catalogs(&self) -> Result<Vec<AttachedCatalog>> {
        let known = self.ahead(None, |ahead| ahead.catalogs.clone());
        self.answer(known, format_args!("catalogs"), |connection| {
            tables::catalogs().all(connection)
        })
    }

    fn observations(&self, directories: &[String]) -> Result<Vec<Observation>> {
        self.read(|connection| observations::read(connection, directories))
    }

    fn hidden_files(&self, table: TableId) -> Result<Vec<FileMove>> {
        Ok(self.all(moves::hidden(table))?.into_iter().map(|recorded| recorded.planned).collect())
    }

    fn pending_moves(&self) -> Result<Vec<FileMove>> {
        Ok(self.all(moves::pending())?.into_iter().map(|recorded| recorded.planned).collect())
    }

    fn tables(&self, choice: TableChoice, as_of: Option<Version>) -> Result<Vec<TableEntry>> {
        let known = self.ahead(as_of, |ahead| ahead.tables(choice));
        self.answer(known, format_args!("tables {choice:?} {as_of:?}"), |connection| {
            tables::tables(connection, choice, as_of)
        })
    }

    fn partitions(&self, table: &TableEntry, choice: PartitionChoice) -> Result<Vec<Partition>> {
        // Values are compared in the first partition column's type, which a draft may have changed.
        let first = table.table.partition_columns.first().map(|column| &column.column_type);
        self.read_cached(
            format_args!("partitions {:?} {first:?} {choice:?}", identity(table)),
            |connection| {
                let read = |ahead: &mut ReadAhead| {
                    Some(ahead.read_partitions(
                        connection,
                        &mut locked(&self.layouts),
                        table,
                        choice,
                    ))
                };
                self.ahead(table.as_of, read).unwrap_or_else(|| {
                    PartitionQueries::send(connection, table, choice).receive(connection, table)
                })
            },
        )
    }

    fn partition_details(
        &self,
        table: &TableEntry,
        partition: PartitionId,
    ) -> Result<PartitionDetails> {
        self.read(|connection| {
            partitions::details_with_bounds(connection, &Selection::of_ids(table, &[partition]))
        })
    }

    fn partition_bounds(
        &self,
        table: &TableEntry,
        ids: &[PartitionId],
        column: ColumnId,
    ) -> Result<Vec<(PartitionId, Bounds)>> {
        let known = self.ahead(table.as_of, |ahead| ahead.partition_bounds(table.id, ids, column));
        self.answer(
            known,
            format_args!("partition bounds {:?} {ids:?} {column}", identity(table)),
            |connection| {
                let found = partitions::bounds(&Selection::of_ids(table, ids), Some(&[column]))
                    .all(connection)?;
                Ok(found.into_iter().map(|(id, _, bounds)| (id, bounds)).collect())
            },
        )
    }

    fn statistics(
        &self,
        table: &TableEntry,
        ids: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Vec<ColumnStatistics>)>> {
        let known = self
            .ahead(table.as_of, |ahead| ahead.details(ids, |details| details.statistics.clone()));
        self.answer(known, format_args!("statistics {:?} {ids:?}", identity(table)), |connection| {
            partitions::statistics(&Selection::of_ids(table, ids)).all(connection)
        })
    }

    fn summaries(
        &self,
        table: &TableEntry,
        ids: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Arc<Summaries>)>> {
        let known = self.ahead(table.as_of, |ahead| ahead.summaries(ids));
        self.answer(known, format_args!("summaries {:?} {ids:?}", identity(table)), |connection| {
            partitions::summaries(&Selection::of_ids(table, ids)).all(connection)
        })
    }

    fn files(&self, table: &TableEntry, choice: FileChoice) -> Result<Vec<FileEntry>> {
        let known = self.ahead(table.as_of, |ahead| ahead.files(choice));
        self.answer(known, format_args!("files {:?} {choice:?}", identity(table)), |connection| {
            self.read_files(connection, table, choice)
        })
    }

    fn file_bounds(
        &self,
        ids: &[FileId],
        column: Option<ColumnId>,
    ) -> Result<Vec<(FileId, ColumnId, Bounds)>> {
        let known = self
            .ahead(None, |ahead| ahead.file_bounds(ids, column?))
            .or(ids.is_empty().then(Vec::new));
        self.answer(known, format_args!("file bounds {ids:?} {column:?}"), |connection| {
            files::bounds(ids, column).all(connection)
        })
    }

    fn index_runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>> {
        let known = self.ahead(table.as_of, |ahead| ahead.runs(table.id, index));
        self.answer(known, format_args!("runs {:?} {index:?}", identity(table)), |connection| {
            indexes::runs(table, index).all(connection)
        })
    }

    fn coverage(
        &self,
        table: &TableEntry,
        index: &str,
        choice: CoverageChoice,
    ) -> Result<Vec<IndexedFile>> {
        let known = self.ahead(table.as_of, |ahead| {
            ahead.uncovered(table.id, index).filter(|_| matches!(choice, CoverageChoice::Uncovered))
        });
        self.answer(
            known,
            format_args!("coverage {:?} {index:?} {choice:?}", identity(table)),
            |connection| indexes::coverage(connection, table, index, choice),
        )
    }

    fn exported_files(&self, directory: &str) -> Result<Vec<ExportedFile>> {
        self.all(tables::exported_files(directory))
    }

    fn has_stale_links(&self, table: &TableName) -> Result<bool> {
        self.read(|connection| links::has_stale_links(connection, table))
    }

    fn commits(&self, versions: &[Version]) -> Result<Vec<CommitEntry>> {
        self.all(history::commits(versions))
    }

    fn version_at(&self, time: i64) -> Result<Option<Version>> {
        Ok(self.all(history::commit_at(time))?.pop().map(|commit| commit.version))
    }

    fn database_versions(&self, name: &str) -> Result<Vec<Versioned<Database>>> {
        self.all(history::database_versions(name))
    }

    fn forgotten_until(&self, name: &TableName) -> Result<Version> {
        self.read(|connection| history::forgotten_until(connection, name))
    }

    fn retained_tables(&self, database: Option<&str>) -> Result<Vec<RetainedTable>> {
        self.read(|connection| history::retained_tables(connection, database))
    }

    fn table_versions(&self, table: TableId) -> Result<Vec<Versioned<TableSizes>>> {
        self.all(history::table_versions(table))
    }

    fn partition_versions(&self, table: TableId) -> Result<Vec<Versioned<Partition>>> {
        self.all(history::partition_versions(table))
    }

    fn history_bytes(&self, table: TableId) -> Result<u64> {
        self.read(|connection| history::history_bytes(table).one(connection))
    }

    fn commit(
        &self,
        request: &CommitRequest,
        plan: &dyn Fn(Arc<dyn Snapshot>) -> Result<Draft>,
    ) -> Result<Version> {
        self.try_commit(request, plan).map_err(|error| match error {
            CatalogError::Disconnected(_) => self
                .backend
                .warehouse()
                .error(error)
                .with_remedy("nothing was committed, so run the statement again"),
            _ => self.backend.warehouse().error(error),
        })
    }

    fn release(&self) -> Result<()> {
        self.is_released.store(true, Relaxed);
        let ended = locked(&self.connection).roll_back();
        ended
            .and_then(|()| self.lease.claim.release_snapshot())
            .map_err(|error| self.backend.warehouse().error(error))
    }

    fn clean_up(&self, removes_files: bool) -> Vec<String> {
        let backend = &*self.backend;
        let mut warnings = Vec::new();
        let tasks = [
            (
                "update the Hive layout",
                self.with_writer(|writer| links::refresh(backend, writer, &mut warnings)),
            ),
            (
                "clear up after a writer that died",
                self.with_writer(|writer| backend.clear_dead_leases(writer)),
            ),
            (
                "remove old files",
                self.with_writer(|writer| {
                    if removes_files { gc::remove_retired(backend, writer) } else { Ok(()) }
                }),
            ),
        ];
        for (task, done) in tasks {
            warnings.extend(done.err().map(|cause| {
                format!("committed, but could not {task}, which the next write retries: {cause}")
            }));
        }
        self.writer.get().into_iter().for_each(|writer| backend.tidy(&**locked(writer)));
        warnings
    }

    fn move_files(&self, mover: &dyn FileMover) -> Vec<String> {
        let moved = self.with_writer(|writer| moves::run(&*self.backend, writer, mover, self.time));
        let warning = |cause| {
            format!(
                "committed, but could not update an external table's directory, which the next write retries: {cause}"
            )
        };
        moved.err().map(warning).into_iter().collect()
    }
}
