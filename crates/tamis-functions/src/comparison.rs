//! Brings the sides of a comparison to one type.
//!
//! | Sides | Compared as |
//! |---|---|
//! | integers and decimals | numbers, exactly, in up to 76 digits |
//! | text, and an integer or decimal | numbers, exactly; text that is no number is NULL |
//! | a float, and text or another number | DOUBLE |
//! | a date or timestamp, and text or the other | TIMESTAMP; text that is no time is NULL |
//! | text, and a boolean or bytes | the other type |
//! | CHAR, and a string literal | text, without the literal's trailing spaces |

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, binary_expr, expr_fn, lit};
use tamis_model::{ColumnType, Error, ScalarType, convert, type_name};

use crate::common_type::CommonType;
use crate::conversion::{canonical, comparable};
use crate::error::external;
use crate::typed::TypedExpr;

pub fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// `left op right`, where `op` is a comparison.
pub fn compare(left: TypedExpr, op: Operator, right: TypedExpr, zone: Tz) -> Result<TypedExpr> {
    let mut sides = align(vec![left, right], zone)?.into_iter().map(|side| side.expr);
    let left = sides.next().unwrap_or_default();
    let right = sides.next().unwrap_or_default();
    Ok(TypedExpr::boolean(binary_expr(left, op, right)))
}

/// `value IN (items)`. Text meets text as text, even in a list that also has numbers, and then
/// `value` is written twice.
pub(crate) fn is_among(value: TypedExpr, items: Vec<TypedExpr>, zone: Tz) -> Result<Expr> {
    if has_mixed_items(&value, &items) {
        let (texts, others) = items.into_iter().partition(|item| item.data_type.is_string());
        return Ok(is_among(value.clone(), texts, zone)?.or(is_among(value, others, zone)?));
    }
    let sides = align([value].into_iter().chain(items).collect(), zone)?;
    // A list is searched by its items' bits, which tell -0.0 from 0.0.
    let searched = |side: TypedExpr| match &side.expr {
        _ if !side.data_type.is_floating() => Ok(side.expr),
        Expr::Literal(float, _) => {
            ScalarValue::try_from_array(&convert::canonical(&float.to_array()?), 0).map(lit)
        }
        _ => Ok(canonical().call(vec![side.expr])),
    };
    let mut items = sides.into_iter().map(searched).collect::<Result<Vec<_>>>()?;
    Ok(items.remove(0).in_list(items, false))
}

pub(crate) fn has_mixed_items(value: &TypedExpr, items: &[TypedExpr]) -> bool {
    let is_other = |item: &TypedExpr| !item.data_type.is_string() && !item.data_type.is_null();
    !is_other(value)
        && items.iter().any(|item| item.data_type.is_string())
        && items.iter().any(is_other)
}

/// A CHAR has lost its trailing spaces, so the literals that it is compared with lose theirs.
pub(crate) fn trim_for_char(sides: &mut [TypedExpr]) {
    let is_char =
        |side: &TypedExpr| matches!(side.declared, Some(ColumnType::Scalar(ScalarType::Char(_))));
    if sides.iter().any(is_char) {
        for side in sides {
            if let Some(text) = text_literal(side) {
                *side = TypedExpr::literal(text.trim_end_matches(' '));
            }
        }
    }
}

fn text_literal(side: &TypedExpr) -> Option<&str> {
    side.expr.as_literal().and_then(ScalarValue::try_as_str).flatten()
}

/// How the sides of one comparison are converted.
enum ComparedAs {
    /// As CAST does.
    Cast(ColumnType),
    /// As an INSERT does, so that a value which does not fit is an error.
    Fit(ColumnType),
    /// By Arrow's own cast, which loses nothing here.
    Widened(DataType),
    /// Text as a number that compares exactly with numbers of so many digits.
    TextAsNumber { whole: u8, scale: u8 },
}

fn align(mut sides: Vec<TypedExpr>, zone: Tz) -> Result<Vec<TypedExpr>> {
    trim_for_char(&mut sides);
    intervals_as_durations(&mut sides);
    let compared_as = choose_type(&sides)?;
    let widen = |side: TypedExpr, to: DataType| {
        let expr = match side.expr {
            expr if side.data_type == to => expr,
            Expr::Literal(value, _) => lit(value.cast_to(&to)?),
            expr => expr_fn::cast(expr, to.clone()),
        };
        Ok(TypedExpr::new(expr, to))
    };
    let convert = |side: TypedExpr| match compared_as {
        ComparedAs::Cast(ref to) | ComparedAs::Fit(ref to) if side.data_type == to.arrow() => {
            Ok(side)
        }
        ComparedAs::Fit(ref to) => side.fit(to.clone(), "a comparison".into(), zone),
        ComparedAs::Cast(ref to) => side.cast(to.clone(), zone),
        ComparedAs::Widened(ref to) => widen(side, to.clone()),
        ComparedAs::TextAsNumber { whole, scale } => {
            let to = convert::comparable_type(whole, scale);
            if side.data_type.is_string() {
                Ok(TypedExpr::new(comparable(side.expr, whole, scale)?, to))
            } else {
                widen(side, to)
            }
        }
    };
    // Arrow tells -0.0 from 0.0 inside a nested value, and minds the order of a map's keys.
    let comparable_inside = |side: TypedExpr| {
        if side.data_type.is_nested() && convert::needs_canonical(&side.data_type) {
            TypedExpr { expr: canonical().call(vec![side.expr]), ..side }
        } else {
            side
        }
    };
    sides.into_iter().map(|side| convert(side).map(comparable_inside)).collect()
}

