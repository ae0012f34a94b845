//! Balances long chains of AND or OR, such as programs write for a list of keys.
//!
//! They are parsed as deep as they are long, and DataFusion's time grows with a power of depth.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use tamis_model::{Error, Result};

use super::build::{binary, take};

const LONGEST_UNBALANCED: usize = 16;

pub(super) fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: own @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let own = own.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == own => Some(left),
        _ => None,
    });
    if links.take(LONGEST_UNBALANCED + 1).count() <= LONGEST_UNBALANCED {
        return;
    }

    let (mut rest, mut terms) = (take(expr), Vec::new());
    let first = loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == own => {
                terms.push(*right);
                rest = *left;
            }
            first => break first,
        }
    };
    terms.push(first);
    terms.reverse();
    *expr = joined(terms, &own);
}

/// Spells out `(a, b) IN ((1, 2), (3, 4))`. The lists for `a` and `b` alone are there to prune.
pub(super) fn untuple(expr: &mut Expr) -> Result<()> {
    let Expr::InList { expr: tested, list, negated } = expr else {
        return Ok(());
    };
    let Expr::Tuple(keys) = &**tested else {
        return Ok(());
    };
    let row = |own: &Expr| match own {
        Expr::Tuple(values) if values.len() == keys.len() => Ok(values.clone()),
        other => {
            Err(Error::invalid(format!("{other} must have {} values, as {tested} has", keys.len())))
        }
    };
    let rows = list.iter().map(row).collect::<Result<Vec<_>>>()?;
    let alone = |(at, key): (usize, &Expr)| Expr::InList {
        expr: key.clone().into(),
        list: rows.iter().map(|row| row[at].clone()).collect(),
        negated: false,
    };
    let whole = |row: &Vec<Expr>| {
        let pairs = keys
            .iter()
            .zip(row)
            .map(|(key, value)| binary(key.clone(), BinaryOperator::Eq, value.clone()));
        joined(pairs.collect(), &BinaryOperator::And)
    };
    let any = joined(rows.iter().map(whole).collect(), &BinaryOperator::Or);
    let test =
        joined(keys.iter().enumerate().map(alone).chain([any]).collect(), &BinaryOperator::And);
    *expr =
        if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() } } else { test };
    Ok(())
}

/// There must be at least one term.
fn joined(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = Box::new(joined(terms.split_off(terms.len() / 2), op));
    Expr::BinaryOp { left: Box::new(joined(terms, op)), op: op.clone(), right }
}
