//! Computes once a call that one operator has several times.
//!
//! Only a call that every row reaches is counted. One in a branch of CASE, or after AND or OR, may
//! fail on the rows that would never have got to it.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator as Op};
use tamis_functions::TypedExpr;

use crate::error::DataFusionResult;
use crate::logical::{NewColumns, Operator, Plan, exprs};

/// Comparing larger calls at every level of their nesting would take quadratic time.
const MAX_NODES: usize = 64;

pub(super) fn rewrite(plan: Plan) -> DataFusionResult<Plan> {
    let mut plan = plan.map_inputs(rewrite)?;
    if !matches!(plan.operator, Operator::Compute(_) | Operator::Aggregate { .. }) {
        return Ok(plan);
    }
    let mut counts = HashMap::new();
    plan.operator.expressions().into_iter().try_for_each(|expr| count_calls(expr, &mut counts))?;
    let repeated = counts.into_iter().filter(|(_, count)| *count > 1);
    let mut repeated: HashMap<_, _> = repeated.map(|(call, _)| (call.clone(), None)).collect();
    if repeated.is_empty() {
        return Ok(plan);
    }
    let input = plan.inputs.remove(0);
    let mut computed = NewColumns::default();
    let mut column_for = |part: &Expr| {
        let Some(column) = is_candidate(part).then(|| repeated.get_mut(part)).flatten() else {
            return Ok(None);
        };
        if column.is_none() {
            let data_type = exprs::type_of(part, |read| input.attribute(read))?;
            *column = Some(computed.add("common", TypedExpr::new(part.clone(), data_type)).expr());
        }
        Ok(column.clone())
    };
    plan.operator.rewrite(|expr| exprs::replace(expr, &mut column_for))?;
    Ok(Plan::new(plan.operator, vec![computed.over(input)], plan.defines))
}

fn is_candidate(expr: &Expr) -> bool {
    let mut nodes = 0;
    let mut is_too_much = |node: &Expr| {
        nodes += 1;
        nodes > MAX_NODES || node.is_volatile_node()
    };
    matches!(expr, Expr::ScalarFunction(_) | Expr::Cast(_) | Expr::Case(_))
        && !exprs::any(expr, &mut is_too_much)
        && expr.any_column_refs()
}

fn count_calls<'a>(expr: &'a Expr, counts: &mut HashMap<&'a Expr, usize>) -> DataFusionResult<()> {
    if is_candidate(expr) {
        let count = counts.entry(expr).or_default();
        *count += 1;
        if *count > 1 {
            return Ok(());
        }
    }
    let has_lazy_operands = match expr {
        Expr::Case(_) | Expr::BinaryExpr(BinaryExpr { op: Op::And | Op::Or, .. }) => true,
        Expr::ScalarFunction(call) => call.name() == "coalesce",
        _ => false,
    };
    let after_first =
        if has_lazy_operands { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    expr.apply_children(|child| count_calls(child, counts).map(|()| after_first)).map(drop)
}
