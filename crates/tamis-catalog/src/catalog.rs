//! What a catalog back end must do. `tests/catalog/conformance.rs` holds each one to it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamis_model::{Bounds, Result, TableName, Uri};

use crate::change::Change;
use crate::entries::{
    ColumnStatistics, Database, ExportedFile, FileEntry, FileId, IndexedFile, Partition,
    PartitionId, RunEntry, TableEntry, ValueRange,
};
use crate::hive_layout::HiveLayoutFault;

/// One warehouse's metadata. Any number of processes may share it.
pub trait Catalog: Debug + Send + Sync {
    /// Makes an empty warehouse, unless there is one.
    fn create(&self) -> Result<()>;

    /// Takes a snapshot of the latest commit. A warehouse that does not exist reads as empty.
    ///
    /// It also sees the temporary tables of `session`, which hide others of the same name.
    fn begin(&self, session: Option<&Arc<dyn Lease>>) -> Result<Arc<dyn Transaction>>;

    /// A lease to own a session's temporary tables. They go when it is dropped or, if its process is
    /// killed, with the next commit's clean-up. The warehouse must exist.
    fn open_session(&self) -> Result<Arc<dyn Lease>>;

    /// What the back end finds wrong with its own storage.
    fn integrity_faults(&self) -> Result<Vec<String>>;

    /// Each path in these partitions' directories that would give another engine wrong rows.
    fn hive_layout_faults(
        &self,
        table: &TableName,
        partitions: &[&str],
    ) -> Result<Vec<(PathBuf, HiveLayoutFault)>>;

    /// Forgets files of [`Transaction::unreferenced_remote_files`] that have since been removed.
    fn forget_remote_files(&self, files: &[Uri]) -> Result<()>;
}

/// A snapshot of the catalog, and the one commit that may be made from it.
///
/// Every file that it names stays readable until it ends and its lease is dropped. Reads take lists
/// of ids, so that a plan makes a few calls however many files it has.
pub trait Transaction: Debug + Send + Sync {
    /// The directory at which relative URIs start.
    fn warehouse(&self) -> &Path;

    /// `None` if the warehouse does not exist.
    fn lease(&self) -> Option<Arc<dyn Lease>>;

    /// In order of name.
    fn databases(&self) -> Result<Vec<Database>>;

    /// The tables and views of a database, in order of name. A temporary table comes before the one
    /// that it hides.
    fn tables(&self, database: &str) -> Result<Vec<TableEntry>>;

    /// A table or a view.
    fn table(&self, name: &TableName) -> Result<Option<TableEntry>>;

    /// In order of name.
    fn partitions(&self, table: &TableEntry) -> Result<Vec<Partition>>;

    /// At least the partitions whose first value is in one of `ranges`, in order of name.
    fn partitions_between(
        &self,
        table: &TableEntry,
        ranges: &[ValueRange],
    ) -> Result<Vec<Partition>>;

    /// At least the partition with the greatest first value, among those that have rows.
    fn last_partitions(&self, table: &TableEntry) -> Result<Vec<Partition>>;

    /// Those that exist, in order of id.
    fn partitions_by_id(&self, partitions: &[PartitionId]) -> Result<Vec<Partition>>;

    /// The files of each partition in turn, in the order in which they were written.
    fn files(&self, partitions: &[PartitionId]) -> Result<Vec<FileEntry>>;

    /// Those that exist, in the order given.
    fn files_by_id(&self, files: &[FileId]) -> Result<Vec<FileEntry>>;

    /// Each partition's bounds on the column at `position`, where they are known.
    fn partition_bounds(
        &self,
        partitions: &[PartitionId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>>;

    /// Each file's bounds on the column at `position`, where they are known.
    fn file_bounds(&self, files: &[FileId], position: usize) -> Result<Vec<Option<Bounds>>>;

    /// What ANALYZE TABLE found in each partition, in order of position.
    fn statistics(&self, partitions: &[PartitionId]) -> Result<Vec<Vec<ColumnStatistics>>>;

    /// The runs of an index, oldest first.
    fn index_runs(&self, table: &TableEntry, index: &str) -> Result<Vec<RunEntry>>;

    /// The files that a run still covers, as pairs of a number in the run and a file. With `numbers`, only
    /// the files that have those.
    fn covered_files(
        &self,
        run: &RunEntry,
        numbers: Option<&[u32]>,
    ) -> Result<Vec<(u32, IndexedFile)>>;

    /// The files with rows that no run of an index covers. Every lookup must read them.
    fn uncovered_files(&self, table: &TableEntry, index: &str) -> Result<Vec<IndexedFile>>;

    /// What exports have put in a directory.
    fn exported_files(&self, directory: &str) -> Result<Vec<ExportedFile>>;

    /// Applies all the changes or none, and ends the transaction. New files must have been synced.
    /// `time` is in seconds since 1970.
    ///
    /// It is a [conflict](tamis_model::ErrorKind::Conflict) if a commit since the snapshot changed
    /// what a change relies on. Afterwards the Hive layout is brought up to date, and files that
    /// nobody can see are removed. The commit stands if those fail, so their failures come back as
    /// warnings.
    fn commit(&self, changes: &[Change], time: i64) -> Result<Vec<String>>;

    /// Ends the transaction with no commit, and lets go of the files that it names.
    fn release(&self) -> Result<()>;

    /// Copies the snapshot into a new warehouse, while others go on writing. `check_cancelled` is asked before
    /// each file. A backup that fails leaves nothing. One that lacks only its Hive layout is whole, and
    /// gives a warning.
    fn back_up(&self, to: &Path, check_cancelled: &dyn Fn() -> Result<()>) -> Result<Vec<String>>;

    /// The files in remote stores that no table has and no other statement can see. This ends the
    /// transaction. They wait for VACUUM, since a copy of the warehouse may share them.
    fn unreferenced_remote_files(&self) -> Result<Vec<Uri>>;
}

/// A claim that keeps clean-up away from the files that a statement reads and writes.
///
/// When it is dropped, or its process dies, the files written under it that no commit names are
/// removed.
pub trait Lease: Debug + Send + Sync {
    /// No other lease has it.
    fn name(&self) -> &str;

    /// A name for a new file under this lease. Nothing is there yet.
    fn name_file(&self, extension: &str) -> Result<FileName>;

    /// The directory of those files, which is made if need be.
    fn files_directory(&self) -> Result<Uri>;

    /// A directory on the warehouse's own disk for temporary files that have no name.
    fn scratch_directory(&self) -> PathBuf;

    /// Records what is about to be uploaded, once for each lease. What a dead writer left is then
    /// known without listing the store, so nothing that another warehouse wrote there is removed.
    fn note_uploads(&self, files: &[Uri]) -> Result<()>;
}

/// The two names of a new file.
#[derive(Clone, Debug)]
pub struct FileName {
    /// Where to write it.
    pub full: Uri,
    /// What to commit, so that the warehouse can be moved.
    pub stored: Uri,
}
