//! Turns one phase's logical plan into operators, with the shuffles and sorts that they need.
//!
//! DataFusion's operators run the plan, but none of its planning is used. What is known of the
//! order and the distribution of rows is tracked in [`rows::Rows`], from what was done to them here.

mod aggregate;
mod colocation;
mod join;
mod join_strategy;
mod operators;
mod rows;
mod window;

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{StreamExt, TryStreamExt};

use super::context::QueryContext;
use super::logical::{Distribution, Operator, Plan, Strategy};
use super::optimize::{self, Shortcut};
use crate::cluster::RemoteExec;
use crate::error::Result;
use crate::exec::{BucketedBatches, EachBucketExec};
use crate::resources::Resources;
use colocation::ColocatedFragment;

pub(crate) use join_strategy::JoinSelector;

/// The operators of one phase.
pub(crate) struct Physical {
    pub plan: Arc<dyn ExecutionPlan>,
    /// Set if its rows are to be kept, and come a bucket at a time.
    pub distribution: Option<Distribution>,
}

impl Physical {
    /// `is_materialized` says that its rows are for a later phase.
    pub async fn of(
        context: &Arc<QueryContext>,
        joins: &JoinSelector<'_>,
        mut logical: Plan,
        is_materialized: bool,
    ) -> Result<Self> {
        let mut bytes = 0;
        for mut scan in logical.nodes().filter_map(Plan::scan).map(|scan| scan.lock()) {
            scan.list(context)?;
            bytes += scan.bytes();
        }
        let workers = context.workers(bytes).await?;
        let resources =
            workers.as_ref().map_or(context.engine.resources, |workers| workers.resources);
        let threads = resources.threads;
        let planner = Planner {
            context,
            resources,
            is_for_workers: workers.is_some(),
            buckets: None,
            wants_order: false,
        };
        let share = async |plan| match &workers {
            Some(workers) => RemoteExec::distribute(plan, workers, &context.exec.task).await,
            None => Ok(plan),
        };
        let fragments = context
            .settings
            .optimizer
            .then(|| colocation::fragments(&logical, threads, is_materialized));
        for fragment in fragments.unwrap_or_default() {
            let part = logical.at(&fragment.path).clone();
            let each = planner.each_bucket(joins, part.clone(), &fragment)?;
            if fragment.path.is_empty() {
                let distribution = Some(fragment.distribution).filter(|_| is_materialized);
                if workers.is_some() {
                    let plan =
                        share(Arc::new(each.clone().with_partitions(threads, is_materialized)))
                            .await?;
                    if plan.is::<RemoteExec>() {
                        return Ok(Self { plan, distribution });
                    }
                }
                return Ok(Self { plan: Arc::new(each), distribution });
            }
            let physical = Arc::new(if workers.is_some() {
                each.with_partitions(threads, false)
            } else {
                each
            });
            let columns = part.columns.clone();
            let planned = Operator::EachBucket { logical: part.into(), physical };
            *logical.at_mut(&fragment.path) = Plan::new(planned, Vec::new(), columns);
        }
        joins.choose(&mut logical, resources, None);
        let plan = share(planner.finished(&logical)?).await?;
        context.recorder.add_plan(&plan, false);
        Ok(Self { plan, distribution: None })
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

/// Plans operators for one set of machines.
#[derive(Clone, Copy)]
struct Planner<'a> {
    context: &'a QueryContext,
    /// Those of each machine that will run the plan.
    resources: Resources,
    /// Then every scan has several partitions, so that the plan shuffles wherever it must.
    is_for_workers: bool,
    /// The count of buckets, if it plans a template. Every operator then has one partition.
    buckets: Option<u32>,
    /// Whether a template's scans should merge their sorted files.
    wants_order: bool,
}

impl Planner<'_> {
    fn may(&self, shortcut: Shortcut) -> bool {
        shortcut.is_allowed(&self.context.settings)
    }

    fn finished(&self, logical: &Plan) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(optimize::physical(
            self.plan(logical, None)?.into_exec()?,
            self.context.exec.state.config_options(),
        )?)
    }

    fn each_bucket(
        &self,
        joins: &JoinSelector<'_>,
        mut logical: Plan,
        fragment: &ColocatedFragment,
    ) -> Result<EachBucketExec> {
        let threads = self.resources.threads;
        let count = fragment.distribution.spec.count;
        let heaviest = fragment.loads.values().copied().max().unwrap_or(1);
        let total = fragment.loads.values().sum::<u64>().max(1);
        let held_at_once = (heaviest as f64 * threads as f64 / total as f64).min(1.0);
        joins.choose(&mut logical, self.resources, Some(held_at_once));
        let mut choices = logical.nodes().filter_map(|node| node.as_join()?.choice);
        let wants_order = choices.any(|choice| choice.strategy == Strategy::Merge);
        let template = Self { buckets: Some(count), wants_order, ..*self }.finished(&logical)?;
        self.context.recorder.add_plan(&template, true);
        Ok(EachBucketExec::new(template, count, fragment.loads.clone(), threads))
    }
}
