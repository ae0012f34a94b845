//! Joins a subquery's result to the rows that it is evaluated for.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator as Op, lit, when};
use tamis_functions::{TypedExpr, at_most_one_row};

use super::lift::{Lifted, Lifter, grouped};
use super::repeat::second_reader;
use crate::error::DataFusionResult;
use crate::logical::{Attribute, Join, NewColumns, Operator, Plan, Subquery, SubqueryKind, exprs};
use crate::optimize::{prune_columns, simplify};

/// The input of an operator that has subqueries. It gains a column for each.
pub(super) struct OuterRows {
    pub plan: Plan,
    /// The calls that have been joined already, and their values.
    joined: HashMap<Expr, Expr>,
}

/// A call's own copy of its subquery, with the outer columns in the place of the parameters.
struct Instance {
    plan: Plan,
    kind: SubqueryKind,
}

impl OuterRows {
    pub fn new(plan: Plan) -> Self {
        Self { plan, joined: HashMap::new() }
    }

    fn change(&mut self, change: impl FnOnce(Plan) -> Plan) {
        self.plan = change(std::mem::replace(&mut self.plan, Plan::one_row()));
    }

    /// `expr` with no subquery in it, over the columns that this adds.
    pub fn extract(&mut self, expr: Expr) -> DataFusionResult<Expr> {
        let extracted = expr.transform_up(|part| {
            let Some((subquery, arguments)) = Subquery::of(&part) else {
                return Ok(Transformed::no(part));
            };
            if let Some(value) = self.joined.get(&part).filter(|_| !part.is_volatile()) {
                return Ok(Transformed::yes(value.clone()));
            }
            let Instance { plan, kind } = self.instance(subquery, arguments)?;
            let value = match kind {
                SubqueryKind::Scalar(column) => self.scalar(plan, column.expr())?,
                SubqueryKind::Any(comparisons) => {
                    let lifted = self.lift(plan)?;
                    self.any(lifted, comparisons)?
                }
            };
            self.joined.insert(part, value.clone());
            Ok(Transformed::yes(value))
        });
        extracted.data()
    }

    /// Keeps the rows of which `predicate` is true.
    pub fn filter(&mut self, predicate: Expr) -> DataFusionResult<()> {
        let (test, is_negated) = match &predicate {
            Expr::Not(test) => (&**test, true),
            test => (test, false),
        };
        let quantified = Subquery::of(test)
            .filter(|(subquery, _)| matches!(subquery.kind, SubqueryKind::Any(_)));
        let Some((subquery, arguments)) = quantified else {
            let predicate = self.extract(predicate)?;
            self.change(|plan| plan.filter(vec![predicate]));
            return Ok(());
        };
        let arguments = arguments.iter().map(|argument| self.extract(argument.clone()));
        let arguments = arguments.collect::<DataFusionResult<Vec<_>>>()?;
        let Instance { plan, kind } = self.instance(subquery, &arguments)?;
        let comparisons = kind.into_comparisons();
        let lifted = self.lift(plan)?;
        if !is_negated {
            self.join(lifted.matching(comparisons), JoinType::LeftSemi, Vec::new());
        } else if !comparisons.iter().any(may_be_null) {
            self.join(lifted.matching(comparisons), JoinType::LeftAnti, Vec::new());
        } else if self.is_plain_not_in(&lifted, &comparisons) {
            let join = Join { is_null_aware: true, ..Join::new(JoinType::LeftAnti, comparisons) };
            self.change(|plan| {
                Plan::new(Operator::Join(join), vec![plan, lifted.plan], Vec::new())
            });
        } else {
            let is_any = self.any(lifted, comparisons)?;
            self.change(|plan| plan.filter(vec![!is_any]));
        }
        Ok(())
    }

    /// DataFusion's join for NOT IN takes one key, and is wrong with any other condition.
    fn is_plain_not_in(&self, lifted: &Lifted, comparisons: &[Expr]) -> bool {
        let sides = [&self.plan.column_set(), &lifted.plan.column_set()];
        lifted.conditions.is_empty()
            && matches!(comparisons, [only] if exprs::join_key(only, sides).is_some())
    }

