//! ANALYZE TABLE, and SHOW STATISTICS. Counts of rows and bytes are always known, so only
//! FOR COLUMNS reads anything. Its distinct counts help to judge which filters would pay.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::physical_plan::collect;
use tamis_catalog::{ColumnStatistics, Partition, PartitionUpdate};
use tamis_functions::TypedExpr;
use tamis_model::partition::PartitionValues;
use tamis_model::text::to_text;
use tamis_sql::{Name, PartitionCondition};

use crate::adaptive::{AdaptiveDriver, Mode};
use crate::bind::Binder;
use crate::bind::information_schema::{batch_of, cell};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::logical::Plan;
use crate::source::BaseRelation;
use crate::statement::result_set::ResultSet;
use crate::statement::write::partition_clause::choose_some;

pub(crate) async fn run(
    context: &Arc<QueryContext>,
    name: &Name,
    conditions: &[PartitionCondition],
    columns: Option<Vec<String>>,
) -> Result<()> {
    let entry = context.names.table(name)?;
    let table = &entry.table;
    let partitions = choose_some(context, &entry, conditions)?;
    let Some(listed) = columns else {
        return Ok(());
    };
    let is_counted = |position: &usize| {
        table.columns.get(*position).is_some_and(|column| column.column_type.scalar().is_some())
    };
    let mut positions: Vec<_> = (0..table.columns.len())
        .filter(|position| listed.is_empty() && is_counted(position))
        .collect();
    for name in &listed {
        let position = Some(table.column(name)?.0).filter(is_counted);
        positions.push(position.ok_or_else(|| {
            EngineError::invalid(format!(
                "column {name} is nested or is a partition column, so it has no statistics"
            ))
        })?);
    }
    positions.sort_unstable();
    positions.dedup();

    let source = BaseRelation::of_partitions(
        entry.clone(),
        partitions.iter().map(|partition| partition.id).collect(),
    );
    let scan = Plan::table(Arc::new(source));
    let partition_columns = scan.columns[table.columns.len()..].to_vec();
    let binder = Binder::new(context.for_binder());
    let mut aggregates = vec![binder.plain_call("count", vec![TypedExpr::literal(1i64)])?];
    for position in &positions {
        for name in ["count", "approx_distinct", "min", "max"] {
            aggregates.push(binder.plain_call(name, vec![scan.columns[*position].typed()])?);
        }
    }
    let planned = AdaptiveDriver::new(context, Mode::Run)
        .run_early_phases(binder.summarize(scan, &partition_columns, aggregates)?, &[])
        .await?;

    let mut found = HashMap::new();
    for batch in collect(planned.plan, Arc::clone(&context.exec.task)).await? {
        let texts =
            batch.columns().iter().map(|column| to_text(column)).collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let cells: Vec<_> = texts
                .iter()
                .map(|text| arrow::array::Array::is_valid(text, row).then(|| text.value(row)))
                .collect();
            let (partition_columns, cells) = cells.split_at(table.partition_columns.len());
            let number =
                |cell: Option<&str>| cell.and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
            let column = |(&position, aggregates): (&usize, &[Option<&str>])| ColumnStatistics {
                column: table.columns[position].id,
                nulls: number(cells[0]) - number(aggregates[0]),
                distinct: number(aggregates[1]).min(number(aggregates[0])),
                min: aggregates[2].map(String::from),
                max: aggregates[3].map(String::from),
            };
            let columns: Vec<_> = positions.iter().zip(cells[1..].chunks(4)).map(column).collect();
            found.insert(PartitionValues::new(partition_columns.iter().copied()), columns);
        }
    }
    let changes = partitions.iter().filter_map(|partition| {
        Some(PartitionUpdate::SetStatistics(found.remove(&partition.values)?).of(table, partition))
    });
    context.commit(changes.collect())
}

pub(crate) fn show(
    context: &QueryContext,
    name: &Name,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let entry = context.names.table(name)?;
    let mut rows = Vec::new();
    let partitions = choose_some(context, &entry, conditions)?;
    for (partition, columns) in
        partitions.iter().zip(context.transaction.statistics(&entry, &Partition::ids(&partitions))?)
    {
        let by_position: BTreeMap<_, _> = columns
            .into_iter()
            .filter_map(|found| Some((entry.table.position_of(found.column)?, found)))
            .collect();
        for (position, ColumnStatistics { nulls, distinct, min, max, .. }) in by_position {
            let partition = cell(&partition.name).filter(|name| !name.is_empty());
            let column = entry.table.columns.get(position);
            rows.push(vec![
                partition,
                column.and_then(|column| cell(&column.name)),
                cell(nulls),
                cell(distinct),
                min,
                max,
            ]);
        }
    }
    Ok(Some(ResultSet::of_batch(batch_of(
        "partition, column, nulls bigint, distinct bigint, min, max",
        &rows,
    )?)))
}
