//! What a catalog back end must do: keep versioned rows, and leases. What a change means is left to
//! [`Transaction`](crate::Transaction). `tests/catalog/conformance.rs` holds each back end to it.

use std::collections::HashSet;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use tamis_model::{Bounds, ColumnId, Result, TableName, Uri};

use crate::choice::{CoverageChoice, FileChoice, PartitionChoice, TableChoice};
use crate::draft::Draft;
use crate::entries::{
    AttachedCatalog, ColumnStatistics, Database, ExportedFile, FileEntry, FileId, FunctionEntry,
    IndexedFile, Observation, Partition, PartitionDetails, PartitionId, PublishedTable, RunEntry,
    Summaries, TableEntry, TableId, TableSizes, Version, WarehouseEntry,
};
use crate::history::{CommitEntry, RetainedTable, Versioned};
use crate::hive_layout::HiveLayoutFault;
use crate::moves::{FileMove, FileMover};
use crate::principal::Principal;

/// One warehouse's metadata. Any number of processes may share it.
pub trait Catalog: Debug + Send + Sync {
    /// What a user gives to open it, less any password.
    fn name(&self) -> &str;

    /// The directory at which relative URIs start.
    fn warehouse(&self) -> &Uri;

    /// Makes an empty warehouse, unless there is one.
    fn create(&self) -> Result<()>;

    /// Holds the latest commit open for reading. `None` if the warehouse does not exist. The tables that
    /// `statement` names may be fetched with it.
    fn snapshot(&self, statement: &str) -> Result<Option<Arc<dyn Snapshot>>>;

    /// A lease to own a session's temporary tables. They go when it is dropped or, if its process is
    /// killed, with the next commit's clean-up. The warehouse must exist.
    fn open_session(&self) -> Result<Arc<dyn Lease>>;

    /// Tells this warehouse from any copy of it, which has the same [`WarehouseEntry::id`].
    fn instance(&self) -> Result<String>;

    /// Makes a copy of a shared catalog the owner of the files that it names. Until then it commits nothing.
    fn adopt(&self) -> Result<()>;

    /// What the user should be told, once, of how the warehouse is being used.
    fn take_warning(&self) -> Option<String>;

    /// Waits for a lock that every process of the warehouse heeds. A shared catalog waits only briefly, since the holder's machine
    /// may be frozen. It is then a [conflict](tamis_model::ErrorKind::Conflict).
    fn lock(&self, name: &str) -> Result<Box<dyn Lock>>;

    /// Gives up the room that is held back so that a full disk can be freed. Says whether there was any.
    fn release_reserve(&self) -> bool;

    /// What the back end finds wrong with its own storage, and with any row that it has of a table.
    fn integrity_faults(&self, table: TableId) -> Result<Vec<String>>;

    /// Each path in these partitions' directories that would give another engine wrong rows.
    fn hive_layout_faults(
        &self,
        table: &TableName,
        partitions: &[&str],
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>>;

    /// The files in tables' own locations that no version of any table has, and that no lease can see.
    fn unreferenced_remote_files(&self) -> Result<Vec<Uri>>;

    /// Whether any file below a remote location is yet to be removed, though no version has it.
    fn has_retired_files(&self, location: &Uri) -> Result<bool>;

    /// Keeps these in place of any earlier answers to the same questions. It is no commit, and makes no version.
    fn remember(&self, observations: &[Observation]) -> Result<()>;

    /// Forgets remote files that have been removed.
    fn forget_remote_files(&self, files: &[Uri]) -> Result<()>;

    /// Lists all of a shared warehouse's directory, and removes the files that neither the catalog nor a lease has. Gives
    /// their count.
    fn remove_orphans(&self) -> Result<usize>;

    fn published_tables(&self) -> Result<Vec<PublishedTable>>;

    /// This and the next are no commits, and make no version.
    fn note_published(&self, table: PublishedTable) -> Result<()>;

    fn forget_published(&self, table: TableId) -> Result<()>;

    /// Copies the latest version with its history, while others go on writing. Gives warnings of what a whole backup lacks.
    /// One that fails leaves nothing on a disk, and leaves any earlier one whole in a remote store.
    fn back_up(&self, request: &BackupRequest) -> Result<Vec<String>>;
}

/// A version of the catalog, with all the history that it keeps.
///
/// Every file that it names stays readable until it is released, or dropped with its lease. What is
/// asked about a table is answered as of [`TableEntry::as_of`]. Lists are in any order.
pub trait Snapshot: Debug + Send + Sync {
    fn version(&self) -> Version;

