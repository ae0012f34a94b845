//! Runs a query's early phases, and plans its last.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tamis_sql::Hint;

use super::context::Context;
use super::filters::{Filters, Served};
use super::joins::Joins;
use super::logical::{
    Held, Kept, Label, Operator, Plan, Shared, Subquery, SubqueryKind, schema_of,
};
use super::physical::Physical;
use super::scan::{PartitionTest, Scan};
use super::{estimate, optimize, shared};
use crate::error::{Failure, Outcome};
use crate::exec::KeptRows;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    /// Plans as for a run, from estimates, and runs nothing.
    Explain,
}

pub(crate) struct Planned {
    /// The last phase, which has yet to run.
    pub plan: Arc<dyn ExecutionPlan>,
    /// A guess at the most rows that any of its inputs gives.
    pub input_rows: f64,
    /// The partitions that the statement may read, a test for each scan.
    pub reads: Vec<PartitionTest>,
}

pub(crate) async fn plan(
    context: &Arc<Context>,
    logical: Plan,
    hints: &[Hint],
    mode: Mode,
) -> Outcome<Planned> {
    let phases = Phases {
        context,
        mode,
        joins: Joins::new(context, hints),
        filters: Filters::new(context, hints),
        reads: Mutex::default(),
    };
    let (plan, input_rows) = phases.plan(logical).await?;
    context.recorder.add_whole_plan(&plan);
    phases.filters.finish();
    phases.joins.finish();
    Ok(Planned { plan, input_rows, reads: phases.reads.into_inner() })
}

/// Runs the source of `shared`, and keeps what `readers` need of it. With no readers, that is all.
pub(crate) async fn hold(
    context: &Arc<Context>,
    shared: &Shared,
    readers: &[Plan],
    hints: &[Hint],
    mode: Mode,
) -> Outcome<Planned> {
    let needed = shared::needed(context, shared, readers)?;
    let planned = plan(context, needed.clone(), hints, mode).await?;
    run_shared(context, shared, &needed, Arc::clone(&planned.plan), mode).await?;
    Ok(planned)
}

/// `source` gives the columns of `needed`, which are some of those of the shared rows.
async fn run_shared(
    context: &Context,
    shared: &Shared,
    needed: &Plan,
    source: Arc<dyn ExecutionPlan>,
    mode: Mode,
) -> Outcome<()> {
    let physical = Physical { plan: source, placement: None };
    let rows = collect(context, &physical, needed, mode).await?;
    let all = shared.source.columns.iter().enumerate();
    let positions =
        all.filter(|(_, column)| needed.columns.contains(column)).map(|(position, _)| position);
    let has_run = mode == Mode::Run;
    shared.held.get_or_init(|| Held {
        rows,
        source: physical.plan,
        positions: positions.collect(),
        has_run,
    });
    Ok(())
}

async fn collect(
    context: &Context,
    physical: &Physical,
    logical: &Plan,
    mode: Mode,
) -> Outcome<Arc<KeptRows>> {
    let schema = Arc::clone(schema_of(&logical.columns)?.inner());
    Ok(Arc::new(match mode {
        Mode::Run => {
            KeptRows::collect(physical.streams(&context.task)?, schema, &context.stash).await?
        }
        Mode::Explain => KeptRows::new(schema, Vec::new()),
    }))
}

/// The phases of one statement.
struct Phases<'a> {
    context: &'a Arc<Context>,
    mode: Mode,
    joins: Joins<'a>,
    filters: Filters<'a>,
    reads: Mutex<Vec<PartitionTest>>,
}

