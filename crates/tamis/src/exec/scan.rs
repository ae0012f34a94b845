//! Reads the files that planning left, on all threads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use tamis_catalog::FileId;
use tamis_lake::iceberg::Deletes;
use tamis_model::key_filter::Candidates;
use tamis_model::{BucketSpec, Layout};
use tamis_storage::{BatchIterator, FileReader, ReadRequest, RowFilter, Split, store};
use tokio_util::sync::CancellationToken;

use super::batches::Coalescer;
use super::leaf::{self, BYTES_FOR_A_THREAD, childless};
use super::runtime_filter::{FilterConsumer, RuntimeFilter};
use crate::cancel;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::metrics::ScanMetrics;

const LEAST_REMOTE_SPLIT: u64 = 8 << 20;
/// About what a key costs in a file that is sorted by it, and the keys that cost as much as opening one.
const BYTES_FOR_A_KEY: u64 = 32 << 10;
const KEYS_FOR_A_FOOTER: u64 = 2;

/// A file that a scan is to read, with all that planning learned of it.
#[derive(Clone, Debug)]
pub(crate) struct ScanFile {
    pub reader: Arc<FileReader>,
    /// Its id in its source.
    pub id: FileId,
    /// Numbers that tell the scan's files, partitions and buckets apart. `partition` is also the row
    /// of the partition's values.
    pub number: usize,
    pub partition: usize,
    pub bucket_metric_id: Option<usize>,
    /// How the file is bucketed and sorted, and which bucket it holds.
    pub layout: Arc<Layout>,
    pub bucket: Option<u32>,
    /// Its bucket under any other hash that it is divided by.
    pub other_buckets: Vec<(BucketSpec, u32)>,
    pub rows: u64,
    /// If not, `rows` is a guess.
    pub is_counted: bool,
    pub deletes: Option<Arc<Deletes>>,
    /// For each key column, the values that a matching row of this file can have: only the keys of
    /// its bucket.
    pub candidates: Vec<(usize, Arc<Candidates>)>,
    /// If only some of its rows are to be read, a bit for each row.
    pub only_rows: Option<BooleanBuffer>,
    /// The places of the only rows that may match, if an index has given them.
    pub found_rows: Option<Arc<[u32]>>,
}

impl ScanFile {
    /// Its bucket, if a hash put its rows there.
    pub fn hash_bucket(&self) -> Option<(&BucketSpec, u32)> {
        self.layout.buckets.as_ref().zip(self.bucket)
    }

    pub fn is_remote(&self) -> bool {
        store::of(&self.reader.meta().uri).is_remote()
    }

    pub fn bytes(&self) -> u64 {
        self.reader.meta().bytes
    }

    /// A guess at the bytes that will be read of it.
    fn cost(&self) -> u64 {
        let sorted_by = self.layout.sorted_by.first().map(|key| key.column);
        let of_sort_key = self.candidates.iter().filter(|(column, _)| Some(*column) == sorted_by);
        let keys = of_sort_key.filter_map(|(_, candidates)| candidates.count()).min();
        keys.map_or(u64::MAX, |keys| (keys as u64 + KEYS_FOR_A_FOOTER) * BYTES_FOR_A_KEY)
            .min(self.bytes())
    }
}

/// What every file of a scan is read with.
#[derive(Debug)]
pub(crate) struct ScanConfig {
    /// The columns that files hold. They are followed in numbering by the partition columns,
    /// the file's id and the row's place in it.
    pub stored: SchemaRef,
    pub partitions: RecordBatch,
    pub projection: Vec<usize>,
    pub output: SchemaRef,
    pub runtime_filters: Vec<Arc<RuntimeFilter>>,
    pub metrics: Arc<ScanMetrics>,
    pub cancel: CancellationToken,
}

/// The leaf operator that reads a table's files.
#[derive(Clone, Debug)]
pub(crate) struct ScanExec {
    pub config: Arc<ScanConfig>,
    pub work: ScanWork,
    /// How many rows it gives, if it reads whole files.
    exact_rows: Option<u64>,
    description: String,
    pub consumers: Vec<FilterConsumer>,
    properties: Arc<PlanProperties>,
}

/// What one thread reads.
pub(crate) type Splits = Vec<(Arc<ScanFile>, Split)>;

/// How a scan's files are divided among threads or buckets.
#[derive(Clone, Debug)]
pub(crate) enum ScanWork {
    Shared(Vec<Splits>),
    /// The files of each bucket. The scan is then a template, which [`ScanExec::of_bucket`] fills.
    ByBucket(Arc<BTreeMap<u32, Vec<Arc<ScanFile>>>>),
}

/// The files for a new scan, and how they are to be divided.
pub(crate) enum FileGroups {
    AmongThreads(Vec<ScanFile>, usize),
    /// With an order that every file is in, if the rows of a bucket must come in it.
    ByBucket(BTreeMap<u32, Vec<Arc<ScanFile>>>, Option<LexOrdering>),
}

