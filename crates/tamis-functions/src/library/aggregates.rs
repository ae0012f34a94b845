//! Aggregates, made of DataFusion's. Most also work over a window.

use std::sync::Arc;

use arrow::compute::{is_not_null, nullif};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::functions_aggregate as df;
use datafusion::functions_nested::expr_fn::array_distinct;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, lit, when};
use tamis_model::{ColumnType, ScalarType as T, convert};

use super::{Function, Plan, Planner, collections, text};
use crate::call::Call;
use crate::decimal;
use crate::row::Takes::{Float, Text};

const fn aggregate(usage: &'static str, about: &'static str, plan: Planner) -> Function {
    Function { usage, about, plan: Plan::Aggregate(plan) }
}

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    aggregate("count(x, ...)", "How many rows have no NULL among these. `count(*)` counts all.", count),
    aggregate("count_if(test)", "How many rows pass the test.", |c| {
        plain(&c.with([when(c.argument(0), lit(true)).end()?]), df::count::count_udaf())
    }),
    aggregate("sum(x)", "A BIGINT for integers, a decimal with ten more digits for decimals, and otherwise a DOUBLE.", |c| plain(&number(&c)?, df::sum::sum_udaf())),
    aggregate("avg, mean(x)", "A decimal with four more places for decimals, and otherwise a DOUBLE.", average),
    aggregate("min(x)", "The smallest.", |c| plain(&c, df::min_max::min_udaf())),
    aggregate("max(x)", "The largest.", |c| plain(&c, df::min_max::max_udaf())),
    aggregate("max_by(value, key)", "The value in a row with the largest key.", |c| by_key(c, 1, false)),
    aggregate("min_by(value, key)", "The value in a row with the smallest key.", |c| by_key(c, 1, true)),
    aggregate("arg_max(key, value)", "`max_by(value, key)`.", |c| by_key(c, 0, false)),
    aggregate("arg_min(key, value)", "`min_by(value, key)`.", |c| by_key(c, 0, true)),
    aggregate("any_value(x)", "One of the values that are not NULL.", |c| {
        over_rows(&c, df::first_last::first_value_udaf(), true)
    }),
    aggregate("collect_list(x)", "An array of the values that are not NULL. They are in the order of `WITHIN GROUP (ORDER BY ...)`, or of a sorted subquery, and otherwise in none.", collect),
    aggregate("collect_set(x)", "As `collect_list`, without repeats. With no other order, they ascend.", |mut c| {
        c.clauses.is_distinct = true;
        collect(c)
    }),
    aggregate("wm_concat(separator, text)", "The texts joined, in the order of `collect_list`. NULL if there are none.", concatenate),
    aggregate("percentile(x, share)", "The exact percentile, a DOUBLE between neighbours. The share is 0 to 1, or an array of such.", |c| {
        percentiles(c, df::percentile_cont::percentile_cont_udaf())
    }),
    aggregate("percentile_approx(x, share [, size])", "As `percentile`, estimated from `size` clusters of values: 10,000 unless given.", |mut c| {
        let size = if c.arguments.len() > 2 { c.literal_integer(2)? } else { 10_000 };
        c.arguments.resize(3, lit(0));
        c.arguments[2] = lit(size.clamp(10, 1_000_000));
        percentiles(c, df::approx_percentile_cont::approx_percentile_cont_udaf())
    }),
    aggregate("median(x)", "The middle value: a decimal with one more place for decimals, and otherwise a DOUBLE.", |c| {
        let to = match c.scalar_type(0)? {
            Some(T::Decimal(precision @ ..38, scale)) => T::Decimal(precision + 1, scale + 1),
            Some(widest @ T::Decimal(..)) => widest,
            _ => T::Double,
        };
        plain(&c.with([c.convert(c.argument(0), to)?]), df::median::median_udaf())
    }),
    aggregate("approx_distinct, approx_count_distinct(x)", "An estimate of `count(DISTINCT x)`.", |c| {
        c.ours(plain(&c.with(c.converted(&[Text])?), df::approx_distinct::approx_distinct_udaf())?)
    }),
    aggregate("stddev, stddev_pop, std(x)", "The standard deviation of a population.", |c| of_floats(c, df::stddev::stddev_pop_udaf())),
    aggregate("stddev_samp(x)", "That of a sample.", |c| of_floats(c, df::stddev::stddev_udaf())),
    aggregate("variance, var_pop(x)", "The variance of a population.", |c| of_floats(c, df::variance::var_pop_udaf())),
    aggregate("var_samp(x)", "That of a sample.", |c| of_floats(c, df::variance::var_samp_udaf())),
    aggregate("covar_pop(x, y)", "The covariance of a population.", |c| of_floats(c, df::covariance::covar_pop_udaf())),
    aggregate("covar_samp(x, y)", "That of a sample.", |c| of_floats(c, df::covariance::covar_samp_udaf())),
    aggregate("corr(x, y)", "Pearson's correlation.", |c| of_floats(c, df::correlation::corr_udaf())),
    aggregate("bool_and, every(test)", "Whether all are true.", |c| plain(&c, df::bool_and_or::bool_and_udaf())),
    aggregate("bool_or(test)", "Whether any is true.", |c| plain(&c, df::bool_and_or::bool_or_udaf())),
    aggregate("grouping, grouping_id(key, ...)", "A bit for each key, set if the row's grouping set leaves it out. `GROUPING__ID` is this of all the keys.", |c| {
        plain(&c, df::grouping::grouping_udaf())
    }),
];

