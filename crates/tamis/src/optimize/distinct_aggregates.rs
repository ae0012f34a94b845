//! Makes `count(DISTINCT x) ... GROUP BY k` two aggregates: one by `k, x`, and one by `k`. Those
//! can spill, where a set of values for each group cannot.
//!
//! It needs every DISTINCT call to have the same argument, and every other call to be one whose
//! partial results can be combined exactly.

use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, cast, lit};
use tamis_functions::{TypedExpr, coalesce};

use crate::error::DataFusionResult;
use crate::logical::{Attribute, NewColumns, Operator, Plan, exprs};

pub(super) fn rewrite(plan: Plan) -> DataFusionResult<Plan> {
    let mut plan = plan.map_inputs(rewrite)?;
    let Operator::Aggregate { keys, sets: None, calls } = &plan.operator else {
        return Ok(plan);
    };
    let Some(argument) = only_distinct_argument(calls) else {
        return Ok(plan);
    };
    let input = plan.inputs.remove(0);
    let mut computed = NewColumns::default();
    let data_type = exprs::type_of(argument, |column| input.attribute(column))?;
    let value =
        computed.column_for("distinct", TypedExpr::new(argument.clone(), data_type), &input);

    let mut first_calls = Vec::new();
    let mut second_calls = Vec::new();
    let mut results = NewColumns::default();
    for (call, column) in calls.iter().filter_map(as_call).zip(plan.defines) {
        if call.params.distinct {
            second_calls.push((column, call.func.call(vec![value.expr()])));
            continue;
        }
        let partial = Attribute::new(column.name(), column.data_type.clone());
        let combine = match call.func.name() {
            "min" => min(partial.expr()),
            "max" => max(partial.expr()),
            _ => sum(partial.expr()),
        };
        // A sum of sums has a wider type, but its value fits the original sum's.
        let total = Attribute::new(column.name(), exprs::type_of(&combine, |_| Some(&partial))?);
        let result = match call.func.name() {
            "count" => coalesce(vec![total.expr(), lit(0i64)]),
            _ => cast(total.expr(), column.data_type.clone()),
        };
        first_calls.push((partial, Expr::AggregateFunction(call.clone())));
        second_calls.push((total, combine));
        results.define(column, result);
    }
    let first_keys = exprs::deduplicate([&keys[..], &[value.expr()]].concat());
    let first = computed.over(input).aggregate(first_keys, first_calls);
    Ok(results.over(first.aggregate(keys.clone(), second_calls)))
}

fn as_call(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

fn only_distinct_argument(calls: &[Expr]) -> Option<&Expr> {
    let mut argument = None;
    for call in calls {
        let AggregateFunction { func, params } = as_call(call)?;
        let [value] = &params.args[..] else {
            return None;
        };
        let can_split = if params.distinct {
            params.filter.is_none() && *argument.get_or_insert(value) == value
        } else {
            true
        };
        if !can_split
            || !matches!(func.name(), "count" | "sum" | "min" | "max")
            || value.is_volatile()
        {
            return None;
        }
    }
    argument
}