impl ScanExec {
    pub fn new(
        config: ScanConfig,
        file_groups: FileGroups,
        description: String,
        consumers: Vec<FilterConsumer>,
    ) -> Self {
        let output = Arc::clone(&config.output);
        let mut is_exact = config.runtime_filters.is_empty() && consumers.is_empty();
        let (rows, properties, work): (u64, _, _) = match file_groups {
            FileGroups::AmongThreads(files, threads) => {
                let rows = files.iter().map(|file| file.rows).sum();
                is_exact &= files.iter().all(|file| file.is_counted && file.only_rows.is_none());
                let shares =
                    config.assign_to_threads(files.into_iter().map(Arc::new).collect(), threads);
                (rows, leaf::properties(output, shares.len(), None), ScanWork::Shared(shares))
            }
            FileGroups::ByBucket(buckets, order) => {
                is_exact = false;
                let rows = buckets.values().flatten().map(|file| file.rows).sum();
                (rows, leaf::properties(output, 1, order), ScanWork::ByBucket(Arc::new(buckets)))
            }
        };
        config.metrics.rows_planned.store(rows, Relaxed);
        let exact_rows = is_exact.then_some(rows);
        Self { config: Arc::new(config), work, exact_rows, description, consumers, properties }
    }

    /// A worker's share of a scan.
    pub fn of_work(config: ScanConfig, work: ScanWork, order: Option<LexOrdering>) -> Self {
        let partitions = if let ScanWork::Shared(shares) = &work { shares.len() } else { 1 };
        Self {
            properties: leaf::properties(Arc::clone(&config.output), partitions, order),
            config: Arc::new(config),
            work,
            exact_rows: None,
            description: String::new(),
            consumers: Vec::new(),
        }
    }

    /// For workers: with at least so many partitions, unless it is a template.
    pub fn with_partitions(mut self, partitions: usize) -> Self {
        if let ScanWork::Shared(shares) = &mut self.work {
            shares.resize(partitions.max(shares.len()), Vec::new());
            self.properties = leaf::properties(Arc::clone(&self.config.output), shares.len(), None);
        }
        self
    }

    pub fn exact_rows(&self) -> Option<u64> {
        self.exact_rows
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// Each of its files, once and in order.
    pub fn files(&self) -> Vec<Arc<ScanFile>> {
        let mut files: Vec<_> = match &self.work {
            ScanWork::ByBucket(buckets) => buckets.values().flatten().cloned().collect(),
            ScanWork::Shared(shares) => {
                let firsts = shares.iter().flatten().filter(|(_, split)| split.index == 0);
                firsts.map(|(file, _)| Arc::clone(file)).collect()
            }
        };
        files.sort_by_key(|file| file.number);
        files
    }

    /// The scan of one bucket. `None` if this is no template.
    pub(super) fn of_bucket(&self, bucket: u32) -> Option<Arc<dyn ExecutionPlan>> {
        let ScanWork::ByBucket(buckets) = &self.work else {
            return None;
        };
        let files = buckets.get(&bucket).into_iter().flatten();
        let files: Vec<_> = files.map(|file| (Arc::clone(file), Split::WHOLE)).collect();
        let Some(order) = self.properties.output_ordering().filter(|_| files.len() > 1) else {
            return Some(Arc::new(Self { work: ScanWork::Shared(vec![files]), ..self.clone() }));
        };
        let side_by_side = Self {
            properties: leaf::properties(self.schema(), files.len(), Some(order.clone())),
            work: ScanWork::Shared(files.into_iter().map(|file| vec![file]).collect()),
            ..self.clone()
        };
        Some(Arc::new(SortPreservingMergeExec::new(order.clone(), Arc::new(side_by_side))))
    }
}

impl ScanConfig {
    pub fn can_split(&self, file: &ScanFile) -> bool {
        file.reader.can_split() && (!self.numbers_rows(file) || file.reader.knows_row_numbers())
    }

    /// Assigns each file to the least loaded thread. A file that would make one a straggler is split.
    pub fn assign_to_threads(&self, files: Vec<Arc<ScanFile>>, threads: usize) -> Vec<Splits> {
        let total: u64 = files.iter().map(|file| file.bytes()).sum();
        let threads = ((total / BYTES_FOR_A_THREAD) as usize).clamp(1, threads);
        let mut shares = vec![(0, Vec::new()); threads];
        for file in files {
            let is_large = file.bytes() > BYTES_FOR_A_THREAD.max(total / (4 * threads as u64))
                && self.can_split(&file);
            // In a remote store each split takes its own round trips, so a file gets one for each whole load.
            let loads = u128::from(file.bytes()) * threads as u128 / u128::from(total.max(1));
            let of = match (is_large, file.is_remote()) {
                (false, _) => 1,
                (true, true) => {
                    (loads as u64).min(file.bytes() / LEAST_REMOTE_SPLIT).max(1) as usize
                }
                (true, false) => threads,
            };
            for index in 0..of {
                let lightest = (0..threads).min_by_key(|&thread| shares[thread].0).unwrap_or(0);
                let (load, work) = &mut shares[if of == threads { index } else { lightest }];
                *load += file.cost() / of as u64;
                work.push((Arc::clone(&file), Split { index, of }));
            }
        }
        let mut shares: Vec<_> = shares.into_iter().map(|(_, work)| work).collect();
        shares.truncate(1 + shares.iter().rposition(|work| !work.is_empty()).unwrap_or(0));
        shares
    }

