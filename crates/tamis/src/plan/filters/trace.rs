//! Follows a join key down a plan, by position, through the few operators where that is safe.
//!
//! The two sides need different things. To **consume**, dropping a row below an operator must
//! change only output rows that the join would drop anyway. To **produce**, every key that
//! reaches the join must be found below, though more may be. Any operator not listed stops both.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan};

use crate::plan::node::{Path, at};
use crate::plan::source::is_pure;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Produce,
    Consume,
}

pub(super) struct Reached {
    pub path: Path,
    /// The key, over the output of the node at `path`.
    pub key: Expr,
    /// Whether it goes no further.
    pub is_end: bool,
}

/// Every node that `key` reaches from the one at `start`, that one included.
/// `rejects_null` says that a row whose key is NULL matches nothing.
pub(super) fn follow(
    plan: &LogicalPlan,
    start: &Path,
    key: &Expr,
    purpose: Purpose,
    rejects_null: bool,
) -> Vec<Reached> {
    let (mut reached, mut seen) = (Vec::new(), HashSet::new());
    let mut pending = vec![(start.clone(), key.clone())];
    while let Some((path, key)) = pending.pop() {
        if !seen.insert((path.clone(), key.clone())) {
            continue;
        }
        let below = descend(at(plan, &path), &key, purpose, rejects_null);
        let is_end = below.is_empty();
        pending.extend(below.into_iter().map(|(step, key)| ([&path[..], &[step]].concat(), key)));
        reached.push(Reached { path, key, is_end });
    }
    reached
}

/// The key over each input of `node` that it may go on to.
fn descend(
    node: &LogicalPlan,
    key: &Expr,
    purpose: Purpose,
    rejects_null: bool,
) -> Vec<(usize, Expr)> {
    let inputs = node.inputs();
    let same_position = |step: usize| {
        let column = |at| {
            (at < inputs[step].schema().fields().len())
                .then(|| Column::from(inputs[step].schema().qualified_field(at)))
        };
        Some((step, substitute(node, key, |at| column(at).map(Expr::Column))?))
    };
    let computed = |exprs: &[Expr]| {
        Some((0, substitute(node, key, |at| Some(exprs.get(at)?.clone().unalias()))?))
    };
    // Rows that group together have equal keys, unless the key can tell `-0.0` from `0.0`.
    let respects_groups = || key.try_as_col().is_some() || !reads_floats(node, key);

    let below = match node {
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => same_position(0),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => same_position(0),
        LogicalPlan::Projection(projection) => computed(&projection.expr),
        // A LATERAL VIEW's rows each come from one row, and keep its other columns.
        LogicalPlan::Unnest(unnest) => {
            let is_kept =
                key.column_refs().into_iter().all(|own| !unnest.exec_columns.contains(own));
            same_position(0).filter(|_| is_kept && unnest.struct_type_columns.is_empty())
        }
        LogicalPlan::Aggregate(aggregate) => {
            let is_plain =
                !aggregate.group_expr.iter().any(|expr| matches!(expr, Expr::GroupingSet(_)));
            computed(&aggregate.group_expr).filter(|_| is_plain && respects_groups())
        }
        LogicalPlan::Window(window) => {
            let partitions_by_key = |expr: &Expr| match expr.clone().unalias() {
                Expr::WindowFunction(call) => {
                    let by = &call.params.partition_by;
                    key.column_refs()
                        .into_iter()
                        .all(|column| by.iter().any(|by| by.try_as_col() == Some(column)))
                }
                _ => false,
            };
            let is_whole_partitions =
                respects_groups() && window.window_expr.iter().all(partitions_by_key);
            same_position(0).filter(|_| purpose == Purpose::Produce || is_whole_partitions)
        }
        // No one branch has all of a union's keys.
        LogicalPlan::Union(_) if purpose == Purpose::Consume => {
            let same_type = |(step, below): &(usize, Expr)| {
                below.get_type(inputs[*step].schema()).ok() == key.get_type(node.schema()).ok()
            };
            return (0..inputs.len()).filter_map(same_position).filter(same_type).collect();
        }
        LogicalPlan::Join(join) => return through_join(join, key, purpose, rejects_null),
        _ => None,
    };
    below.into_iter().filter(|(_, key)| is_pure(key) && key.any_column_refs()).collect()
}

fn through_join(
    join: &Join,
    key: &Expr,
    purpose: Purpose,
    rejects_null: bool,
) -> Vec<(usize, Expr)> {
    use JoinType::*;
    let sides = [&*join.left, &*join.right];
    let Some(side) = (0..2).find(|&side| belongs_to(key, sides[side])) else {
        return Vec::new();
    };
    // On a side that is padded with NULLs, a dropped row leaves a padded one in its place. That
    // is harmless only if the key is then NULL, and NULL matches nothing.
    let is_padded = matches!((join.join_type, side), (Full, _) | (Left, 1) | (Right, 0));
    if is_padded && !(rejects_null && keeps_null(key)) {
        return Vec::new();
    }
    let mut below = vec![(side, key.clone())];

    // The other side's rows matter only where they equal this side's. But a row of this side may
    // have no equal, so only a join that demands one lets the other side produce.
    let crosses = match join.join_type {
        Inner | LeftSemi | RightSemi => true,
        Full => false,
        _ => purpose == Purpose::Consume && !join.null_aware,
    };
    for (left, right) in join.on.iter().filter(|_| crosses) {
        let (own, other) = if side == 0 { (left, right) } else { (right, left) };
        if !is_pure(own) || !is_pure(other) || (own != key && reads_floats(sides[side], own)) {
            continue;
        }
        let swapped = key.clone().transform_down(|expr| {
            Ok(match expr == *own {
                true => Transformed::new(other.clone(), true, TreeNodeRecursion::Jump),
                false => Transformed::no(expr),
            })
        });
        below.extend(
            swapped
                .data()
                .ok()
                .filter(|key| belongs_to(key, sides[1 - side]))
                .map(|key| (1 - side, key)),
        );
    }
    below
}

/// Whether `expr` reads columns, and only those of `plan`.
pub(super) fn belongs_to(expr: &Expr, plan: &LogicalPlan) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.into_iter().all(|column| plan.schema().has_column(column))
}

/// Replaces each of `node`'s output columns in `key` with what its position stands for.
fn substitute(node: &LogicalPlan, key: &Expr, at: impl Fn(usize) -> Option<Expr>) -> Option<Expr> {
    let mut is_whole = true;
    let replaced = key.clone().transform_up(|expr| {
        let Expr::Column(column) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let below = node.schema().maybe_index_of_column(column).and_then(&at);
        is_whole &= below.is_some();
        Ok(Transformed::yes(below.unwrap_or(expr)))
    });
    replaced.data().ok().filter(|_| is_whole)
}

/// Whether the key is surely NULL when its column is.
fn keeps_null(key: &Expr) -> bool {
    match key {
        Expr::Column(_) => true,
        Expr::Cast(cast) => keeps_null(&cast.expr),
        Expr::TryCast(cast) => keeps_null(&cast.expr),
        other => tamis_functions::converted(other).is_some_and(keeps_null),
    }
}

fn reads_floats(node: &LogicalPlan, expr: &Expr) -> bool {
    let is_float = |expr: &Expr| Ok(expr.get_type(node.schema())?.is_floating());
    expr.exists(is_float).unwrap_or(true)
}
