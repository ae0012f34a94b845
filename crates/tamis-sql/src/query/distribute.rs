//! Hive's DISTRIBUTE BY.

use sqlparser::ast::{Expr, OrderByExpr, OrderByKind, Query, SetExpr};

use tamis_model::markers::{DISTRIBUTE, SORT};

/// Takes the keys of a DISTRIBUTE BY back out of ORDER BY, where they were parsed. Says whether
/// there were any.
pub(super) fn rewrite_order(query: &mut Query) -> bool {
    let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order| &mut order.kind)
    else {
        return false;
    };
    let is = |key: &OrderByExpr, marker| matches!(&key.expr, Expr::Identifier(name) if name.value == marker);
    let mut spread = Vec::new();
    if keys.first().is_some_and(|key| is(key, DISTRIBUTE)) {
        let end =
            keys.iter().position(|key| is(key, SORT)).map_or(keys.len(), |position| position + 1);
        spread = keys.drain(..end).filter(|key| !is(key, DISTRIBUTE) && !is(key, SORT)).collect();
    }
    let has_spread = !spread.is_empty();
    if let SetExpr::Select(select) = &mut *query.body {
        // They are bound only so that a wrong name is an error.
        select.distribute_by.extend(spread.into_iter().map(|key| key.expr));
    }
    if keys.is_empty() {
        query.order_by = None;
    }
    has_spread
}
