//! The conversions of `tamis_model::convert`, as expressions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryArray, StringViewArray, new_empty_array};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, expr_fn, lit,
};
use serde::{Deserialize, Serialize};
use tamis_model::partition::PartitionValues;
use tamis_model::text::to_text;
use tamis_model::zone::{self, Tz};
use tamis_model::{ColumnType, ScalarType, convert, sql_state};

use crate::error::external;
use crate::spark_disputes::{SparkUse, first_disputed};

/// Hive's CAST: a bad value gives NULL.
pub fn cast(expr: Expr, to: impl Into<ColumnType>) -> Result<Expr> {
    let to = to.into();
    Conversion::new(format!("as_{to}"), ConversionKind::Cast(to)).apply(expr)
}

/// As [`cast`] of a value of the type `from`, but text with an offset is shown in `zone`, not UTC.
pub fn cast_in(expr: Expr, from: &DataType, to: impl Into<ColumnType>, zone: Tz) -> Result<Expr> {
    let to = to.into();
    if !depends_on_zone(from, &to, zone) {
        return cast(expr, to);
    }
    Conversion::new(format!("as_{to}_in({zone})"), ConversionKind::CastIn(to, zone.to_string()))
        .apply(expr)
}

/// As [`fit`] of a value of the type `from`, but text with an offset is shown in `zone`, not UTC.
pub fn fit_in(
    expr: Expr,
    from: &DataType,
    to: impl Into<ColumnType>,
    place: String,
    zone: Tz,
) -> Result<Expr> {
    let to = to.into();
    if !depends_on_zone(from, &to, zone) {
        return fit(expr, to, place);
    }
    let name = format!("fit_{to}_in({zone})");
    Conversion::new(name, ConversionKind::FitIn(to, place, zone.to_string())).apply(expr)
}

/// Whether the conversion may read a time from text, and so give another result than in UTC.
fn depends_on_zone(from: &DataType, to: &ColumnType, zone: Tz) -> bool {
    convert::holds(from, DataType::is_string)
        && convert::holds(&to.arrow(), DataType::is_temporal)
        && !matches!(zone.to_string().as_str(), "UTC" | "+00:00")
}

/// Gives a value the Arrow type that a column would hold it in.
pub fn as_held(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let data_type = expr.get_type(schema)?;
    match computed_column(&data_type).filter(|held| held.arrow() != data_type) {
        Some(held) => cast(expr, held),
        None => Ok(expr),
    }
}

/// A NULL is an error, which names `column`.
pub fn required(expr: Expr, column: &str) -> Expr {
    ScalarUDF::from(Conversion::new("not_null".into(), ConversionKind::Required(column.into())))
        .call(vec![expr])
}

/// The error of a scalar subquery that has several rows.
pub const MORE_THAN_ONE_ROW: &str =
    "a subquery used as a value gave more than one row; use IN or max()";

/// The count of a scalar subquery's rows, as it is. More than one is an error.
pub fn at_most_one_row(count: Expr) -> Expr {
    ScalarUDF::from(Conversion::new("at_most_one_row".into(), ConversionKind::AtMostOneRow))
        .call(vec![count])
}

/// A bad value is an error, which names `place`.
pub fn fit(expr: Expr, to: impl Into<ColumnType>, place: String) -> Result<Expr> {
    let to = to.into();
    Conversion::new(format!("fit_{to}"), ConversionKind::Fit(to, place)).apply(expr)
}

/// As [`fit`], and a value that would change at all is an error too.
pub fn fit_losslessly(expr: Expr, to: ColumnType, place: String) -> Result<Expr> {
    Conversion::new(format!("fit_losslessly_{to}"), ConversionKind::FitLosslessly(to, place))
        .apply(expr)
}

/// Text as a number that compares exactly with numbers of these digits.
pub(crate) fn comparable(text: Expr, whole: u8, scale: u8) -> Result<Expr> {
    Conversion::new(format!("as_number({whole},{scale})"), ConversionKind::Comparable(whole, scale))
        .apply(text)
}

/// A float whose every NaN has the same bits.
pub(crate) fn one_nan(float: Expr) -> Result<Expr> {
    Conversion::new("one_nan".into(), ConversionKind::OneNan).apply(float)
}

/// The value as [`convert::canonical`] gives it, if its type needs that.
pub(crate) fn canonical_form(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_canonical =
        conversion(&expr).is_some_and(|(done, _)| done.kind == ConversionKind::Canonical);
    if is_canonical || !convert::needs_canonical(&expr.get_type(schema)?) {
        return Ok(expr);
    }
    Conversion::new("canonical".into(), ConversionKind::Canonical).apply(expr)
}

