//! Guesses at sizes, from the catalog. They choose between plans, and never change an answer.

use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;

use super::{Operator, Plan};

/// For a source that we know nothing of, such as `range(n)`.
pub(crate) const UNKNOWN_ROWS: f64 = 1000.0;
const FILTER_SHARE: f64 = 0.25;
const GROUPS_SHARE: f64 = 0.25;
const TEXT_BYTES: usize = 48;

/// `learned` says whether to use the true size of what has already run.
pub(crate) fn rows(plan: &Plan, learned: bool) -> f64 {
    let inputs: Vec<_> = plan.inputs.iter().map(|input| rows(input, learned)).collect();
    let most = inputs.iter().copied().reduce(f64::max).unwrap_or(UNKNOWN_ROWS);
    match &plan.operator {
        Operator::Scan(scan) => scan.estimated_rows,
        Operator::Materialized(materialized) if learned && materialized.has_run => {
            materialized.rows.rows() as f64
        }
        Operator::Materialized(materialized) => materialized.estimated_rows,
        Operator::EachBucket { logical, .. } => rows(logical, learned),
        Operator::Provider(provider) => rows_in_memory(provider.as_ref()).unwrap_or(UNKNOWN_ROWS),
        Operator::Values(rows) => rows.len() as f64,
        Operator::Union(_) => inputs.iter().sum(),
        // A scan has counted its own predicates.
        Operator::Filter(_) if plan.inputs[0].scan().is_none() => most * FILTER_SHARE,
        Operator::Aggregate { keys, .. } if keys.is_empty() => 1.0,
        Operator::Aggregate { .. } => most * GROUPS_SHARE,
        Operator::Limit { fetch: Some(fetch), .. } => most.min(*fetch as f64),
        Operator::Join(join) if !join.gives_columns_of(1) => inputs[0],
        Operator::Join(join) if !join.gives_columns_of(0) => inputs[1],
        Operator::Join(join) if join.keys.is_empty() && join.conditions.is_empty() => {
            inputs.iter().product()
        }
        // For a join, as when each row of the larger side finds one row of the smaller.
        _ => most,
    }
}

fn rows_in_memory(provider: &dyn TableProvider) -> Option<f64> {
    let batches = provider.downcast_ref::<MemTable>()?.batches.first()?.try_read().ok()?;
    Some(batches.iter().map(|batch| batch.num_rows() as f64).sum())
}

/// The most rows that any leaf gives. Infinite if one is no table.
pub(crate) fn input_rows(plan: &Plan) -> f64 {
    let of_leaf = |leaf: &Plan| match leaf.operator {
        Operator::Scan(_) | Operator::Materialized(_) => rows(leaf, true),
        _ => f64::INFINITY,
    };
    plan.nodes().filter(|node| node.inputs.is_empty()).map(of_leaf).fold(0.0, f64::max)
}

pub(crate) fn bytes(plan: &Plan, learned: bool) -> f64 {
    let widths =
        plan.columns.iter().map(|column| column.data_type.primitive_width().unwrap_or(TEXT_BYTES));
    match plan.materialized() {
        Some(materialized) if learned && materialized.has_run => materialized.rows.bytes() as f64,
        _ => rows(plan, learned) * widths.sum::<usize>().max(1) as f64,
    }
}
