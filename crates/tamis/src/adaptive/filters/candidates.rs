//! Lists the producers and scans that a plan's joins tie together.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::NullEquality;
use datafusion::logical_expr::{Expr, Operator};
use tamis_model::ScalarType;

use super::trace::{self, FilterSide};
use crate::error::Result;
use crate::logical::{self, Join, Path, Plan, exprs};

/// The search grows with the cube of the joins, so past this it is not begun.
const MAX_JOINS: usize = 64;

/// A row of the consumer can match only if `consumer op producer` for some row of the producer.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyCondition {
    pub producer: Expr,
    pub op: Operator,
    pub consumer: Expr,
    /// The consumer is the subquery of a NOT IN. Its NULLs always matter, and if the producer has
    /// a NULL, so does whether it has any row at all.
    pub is_not_in: bool,
}

/// A join input whose keys may soundly filter a scan.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct FilterCandidate {
    pub producer: Path,
    pub scan: Path,
    /// Over the producer's output, and over the unqualified columns of the scan's table.
    pub conditions: Vec<KeyCondition>,
}

/// Why a producer cannot filter what is at or below `consumer`.
pub(super) struct DeclinedFilter {
    pub producer: Path,
    pub consumer: Path,
    pub reason: &'static str,
}

/// All of a plan's candidates, and the pairs that were ruled out.
#[derive(Default)]
pub(super) struct FoundCandidates {
    pub candidates: Vec<FilterCandidate>,
    pub refusals: Vec<DeclinedFilter>,
}

pub(super) fn find(plan: &Plan, prune_partitions: bool) -> FoundCandidates {
    let mut joins = Vec::new();
    let mut pending = vec![(Path::new(), plan, false)];
    while let Some((path, node, is_repeated)) = pending.pop() {
        if let Some(join) = node.as_join() {
            joins.push((path.clone(), join, &node.inputs, is_repeated));
        }
        for (step, input) in node.inputs.iter().enumerate() {
            let is_recursive_term =
                matches!(node.operator, logical::Operator::Recursive { .. }) && step == 1;
            pending.push(([&path[..], &[step]].concat(), input, is_repeated || is_recursive_term));
        }
    }

    let mut found = FoundCandidates::default();
    let too_many = joins.len() > MAX_JOINS;
    for (path, join, inputs, is_repeated) in joins {
        for (from, to) in [(0, 1), (1, 0)] {
            let producer = [&path[..], &[from]].concat();
            let consumer = [&path[..], &[to]].concat();
            let reason = if too_many {
                Some("the query has over 64 joins")
            } else if is_repeated {
                Some("the join is in a recursive query, and has other keys in each round")
            } else {
                (!join.ignores_unmatched(to))
                    .then_some("the join keeps the consumer's rows that have no match")
            };
            match reason {
                Some(reason) => found.refusals.push(DeclinedFilter { producer, consumer, reason }),
                None => found.add(
                    plan,
                    &conditions(join, inputs, from),
                    &producer,
                    &consumer,
                    prune_partitions,
                ),
            }
        }
    }
    found
}