/// The function that gives equal values equal bits.
pub fn canonical() -> ScalarUDF {
    Conversion::new("canonical".into(), ConversionKind::Canonical).into()
}

/// What to sort by in the place of a value of this type, if not by the value itself.
///
/// Arrow would tell `-0.0` from `0.0`. DataFusion's operators disagree with each other on a NULL
/// inside an array or a struct, so those become bytes in which it is lowest.
pub fn sortable(data_type: &DataType) -> Option<ScalarUDF> {
    if data_type.is_nested() {
        Some(Conversion::new("ordered_bytes".into(), ConversionKind::OrderedBytes).into())
    } else {
        data_type.is_floating().then(canonical)
    }
}

fn ordered_bytes_of(values: &ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(&[convert::canonical(values)])?;
    let bytes =
        rows.iter().enumerate().map(|(row, bytes)| values.is_valid(row).then(|| bytes.data()));
    Ok(Arc::new(bytes.collect::<LargeBinaryArray>()))
}

/// The value as an array, even where it is the same in every row.
pub(crate) fn per_row(value: Expr) -> Expr {
    ScalarUDF::from(Conversion::new("per_row".into(), ConversionKind::PerRow)).call(vec![value])
}

/// The function that gives the same text for values that share a partition.
pub fn partition_text() -> ScalarUDF {
    Conversion::new("partition_text".into(), ConversionKind::PartitionText).into()
}

/// The type that a CAST names, which says more than its Arrow type: VARCHAR(8), say.
pub fn cast_type(expr: &Expr) -> Option<ColumnType> {
    match &conversion(expr)?.0.kind {
        ConversionKind::Cast(to) | ConversionKind::CastIn(to, _) => Some(to.clone()),
        _ => None,
    }
}

/// A CAST that can lose nothing becomes DataFusion's own, which filters can see through. `from` is
/// the type of its operand.
pub(crate) fn simplify_cast(expr: Expr, from: &DataType) -> Expr {
    let Some(ColumnType::Scalar(to)) = cast_type(&expr) else {
        return expr;
    };
    let has_no_limit = to.arrow().is_numeric()
        || matches!(to, ScalarType::String | ScalarType::Date | ScalarType::Timestamp);
    match expr {
        Expr::ScalarFunction(mut call)
            if has_no_limit && convert::is_widening(from, &to.arrow()) =>
        {
            let operand = call.args.remove(0);
            if *from == to.arrow() { operand } else { expr_fn::cast(operand, to.arrow()) }
        }
        other => other,
    }
}

/// The operand of a cast or other conversion. Each gives NULL for NULL.
pub fn converted(expr: &Expr) -> Option<&Expr> {
    conversion(expr).map(|(_, operand)| operand)
}

/// Whether it is a conversion in which a bad value is an error.
pub(crate) fn is_fit(expr: &Expr) -> bool {
    conversion(expr).is_some_and(|(done, _)| {
        matches!(
            done.kind,
            ConversionKind::Fit(..)
                | ConversionKind::FitIn(..)
                | ConversionKind::FitLosslessly(..)
                | ConversionKind::AsInSpark(..)
        )
    })
}

pub(crate) fn conversion(expr: &Expr) -> Option<(&Conversion, &Expr)> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    Some((call.func.inner().downcast_ref()?, call.args.first()?))
}

/// The column type of an expression's result. DataFusion counts in unsigned integers, as in
/// `row_number()`, and those are BIGINT here.
pub fn computed_type(data_type: &DataType) -> Option<ScalarType> {
    match data_type {
        DataType::UInt64 => Some(ScalarType::BigInt),
        other => ScalarType::holding(other),
    }
}

/// As [`computed_type`], for a type that may be nested.
pub fn computed_column(data_type: &DataType) -> Option<ColumnType> {
    computed_type(data_type).map(Into::into).or_else(|| ColumnType::holding(data_type))
}

/// A function of one value that converts or checks it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conversion {
    name: String,
    pub kind: ConversionKind,
    signature: Signature,
}

/// What a [`Conversion`] does. The function that makes each one describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ConversionKind {
    Cast(ColumnType),
    Fit(ColumnType, String),
    FitLosslessly(ColumnType, String),
    /// With the name of the zone in which an instant is shown.
    CastIn(ColumnType, String),
    /// With the place, and then the name of the zone.
    FitIn(ColumnType, String, String),
    Comparable(u8, u8),
    OneNan,
    Required(String),
    AtMostOneRow,
    Canonical,
    PartitionText,
    OrderedBytes,
    PerRow,
    Deferred,
    /// With the name of the view.
    AsInSpark(SparkUse, String),
}

