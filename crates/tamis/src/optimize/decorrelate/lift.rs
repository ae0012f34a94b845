//! Takes the outer columns out of a correlated subquery's plan.
//!
//! A predicate that reads an outer column is lifted above each operator in turn, until it can be a
//! join's condition. In `SELECT max(v) FROM r WHERE r.k = o.k`, `r.k` becomes a key of the
//! aggregate, and `r.k = o.k` rises past it. Windows and LIMIT are partitioned by it likewise.
//!
//! That needs an equality. Where there is none, or where the operator itself reads an outer column,
//! the rows are first joined to the **domain**: the distinct outer values. Then the domain's
//! columns stand for the outer ones, and their equality with those is all that is left to lift.
//! The method is Neumann and Kemper's, in "Unnesting Arbitrary Queries" (2015).

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, internal_err};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, Operator as Op, SortExpr, binary_expr, lit};
use tamis_functions::{TypedExpr, coalesce};
use tamis_model::convert::holds;

use super::repeat::second_reader;
use super::{unsupported, values_as_union};
use crate::error::DataFusionResult;
use crate::logical::{Attribute, GroupingSets, Join, NewColumns, Operator, Plan, exprs};

/// A decorrelated subquery: a plan that reads no outer column, and the conditions on which its rows
/// join to an outer row.
pub(super) struct Lifted {
    pub plan: Plan,
    pub conditions: Vec<Expr>,
}

impl Lifted {
    pub fn matching(mut self, conditions: Vec<Expr>) -> Self {
        self.conditions.extend(conditions);
        self
    }

    fn map(self, change: impl FnOnce(Plan) -> Plan) -> Self {
        Self { plan: change(self.plan), ..self }
    }
}

/// As [`Lifted`], where each outer row gets all or none of the rows that agree in `keys`.
pub(super) struct Partitioned {
    rows: Lifted,
    keys: Vec<Expr>,
}

/// A subquery's rows, each with a copy of the correlated values that it belongs to.
struct Tagged {
    plan: Plan,
    /// A column for each of [`Lifter::correlated`].
    tags: Vec<Attribute>,
}

/// Decorrelates one subquery, by lifting its correlated predicates up through its operators.
pub(super) struct Lifter<'a> {
    outer: &'a mut Plan,
    /// The outer columns that the subquery reads.
    correlated: Vec<Attribute>,
}

fn is_same(left: &Attribute, right: &Attribute) -> Expr {
    binary_expr(left.expr(), Op::IsNotDistinctFrom, right.expr())
}

impl<'a> Lifter<'a> {
    pub fn new(outer: &'a mut Plan, subquery: &Plan) -> Self {
        Self::config(outer, subquery.nodes().flat_map(|node| node.operator.expressions()))
    }

    /// For a plan that has been lifted already.
    pub fn for_conditions(outer: &'a mut Plan, lifted: &Lifted) -> Self {
        Self::config(outer, lifted.conditions.iter())
    }