/// One of DataFusion's aggregates, with the call's arguments and clauses.
fn over_rows(call: &Call, function: Arc<AggregateUDF>, ignores_nulls: bool) -> Result<Expr> {
    let Call { arguments, clauses, .. } = call.clone();
    let (filter, nulls) =
        (clauses.filter.map(Box::new), ignores_nulls.then_some(NullTreatment::IgnoreNulls));
    Ok(match clauses.over {
        None => Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            arguments,
            clauses.is_distinct,
            filter,
            clauses.order_by,
            nulls,
        )),
        Some(mut params) => {
            (params.args, params.filter, params.null_treatment) = (arguments, filter, nulls);
            params.distinct = clauses.is_distinct;
            WindowFunction { fun: function.into(), params: *params }.into()
        }
    })
}

fn plain(call: &Call, function: Arc<AggregateUDF>) -> Result<Expr> {
    match call.clauses.order_by.is_empty() {
        true => over_rows(call, function, false),
        false => Err(call.refusal("it takes no ORDER BY")),
    }
}

fn of_floats(call: Call, function: Arc<AggregateUDF>) -> Result<Expr> {
    plain(&call.with(call.converted(&[Float])?), function)
}

/// Text is read as a DOUBLE, as in arithmetic.
fn number<'a>(call: &Call<'a>) -> Result<Call<'a>> {
    match call.type_of(0)? {
        Some(own) if own.arrow().is_numeric() => {
            Ok(call.with([call.convert(call.argument(0), own)?]))
        }
        Some(own) if !own.is_text() => Err(call.wrong_type(0, "a number")),
        _ => Ok(call.with(call.converted(&[Float])?)),
    }
}

fn count(call: Call) -> Result<Expr> {
    if call.arguments.len() == 1 {
        return plain(&call, df::count::count_udaf());
    }
    let present = call.arguments.iter().cloned().map(Expr::is_not_null).fold(lit(true), Expr::and);
    plain(
        &call.with([when(present, r#struct(call.arguments.clone())).end()?]),
        df::count::count_udaf(),
    )
}

/// DataFusion's average of decimals drops the digits that it has no room for, and does not round.
fn average(call: Call) -> Result<Expr> {
    let call = number(&call)?;
    let Some(T::Decimal(precision, scale)) = call.scalar_type(0)? else {
        return plain(&call, df::average::avg_udaf());
    };
    let whole = precision - scale;
    let scale = (scale + 4).min(38 - whole);
    let parts = [plain(&call, df::sum::sum_udaf())?, plain(&call, df::count::count_udaf())?];
    call.with(parts).columns(T::Decimal(whole + scale, scale), move |parts| {
        let count = convert::cast(&parts[1], T::Decimal(19, 0))?;
        let count = nullif(&count, &arrow::compute::not(&is_not_null(&parts[0])?)?)?;
        Ok(decimal::compute(&parts[0], Operator::Divide, &count, whole + scale, scale)?)
    })
}

fn by_key(call: Call, key: usize, ascends: bool) -> Result<Expr> {
    if call.clauses.over.is_some() || call.clauses.is_distinct || !call.clauses.order_by.is_empty()
    {
        return Err(call.refusal("it takes no DISTINCT, ORDER BY or OVER; see first_value"));
    }
    let (mut first, key) = (call.with([call.argument(1 - key)]), call.argument(key));
    first.clauses.order_by = vec![key.clone().sort(ascends, false)];
    first.clauses.filter =
        call.clauses.filter.into_iter().chain([key.is_not_null()]).reduce(Expr::and);
    over_rows(&first, df::first_last::first_value_udaf(), false)
}

fn collect(mut call: Call) -> Result<Expr> {
    let item = call.type_of(0)?.unwrap_or(T::String.into());
    call.arguments[0] = call.convert(call.argument(0), item.clone())?;
    let is_set = call.clauses.is_distinct;
    // DataFusion drops repeats as it goes only if it may order them by themselves.
    if is_set && call.clauses.order_by.is_empty() && call.clauses.over.is_none() {
        call.clauses.order_by = vec![call.argument(0).sort(true, true)];
    } else {
        call.clauses.is_distinct = false;
    }
    let lists = ColumnType::Array(item.into());
    let all =
        call.convert(over_rows(&call, df::array_agg::array_agg_udaf(), true)?, lists.clone())?;
    let all = if is_set { call.convert(array_distinct(all), lists.clone())? } else { all };
    call.with([all]).named("or_empty").columns(lists, |lists| Ok(collections::or_empty(&lists[0])))
}

fn concatenate(call: Call) -> Result<Expr> {
    let [separator, texts] = [0, 1].map(|at| call.convert(call.argument(at), T::String));
    let texts = collect(call.with([texts?]))?;
    let joined = text::concat_ws(call.with([separator?, texts.clone()]).named("concat_ws"))?;
    when(collections::size(call.with([texts]))?.gt(lit(0)), joined).end()
}

fn percentiles(mut call: Call, function: Arc<AggregateUDF>) -> Result<Expr> {
    call.arguments[0] = call.convert(call.argument(0), T::Double)?;
    let one = |share: &Expr| {
        let mut own = call.clone();
        own.arguments[1] = share.clone();
        match own.literal(1, T::Double)? {
            share @ ScalarValue::Float64(Some(0.0..=1.0)) => own.arguments[1] = lit(share),
            other => {
                return Err(call.refusal(format!("the share must be from 0 to 1, not {other}")));
            }
        }
        plain(&own, Arc::clone(&function))
    };
    match &call.arguments[1] {
        Expr::ScalarFunction(shares) if shares.name() == "array" => {
            collections::array(call.with(shares.args.iter().map(one).collect::<Result<Vec<_>>>()?))
        }
        share => one(share),
    }
}
