//! INSERT INTO and INSERT OVERWRITE, alone or several from one source.

use std::sync::Arc;

use tamis_sql::{Hint, Insert, MultiInsert};

use crate::adaptive::{AdaptiveDriver, Mode};
use crate::bind::{Binder, Relation};
use crate::context::QueryContext;
use crate::error::Result;
use crate::logical::{Plan, SharedRows};
use crate::statement::result_set::Plans;
use crate::statement::write::target::WriteTarget;
use crate::statement::write::{commit, partition_clause};

/// An INSERT whose names have been looked up.
struct InsertBranch {
    target: WriteTarget,
    rows: Plan,
    hints: Vec<Hint>,
}

impl InsertBranch {
    fn new(context: &QueryContext, insert: Insert, source: Option<Relation>) -> Result<Self> {
        let table = context.names.table(&insert.table)?.table;
        let mut binder = Binder::of(context.for_binder(), &insert.query)?;
        binder.shared = source;
        let static_partition =
            partition_clause::static_partition(context, &table, &insert.partition)?;
        let mut target = WriteTarget::new(table, static_partition, insert.columns)?;
        target.overwrite = insert.overwrite;
        Ok(Self {
            rows: target.plan(context, &mut binder, &insert.query)?,
            hints: binder.hints(),
            target,
        })
    }
}

pub(crate) async fn run(context: &Arc<QueryContext>, insert: Insert, mode: Mode) -> Result<Plans> {
    let branch = InsertBranch::new(context, insert, None)?;
    write(context, AdaptiveDriver::new(context, mode), vec![branch], mode).await
}

/// The source is read once, and its rows wait, on disk if need be, for each branch in turn.
pub(crate) async fn run_several(
    context: &Arc<QueryContext>,
    all: MultiInsert,
    mode: Mode,
) -> Result<Plans> {
    let binder = Binder::of(context.for_binder(), &all.source)?;
    let names = binder.over_source(&all.source, |rows, _| Ok(rows))?;
    let source = SharedRows::new(names.plan.clone());
    let branch =
        |insert| InsertBranch::new(context, insert, Some(names.with_plan(source.reader())));
    let branches = all.branches.into_iter().map(branch);
    let branches = branches.collect::<Result<Vec<_>>>()?;
    let readers: Vec<_> = branches.iter().map(|branch| branch.rows.clone()).collect();
    let mut driver = AdaptiveDriver::new(context, mode);
    driver.materialize(&source, &readers, &binder.hints()).await?;
    write(context, driver, branches, mode).await
}

async fn write(
    context: &Arc<QueryContext>,
    mut driver: AdaptiveDriver<'_>,
    branches: Vec<InsertBranch>,

    mode: Mode,
) -> Result<Plans> {
    let mut plans = Vec::new();
    let mut writes = Vec::new();
    for InsertBranch { target, rows, hints } in branches {
        let planned = driver.run_early_phases(rows, &hints).await?;
        plans.push((format!("Insert: {}", target.table.name), Arc::clone(&planned.plan)));

        if mode == Mode::Run {
            writes.push(target.write_files(context, planned.plan).await?);
        }
    }
    if mode == Mode::Run {
        commit::commit(context, writes).await?;
    }
    Ok(plans)
}
