//! Turns one phase's logical plan into operators, with the shuffles and sorts that they need.
//!
//! DataFusion's operators run the plan, but none of its planning is used. What is known of the
//! order and the distribution of rows is tracked in [`rows::Rows`], from what was done to them here.

mod aggregate;
mod join;
mod operators;
mod rows;
mod window;

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use futures::{StreamExt, TryStreamExt};

use super::context::Context;
use super::joins::Joins;
use super::logical::{Operator, Placement, Plan, Strategy};
use super::optimize::{self, Shortcut};
use super::placement::{self, Region};
use crate::cluster::RemoteExec;
use crate::error::Outcome;
use crate::exec::{BucketedBatches, EachBucketExec};
use crate::resources::Resources;

/// The operators of one phase.
pub(super) struct Physical {
    pub plan: Arc<dyn ExecutionPlan>,
    /// Set if its rows are to be kept, and come a bucket at a time.
    pub placement: Option<Placement>,
}

impl Physical {
    /// `is_kept` says that its rows are for a later phase.
    pub async fn of(
        context: &Arc<Context>,
        joins: &Joins<'_>,
        mut logical: Plan,
        is_kept: bool,
    ) -> Outcome<Self> {
        let mut bytes = 0;
        for mut scan in logical.nodes().filter_map(Plan::scan).map(|scan| scan.lock()) {
            scan.list(context)?;
            bytes += scan.bytes();
        }
        let crew = context.crew(bytes).await?;
        let resources = crew.as_ref().map_or(context.resources, |crew| crew.resources);
        let threads = resources.threads;
        let planner = Planner {
            context,
            resources,
            is_for_workers: crew.is_some(),
            buckets: None,
            wants_order: false,
        };
        let share = async |plan| match &crew {
            Some(crew) => RemoteExec::cut(plan, crew, &context.task).await,
            None => Ok(plan),
        };
        let regions =
            context.settings.optimizer.then(|| placement::regions(&logical, threads, is_kept));
        for region in regions.unwrap_or_default() {
            let part = logical.at(&region.path).clone();
            let each = planner.each_bucket(joins, part.clone(), &region)?;
            if region.path.is_empty() {
                let placement = Some(region.placement).filter(|_| is_kept);
                if crew.is_some() {
                    let plan = share(Arc::new(each.clone().widened(threads, is_kept))).await?;
                    if plan.is::<RemoteExec>() {
                        return Ok(Self { plan, placement });
                    }
                }
                return Ok(Self { plan: Arc::new(each), placement });
            }
            let physical =
                Arc::new(if crew.is_some() { each.widened(threads, false) } else { each });
            let columns = part.columns.clone();
            let planned = Operator::EachBucket { logical: part.into(), physical };
            *logical.at_mut(&region.path) = Plan::new(planned, Vec::new(), columns);
        }
        joins.choose(&mut logical, resources, None);
        let plan = share(planner.finished(&logical)?).await?;
        context.recorder.add_plan(&plan, false);
        Ok(Self { plan, placement: None })
    }

    /// Starts it, with a stream for each thread.
    pub fn streams(&self, task: &Arc<TaskContext>) -> Outcome<Vec<BucketedBatches>> {
        if let Some(each) = self.plan.downcast_ref::<EachBucketExec>() {
            return Ok(each.streams(task));
        } else if self.placement.is_some() {
            return Ok(vec![EachBucketExec::by_number(self.plan.execute(0, Arc::clone(task))?)]);
        }
        let streams = execute_stream_partitioned(Arc::clone(&self.plan), Arc::clone(task))?;
        Ok(streams.into_iter().map(|rows| rows.map_ok(|batch| (0, batch)).boxed()).collect())
    }
}

/// Plans operators for one set of machines.
#[derive(Clone, Copy)]
struct Planner<'a> {
    context: &'a Context,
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
        shortcut.is_allowed(self.context)
    }

    fn finished(&self, logical: &Plan) -> Outcome<Arc<dyn ExecutionPlan>> {
        Ok(optimize::physical(self.context, self.plan(logical, None)?.into_exec()?)?)
    }

    fn each_bucket(
        &self,
        joins: &Joins<'_>,
        mut logical: Plan,
        region: &Region,
    ) -> Outcome<EachBucketExec> {
        let (threads, count) = (self.resources.threads, region.placement.spec.count);
        let heaviest = region.loads.values().copied().max().unwrap_or(1);
        let total = region.loads.values().sum::<u64>().max(1);
        let held_at_once = (heaviest as f64 * threads as f64 / total as f64).min(1.0);
        joins.choose(&mut logical, self.resources, Some(held_at_once));
        let mut choices = logical.nodes().filter_map(|node| node.as_join()?.choice);
        let wants_order = choices.any(|choice| choice.strategy == Strategy::Merge);
        let template = Self { buckets: Some(count), wants_order, ..*self }.finished(&logical)?;
        self.context.recorder.add_plan(&template, true);
        Ok(EachBucketExec::new(template, count, region.loads.clone(), threads))
    }
}