    fn config<'e>(outer: &'a mut Plan, exprs: impl Iterator<Item = &'e Expr>) -> Self {
        let read: HashSet<&Column> = exprs.flat_map(Expr::column_refs).collect();
        let correlated = outer.columns.iter().filter(|column| read.contains(&column.column));
        Self { correlated: correlated.cloned().collect(), outer }
    }

    fn is_correlated(&self, expr: &Expr) -> bool {
        exprs::reads_any(expr, &self.correlated)
    }

    fn reads_outer(&self, operator: &Operator) -> bool {
        operator.expressions().into_iter().any(|expr| self.is_correlated(expr))
    }

    fn depends(&self, plan: &Plan) -> bool {
        plan.nodes().any(|node| self.reads_outer(&node.operator))
    }

    pub fn lift(&mut self, plan: Plan) -> DataFusionResult<Lifted> {
        if !self.depends(&plan) {
            return Ok(Lifted { plan, conditions: Vec::new() });
        }
        let Plan { mut operator, mut inputs, defines, .. } = plan;
        match operator {
            Operator::Values(rows) => self.lift(values_as_union(rows, defines)),
            Operator::Filter(predicates) => {
                let input = self.lift(inputs.remove(0))?;
                self.lift_filter(input, predicates)
            }
            Operator::Join(join) => self.lift_join(join, inputs, defines),
            Operator::Union(columns) => self.lift_union(columns, inputs, defines),
            Operator::Limit { skip, fetch } => self.lift_limit(inputs.remove(0), skip, fetch),
            Operator::Aggregate { ref keys, .. } if keys.is_empty() => {
                let (input, calls) = self.lift_aggregated(Plan::new(operator, inputs, defines))?;
                self.lift_one_group(input, calls)
            }
            Operator::Aggregate { .. } | Operator::Window { .. } => {
                let input = self.lift_input(&mut operator, inputs.remove(0))?;
                self.lift_grouping(operator, input, defines)
            }
            Operator::Compute(_)
            | Operator::Alias(_)
            | Operator::Sort(_)
            | Operator::Unnest { .. } => {
                let input = self.lift_input(&mut operator, inputs.remove(0))?;
                Ok(input.map(|input| Plan::new(operator, vec![input], defines)))
            }
            _ => Err(unsupported(
                "a recursive query in it reads an outer column",
                "join to the recursive query instead",
            )),
        }
    }

    /// The lifted input of an aggregate that has no keys, and the calls to make over it.
    pub fn lift_aggregated(
        &mut self,
        mut aggregate: Plan,
    ) -> DataFusionResult<(Lifted, Vec<(Attribute, Expr)>)> {
        let input = self.lift_input(&mut aggregate.operator, aggregate.inputs.remove(0))?;
        let Operator::Aggregate { calls, .. } = aggregate.operator else {
            return internal_err!("an aggregate was expected");
        };
        Ok((input, aggregate.defines.into_iter().zip(calls).collect()))
    }

    /// Lifts an operator's only input, and makes the operator read no outer column.
    fn lift_input(&mut self, operator: &mut Operator, input: Plan) -> DataFusionResult<Lifted> {
        let input = self.lift(input)?;
        if !self.reads_outer(operator) {
            return Ok(input);
        }
        let input = self.tag(input)?;
        operator.rewrite(|expr| self.over_tags(expr, &input.tags))?;
        Ok(self.untag(input))
    }

    fn over_tags(&self, expr: Expr, tags: &[Attribute]) -> DataFusionResult<Expr> {
        exprs::substitute(expr, &self.correlated, &exprs::columns(tags))
    }

    fn all_over_tags(&self, exprs: Vec<Expr>, tags: &[Attribute]) -> DataFusionResult<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.over_tags(expr, tags)).collect()
    }

    fn untag(&self, rows: Tagged) -> Lifted {
        let conditions =
            rows.tags.iter().zip(&self.correlated).map(|(tag, outer)| is_same(tag, outer));
        Lifted { plan: rows.plan, conditions: conditions.collect() }
    }

    /// One row for each combination of outer values.
    fn domain(&mut self) -> DataFusionResult<Tagged> {
        // Grouping would put a map's keys in another order.
        let is_map = |part: &DataType| matches!(part, DataType::Map(..));
        if self.correlated.iter().any(|column| holds(&column.data_type, is_map)) {
            return Err(unsupported(
                "it reads a whole map of the outer query",
                "take the map's value outside it",
            ));
        }
        let (rows, copies) = second_reader(self.outer)?;
        let mut computed = NewColumns::default();
        let copied = self.correlated.iter().filter_map(|column| copies.get(&column.column));
        let tags: Vec<_> =
            copied.map(|column| computed.key_for(column.name(), column.typed(), &rows)).collect();
        Ok(Tagged { plan: computed.over(rows).aggregate(exprs::columns(&tags), Vec::new()), tags })
    }

    /// If each outer column equals one of the rows' own, those are the tags, and no domain is needed.
    fn tag(&mut self, rows: Lifted) -> DataFusionResult<Tagged> {
        let Lifted { plan, mut conditions } = rows;
        let equal_column = |outer: &Attribute| {
            let equalities = conditions.iter().filter_map(exprs::equality);
            let mut pairs = equalities.flat_map(|(left, _, right)| [(left, right), (right, left)]);
            pairs
                .find_map(|(one, other)| plan.attribute(other).filter(|_| *one == outer.expr()))
                .cloned()
        };
        if let Some(tags) = self.correlated.iter().map(equal_column).collect::<Option<Vec<_>>>() {
            conditions = self.all_over_tags(conditions, &tags)?;
            conditions.retain(|test| !matches!(exprs::equality(test), Some((left, Op::IsNotDistinctFrom, right)) if left == right));
            return Ok(Tagged { plan: plan.filter(conditions), tags });
        }
        let domain = self.domain()?;
        let conditions = self.all_over_tags(conditions, &domain.tags)?;
        Ok(Tagged { plan: domain.plan.join(plan, JoinType::Inner, conditions), tags: domain.tags })
    }

    /// Makes each condition an equality with a column, or one that reads only outer columns.
    pub fn by_equalities(&mut self, rows: Lifted) -> DataFusionResult<Partitioned> {
        let outer_columns: Vec<_> =
            self.correlated.iter().map(|column| column.column.clone()).collect();
        let outer_columns = outer_columns.iter().collect();
        let is_simple = |condition: &Expr| {
            exprs::reads_only(condition, &outer_columns)
                || exprs::join_key(condition, [&rows.plan.column_set(), &outer_columns]).is_some()
        };
        let Lifted { plan, mut conditions } = if rows.conditions.iter().all(is_simple) {
            rows
        } else {
            self.tag(rows).map(|tagged| self.untag(tagged))?
        };
        let mut computed = NewColumns::default();
        let mut keys = Vec::new();
        for condition in &mut conditions {
            if let Some((inner, op, outer)) =
                exprs::join_key(condition, [&plan.column_set(), &outer_columns])
            {
                let data_type = exprs::type_of(inner, |column| plan.attribute(column))?;
                let value = plan
                    .attribute(inner)
                    .map_or_else(|| TypedExpr::new(inner.clone(), data_type), Attribute::typed);
                let key = computed.key_for("key", value, &plan).expr();
                *condition = binary_expr(key.clone(), op, outer.clone());
                keys.push(key);
            }
        }
        Ok(Partitioned {
            rows: Lifted { plan: computed.over(plan), conditions },
            keys: exprs::deduplicate(keys),
        })
    }

    fn lift_filter(&mut self, input: Lifted, predicates: Vec<Expr>) -> DataFusionResult<Lifted> {
        let (correlated, plain): (Vec<_>, Vec<_>) =
            predicates.into_iter().partition(|test| self.is_correlated(test));
        let (pure, impure): (Vec<_>, Vec<_>) = correlated.into_iter().partition(exprs::is_pure);
        let rows = input.map(|plan| plan.filter(plain)).matching(pure);
        if impure.is_empty() {
            return Ok(rows);
        }
        let Tagged { plan, tags } = self.tag(rows)?;
        Ok(self.untag(Tagged { plan: plan.filter(self.all_over_tags(impure, &tags)?), tags }))
    }

    fn lift_join(
        &mut self,
        mut join: Join,
        mut inputs: Vec<Plan>,
        defines: Vec<Attribute>,
    ) -> DataFusionResult<Lifted> {
        let right = self.lift(inputs.remove(1))?;
        let left = self.lift(inputs.remove(0))?;
        if join.kind == JoinType::Inner {
            let (correlated, plain) =
                join.conditions.into_iter().partition(|test| self.is_correlated(test));
            let product = left
                .map(|left| left.join(right.plan, JoinType::Inner, plain))
                .matching(right.conditions);
            return self.lift_filter(product, correlated);
        } else if join.kind == JoinType::Full {
            let left = self.tag(left)?;
            let right = self.tag(right)?;
            let mut conditions = self.all_over_tags(join.conditions, &left.tags)?;
            let mut computed = NewColumns::default();
            let mut tags = Vec::new();
            for (left, right) in left.tags.iter().zip(&right.tags) {
                conditions.push(is_same(left, right));
                let either =
                    TypedExpr { expr: coalesce(vec![left.expr(), right.expr()]), ..left.typed() };
                tags.push(computed.add(left.name(), either));
            }
            let plan = computed.over(left.plan.join(right.plan, JoinType::Full, conditions));
            return Ok(self.untag(Tagged { plan, tags }));
        }
        // Conditions on the side whose unmatched rows are dropped must stay in the join.
        let is_left_kept = join.gives_columns_of(0) && !join.pads(0);
        let (mut kept, other) = if is_left_kept { (left, right) } else { (right, left) };
        join.conditions.extend(other.conditions);
        if join.conditions.iter().any(|test| self.is_correlated(test)) {
            let tagged = self.tag(kept)?;
            join.conditions = self.all_over_tags(join.conditions, &tagged.tags)?;
            kept = self.untag(tagged);
        }
        Ok(kept.map(|kept| {
            let inputs = if is_left_kept { vec![kept, other.plan] } else { vec![other.plan, kept] };
            Plan::new(Operator::Join(join), inputs, defines)
        }))
    }

    fn lift_union(
        &mut self,
        mut columns: Vec<Vec<Expr>>,
        inputs: Vec<Plan>,
        mut defines: Vec<Attribute>,
    ) -> DataFusionResult<Lifted> {
        let mut branches = Vec::new();
        for (input, columns) in inputs.into_iter().zip(&mut columns) {
            let branch = self.lift(input)?;
            let branch = self.tag(branch)?;
            columns.extend(exprs::columns(&branch.tags));
            branches.push(branch.plan);
        }
        let tags = Attribute::renew(&self.correlated);
        defines.extend(tags.iter().cloned());
        Ok(self
            .untag(Tagged { plan: Plan::new(Operator::Union(columns), branches, defines), tags }))
    }

    /// Turns a LIMIT into a filter on row numbers, counted separately for each outer row.
    fn lift_limit(
        &mut self,
        input: Plan,
        skip: usize,
        fetch: Option<usize>,
    ) -> DataFusionResult<Lifted> {
        let order: Vec<SortExpr> = input.sort_order().to_vec();
        let input = self.lift(with_partitions(input)?)?;
        let Partitioned { rows, keys } = self.by_equalities(input)?;
        let number = Attribute::new("row_number", DataType::UInt64);
        let mut wanted = vec![number.expr().gt(lit(skip as u64))];
        wanted.extend(
            fetch.map(|fetch| number.expr().lt_eq(lit((skip as u64).saturating_add(fetch as u64)))),
        );
        let window = Operator::Window { partition: keys, order, calls: vec![row_number()] };
        Ok(rows.map(|rows| Plan::new(window, vec![rows], vec![number]).filter(wanted)))
    }

    /// An aggregate with no keys gives a row even for the outer values that have none.
    fn lift_one_group(
        &mut self,
        input: Lifted,
        calls: Vec<(Attribute, Expr)>,
    ) -> DataFusionResult<Lifted> {
        let (groups, results) = grouped(self.by_equalities(input)?, calls)?;
        let Tagged { plan, tags } = self.domain()?;
        let conditions = self.all_over_tags(groups.conditions, &tags)?;
        Ok(self.untag(Tagged {
            plan: results.over(plan.join(groups.plan, JoinType::Left, conditions)),
            tags,
        }))
    }

    /// For a window, or an aggregate that has keys.
    fn lift_grouping(
        &mut self,
        mut operator: Operator,
        input: Lifted,
        defines: Vec<Attribute>,
    ) -> DataFusionResult<Lifted> {
        if let Operator::Aggregate { sets: Some(sets), .. } = &operator
            && sets.iter().any(|left_out| !left_out.contains(&false))
        {
            return self.lift_grand_total(operator, input, defines);
        }
        let Partitioned { mut rows, keys: mut added } = self.by_equalities(input)?;
        match &mut operator {
            Operator::Aggregate { keys, sets: Some(sets), .. } => {
                // A set may leave out the very column that the conditions read, so they get a copy.
                let mut computed = NewColumns::default();
                let originals = added.iter();
                let originals: Vec<_> =
                    originals.filter_map(|key| rows.plan.attribute(key)).cloned().collect();
                added = originals
                    .iter()
                    .map(|key| computed.add(key.name(), key.typed()).expr())
                    .collect();
                let copy = |condition| exprs::substitute(condition, &originals, &added);
                rows.conditions =
                    rows.conditions.into_iter().map(copy).collect::<DataFusionResult<_>>()?;
                rows.plan = computed.over(rows.plan);
                add_to_every_set(added, keys, sets);
            }
            Operator::Aggregate { keys, .. } | Operator::Window { partition: keys, .. } => {
                *keys = exprs::deduplicate([added, std::mem::take(keys)].concat());
            }
            _ => {}
        }
        Ok(rows.map(|rows| Plan::new(operator, vec![rows], defines)))
    }

    /// The empty grouping set gives a row even for the outer values that have none. So those get
    /// one row of NULLs, which no call counts, and whose other groups are dropped.
    fn lift_grand_total(
        &mut self,
        operator: Operator,
        input: Lifted,
        mut defines: Vec<Attribute>,
    ) -> DataFusionResult<Lifted> {
        let (Operator::Aggregate { mut keys, sets: Some(mut sets), mut calls }, Some(set_id)) =
            (operator, defines.pop())
        else {
            return internal_err!("grouping sets were expected");
        };
        let mut computed = NewColumns::default();
        let is_real = computed.add("is_real", TypedExpr::literal(true)).expr().is_not_null();
        let Tagged { plan: domain, tags } = self.domain()?;
        let conditions = self.all_over_tags(input.conditions, &tags)?;
        let padded = domain.join(computed.over(input.plan), JoinType::Left, conditions);

        let real_rows = Attribute::new("real_rows", DataType::Int64);
        calls.push(count(lit(1i64)));
        for call in &mut calls {
            if let Expr::AggregateFunction(call) = call {
                let filter = call
                    .params
                    .filter
                    .take()
                    .map_or(is_real.clone(), |filter| filter.and(is_real.clone()));
                call.params.filter = Some(filter.into());
            }
        }
        let is_total = set_id.expr().eq(lit((1i64 << keys.len().min(i64::BITS as usize - 2)) - 1));
        let is_wanted = is_total.or(real_rows.expr().gt(lit(0i64)));
        defines.extend([real_rows, set_id]);
        add_to_every_set(exprs::columns(&tags), &mut keys, &mut sets);
        let aggregate =
            Plan::new(Operator::Aggregate { keys, sets: Some(sets), calls }, vec![padded], defines);
        Ok(self.untag(Tagged { plan: aggregate.filter(vec![is_wanted]), tags }))
    }
}

