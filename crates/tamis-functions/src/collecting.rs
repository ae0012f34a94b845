//! Makes `collect_list` follow the order of a sorted subquery.
//!
//! Hive has no other way to order it, so scripts sort the rows first and rely on one reducer taking
//! them as they come. Threads here would mix them. So the subquery's sort keys are carried up to
//! the aggregate, and become its own ORDER BY.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, SortExpr};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub struct Collecting;

impl AnalyzerRule for Collecting {
    fn name(&self) -> &str {
        "collecting"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let ordered = plan.transform_up_with_subqueries(|plan| {
            let LogicalPlan::Aggregate(node) = &plan else {
                return Ok(Transformed::no(plan));
            };
            let collects = node.aggr_expr.iter().any(|expr| unordered(expr).is_some());
            let Some((input, keys)) =
                collects.then(|| with_keys(&node.input)).transpose()?.flatten()
            else {
                return Ok(Transformed::no(plan));
            };
            let order =
                last_columns(&input, keys.len()).zip(&keys).map(|(own, key)| key.with_expr(own));
            let order: Vec<_> = order.collect();
            let follow = |expr: &Expr| match unordered(expr).cloned() {
                Some(mut call) => {
                    // A set's repeats are dropped again afterwards.
                    (call.params.order_by, call.params.distinct) = (order.clone(), false);
                    Expr::AggregateFunction(call).alias(expr.schema_name().to_string())
                }
                None => expr.clone(),
            };
            let calls = node.aggr_expr.iter().map(follow).collect();
            let ordered = Aggregate::try_new(Arc::new(input), node.group_expr.clone(), calls)?;
            Ok(Transformed::yes(LogicalPlan::Aggregate(ordered)))
        });
        ordered.data()
    }
}

/// The call, if it collects and the query gave it no order.
fn unordered(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::AggregateFunction(call) if call.func.name() == "array_agg" => {
            (call.params.distinct || call.params.order_by.is_empty()).then_some(call)
        }
        _ => None,
    }
}

fn last_columns(plan: &LogicalPlan, count: usize) -> impl Iterator<Item = Expr> + use<> {
    let columns = plan.schema().columns();
    let first = columns.len() - count;
    columns.into_iter().skip(first).map(Expr::Column)
}

/// If its rows are sorted: the plan with the sort keys as further columns, and those keys.
fn with_keys(plan: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
    let project =
        |exprs, input| Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection);
    if let LogicalPlan::Sort(sort) = plan {
        let keys = sort
            .expr
            .iter()
            .enumerate()
            .map(|(at, key)| key.expr.clone().alias(format!("#order{at}")));
        let all = last_columns(plan, plan.schema().fields().len()).chain(keys).collect();
        return Ok(Some((project(all, plan.clone())?, sort.expr.clone())));
    }
    use LogicalPlan::{Filter, Limit, Projection as Project, SubqueryAlias};
    let below = match plan {
        Filter(_) | Limit(_) | Project(_) | SubqueryAlias(_) => with_keys(plan.inputs()[0])?,
        _ => None,
    };
    let Some((input, keys)) = below else {
        return Ok(None);
    };
    let carried = match plan {
        Project(node) => project(
            node.expr.iter().cloned().chain(last_columns(&input, keys.len())).collect(),
            input,
        )?,
        _ => plan.with_new_exprs(plan.expressions(), vec![input])?,
    };
    Ok(Some((carried, keys)))
}
