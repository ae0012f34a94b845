//! Subscripts.
//!
//! DataFusion counts an array's items from 1, and Hive from 0. So `a[0].x` is rewritten with an
//! operator of our own, as `a MEMBER 0 MEMBER 'x'`.

use sqlparser::ast::{AccessExpr, Expr, Subscript};
use tamis_model::{Error, Result};

use super::build::{custom, take, text};

/// The custom operator that takes an item, a value or a member.
pub const MEMBER: &str = "MEMBER";

pub(super) fn rewrite(expr: &mut Expr) -> Result<()> {
    if let Expr::CompoundFieldAccess { root, access_chain } = expr {
        *expr = std::mem::take(access_chain).into_iter().try_fold(take(root), step)?;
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
        (from, AccessExpr::Dot(Expr::Identifier(name))) => (from, text(&name.value)),
        (from, AccessExpr::Subscript(Subscript::Index { index })) => (from, index),
        (_, other) => return Err(Error::unsupported(format!("{other} is not supported"))),
    };
    Ok(custom(from, MEMBER, key))
}
