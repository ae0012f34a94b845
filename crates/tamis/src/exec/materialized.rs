//! The rows of a phase that has run, served again to the next.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tamis_storage::{BATCH_ROWS, BufferedBatch, SpillBuffer};

use super::in_parallel;
use super::leaf::{self, childless};
use crate::error::{DataFusionResult, EngineError, Result};

/// Batches, each with the bucket that it came from. That is 0 where there are no buckets.
pub(crate) type BucketedBatches = BoxStream<'static, DataFusionResult<(u32, RecordBatch)>>;

/// The rows of a phase that has run, in memory or spilled.
#[derive(Debug)]
pub(crate) struct MaterializedRows {
    schema: SchemaRef,
    batches: Vec<BufferedBatch>,
    /// The bucket of each batch.
    buckets: Vec<u32>,
}

impl MaterializedRows {
    pub fn new(schema: SchemaRef, batches: Vec<BufferedBatch>) -> Self {
        Self { schema, buckets: vec![0; batches.len()], batches }
    }

    pub fn of_buckets(schema: SchemaRef, batches: Vec<(u32, BufferedBatch)>) -> Self {
        let (buckets, batches) = batches.into_iter().unzip();
        Self { schema, batches, buckets }
    }

    /// Runs the streams to their ends, side by side.
    pub async fn collect(
        streams: Vec<BucketedBatches>,
        schema: SchemaRef,
        spill_buffer: &Arc<SpillBuffer>,
    ) -> Result<Self> {
        let keep = |mut rows: BucketedBatches| {
            let spill_buffer = Arc::clone(spill_buffer);
            let schema = Arc::clone(&schema);
            async move {
                let mut kept = Vec::new();
                while let Some((bucket, batch)) = rows.try_next().await? {
                    let columns = batch.columns().iter().map(tamis_model::consolidate).collect();
                    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    let batch =
                        RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
                    kept.push((bucket, spill_buffer.put(batch)?));
                }
                Ok(kept)
            }
        };
        let kept = in_parallel(streams.into_iter().map(keep)).await?;
        Ok(Self::of_buckets(schema, kept.into_iter().flatten().collect()))
    }

    /// The bucket and the bytes of each batch.
    pub fn loads(&self) -> impl Iterator<Item = (u32, u64)> {
        self.buckets.iter().zip(&self.batches).map(|(bucket, batch)| (*bucket, batch.bytes as u64))
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(|batch| batch.rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.bytes).sum()
    }

    pub fn batch(&self, position: usize) -> Result<RecordBatch> {
        Ok(self.batches[position].get()?)
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches.iter().map(|batch| Ok(batch.get()?))
    }
}

/// The leaf operator that serves [`MaterializedRows`].
#[derive(Clone, Debug)]
pub(crate) struct MaterializedExec {
    pub rows: Arc<MaterializedRows>,
    /// The positions of the batches to serve.
    served: Arc<[usize]>,
    /// The positions of each bucket's batches, if it is a template.
    by_bucket: Option<Arc<BTreeMap<u32, Vec<usize>>>>,
    description: String,
    /// The plan that gave the rows. It is not a child, since it must not run again.
    pub source: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl MaterializedExec {
    pub fn new(
        rows: Arc<MaterializedRows>,
        threads: usize,
        description: String,
        source: Option<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        let partitions = (rows.rows() / (4 * BATCH_ROWS)).clamp(1, threads);
        Self {
            properties: leaf::properties(Arc::clone(&rows.schema), partitions, None),
            served: (0..rows.batches.len()).collect(),
            by_bucket: None,
            rows,
            description,
            source,
        }
    }

    /// Makes it a template for `count` buckets. `count` must divide the number of buckets that the
    /// rows were materialized in.
    pub fn by_bucket(self, count: u32) -> Self {
        let mut buckets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (position, bucket) in self.rows.buckets.iter().enumerate() {
            buckets.entry(bucket % count).or_default().push(position);
        }
        let properties = leaf::properties(self.schema(), 1, None);
        Self { by_bucket: Some(Arc::new(buckets)), properties, ..self }
    }

    /// The rows of one bucket. `None` if this is no template.
    pub(super) fn of_bucket(&self, bucket: u32) -> Option<Arc<dyn ExecutionPlan>> {
        let served = self.by_bucket.as_ref()?.get(&bucket).into_iter().flatten().copied().collect();
        Some(Arc::new(Self { served, ..self.clone() }))
    }

    /// Prepares it for workers, with a fixed number of partitions.
    pub fn with_partitions(self, partitions: usize) -> Self {
        Self { properties: leaf::properties(self.schema(), partitions, None), ..self }
    }

    /// The position of each batch, with its bucket if this is a template.
    pub fn placed(&self) -> Vec<(u32, usize)> {
        let Some(buckets) = &self.by_bucket else {
            return (0..self.rows.batches.len()).map(|position| (0, position)).collect();
        };
        buckets
            .iter()
            .flat_map(|(bucket, positions)| positions.iter().map(|&position| (*bucket, position)))
            .collect()
    }
}

impl ExecutionPlan for MaterializedExec {
    childless!();

    fn name(&self) -> &str {
        "Kept"
    }

    fn execute(
        &self,
        partition: usize,
        _: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let rows = Arc::clone(&self.rows);
        let served = Arc::clone(&self.served);
        let positions =
            (partition..served.len()).step_by(self.properties.partitioning.partition_count());
        let batches = positions.map(move |position| {
            Ok(rows.batches[served[position]].get().map_err(EngineError::from)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(batches))))
    }
}

impl DisplayAs for MaterializedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.description)
    }
}
