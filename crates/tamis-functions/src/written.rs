//! From a call as DataFusion has read it to the function's own plan.
//!
//! DataFusion is given a stand-in for each name, which only carries the call's arguments and
//! clauses as far as [`plan_call`].

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DataFusionError, Result, internal_err};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tamis_model::{Culprit, Error};

use crate::call::{Clauses, Environment};
use crate::external;
use crate::library::{Function, Plan, unify_case};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct StandIn {
    name: String,
    signature: Signature,
}

impl StandIn {
    fn new(name: &str) -> Self {
        Self { name: name.into(), signature: Signature::variadic_any(Volatility::Volatile) }
    }

    /// A name that is unknown gets one too, so that the error is ours.
    pub fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
        let plan = Function::find(name).map(|function| function.plan);
        (!matches!(plan, Some(Plan::Aggregate(_) | Plan::Window(_))))
            .then(|| Arc::new(ScalarUDF::new_from_impl(Self::new(name))))
    }

    pub fn aggregate(name: &str) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Self::new(name)))
    }
}

/// `written` is the function's name, and then `window` or `aggregate` if it has such clauses.
pub fn plan_call(
    read: Expr,
    written: &str,
    schema: &DFSchema,
    environment: &Environment,
) -> Result<Expr> {
    let (name, form) = written.split_once(' ').unwrap_or((written, ""));
    let ignores = |nulls| nulls == Some(NullTreatment::IgnoreNulls);
    let (arguments, clauses) = match read.unalias() {
        Expr::Case(case) => return unify_case(case, schema),
        Expr::ScalarFunction(call) => (call.args, Clauses::default()),
        Expr::AggregateFunction(call) => {
            let own = call.params;
            let (filter, ignores_nulls) =
                (own.filter.map(|test| *test), ignores(own.null_treatment));
            (
                own.args,
                Clauses {
                    is_distinct: own.distinct,
                    ignores_nulls,
                    filter,
                    order_by: own.order_by,
                    over: None,
                },
            )
        }
        Expr::WindowFunction(call) => {
            let mut own = call.params;
            let (filter, ignores_nulls) =
                (own.filter.take().map(|test| *test), ignores(own.null_treatment));
            let (arguments, is_distinct) = (std::mem::take(&mut own.args), own.distinct);
            (
                arguments,
                Clauses {
                    is_distinct,
                    ignores_nulls,
                    filter,
                    order_by: Vec::new(),
                    over: Some(own.into()),
                },
            )
        }
        other => return Ok(other),
    };
    let plan = || {
        let function = Function::named(name).map_err(external)?;
        let call = function.call(arguments, clauses, schema, environment)?;
        let is_over = call.clauses.over.is_some();
        match function.plan {
            Plan::Scalar(plan) if form.is_empty() => plan(call),
            Plan::Scalar(_) => Err(call
                .refusal("it is no aggregate, so it takes no DISTINCT, FILTER, ORDER BY or OVER")),
            Plan::Generator(_) => {
                Err(call.refusal("a generator must be a whole column, or be in a LATERAL VIEW"))
            }
            _ if form == "window" && !is_over => {
                Err(call.refusal("a named window works only among the columns; write it out here"))
            }
            Plan::Window(_) if !is_over => Err(call.refusal("it needs OVER (...)")),
            Plan::Aggregate(plan) | Plan::Window(plan) => plan(call),
        }
    };
    plan().map_err(|error| blame(error, name))
}

fn blame(error: DataFusionError, name: &str) -> DataFusionError {
    let DataFusionError::External(cause) = &error else {
        return error;
    };
    match cause.downcast_ref::<Error>() {
        Some(ours) => external(ours.clone().blaming(Culprit::Named(vec![name.into()]))),
        None => error,
    }
}

impl ScalarUDFImpl for StandIn {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} was not planned", self.name)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was not planned", self.name)
    }
}

impl AggregateUDFImpl for StandIn {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} was not planned", self.name)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} was not planned", self.name)
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }
}