    /// The time now by the catalog's clock, in microseconds since 1970, if machines with clocks of their own share it.
    fn shared_time(&self) -> Option<i64>;

    /// A number that no file's name in the Hive layout has as its copy's, nor any later one, if it is dear to ask about names.
    fn first_unused_copy(&self) -> Option<u64>;

    fn lease(&self) -> Arc<dyn Lease>;

    fn warehouse_entry(&self) -> Result<WarehouseEntry>;

    fn databases(&self, as_of: Option<Version>) -> Result<Vec<Database>>;

    /// Those of every database.
    fn functions(&self, as_of: Option<Version>) -> Result<Vec<FunctionEntry>>;

    /// The users and roles that there are now.
    fn principals(&self) -> Result<Vec<Arc<Principal>>>;

    /// Those that are attached now.
    fn catalogs(&self) -> Result<Vec<AttachedCatalog>>;

    /// Those of these directories, to any question.
    fn observations(&self, directories: &[String]) -> Result<Vec<Observation>>;

    /// The files that commits have taken from an external table's directories, and that are still kept.
    fn hidden_files(&self, table: TableId) -> Result<Vec<FileMove>>;

    /// The moves that commits have recorded and that may not have been made, oldest first.
    fn pending_moves(&self) -> Result<Vec<FileMove>>;

    /// Every session's temporary tables are among them. A table whose history does not reach back to
    /// `as_of` is not.
    fn tables(&self, choice: TableChoice, as_of: Option<Version>) -> Result<Vec<TableEntry>>;

    fn partitions(&self, table: &TableEntry, choice: PartitionChoice) -> Result<Vec<Partition>>;

    fn partition_details(
        &self,
        table: &TableEntry,
        partition: PartitionId,
    ) -> Result<PartitionDetails>;

    /// The partitions' bounds on one column, where they are known.
    fn partition_bounds(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
        column: ColumnId,
    ) -> Result<Vec<(PartitionId, Bounds)>>;

    fn statistics(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Vec<ColumnStatistics>)>>;

    fn summaries(
        &self,
        table: &TableEntry,
        partitions: &[PartitionId],
    ) -> Result<Vec<(PartitionId, Arc<Summaries>)>>;

    fn files(&self, table: &TableEntry, choice: FileChoice) -> Result<Vec<FileEntry>>;

    /// The files' bounds on one column, or on all, where they are known.
    fn file_bounds(
        &self,
        files: &[FileId],
        column: Option<ColumnId>,
    ) -> Result<Vec<(FileId, ColumnId, Bounds)>>;

    fn index_runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>>;

    fn coverage(
        &self,
        table: &TableEntry,
        index: &str,
        choice: CoverageChoice,
    ) -> Result<Vec<IndexedFile>>;

    /// What exports have put in a directory.
    fn exported_files(&self, directory: &str) -> Result<Vec<ExportedFile>>;

    /// Whether the directory of a table of this name has links that are yet to be made or removed.
    fn has_stale_links(&self, table: &TableName) -> Result<bool>;

    /// Those that are still kept. A commit is kept while it begins or ends a version of anything.
    fn commits(&self, versions: &[Version]) -> Result<Vec<CommitEntry>>;

    /// The last kept commit that was made by `time`, in microseconds since 1970.
    fn version_at(&self, time: i64) -> Result<Option<Version>>;

    /// Each time that there has been a database of this name, oldest first.
    fn database_versions(&self, name: &str) -> Result<Vec<Versioned<Database>>>;

    /// Before this version, a table whose history has gone may have had the name. 0 if none has.
    fn forgotten_until(&self, name: &TableName) -> Result<Version>;

    /// By their last names: those of one database, or of all. No temporary table is among them.
    fn retained_tables(&self, database: Option<&str>) -> Result<Vec<RetainedTable>>;

    /// Oldest first.
    fn table_versions(&self, table: TableId) -> Result<Vec<Versioned<TableSizes>>>;

    fn partition_versions(&self, table: TableId) -> Result<Vec<Versioned<Partition>>>;