impl Conversion {
    pub fn new(name: String, kind: ConversionKind) -> Self {
        let signature = Signature::any(1, Volatility::Immutable);
        Self { name, kind, signature }
    }

    /// A literal is converted at once, because some functions need to see one when planned.
    pub fn apply(self, expr: Expr) -> Result<Expr> {
        match expr {
            Expr::Literal(value, _) => Ok(lit(self.convert_one(&value)?)),
            other => Ok(ScalarUDF::from(self).call(vec![other])),
        }
    }

    fn convert_one(&self, value: &ScalarValue) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.convert(&value.to_array()?)?, 0)
    }

    fn convert(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let converted = match &self.kind {
            ConversionKind::Cast(to) => convert::cast_column(array, to),
            ConversionKind::Fit(to, place) => convert::fit_column(array, to, place),
            ConversionKind::FitLosslessly(to, place) => {
                convert::fit_column_losslessly(array, to, place)
            }
            ConversionKind::CastIn(to, zone) => {
                zone::named(zone).and_then(|zone| convert::cast_column_in(array, to, zone))
            }
            ConversionKind::FitIn(to, place, zone) => {
                zone::named(zone).and_then(|zone| convert::fit_column_in(array, to, place, zone))
            }
            ConversionKind::Comparable(whole, scale) => convert::cast(array, ScalarType::String)
                .and_then(|texts| convert::comparable(texts.as_string_view(), *whole, *scale)),
            ConversionKind::OneNan => Ok(convert::one_nan(ArrayRef::clone(array))),
            ConversionKind::Canonical => Ok(convert::canonical(array)),
            ConversionKind::PartitionText => to_text(&convert::canonical(array)).map(|texts| {
                let named =
                    texts.iter().map(|text| text.filter(|text| PartitionValues::is_named(text)));
                Arc::new(named.collect::<StringViewArray>()) as _
            }),
            ConversionKind::OrderedBytes => return ordered_bytes_of(array),
            ConversionKind::PerRow | ConversionKind::Deferred => Ok(ArrayRef::clone(array)),
            ConversionKind::AsInSpark(purpose, view) => {
                match first_disputed(array, *purpose).map_err(external)? {
                    None => Ok(ArrayRef::clone(array)),
                    Some(value) => Err(tamis_model::Error::unsupported(format!(
                        "view {view} is Spark's, and converts or compares '{value}', which Spark may read otherwise; write its query as a view of Tamis's"
                    ))),
                }
            }
            ConversionKind::AtMostOneRow => {
                match array.as_primitive_opt::<Int64Type>().and_then(arrow::compute::max) {
                    Some(2..) => Err(tamis_model::Error::invalid(MORE_THAN_ONE_ROW)
                        .coded(sql_state::CARDINALITY_VIOLATION)),
                    _ => Ok(ArrayRef::clone(array)),
                }
            }
            ConversionKind::Required(_) if array.logical_null_count() == 0 => {
                Ok(ArrayRef::clone(array))
            }
            ConversionKind::Required(column) => Err(tamis_model::Error::invalid(format!(
                "column {column} is NOT NULL, but a row has no value for it"
            ))
            .coded(sql_state::NOT_NULL_VIOLATION)),
        };
        converted.map_err(external)
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let from = arguments.first().unwrap_or(&DataType::Null);
        match &self.kind {
            // Types that do not convert fail with no rows too.
            ConversionKind::Cast(to)
            | ConversionKind::Fit(to, _)
            | ConversionKind::FitLosslessly(to, _)
            | ConversionKind::CastIn(to, _)
            | ConversionKind::FitIn(to, ..) => {
                self.convert(&new_empty_array(from)).map(|_| to.arrow())
            }
            ConversionKind::Comparable(whole, scale) => {
                Ok(convert::comparable_type(*whole, *scale))
            }
            ConversionKind::PartitionText => Ok(DataType::Utf8View),
            ConversionKind::OrderedBytes => Ok(DataType::LargeBinary),
            ConversionKind::OneNan
            | ConversionKind::Canonical
            | ConversionKind::Required(_)
            | ConversionKind::AtMostOneRow
            | ConversionKind::Deferred
            | ConversionKind::AsInSpark(..)
            | ConversionKind::PerRow => Ok(from.clone()),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match datafusion::common::utils::take_function_args(self.name(), call.args)? {
            [ColumnarValue::Array(array)] => self.convert(&array).map(ColumnarValue::Array),
            [ColumnarValue::Scalar(value)] if self.kind == ConversionKind::PerRow => {
                value.to_array_of_size(call.number_rows).map(ColumnarValue::Array)
            }
            [ColumnarValue::Scalar(value)] => self.convert_one(&value).map(ColumnarValue::Scalar),
        }
    }
}