impl Phases<'_> {
    /// Also gives [`Planned::input_rows`].
    async fn plan(&self, logical: Plan) -> Outcome<(Arc<dyn ExecutionPlan>, f64)> {
        let settings = &self.context.settings;
        if self.mode == Mode::Run {
            self.run_scalar_subqueries(&logical).await?;
        }
        // The plain mode reads every partition, but the guard is about how the query was written.
        if !settings.allow_full_scan {
            refuse_full_scans(&optimize::logical(self.context, logical.clone(), true)?)?;
        }
        let mut logical = optimize::logical(self.context, logical, settings.optimizer)?;
        for shared in shared::read_by(&logical) {
            if shared.held.get().is_none() {
                let (source, _) = Box::pin(self.plan(shared.source.clone())).await?;
                run_shared(self.context, &shared, &shared.source, source, self.mode).await?;
            }
        }
        logical.for_each_mut(&mut |node| self.open(node))?;

        let mut served = Served::default();
        while let Some(path) = self.filters.advance(&logical, &mut served)? {
            let kept = self.keep(logical.at(&path)).await?;
            *logical.at_mut(&path) = kept;
        }
        let input_rows = estimate::input_rows(&logical);
        Ok((Physical::of(self.context, &self.joins, logical, false).await?.plan, input_rows))
    }

    /// Makes a table a scan, and shared rows kept ones.
    fn open(&self, node: &mut Plan) -> Outcome<()> {
        match &node.operator {
            Operator::Table { source, predicates } => {
                let positions = node
                    .columns
                    .iter()
                    .filter_map(|column| node.defines.iter().position(|defined| defined == column));
                let scan = Scan::new(
                    self.context,
                    Arc::clone(source),
                    positions.collect(),
                    predicates.clone(),
                )?;
                self.reads.lock().push(scan.partition_test());
                *node = Plan::new(
                    Operator::Scan(Arc::new(Mutex::new(scan))),
                    Vec::new(),
                    node.columns.clone(),
                );
            }
            Operator::Shared { rows, .. } => *node = shared::serve(rows, node)?,
            _ => {}
        }
        Ok(())
    }

    async fn keep(&self, producer: &Plan) -> Outcome<Plan> {
        let physical = Physical::of(self.context, &self.joins, producer.clone(), true).await?;
        let kept = Kept {
            rows: collect(self.context, &physical, producer, self.mode).await?,
            source: physical.plan,
            placement: physical.placement,
            label: Label::of(producer),
            estimated_rows: estimate::rows(producer, false),
            has_run: self.mode == Mode::Run,
            has_join: producer.has_join(),
            filters: Mutex::default(),
        };
        Ok(Plan::new(Operator::Kept(Arc::new(kept)), Vec::new(), producer.columns.clone()))
    }

    /// Runs each scalar subquery that stands alone, so that its value can take its place. Then
    /// `dt = (SELECT max(dt) ...)` prunes as any constant does.
    async fn run_scalar_subqueries(&self, logical: &Plan) -> Outcome<()> {
        let mut pending = vec![logical];
        while let Some(plan) = pending.pop() {
            let subqueries: Vec<_> =
                plan.nodes().flat_map(|node| Subquery::all_in(&node.operator)).collect();
            for subquery in subqueries.into_iter().filter(|subquery| subquery.value.get().is_none())
            {
                match &subquery.kind {
                    SubqueryKind::Scalar(column)
                        if subquery.parameters.is_empty() && !subquery.plan.reads_work_table() =>
                    {
                        let value = self
                            .only_value(subquery.plan.clone().select(vec![column.clone()]))
                            .await?;
                        subquery.value.get_or_init(|| value);
                    }
                    _ => pending.push(&subquery.plan),
                }
            }
        }
        Ok(())
    }

    /// The value in the plan's one column and only row. NULL if it has no row.
    async fn only_value(&self, logical: Plan) -> Outcome<ScalarValue> {
        let mut value = ScalarValue::try_from(&logical.columns[0].data_type)?;
        let (plan, _) = Box::pin(self.plan(logical)).await?;
        let (mut batches, mut rows) = (execute_stream(plan, Arc::clone(&self.context.task))?, 0);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            if rows > 1 {
                return Err(Failure::invalid(tamis_functions::MORE_THAN_ONE_ROW));
            } else if batch.num_rows() == 1 {
                value = ScalarValue::try_from_array(batch.column(0), 0)?.compacted();
            }
        }
        Ok(value)
    }
}

/// For `odps.sql.allow.fullscan=false`. Partitions that Tamis itself has chosen are no full scan.
fn refuse_full_scans(optimized: &Plan) -> Outcome<()> {
    for node in optimized.nodes() {
        if let Operator::Table { source, predicates } = &node.operator
            && let Some(entry) = source.entry().filter(|_| source.only_partitions.is_none())
            && let Some(first) = entry.table.partition_columns.first()
            && !predicates.iter().any(|predicate| source.reads_only_partitions(predicate))
        {
            return Err(Failure::invalid(format!(
                "table {} would be read in full; add a predicate on {}, or SET odps.sql.allow.fullscan=true",
                entry.table.name, first.name
            )));
        }
    }
    Ok(())
}
