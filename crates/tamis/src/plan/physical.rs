//! Turns one phase's logical plan into operators.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt};

use super::context::Context;
use super::joins::{self, Joins};
use super::node::{self, Kept, Node, Placement, Role, Strategy};
use super::placement::{self, Region};
use crate::error::Outcome;
use crate::exec::{BucketedBatches, EachBucketExec, KeptExec};

pub(super) struct Physical {
    pub plan: Arc<dyn ExecutionPlan>,
    /// Set if all of it runs a bucket at a time.
    pub placement: Option<Placement>,
}

impl Physical {
    /// `is_kept` says that its rows are for a later phase.
    pub async fn of(
        context: &Arc<Context>,
        joins: &Joins<'_>,
        mut logical: LogicalPlan,
        is_kept: bool,
    ) -> Outcome<Self> {
        logical.apply_with_subqueries(|node| {
            node::scan_of(node).map_or(Ok(()), |scan| scan.lock().list(context))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        for region in placement::regions(&logical, context.resources.threads, is_kept) {
            let part = node::at(&logical, &region.path).clone();
            let physical = each_bucket(context, joins, part.clone(), &region).await?;
            if region.path.is_empty() {
                return Ok(Self { plan: physical, placement: Some(region.placement) });
            }
            let schema = Arc::clone(part.schema());
            let planned = Role::EachBucket { logical: part, physical }.into_plan(&schema, None);
            logical = node::replace(logical, &region.path, &planned)?;
        }
        let planner =
            NodePlanner { context: Arc::clone(context), buckets: None, wants_order: false };
        let plan = planner.plan(&joins.choose(logical, None)?, &context.state).await?;
        Ok(Self { plan, placement: None })
    }

    /// Starts it, with a stream for each thread.
    pub fn streams(&self, task: &Arc<TaskContext>) -> Outcome<Vec<BucketedBatches>> {
        if let Some(each) = self.plan.downcast_ref::<EachBucketExec>() {
            return Ok(each.streams(task));
        }
        let streams = execute_stream_partitioned(Arc::clone(&self.plan), Arc::clone(task))?;
        Ok(streams.into_iter().map(|rows| rows.map_ok(|batch| (0, batch)).boxed()).collect())
    }
}

async fn each_bucket(
    context: &Arc<Context>,
    joins: &Joins<'_>,
    logical: LogicalPlan,
    region: &Region,
) -> Outcome<Arc<dyn ExecutionPlan>> {
    let (threads, count) = (context.resources.threads, region.placement.spec.count);
    let heaviest = region.loads.values().copied().max().unwrap_or(1);
    let total = region.loads.values().sum::<u64>().max(1);
    let held_at_once = (heaviest as f64 * threads as f64 / total as f64).min(1.0);
    let logical = joins.choose(logical, Some(held_at_once))?;
    let wants_order = logical.exists(|node| {
        Ok(matches!(Role::of(node), Some(Role::Join(choice)) if choice.strategy == Strategy::Merge))
    })?;
    let mut one_thread = context.state.clone();
    one_thread.config_mut().options_mut().execution.target_partitions = 1;
    let planner = NodePlanner { context: Arc::clone(context), buckets: Some(count), wants_order };
    let template = planner.plan(&logical, &one_thread).await?;
    Ok(Arc::new(EachBucketExec::new(template, count, &region.loads, threads)))
}

struct NodePlanner {
    context: Arc<Context>,
    /// The count of buckets, if it plans a template.
    buckets: Option<u32>,
    wants_order: bool,
}

impl NodePlanner {
    async fn plan(
        self,
        logical: &LogicalPlan,
        state: &SessionState,
    ) -> Outcome<Arc<dyn ExecutionPlan>> {
        let (recorder, by_bucket) = (Arc::clone(&self.context.recorder), self.buckets.is_some());
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self)]);
        let plan = planner.create_physical_plan(logical, state).await?;
        recorder.add_plan(&plan, by_bucket);
        Ok(plan)
    }

    fn kept(&self, kept: &Kept) -> KeptExec {
        let filters = kept.filters.lock();
        let producers: Vec<_> =
            filters.iter().map(|n| format!("DynamicFilterProducer{n}")).collect();
        let operator = if producers.is_empty() { "KeptRows".into() } else { producers.join(", ") };
        let all = KeptExec::new(
            Arc::clone(&kept.rows),
            self.context.resources.threads,
            format!("{operator}: {}", kept.label.name),
            Some(Arc::clone(&kept.source)),
        );
        match self.buckets {
            Some(count) => all.by_bucket(count),
            None => all,
        }
    }
}

#[async_trait]
impl ExtensionPlanner for NodePlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<Node>() else {
            return Ok(None);
        };
        Ok(Some(match &*node.role {
            Role::Scan(scan) => {
                let scan = scan.lock();
                Arc::new(scan.to_exec(match self.buckets {
                    Some(count) => scan.by_bucket(count, self.wants_order),
                    None => scan.among_threads(self.context.resources),
                })?)
            }
            Role::Join(choice) => joins::apply(*choice, Arc::clone(&inputs[0]), &self.context)?,
            Role::Kept(kept) => Arc::new(self.kept(kept)),
            Role::EachBucket { physical, .. } => Arc::clone(physical),
        }))
    }
}
