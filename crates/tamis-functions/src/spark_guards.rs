//! Makes the expressions of a view of Spark's fail on any value for which Spark would give another answer.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, ScalarUDF};
use tamis_model::{Error, ScalarType};

use crate::comparison::is_comparison;
use crate::conversion::{Conversion, ConversionKind, conversion};
use crate::error::external;
use crate::spark_disputes::{Use, is_plain_date};
use crate::typed::TypedExpr;

const DAY_MICROS: i64 = 86_400_000_000;

/// A literal is converted as it is bound, which no guard would see. This puts that off, for one that may be a number or a time.
pub fn deferred_literal(literal: TypedExpr) -> TypedExpr {
    let text =
        literal.expr.as_literal().and_then(ScalarValue::try_as_str).flatten().unwrap_or_default();
    let is_numeral = text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || " +-./:eEdDfFTZ".contains(c));
    if !is_numeral || is_plain_date(text) {
        return literal;
    }
    let deferred = ScalarUDF::from(Conversion::new("deferred".into(), ConversionKind::Deferred));
    TypedExpr { expr: deferred.call(vec![literal.expr]), ..literal }
}

/// Guards each conversion in an expression of `view`. It does not enter subqueries.
pub fn guard_as_in_spark(expr: Expr, view: &str) -> Result<Expr> {
    let guarded = expr.transform_down(|mut node| {
        match &mut node {
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                guard_beside_dates(vec![&mut binary.left, &mut binary.right], view)
            }
            Expr::InList(list) => guard_beside_dates([&mut *list.expr].into_iter().chain(&mut list.list).collect(), view),
            Expr::Between(range) => guard_beside_dates(vec![&mut range.expr, &mut range.low, &mut range.high], view),
            _ => {}
        }
        let purpose = purpose_of(&node);
        if purpose == Some(Use::Cast(ScalarType::Float)) || matches!(node, Expr::Literal(ScalarValue::Float32(_), _)) {
            return Err(external(Error::unsupported(format!(
                "view {view} is Spark's, and computes in FLOAT where Spark may use DOUBLE; write its query as a view of Tamis's"
            ))));
        }
        if let Some(purpose) = purpose {
            guard_operand(&mut node, purpose, view);
        }
        Ok(Transformed::yes(node))
    });
    guarded.data()
}

fn purpose_of(expr: &Expr) -> Option<Use> {
    match &conversion(expr)?.0.kind {
        ConversionKind::Cast(to) | ConversionKind::CastIn(to, _) => {
            to.scalar().filter(|to| !to.is_text()).map(Use::Cast)
        }
        ConversionKind::Comparable(whole, scale) => Some(Use::ComparedWithNumber(*whole, *scale)),
        _ => None,
    }
}

/// `sides` are compared as timestamps, if one was a date and another is text.
fn guard_beside_dates(sides: Vec<&mut Expr>, view: &str) {
    let may_be_date = |side: &&mut Expr| match &**side {
        Expr::Cast(cast) => matches!(cast.field.data_type(), DataType::Timestamp(..)),
        Expr::Literal(ScalarValue::TimestampMicrosecond(Some(micros), _), _) => {
            micros % DAY_MICROS == 0
        }
        _ => false,
    };
    if sides.iter().any(may_be_date) {
        for side in sides {
            if purpose_of(side) == Some(Use::Cast(ScalarType::Timestamp)) {
                guard_operand(side, Use::ComparedWithDate, view);
            }
        }
    }
}

/// One guard is enough, as when views nest.
fn guard_operand(converted: &mut Expr, purpose: Use, view: &str) {
    if let Expr::ScalarFunction(call) = converted
        && let [operand] = &mut call.args[..]
        && !conversion(operand)
            .is_some_and(|(inner, _)| matches!(inner.kind, ConversionKind::AsInSpark(..)))
    {
        let guard =
            Conversion::new("as_in_spark".into(), ConversionKind::AsInSpark(purpose, view.into()));
        *operand = ScalarUDF::from(guard).call(vec![std::mem::take(operand)]);
    }
}