    fn instance(&mut self, subquery: &Subquery, arguments: &[Expr]) -> DataFusionResult<Instance> {
        let mut computed = NewColumns::default();
        let mut values = Vec::new();
        for (parameter, argument) in subquery.parameters.iter().zip(arguments) {
            values.push(match argument {
                Expr::Literal(..) | Expr::Column(_) if !parameter.data_type.is_null() => {
                    argument.clone()
                }
                _ if parameter.data_type.is_null() => lit(ScalarValue::Null),
                _ => computed
                    .add(
                        parameter.name(),
                        TypedExpr::new(argument.clone(), parameter.data_type.clone()),
                    )
                    .expr(),
            });
        }
        self.change(|plan| computed.over(plan));

        let (mut plan, copies) = subquery.plan.copy()?;
        let bind = |expr| exprs::substitute(expr, &subquery.parameters, &values);
        plan.for_each_mut(&mut |node| node.operator.rewrite(bind))?;
        let kind = match &subquery.kind {
            SubqueryKind::Scalar(column) => {
                SubqueryKind::Scalar(copies.get(&column.column).unwrap_or(column).clone())
            }
            SubqueryKind::Any(comparisons) => {
                let copy = |comparison: &Expr| bind(exprs::rename(comparison.clone(), &copies)?);
                SubqueryKind::Any(comparisons.iter().map(copy).collect::<DataFusionResult<_>>()?)
            }
        };
        // An outer column that only an unread expression has, or that is in every branch of an OR,
        // would make the subquery seem harder than it is.
        plan.columns.retain(|column| exprs::is_read_by(&kind, column));
        Ok(Instance { plan: prune_columns::rewrite(simplify::rewrite(plan)?)?, kind })
    }

    fn lift(&mut self, plan: Plan) -> DataFusionResult<Lifted> {
        Lifter::new(&mut self.plan, &plan).lift(plan)
    }

    fn join(&mut self, mut inner: Lifted, kind: JoinType, defines: Vec<Attribute>) {
        if inner.conditions.is_empty() && kind != JoinType::Inner {
            inner.plan = inner.plan.below(Operator::Limit { skip: 0, fetch: Some(1) });
        }
        let join = Operator::Join(Join::new(kind, inner.conditions));
        self.change(|plan| Plan::new(join, vec![plan, inner.plan], defines));
    }

    /// Whether the outer row has any row of `inner`.
    fn mark(&mut self, inner: Lifted) -> Expr {
        let mark = Attribute::new("mark", DataType::Boolean);
        self.join(inner, JoinType::LeftMark, vec![mark.clone()]);
        mark.expr()
    }

    /// Adds aggregates of each outer row's rows of `inner`, which may be none.
    fn aggregate(&mut self, inner: Lifted, calls: Vec<(Attribute, Expr)>) -> DataFusionResult<()> {
        let inner = Lifter::for_conditions(&mut self.plan, &inner).by_equalities(inner)?;
        let (groups, results) = grouped(inner, calls)?;
        let kind = if groups.conditions.is_empty() { JoinType::Inner } else { JoinType::Left };
        self.join(groups, kind, Vec::new());
        self.change(|plan| results.over(plan));
        Ok(())
    }

