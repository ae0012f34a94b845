//! Turns a query's rows into new files, ready to commit.
//!
//! Rows for one partition of an unclustered table stream straight into files. Any other write
//! has two stages, both on all threads. First rows are scattered by partition and bucket into a
//! buffer that spills. Then each thread takes one bucket at a time, sorts it and writes its
//! file. Ranges need a sample of all the rows, so for them the scattering is done twice: by
//! partition, and then by range. So memory and open files do not grow with the table, or with the
//! number of partitions.

mod names;
mod ranges;
mod scatter;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};

use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tamis_catalog::{FileName, NewFile};
use tamis_model::partition::PartitionValues;
use tamis_model::{ColumnSummary, DataFile, Layout, RangeBuckets, SortKey, Table};
use tamis_storage::store::{Access, PendingUpload};
use tamis_storage::{BufferedBatch, FileWriter, SpillBuffer, WriteOptions};
use tokio_util::sync::CancellationToken;

pub(crate) use self::names::FilePlace;
use self::ranges::RangeBoundaries;
use self::scatter::RowPartitioner;
use super::bounded::{OperatorRun, sort};
use super::{MaterializedExec, MaterializedRows, OperatorPool, each_in_parallel, in_parallel};
use crate::cancel;
use crate::error::{EngineError, Result};
use crate::metrics::JobRecorder;
use crate::resources::Resources;

/// An unclustered table's write starts a new file at this size. A bucket is always one file.
const UNCLUSTERED_FILE_BYTES: u64 = 1 << 30;

/// A partition and a bucket.
type BucketKey = (PartitionValues, Option<u32>);
/// The buffered rows of one output file.
type Pending = (BucketKey, Arc<Layout>, Vec<BufferedBatch>);
/// The batches to write, as one thread gets them.
type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Names a new file, given its extension.
type NameFile = dyn Fn(&BucketKey, &str) -> Result<FileName> + Send + Sync;

/// The table and partition that a write goes to, and how its files are to be made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WriteDestination {
    pub table: Arc<Table>,
    /// The partition, if the statement names all of it. If not, rows end with its columns.
    pub partition: Option<PartitionValues>,
    pub options: WriteOptions,
    /// The buckets whose files are being replaced. In Hive's formats each gets a file again, and a
    /// partition is cut into as many ranges as it loses.
    pub emptied: Vec<(PartitionValues, Option<u32>)>,
}

impl WriteDestination {
    pub fn extension(&self) -> &'static str {
        self.options.extension(&self.table.format)
    }
}

/// Partitions, buckets and sorts rows, and writes them as one table's files.
pub(crate) struct TableWriter {
    pub to: WriteDestination,
    pub layout: Arc<Layout>,
    /// If set, each bucket gets a file even if it has no rows, except in these partitions. Hive
    /// needs that, since it takes a partition's n-th file to be its n-th bucket.
    pub pad_except: Option<BTreeSet<PartitionValues>>,
    pub new_file: Box<NameFile>,
    /// The files that are still on their way to a remote store.
    pub uploads: Mutex<Vec<PendingUpload>>,
    pub spill_buffer: Arc<SpillBuffer>,
    pub task: Arc<TaskContext>,
    pub resources: Resources,
    pub recorder: Arc<JobRecorder>,
    pub cancel: CancellationToken,
}

impl TableWriter {
    pub async fn write_rows(
        self: &Arc<Self>,
        plan: Arc<dyn ExecutionPlan>,
    ) -> Result<Vec<(PartitionValues, NewFile)>> {
        let inputs = execute_stream_partitioned(plan, Arc::clone(&self.task))?;
        let written = match (&self.to.partition, self.to.table.layout.clustering()) {
            (Some(partition), None) => {
                let stream = |rows: SendableRecordBatchStream| {
                    let writer = Arc::clone(self);
                    let group = (partition.clone(), None);
                    async move {
                        writer
                            .write_files(group, Arc::clone(&writer.layout), rows.err_into().boxed())
                            .await
                    }
                };
                in_parallel(inputs.into_iter().map(stream)).await?
            }
            _ => self.write_groups(self.cut(self.scatter(inputs).await?).await?).await?,
        };
        self.await_uploads(|_| true)?;
        Ok(written.into_iter().flatten().collect())
    }

    fn await_uploads(&self, is_chosen: impl Fn(&PendingUpload) -> bool) -> Result<()> {
        let chosen = Vec::from_iter(self.uploads.lock().extract_if(.., |upload| is_chosen(upload)));
        Ok(chosen.into_iter().try_for_each(PendingUpload::wait)?)
    }