/// The comparisons that every match satisfies, with input `from` as the producer.
fn conditions(join: &Join, inputs: &[Plan], from: usize) -> Vec<KeyCondition> {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
    let equality = if join.is_null_aware || join.null_equality == NullEquality::NullEqualsNull {
        IsNotDistinctFrom
    } else {
        Eq
    };
    let keys = join.keys.iter().map(|(left, right)| (left, equality, right));
    let others = join.conditions.iter().filter_map(|conjunct| match conjunct {
        Expr::BinaryExpr(binary)
            if matches!(binary.op, Eq | IsNotDistinctFrom | Lt | LtEq | Gt | GtEq) =>
        {
            Some((&*binary.left, binary.op, &*binary.right))
        }
        _ => None,
    });
    let producers = inputs[from].column_set();
    let consumers = inputs[1 - from].column_set();
    let condition = |(left, op, right): (&Expr, Operator, &Expr)| {
        let (consumer, op, producer) = if exprs::belongs_to(left, &consumers) {
            (left, op, right)
        } else {
            (right, op.swap()?, left)
        };
        if !(exprs::belongs_to(consumer, &consumers)
            && exprs::belongs_to(producer, &producers)
            && exprs::is_pure(left)
            && exprs::is_pure(right))
        {
            return None;
        }
        let key_type = exprs::type_of(producer, |column| inputs[from].attribute(column)).ok()?;
        let is_scalar = ScalarType::holding(&key_type).is_some()
            || matches!(key_type, DataType::Decimal256(..));
        let is_orderly = matches!(op, Eq | IsNotDistinctFrom) || !key_type.is_floating();
        (is_scalar && is_orderly).then(|| KeyCondition {
            producer: producer.clone(),
            op,
            consumer: consumer.clone(),
            is_not_in: join.is_null_aware,
        })
    };
    keys.chain(others).filter_map(condition).collect()
}

impl FoundCandidates {
    fn add(
        &mut self,
        plan: &Plan,
        conditions: &[KeyCondition],
        producer: &Path,
        consumer: &Path,
        prune_partitions: bool,
    ) {
        let mut tied: BTreeMap<(Path, Path), Vec<KeyCondition>> = BTreeMap::new();
        for original in conditions {
            let from = &original.producer;
            let to = &original.consumer;
            let rejects_null = original.op != Operator::IsNotDistinctFrom;
            let producers = trace::follow(plan, producer, from, FilterSide::Produce, rejects_null);
            let consumers = trace::follow(plan, consumer, to, FilterSide::Consume, rejects_null);
            let is_join_input = |path: &Path| plan.at(&path[..path.len() - 1]).as_join().is_some();
            let producers: Vec<_> =
                producers.iter().filter(|reached| is_join_input(&reached.path)).collect();
            for end in consumers.iter().filter(|reached| reached.is_end) {
                let key = scan_key(plan.at(&end.path), &end.key, prune_partitions);
                for producer in &producers {
                    match key.clone() {
                        Ok(key) => {
                            let known =
                                tied.entry((producer.path.clone(), end.path.clone())).or_default();
                            let condition = KeyCondition {
                                producer: producer.key.clone(),
                                consumer: key,
                                ..*original
                            };
                            if !known.contains(&condition) {
                                known.push(condition);
                            }
                        }
                        Err(reason) => self.refusals.push(DeclinedFilter {
                            producer: producer.path.clone(),
                            consumer: end.path.clone(),
                            reason,
                        }),
                    }
                }
            }
        }
        let candidates = tied.into_iter().map(|((producer, scan), conditions)| FilterCandidate {
            producer,
            scan,
            conditions,
        });
        self.candidates.extend(candidates);
    }
}

/// The key as a scan can use it, or why the node where tracing ended is of no use.
fn scan_key(node: &Plan, key: &Expr, prune_partitions: bool) -> Result<Expr, &'static str> {
    let Some(scan) = node.scan() else {
        return Err(match node.operator {
            logical::Operator::Materialized(_) => {
                "the consumer had to run first, as another filter's producer"
            }
            logical::Operator::Limit { .. } => {
                "a filter below LIMIT would change which rows it takes"
            }
            logical::Operator::Window { .. } => "a window is not partitioned by the key",
            logical::Operator::Aggregate { .. } => "the key is not one that the consumer groups by",
            _ => "the key does not come from a table's columns alone",
        });
    };
    let source = &scan.relation;
    let key = datafusion::logical_expr::expr_rewriter::unnormalize_col(key.clone());
    match source.reads_only_partitions(&key) {
        true if prune_partitions => Ok(key),
        true => Err("odps.optimizer.dynamic.filter.dpp.enable is false"),
        false if source.reads_only_stored(&key) => Ok(key),
        false => Err("the key mixes partition columns with others"),
    }
}
