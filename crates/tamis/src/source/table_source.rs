//! What a scan asks of a table.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use tamis_catalog::{
    ColumnStatistics, FileId, NewPartition, Partition, PartitionChoice, PartitionId,
    PartitionSizes, Summaries, TableEntry,
};
use tamis_lake::iceberg::Deletes;
use tamis_model::{Bounds, BucketSpec, Layout, Uri};
use tamis_storage::{FileReader, ReadMetrics};

use crate::context::QueryContext;
use crate::error::Result;

/// A table's partitions, files and bounds, as one statement sees them.
///
/// Whatever a source does not know may be left unknown. The scan then reads more, and is still right.
pub(crate) trait TableSource: Debug + Send + Sync {
    /// Its entry in the catalog, if it has one.
    fn entry(&self) -> Option<&TableEntry> {
        None
    }

    fn partition_count(&self) -> u64;

    /// At least the partitions that `choice` asks for. The scan tests each one's values again.
    fn partitions(&self, context: &QueryContext, choice: PartitionChoice)
    -> Result<Vec<Partition>>;

    /// The files of these partitions, in that order: all of them, or just those in `only`.
    fn files(
        &self,
        context: &QueryContext,
        partitions: &[&Partition],
        only: Option<&[FileId]>,
    ) -> Result<Vec<SourceFile>>;

    /// As [`Self::files`], given that only these of the table's present buckets are wanted. It may give others too.
    fn files_in_buckets(
        &self,
        context: &QueryContext,
        partitions: &[&Partition],
        _buckets: &[u32],
    ) -> Result<Vec<SourceFile>> {
        self.files(context, partitions, None)
    }

    /// Whether a scan may put off [`Self::files`], and skip whole partitions by their bounds.
    fn can_defer_listing(&self) -> bool {
        false
    }

    /// Whether its files are known only once they are listed. Its partitions' sizes may then be out of date or missing, and
    /// an index knows nothing of a file that is not [registered](SourceFile::is_registered).
    fn finds_files(&self) -> bool {
        false
    }

    /// A partition's sizes, if listing it has shown them to be other than it had.
    fn revised_sizes(&self, _: PartitionId) -> Option<PartitionSizes> {
        None
    }

    /// Reads the keys of those among these listed files whose buckets are only claimed, if `is_wanted` says that a layout
    /// with their key would be used. Gives what each then is.
    fn verify_layouts(
        &self,
        _: &QueryContext,
        _files: &[FileId],
        _is_wanted: &dyn Fn(&[usize]) -> bool,
        _: &Arc<ReadMetrics>,
    ) -> Result<Vec<SourceFile>> {
        Ok(Vec::new())
    }

    /// How what it has now differs from what is registered. All its files must have been listed.
    fn unregistered_files(&self, _: &QueryContext) -> Result<UnregisteredFiles> {
        Ok(UnregisteredFiles::default())
    }

    /// Where a file is, if it [finds its files](Self::finds_files) and has listed that one.
    fn path_of(&self, _: FileId) -> Option<Uri> {
        None
    }

    /// Whether its partitions' sizes count their pages.
    fn counts_pages(&self) -> bool {
        false
    }

    /// Whether a column's type was inferred from text, so that it can be read as text instead.
    fn has_inferred_types(&self) -> bool {
        false
    }

    /// What was read in order to learn its columns. Only the first scan gets it.
    fn take_metrics(&self) -> ReadMetrics {
        ReadMetrics::default()
    }

    /// Each partition's bounds on the column at a position.
    fn partition_bounds(
        &self,
        _: &QueryContext,
        partitions: &[PartitionId],
        _position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        Ok(vec![None; partitions.len()])
    }

    /// Each file's bounds on the column at a position.
    fn file_bounds(
        &self,
        _: &QueryContext,
        files: &[FileId],
        _position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        Ok(vec![None; files.len()])
    }

    /// What was counted of each partition's columns as they were written.
    fn summaries(
        &self,
        _: &QueryContext,
        partitions: &[PartitionId],
    ) -> Result<Vec<Arc<Summaries>>> {
        Ok(vec![Arc::default(); partitions.len()])
    }

    /// What ANALYZE TABLE found in each partition's columns.
    fn statistics(
        &self,
        _: &QueryContext,
        partitions: &[PartitionId],
    ) -> Result<Vec<Vec<ColumnStatistics>>> {
        Ok(vec![Vec::new(); partitions.len()])
    }
}

/// A file that a [`TableSource`] lists.
#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    pub id: FileId,
    pub partition: PartitionId,
    pub reader: Arc<FileReader>,
    pub rows: u64,
    /// If not, `rows` is a guess, and at least 1.
    pub is_counted: bool,
    /// How the file is known to be bucketed and sorted, and which bucket it holds.
    pub layout: Arc<Layout>,
    pub bucket: Option<u32>,
    /// Its bucket under any other hash that it is divided by.
    pub other_buckets: Vec<(BucketSpec, u32)>,
    pub deletes: Option<Arc<Deletes>>,
}

impl SourceFile {
    /// A file that has exactly so many rows, in no known layout.
    pub fn new(id: FileId, partition: PartitionId, reader: Arc<FileReader>, rows: u64) -> Self {
        Self {
            id,
            partition,
            reader,
            rows,
            is_counted: true,
            layout: Arc::default(),
            bucket: None,
            other_buckets: Vec::new(),
            deletes: None,
        }
    }

    /// Whether the file of an id is one that the catalog has. A source gives any other a negative id.
    pub fn is_registered(id: FileId) -> bool {
        id >= 0
    }
}

/// What it takes to bring a table's registered files up to date.
#[derive(Default)]
pub(crate) struct UnregisteredFiles {
    pub written: Vec<NewPartition>,
    pub dropped: Vec<Partition>,
    /// For every file that the table has now.
    pub readers: HashMap<Uri, Arc<FileReader>>,
}
