//! Guesses at sizes, from the catalog. They choose between plans, and never change an answer.

use datafusion::common::{DFSchema, JoinType};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::{FetchType, LogicalPlan, TableScan};

use super::node::{Role, scan_of};

/// For a source that we know nothing of, such as `range(n)`.
const UNKNOWN_ROWS: f64 = 1000.0;
const FILTER_SHARE: f64 = 0.25;
const GROUPS_SHARE: f64 = 0.25;
const TEXT_BYTES: usize = 48;

/// `learned` says whether to use the true size of what has already run.
pub(super) fn rows(plan: &LogicalPlan, learned: bool) -> f64 {
    let inputs: Vec<_> = plan.inputs().into_iter().map(|input| rows(input, learned)).collect();
    let most = inputs.iter().copied().reduce(f64::max).unwrap_or(UNKNOWN_ROWS);
    match (plan, Role::of(plan)) {
        (_, Some(Role::Scan(scan))) => scan.lock().estimated_rows,
        (_, Some(Role::Kept(kept))) if learned && kept.has_run => kept.rows.rows() as f64,
        (_, Some(Role::Kept(kept))) => kept.estimated_rows,
        (_, Some(Role::EachBucket { logical, .. })) => rows(logical, learned),
        (LogicalPlan::TableScan(scan), _) => rows_in_memory(scan).unwrap_or(UNKNOWN_ROWS),
        (LogicalPlan::Values(node), _) => node.values.len() as f64,
        (LogicalPlan::EmptyRelation(_), _) => 1.0,
        (LogicalPlan::Union(_), _) => inputs.iter().sum(),
        // A scan has counted its own predicates.
        (LogicalPlan::Filter(node), _) if scan_of(&node.input).is_none() => most * FILTER_SHARE,
        (LogicalPlan::Aggregate(node), _) if node.group_expr.is_empty() => 1.0,
        (LogicalPlan::Aggregate(_), _) => most * GROUPS_SHARE,
        (LogicalPlan::Sort(node), _) => node.fetch.map_or(most, |fetch| most.min(fetch as f64)),
        (LogicalPlan::Limit(node), _) => match node.get_fetch_type() {
            Ok(FetchType::Literal(Some(fetch))) => most.min(fetch as f64),
            _ => most,
        },
        (LogicalPlan::Join(node), _) => match node.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => inputs[0],
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => inputs[1],
            _ if node.on.is_empty() && node.filter.is_none() => inputs.iter().product(),
            // As when each row of the larger side finds one row of the smaller.
            _ => most,
        },
        _ => most,
    }
}

fn rows_in_memory(scan: &TableScan) -> Option<f64> {
    let provider = source_as_provider(&scan.source).ok()?;
    let batches = provider.downcast_ref::<MemTable>()?.batches.first()?.try_read().ok()?;
    Some(batches.iter().map(|batch| batch.num_rows() as f64).sum())
}

/// The most rows that any leaf gives. Infinite if one is no table.
pub(super) fn input_rows(plan: &LogicalPlan) -> f64 {
    match plan.inputs().into_iter().map(input_rows).reduce(f64::max) {
        Some(most) => most,
        None if Role::of(plan).is_some() => rows(plan, true),
        None => f64::INFINITY,
    }
}

pub(super) fn bytes(plan: &LogicalPlan, learned: bool) -> f64 {
    match Role::of(plan) {
        Some(Role::Kept(kept)) if learned && kept.has_run => kept.rows.bytes() as f64,
        _ => rows(plan, learned) * width(plan.schema()),
    }
}

fn width(schema: &DFSchema) -> f64 {
    let widths = schema
        .fields()
        .iter()
        .map(|field| field.data_type().primitive_width().unwrap_or(TEXT_BYTES));
    widths.sum::<usize>().max(1) as f64
}
