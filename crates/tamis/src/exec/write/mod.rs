//! Turns a query's rows into new files, ready to commit.
//!
//! Rows for one partition of an unclustered table stream straight into files. Any other write
//! has two stages, both on all threads. First rows are scattered by partition and bucket into a
//! stash, which spills. Then each thread takes one bucket at a time, sorts it and writes its
//! file. So memory and open files do not grow with the table, or with the number of partitions.

mod scatter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tamis_catalog::{NewFile, NewPartition, Snapshot};
use tamis_model::partition::PartitionValues;
use tamis_model::{DataFile, SortKey, Table};
use tamis_storage::parquet::{ParquetWriter, WriteOptions};
use tamis_storage::{Stash, Stashed};

use self::scatter::Scatter;
use super::{KeptExec, KeptRows, Pool, in_parallel};
use crate::error::{Failure, Outcome};
use crate::job_log::Recorder;
use crate::settings::Resources;

/// An unclustered table's file ends here, and another begins. A bucket is always one file.
const UNCLUSTERED_FILE_BYTES: u64 = 1 << 30;

/// A partition and a bucket.
type Group = (PartitionValues, Option<u32>);
type Rows = BoxStream<'static, Outcome<RecordBatch>>;

pub(crate) struct Writer {
    pub table: Table,
    /// The partition, if the statement names all of it. If not, rows end with its columns.
    pub partition: Option<PartitionValues>,
    pub options: WriteOptions,
    pub snapshot: Arc<Snapshot>,
    pub stash: Arc<Stash>,
    pub task: Arc<TaskContext>,
    pub resources: Resources,
    pub recorder: Arc<Recorder>,
    pub files_begun: AtomicUsize,
}

impl Writer {
    /// A partition that the statement names is in the result even if it got no rows.
    pub async fn write(
        self: Arc<Self>,
        plan: Arc<dyn ExecutionPlan>,
    ) -> Outcome<Vec<NewPartition>> {
        let inputs = execute_stream_partitioned(plan, Arc::clone(&self.task))?;
        let written = match (&self.partition, &self.table.layout.buckets) {
            (Some(partition), None) => {
                let stream = |rows: SendableRecordBatchStream| {
                    let (writer, group) = (Arc::clone(&self), (partition.clone(), None));
                    async move { writer.write_files(group, rows.err_into().boxed()).await }
                };
                in_parallel(inputs.into_iter().map(stream)).await?
            }
            _ => self.write_groups(self.scatter(inputs).await?).await?,
        };

        let mut written: Vec<_> = written.into_iter().flatten().collect();
        written.sort_by_key(|(_, new)| new.file.bucket);
        let mut partitions: BTreeMap<_, Vec<_>> =
            self.partition.iter().map(|own| (own.clone(), vec![])).collect();
        for (values, file) in written {
            partitions.entry(values).or_default().push(file);
        }
        Ok(partitions.into_iter().map(|(values, files)| NewPartition { values, files }).collect())
    }

    fn stored_schema(&self) -> Outcome<SchemaRef> {
        let stored: Vec<_> = (0..self.table.columns.len()).collect();
        Ok(Arc::new(self.table.schema().project(&stored)?))
    }