    /// Adds the empty files that Hive expects to all that were written, here or by workers. A
    /// partition that the statement names is in the result even if it got no rows.
    pub async fn complete(
        self: &Arc<Self>,
        mut written: Vec<(PartitionValues, NewFile)>,
    ) -> Result<BTreeMap<PartitionValues, Vec<NewFile>>> {
        let mut missing = self.padding(written.iter().map(|(values, _)| values))?;
        written
            .iter()
            .for_each(|(values, new)| _ = missing.remove(&(values.clone(), new.file.bucket)));
        scatter::check_file_count(written.len() + missing.len())?;
        if !missing.is_empty() {
            let empty = |group| (group, Arc::clone(&self.layout), Vec::new());
            written.extend(
                self.write_groups(missing.into_iter().map(empty).collect())
                    .await?
                    .into_iter()
                    .flatten(),
            );
        }
        self.await_uploads(|_| true)?;
        written.sort_by_key(|(_, new)| new.file.bucket);
        let mut partitions: BTreeMap<_, Vec<_>> =
            self.to.partition.iter().map(|values| (values.clone(), vec![])).collect();
        for (values, file) in written {
            partitions.entry(values).or_default().push(file);
        }
        Ok(partitions)
    }

    /// The groups that must have a file, if rows have come for these partitions.
    fn padding<'a>(
        &'a self,
        met: impl Iterator<Item = &'a PartitionValues>,
    ) -> Result<BTreeSet<BucketKey>> {
        let partitions: BTreeSet<_> = met.chain(&self.to.partition).collect();
        scatter::check_partition_count(partitions.len())?;
        let Some((spec, except)) = self.layout.buckets.as_ref().zip(self.pad_except.as_ref())
        else {
            return Ok(BTreeSet::new());
        };
        let new = partitions.iter().copied().filter(|partition| !except.contains(partition));
        scatter::check_file_count(new.clone().count() * spec.count as usize)?;
        let all =
            new.flat_map(|values| (0..spec.count).map(|bucket| (values.clone(), Some(bucket))));
        Ok(all.chain(self.to.emptied.iter().cloned()).collect())
    }

    async fn scatter(
        self: &Arc<Self>,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Result<BTreeMap<BucketKey, Vec<BufferedBatch>>> {
        let scatter = |mut rows: SendableRecordBatchStream| {
            let writer = Arc::clone(self);
            async move {
                let mut scatter = RowPartitioner::new(&writer, None)?;
                while let Some(batch) = rows.try_next().await? {
                    scatter.add(&batch)?;
                }
                scatter.finish()
            }
        };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (group, batches) in
            in_parallel(inputs.into_iter().map(scatter)).await?.into_iter().flatten()
        {
            groups.entry(group).or_default().extend(batches);
        }
        // So that a write that is past a limit is refused before it makes a file.
        self.padding(groups.keys().map(|(values, _)| values))?;
        Ok(groups)
    }

    /// Cuts each partition into ranges, if the table has them.
    async fn cut(
        self: &Arc<Self>,
        groups: BTreeMap<BucketKey, Vec<BufferedBatch>>,
    ) -> Result<Vec<Pending>> {
        let Some(ranges) = self.layout.ranges.clone() else {
            return Ok(groups
                .into_iter()
                .map(|(group, batches)| (group, Arc::clone(&self.layout), batches))
                .collect());
        };
        let writer = Arc::clone(self);
        let work = move |((values, _), batches): (BucketKey, Vec<BufferedBatch>)| {
            let writer = Arc::clone(&writer);
            let ranges = ranges.clone();
            async move {
                let lost =
                    writer.to.emptied.iter().filter(|(emptied, _)| *emptied == values).count()
                        as u32;
                let boundaries = RangeBoundaries::new(
                    &writer.to.table,
                    &ranges,
                    Some(lost).filter(|count| *count > 0),
                    &batches,
                )?;
                let count = Some(ranges.count.unwrap_or(0).max(boundaries.count));
                let layout = Arc::new(Layout {
                    ranges: Some(RangeBuckets { count, ..ranges }),
                    ..Layout::clone(&writer.layout)
                });
                if boundaries.count == 1 {
                    return Ok(vec![((values, Some(0)), layout, batches)]);
                }
                let mut scatter = RowPartitioner::new(&writer, Some((values, boundaries)))?;
                for batch in batches {
                    scatter.add(&batch.get()?)?;
                    tokio::task::consume_budget().await;
                }
                Ok(Vec::from_iter(
                    scatter
                        .finish()?
                        .into_iter()
                        .map(|(group, batches)| (group, Arc::clone(&layout), batches)),
                ))
            }
        };
        Ok(each_in_parallel(groups.into_iter().collect(), self.resources.threads, work)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    async fn write_groups(
        self: &Arc<Self>,
        mut groups: Vec<Pending>,
    ) -> Result<Vec<Vec<(PartitionValues, NewFile)>>> {
        scatter::check_file_count(groups.len())?;
        let rows =
            |batches: &[BufferedBatch]| batches.iter().map(|batch| batch.rows as u64).sum::<u64>();
        self.recorder
            .rows_to_write
            .store(groups.iter().map(|(.., batches)| rows(batches)).sum(), Relaxed);
        // The largest are taken first, so that the threads finish together.
        groups.sort_by_cached_key(|(.., batches)| rows(batches));
        let writer = Arc::clone(self);
        let work = move |(group, layout, batches)| {
            let writer = Arc::clone(&writer);
            async move { writer.write_files(group, layout, writer.in_order(batches)?).await }
        };
        each_in_parallel(groups, self.resources.threads, work).await
    }

    fn in_order(&self, batches: Vec<BufferedBatch>) -> Result<BatchStream> {
        let schema = self.to.table.stored_schema();
        let keys = &self.to.table.layout.sorted_by;
        let kept = Arc::new(MaterializedRows::new(Arc::clone(&schema), batches));
        // Rows are joined into one batch, and a nested column's offsets have 31 bits.
        let is_flat = schema.fields().iter().all(|field| !field.data_type().is_nested());
        let most = if is_flat { usize::MAX } else { i32::MAX as usize };
        let fits = kept.bytes() <= self.resources.sort_memory().min(most) && kept.rows() < 1 << 31;
        if !keys.is_empty() && kept.rows() > 0 && fits {
            let batches = kept.batches().collect::<Result<_>>()?;
            drop(kept);
            let sorted = tamis_storage::sorted(batches, keys)?;
            return Ok(futures::stream::iter(sorted).err_into().boxed());
        }
        // This sort is slower, but it spills.
        let order = keys.iter().map(|&SortKey { column, descending }| {
            let column = Arc::new(Column::new(schema.field(column).name(), column));
            PhysicalSortExpr::new(column, SortOptions::new(descending, !descending))
        });
        let rows = MaterializedExec::new(kept, 1, String::new(), None)
            .execute(0, Arc::clone(&self.task))?
            .boxed();
        let Some(order) = LexOrdering::new(order) else {
            return Ok(rows.err_into().boxed());
        };
        // Each sort has a pool to itself, so that it leaves room for its file's writer.
        let base = RuntimeEnvBuilder::from_runtime_env(&self.task.runtime_env());
        let runtime = OperatorPool::runtime(self.resources.sort_memory(), None, base)?;
        let task = TaskContext::default().with_session_config(self.task.session_config().clone());
        let run = OperatorRun::new(Arc::new(task.with_runtime(runtime)), 0, Default::default())?;
        Ok(sort(rows, order, None, run).err_into().boxed())
    }

    async fn write_files(
        &self,
        group: BucketKey,
        layout: Arc<Layout>,
        rows: BatchStream,
    ) -> Result<Vec<(PartitionValues, NewFile)>> {
        let (values, bucket) = group.clone();
        let schema = self.to.table.stored_schema();
        let mut rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).fuse();
        let relabel = |batch: RecordBatch| {
            cancel::check(&self.cancel)?;
            self.recorder.rows_written.fetch_add(batch.num_rows() as u64, Relaxed);
            RecordBatch::try_new(Arc::clone(&schema), batch.columns().to_vec())
                .map_err(EngineError::from)
        };
        let mut files = Vec::new();
        let empty = bucket.map(|_| RecordBatch::new_empty(Arc::clone(&schema)));
        while let Some(first) =
            rows.try_next().await?.or(empty.clone().filter(|_| files.is_empty()))
        {
            let name = (self.new_file)(&group, self.to.extension())?;
            let first = relabel(first)?;
            let mut file = FileWriter::create(
                name.full,
                Access::ReadOnly,
                &self.to.table,
                WriteOptions { memory: Some(self.resources.sort_memory()), ..self.to.options },
                &first,
            )?;
            let mut summaries = vec![ColumnSummary::default(); first.num_columns()];
            let mut write = |file: &mut FileWriter, batch: RecordBatch| {
                summaries
                    .iter_mut()
                    .zip(batch.columns())
                    .for_each(|(summary, values)| summary.add(values));
                file.write(&batch)
            };
            write(&mut file, first)?;
            while (bucket.is_some() || file.bytes_written() < UNCLUSTERED_FILE_BYTES)
                && let Some(batch) = rows.try_next().await?
            {
                write(&mut file, relabel(batch)?)?;
                tokio::task::consume_budget().await;
            }
            let written = file.finish()?;
            self.uploads.lock().push(written.upload);
            self.await_uploads(PendingUpload::is_finished)?;
            let file = DataFile {
                uri: name.stored,
                written_layout: Arc::clone(&layout),
                bucket,
                columns: self.to.table.column_ids(),
                rows: written.rows,
                bytes: written.bytes,
                pages: written.pages,
                modified: None,
                checksums: Some(written.checksums),
            };
            let summaries = file
                .columns
                .iter()
                .copied()
                .zip(summaries)
                .filter(|(_, summary)| summary.rows > 0)
                .collect();
            files.push((
                values.clone(),
                NewFile { summaries, ..NewFile::new(file, written.bounds) },
            ));
        }
        Ok(files)
    }
}
