//! Makes one phase ready to run: lists its files, plans its operators, and places them on workers.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{StreamExt, TryStreamExt};

use crate::cluster::RemoteExec;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::{BucketedBatches, EachBucketExec};
use crate::logical::{Distribution, Plan};
use crate::physical::{JoinSelector, Physical};

/// A part of a query that runs to its end before the next part is planned.
pub(super) struct Phase {
    pub plan: Arc<dyn ExecutionPlan>,
    /// Set if its rows are for a later phase, and come a bucket at a time.
    pub distribution: Option<Distribution>,
}

impl Phase {
    /// `is_materialized` says that its rows are for a later phase. The scans of `logical` are left
    /// with their files listed.
    pub async fn plan(
        context: &Arc<QueryContext>,
        joins: &mut JoinSelector<'_>,
        logical: &mut Plan,
        is_materialized: bool,
    ) -> Result<Self> {
        let workers = context.workers(list_files(context, logical)?).await?;
        let worker_resources = workers.as_ref().map(|workers| workers.resources);
        let task = &context.exec.task;
        match Physical::of(context, joins, logical.clone(), worker_resources, is_materialized)? {
            Physical::ByBucket { each, distribution } => {
                context.recorder.add_plan(&each.template, true);
                let distribution = is_materialized.then_some(distribution);
                if let Some(workers) = &workers {
                    let partitioned =
                        each.clone().with_partitions(workers.resources.threads, is_materialized);
                    let plan = RemoteExec::distribute(Arc::new(partitioned), workers, task).await?;
                    if plan.is::<RemoteExec>() {
                        return Ok(Self { plan, distribution });
                    }
                }
                Ok(Self { plan: Arc::new(each), distribution })
            }
            Physical::Whole { mut plan, templates } => {
                templates.iter().for_each(|template| context.recorder.add_plan(template, true));
                if let Some(workers) = &workers {
                    plan = RemoteExec::distribute(plan, workers, task).await?;
                }
                context.recorder.add_plan(&plan, false);
                Ok(Self { plan, distribution: None })
            }
        }
    }

    /// Starts it, with a stream for each thread.
    pub fn streams(&self, task: &Arc<TaskContext>) -> Result<Vec<BucketedBatches>> {
        if let Some(each) = self.plan.downcast_ref::<EachBucketExec>() {
            return Ok(each.streams(task));
        } else if self.distribution.is_some() {
            return Ok(vec![EachBucketExec::by_number(self.plan.execute(0, Arc::clone(task))?)]);
        }
        let streams = execute_stream_partitioned(Arc::clone(&self.plan), Arc::clone(task))?;
        Ok(streams.into_iter().map(|rows| rows.map_ok(|batch| (0, batch)).boxed()).collect())
    }
}

/// Lists the files that the plan's scans have left to read, and gives their total size.
fn list_files(context: &QueryContext, logical: &mut Plan) -> Result<u64> {
    let mut bytes = 0;
    logical.for_each_mut(&mut |node| -> Result<()> {
        if let Some(scan) = node.scan_mut() {
            scan.list(context)?;
            bytes += scan.bytes();
        }
        Ok(())
    })?;
    Ok(bytes)
}
