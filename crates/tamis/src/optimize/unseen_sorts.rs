//! Drops each sort whose order nothing can see.
//!
//! The result shows an order, and so does a LIMIT, or a window that has none of its own.
//! `collect_list` does not need one: the binder gave it the sort's keys.

use crate::error::DataFusionResult;
use crate::logical::{Operator, Plan};

pub(super) fn rewrite(plan: Plan) -> DataFusionResult<Plan> {
    drop_unseen(plan, true)
}

fn drop_unseen(mut plan: Plan, is_order_seen: bool) -> DataFusionResult<Plan> {
    let is_input_order_seen = match &plan.operator {
        Operator::Sort(_) if !is_order_seen => return drop_unseen(plan.inputs.remove(0), false),
        Operator::Limit { .. } => true,
        Operator::Window { order, .. } => order.is_empty(),
        Operator::Filter(_)
        | Operator::Compute(_)
        | Operator::Alias(_)
        | Operator::Unnest { .. } => is_order_seen,
        _ => false,
    };
    plan.map_inputs(|input| drop_unseen(input, is_input_order_seen))
}
