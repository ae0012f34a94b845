//! Makes keys of the equalities between a join's two sides.
//!
//! An operator has one rule for NULL in all of its keys. So where `=` and `<=>` are mixed, NULLs
//! match in all, and each `=` also leaves a condition that its key is not NULL.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Operator as Op};

use crate::error::DataFusionResult;
use crate::logical::{Operator, Plan, exprs};

pub(super) fn rewrite(mut plan: Plan) -> DataFusionResult<Plan> {
    plan.for_each_mut(&mut |node| {
        if let (Operator::Filter(predicates), [input]) = (&mut node.operator, &mut node.inputs[..])
        {
            predicates.retain(|predicate| !add_condition(input, predicate));
        }
        DataFusionResult::Ok(())
    })?;
    plan.for_each_mut(&mut |node| {
        let (Operator::Join(join), [left, right]) = (&mut node.operator, &node.inputs[..]) else {
            return Ok(());
        };
        let sides = [&left.column_set(), &right.column_set()];
        let mut keys = Vec::new();
        join.conditions.retain(|condition| {
            let key = exprs::join_key(condition, sides);
            keys.extend(key.map(|(left, op, right)| (left.clone(), op, right.clone())));
            key.is_none()
        });
        if keys.iter().any(|(_, op, _)| *op == Op::IsNotDistinctFrom) {
            join.null_equality = NullEquality::NullEqualsNull;
            let strict = keys.iter().filter(|(_, op, _)| *op == Op::Eq);
            join.conditions.extend(strict.map(|(left, ..)| left.clone().is_not_null()));
        }
        for (left, _, right) in keys {
            if !join.keys.contains(&(left.clone(), right.clone())) {
                join.keys.push((left, right));
            }
        }
        DataFusionResult::Ok(())
    })?;
    Ok(plan)
}

/// Gives an equality of WHERE to the inner join that it ties, if there is one right below. In the
/// plain mode nothing else does, and `FROM a, b WHERE a.id = b.id` would never end.
fn add_condition(plan: &mut Plan, predicate: &Expr) -> bool {
    match (&mut plan.operator, &mut plan.inputs[..]) {
        (Operator::Join(join), [left, right]) if join.kind == JoinType::Inner => {
            if exprs::join_key(predicate, [&left.column_set(), &right.column_set()]).is_some() {
                join.conditions.push(predicate.clone());
                return true;
            }
            exprs::equality(predicate).is_some()
                && (add_condition(left, predicate) || add_condition(right, predicate))
        }
        _ => false,
    }
}
