//! Hands every call of a function to the planner of Tamis.
//!
//! DataFusion has no hook for calls, and passes over clauses that a function has no use for. So
//! `f(x)` becomes `f(x) CALLED 'f clauses'`, whose planner sees the arguments' types and what was
//! written with them. Functions that have a syntax of their own become plain calls first.

use sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, TrimWhereField, UnaryOperator, Value,
};
use tamis_model::{Error, Result};

use super::build::{binary, call, custom, take, text};
use super::literals::CAST;

/// The custom operator after a call. Its right side is the function's name, and then `window` if
/// the call has OVER, or `aggregate` if it has another clause that a plain function cannot take.
pub const CALLED: &str = "CALLED";

pub(super) fn before_children(expr: &mut Expr) -> Result<()> {
    let optional = |expr: &mut Option<Box<Expr>>| expr.take().map(|own| *own);
    *expr = match expr {
        Expr::RLike { negated, expr, pattern, .. } => {
            let test = call("regexp_like", [take(expr), take(pattern)]);
            if *negated {
                Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) }
            } else {
                test
            }
        }
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            // A long chain is one call, and not as deep as it is long.
            let (mut parts, mut rest) = (vec![take(right)], take(left));
            while let Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } = &mut rest {
                parts.push(take(right));
                rest = take(left);
            }
            call("concat", [rest].into_iter().chain(parts.into_iter().rev()))
        }
        Expr::UnaryOp { op: op @ UnaryOperator::BangNot, .. } => {
            *op = UnaryOperator::Not;
            return Ok(());
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr }
            if !matches!(**expr, Expr::Value(_) | Expr::Interval(_)) =>
        {
            call("negative", [take(expr)])
        }
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => binary(
            take(expr),
            BinaryOperator::BitwiseXor,
            Expr::value(Value::Number("-1Y".into(), false)),
        ),
        // DataFusion refuses a call of `map` with no arguments before we see it.
        Expr::Function(function)
            if function.name.to_string().eq_ignore_ascii_case("map")
                && function.args.to_string() == "()" =>
        {
            call("map", [Expr::value(Value::Null)])
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = optional(substring_from).unwrap_or_else(|| text("1"));
            call("substr", [take(expr), start].into_iter().chain(optional(substring_for)))
        }
        Expr::Position { expr, r#in } => call("instr", [take(r#in), take(expr)]),
        Expr::Extract { field, expr, .. } => match field.to_string().to_lowercase().as_str() {
            "week" => call("weekofyear", [take(expr)]),
            name @ ("year" | "quarter" | "month" | "day" | "dayofweek" | "hour" | "minute"
            | "second") => call(name, [take(expr)]),
            _ => return Err(Error::unsupported(format!("EXTRACT of {field} is not supported"))),
        },
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                _ => "trim",
            };
            let what =
                optional(trim_what).into_iter().chain(trim_characters.take().into_iter().flatten());
            call(name, [take(expr)].into_iter().chain(what))
        }
        Expr::Floor { expr, field } => call("floor", [whole(expr, field)?]),
        Expr::Ceil { expr, field } => call("ceil", [whole(expr, field)?]),
        Expr::Function(function) => return order_inside(function),
        _ => return Ok(()),
    };
    Ok(())
}

fn whole(number: &mut Expr, kind: &CeilFloorKind) -> Result<Expr> {
    match kind {
        CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => Ok(take(number)),
        _ => Err(Error::unsupported("floor and ceil take one number; see trunc and round")),
    }
}

/// `f(x) WITHIN GROUP (ORDER BY y)` is `f(x ORDER BY y)`.
fn order_inside(function: &mut Function) -> Result<()> {
    let name = function.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(());
    };
    if !function.within_group.is_empty() {
        list.clauses
            .push(FunctionArgumentClause::OrderBy(std::mem::take(&mut function.within_group)));
    }
    let is_plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(_)) => true,
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => name == "count" && list.args.len() == 1,
        _ => false,
    };
    match list.args.iter().find(|argument| !is_plain(argument)) {
        Some(other) => {
            Err(Error::unsupported(format!("{other} is not supported as an argument of {name}"))
                .about(&name))
        }
        None => Ok(()),
    }
}

pub(super) fn after_children(expr: &mut Expr) {
    let written = match expr {
        Expr::Function(function) => {
            let has_clause = match &function.args {
                FunctionArguments::List(list) => {
                    list.duplicate_treatment.is_some() || !list.clauses.is_empty()
                }
                _ => false,
            };
            let aggregates =
                has_clause || function.filter.is_some() || function.null_treatment.is_some();
            let name = function.name.to_string().replace('`', "").to_lowercase();
            match function.over {
                Some(_) => name + " window",
                None if aggregates => name + " aggregate",
                None => name,
            }
        }
        Expr::Case { .. } => "case".into(),
        // Anything can be matched as its text.
        Expr::Like { expr, .. } | Expr::ILike { expr, .. } => {
            **expr = custom(take(expr), CAST, text("string"));
            return;
        }
        _ => return,
    };
    *expr = custom(take(expr), CALLED, text(&written));
}
