//! One reference to a table, and the files that it still has to read.
//!
//! A scan starts with the partitions that constant predicates leave. Each filter bound to it then
//! drops partitions, buckets and files by the catalog alone. A constant `=` or `IN` is just a
//! filter that is known early.

mod advice;
mod buckets;
mod constants;
mod index;
mod listing;
mod prune;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use tamis_catalog::{FileEntry, Partition};
use tamis_model::TableName;
use tamis_model::key_filter::KeyFilter;
use tamis_model::partition::PartitionValues;

use super::context::QueryContext;
use crate::error::Result;
use crate::exec::{
    FileGroups, FilterConsumer, KeyExprs, RuntimeFilter, ScanConfig, ScanExec, ScanFile,
};
use crate::metrics::{ScanLog, ScanMetrics};
use crate::source::{BaseRelation, RelationFiles};

pub(crate) use self::prune::stored_column;

#[derive(Debug)]
pub(crate) struct Scan {
    pub source: Arc<BaseRelation>,
    projection: Vec<usize>,
    predicates: Vec<Expr>,
    /// The values of the partitions that constant predicates left, a row for each.
    partitions: RecordBatch,
    chosen: Vec<Partition>,
    /// The positions of those that are still to be read, and whose files are not in `files` yet.
    unlisted: Vec<usize>,
    /// Filters that have yet to prune files, each with the column of each of its keys.
    waiting: Vec<(Vec<Option<usize>>, Arc<KeyFilter>)>,
    /// Files read in place have no entry in the catalog.
    files: Vec<(ScanFile, Option<FileEntry>)>,
    runtime_filters: Vec<Arc<RuntimeFilter>>,
    pub consumers: Vec<FilterConsumer>,
    metrics: Arc<ScanMetrics>,
    /// A guess at the rows that pass its predicates and filters.
    pub estimated_rows: f64,
}

/// The constant predicates on a table's partition columns.
#[derive(Clone, Debug)]
pub(crate) struct PartitionPredicate {
    source: Arc<BaseRelation>,
    predicates: Vec<Expr>,
}

impl PartitionPredicate {
    /// Whether it is a predicate on `table`.
    pub fn is_on(&self, table: &TableName) -> bool {
        self.source.entry().is_some_and(|entry| entry.table.name == *table)
    }

    /// Whether any of these partitions passes.
    pub fn keeps_any(&self, partitions: &[PartitionValues]) -> Result<bool> {
        Ok(self.keep(&self.source.partition_batch(partitions.iter())?)?.count_set_bits() > 0)
    }

    fn keep(&self, partitions: &RecordBatch) -> Result<BooleanBuffer> {
        let mut kept = BooleanBuffer::new_set(partitions.num_rows());
        // One expression, so that a predicate is not run on values that an earlier one excludes.
        let all: Vec<_> = self.predicates.iter().cloned().reduce(Expr::and).into_iter().collect();
        for verdicts in KeyExprs::compile_plain(&all, partitions.schema_ref())?.of(partitions)? {
            kept = match verdicts.as_boolean_opt() {
                Some(verdicts) => verdicts.iter().map(|verdict| verdict == Some(true)).collect(),
                None => BooleanBuffer::new_unset(kept.len()),
            };
        }
        Ok(kept)
    }
}

impl Scan {
    /// `projection` has the positions of the source's columns to give.
    pub fn new(
        context: &QueryContext,
        source: Arc<BaseRelation>,
        projection: Vec<usize>,
        predicates: Vec<Expr>,
    ) -> Result<Self> {
        let predicates = unnormalize_cols(predicates);
        let mut scan = Self {
            projection,
            predicates,
            partitions: source.partition_batch([&Default::default()].into_iter())?,
            chosen: Vec::new(),
            unlisted: Vec::new(),
            waiting: Vec::new(),
            files: Vec::new(),
            runtime_filters: Vec::new(),
            consumers: Vec::new(),
            metrics: Arc::default(),
            estimated_rows: 0.0,
            source: Arc::clone(&source),
        };
        let mut totals = ScanLog { table: source.name.clone(), ..ScanLog::default() };
        let read = match &source.place {
            RelationFiles::Table(entry) => {
                scan.choose_partitions(context, entry, &mut totals)?;
                Arc::default()
            }
            RelationFiles::Files(files, read) => {
                scan.files = files.iter().map(|file| (file.clone(), None)).collect();
                totals.partitions.total = 1;
                totals.files.total = files.len() as u64;
                totals.rows.total = scan.rows();
                totals.bytes.total = files.iter().map(ScanFile::bytes).sum();
                Arc::new(read.take())
            }
        };
        scan.keep_sampled_buckets(context)?;
        scan.estimated_rows = scan.rows() as f64;
        scan.metrics = context.recorder.add_scan(totals, read);
        scan.bind_constants(context)?;
        Ok(scan)
    }

    pub fn partition_predicate(&self) -> PartitionPredicate {
        let predicates =
            self.predicates.iter().filter(|test| self.source.reads_only_partitions(test));
        PartitionPredicate {
            source: Arc::clone(&self.source),
            predicates: predicates.cloned().collect(),
        }
    }

    fn entries(&self) -> impl Iterator<Item = &FileEntry> {
        self.files.iter().filter_map(|(_, entry)| entry.as_ref())
    }

    /// The rows of the files that are left.
    pub fn rows(&self) -> u64 {
        let unlisted = self.unlisted.iter().map(|&position| self.chosen[position].sizes.rows);
        self.files.iter().map(|(file, _)| file.rows).chain(unlisted).sum()
    }

    /// The size of the files that are listed.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(file, _)| file.bytes()).sum()
    }

    pub fn among_threads(&self, resources: crate::resources::Resources) -> FileGroups {
        let is_far = self.files.first().is_some_and(|(file, _)| file.is_remote());
        let threads = if is_far { resources.remote_streams() } else { resources.threads };
        FileGroups::AmongThreads(self.files.iter().map(|(file, _)| file.clone()).collect(), threads)
    }

    pub fn to_exec(&self, file_groups: FileGroups) -> Result<ScanExec> {
        let schema = &self.source.schema;
        let config = ScanConfig {
            stored: Arc::new(schema.project(&(0..self.source.stored).collect::<Vec<_>>())?),
            partitions: self.partitions.clone(),
            projection: self.projection.clone(),
            output: Arc::new(schema.project(&self.projection)?),
            runtime_filters: self.runtime_filters.clone(),
            metrics: Arc::clone(&self.metrics),
        };
        let names: Vec<_> =
            config.output.fields().iter().map(|field| field.name().as_str()).collect();
        let mut description = format!("{}, columns=[{}]", self.source.name, names.join(", "));
        if let Some(all) = self.predicates.iter().cloned().reduce(Expr::and) {
            description += &format!(", where {}", all.human_display());
        }
        self.metrics.note_layout(self.bucket_bytes(), self.advice());
        let totals = self.metrics.log();
        description.extend(
            totals
                .indexes
                .iter()
                .filter(|index| index.applied)
                .map(|index| format!(", by index {}", index.name)),
        );
        let partitions: std::collections::HashSet<_> =
            self.files.iter().map(|(file, _)| file.partition).collect();
        description += &format!(
            ", to read: {} of {} partitions, {} of {} files",
            partitions.len(),
            totals.partitions.total,
            self.files.len(),
            totals.files.total
        );
        Ok(ScanExec::new(config, file_groups, description, self.consumers.clone()))
    }
}
