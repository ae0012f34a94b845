//! Subqueries in expressions. Each becomes a call of a [`Subquery`], whose arguments are the outer
//! values that it reads.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast;
use tamis_functions::{TypedExpr, may_fail};

use super::Binder;
use super::expr::check_widths;
use super::scope::{Relation, Scope};
use crate::error::{EngineError, Result};
use crate::logical::{Attribute, NewColumns, Plan, Subquery, SubqueryKind, exprs};

/// Each parameter of a subquery, and the outer expression that it stands for.
type Arguments = Vec<(Attribute, Expr)>;

impl Binder<'_> {
    pub(super) fn scalar_subquery(&self, query: &ast::Query, scope: &Scope) -> Result<TypedExpr> {
        let (rows, arguments) = self.subquery(query, scope)?;
        self.only_value(rows, arguments, (scope.number, query.to_string()))
    }

    /// The value in the one row and column of `rows`. Subqueries that have one `identity` are equal.
    pub(super) fn only_value(
        &self,
        rows: Relation,
        arguments: Arguments,
        identity: (u64, String),
    ) -> Result<TypedExpr> {
        let [column] = &rows.attributes()[..] else {
            return Err(EngineError::invalid(format!(
                "a subquery used as a value has {} columns; select one",
                rows.columns.len()
            )));
        };
        let kind = SubqueryKind::Scalar(column.clone());

        Ok(TypedExpr {
            expr: Subquery::call(kind, rows.plan, identity, arguments),
            ..column.typed()
        })
    }

    pub(super) fn exists(&self, query: &ast::Query, scope: &Scope) -> Result<TypedExpr> {
        let (rows, arguments) = self.subquery(query, scope)?;
        let kind = SubqueryKind::Any(Vec::new());
        let identity = (scope.number, format!("EXISTS {query}"));
        Ok(TypedExpr::boolean(Subquery::call(kind, rows.plan, identity, arguments)))
    }

    /// `tested op ANY (query)`, as IN is with `=`.
    pub(super) fn any_row(
        &self,
        tested: &ast::Expr,
        op: Operator,
        query: &ast::Query,
        scope: &Scope,
    ) -> Result<TypedExpr> {
        let values = match tested {
            ast::Expr::Tuple(values) if op == Operator::Eq => self.exprs(values, scope)?,
            value => vec![self.expr(value, scope)?],
        };
        let (mut rows, mut arguments) = self.subquery(query, scope)?;
        check_widths(values.len(), rows.columns.len())?;
        let mut comparisons = Vec::new();
        for (value, column) in values.into_iter().zip(rows.attributes()) {
            let mut sides = [value, column.typed()];
            self.coerce_in_as_in_spark(&mut sides)?;
            let [value, candidate] = sides;
            // The value is converted outside, so that a literal is seen as one.
            let compared = tamis_functions::compare(value, op, candidate, self.environment.zone)?;
            let Expr::BinaryExpr(mut compared) = compared.expr else {
                return Err(EngineError::internal("a comparison has no sides"));
            };
            let data_type = exprs::type_of(&compared.right, |read| rows.plan.attribute(read))?;
            let value = TypedExpr::new(*compared.right.clone(), data_type.clone());
            if let Some(extreme) = extreme_for(op, &data_type) {
                (rows.plan, *compared.right) = extreme_and_null(rows.plan, value, extreme);
            }
            let parameter = Attribute::new("tested", data_type);
            let value = std::mem::replace(&mut *compared.left, parameter.expr());
            arguments.push((parameter, value));
            comparisons.push(Expr::BinaryExpr(compared));
        }
        let kind = SubqueryKind::Any(comparisons);
        let identity = (scope.number, format!("{op} ANY {query}"));
        Ok(TypedExpr::boolean(Subquery::call(kind, rows.plan, identity, arguments)))
    }

    fn subquery(&self, query: &ast::Query, scope: &Scope) -> Result<(Relation, Arguments)> {
        self.statement.budget.add_relation()?;
        let mut rows = self.query(query, scope.around_subquery())?;
        let arguments = capture(&mut rows.plan, scope)?;
        Ok((rows, arguments))
    }
}

/// The aggregate whose value decides `x op ANY (...)`, if DataFusion's orders the type as `op` does.
fn extreme_for(op: Operator, data_type: &DataType) -> Option<fn(Expr) -> Expr> {
    match op {
        _ if data_type.is_nested() || data_type.is_floating() => None,
        Operator::Gt | Operator::GtEq => Some(min),
        Operator::Lt | Operator::LtEq => Some(max),
        _ => None,
    }
}

/// At most two rows, which stand for all: one with the extreme value, and one if any is NULL. A join
/// to all would compare every pair.
fn extreme_and_null(rows: Plan, value: TypedExpr, extreme: fn(Expr) -> Expr) -> (Plan, Expr) {
    let mut computed = NewColumns::default();
    let value = computed.add("value", value);
    let mut keys = NewColumns::default();
    let is_null = keys.add("is_null", TypedExpr::boolean(value.expr().is_null()));
    let result = Attribute::new("extreme", value.data_type.clone());
    let calls = vec![(result.clone(), extreme(value.expr()))];
    (keys.over(computed.over(rows)).aggregate(vec![is_null.expr()], calls), result.expr())
}

/// Puts a parameter in the place of each largest part of an expression that reads only outer columns.
/// It is then computed for every outer row, so a part that may fail stays inside.
fn capture(plan: &mut Plan, scope: &Scope) -> Result<Arguments> {
    let defined = plan.nodes().flat_map(|node| &node.defines);
    let defined: HashSet<Column> = defined.map(|column| column.column.clone()).collect();
    let is_outer = |part: &Expr| {
        let is_inner =
            |node: &Expr| node.try_as_col().is_some_and(|column| defined.contains(column));
        let can_move = || exprs::is_pure(part) && !exprs::any(part, may_fail);
        !exprs::any(part, is_inner)
            && part.any_column_refs()
            && (matches!(part, Expr::AggregateFunction(_)) || can_move())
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
