//! INSERT INTO and INSERT OVERWRITE, alone or several from one source.

use std::sync::Arc;

use tamis_sql::{Hint, Insert, MultiInsert};

use super::answer::Plans;
use super::target::Target;
use super::{partition_clause, written};
use crate::error::Outcome;
use crate::plan::{self, Binder, Context, Mode, PartitionTest, Plan, Relation, Shared};

/// An INSERT whose names have been looked up.
struct Branch {
    target: Target,
    rows: Plan,
    hints: Vec<Hint>,
}

impl Branch {
    fn new(context: &Context, insert: Insert, source: Option<Relation>) -> Outcome<Self> {
        let table = context.table(&insert.table)?.table;
        let mut binder = Binder::of(context, &insert.query)?;
        binder.shared = source;
        let fixed = partition_clause::fixed(context, &table, &insert.partition)?;
        let mut target = Target::new(table, fixed, insert.columns)?;
        target.overwrite = insert.overwrite;
        Ok(Self {
            rows: target.plan(context, &mut binder, &insert.query)?,
            hints: binder.hints(),
            target,
        })
    }
}

pub(super) async fn run(context: &Arc<Context>, insert: Insert, mode: Mode) -> Outcome<Plans> {
    write(context, vec![Branch::new(context, insert, None)?], Vec::new(), mode).await
}

/// The source is read once, and its rows wait, on disk if need be, for each branch in turn.
pub(super) async fn run_several(
    context: &Arc<Context>,
    all: MultiInsert,
    mode: Mode,
) -> Outcome<Plans> {
    let binder = Binder::of(context, &all.source)?;
    let names = binder.over_source(&all.source, |rows, _| Ok(rows))?;
    let source = Shared::new(names.plan.clone());
    let branch = |insert| Branch::new(context, insert, Some(names.with_plan(source.reader())));
    let branches = all.branches.into_iter().map(branch);
    let branches = branches.collect::<Outcome<Vec<_>>>()?;
    let readers: Vec<_> = branches.iter().map(|own| own.rows.clone()).collect();
    let reads = plan::hold(context, &source, &readers, &binder.hints(), mode).await?.reads;
    write(context, branches, reads, mode).await
}

async fn write(
    context: &Arc<Context>,
    branches: Vec<Branch>,
    mut reads: Vec<PartitionTest>,
    mode: Mode,
) -> Outcome<Plans> {
    let (mut plans, mut writes) = (Vec::new(), Vec::new());
    for Branch { target, rows, hints } in branches {
        let planned = plan::plan(context, rows, &hints, mode).await?;
        plans.push((format!("Insert: {}", target.table.name), Arc::clone(&planned.plan)));
        reads.extend(planned.reads);
        if mode == Mode::Run {
            writes.push(target.write_files(context, planned.plan).await?);
        }
    }
    if mode == Mode::Run {
        written::commit(context, writes, &reads).await?;
    }
    Ok(plans)
}
