//! Subqueries in expressions. Each becomes a call of a [`Subquery`], whose arguments are the outer
//! values that it reads.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast;
use tamis_functions::{TypedExpr, may_fail};

use super::Binder;
use super::expr::check_widths;
use super::scope::{Relation, Scope};
use crate::error::{Failure, Outcome};
use crate::plan::logical::{Attribute, Plan, Subquery, SubqueryKind, exprs};

/// Each parameter of a subquery, and the outer expression that it stands for.
type Arguments = Vec<(Attribute, Expr)>;

impl Binder<'_> {
    pub(super) fn scalar_subquery(&self, query: &ast::Query, scope: &Scope) -> Outcome<TypedExpr> {
        let (rows, arguments) = self.subquery(query, scope)?;
        let [column] = &rows.attributes()[..] else {
            return Err(Failure::invalid(format!(
                "a subquery used as a value has {} columns; select one",
                rows.columns.len()
            )));
        };
        let (kind, identity) =
            (SubqueryKind::Scalar(column.clone()), (scope.number, query.to_string()));
        Ok(TypedExpr {
            expr: Subquery::call(kind, rows.plan, identity, arguments),
            ..column.typed()
        })
    }

    pub(super) fn exists(&self, query: &ast::Query, scope: &Scope) -> Outcome<TypedExpr> {
        let (rows, arguments) = self.subquery(query, scope)?;
        let (kind, identity) =
            (SubqueryKind::Any(Vec::new()), (scope.number, format!("EXISTS {query}")));
        Ok(TypedExpr::boolean(Subquery::call(kind, rows.plan, identity, arguments)))
    }

    /// `tested op ANY (query)`, as IN is with `=`.
    pub(super) fn any_row(
        &self,
        tested: &ast::Expr,
        op: Operator,
        query: &ast::Query,
        scope: &Scope,
    ) -> Outcome<TypedExpr> {
        let values = match tested {
            ast::Expr::Tuple(values) if op == Operator::Eq => self.exprs(values, scope)?,
            value => vec![self.expr(value, scope)?],
        };
        let (rows, mut arguments) = self.subquery(query, scope)?;
        check_widths(values.len(), rows.columns.len())?;
        let mut comparisons = Vec::new();
        for (value, column) in values.into_iter().zip(rows.attributes()) {
            // The value is converted outside, so that a literal is seen as one.
            let compared =
                tamis_functions::compare(value, op, column.typed(), self.environment.zone)?;
            let Expr::BinaryExpr(mut compared) = compared.expr else {
                return Err(Failure::internal("a comparison has no sides"));
            };
            let data_type = exprs::type_of(&compared.right, |read| rows.plan.attribute(read))?;
            let parameter = Attribute::new("tested", data_type);
            let value = std::mem::replace(&mut *compared.left, parameter.expr());
            arguments.push((parameter, value));
            comparisons.push(Expr::BinaryExpr(compared));
        }
        let (kind, identity) =
            (SubqueryKind::Any(comparisons), (scope.number, format!("{op} ANY {query}")));
        Ok(TypedExpr::boolean(Subquery::call(kind, rows.plan, identity, arguments)))
    }

    fn subquery(&self, query: &ast::Query, scope: &Scope) -> Outcome<(Relation, Arguments)> {
        self.statement.budget.add_relation()?;
        let mut rows = self.query(query, scope.around_subquery())?;
        let arguments = capture(&mut rows.plan, scope)?;
        Ok((rows, arguments))
    }
}

/// Puts a parameter in the place of each largest part of an expression that reads only outer columns.
/// It is then computed for every outer row, so a part that may fail stays inside.
fn capture(plan: &mut Plan, scope: &Scope) -> Outcome<Arguments> {
    let defined = plan.nodes().flat_map(|node| &node.defines);
    let defined: HashSet<Column> = defined.map(|column| column.column.clone()).collect();
    let is_outer = |part: &Expr| {
        let is_inner =
            |node: &Expr| node.try_as_col().is_some_and(|column| defined.contains(column));
        !exprs::any(part, is_inner)
            && part.any_column_refs()
            && exprs::is_pure(part)
            && (matches!(part, Expr::AggregateFunction(_)) || !exprs::any(part, may_fail))
    };
    let mut arguments = Arguments::new();
    let mut parameter_for = |part: &Expr| {
        if !is_outer(part) {
            return Ok(None);
        } else if let Some((known, _)) = arguments.iter().find(|(_, value)| value == part) {
            return Ok(Some(known.expr()));
        }
        let name = part.try_as_col().map_or("outer", |column| &column.name);
        let parameter =
            Attribute::new(name, exprs::type_of(part, |column| scope.attribute(column))?);
        arguments.push((parameter.clone(), part.clone()));
        Ok(Some(parameter.expr()))
    };
    plan.for_each_mut(&mut |node| {
        node.operator.rewrite(|expr| exprs::replace(expr, &mut parameter_for))
    })?;
    Ok(arguments)
}
