//! Makes a sum of integers fail when it overflows BIGINT. DataFusion's wraps around.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, expr_fn};
use datafusion::optimizer::AnalyzerRule;
use tamis_model::ColumnType;

use crate::fit;

/// Sums in a decimal, which has room for any count of rows, and then narrows the total.
#[derive(Debug)]
pub struct CheckedSums;

impl AnalyzerRule for CheckedSums {
    fn name(&self) -> &str {
        "checked_sums"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(check).data()
    }
}

fn check(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let input = match &plan {
        LogicalPlan::Aggregate(node) => Arc::clone(node.input.schema()),
        LogicalPlan::Window(node) => Arc::clone(node.input.schema()),
        _ => return Ok(Transformed::no(plan)),
    };
    let before = Arc::clone(plan.schema());
    let widened = plan.map_expressions(|mut expr| {
        let changed = widen(&mut expr, &input)?;
        Ok(Transformed::new_transformed(expr, changed))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    // DataFusion leaves a cast out of a column's name, so only the types have changed.
    let widened = widened.data.recompute_schema()?;
    let restore = |(at, column): (usize, datafusion::common::Column)| {
        if before.field(at).data_type() == widened.schema().field(at).data_type() {
            return Ok(Expr::Column(column));
        }
        let total =
            fit(Expr::Column(column.clone()), ColumnType::BigInt, "a sum overflows".into())?;
        Ok(total.alias_qualified(column.relation, column.name))
    };
    let columns =
        widened.schema().columns().into_iter().enumerate().map(restore).collect::<Result<_>>()?;
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(widened))?)))
}

fn widen(expr: &mut Expr, input: &DFSchema) -> Result<bool> {
    let arguments = match expr {
        Expr::Alias(alias) => return widen(&mut alias.expr, input),
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args,
        Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args,
        _ => return Ok(false),
    };
    match arguments.as_mut_slice() {
        [argument] if argument.get_type(input)? == DataType::Int64 => {
            *argument = expr_fn::cast(std::mem::take(argument), DataType::Decimal128(28, 0));
            Ok(true)
        }
        _ => Ok(false),
    }
}
