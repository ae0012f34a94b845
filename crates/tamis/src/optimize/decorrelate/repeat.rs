//! Reads the rows of one plan in two places.

use std::collections::HashMap;

use datafusion::common::Column;

use super::unsupported;
use crate::error::DataFusionResult;
use crate::logical::{Attribute, Operator, Plan, SharedRows, exprs};

/// A larger plan is run once, so that copies of copies cannot pile up.
const MAX_COPIED_OPERATORS: usize = 48;

/// A second plan with the very same rows as `plan`, and its column for each of `plan`'s.
///
/// If two runs of `plan` might differ, it is replaced by a reader of rows that are computed once.
pub(super) fn second_reader(
    plan: &mut Plan,
) -> DataFusionResult<(Plan, HashMap<Column, Attribute>)> {
    if plan.reads_work_table() {
        return Err(unsupported(
            "it would read a recursive query's last round twice",
            "write it as a join",
        ));
    }
    if plan.nodes().count() > MAX_COPIED_OPERATORS || !plan.nodes().all(is_repeatable) {
        let columns = plan.columns.clone();
        let rows = SharedRows::new(std::mem::replace(plan, Plan::one_row()));
        *plan =
            Plan::new(Operator::SharedRows { rows, predicates: Vec::new() }, Vec::new(), columns);
    }
    plan.copy()
}

/// A LIMIT or a window may break ties another way, and an aggregate may add floats in another order.
fn is_repeatable(node: &Plan) -> bool {
    match &node.operator {
        Operator::Limit { .. } | Operator::Window { .. } | Operator::Recursive { .. } => false,
        Operator::Aggregate { calls, .. } => calls.is_empty(),
        operator => operator.expressions().into_iter().all(exprs::is_pure),
    }
}
