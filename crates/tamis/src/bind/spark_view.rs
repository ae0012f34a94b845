//! Where a view of Spark's is bound otherwise than our own SQL, so that it gives Spark's rows or fails.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, ScalarUDF};
use sqlparser::ast::BinaryOperator;
use tamis_functions::{SparkUse, TypedExpr, guard_conversions, guarded_value};
use tamis_model::ScalarType;

use super::Binder;
use crate::error::{DataFusionResult, EngineError, Result};
use crate::logical::{Plan, Subquery, SubqueryKind};

/// The patterns that mean the same to MaxCompute's `to_date`, which is ours, and to Spark's.
const DATE_PATTERNS: [&str; 3] = ["yyyyMMdd", "yyyy-MM-dd", "yyyy/MM/dd"];

fn refusal(what: &str) -> EngineError {
    EngineError::unsupported(format!(
        "it is Spark's, and {what}; write its query as a view of Tamis's"
    ))
}

fn has(operands: &[TypedExpr], test: fn(&DataType) -> bool) -> bool {
    operands.iter().any(|operand| test(&operand.data_type))
}

/// Whether some pass the test, and all the others are text or NULL.
fn is_text_beside(operands: &[TypedExpr], test: fn(&DataType) -> bool) -> bool {
    has(operands, test)
        && has(operands, DataType::is_string)
        && operands
            .iter()
            .map(|operand| &operand.data_type)
            .all(|each| test(each) || each.is_string() || each.is_null())
}

fn is_date(data_type: &DataType) -> bool {
    *data_type == DataType::Date32
}

fn is_float(data_type: &DataType) -> bool {
    *data_type == DataType::Float32
}

/// Outside a view of Spark's, these change nothing.
impl Binder<'_> {
    fn cast_each(
        &self,
        operands: &mut [TypedExpr],
        from: fn(&DataType) -> bool,
        to: ScalarType,
    ) -> Result<()> {
        for operand in operands.iter_mut().filter(|operand| from(&operand.data_type)) {
            *operand = operand.clone().cast(to, self.environment.zone)?;
        }
        Ok(())
    }

    /// For the operands of `op` or, with `None`, of any comparison.
    pub(super) fn coerce_as_in_spark(
        &self,
        op: Option<&BinaryOperator>,
        operands: &mut [TypedExpr],
    ) -> Result<()> {
        if self.spark_view.is_none() {
            return Ok(());
        }
        let is_time = |operand: &TypedExpr| {
            matches!(operand.data_type, DataType::Date32 | DataType::Timestamp(..))
        };
        if op == Some(&BinaryOperator::Minus) && operands.iter().all(is_time) {
            Err(refusal("subtracts one time from another, which gives an interval there"))
        } else if is_text_beside(operands, |other| matches!(other, DataType::Interval(_))) {
            Err(refusal("has text beside an interval, which gives text there"))
        } else if has(operands, is_float) && has(operands, DataType::is_decimal) {
            self.cast_each(operands, is_float, ScalarType::Double)
        } else if op.is_some() {
            Ok(())
        } else if is_text_beside(operands, is_float) {
            Err(refusal("compares a FLOAT with text, on which its versions differ"))
        } else if is_text_beside(operands, is_date) {
            self.cast_each(operands, DataType::is_string, ScalarType::Date)
        } else {
            Ok(())
        }
    }

    /// For the operands of IN. Spark compares them as text if any is.
    pub(super) fn coerce_in_as_in_spark(&self, operands: &mut [TypedExpr]) -> Result<()> {
        let Some(view) = &self.spark_view else { return Ok(()) };
        let purpose = if !is_text_beside(operands, |other| !other.is_string() && !other.is_null()) {
            return self.coerce_as_in_spark(None, operands);
        } else if is_text_beside(operands, DataType::is_integer) {
            SparkUse::AmongIntegers
        } else if is_text_beside(operands, is_date) {
            SparkUse::ComparedWithDate
        } else {
            return Err(refusal("has an IN of text and another type, which it compares as text"));
        };
        for text in operands.iter_mut().filter(|operand| operand.data_type.is_string()) {
            *text = guarded_value(text.clone(), purpose, view)?;
        }
        Ok(())
    }

    /// A call of a scalar function or an aggregate, which `call` binds as ours.
    pub(super) fn call_as_in_spark(
        &self,
        name: &str,
        arguments: Vec<TypedExpr>,
        call: impl FnOnce(Vec<TypedExpr>) -> DataFusionResult<TypedExpr>,
    ) -> Result<TypedExpr> {
        let Some(view) = &self.spark_view else { return Ok(call(arguments)?) };
        let last = arguments.last().and_then(|last| last.expr.as_literal());
        let last = last.and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
        Ok(match (name, arguments.len()) {
            ("to_date", 2) if DATE_PATTERNS.contains(&last) => {
                call(arguments)?.cast(ScalarType::Date, self.environment.zone)?
            }
            ("to_date", 2) => {
                return Err(refusal(&format!(
                    "calls to_date with a pattern other than {}",
                    DATE_PATTERNS.join(", ")
                )));
            }
            ("regexp_replace", _) if last.contains('\\') => {
                return Err(refusal("has a backslash in the replacement of regexp_replace"));
            }
            ("get_json_object", _) => {
                guarded_value(call(arguments)?, SparkUse::TakenFromJson, view)?
            }
            _ => call(arguments)?,
        })
    }
}

/// Spark converts most values as we do, so only the others are refused, as they are met.
pub(super) fn guard_plan(plan: &mut Plan, view: &str) -> DataFusionResult<()> {
    plan.for_each_mut(&mut |node| node.operator.rewrite(|expr| guarded(expr, view)))
}

fn guarded(expr: Expr, view: &str) -> DataFusionResult<Expr> {
    let entered = expr.transform_up(|part| {
        let Some((subquery, arguments)) = Subquery::of(&part) else {
            return Ok(Transformed::no(part));
        };
        let mut subquery = subquery.clone();
        guard_plan(&mut subquery.plan, view)?;
        if let SubqueryKind::Any(comparisons) = &mut subquery.kind {
            for comparison in comparisons {
                *comparison = guarded(std::mem::take(comparison), view)?;
            }
        }
        Ok(Transformed::yes(ScalarUDF::from(subquery).call(arguments.to_vec())))
    });
    guard_conversions(entered.data()?, view)
}
