//! Runs a plan once for each bucket.
//!
//! The plan is a template of DataFusion's operators, planned for one thread. It is not this operator's
//! child, so no rule of DataFusion's can split its inputs or shuffle them. Each thread takes its
//! buckets in turn, and for each makes a fresh copy whose leaves give that bucket's rows alone.
//! A hash table therefore holds one bucket, and is freed before the thread begins the next.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use tamis_model::markers;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::partition;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt};

use super::leaf::{self, BYTES_FOR_A_THREAD, childless};
use super::materialized::BucketedBatches;
use super::operator_metrics::{MetricTotals, OperatorMetrics};
use super::{MaterializedExec, ScanExec};
use crate::error::{DataFusionResult, EngineError};

/// The operator that runs a copy of a template plan for each bucket.
#[derive(Clone, Debug)]
pub(crate) struct EachBucketExec {
    pub template: Arc<dyn ExecutionPlan>,
    pub count: u32,
    /// The bytes of each bucket that has any input. The others give no rows.
    pub loads: BTreeMap<u32, u64>,
    /// The buckets of each thread.
    shares: Vec<Vec<u32>>,
    pub totals: MetricTotals,
    properties: Arc<PlanProperties>,
}

impl EachBucketExec {
    pub fn new(
        template: Arc<dyn ExecutionPlan>,
        count: u32,
        loads: BTreeMap<u32, u64>,
        threads: usize,
    ) -> Self {
        let threads =
            ((loads.values().sum::<u64>() / BYTES_FOR_A_THREAD) as usize).clamp(1, threads);
        Self {
            properties: leaf::properties(template.schema(), threads, None),
            template,
            count,
            shares: leaf::balance(loads.iter().map(|(bucket, bytes)| (*bytes, *bucket)), threads),
            loads,
            totals: MetricTotals::default(),
        }
    }

    /// Prepares it for workers, with a fixed number of partitions. It may add a last column with
    /// each row's bucket, so that the bucket survives the network.
    pub fn with_partitions(mut self, partitions: usize, numbers_buckets: bool) -> Self {
        let mut fields = self.template.schema().fields().to_vec();
        fields.extend(
            numbers_buckets.then(|| Field::new(markers::BUCKET, DataType::UInt32, false).into()),
        );
        self.shares.resize(partitions, Vec::new());
        Self {
            properties: leaf::properties(Arc::new(Schema::new(fields)), partitions, None),
            ..self
        }
    }

    pub fn numbers_buckets(&self) -> bool {
        self.schema().fields().len() > self.template.schema().fields().len()
    }

    /// Removes the bucket column that [`Self::with_partitions`] added, and pairs each batch with
    /// its bucket.
    pub fn by_number(batches: SendableRecordBatchStream) -> BucketedBatches {
        let split = |mut batch: RecordBatch| {
            let numbers = batch.remove_column(batch.num_columns() - 1);
            let runs = partition(std::slice::from_ref(&numbers))?.ranges().into_iter();
            DataFusionResult::Ok(futures::stream::iter(runs.map(move |run| {
                let bucket = numbers.as_primitive::<UInt32Type>().value(run.start);
                Ok((bucket, batch.slice(run.start, run.len())))
            })))
        };
        batches.map(move |batch| split(batch?)).try_flatten().boxed()
    }

    /// Starts it, and returns a stream for each thread.
    pub fn streams(&self, task: &Arc<TaskContext>) -> Vec<BucketedBatches> {
        (0..self.shares.len()).map(|thread| self.stream(thread, Arc::clone(task))).collect()
    }

    fn stream(&self, thread: usize, task: Arc<TaskContext>) -> BucketedBatches {
        let template = Arc::clone(&self.template);
        let totals = self.totals.clone();
        let run = move |bucket| {
            let mut copy = BucketCopy { bucket, operators: Vec::new(), totals: totals.clone() };
            let batches = copy.make(&template)?.execute(0, Arc::clone(&task))?;
            DataFusionResult::Ok(batches.map_ok(move |batch| (copy.bucket(), batch)))
        };
        futures::stream::iter(self.shares[thread].clone()).map(run).try_flatten().boxed()
    }
}

/// The operators that serve one bucket. Their metrics are added up when it ends or is given up.
struct BucketCopy {
    bucket: u32,
    /// Each operator of the template, paired with its copy.
    operators: Vec<[Arc<dyn ExecutionPlan>; 2]>,
    totals: MetricTotals,
}

impl BucketCopy {
    fn bucket(&self) -> u32 {
        self.bucket
    }

    fn make(
        &mut self,
        template: &Arc<dyn ExecutionPlan>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let inputs = template.children().into_iter().map(|input| self.make(input));
        let inputs = inputs.collect::<DataFusionResult<Vec<_>>>()?;
        let copy = if let Some(scan) = template.downcast_ref::<ScanExec>() {
            scan.of_bucket(self.bucket)
        } else if let Some(materialized) = template.downcast_ref::<MaterializedExec>() {
            materialized.of_bucket(self.bucket)
        } else if inputs.is_empty() {
            None
        } else {
            // Without the reset, copies of a hash join share the first one's table.
            Some(replace_children_if_necessary(Arc::clone(template), inputs)?.reset_state()?)
        };
        // Any other leaf, or a second partition, would repeat or lose rows in silence.
        let copy = copy.filter(|copy| copy.properties().partitioning.partition_count() == 1);
        let copy = copy.ok_or_else(|| {
            EngineError::internal(format!("{} cannot run a bucket at a time", template.name()))
        })?;
        self.operators.push([Arc::clone(template), Arc::clone(&copy)]);
        Ok(copy)
    }
}

impl Drop for BucketCopy {
    fn drop(&mut self) {
        for [template, copy] in &self.operators {
            self.totals.add(template.as_ref(), OperatorMetrics::of(copy.as_ref()));
        }
    }
}

impl ExecutionPlan for EachBucketExec {
    childless!();

    fn name(&self) -> &str {
        "EachBucket"
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let numbered = self.numbers_buckets().then(|| self.schema());
        let batches = self.stream(partition, task).map(move |next| match (next?, &numbered) {
            ((_, batch), None) => Ok(batch),
            ((bucket, batch), Some(schema)) => {
                let numbers = Arc::new(UInt32Array::from_value(bucket, batch.num_rows()));
                Ok(RecordBatch::try_new(
                    Arc::clone(schema),
                    [batch.columns(), &[numbers]].concat(),
                )?)
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for EachBucketExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "EachBucket: {} buckets, no shuffle", self.count)
    }
}
