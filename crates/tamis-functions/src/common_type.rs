//! The one type for the branches of a UNION, a CASE or a `coalesce`, as Hive chooses it.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Expr;
use tamis_model::{ColumnType, Error, ScalarType, UNTYPED, convert, type_name};

use crate::conversion::{cast, computed_column, fit};
use crate::error::external;
use crate::numeric::as_decimal;

use crate::typed::TypedExpr;

/// Past 38 digits a decimal's fraction gives way, as in arithmetic, but it keeps this many.
const LEAST_SCALE: u8 = 6;

/// A type that holds the values of several expressions.
#[derive(Clone, Debug, PartialEq)]
pub struct CommonType(pub ColumnType);

impl CommonType {
    /// For the branches of a CASE. `None` if they have one type already, and no column can hold it:
    /// that of a bare NULL, say.
    pub fn of(values: &[TypedExpr]) -> Result<Option<Self>> {
        Self::keeping(LEAST_SCALE, values)
    }

    /// As [`Self::of`], for rows that are put together or compared. No decimal loses a place, so one
    /// that does not fit is an error.
    pub fn exact(values: &[TypedExpr]) -> Result<Option<Self>> {
        Self::keeping(u8::MAX, values)
    }

    fn keeping(least_scale: u8, values: &[TypedExpr]) -> Result<Option<Self>> {
        let has_decimal = values.iter().any(|value| value.data_type.is_decimal());
        let mut common: Option<ColumnType> = None;
        let mut typed = values.iter().filter(|value| !value.data_type.is_null()).peekable();
        let first_type = typed.peek().map_or(&DataType::Null, |first| &first.data_type);
        for value in typed {
            let held = match &value.expr {
                // So that the 0 of `nvl(amount, 0)` costs a wide decimal none of its fraction.
                Expr::Literal(ScalarValue::Int32(_), _) if has_decimal => {
                    Some(as_decimal(&value.expr, ScalarType::Int).into())
                }
                _ => value.open_type(),
            };
            let widened = match (common, held) {
                (Some(common), Some(held)) => wider(common, held, least_scale),
                (None, None) if value.data_type == *first_type => {
                    common = None;
                    continue;
                }
                (None, held) if computed_column(first_type).is_some() => held,
                _ => None,
            };
            common = Some(widened.ok_or_else(|| {
                external(Error::invalid(format!(
                    "no type holds both {} and {}; CAST one of them",
                    type_name(first_type),
                    type_name(&value.data_type)
                )))
            })?);
        }
        Ok(common.map(Self))
    }

    /// Gives one of the values this type.
    pub fn convert(&self, mut value: TypedExpr) -> Result<TypedExpr> {
        if value.data_type == self.0.arrow() {
            value.declared.take_if(|declared| !declared.has_untyped_part());
            return Ok(value);
        }
        value.convert_by(|value, from| self.convert_expr(value, from))
    }

    pub(crate) fn convert_expr(&self, value: Expr, from: &DataType) -> Result<Expr> {
        let to = self.0.arrow();
        let whole_digits = |data_type| convert::exact_digits(data_type).map(|(whole, _)| whole);
        if *from == to {
            Ok(value)
        } else if (to.is_decimal() && whole_digits(from) > whole_digits(&to))
            || (to.is_nested() && convert::holds(&to, DataType::is_decimal))
        {
            fit(value, self.0.clone(), "no decimal holds every branch".into())
        } else {
            cast(value, self.0.clone())
        }
    }
}

/// The type that holds values of both. Text wins over anything else.
fn wider(left: ColumnType, right: ColumnType, least_scale: u8) -> Option<ColumnType> {
    let wider = |left, right| wider(left, right, least_scale);
    let wider_scalar = |left, right| wider_scalar(left, right, least_scale);
    match (left, right) {
        (left, right) if left == right => Some(left),
        (ColumnType::Scalar(UNTYPED), other) | (other, ColumnType::Scalar(UNTYPED)) => Some(other),
        (ColumnType::Array(left), ColumnType::Array(right)) => {
            Some(ColumnType::Array(wider(*left, *right)?.into()))
        }
        (ColumnType::Map(left_key, left), ColumnType::Map(right_key, right)) => {
            Some(ColumnType::Map(wider_scalar(left_key, right_key)?, wider(*left, *right)?.into()))
        }
        // Members pair up by position, so names that differ may hide a mistake.
        (ColumnType::Struct(left), ColumnType::Struct(right)) if left.len() == right.len() => {
            let members = left.into_iter().zip(right).map(|((name, left), (other_name, right))| {
                Some((name.clone(), wider(left, right).filter(|_| name == other_name)?))
            });
            Some(ColumnType::Struct(members.collect::<Option<_>>()?))
        }
        (left, right) => wider_scalar(left.scalar()?, right.scalar()?).map(Into::into),
    }
}

fn wider_scalar(left: ScalarType, right: ScalarType, least_scale: u8) -> Option<ScalarType> {
    let both = |test: fn(&DataType) -> bool| test(&left.arrow()) && test(&right.arrow());
    let digits = [left, right].map(|number| convert::exact_digits(&number.arrow()));
    Some(match digits {
        _ if left == right || right == UNTYPED => left,
        _ if left == UNTYPED => right,
        _ if left.is_text() || right.is_text() => ScalarType::String,
        [left_digits, right_digits] if both(DataType::is_integer) => {
            if left_digits > right_digits {
                left
            } else {
                right
            }
        }
        [Some((left_whole, left_scale)), Some((right_whole, right_scale))] => {
            let whole = left_whole.max(right_whole);
            let scale = left_scale.max(right_scale).min((38 - whole).max(least_scale));
            ScalarType::Decimal((whole + scale).min(38), scale)
        }
        _ if both(DataType::is_numeric) => ScalarType::Double,
        _ if both(DataType::is_temporal) => ScalarType::Timestamp,
        _ => return None,
    })
}
