//! Balances long chains of AND or OR, such as programs write for a list of keys.
//!
//! They are parsed as deep as they are long, and DataFusion's time grows with a power of depth.

use sqlparser::ast::{BinaryOperator, Expr};

use super::build::take;

const LONGEST_UNBALANCED: usize = 16;

pub(super) fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: chained_op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr
    else {
        return;
    };
    let chained_op = chained_op.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == chained_op => Some(left),
        _ => None,
    });
    if links.take(LONGEST_UNBALANCED + 1).count() <= LONGEST_UNBALANCED {
        return;
    }

    let mut rest = take(expr);
    let mut terms = Vec::new();
    let first = loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == chained_op => {
                terms.push(*right);
                rest = *left;
            }
            first => break first,
        }
    };
    terms.push(first);
    terms.reverse();
    *expr = joined(terms, &chained_op);
}

/// There must be at least one term.
fn joined(mut terms: Vec<Expr>, op: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = Box::new(joined(terms.split_off(terms.len() / 2), op));
    Expr::BinaryOp { left: Box::new(joined(terms, op)), op: op.clone(), right }
}
