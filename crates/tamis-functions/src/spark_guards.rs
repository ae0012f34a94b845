//! Makes the expressions of a view of Spark's fail on any value for which Spark would give another answer.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, ScalarUDF};
use tamis_model::ScalarType;

use crate::comparison::is_comparison;
use crate::conversion::{Conversion, ConversionKind, conversion};
use crate::spark_disputes::{SparkUse, is_plain_date};
use crate::typed::TypedExpr;

/// A literal is converted as it is bound, which no guard would see. This puts that off, for one that may be a number or a time.
pub fn deferred_literal(literal: TypedExpr) -> TypedExpr {
    let text =
        literal.expr.as_literal().and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
    let is_numeral =
        text.trim_start_matches([' ', '+', '-', '.']).starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || " +-./:eEdDfFTZ".contains(c));
    if !is_numeral || is_plain_date(text) {
        return literal;
    }
    let deferred = ScalarUDF::from(Conversion::new("deferred".into(), ConversionKind::Deferred));
    TypedExpr { expr: deferred.call(vec![literal.expr]), ..literal }
}

fn guard(purpose: SparkUse, view: &str) -> Conversion {
    Conversion::new("as_in_spark".into(), ConversionKind::AsInSpark(purpose, view.into()))
}

/// The same value, or an error that names `view`.
pub fn guarded_value(value: TypedExpr, purpose: SparkUse, view: &str) -> Result<TypedExpr> {
    Ok(TypedExpr { expr: guard(purpose, view).apply(value.expr)?, ..value })
}

/// Guards each conversion in an expression of `view`. It does not enter subqueries.
pub fn guard_conversions(expr: Expr, view: &str) -> Result<Expr> {
    let is_widened_to_time = |side: &Expr| matches!(side, Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(..)));
    let guarded = expr.transform_down(|mut node| {
        // A date and text, as the keys of USING are compared.
        if let Expr::BinaryExpr(binary) = &mut node
            && is_comparison(binary.op)
            && (is_widened_to_time(&binary.left) || is_widened_to_time(&binary.right))
        {
            for side in [&mut binary.left, &mut binary.right] {
                if purpose_of(side) == Some(SparkUse::Cast(ScalarType::Timestamp)) {
                    guard_operand(side, SparkUse::ComparedWithDate, view);
                }
            }
        }
        if let Some(purpose) = purpose_of(&node) {
            guard_operand(&mut node, purpose, view);
        }
        Ok(Transformed::yes(node))
    });
    guarded.data()
}

fn purpose_of(expr: &Expr) -> Option<SparkUse> {
    match &conversion(expr)?.0.kind {
        ConversionKind::CastIn(to, _) if to.scalar() == Some(ScalarType::Date) => {
            Some(SparkUse::CastToDateOutsideUtc)
        }
        ConversionKind::Cast(to) | ConversionKind::CastIn(to, _) => {
            to.scalar().filter(|to| !to.is_text()).map(SparkUse::Cast)
        }
        ConversionKind::Comparable(whole, scale) => {
            Some(SparkUse::ComparedWithNumber(*whole, *scale))
        }
        _ => None,
    }
}

fn guard_operand(converted: &mut Expr, purpose: SparkUse, view: &str) {
    let Expr::ScalarFunction(call) = converted else { return };
    let [operand] = &mut call.args[..] else { return };
    let unguarded = match conversion(operand).map(|(inner, value)| (&inner.kind, value)) {
        // Once it is a number, it does not matter how JSON spelt it.
        Some((ConversionKind::AsInSpark(SparkUse::TakenFromJson, _), value)) => value.clone(),
        // One guard is enough, as when views nest.
        Some((ConversionKind::AsInSpark(..), _)) => return,
        _ => std::mem::take(operand),
    };
    *operand = ScalarUDF::from(guard(purpose, view)).call(vec![unguarded]);
}
