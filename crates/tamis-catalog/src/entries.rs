//! What the catalog lists.

use std::sync::Arc;

use tamis_model::partition::PartitionValues;
use tamis_model::{DataFile, Table, Uri};

/// A partition's id. Ids are never used again.
pub type PartitionId = i64;

/// A data file's id. Ids are never used again.
pub type FileId = i64;

/// The least and the greatest value as text, both included. `None` leaves that end open.
pub type ValueRange = [Option<String>; 2];

/// A namespace of tables and views.
#[derive(Clone, Debug)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
}

/// A table's or a view's definition, with what the catalog keeps beside it.
#[derive(Clone, Debug)]
pub struct TableEntry {
    pub id: i64,
    /// In seconds since 1970.
    pub created_time: i64,
    pub partition_count: u64,
    pub table: Arc<Table>,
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
    /// When it was last written or touched, in seconds since 1970.
    pub changed_time: i64,
    /// Whether its table's lifecycle passes it over.
    pub is_exempt: bool,
    pub sizes: PartitionSizes,
}

impl Partition {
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

/// A data file that has been committed.
#[derive(Clone, Debug)]
pub struct FileEntry {
    pub id: FileId,
    pub partition: PartitionId,
    /// The file's name in its partition's directory.
    pub name: String,
    pub file: DataFile,
}

/// What ANALYZE TABLE found in one column of a partition.
#[derive(Clone, Debug)]
pub struct ColumnStatistics {
    pub position: usize,
    pub nulls: u64,
    pub distinct: u64,
    pub min: Option<String>,
    pub max: Option<String>,
}

/// One file of a key index. It never changes, and is retired once every file that it covers is gone.
#[derive(Clone, Debug)]
pub struct RunEntry {
    pub id: i64,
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
}

/// A file outside the warehouse, as an export left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportedFile {
    pub name: String,
    pub bytes: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
}