    /// The size of the files and runs that a table's history has, and that no table has now.
    fn history_bytes(&self, table: TableId) -> Result<u64>;

    /// Shuts out other commits, gives `plan` the latest version, and writes the draft that it makes as
    /// the next, whole or not at all. History that has outlived its retention goes in the same commit.
    ///
    /// New files must have been synced.
    fn commit(
        &self,
        request: &CommitRequest,
        plan: &dyn Fn(Arc<dyn Snapshot>) -> Result<Draft>,
    ) -> Result<Version>;

    /// Lets go of the files that it names. Nothing more can be read from it.
    fn release(&self) -> Result<()>;

    /// After a commit, brings the Hive layout up to date, and may remove the files that nobody can see. The
    /// commit stands whatever happens, so failures come back as warnings.
    fn clean_up(&self, removes_files: bool) -> Vec<String>;

    /// After [`Self::clean_up`], makes every pending move, and removes the staged and kept files that nothing
    /// needs. Failures come back as warnings, and are tried again after the next commit.
    fn move_files(&self, mover: &dyn FileMover) -> Vec<String>;
}

/// A lock that is held until it is dropped, or until the connection to a shared catalog is lost.
pub trait Lock: Send {
    /// Fails if it has been lost. Ask before each step that would harm a later holder's work.
    fn check(&self) -> Result<()>;
}

/// Who commits, and why.
#[derive(Clone, Debug, Default)]
pub struct CommitRequest {
    pub user: String,
    pub statement: String,
    pub simulated_time: Option<SimulatedTime>,
}

/// A time by which some tables' history is judged, as well as by the present.
#[derive(Clone, Debug)]
pub struct SimulatedTime {
    /// In microseconds since 1970.
    pub now: i64,
    pub tables: HashSet<TableId>,
}

/// Refuses a file that may not be read.
pub type Admit<'a> = &'a dyn Fn(&Uri) -> Result<()>;

/// What a backup is to be.
pub struct BackupRequest<'a> {
    pub to: &'a Uri,
    /// With this, managed tables in a remote store become tables in the backup's own directory. It is asked about each of
    /// their files.
    pub admit_remote_file: Option<Admit<'a>>,
    /// Asked between files.
    pub check_cancelled: &'a dyn Fn() -> Result<()>,
}

/// A claim that keeps clean-up away from the files that a transaction reads and writes.
///
/// When it is dropped, or its process dies, the files written under it that no commit names are
/// removed.
pub trait Lease: Debug + Send + Sync {
    /// No other lease has it.
    fn name(&self) -> &str;

    /// A name that no other file of this lease has.
    fn unused_name(&self, extension: &str) -> String;

    /// Such a name in its directory, which is [noted](Self::note_file). Nothing is there yet.
    fn name_file(&self, extension: &str) -> Result<FileName> {
        let (FileName { full, stored }, name) =
            (self.files_directory()?, self.unused_name(extension));
        self.note_file(&stored.join(&name));
        Ok(FileName { full: full.join(&name), stored: stored.join(&name) })
    }

    /// The directory of its files, which is made if need be.
    fn files_directory(&self) -> Result<FileName>;

    /// Says that a file may be made under it. `stored` is as a commit would name that, or else stands
    /// for files whose names are not known yet.
    fn note_file(&self, stored: &Uri);

    /// Takes that back.
    fn forget_file(&self, stored: &Uri);

    /// A directory on this machine for temporary files that have no name.
    fn scratch_directory(&self) -> PathBuf;

    /// One for those that have. They go with the lease.
    fn spill_directory(&self) -> Result<PathBuf>;

    /// Records that files are about to be uploaded below a directory in a table's own location. Each must have the lease's
    /// name in its own, by which those of a dead writer are found.
    fn note_uploads(&self, directory: &Uri) -> Result<()>;

    /// For a session's lease. Fails if it has been lost, and so its temporary tables.
    fn check_held(&self) -> Result<()>;

    /// Records what is about to be staged for external tables, so that it is removed if no commit comes to show it.
    fn note_staged(&self, files: &[Uri]) -> Result<()>;
}

/// The two names of a new file.
#[derive(Clone, Debug)]
pub struct FileName {
    /// Where to write it.
    pub full: Uri,
    /// What to commit, so that the warehouse can be moved.
    pub stored: Uri,
}
