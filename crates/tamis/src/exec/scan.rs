//! Reads the files that planning left, on all threads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{BatchCoalescer, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
};
use tamis_model::key_filter::Candidates;
use tamis_storage::csv::{self, CsvFile};
use tamis_storage::parquet::{self, ParquetFile};
use tamis_storage::{BATCH_ROWS, Batches, Part, ReadRequest, RowTest};

use super::key_test::{Consumer, KeyTest};
use super::leaf::{self, childless};
use crate::error::Outcome;
use crate::job_log::ScanCounts;

/// Below this, a thread costs more than it saves, and one thread keeps rows in written order.
const BYTES_FOR_A_THREAD: u64 = 512 << 10;

#[derive(Clone, Debug)]
pub(crate) enum FileFormat {
    Parquet(Arc<ParquetFile>),
    Csv(Arc<CsvFile>),
}

#[derive(Clone, Debug)]
pub(crate) struct ScanFile {
    pub format: FileFormat,
    /// Numbers within the scan. `partition` is also the row of the partition's values.
    pub number: usize,
    pub partition: usize,
    pub bucket: Option<usize>,
    pub rows: u64,
    pub bytes: u64,
    /// What wanted rows may hold in this file: its own bucket's keys, and no others.
    pub candidates: Vec<(usize, Arc<Candidates>)>,
}

/// What every file of a scan is read with.
#[derive(Debug)]
pub(crate) struct Reading {
    /// The columns that files hold. The partition columns follow them in numbering.
    pub stored: SchemaRef,
    pub partitions: RecordBatch,
    pub projection: Vec<usize>,
    pub output: SchemaRef,
    pub tests: Vec<Arc<KeyTest>>,
    pub counts: Arc<ScanCounts>,
}

#[derive(Debug)]
pub(crate) struct ScanExec {
    reading: Arc<Reading>,
    /// The work of each thread.
    shares: Vec<Vec<(Arc<ScanFile>, Part)>>,
    rows: Precision<usize>,
    description: String,
    pub(super) consumers: Vec<Consumer>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(
        reading: Reading,
        files: Vec<ScanFile>,
        threads: usize,
        description: String,
        consumers: Vec<Consumer>,
    ) -> Self {
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        reading.counts.rows_planned.store(rows, Relaxed);
        let is_filtered = !reading.tests.is_empty() || !consumers.is_empty();
        let shares = share(files, threads);
        Self {
            properties: leaf::properties(Arc::clone(&reading.output), shares.len()),
            reading: Arc::new(reading),
            shares,
            rows: if is_filtered {
                Precision::Inexact(rows as usize)
            } else {
                Precision::Exact(rows as usize)
            },
            description,
            consumers,
        }
    }

    pub(super) fn counts(&self) -> &ScanCounts {
        &self.reading.counts
    }
}

/// Deals files to the least loaded thread. A file that would make one a straggler is split.
fn share(files: Vec<ScanFile>, threads: usize) -> Vec<Vec<(Arc<ScanFile>, Part)>> {
    let total: u64 = files.iter().map(|file| file.bytes).sum();
    let threads = ((total / BYTES_FOR_A_THREAD) as usize).clamp(1, threads);
    let mut shares = vec![(0, Vec::new()); threads];
    for file in files.into_iter().map(Arc::new) {
        let is_large = file.bytes > BYTES_FOR_A_THREAD.max(total / (4 * threads as u64));
        let of = if is_large { threads } else { 1 };
        for index in 0..of {
            let lightest = (0..threads).min_by_key(|&thread| shares[thread].0).unwrap_or(0);
            let (load, work) = &mut shares[if is_large { index } else { lightest }];
            *load += file.bytes / of as u64;
            work.push((Arc::clone(&file), Part { index, of }));
        }
    }
    shares.into_iter().map(|(_, work)| work).collect()
}

impl Reading {
    fn open(&self, file: &ScanFile, part: Part) -> Outcome<Batches> {
        self.counts.opened(file.partition, file.bucket, file.number);
        let is_stored = |column: &usize| *column < self.stored.fields().len();
        let request = ReadRequest {
            schema: Arc::clone(&self.stored),
            columns: self.projection.iter().copied().filter(is_stored).collect(),
            candidates: file.candidates.clone(),
            tests: self.tests.iter().map(|test| Arc::clone(test) as Arc<dyn RowTest>).collect(),
        };
        Ok(match &file.format {
            FileFormat::Parquet(own) => parquet::read(own, part, request, &self.counts.read)?,
            FileFormat::Csv(own) => csv::read(Arc::clone(own), part, request, &self.counts.read)?,
        })
    }

    fn add_partition_columns(&self, read: &RecordBatch, partition: usize) -> Outcome<RecordBatch> {
        let (mut columns, rows) = (read.columns().to_vec(), read.num_rows());
        for (at, column) in self.projection.iter().enumerate() {
            if let Some(level) = column.checked_sub(self.stored.fields().len()) {
                let repeats = UInt32Array::from_value(partition as u32, rows);
                columns.insert(at, take(self.partitions.column(level), &repeats, None)?);
            }
        }
        self.counts.rows_passed.fetch_add(rows as u64, Relaxed);
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.output), columns, &options)?)
    }
}

/// One thread's way through its files.
struct Cursor {
    reading: Arc<Reading>,
    work: std::vec::IntoIter<(Arc<ScanFile>, Part)>,
    current: Option<(Batches, usize)>,
    /// Joins the few rows that each row group gives a lookup, and lets go of their pages.
    small: BatchCoalescer,
}

impl Cursor {
    fn advance(&mut self) -> Outcome<Option<RecordBatch>> {
        while !self.small.has_completed_batch() {
            if let Some((batches, partition)) = &mut self.current
                && let Some(batch) = batches.next()
            {
                self.small.push_batch(self.reading.add_partition_columns(&batch?, *partition)?)?;
            } else if let Some((file, part)) = self.work.next() {
                self.current = Some((self.reading.open(&file, part)?, file.partition));
            } else {
                self.current = None;
                self.small.finish_buffered_batch()?;
                break;
            }
        }
        Ok(self.small.next_completed_batch())
    }
}

impl ExecutionPlan for ScanExec {
    childless!();

    fn name(&self) -> &str {
        "Scan"
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let small = BatchCoalescer::new(self.schema(), BATCH_ROWS);
        let mut cursor = Cursor {
            reading: Arc::clone(&self.reading),
            work: self.shares[partition].clone().into_iter(),
            current: None,
            small: small.with_biggest_coalesce_batch_size(Some(BATCH_ROWS / 2)),
        };
        let batches = std::iter::from_fn(move || cursor.advance().map_err(Into::into).transpose());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        of: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = if of.partition().is_none() { self.rows } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Scan: {}", self.description)
    }
}
