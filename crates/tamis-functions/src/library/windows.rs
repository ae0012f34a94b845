//! Functions that need OVER.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window as df;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{
    ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    Case, Expr, PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl, cast, lit,
};
use datafusion::physical_expr::PhysicalExpr;
use tamis_model::ScalarType;

use super::unify_case;
use crate::call::Call;
use crate::function::Argument::{Optional, Required};
use crate::function::{Argument, Function, FunctionKind, Planner};

const fn window(
    names: &'static [&'static str],
    signature: &'static [Argument],
    about: &'static str,
    plan: Planner,
) -> Function {
    Function { names, signature, about, kind: FunctionKind::Window(plan) }
}

#[rustfmt::skip]
pub(super) const ALL: &[Function] = &[
    window(&["row_number"], &[], "The row's place in its partition, from 1.", |c| counted(&c, df::row_number::row_number_udwf())),
    window(&["rank"], &[], "Its rank, with gaps after ties.", |c| counted(&c, df::rank::rank_udwf())),
    window(&["dense_rank"], &[], "Its rank, with no gaps.", |c| counted(&c, df::rank::dense_rank_udwf())),
    window(&["percent_rank"], &[], "Its rank, scaled from 0 to 1.", |c| over(&c, df::rank::percent_rank_udwf())),
    window(&["cume_dist"], &[], "The share of rows up to it and its ties.", |c| over(&c, df::cume_dist::cume_dist_udwf())),
    window(&["ntile"], &[Required("n")], "Which of `n` even groups it is in, from 1.", |c| counted(&c.with([lit(c.literal_integer(0)?)]), df::ntile::ntile_udwf())),
    window(&["lag"], &[Required("x"), Optional("n"), Optional("default")], "`x` from `n` rows earlier: 1 unless given.", |c| shifted(c, df::lead_lag::lag_udwf())),
    window(&["lead"], &[Required("x"), Optional("n"), Optional("default")], "`x` from `n` rows later.", |c| shifted(c, df::lead_lag::lead_udwf())),
    window(&["first_value"], &[Required("x"), Optional("skip_nulls")], "`x` from the frame's first row.", |c| end(c, df::nth_value::first_value_udwf())),
    window(&["last_value"], &[Required("x"), Optional("skip_nulls")], "`x` from the frame's last row.", |c| end(c, df::nth_value::last_value_udwf())),
    window(&["nth_value"], &[Required("x"), Required("n")], "`x` from the frame's `n`-th row.", |c| {
        over(&c.with([c.argument(0), lit(c.literal_integer(1)?)]), df::nth_value::nth_value_udwf())
    }),
];

fn over(call: &Call, function: Arc<WindowUDF>) -> Result<Expr> {
    let clauses = &call.clauses;
    let Some(mut params) =
        clauses.over.clone().filter(|_| !clauses.is_distinct && clauses.filter.is_none())
    else {
        return Err(call.refusal("it takes no DISTINCT or FILTER"));
    };
    params.args = call.arguments.clone();
    let function = if clauses.ignores_nulls {
        custom_window_function(&format!("{}{IGNORE_NULLS}", function.name()))
            .ok_or_else(|| call.refusal("it takes no IGNORE NULLS"))?
    } else {
        function
    };
    Ok(WindowFunction { fun: function.into(), params: *params }.into())
}

fn counted(call: &Call, function: Arc<WindowUDF>) -> Result<Expr> {
    Ok(cast(over(call, function)?, DataType::Int64))
}

/// DataFusion's default must be a constant, and Hive's may be a column.
fn shifted(call: Call, function: Arc<WindowUDF>) -> Result<Expr> {
    let rows = lit(if call.arguments.len() > 1 { call.literal_integer(1)? } else { 1 });
    let of = |value: Expr| over(&call.with([value, rows.clone()]), Arc::clone(&function));
    let value = of(call.argument(0))?;
    let Some(default) = call.arguments.get(2) else {
        return Ok(value);
    };
    let found =
        if call.clauses.ignores_nulls { value.clone() } else { of(call.argument(0).is_null())? };
    let branches = vec![(found.is_null().into(), default.clone().into())];
    unify_case(Case::new(None, branches, Some(value.into())), call.schema)
}

fn end(mut call: Call, function: Arc<WindowUDF>) -> Result<Expr> {
    if call.arguments.len() > 1 {
        call.clauses.ignores_nulls |=
            call.literal(1, ScalarType::Boolean)? == ScalarValue::from(true);
    }
    over(&call.with([call.argument(0)]), function)
}

const IGNORE_NULLS: &str = "_ignore_nulls";

/// The window function of this name, if it is one of ours.
pub fn custom_window_function(name: &str) -> Option<Arc<WindowUDF>> {
    let inner = match name.strip_suffix(IGNORE_NULLS)? {
        "lag" => df::lead_lag::lag_udwf(),
        "lead" => df::lead_lag::lead_udwf(),
        "first_value" => df::nth_value::first_value_udwf(),
        "last_value" => df::nth_value::last_value_udwf(),
        "nth_value" => df::nth_value::nth_value_udwf(),
        _ => return None,
    };
    Some(Arc::new(IgnoreNulls { name: name.into(), inner }.into()))
}

/// One of DataFusion's window functions, with IGNORE NULLS in its name. As a flag of the call, it
/// would be lost on the way to a worker.
#[derive(Debug, PartialEq, Eq, Hash)]
struct IgnoreNulls {
    name: String,
    inner: Arc<WindowUDF>,
}

impl WindowUDFImpl for IgnoreNulls {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.expressions(arguments)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.inner.field(arguments)
    }

    fn partition_evaluator(
        &self,
        arguments: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let exprs = arguments.input_exprs();
        let fields = arguments.input_fields();
        let ignoring = PartitionEvaluatorArgs::new(exprs, fields, arguments.is_reversed(), true);
        self.inner.partition_evaluator_factory(ignoring)
    }
}
