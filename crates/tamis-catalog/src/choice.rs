//! Which rows a read of the catalog wants. Each takes a list, so that a plan makes a few reads however
//! many files it has.

use tamis_model::TableName;

use crate::entries::{FileId, PartitionId, RunId, TableId, ValueRange};

/// Which tables and views.
#[derive(Clone, Copy, Debug)]
pub enum TableChoice<'a> {
    InDatabase(&'a str),
    /// Those that are registered of an attached catalog.
    InCatalog(&'a str),
    Named(&'a TableName),
    Id(TableId),
}

/// Which of a table's partitions.
#[derive(Clone, Copy, Debug)]
pub enum PartitionChoice<'a> {
    All,
    /// Those that exist.
    Ids(&'a [PartitionId]),
    Named(&'a str),
    /// At least those whose first value is in one of these ranges.
    FirstValueIn(&'a [ValueRange]),
    /// At least the one with the greatest first value, among those that have rows.
    Last,
}

/// Which of a table's files.
#[derive(Clone, Copy, Debug)]
pub enum FileChoice<'a> {
    InPartitions(&'a [PartitionId]),
    /// Of those, at least the ones in these of the table's present buckets, and all that have another layout.
    InBuckets(&'a [PartitionId], &'a [u32]),
    /// Those that exist.
    Ids(&'a [FileId]),
    /// The one that has this name in a partition's directory.
    Named(PartitionId, &'a str),
}

/// Which of the files that an index knows: those of its table that have rows.
#[derive(Clone, Copy, Debug)]
pub enum CoverageChoice<'a> {
    Uncovered,
    /// Those that a run still covers.
    Run(RunId),
    /// Those of them that have these numbers in each of these runs.
    Numbered(&'a [(RunId, Vec<u32>)]),
    Files(&'a [FileId]),
}