    async fn scatter(
        self: &Arc<Self>,
        inputs: Vec<SendableRecordBatchStream>,
    ) -> Outcome<BTreeMap<Group, Vec<Stashed>>> {
        let scatter = |mut rows: SendableRecordBatchStream| {
            let writer = Arc::clone(self);
            async move {
                let mut scatter = Scatter::new(&writer)?;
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
        let partitions: std::collections::HashSet<_> =
            groups.keys().map(|(values, _)| values).collect();
        scatter::check_partition_count(partitions.len())?;
        Ok(groups)
    }

    async fn write_groups(
        self: &Arc<Self>,
        groups: BTreeMap<Group, Vec<Stashed>>,
    ) -> Outcome<Vec<Vec<(PartitionValues, NewFile)>>> {
        let mut groups: Vec<_> = groups.into_iter().collect();
        let rows = |batches: &[Stashed]| batches.iter().map(|batch| batch.rows as u64).sum::<u64>();
        self.recorder
            .rows_to_write
            .store(groups.iter().map(|(_, batches)| rows(batches)).sum(), Relaxed);
        // The largest are taken first, so that the threads finish together.
        groups.sort_by_cached_key(|(_, batches)| rows(batches));
        let groups = Arc::new(Mutex::new(groups));

        let work = |_| {
            let (writer, groups) = (Arc::clone(self), Arc::clone(&groups));
            async move {
                let mut files = Vec::new();
                while let Some((group, batches)) = { groups.lock().pop() } {
                    files.extend(writer.write_files(group, writer.in_order(batches)?).await?);
                }
                Ok(files)
            }
        };
        in_parallel((0..self.resources.threads).map(work)).await
    }

    fn in_order(&self, batches: Vec<Stashed>) -> Outcome<Rows> {
        let (schema, keys) = (self.stored_schema()?, &self.table.layout.sorted_by);
        let kept = Arc::new(KeptRows::new(Arc::clone(&schema), batches));
        if !keys.is_empty() && kept.bytes() <= self.resources.sort_memory() && kept.rows() < 1 << 31
        {
            let sorted = tamis_storage::sorted(kept.batches().collect::<Outcome<_>>()?, keys)?;
            return Ok(futures::stream::iter(sorted).err_into().boxed());
        }
        // DataFusion's sort is slower, but it spills.
        let order = keys.iter().map(|&SortKey { column, descending }| {
            let column = Arc::new(Column::new(schema.field(column).name(), column));
            PhysicalSortExpr::new(column, SortOptions::new(descending, !descending))
        });
        let mut plan: Arc<dyn ExecutionPlan> =
            Arc::new(KeptExec::new(kept, 1, String::new(), None));
        if let Some(order) = LexOrdering::new(order) {
            plan = Arc::new(SortExec::new(order, plan));
        }
        // Each sort has a pool to itself. In a shared one, the merge of one starves the others.
        let runtime = Pool::runtime(self.resources.operator_memory() / self.resources.threads)?;
        let task = TaskContext::default().with_session_config(self.task.session_config().clone());
        Ok(execute_stream(plan, Arc::new(task.with_runtime(runtime)))?.err_into().boxed())
    }

    async fn write_files(
        &self,
        group: Group,
        rows: Rows,
    ) -> Outcome<Vec<(PartitionValues, NewFile)>> {
        let ((values, bucket), schema) = (group, self.stored_schema()?);
        let mut rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).fuse();
        let relabel = |batch: RecordBatch| {
            self.recorder.rows_written.fetch_add(batch.num_rows() as u64, Relaxed);
            RecordBatch::try_new(Arc::clone(&schema), batch.columns().to_vec())
                .map_err(Failure::from)
        };
        let mut files = Vec::new();
        while let Some(first) = rows.try_next().await? {
            let number = self.files_begun.fetch_add(1, Relaxed);
            let path = format!("{}/{number}.parquet", self.snapshot.new_files_directory()?);
            let full_path = self.snapshot.warehouse().join(&path);
            let mut file = ParquetWriter::create(full_path, &self.options, &relabel(first)?)?;
            while (bucket.is_some() || file.bytes_written() < UNCLUSTERED_FILE_BYTES)
                && let Some(batch) = rows.try_next().await?
            {
                file.write(&relabel(batch)?)?;
                tokio::task::consume_budget().await;
            }
            let written = file.finish()?;
            let file = DataFile {
                path,
                layout: Arc::clone(&self.options.layout),
                bucket,
                rows: written.rows,
                bytes: written.bytes,
                pages: written.pages,
            };
            files.push((values.clone(), NewFile { file, bounds: written.bounds }));
        }
        Ok(files)
    }
}
