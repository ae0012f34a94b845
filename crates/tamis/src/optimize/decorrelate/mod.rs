//! Turns each subquery in an expression into a join.
//!
//! | Subquery | Becomes |
//! |---|---|
//! | EXISTS or IN, as a whole predicate | a semi join |
//! | NOT EXISTS, or NOT IN of an uncorrelated column | an anti join |
//! | any other EXISTS, IN, ANY or ALL | a mark join, and a second look to tell NULL from false |
//! | a value | an outer join to the subquery's rows, grouped by the outer values |
//!
//! [`lift`] first takes the outer columns out of the subquery's plan, and gives the conditions to
//! join on. [`outer`] adds the subquery's result to the outer rows.

mod lift;
mod outer;
mod repeat;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, JoinType};
use datafusion::logical_expr::Expr;
use tamis_model::Error;

use self::lift::{Lifter, with_partitions};
use self::outer::OuterRows;
use crate::error::DataFusionResult;
use crate::logical::{Attribute, Join, NewColumns, Operator, Plan, Subquery, exprs};

/// Outer subqueries go first. Those inside them are then in operators of the plan itself.
pub(super) fn rewrite(plan: Plan) -> DataFusionResult<Plan> {
    if !plan.operator.expressions().into_iter().any(exprs::has_subquery) {
        return plan.map_inputs(rewrite);
    }
    let Plan { mut operator, mut inputs, defines, .. } = plan;
    let joined = match operator {
        Operator::Values(rows) => values_as_union(rows, defines),
        Operator::Join(join) => rewrite_join(join, inputs, defines)?,
        Operator::Filter(predicates) => {
            let (with_subqueries, plain): (Vec<_>, Vec<_>) =
                predicates.into_iter().partition(exprs::has_subquery);
            in_same_order(inputs.remove(0).filter(plain), |outer| {
                with_subqueries.into_iter().try_for_each(|predicate| outer.filter(predicate))
            })?
        }
        _ => {
            let input = in_same_order(inputs.remove(0), |outer| {
                operator.rewrite(|expr| outer.extract(expr))
            })?;
            Plan::new(operator, vec![input], defines)
        }
    };
    rewrite(joined)
}

/// Calls `join` to join subqueries to the rows. If the rows were sorted, they are sorted again
/// afterwards.
fn in_same_order(
    rows: Plan,
    join: impl FnOnce(&mut OuterRows) -> DataFusionResult<()>,
) -> DataFusionResult<Plan> {
    let order = rows.sort_order().to_vec();
    let mut outer = OuterRows::new(with_partitions(rows)?);
    join(&mut outer)?;
    Ok(if outer.plan.sort_order() == order {
        outer.plan
    } else {
        outer.plan.below(Operator::Sort(order))
    })
}

fn unsupported(place: &str, remedy: &str) -> DataFusionError {
    let message = format!("this subquery is not supported, since {place}; {remedy}");
    tamis_functions::external(Error::unsupported(message))
}

/// VALUES as a SELECT for each row, so that its cells have an input to be joined to.
fn values_as_union(rows: Vec<Vec<Expr>>, defines: Vec<Attribute>) -> Plan {
    let is_plain = |cell: &Expr| !exprs::has_subquery(cell) && !cell.any_column_refs();
    let (plain, others): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.iter().all(is_plain));
    let columns = Attribute::renew(&defines);
    let mut branches = vec![(Plan::values(plain, columns.clone()), columns)];
    for row in others {
        let columns = Attribute::renew(&defines);
        let mut cells = NewColumns::default();
        columns.iter().zip(row).for_each(|(column, cell)| cells.define(column.clone(), cell));
        branches.push((cells.over(Plan::one_row()), columns));
    }
    Plan::union(branches, defines)
}

/// A subquery in ON is joined to the side that it reads. One that reads both makes the side that
/// is only looked up a subquery of the other.
fn rewrite_join(
    mut join: Join,
    inputs: Vec<Plan>,
    defines: Vec<Attribute>,
) -> DataFusionResult<Plan> {
    if join.kind == JoinType::Inner {
        let with_subqueries =
            join.conditions.extract_if(.., |condition| exprs::has_subquery(condition)).collect();
        return Ok(Plan::new(Operator::Join(join), inputs, defines).filter(with_subqueries));
    }
    let mut sides: Vec<_> = inputs.into_iter().map(OuterRows::new).collect();
    for condition in &mut join.conditions {
        let extract_one_sided = |part: Expr| {
            let reads_only =
                |side: &&mut OuterRows| exprs::reads_only(&part, &side.plan.column_set());
            match Subquery::of(&part).and_then(|_| sides.iter_mut().find(reads_only)) {
                Some(side) => side.extract(part).map(Transformed::yes),
                None => Ok(Transformed::no(part)),
            }
        };
        *condition = std::mem::take(condition).transform_up(extract_one_sided).data()?;
    }
    let mut inputs: Vec<_> = sides.into_iter().map(|side| side.plan).collect();
    if join.conditions.iter().any(exprs::has_subquery) {
        let is_inner = |side: &usize| {
            !join.gives_columns_of(*side) || (join.pads(*side) && !join.pads(1 - side))
        };
        let Some(inner_side) = (0..2).find(is_inner) else {
            return Err(unsupported(
                "it reads both sides of a FULL JOIN, in ON",
                "move it to WHERE, or into one side",
            ));
        };
        let inner = inputs.remove(inner_side).filter(std::mem::take(&mut join.conditions));
        let lifted = Lifter::new(&mut inputs[0], &inner).lift(inner)?;
        join.conditions = lifted.conditions;
        inputs.insert(inner_side, lifted.plan);
    }
    Ok(Plan::new(Operator::Join(join), inputs, defines))
}
