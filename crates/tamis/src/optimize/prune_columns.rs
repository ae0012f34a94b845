//! Leaves each operator only the columns that something above it reads, and drops the work that
//! made the others. It never drops a join or a GROUP BY that could change the count of rows.

use std::collections::HashSet;

use datafusion::common::{Column, JoinType};

use crate::error::DataFusionResult;
use crate::logical::{Operator, Plan};

pub(super) fn rewrite(plan: Plan) -> DataFusionResult<Plan> {
    let needed = plan.columns.iter().map(|column| column.column.clone()).collect();
    Ok(prune(plan, &needed))
}

/// Keeps the items at the positions that are marked. Any beyond the marks are kept too.
fn keep_marked<T>(items: &mut Vec<T>, marks: &[bool]) {
    let mut marks = marks.iter();
    items.retain(|_| marks.next().copied().unwrap_or(true));
}

/// `needed` may name columns that are not the plan's.
fn prune(mut plan: Plan, needed: &HashSet<Column>) -> Plan {
    let is_needed: Vec<_> =
        plan.defines.iter().map(|column| needed.contains(&column.column)).collect();
    let adds_nothing = !is_needed.contains(&true);
    match &mut plan.operator {
        Operator::Compute(_) | Operator::Window { .. } if adds_nothing => {
            return prune(plan.inputs.remove(0), needed);
        }
        Operator::Filter(predicates) if predicates.is_empty() => {
            return prune(plan.inputs.remove(0), needed);
        }
        Operator::Join(join) if join.kind == JoinType::LeftMark && adds_nothing => {
            return prune(plan.inputs.remove(0), needed);
        }
        Operator::Aggregate { keys, .. } if keys.is_empty() && adds_nothing => {
            return Plan::one_row();
        }
        Operator::Compute(calls)
        | Operator::Window { calls, .. }
        | Operator::Aggregate { calls, .. } => {
            // The id of a grouping set comes after the calls, and is always there.
            let is_needed = &is_needed[..calls.len()];
            keep_marked(calls, is_needed);
            keep_marked(&mut plan.defines, is_needed);
        }
        Operator::Values(rows) | Operator::Union(rows) => {
            rows.iter_mut().for_each(|row| keep_marked(row, &is_needed));
            keep_marked(&mut plan.defines, &is_needed);
        }
        _ => {}
    }
    plan.columns.retain(|column| needed.contains(&column.column));
    if !plan.inputs.is_empty() {
        let mut read: HashSet<_> =
            plan.columns.iter().map(|column| column.column.clone()).collect();
        read.extend(
            plan.operator.expressions().into_iter().flat_map(|expr| expr.column_refs()).cloned(),
        );
        plan.inputs = plan.inputs.into_iter().map(|input| prune(input, &read)).collect();
    }
    plan
}
