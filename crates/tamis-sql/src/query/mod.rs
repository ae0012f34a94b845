//! Rewrites a query's tree so that DataFusion's planner gives it our meaning.

mod chains;
mod clauses;
mod files;
mod hints;
mod literals;
mod members;

use std::collections::HashSet;
use std::ops::ControlFlow;

use sqlparser::ast::{self, Expr, Ident, Select, SelectItem, TableFactor, VisitMut, VisitorMut};
use tamis_model::{Error, Result};

pub use self::files::FileReference;
pub use self::hints::{Hint, HintedRelation, is_marker};
pub use self::literals::{CAST, LITERAL};
pub use self::members::MEMBER;

#[derive(Debug)]
pub struct Query {
    pub tree: Box<ast::Query>,
    pub hints: Vec<Hint>,
    /// The files that it reads in place.
    pub files: Vec<FileReference>,
    /// What the user should hear: hints that were not understood.
    pub notices: Vec<String>,
}

pub(crate) fn prepare(mut tree: Box<ast::Query>) -> Result<Query> {
    let mut rewriter = Rewriter::default();
    tree.visit(&mut rewriter).break_value().map_or(Ok(()), Err)?;
    let (hints, notices) = rewriter.hints.finish();
    Ok(Query { tree, hints, files: rewriter.files, notices })
}

/// For an expression outside any query.
pub(crate) fn prepare_constant(mut expr: Expr) -> Result<Expr> {
    expr.visit(&mut Rewriter::default()).break_value().map_or(Ok(expr), Err)
}

#[derive(Default)]
struct Rewriter {
    hints: hints::Resolver,
    files: Vec<FileReference>,
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        literals::keep_order_positions(query);
        flow(clauses::check_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        literals::keep_select_positions(select);
        name_columns(select);
        flow(clauses::check_select(select))?;
        flow(self.hints.enter(select))
    }

    fn post_visit_select(&mut self, _: &mut Select) -> ControlFlow<Error> {
        self.hints.leave();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(clauses::check_table(table))?;
        flow(files::extract(table, &mut self.files))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(members::rewrite(expr))?;
        chains::balance(expr);
        literals::before_children(expr);
        flow(clauses::check_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(literals::after_children(expr))
    }
}

/// A column with no name is `_c0`, `_c1` and so on. So is one that repeats an earlier column,
/// which DataFusion would refuse.
fn name_columns(select: &mut Select) {
    let mut seen = HashSet::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        if !is_column || !seen.insert(expr.to_string().to_lowercase()) {
            *item = SelectItem::ExprWithAlias {
                expr: std::mem::replace(expr, Expr::value(ast::Value::Null)),
                alias: Ident::new(format!("_c{position}")),
            };
        }
    }
}

fn alias(name: &str) -> ast::TableAlias {
    ast::TableAlias {
        explicit: true,
        name: Ident::with_quote('`', name),
        columns: Vec::new(),
        at: None,
    }
}
