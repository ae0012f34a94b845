//! What the catalog lists, and the changes that can be made to it.

use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, DataFile, Table, TableName, Uri};

#[derive(Clone, Debug)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TableEntry {
    pub id: i64,
    /// In seconds since 1970.
    pub created_time: i64,
    pub partition_count: u64,
    pub table: Table,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub id: i64,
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

/// What a partition holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct PartitionSizes {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
    pub pages: u64,
    /// Those of each layout that its files have.
    pub buckets: u64,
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

/// A file outside the warehouse, as an export left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportedFile {
    pub name: String,
    pub bytes: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
}

#[derive(Clone, Debug)]
pub struct FileEntry {
    pub id: i64,
    /// The file's name in its partition's directory.
    pub name: String,
    pub file: DataFile,
}

pub enum Change<'a> {
    CreateDatabase {
        database: &'a Database,
        if_not_exists: bool,
    },
    /// It must have no tables left.
    DropDatabase(&'a str),
    Create {
        table: &'a Table,
        if_not_exists: bool,
    },
    /// Gives an existing table this definition. Its files stay as they are.
    Alter(&'a Table),
    Rename(&'a Table, &'a TableName),
    Drop(&'a Table),
    /// As `Drop`, of a table that must have no partition left.
    DropUnwritten(&'a Table),
    Write(Write<'a>),
    /// After any write that adds the run's files.
    Index(&'a Table, &'a crate::NewRun),
    /// Has the view of a partition made again.
    Show(&'a Table, &'a Partition),
    DropPartition(&'a Table, &'a Partition),
    RenamePartition(&'a Table, &'a Partition, &'a PartitionValues),
    /// Starts a partition's lifecycle again.
    Touch(&'a Table, &'a Partition),
    Exempt(&'a Table, &'a Partition, bool),
    Statistics(&'a Table, &'a Partition, Vec<ColumnStatistics>),
    /// Notes a file that is about to be put in a directory, and forgets those that have left it.
    Export {
        directory: &'a str,
        new: &'a ExportedFile,
        gone: &'a [ExportedFile],
    },
}

pub struct Write<'a> {
    pub table: &'a Table,
    pub partitions: Vec<NewPartition>,
    /// Whether the rows stay as they were, so that no lifecycle starts again.
    pub is_compaction: bool,
    /// Says whether the statement would have read any of these partitions of its own target.
    pub would_read: &'a dyn Fn(&[PartitionValues]) -> bool,
}

/// Files for a partition, which is made if there is none of that name.
pub struct NewPartition {
    pub name: String,
    pub values: PartitionValues,
    pub location: Option<Uri>,
    pub replaces: Replaces,
    pub files: Vec<NewFile>,
}

/// The files that leave a partition as new ones come.
pub enum Replaces {
    All,
    /// By id.
    Files(Vec<i64>),
}

pub struct NewFile {
    pub file: DataFile,
    /// One for each column.
    pub bounds: Vec<Option<Bounds>>,
}
