//! The checks of Hive's strict mode and of MaxCompute's guards, which a session may turn on.

use datafusion::common::JoinType;
use tokio_util::sync::CancellationToken;

use crate::error::{EngineError, Result};
use crate::logical::{Operator, Plan};
use crate::optimize;
use crate::rights::Rights;
use crate::settings::Settings;

/// The plain mode reads every partition, but the checks are about how the query was written, so they optimize it.
pub(super) fn check(
    logical: &Plan,
    settings: &Settings,
    rights: &Rights,
    cancel: &CancellationToken,
) -> Result<()> {
    let (partitions, keys) = (settings.partition_filter_check(), settings.join_key_check());
    if partitions.or(keys).is_none() {
        return Ok(());
    }
    for node in optimize::logical(logical.clone(), true, cancel)?.nodes() {
        partitions.map_or(Ok(()), |remedy| refuse_full_scan(node, rights, remedy))?;
        keys.map_or(Ok(()), |remedy| refuse_product(node, remedy))?;
    }
    Ok(())
}

/// Partitions that Tamis itself has chosen are no full scan.
fn refuse_full_scan(node: &Plan, rights: &Rights, remedy: &str) -> Result<()> {
    if let Operator::Table { source, predicates } = &node.operator
        && let Some(entry) = source.entry().filter(|_| source.only_partitions.is_none())
        && let Some(first) = entry.table.partition_columns.first()
        && !predicates.iter().any(|predicate| source.reads_only_partitions(predicate))
    {
        let is_visible = rights.visible_columns(entry).any(|column| column.id == first.id);
        return Err(EngineError::invalid(format!(
            "table {} would be read in full; add a predicate on {}, or SET {remedy}",
            entry.table.name,
            if is_visible { &first.name } else { "a partition column" }
        )));
    }
    Ok(())
}

fn refuse_product(node: &Plan, remedy: &str) -> Result<()> {
    match &node.operator {
        Operator::Join(join)
            if join.keys.is_empty()
                && matches!(
                    join.kind,
                    JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
                )
                && !node.inputs.iter().any(has_one_row) =>
        {
            Err(EngineError::invalid(format!(
                "a join has no equal keys, so it is a Cartesian product; give it some in ON, or SET {remedy}"
            )))
        }
        _ => Ok(()),
    }
}

/// Whether it has at most one row, as a scalar subquery does.
fn has_one_row(plan: &Plan) -> bool {
    match &plan.operator {
        Operator::Aggregate { keys, sets: None, .. } if keys.is_empty() => true,
        Operator::Limit { fetch: Some(0 | 1), .. } => true,
        Operator::Values(rows) => rows.len() <= 1,
        Operator::Compute(_) | Operator::Filter(_) | Operator::Alias(_) => {
            has_one_row(&plan.inputs[0])
        }
        _ => false,
    }
}
