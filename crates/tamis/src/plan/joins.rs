//! Chooses how each join is done, once its producers have run and their sizes are known.
//!
//! | Strategy | When | Cost |
//! |---|---|---|
//! | map | one side is small | every thread probes one table of it; nothing is shuffled |
//! | hash | the smaller side fits in memory | both sides are shuffled |
//! | merge | neither does | both are shuffled and sorted; it alone can spill |
//!
//! A join that runs a bucket at a time is a map join of each bucket, or a merge join if a bucket
//! is too large to hold. Then files that are sorted by the key need no sort.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Join, LogicalPlan};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use parking_lot::Mutex;
use tamis_sql::{Hint, HintedRelation};

use super::context::Context;
use super::estimate;
use super::node::{JoinChoice, Label, Role, Strategy, has_join};
use crate::resources::Resources;

/// A side this small is held whole whatever the other's size.
const ALWAYS_MAP_BYTES: f64 = (8 << 20) as f64;
/// One thread builds a map join's table, so a larger side must be dwarfed by the other.
const MAP_RATIO: f64 = 4.0;
/// A hash table and its rows take a multiple of the rows' size, and estimates run low.
const HEADROOM: f64 = 4.0;

/// The joins of one statement.
pub(super) struct Joins<'a> {
    context: &'a Context,
    /// Each relation that a `mapjoin` hint names, and why it has not been held, if it has not.
    hints: Vec<(&'a HintedRelation, Mutex<Option<String>>)>,
}

impl<'a> Joins<'a> {
    pub fn new(context: &'a Context, hints: &'a [Hint]) -> Self {
        let hints = hints.iter().filter_map(|hint| match hint {
            Hint::MapJoin(named) => {
                let reason = named.unknown().unwrap_or("it is not one whole side of a join".into());
                Some((named, Mutex::new(Some(reason))))
            }
            Hint::DynamicFilter { .. } => None,
        });
        Self { context, hints: hints.collect() }
    }

    /// Tells the user of each hint that was not followed.
    pub fn finish(self) {
        for (HintedRelation { alias, .. }, reason) in self.hints {
            if let Some(reason) = reason.into_inner() {
                self.context
                    .recorder
                    .warn(format!("the hint mapjoin({alias}) was declined: {reason}"));
            }
        }
    }

    /// Puts a [`JoinChoice`] above each join. If the plan runs a bucket at a time, `held_at_once`
    /// is the share of its rows that the threads may have in hand together.
    pub fn choose(
        &self,
        plan: LogicalPlan,
        resources: Resources,
        held_at_once: Option<f64>,
    ) -> Result<LogicalPlan> {
        let chosen = plan.transform_up_with_subqueries(|node| {
            let LogicalPlan::Join(join) = &node else {
                return Ok(Transformed::no(node));
            };
            let choice = Role::Join(self.choice(join, resources, held_at_once));
            Ok(Transformed::yes(choice.into_plan(&Arc::clone(node.schema()), Some(node))))
        });
        chosen.data()
    }

    fn choice(&self, join: &Join, resources: Resources, held_at_once: Option<f64>) -> JoinChoice {
        let settings = &self.context.settings;
        let sides = [&*join.left, &*join.right];
        let is_nested = sides.into_iter().any(has_join);
        let learned = settings.conditional_map_join && (settings.nested_map_join || !is_nested);
        let sizes = sides.map(|side| estimate::bytes(side, learned));
        let room = resources.operator_memory() as f64 / HEADROOM / held_at_once.unwrap_or(1.0);
        let hold_right = sizes[1] < sizes[0];

        // If both sides are hinted, the smaller is held.
        let mut hinted = None;
        for is_right in [hold_right, !hold_right] {
            let side = sides[usize::from(is_right)];
            let markers = Label::of(side).markers;
            for (_, reason) in self.hints.iter().filter(|(named, _)| named.is_among(&markers)) {
                let declined = if !settings.hash_joins && !join.on.is_empty() {
                    Some("odps.optimizer.cbo.rule.filter.black forbids map joins")
                } else if estimate::bytes(side, true) > room {
                    Some("it is too large for the memory limit")
                } else if *hinted.get_or_insert(is_right) != is_right {
                    Some("the join's other side is hinted too, and is smaller")
                } else {
                    None
                };
                *reason.lock() = declined.map(String::from);
            }
        }
        if let Some(hold_right) = hinted {
            return JoinChoice { strategy: Strategy::Map, hold_right };
        }

        let (small, large) = (sizes[0].min(sizes[1]), sizes[0].max(sizes[1]));
        let strategy = if !settings.hash_joins || small > room {
            Strategy::Merge
        } else if small <= ALWAYS_MAP_BYTES
            || small * MAP_RATIO <= large
            || resources.threads == 1
            || held_at_once.is_some()
        {
            Strategy::Map
        } else {
            Strategy::Hash
        };
        JoinChoice { strategy, hold_right }
    }
}

