//! What the catalog lists, and the changes that can be made to it.

use tamis_model::partition::PartitionValues;
use tamis_model::{Bounds, DataFile, Table};

#[derive(Clone, Debug)]
pub struct TableEntry {
    pub id: i64,
    pub table: Table,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub id: i64,
    /// Such as `dt=20240818`. An external table may have two with the same values: `n=7`, `n=07`.
    pub name: String,
    pub values: PartitionValues,
    /// The absolute directory of an external table's partition.
    pub location: Option<String>,
}

#[derive(Clone, Debug)]
pub struct FileEntry {
    pub id: i64,
    /// The file's name in its partition's directory.
    pub name: String,
    pub file: DataFile,
}

pub enum Change<'a> {
    Create {
        table: &'a Table,
        if_not_exists: bool,
    },
    /// Gives an existing table this definition. Its files stay as they are.
    Alter(&'a Table),
    Drop(&'a Table),
    Write(Write<'a>),
    DropPartition(&'a Table, &'a Partition),
    RenamePartition(&'a Table, &'a Partition, &'a PartitionValues),
}

pub struct Write<'a> {
    pub table: &'a Table,
    pub partitions: Vec<NewPartition>,
    /// Says whether the statement would have read any of these partitions of its own target.
    pub would_read: &'a dyn Fn(&[PartitionValues]) -> bool,
}

/// Files for a partition, which is made if there is none of that name.
pub struct NewPartition {
    pub name: String,
    pub values: PartitionValues,
    pub location: Option<String>,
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
