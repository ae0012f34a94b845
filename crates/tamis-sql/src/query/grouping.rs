//! Hive's ways to write grouping sets, and to distribute rows.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, GroupByExpr, GroupByWithModifier, OrderByExpr, OrderByKind, Query, Select, SetExpr,
    VisitMut, visit_expressions_mut,
};
use tamis_model::{Error, Result};

use super::build;
use crate::phrases::{DISTRIBUTE, SORT};

/// `GROUP BY a, b WITH ROLLUP` is `GROUP BY ROLLUP (a, b)`, and `GROUPING__ID` is `grouping(a, b)`.
pub(super) fn rewrite_sets(select: &mut Select) -> Result<()> {
    let keys = grouped(select);
    if !keys.is_empty() {
        name_sets(&mut select.projection, &keys);
        name_sets(&mut select.having, &keys);
    }
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
        &mut select.group_by;
    let singly = || keys.iter().map(|key| vec![key.clone()]).collect();
    let sets = match &std::mem::take(modifiers)[..] {
        [] => return Ok(()),
        [GroupByWithModifier::Rollup] if !keys.is_empty() => Expr::Rollup(singly()),
        [GroupByWithModifier::Cube] if !keys.is_empty() => Expr::Cube(singly()),
        [GroupByWithModifier::GroupingSets(sets)] => sets.clone(),
        _ => return Err(Error::unsupported("this form of GROUP BY is not supported")),
    };
    select.group_by = GroupByExpr::Expressions(vec![sets], Vec::new());
    Ok(())
}

/// What its grouping sets are made of, in order. Empty if it has none.
fn grouped(select: &Select) -> Vec<Expr> {
    let GroupByExpr::Expressions(keys, modifiers) = &select.group_by else {
        return Vec::new();
    };
    let (mut all, mut has_sets) = (Vec::new(), !modifiers.is_empty());
    for key in keys {
        match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                all.extend(sets.iter().flatten());
                has_sets = true;
            }
            plain => all.push(plain),
        }
    }
    let is_first = |(at, key): &(usize, &&Expr)| has_sets && !all[..*at].contains(key);
    all.iter().enumerate().filter(is_first).map(|(_, key)| Expr::clone(key)).collect()
}

fn name_sets(part: &mut impl VisitMut, keys: &[Expr]) {
    let _ = visit_expressions_mut(part, |expr| {
        let is_id = match expr {
            Expr::Identifier(name) => name.value.eq_ignore_ascii_case("grouping__id"),
            Expr::Function(call) => call.to_string().eq_ignore_ascii_case("grouping_id()"),
            _ => false,
        };
        if is_id {
            *expr = build::call("grouping", keys.iter().cloned());
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Takes the keys that `phrases` put in ORDER BY for a DISTRIBUTE BY back out. Says if it had any.
pub(super) fn rewrite_order(query: &mut Query) -> bool {
    let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind)
    else {
        return false;
    };
    let is = |key: &OrderByExpr, marker| matches!(&key.expr, Expr::Identifier(name) if name.value == marker);
    let mut spread = Vec::new();
    if keys.first().is_some_and(|key| is(key, DISTRIBUTE)) {
        let end = keys.iter().position(|key| is(key, SORT)).map_or(keys.len(), |at| at + 1);
        spread = keys.drain(..end).filter(|key| !is(key, DISTRIBUTE) && !is(key, SORT)).collect();
    }
    let has_spread = !spread.is_empty();
    if let SetExpr::Select(select) = &mut *query.body {
        let grouped = grouped(select);
        if !grouped.is_empty() {
            name_sets(keys, &grouped);
        }
        // They are planned only so that a wrong name is an error.
        select.distribute_by.extend(spread.into_iter().map(|key| key.expr));
    }
    if keys.is_empty() {
        query.order_by = None;
    }
    has_spread
}