fn choose_type(sides: &[TypedExpr]) -> Result<ComparedAs> {
    let typed: Vec<_> = sides.iter().filter(|side| !side.data_type.is_null()).collect();
    let Some(first) = typed.first() else {
        return Ok(ComparedAs::Widened(DataType::Boolean));
    };
    let any = |test: fn(&DataType) -> bool| typed.iter().any(|side| test(&side.data_type));
    let all = |test: fn(&DataType) -> bool| typed.iter().all(|side| test(&side.data_type));
    let all_but_text = |test: fn(&DataType) -> bool| {
        typed.iter().all(|side| side.data_type.is_string() || test(&side.data_type))
    };
    let others_are = |usual: DataType, test: fn(&TypedExpr) -> bool| {
        typed.iter().all(|side| side.data_type == usual || test(side))
    };
    let cast_to = |to: ScalarType| Ok(ComparedAs::Cast(to.into()));
    let refusal = || {
        let other = typed.iter().find(|side| side.data_type != first.data_type).unwrap_or(first);
        let [left, right] = [first, other].map(|side| type_name(&side.data_type));
        external(Error::invalid(format!(
            "{left} cannot be compared with {right}; CAST one of them"
        )))
    };

    if others_are(first.data_type.clone(), |_| false) {
        Ok(ComparedAs::Widened(first.data_type.clone()))
    } else if all(DataType::is_string) {
        Ok(ComparedAs::Widened(DataType::Utf8View))
    } else if any(DataType::is_floating) && all_but_text(DataType::is_numeric) {
        // A FLOAT that was written as 1.1 should equal the literal 1.1.
        let is_short = |side: &TypedExpr| {
            matches!(side.expr.as_literal(), Some(ScalarValue::Decimal128(_, ..=7, _)))
        };
        let is_float = others_are(DataType::Float32, is_short);
        cast_to(if is_float { ScalarType::Float } else { ScalarType::Double })
    } else if all_but_text(DataType::is_numeric) {
        Ok(exact_number_type(&typed))
    } else if all_but_text(|side| matches!(side, DataType::Date32 | DataType::Timestamp(..))) {
        let is_day = |side: &TypedExpr| text_literal(side).is_some_and(is_only_a_date);
        let is_date = others_are(DataType::Date32, is_day);
        cast_to(if is_date { ScalarType::Date } else { ScalarType::Timestamp })
    } else if all_but_text(|side| *side == DataType::Boolean) {
        cast_to(ScalarType::Boolean)
    } else if all_but_text(DataType::is_binary) {
        cast_to(ScalarType::Binary)
    } else if all(DataType::is_nested) {
        let common = CommonType::exact(sides).ok().flatten().ok_or_else(refusal)?.0;
        let mut types = typed.iter().filter_map(|side| side.open_type());
        if types.any(|side| becomes_text(&side, &common)) {
            Err(refusal())
        } else {
            Ok(ComparedAs::Fit(common))
        }
    } else {
        Err(refusal())
    }
}

fn is_only_a_date(text: &str) -> bool {
    !text.trim().contains([':', ' ', 'T'])
}

/// Whether some part that is no text would be compared as text.
fn becomes_text(from: &ColumnType, to: &ColumnType) -> bool {
    match (from, to) {
        (ColumnType::Array(from), ColumnType::Array(to)) => becomes_text(from, to),
        (ColumnType::Map(from_key, from), ColumnType::Map(to_key, to)) => {
            (to_key.is_text() && !from_key.is_text()) || becomes_text(from, to)
        }
        (ColumnType::Struct(from), ColumnType::Struct(to)) => {
            from.iter().zip(to).any(|((_, from), (_, to))| becomes_text(from, to))
        }
        _ => to.is_text() && !from.is_text(),
    }
}

/// The difference of two times is a duration. An interval beside one becomes one, unless it has months.
fn intervals_as_durations(sides: &mut [TypedExpr]) {
    if !sides.iter().any(|side| side.data_type == DataType::Duration(TimeUnit::Microsecond)) {
        return;
    }
    for side in sides {
        if let Some(ScalarValue::IntervalMonthDayNano(Some(span))) = side.expr.as_literal()
            && span.months == 0
        {
            let micros = i64::from(span.days)
                .saturating_mul(86_400_000_000)
                .saturating_add(span.nanoseconds / 1000);
            *side = TypedExpr::literal(ScalarValue::DurationMicrosecond(Some(micros)));
        }
    }
}

/// For integers, decimals and text.
fn exact_number_type(sides: &[&TypedExpr]) -> ComparedAs {
    let digits = sides.iter().filter_map(|side| convert::exact_digits(&side.data_type));
    let (whole, scale) = digits.fold((0, 0), |most, next| (most.0.max(next.0), most.1.max(next.1)));
    if sides.iter().any(|side| side.data_type.is_string()) {
        return ComparedAs::TextAsNumber { whole: whole.min(74 - scale), scale };
    }
    // Where the literals fit a column's own type, its values need no conversion.
    if let Some(column) = sides.iter().find(|side| side.expr.as_literal().is_none()) {
        let fits = |side: &&TypedExpr| {
            let values = side.expr.as_literal().and_then(|value| value.to_array().ok());
            let converted =
                values.and_then(|values| convert::exactly(&values, &column.data_type).ok());
            side.data_type == column.data_type
                || converted.is_some_and(|(_, is_exact)| is_exact.value(0))
        };
        if sides.iter().all(fits) {
            return ComparedAs::Widened(column.data_type.clone());
        }
    }
    let types = sides.iter().map(|side| &side.data_type);
    ComparedAs::Widened(match types.clone().max_by_key(|number| number.primitive_width()) {
        Some(widest) if types.clone().all(DataType::is_integer) => widest.clone(),
        _ if whole + scale <= 38 => DataType::Decimal128((whole + scale).max(1), scale as i8),
        _ => DataType::Decimal256((whole + scale).min(76), scale as i8),
    })
}
