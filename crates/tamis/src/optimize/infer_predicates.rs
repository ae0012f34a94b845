//! Finds predicates that a join's conditions imply of one input, so that its scan can skip too.
//!
//! They are only ever added. What implied them is still tested.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator as Op};
use tamis_functions::may_fail;
use tamis_model::convert::needs_canonical;

use crate::error::DataFusionResult;
use crate::logical::{Attribute, Join, Operator, Plan, exprs};

/// With `a.dt = b.dt`, a predicate on `a.dt` alone holds of `b.dt` in every row that matches.
/// `pushed` has the predicates that are on their way into each input.
///
/// Floats are left out, since a predicate can tell `-0.0` from the `0.0` that it equals. So is a
/// predicate that may fail, since it would meet values that the query never gives it.
pub(super) fn across(
    join: &Join,
    inputs: &[Plan],
    pushed: &[Vec<Expr>; 2],
) -> DataFusionResult<[Vec<Expr>; 2]> {
    let mut inferred = [Vec::new(), Vec::new()];
    for to in (0..2).filter(|side| join.ignores_unmatched(*side)) {
        let from = 1 - to;
        let pairs = join
            .conditions
            .iter()
            .filter_map(|test| equal_columns(test, &inputs[from], &inputs[to]));
        let pairs: Vec<_> =
            pairs.filter(|(column, _)| !needs_canonical(&column.data_type)).collect();
        if pairs.is_empty() {
            continue;
        }
        let mut known: Vec<_> = pushed[from].iter().chain(&join.conditions).collect();
        add_known(&inputs[from], &mut known);
        for (source, target) in pairs {
            let only_source = HashSet::from([&source.column]);
            for &predicate in &known {
                if exprs::belongs_to(predicate, &only_source)
                    && exprs::is_pure(predicate)
                    && !exprs::any(predicate, may_fail)
                {
                    let source = std::slice::from_ref(source);
                    inferred[to].push(exprs::substitute(
                        predicate.clone(),
                        source,
                        &[target.expr()],
                    )?);
                }
            }
        }
    }
    Ok(inferred)
}

fn equal_columns<'a>(
    test: &Expr,
    first: &'a Plan,
    second: &'a Plan,
) -> Option<(&'a Attribute, &'a Attribute)> {
    let (left, _, right) = exprs::equality(test)?;
    let pair = |left, right| first.attribute(left).zip(second.attribute(right));
    pair(left, right).or_else(|| pair(right, left))
}

/// Adds predicates that are true of every row of `plan`. It looks below no operator that may put
/// NULL in a column: an outer join's padded side, or grouping sets.
fn add_known<'a>(plan: &'a Plan, known: &mut Vec<&'a Expr>) {
    match &plan.operator {
        Operator::Table { source, predicates } => {
            known.extend(
                predicates.iter().filter(|predicate| source.reads_only_partitions(predicate)),
            );
        }
        Operator::Filter(predicates) => {
            known.extend(predicates);
            add_known(&plan.inputs[0], known);
        }
        Operator::Join(join) => {
            let sides = (0..2).filter(|side| join.gives_columns_of(*side) && !join.pads(*side));
            sides.for_each(|side| add_known(&plan.inputs[side], known));
        }
        Operator::Compute(_)
        | Operator::Alias(_)
        | Operator::Aggregate { sets: None, .. }
        | Operator::Window { .. }
        | Operator::Sort(_)
        | Operator::Limit { .. }
        | Operator::Unnest { .. } => add_known(&plan.inputs[0], known),
        _ => {}
    }
}

/// What `(a1 AND b1) OR (a2 AND b2)` says of one side's columns: `a1 OR a2`.
pub(super) fn implied_on(condition: &Expr, columns: &HashSet<&Column>) -> Option<Expr> {
    match condition {
        _ if exprs::belongs_to(condition, columns) && !exprs::any(condition, may_fail) => {
            Some(condition.clone())
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Op::Or, right }) => {
            Some(implied_on(left, columns)?.or(implied_on(right, columns)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Op::And, right }) => {
            [left, right].into_iter().filter_map(|term| implied_on(term, columns)).reduce(Expr::and)
        }
        _ => None,
    }
}
