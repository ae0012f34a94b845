//! Computes constants, and puts predicates in the forms that other rules look for.
//!
//! Every step holds in three-valued logic. Two predicates are never merged into a third.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator as Op, binary_expr, lit};
use tamis_functions::is_comparison;

use crate::error::DataFusionResult;
use crate::logical::{Operator, Plan, Subquery, exprs};

pub(super) fn rewrite(mut plan: Plan) -> DataFusionResult<Plan> {
    plan.for_each_mut(&mut |node| match &mut node.operator {
        Operator::Filter(tests) => {
            predicates(std::mem::take(tests)).map(|simpler| *tests = simpler)
        }
        Operator::Join(join) if !join.is_null_aware => {
            predicates(std::mem::take(&mut join.conditions))
                .map(|simpler| join.conditions = simpler)
        }
        // `x NOT IN (SELECT 1 ...)` must stay a comparison of two columns.
        Operator::Join(_) => Ok(()),
        operator => operator.rewrite(expression),
    })?;
    Ok(plan)
}

/// A conjunction that keeps the same rows. It is just `false` if it can keep none.
pub(super) fn predicates(tests: Vec<Expr>) -> DataFusionResult<Vec<Expr>> {
    let mut simpler = Vec::new();
    for test in tests {
        simpler.extend(exprs::split(expression(test)?, Op::And).into_iter().flat_map(factor));
    }
    simpler.retain(|test| truth(test) != Some(true));
    Ok(if simpler.iter().any(is_never_true) {
        vec![lit(false)]
    } else {
        exprs::deduplicate(simpler)
    })
}

pub(super) fn is_never_true(test: &Expr) -> bool {
    test.as_literal().is_some() && truth(test) != Some(true)
}

fn truth(expr: &Expr) -> Option<bool> {
    match expr.as_literal()? {
        ScalarValue::Boolean(truth) => *truth,
        _ => None,
    }
}

/// `(a AND b) OR (a AND c)` is `a` and `b OR c`. So a join's key is found even inside an OR.
fn factor(test: Expr) -> Vec<Expr> {
    if !matches!(&test, Expr::BinaryExpr(BinaryExpr { op: Op::Or, .. })) || test.is_volatile() {
        return vec![test];
    }
    let choices = exprs::split(test, Op::Or).into_iter();
    let mut choices: Vec<_> = choices.map(|choice| exprs::split(choice, Op::And)).collect();
    let mut common = choices[0].clone();
    common.retain(|term| choices[1..].iter().all(|choice| choice.contains(term)));
    choices.iter_mut().for_each(|choice| choice.retain(|term| !common.contains(term)));
    if !choices.iter().any(Vec::is_empty) {
        let rest = choices.into_iter().map(|choice| exprs::combine(choice, Op::And));
        common.push(exprs::combine(rest.collect(), Op::Or));
    }
    common
}

fn expression(expr: Expr) -> DataFusionResult<Expr> {
    expr.transform_up(|node| Ok(Transformed::yes(simplify_node(node)))).data()
}

/// The node's children are as simple as they can be.
fn simplify_node(node: Expr) -> Expr {
    if let Some(value) = constant_value(&node) {
        return lit(value);
    }
    match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => binary(*left, op, *right),
        Expr::Not(test) => negate(*test),
        Expr::InList(mut test) if test.list.len() == 1 && !may_need_canonical(&test.list[0]) => {
            binary(*test.expr, if test.negated { Op::NotEq } else { Op::Eq }, test.list.remove(0))
        }
        Expr::Case(case) if case.expr.is_none() => decide_branches(case),
        other => other,
    }
}

/// Whether equal values of it may differ in their bits, by which an IN list is searched.
fn may_need_canonical(item: &Expr) -> bool {
    item.as_literal().is_none_or(|value| tamis_model::convert::needs_canonical(&value.data_type()))
}

/// A constant that fails is left as it is, since no row may ever reach it.
fn constant_value(node: &Expr) -> Option<ScalarValue> {
    if Subquery::of(node).is_some() {
        return None;
    }
    let is_computed = !matches!(
        node,
        Expr::Literal(..) | Expr::Column(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)
    );
    let has_constant_children =
        || !exprs::any(node, |part| !std::ptr::eq(part, node) && part.as_literal().is_none());
    (is_computed && !node.is_volatile_node() && has_constant_children())
        .then(|| tamis_functions::evaluate(node).ok())
        .flatten()
}

fn binary(left: Expr, op: Op, right: Expr) -> Expr {
    if left.as_literal().is_some() && right.as_literal().is_none() {
        match op {
            Op::And | Op::Or => return binary(right, op, left),
            _ if is_comparison(op) => return binary(right, op.swap().unwrap_or(op), left),
            _ => {}
        }
    }
    let is_null = right.as_literal().is_some_and(ScalarValue::is_null);
    match (op, truth(&right)) {
        (Op::And, Some(true)) | (Op::Or, Some(false)) => left,
        (Op::And, Some(false)) | (Op::Or, Some(true)) => right,
        (Op::IsNotDistinctFrom, _) if is_null => left.is_null(),
        (Op::IsDistinctFrom, _) if is_null => left.is_not_null(),
        _ if is_null && is_comparison(op) => lit(ScalarValue::Boolean(None)),
        _ => binary_expr(left, op, right),
    }
}

/// Floats have a total order here, so `NOT a < b` is `a >= b` even of a NaN.
fn negate(test: Expr) -> Expr {
    match test {
        Expr::Not(inner) => *inner,
        Expr::IsNull(value) => Expr::IsNotNull(value),
        Expr::IsNotNull(value) => Expr::IsNull(value),
        Expr::InList(mut test) => {
            test.negated = !test.negated;
            Expr::InList(test)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, op.negate()) {
            (Op::And, _) => negate(*left).or(negate(*right)),
            (Op::Or, _) => negate(*left).and(negate(*right)),
            (_, Some(opposite)) if is_comparison(op) => binary_expr(*left, opposite, *right),
            _ => !binary_expr(*left, op, *right),
        },
        other => Expr::Not(other.into()),
    }
}

/// Drops the branches that a constant test rules out. The binder gave all of them one type.
fn decide_branches(mut case: Case) -> Expr {
    let branches = &mut case.when_then_expr;
    if let Some(sure) = branches.iter().position(|(test, _)| truth(test) == Some(true)) {
        case.else_expr = branches.drain(sure..).next().map(|(_, value)| value);
    }
    // With no branch and no ELSE, nothing would say what type the NULL has.
    if case.else_expr.is_some() || !branches.iter().all(|(test, _)| is_never_true(test)) {
        branches.retain(|(test, _)| !is_never_true(test));
    }
    match case.else_expr {
        Some(value) if case.when_then_expr.is_empty() => *value,
        _ => Expr::Case(case),
    }
}
