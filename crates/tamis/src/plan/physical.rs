//! Turns one phase's logical plan into operators.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt};

use super::context::Context;
use super::joins::{self, Joins};
use super::node::{self, Kept, Node, Placement, Role, Strategy};
use super::placement::{self, Region};
use crate::cluster::RemoteExec;
use crate::error::Outcome;
use crate::exec::{BucketedBatches, EachBucketExec, KeptExec};
use crate::resources::Resources;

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
        mut logical: LogicalPlan,
        is_kept: bool,
    ) -> Outcome<Self> {
        let mut bytes = 0;
        logical.apply_with_subqueries(|node| {
            if let Some(mut scan) = node::scan_of(node).map(|scan| scan.lock()) {
                scan.list(context)?;
                bytes += scan.bytes();
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let crew = context.crew(bytes).await?;
        let planner = NodePlanner {
            context: Arc::clone(context),
            resources: crew.as_ref().map_or(context.resources, |crew| crew.resources),
            is_for_workers: crew.is_some(),
            buckets: None,
            wants_order: false,
        };
        let share = async |plan| match &crew {
            Some(crew) => RemoteExec::cut(plan, crew, &context.task).await,
            None => Ok(plan),
        };
        let threads = planner.resources.threads;
        for region in placement::regions(&logical, threads, is_kept) {
            let part = node::at(&logical, &region.path).clone();
            let each = planner.each_bucket(joins, part.clone(), &region).await?;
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
            let schema = Arc::clone(part.schema());
            let planned = Role::EachBucket { logical: part, physical }.into_plan(&schema, None);
            logical = node::replace(logical, &region.path, &planned)?;
        }
        let logical = joins.choose(logical, planner.resources, None)?;
        let plan = share(planner.plan(&logical, threads).await?).await?;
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

#[derive(Clone)]
struct NodePlanner {
    context: Arc<Context>,
    /// Those of each machine that will run the plan.
    resources: Resources,
    /// Then every leaf has several partitions, so that the plan shuffles wherever it must.
    is_for_workers: bool,
    /// The count of buckets, if it plans a template.
    buckets: Option<u32>,
    wants_order: bool,
}

impl NodePlanner {
    async fn plan(self, logical: &LogicalPlan, threads: usize) -> Outcome<Arc<dyn ExecutionPlan>> {
        let mut state = self.context.state.clone();
        state.config_mut().options_mut().execution.target_partitions = threads;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self)]);
        Ok(planner.create_physical_plan(logical, &state).await?)
    }

    async fn each_bucket(
        &self,
        joins: &Joins<'_>,
        logical: LogicalPlan,
        region: &Region,
    ) -> Outcome<EachBucketExec> {
        let (threads, count) = (self.resources.threads, region.placement.spec.count);
        let heaviest = region.loads.values().copied().max().unwrap_or(1);
        let total = region.loads.values().sum::<u64>().max(1);
        let held_at_once = (heaviest as f64 * threads as f64 / total as f64).min(1.0);
        let logical = joins.choose(logical, self.resources, Some(held_at_once))?;
        let wants_order = logical.exists(|node| {
            Ok(matches!(Role::of(node), Some(Role::Join(choice)) if choice.strategy == Strategy::Merge))
        })?;
        let planner = Self { buckets: Some(count), wants_order, ..self.clone() };
        let template = planner.plan(&logical, 1).await?;
        self.context.recorder.add_plan(&template, true);
        Ok(EachBucketExec::new(template, count, region.loads.clone(), threads))
    }

    fn kept(&self, kept: &Kept) -> KeptExec {
        let filters = kept.filters.lock();
        let producers: Vec<_> =
            filters.iter().map(|n| format!("DynamicFilterProducer{n}")).collect();
        let operator = if producers.is_empty() { "KeptRows".into() } else { producers.join(", ") };
        let all = KeptExec::new(
            Arc::clone(&kept.rows),
            self.resources.threads,
            format!("{operator}: {}", kept.label.name),
            Some(Arc::clone(&kept.source)),
        );
        match self.buckets {
            Some(count) => all.by_bucket(count),
            None if self.is_for_workers => all.widened(self.resources.threads),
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
                let exec = scan.to_exec(match self.buckets {
                    Some(count) => scan.by_bucket(count, self.wants_order),
                    None => scan.among_threads(self.resources),
                })?;
                Arc::new(if self.is_for_workers {
                    exec.widened(self.resources.threads)
                } else {
                    exec
                })
            }
            Role::Join(choice) => {
                let is_spread = self.is_for_workers && self.buckets.is_none();
                joins::apply(*choice, Arc::clone(&inputs[0]), is_spread, &self.context)?
            }
            Role::Kept(kept) => Arc::new(self.kept(kept)),
            Role::EachBucket { physical, .. } => Arc::clone(physical),
        }))
    }
}
