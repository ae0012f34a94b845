//! Gives literals and casts our types.
//!
//! DataFusion's planner makes every integer a BIGINT, and its CAST fails where Hive's gives
//! NULL. It has a hook for operators but none for these, so both are rewritten as an operator
//! whose right side names the type: `1.5BD` becomes `'1.5' LITERAL 'decimal(2,1)'`.

use sqlparser::ast::{
    Expr, GroupByExpr, NamedWindowExpr, OrderByKind, Query, Select, UnaryOperator, Value,
    WindowFrameBound, WindowSpec, WindowType,
};
use tamis_model::{ColumnType, Error, Result, ScalarType};

use super::build::{custom, take, text};

/// The custom operator of `CAST`.
pub const CAST: &str = "AS";
/// The custom operator of a literal, whose text must fit its type.
pub const LITERAL: &str = "LITERAL";

/// Some numbers are syntax, such as the 1 in `ORDER BY 1`. The flag that sqlparser has for an
/// `L` suffix is free by now, and marks those.
fn keep(expr: &mut Expr) {
    if let Expr::Value(value) = expr
        && let Value::Number(digits, kept) = &mut value.value
    {
        *kept = digits.bytes().all(|byte| byte.is_ascii_digit());
    }
}

fn keep_frame(window: &mut WindowSpec) {
    let Some(frame) = &mut window.window_frame else {
        return;
    };
    for bound in [&mut frame.start_bound].into_iter().chain(&mut frame.end_bound) {
        if let WindowFrameBound::Preceding(Some(size)) | WindowFrameBound::Following(Some(size)) =
            bound
        {
            keep(size);
        }
    }
}

pub(super) fn keep_order_positions(query: &mut Query) {
    if let Some(OrderByKind::Expressions(keys)) =
        query.order_by.as_mut().map(|order| &mut order.kind)
    {
        keys.iter_mut().for_each(|key| keep(&mut key.expr));
    }
}

pub(super) fn keep_select_positions(select: &mut Select) {
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        keys.iter_mut().for_each(keep);
    }
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            keep_frame(window);
        }
    }
}

pub(super) fn before_children(expr: &mut Expr) {
    match expr {
        Expr::Interval(interval) => keep(&mut interval.value),
        Expr::Function(function) => {
            if let Some(WindowType::WindowSpec(window)) = &mut function.over {
                keep_frame(window);
            }
        }
        // The sign is part of the literal, or the lowest INT would not be one.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } => {
            if let Expr::Value(value) = &**operand
                && let Value::Number(digits, _) = &value.value
            {
                *expr = Expr::value(Value::Number(format!("-{digits}"), false));
            }
        }
        _ => {}
    }
}

pub(super) fn after_children(expr: &mut Expr) -> Result<()> {
    let (left, operator, to) = match expr {
        Expr::Cast { expr, data_type, .. } => {
            (take(expr), CAST, data_type.to_string().parse::<ColumnType>()?)
        }
        Expr::TypedString(typed) => {
            (Expr::Value(typed.value.clone()), LITERAL, typed.data_type.to_string().parse()?)
        }
        Expr::Value(value) => match &mut value.value {
            Value::Number(_, kept @ true) => {
                *kept = false;
                return Ok(());
            }
            Value::Number(number, false) => {
                let (digits, to) = number_type(number)?;
                (text(digits), LITERAL, to.into())
            }
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    *expr = custom(left, operator, text(&to.to_string()));
    Ok(())
}

/// A number's digits, and the type that its suffix or its size gives it.
fn number_type(number: &str) -> Result<(&str, ScalarType)> {
    let digits = number.trim_end_matches(|c: char| c.is_alphabetic() || c == '_');
    let bad = || {
        Error::invalid(format!(
            "{number} is not a number; put a name in backticks, and text in quotes"
        ))
    };
    digits.parse::<f64>().map_err(|_| bad())?;
    let to = match &number[digits.len()..] {
        "Y" => ScalarType::TinyInt,
        "S" => ScalarType::SmallInt,
        "L" => ScalarType::BigInt,
        "F" => ScalarType::Float,
        "D" => ScalarType::Double,
        "" if digits.parse::<i32>().is_ok() => ScalarType::Int,
        "" if digits.parse::<i64>().is_ok() => ScalarType::BigInt,
        "" if digits.contains(['e', 'E']) => ScalarType::Double,
        "" | "BD" => decimal_type(digits).ok_or_else(|| {
            Error::invalid(format!(
                "{number} has over 38 digits; end it with D to make it a DOUBLE"
            ))
        })?,
        _ => return Err(bad()),
    };
    Ok((digits, to))
}

fn decimal_type(digits: &str) -> Option<ScalarType> {
    let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    let whole = (whole.trim_start_matches(['-', '0']).len() as i64 + exponent).max(0);
    let scale = (fraction.len() as i64 - exponent).max(0);
    (whole + scale <= 38).then(|| ScalarType::Decimal((whole + scale).max(1) as u8, scale as u8))
}
