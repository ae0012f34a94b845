//! Subscripts, and the constructor of maps.
//!
//! DataFusion counts an array's items from 1, and Hive from 0. So `a[0].x` is rewritten with an
//! operator of our own, as `a MEMBER 0 MEMBER 'x'`.

use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, ObjectName, Subscript, Value,
};
use tamis_model::{Error, Result};

/// The custom operator that takes an item, a value or a member.
pub const MEMBER: &str = "MEMBER";

pub(super) fn rewrite(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::CompoundFieldAccess { root, access_chain } => {
            let root = std::mem::replace(&mut **root, Expr::value(Value::Null));
            *expr = std::mem::take(access_chain).into_iter().try_fold(root, step)?;
        }
        Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("map") => map(call)?,
        _ => {}
    }
    Ok(())
}

fn step(from: Expr, access: AccessExpr) -> Result<Expr> {
    let (from, key) = match (from, access) {
        // Up to the first subscript, the names may be a table's and a column's.
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
            return Ok(Expr::CompoundIdentifier(vec![first, next]));
        }
        (Expr::CompoundIdentifier(mut names), AccessExpr::Dot(Expr::Identifier(next))) => {
            names.push(next);
            return Ok(Expr::CompoundIdentifier(names));
        }
        (from, AccessExpr::Dot(Expr::Identifier(name))) => {
            (from, Expr::value(Value::SingleQuotedString(name.value)))
        }
        (from, AccessExpr::Subscript(Subscript::Index { index })) => (from, index),
        (_, other) => return Err(Error::unsupported(format!("{other} is not supported"))),
    };
    let op = BinaryOperator::Custom(MEMBER.into());
    Ok(Expr::BinaryOp { left: Box::new(from), op, right: Box::new(key) })
}

/// `map(k1, v1, k2, v2)` is `map_from_arrays(array(k1, k2), array(v1, v2))`.
fn map(call: &mut Function) -> Result<()> {
    let with = |name: &str, call: &Function, args: Vec<FunctionArg>| {
        let mut call = Function { name: ObjectName::from(vec![Ident::new(name)]), ..call.clone() };
        if let FunctionArguments::List(list) = &mut call.args {
            list.args = args;
        }
        call
    };
    let both = match &mut call.args {
        FunctionArguments::List(list) if list.args.len() % 2 == 0 => std::mem::take(&mut list.args),
        _ => return Err(Error::invalid("map takes a value after each key")),
    };
    let arrays = [0, 1].map(|first| {
        let array = with("array", call, both.iter().skip(first).step_by(2).cloned().collect());
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(array)))
    });
    *call = with("map_from_arrays", call, arrays.into());
    Ok(())
}
