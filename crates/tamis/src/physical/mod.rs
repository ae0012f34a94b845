//! Turns one phase's logical plan into operators, with the shuffles and sorts that they need.
//!
//! DataFusion's operators run the plan, but none of its planning is used. What is known of the
//! order and the distribution of rows is tracked in [`rows::PlannedRows`], from what was done to them here.

mod aggregate;
mod colocation;
mod join;
mod join_strategy;
mod operators;
mod rows;
mod window;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use super::context::QueryContext;
use super::logical::{Distribution, Operator, Plan, Strategy};
use super::optimize::{self, Shortcut};
use crate::error::Result;
use crate::exec::EachBucketExec;
use crate::resources::Resources;
use colocation::ColocatedFragment;

pub(crate) use join_strategy::JoinSelector;

/// The operators of one phase.
pub(crate) enum Physical {
    /// All of it runs a bucket at a time.
    ByBucket { each: EachBucketExec, distribution: Distribution },
    /// `templates` are those of its parts that run a bucket at a time.
    Whole { plan: Arc<dyn ExecutionPlan>, templates: Vec<Arc<dyn ExecutionPlan>> },
}

impl Physical {
    /// Its scans must have their files listed. `worker_resources` is each worker's resources, if workers
    /// are to run it. `is_materialized` says that its rows are for a later phase.
    pub fn of(
        context: &QueryContext,
        joins: &mut JoinSelector,
        mut logical: Plan,
        worker_resources: Option<Resources>,
        is_materialized: bool,
    ) -> Result<Self> {
        let resources = worker_resources.unwrap_or(context.engine.resources);
        let threads = resources.threads;
        let is_for_workers = worker_resources.is_some();
        let planner =
            Planner { context, resources, is_for_workers, buckets: None, wants_order: false };

        let may_colocate = context.settings.optimizer;
        let fragments =
            may_colocate.then(|| colocation::fragments(&logical, threads, is_materialized));
        let mut templates = Vec::new();
        for fragment in fragments.unwrap_or_default() {
            let part = logical.at(&fragment.path).clone();
            let each = planner.each_bucket(joins, part.clone(), &fragment)?;
            if fragment.path.is_empty() {
                return Ok(Self::ByBucket { each, distribution: fragment.distribution });
            }
            templates.push(Arc::clone(&each.template));
            let physical =
                Arc::new(if is_for_workers { each.with_partitions(threads, false) } else { each });
            let columns = part.columns.clone();
            let planned = Operator::EachBucket { logical: part.into(), physical };
            *logical.at_mut(&fragment.path) = Plan::new(planned, Vec::new(), columns);
        }
        joins.choose(&mut logical, resources, None);
        Ok(Self::Whole { plan: planner.finished(&logical)?, templates })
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
        joins: &mut JoinSelector,
        mut logical: Plan,
        fragment: &ColocatedFragment,
    ) -> Result<EachBucketExec> {
        let is_remote = !self.is_for_workers
            && logical.nodes().filter_map(Plan::scan).any(|scan| scan.is_remote());
        let threads =
            if is_remote { self.resources.remote_streams() } else { self.resources.threads };
        let count = fragment.distribution.spec.count;
        let heaviest = fragment.loads.values().copied().max().unwrap_or(1);
        let total = fragment.loads.values().sum::<u64>().max(1);
        let held_at_once = (heaviest as f64 * threads as f64 / total as f64).min(1.0);
        joins.choose(&mut logical, self.resources, Some(held_at_once));
        let mut choices = logical.nodes().filter_map(|node| node.as_join()?.choice);
        let wants_order = choices.any(|choice| choice.strategy == Strategy::Merge);
        let template = Self { buckets: Some(count), wants_order, ..*self }.finished(&logical)?;

        Ok(EachBucketExec::new(template, count, fragment.loads.clone(), threads))
    }
}