/// The plan with the keys of its sort among its columns again.
pub(super) fn with_partitions(plan: Plan) -> DataFusionResult<Plan> {
    match plan.operator {
        _ if plan.sort_order().is_empty() => Ok(plan),
        Operator::Sort(_) => plan.map_inputs(Ok),
        _ => plan.map_inputs(with_partitions),
    }
}

/// The new keys come first, where their bits leave each set's id as it was.
fn add_to_every_set(added: Vec<Expr>, keys: &mut Vec<Expr>, sets: &mut GroupingSets) {
    sets.iter_mut().for_each(|left_out| drop(left_out.splice(..0, vec![false; added.len()])));
    keys.splice(..0, added);
}

/// Aggregates each partition of `rows`. The second result is to be computed after an outer join to
/// the groups: it defines the calls' columns, with what each call gives for no rows where there was
/// no group.
pub(super) fn grouped(
    rows: Partitioned,
    calls: Vec<(Attribute, Expr)>,
) -> DataFusionResult<(Lifted, NewColumns)> {
    let mut renamed = Vec::new();
    let mut results = NewColumns::default();
    for (column, call) in calls {
        let of_group = Attribute::new(column.name(), column.data_type.clone());
        let mut values = vec![of_group.expr()];
        if let Expr::AggregateFunction(call) = &call {
            values.extend(
                Some(call.func.default_value(&column.data_type)?)
                    .filter(|value| !value.is_null())
                    .map(lit),
            );
        }
        results.define(column, coalesce(values));
        renamed.push((of_group, call));
    }
    Ok((rows.rows.map(|plan| plan.aggregate(rows.keys, renamed)), results))
}
