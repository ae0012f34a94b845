//! What the catalog lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, ColumnId, ColumnSummary, DataFile, Table, TableName, Uri};

/// The number of a commit. One counter serves the whole warehouse.
pub type Version = i64;

/// A table's id, which it keeps when it is renamed, or dropped and brought back.
pub type TableId = i64;

/// The id of a run of an index.
pub type RunId = i64;

/// A partition's id. Ids are never used again.
pub type PartitionId = i64;

/// A data file's id. Ids are never used again.
pub type FileId = i64;

/// The least and the greatest value as text, both included. `None` leaves that end open.
pub type ValueRange = [Option<String>; 2];

/// How many [`Partition::sample`] takes.
pub(crate) const SAMPLED_PARTITIONS: usize = 8;

/// A namespace of tables and views.
#[derive(Clone, Debug, Default)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
    /// Where its external tables are, unless they say.
    pub location: Option<String>,
    pub properties: BTreeMap<String, String>,
    /// The version that created it, or `None` until that is committed. An UNDROP keeps it.
    pub created_at: Option<Version>,
}

/// Another catalog that has been attached, as CREATE CATALOG gave it. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedCatalog {
    pub name: String,
    /// What followed USING.
    pub kind: String,
    pub options: BTreeMap<String, String>,
}

/// What reading the files of one directory has shown, kept so that they need not be read for it again. It belongs to
/// no version, and may be lost at any time.
#[derive(Clone, Debug)]
pub struct Observation {
    pub directory: String,
    /// Stands for what was asked of the files.
    pub question: i64,
    pub answer: String,
}

/// A function that is kept in the catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionEntry {
    pub name: TableName,
    /// The CREATE FUNCTION that made it.
    pub statement: String,
    /// The database that was in use then.
    pub database: String,
}

/// A table's or a view's definition, with what the catalog keeps beside it.
#[derive(Clone, Debug)]
pub struct TableEntry {
    pub id: TableId,
    /// The past version at which it, and whatever is asked about it, is read. `None` for the
    /// transaction's own view.
    pub as_of: Option<Version>,
    /// The version that gave it this name and definition.
    pub defined_at: Version,
    /// The last version that changed anything of it.
    pub changed_at: Version,
    /// In seconds since 1970.
    pub created_time: i64,
    pub sizes: TableSizes,
    pub table: Arc<Table>,
}

/// Sums over a table's partitions.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableSizes {
    pub partitions: u64,
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}

/// The rows of a table that share their partition columns' values. A table with no such columns has
/// one, with an empty name, once it has been written.
#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub id: PartitionId,
    /// Such as `dt=20240818`. An external table may have two with the same values: `n=7`, `n=07`.
    pub name: String,
    pub values: PartitionValues,
    /// The absolute directory of an external table's partition.
    pub location: Option<Uri>,
    /// The last version that changed more of it than its statistics.
    pub changed_at: Version,
    /// When it was last written or touched, in seconds since 1970.
    pub changed_time: i64,
    /// Whether its table's lifecycle passes it over.
    pub is_exempt: bool,
    pub sizes: PartitionSizes,
}

impl Partition {
    /// Those whose statistics a plan reads: a few of the ones that have rows, evenly spread.
    pub fn sample(partitions: &[Self]) -> Vec<&Self> {
        let with_rows =
            Vec::from_iter(partitions.iter().filter(|partition| partition.sizes.rows > 0));
        let count = with_rows.len().min(SAMPLED_PARTITIONS);
        (0..count)
            .map(|number| with_rows[number * (with_rows.len() - 1) / (count - 1).max(1)])
            .collect()
    }

    /// The id of each, in order.
    pub fn ids(partitions: &[Self]) -> Vec<PartitionId> {
        partitions.iter().map(|partition| partition.id).collect()
    }
}

/// Sums over a partition's files.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionSizes {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub pages: u64,
    /// Those of each layout that its files have.
    pub buckets: u64,
}

/// What is kept of a partition beside its [`Partition`]. Planning does not read all of it.
#[derive(Clone, Debug, Default)]
pub struct PartitionDetails {
    /// A column is here if it has bounds in every file that has rows.
    pub bounds: BTreeMap<ColumnId, Bounds>,
    /// Kept until the partition is next written.
    pub statistics: Vec<ColumnStatistics>,
    /// Of the rows that Tamis has written since it was last overwritten, whether or not they are still there.
    pub summaries: Summaries,
    /// The count of buckets of each way in which its files are clustered.
    pub bucket_counts: BTreeMap<String, u32>,
}

/// A data file of a table. Several tables, and several versions of one, may share its path.
#[derive(Clone, Debug)]
pub struct FileEntry {
    pub id: FileId,
    pub partition: PartitionId,
    /// The file's name in its partition's directory.
    pub name: String,
    pub file: DataFile,
}

/// What was counted of each column as it was written.
pub type Summaries = BTreeMap<ColumnId, ColumnSummary>;

/// What ANALYZE TABLE found in one column of a partition.
#[derive(Clone, Debug)]
pub struct ColumnStatistics {
    pub column: ColumnId,
    pub nulls: u64,
    pub distinct: u64,
    pub min: Option<String>,
    pub max: Option<String>,
}

/// One file of a key index. It never changes, and leaves its index once every file that it covers is gone.
#[derive(Clone, Debug)]
pub struct RunEntry {
    pub id: RunId,
    pub uri: Uri,
    pub bytes: u64,
    /// How many bits of a hash choose its block.
    pub bits: u32,
    /// The rows of the files that it was made for, and of those that it still covers.
    pub rows: u64,
    pub live_rows: u64,
}

/// A data file, as an index knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexedFile {
    pub file: FileId,
    pub partition: PartitionId,
    pub rows: u64,
    /// The run that covers it, and its number there. With none, every lookup must read it.
    pub run: Option<(RunId, u32)>,
}

/// A file outside the warehouse, as an export left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportedFile {
    pub name: String,
    pub bytes: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
}

/// A table that may have Iceberg's metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedTable {
    pub id: TableId,
    /// The oldest and the newest that the metadata lists. `None` while it is being changed.
    pub versions: Option<(Version, Version)>,
}

/// What holds for the whole warehouse.
#[derive(Clone, Debug, Default)]
pub struct WarehouseEntry {
    /// Made with the catalog, so a copy or a backup has it too.
    pub id: String,
    /// For the tables that do not name their own.
    pub retention_days: Option<u32>,
}

/// A name in the Hive layout that a commit has given to a file, or taken from one.
#[derive(Clone, Debug)]
pub struct StaleLink {
    pub table: TableName,
    pub partition: String,
    /// The name, and the file. With none, the directory is only looked at.
    pub file: Option<(String, Uri)>,
}
