//! `+`, `-`, `*`, `/`, `%` and `DIV` on numbers.
//!
//! Overflow is an error, where DataFusion wraps. Division by zero is NULL, where it fails. `/` on
//! integers gives a DOUBLE, and text in arithmetic is read as one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Datum, Scalar};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use tamis_model::{ColumnType, Error, convert, type_name};

use crate::conversion::{cast, computed_type};
use crate::{decimal, external};

/// Gives the operands back if they are not numbers, for DataFusion to plan: dates, say.
pub fn arithmetic(
    left: Expr,
    op: Operator,
    right: Expr,
    schema: &DFSchema,
) -> Result<Result<Expr, [Expr; 2]>> {
    let types = [left.get_type(schema)?, right.get_type(schema)?];
    let operand = |data_type: &DataType| match computed_type(data_type) {
        Some(ColumnType::String) => Some(ColumnType::Double),
        Some(number) if number.arrow().is_numeric() => Some(number),
        _ => data_type.is_null().then_some(ColumnType::TinyInt),
    };
    let (Some(a), Some(b)) = (operand(&types[0]), operand(&types[1])) else {
        return Ok(Err([left, right]));
    };

    let (x, y) = (a.arrow(), b.arrow());
    let (a, b) = if x.is_integer() && y.is_integer() {
        let common = match op {
            Operator::Divide => ColumnType::Double,
            Operator::IntegerDivide => ColumnType::BigInt,
            _ if x.primitive_width() > y.primitive_width() => a,
            _ => b,
        };
        (common, common)
    } else if op == Operator::IntegerDivide {
        let [x, y] = types.each_ref().map(type_name);
        return Err(external(Error::invalid(format!(
            "DIV takes integers, not {x} and {y}; use / or CAST"
        ))));
    } else if x.is_floating() || y.is_floating() {
        let is_wide = op == Operator::Divide || a == ColumnType::Double || b == ColumnType::Double;
        let common = if is_wide { ColumnType::Double } else { ColumnType::Float };
        (common, common)
    } else {
        (as_decimal(&left, a), as_decimal(&right, b))
    };

    let function = Arithmetic {
        op,
        result: decimal::result_type(a, op, b).unwrap_or(a),
        signature: Signature::any(2, Volatility::Immutable),
    };
    let convert = |expr, from: &DataType, to: ColumnType| {
        if *from == to.arrow() { Ok(expr) } else { cast(expr, to) }
    };
    let operands = vec![convert(left, &types[0], a)?, convert(right, &types[1], b)?];
    Ok(Ok(ScalarUDF::from(function).call(operands)))
}

/// An integer literal counts only the digits that it has, as in Hive.
fn as_decimal(expr: &Expr, number: ColumnType) -> ColumnType {
    if let Expr::Literal(ScalarValue::Int32(Some(value)), _) = expr {
        return ColumnType::Decimal(
            value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1,
            0,
        );
    }
    convert::exact_digits(&number.arrow())
        .map_or(number, |(whole, scale)| ColumnType::Decimal(whole + scale, scale))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Arithmetic {
    op: Operator,
    result: ColumnType,
    signature: Signature,
}

impl Arithmetic {
    fn compute(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        match (self.result, self.op) {
            (ColumnType::Decimal(precision, scale), op) => {
                decimal::compute(left, op, right, precision, scale)
            }
            (_, Operator::Plus) => numeric::add(left, right),
            (_, Operator::Minus) => numeric::sub(left, right),
            (_, Operator::Multiply) => numeric::mul(left, right),
            (_, Operator::Modulo) => numeric::rem(left, right),
            _ => numeric::div(left, right),
        }
    }
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Multiply => "multiply",
            Operator::Divide => "divide",
            Operator::Modulo => "remainder",
            _ => "div",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), call.args)?;
        let is_constant = [&left, &right].map(|side| matches!(side, ColumnarValue::Scalar(_)));
        let values = |side: ColumnarValue| match side {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(value) => value.to_array(),
        };
        let (left, mut right) = (values(left)?, values(right)?);
        if !matches!(self.op, Operator::Plus | Operator::Minus | Operator::Multiply) {
            let zero = ScalarValue::new_zero(right.data_type())?.to_scalar()?;
            let is_zero: BooleanArray = cmp::eq(&convert::canonical(&right), &zero)?;
            right = nullif(&right, &is_zero)?;
        }
        let datum = |array: ArrayRef, is_constant| -> Arc<dyn Datum> {
            if is_constant { Arc::new(Scalar::new(array)) } else { Arc::new(array) }
        };
        let result = self.compute(&*datum(left, is_constant[0]), &*datum(right, is_constant[1]));
        let result = result.map_err(|error| match error {
            ArrowError::ArithmeticOverflow(what) => external(Error::invalid(format!(
                "{} overflows {}; CAST an operand to a wider type",
                what.trim_start_matches("Overflow happened on: "),
                self.result
            ))),
            other => other.into(),
        })?;
        Ok(match is_constant {
            [true, true] => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            _ => ColumnarValue::Array(result),
        })
    }
}