    fn numbers_rows(&self, file: &ScanFile) -> bool {
        file.only_rows.is_some()
            || self
                .projection
                .contains(&(self.stored.fields().len() + self.partitions.num_columns() + 1))
    }

    fn open(&self, file: &ScanFile, split: Split) -> Result<BatchIterator> {
        self.metrics.opened(Some(file.partition), file.bucket_metric_id, file.number);
        let is_stored = |column: &usize| *column < self.stored.fields().len();
        let request = ReadRequest {
            schema: Arc::clone(&self.stored),
            columns: self.projection.iter().copied().filter(is_stored).collect(),
            candidates: file.candidates.clone(),
            found_rows: file.found_rows.clone(),
            numbers_rows: self.numbers_rows(file),
            row_filters: self
                .runtime_filters
                .iter()
                .map(|runtime_filter| Arc::clone(runtime_filter) as Arc<dyn RowFilter>)
                .collect(),
        };
        Ok(match &file.deletes {
            Some(deletes) => deletes.read(&file.reader, split, request, &self.metrics.read)?,
            None => file.reader.read(split, request, &self.metrics.read)?,
        })
    }

    /// Turns a batch from a file into a batch of the scan's output.
    fn finish(&self, mut read: RecordBatch, file: &ScanFile) -> Result<RecordBatch> {
        if let Some((wanted, numbers)) = file.only_rows.as_ref().zip(read.columns().last()) {
            let numbers =
                numbers.as_primitive::<Int64Type>().values().iter().map(|&row| row as usize);
            let kept: BooleanBuffer =
                numbers.map(|row| row >= wanted.len() || wanted.value(row)).collect();
            read = filter_record_batch(&read, &BooleanArray::new(kept, None))?;
        }
        let rows = read.num_rows();
        let mut next = 0;
        let mut columns = Vec::<ArrayRef>::new();
        let partition_columns = self.partitions.columns();
        for column in &self.projection {
            columns.push(match column.checked_sub(self.stored.fields().len()) {
                None => {
                    next += 1;
                    Arc::clone(read.column(next - 1))
                }
                Some(partition_column) if partition_column < partition_columns.len() => take(
                    &partition_columns[partition_column],
                    &UInt32Array::from_value(file.partition as u32, rows),
                    None,
                )?,
                Some(partition_column) if partition_column == partition_columns.len() => {
                    Arc::new(Int64Array::from_value(file.id, rows))
                }
                Some(_) => Arc::clone(read.column(read.num_columns() - 1)),
            });
        }
        self.metrics.rows_passed.fetch_add(rows as u64, Relaxed);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.output), columns, &options)?)
    }
}

/// One thread's position in the files that it is reading.
struct ScanCursor {
    config: Arc<ScanConfig>,
    work: std::vec::IntoIter<(Arc<ScanFile>, Split)>,
    current: Option<(BatchIterator, Arc<ScanFile>)>,
    /// Coalesces the few rows that each row group gives a lookup, which frees their pages.
    small: Coalescer,
}

impl ScanCursor {
    fn advance(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.small.pop() {
                return Ok(Some(batch));
            }
            cancel::check(&self.config.cancel)?;
            if let Some((batches, file)) = &mut self.current
                && let Some(batch) = batches.next()
            {
                self.small.push(self.config.finish(batch?, file)?)?;
            } else if let Some((file, split)) = self.work.next() {
                self.current = Some((self.config.open(&file, split)?, file));
            } else {
                self.current = None;
                self.small.flush()?;
                return Ok(self.small.pop());
            }
        }
    }
}

impl ExecutionPlan for ScanExec {
    childless!();

    fn name(&self) -> &str {
        "Scan"
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let ScanWork::Shared(shares) = &self.work else {
            return Err(EngineError::internal("a scan was run without a bucket").into());
        };

        let mut cursor = ScanCursor {
            config: Arc::clone(&self.config),
            work: shares[partition].clone().into_iter(),
            current: None,
            small: Coalescer::new(self.schema(), task.session_config().batch_size()),
        };
        let batches = std::iter::from_fn(move || {
            let cancel = cursor.config.cancel.clone();
            store::CANCELLED_BY
                .sync_scope(cancel, || cursor.advance())
                .map_err(Into::into)
                .transpose()
        });
        let bytes: u64 = shares[partition].iter().map(|(file, _)| file.bytes()).sum();
        let batches = leaf::yielding(batches, bytes >= BYTES_FOR_A_THREAD);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: {}", self.description)
    }
}