/// Remakes the join that DataFusion planned, which may be under a projection. `is_spread` says that
/// several workers will each do a part of it.
pub(super) fn apply(
    choice: JoinChoice,
    planned: Arc<dyn ExecutionPlan>,
    is_spread: bool,
    context: &Context,
) -> Result<Arc<dyn ExecutionPlan>> {
    if planned.is::<ProjectionExec>() {
        return planned
            .map_children(|join| apply(choice, join, is_spread, context).map(Transformed::yes))
            .data();
    }
    let swaps = |join_type: &JoinType| choice.hold_right && join_type.supports_swap();
    if let Some(join) = planned.downcast_ref::<CrossJoinExec>().filter(|_| choice.hold_right) {
        return join.swap_inputs();
    }
    if let Some(join) =
        planned.downcast_ref::<NestedLoopJoinExec>().filter(|join| swaps(join.join_type()))
    {
        return join.swap_inputs();
    }
    let Some(join) = planned.downcast_ref::<HashJoinExec>() else {
        return Ok(planned);
    };

    let key = |key, side: &Arc<dyn ExecutionPlan>| canonical_key(key, side.as_ref(), context);
    let on = join
        .on()
        .iter()
        .map(|(left, right)| Ok((key(left, join.left())?, key(right, join.right())?)));
    let on = on.collect::<Result<Vec<_>>>()?;
    // NOT IN needs all of one side in one place, to know whether it holds a NULL.
    if join.null_aware {
        return join.builder().with_on(on).recompute_properties().build_exec();
    }
    // No one worker can tell which of the held rows have found no match on any.
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let as_run = if swaps(join.join_type()) { join.join_type().swap() } else { join.join_type };
    let can_broadcast = matches!(as_run, Inner | Right | RightSemi | RightAnti | RightMark);
    let mode = match choice.strategy {
        Strategy::Map if is_spread && !can_broadcast => PartitionMode::Partitioned,
        Strategy::Map => PartitionMode::CollectLeft,
        Strategy::Hash => PartitionMode::Partitioned,
        Strategy::Merge => {
            let (left, right, order) =
                (join.left().clone(), join.right().clone(), vec![SortOptions::default(); on.len()]);
            let (filter, nulls) = (join.filter().cloned(), join.null_equality());
            return Ok(Arc::new(SortMergeJoinExec::try_new(
                left,
                right,
                on,
                filter,
                join.join_type,
                order,
                nulls,
            )?));
        }
    };
    let join =
        join.builder().with_on(on).with_partition_mode(mode).recompute_properties().build()?;
    if swaps(join.join_type()) { join.swap_inputs(mode) } else { Ok(Arc::new(join)) }
}

/// A merge join's sort would tell `-0.0` from `0.0`.
fn canonical_key(
    key: &Arc<dyn PhysicalExpr>,
    side: &dyn ExecutionPlan,
    context: &Context,
) -> Result<Arc<dyn PhysicalExpr>> {
    if !key.data_type(&side.schema())?.is_floating() {
        return Ok(Arc::clone(key));
    }
    let (function, options) =
        (Arc::new(tamis_functions::canonical()), Arc::clone(context.state.config_options()));
    Ok(Arc::new(ScalarFunctionExpr::try_new(
        function,
        vec![Arc::clone(key)],
        &side.schema(),
        options,
    )?))
}
