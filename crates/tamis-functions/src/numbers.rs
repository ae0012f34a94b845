//! Mends the numbers that DataFusion's own operators and functions give.
//!
//! Its sums, and its negation of integers, wrap around where ours must fail. Its functions give NaNs of
//! either sign, which would not equal each other.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, Projection, expr_fn, lit,
};
use datafusion::optimizer::AnalyzerRule;
use tamis_model::ScalarType;

use crate::arithmetic::arithmetic;
use crate::conversion::{converted, fit, one_nan};
use crate::rewrite::rewrite_expressions;

/// Runs after DataFusion has settled every type.
#[derive(Debug)]
pub struct Numbers;

impl AnalyzerRule for Numbers {
    fn name(&self) -> &str {
        "numbers"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mended = plan.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            rewrite_expressions(plan, |expr| mend(expr, &schema))?.transform_data(check_sums)
        });
        mended.data()
    }
}

fn mend(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if !matches!(expr, Expr::Negative(_) | Expr::ScalarFunction(_)) || converted(&expr).is_some() {
        return Ok(Transformed::no(expr));
    }
    match (expr.get_type(schema)?, expr) {
        (own, expr) if own.is_floating() => one_nan(expr).map(Transformed::yes),
        (own, Expr::Negative(operand)) if own.is_integer() => {
            let difference =
                arithmetic(lit(ScalarValue::new_zero(&own)?), Operator::Minus, *operand, schema)?;
            Ok(Transformed::yes(difference.unwrap_or_else(|[_, operand]| -operand)))
        }
        (_, other) => Ok(Transformed::no(other)),
    }
}

/// Sums in a wider decimal, which has room for any count of rows, and then narrows the total.
fn check_sums(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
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
        let to = ScalarType::holding(before.field(at).data_type()).unwrap_or(ScalarType::BigInt);
        let total = fit(Expr::Column(column.clone()), to, "a sum overflows".into())?;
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
    let [argument] = arguments.as_mut_slice() else {
        return Ok(false);
    };
    // DataFusion gives a sum ten more digits than its values, as far as its type goes.
    let wider = match argument.get_type(input)? {
        DataType::Int64 => DataType::Decimal128(28, 0),
        DataType::Decimal128(precision @ 29.., scale) => DataType::Decimal256(precision, scale),
        _ => return Ok(false),
    };
    *argument = expr_fn::cast(std::mem::take(argument), wider);
    Ok(true)
}