    /// See [`SubqueryKind::Any`].
    fn any(&mut self, mut inner: Lifted, comparisons: Vec<Expr>) -> DataFusionResult<Expr> {
        if !comparisons.iter().any(may_be_null) {
            return Ok(self.mark(inner.matching(comparisons)));
        }
        let mut again = || {
            let (plan, copies) = second_reader(&mut inner.plan)?;
            let copy = |exprs: &[Expr]| {
                exprs
                    .iter()
                    .map(|expr| exprs::rename(expr.clone(), &copies))
                    .collect::<DataFusionResult<Vec<_>>>()
            };
            DataFusionResult::Ok((
                Lifted { plan, conditions: copy(&inner.conditions)? },
                copy(&comparisons)?,
            ))
        };
        let (rows, copied) = again()?;
        let is_unknown = if comparisons.len() == 1 {
            self.compares_with_null(rows, &copied)?
        } else {
            let (rows_again, copied_again) = again()?;
            self.matches_row_with_null(rows, &copied)
                .or(self.matches_despite_null(rows_again, &copied_again))
        };
        let is_true = self.mark(inner.matching(comparisons));
        when(is_true, lit(true))
            .when(is_unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    /// Whether a single comparison is NULL for some row of the subquery. Two counts decide it,
    /// however many rows there are.
    fn compares_with_null(&mut self, inner: Lifted, comparison: &[Expr]) -> DataFusionResult<Expr> {
        let [rows, values] = ["rows", "values"].map(|name| Attribute::new(name, DataType::Int64));
        let present = when(!has_null(comparison, |sides| &sides.right), lit(1i64)).end()?;
        self.aggregate(
            inner,
            vec![(rows.clone(), count(lit(1i64))), (values.clone(), count(present))],
        )?;
        let tests_null = has_null(comparison, |sides| &sides.left).and(rows.expr().gt(lit(0i64)));
        Ok(tests_null.or(values.expr().lt(rows.expr())))
    }

    /// For a tuple IN: whether some row has a NULL, and equals the tuple wherever neither has one.
    fn matches_row_with_null(&mut self, mut inner: Lifted, comparisons: &[Expr]) -> Expr {
        inner.plan = inner.plan.filter(vec![has_null(comparisons, |sides| &sides.right)]);
        self.mark(inner.matching(none_false(comparisons)))
    }

    /// Of a tuple: whether it has a NULL, and some row differs from it in no other place. Having a
    /// NULL is made a key, so that the other tuples are compared with no row.
    fn matches_despite_null(&mut self, mut inner: Lifted, comparisons: &[Expr]) -> Expr {
        let mut computed = NewColumns::default();
        let always = computed.add("always", TypedExpr::literal(true));
        inner.plan = computed.over(inner.plan);
        inner.conditions.push(has_null(comparisons, |sides| &sides.left).eq(always.expr()));
        self.mark(inner.matching(none_false(comparisons)))
    }

    /// The value of `column` in the subquery's only row.
    fn scalar(&mut self, mut plan: Plan, column: Expr) -> DataFusionResult<Expr> {
        if !is_one_group(&plan) {
            let data_type = exprs::type_of(&column, |read| plan.attribute(read))?;
            let rows = Attribute::new("rows", DataType::Int64);
            let first = Attribute::new("first", data_type);
            let calls = vec![
                (rows.clone(), count(lit(1i64))),
                (first.clone(), first_value_udaf().call(vec![column])),
            ];
            let inner = self.lift(plan)?;
            self.aggregate(inner, calls)?;
            // The check is part of the value, so a row that does not need the value does not fail.
            return when(at_most_one_row(rows.expr()).eq(lit(1i64)), first.expr()).end();
        }
        // The projections above the aggregate run after the join, so that they also apply to an
        // empty group.
        let mut projections = Vec::new();
        let mut having = Vec::new();
        let calls = loop {
            match plan.operator {
                Operator::Aggregate { calls, .. } => {
                    break plan.defines.into_iter().zip(calls).collect::<Vec<_>>();
                }
                Operator::Compute(values) => projections.push((values, plan.defines)),
                Operator::Filter(predicates) => having.extend(predicates),
                _ => {}
            }
            plan = plan.inputs.remove(0);
        };
        let whole = plan.inputs.remove(0).aggregate(Vec::new(), calls);
        let (inner, calls) = Lifter::new(&mut self.plan, &whole).lift_aggregated(whole)?;
        self.aggregate(inner, calls)?;
        for (values, defines) in projections.into_iter().rev() {
            self.change(|plan| Plan::new(Operator::Compute(values), vec![plan], defines));
        }
        if having.is_empty() {
            Ok(column)
        } else {
            when(exprs::combine(having, Op::And), column).end()
        }
    }
}

/// Whether the plan is an aggregate with no keys, and then only what works on one row. A projection
/// above HAVING is left out: it must not be computed for a group that HAVING drops.
fn is_one_group(plan: &Plan) -> bool {
    match &plan.operator {
        Operator::Aggregate { keys, .. } => keys.is_empty(),
        Operator::Compute(_) if matches!(plan.inputs[0].operator, Operator::Filter(_)) => false,
        Operator::Compute(_) | Operator::Filter(_) | Operator::Alias(_) | Operator::Sort(_) => {
            is_one_group(&plan.inputs[0])
        }
        _ => false,
    }
}

fn may_be_null(comparison: &Expr) -> bool {
    !matches!(
        comparison,
        Expr::BinaryExpr(BinaryExpr { op: Op::IsNotDistinctFrom | Op::IsDistinctFrom, .. })
    )
}

/// Whether one side of any of the comparisons is NULL. The tested values are on the left.
fn has_null(comparisons: &[Expr], side: fn(&BinaryExpr) -> &Expr) -> Expr {
    let tests = comparisons.iter().filter_map(|comparison| match comparison {
        Expr::BinaryExpr(sides) => Some(side(sides).clone().is_null()),
        _ => None,
    });
    exprs::combine(tests.collect(), Op::Or)
}

fn none_false(comparisons: &[Expr]) -> Vec<Expr> {
    comparisons.iter().cloned().map(Expr::is_not_false).collect()
}
