//! The list of what a worker may be given: operators and expressions whose every field is sent.
//!
//! Whatever is not listed stays on the coordinator, so a new DataFusion sends nothing by itself.
//! datafusion-proto drops a window call's FILTER, its IGNORE NULLS and whether it was reversed. The
//! binder puts the first two in the call's argument and name, and nothing reverses a call.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, LikeExpr, Literal, NegativeExpr, NotExpr,
};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{PhysicalExpr, displayable};
use tamis_functions::{CoalesceExpr, FunctionMessage};

use super::proto::{Exec, decode_operator, encode_operator};
use crate::exec::{BarrierExec, ConsolidateExec, EachBucketExec, MaterializedExec, ScanExec};

/// Why an operator cannot go to a worker.
pub(super) type Reason = String;

/// Whether a worker would get the same operator, whatever becomes of its inputs.
pub(super) fn check(operator: &Exec) -> Result<(), Reason> {
    if let Some(scan) = operator.downcast_ref::<ScanExec>() {
        scan.config
            .runtime_filters
            .iter()
            .flat_map(|runtime_filter| &runtime_filter.keys.exprs)
            .try_for_each(check_expr)?;
        require(
            scan.files().iter().all(|file| file.deletes.is_none()),
            "workers do not apply delete files",
        )?;
        require(
            scan.files().iter().all(|file| file.reader.can_be_sent()),
            "its file is read through a copy on the coordinator, or its bad rows are listed there",
        )
    } else if let Some(each) = operator.downcast_ref::<EachBucketExec>() {
        check_all(&each.template)
    } else if operator.is::<ConsolidateExec>()
        || operator.is::<BarrierExec>()
        || operator.is::<MaterializedExec>()
    {
        Ok(())
    } else {
        check_datafusion_operator(operator)
    }
}

fn check_all(plan: &Exec) -> Result<(), Reason> {
    check(plan)?;
    plan.children().into_iter().try_for_each(check_all)
}

fn require(holds: bool, otherwise: &str) -> Result<(), Reason> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// For one of DataFusion's operators.
fn check_datafusion_operator(operator: &Exec) -> Result<(), Reason> {
    static TASK: LazyLock<Arc<TaskContext>> =
        LazyLock::new(|| SessionStateBuilder::new().with_default_features().build().task_ctx());
    let is_listed = operator.is::<AggregateExec>()
        || operator.is::<BoundedWindowAggExec>()
        || operator.is::<CoalescePartitionsExec>()
        || operator.is::<CrossJoinExec>()
        || operator.is::<FilterExec>()
        || operator.is::<GlobalLimitExec>()
        || operator.is::<HashJoinExec>()
        || operator.is::<LocalLimitExec>()
        || operator.is::<NestedLoopJoinExec>()
        || operator.is::<ProjectionExec>()
        || operator.is::<RepartitionExec>()
        || operator.is::<SortExec>()
        || operator.is::<SortMergeJoinExec>()
        || operator.is::<SortPreservingMergeExec>()
        || operator.is::<UnionExec>()
        || operator.is::<UnnestExec>()
        || operator.is::<WindowAggExec>();
    require(is_listed, "workers do not run this operator")?;
    let skip = operator.downcast_ref::<GlobalLimitExec>().map(GlobalLimitExec::skip);
    let mut counts = operator.fetch().into_iter().chain(skip);
    require(
        counts.all(|count| u32::try_from(count).is_ok()),
        "its count of rows takes over 32 bits",
    )?;
    let mut outcome = Ok(());
    let visited = operator.apply_expressions(&mut |expr| {
        outcome = check_expr(expr);
        Ok(if outcome.is_ok() { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    outcome?;

    // The list does not cover every type of literal, so the operator is also encoded and decoded as
    // a test.
    let inputs = operator.children().into_iter().cloned().collect();
    let received = encode_operator(operator).and_then(|sent| decode_operator(&sent, inputs, &TASK));
    let shown = |plan: &Exec| (displayable(plan.as_ref()).one_line().to_string(), plan.schema());
    let is_same = received.is_ok_and(|received| shown(&received) == shown(operator));
    require(visited.is_ok() && is_same, "it has a value or a function that cannot be sent")
}

fn check_expr(expr: &Arc<dyn PhysicalExpr>) -> Result<(), Reason> {
    let mut reason = None;
    // The walk fails only if its closure does.
    let _ = expr.exists(|node| {
        reason = match node.downcast_ref::<ScalarFunctionExpr>() {
            Some(call) => FunctionMessage::of(call.fun())
                .err()
                .map(|_| format!("workers do not run {}", call.name())),
            None => (!is_listed(node.as_ref()))
                .then(|| "workers do not run one of its expressions".into()),
        };
        Ok(reason.is_some())
    });
    reason.map_or(Ok(()), Err)
}

fn is_listed(expr: &dyn PhysicalExpr) -> bool {
    expr.is::<BinaryExpr>()
        || expr.is::<CaseExpr>()
        || expr.is::<CastExpr>()
        || expr.is::<CoalesceExpr>()
        || expr.is::<Column>()
        // A top-N sort's own threshold, which starts afresh wherever the sort runs.
        || expr.is::<DynamicFilterPhysicalExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<Literal>()
        || expr.is::<NegativeExpr>()
        || expr.is::<NotExpr>()
}
