//! Runs a plan once for each bucket.
//!
//! The plan is a template of stock operators, planned for one thread. It is not this operator's
//! child, so no rule of DataFusion's can split its inputs or shuffle them. Each thread takes its
//! buckets in turn, and for each makes a fresh copy whose leaves give that bucket's rows alone.
//! A hash table therefore holds one bucket, and is freed before the thread begins the next.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::figures::Figures;
use super::kept::BucketedBatches;
use super::leaf::{self, BYTES_FOR_A_THREAD, childless};
use super::{KeptExec, ScanExec};
use crate::error::Failure;

/// Sums over the copies of each of the template's operators, by its address.
type Totals = Arc<Mutex<HashMap<usize, Figures>>>;

#[derive(Debug)]
pub(crate) struct EachBucketExec {
    pub(super) template: Arc<dyn ExecutionPlan>,
    count: u32,
    /// The buckets of each thread.
    shares: Vec<Vec<u32>>,
    totals: Totals,
    properties: Arc<PlanProperties>,
}

impl EachBucketExec {
    /// `loads` has the bytes of each bucket that has any input. The others give no rows.
    pub fn new(
        template: Arc<dyn ExecutionPlan>,
        count: u32,
        loads: &BTreeMap<u32, u64>,
        threads: usize,
    ) -> Self {
        let threads =
            ((loads.values().sum::<u64>() / BYTES_FOR_A_THREAD) as usize).clamp(1, threads);
        let mut heaviest_first: Vec<_> = loads.iter().collect();
        heaviest_first.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        let mut shares = vec![(0, Vec::new()); threads];
        for (bucket, bytes) in heaviest_first {
            if let Some((load, buckets)) = shares.iter_mut().min_by_key(|(load, _)| *load) {
                *load += bytes;
                buckets.push(*bucket);
            }
        }
        shares.iter_mut().for_each(|(_, buckets)| buckets.sort_unstable());
        Self {
            properties: leaf::properties(template.schema(), threads, None),
            template,
            count,
            shares: shares.into_iter().map(|(_, buckets)| buckets).collect(),
            totals: Totals::default(),
        }
    }

    /// One for each thread.
    pub fn streams(&self, task: &Arc<TaskContext>) -> Vec<BucketedBatches> {
        (0..self.shares.len()).map(|thread| self.stream(thread, Arc::clone(task))).collect()
    }

    fn stream(&self, thread: usize, task: Arc<TaskContext>) -> BucketedBatches {
        let (template, totals) = (Arc::clone(&self.template), Arc::clone(&self.totals));
        let run = move |bucket| {
            let mut copy =
                BucketCopy { bucket, operators: Vec::new(), totals: Arc::clone(&totals) };
            let batches = copy.make(&template)?.execute(0, Arc::clone(&task))?;
            Result::<_>::Ok(batches.map_ok(move |batch| (copy.bucket(), batch)))
        };
        futures::stream::iter(self.shares[thread].clone()).map(run).try_flatten().boxed()
    }

    pub(super) fn figures(&self, operator: &dyn ExecutionPlan) -> Figures {
        self.totals.lock().get(&address(operator)).copied().unwrap_or_default()
    }
}

fn address(operator: &dyn ExecutionPlan) -> usize {
    std::ptr::from_ref(operator).addr()
}

/// The operators that serve one bucket. Their figures are added up when it ends or is given up.
struct BucketCopy {
    bucket: u32,
    operators: Vec<(usize, Arc<dyn ExecutionPlan>)>,
    totals: Totals,
}

impl BucketCopy {
    fn bucket(&self) -> u32 {
        self.bucket
    }

    fn make(&mut self, template: &Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = template.children().into_iter().map(|input| self.make(input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let copy = if let Some(scan) = template.downcast_ref::<ScanExec>() {
            scan.of_bucket(self.bucket)
        } else if let Some(kept) = template.downcast_ref::<KeptExec>() {
            kept.of_bucket(self.bucket)
        } else if inputs.is_empty() {
            None
        } else {
            // Without the reset, copies of a hash join share the first one's table.
            Some(replace_children_if_necessary(Arc::clone(template), inputs)?.reset_state()?)
        };
        // Any other leaf, or a second partition, would repeat or lose rows in silence.
        let copy = copy.filter(|copy| copy.properties().partitioning.partition_count() == 1);
        let copy = copy.ok_or_else(|| {
            Failure::internal(format!("{} cannot run a bucket at a time", template.name()))
        })?;
        self.operators.push((address(template.as_ref()), Arc::clone(&copy)));
        Ok(copy)
    }
}

impl Drop for BucketCopy {
    fn drop(&mut self) {
        let mut totals = self.totals.lock();
        for (template, copy) in &self.operators {
            totals.entry(*template).or_default().add(copy.as_ref());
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
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.stream(partition, task).map_ok(|(_, batch)| batch);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for EachBucketExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "EachBucket: {} buckets, no shuffle", self.count)
    }
}
