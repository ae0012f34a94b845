//! The keys of ORDER BY, wherever it stands.

use datafusion::logical_expr::SortExpr;
use sqlparser::ast::OrderByExpr;
use tamis_functions::TypedExpr;
use tamis_model::Error;

use crate::error::Result;
use crate::logical::{NewColumns, Operator, Plan};

/// A key of ORDER BY, before it has a column.
#[derive(Clone)]
pub(super) struct OrderKey {
    pub value: TypedExpr,
    pub ascends: bool,
    pub nulls_first: bool,
}

impl OrderKey {
    /// NULL is the lowest value, unless the key says where it goes.
    pub fn new(value: TypedExpr, written: &OrderByExpr) -> Result<Self> {
        if written.with_fill.is_some() {
            return Err(Error::unsupported("WITH FILL is not supported").into());
        }
        let ascends = written.options.asc.unwrap_or(true);
        Ok(Self { value, ascends, nulls_first: written.options.nulls_first.unwrap_or(ascends) })
    }
}

/// Sorts by the keys. A constant among them orders nothing.
pub(super) fn sort(input: Plan, keys: Vec<OrderKey>) -> Result<Plan> {
    let mut computed = NewColumns::default();
    let mut order = Vec::new();
    for key in keys.into_iter().filter(|key| key.value.expr.as_literal().is_none()) {
        let column = computed.sort_key_for(key.value, &input)?;
        order.push(SortExpr::new(column.expr(), key.ascends, key.nulls_first));
    }
    Ok(if order.is_empty() { input } else { computed.over(input).below(Operator::Sort(order)) })
}
