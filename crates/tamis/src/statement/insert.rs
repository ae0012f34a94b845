//! INSERT INTO and INSERT OVERWRITE.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use tamis_sql::Insert;

use super::partition_clause;
use super::target::Target;
use crate::error::Outcome;
use crate::plan::{self, Analysis, Context, Mode};

/// Gives the plan of the rows, for EXPLAIN.
pub(super) async fn run(
    context: &Arc<Context>,
    insert: Insert,
    mode: Mode,
) -> Outcome<Arc<dyn ExecutionPlan>> {
    let table = context.table(&insert.table)?.table;
    let mut analysis = Analysis::of(context, &insert.query)?;
    let fixed = partition_clause::fixed(context, &table, &insert.partition)?;
    let mut target = Target::new(table, fixed, insert.columns)?;
    target.overwrite = insert.overwrite;
    let logical = target.plan(&mut analysis, &insert.query)?;
    let planned = plan::plan(context, logical, &insert.query.hints, mode).await?;
    let plan = Arc::clone(&planned.plan);
    if mode == Mode::Run {
        target.write(context, planned).await?;
    }
    Ok(plan)
}
