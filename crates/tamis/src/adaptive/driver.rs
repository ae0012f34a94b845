//! Runs a query's early phases, and plans its last.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tamis_sql::Hint;

use super::filters::{BoundFilters, FilterPlanner};
use super::shared;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::MaterializedRows;
use crate::logical::{
    Label, Materialized, Operator, Plan, SharedResult, SharedRows, Subquery, SubqueryKind,
    estimate, schema_of,
};
use crate::optimize;
use crate::physical::{JoinSelector, Physical};
use crate::scan::{PartitionPredicate, Scan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    /// Plans as for a run, from estimates, and runs nothing.
    Explain,
}

pub(crate) struct PlannedQuery {
    /// The last phase, which has yet to run.
    pub plan: Arc<dyn ExecutionPlan>,
    /// A guess at the most rows that any of its inputs gives.
    pub input_rows: f64,
    /// The partitions that the statement may read, a test for each scan.
    pub reads: Vec<PartitionPredicate>,
}

pub(crate) async fn plan(
    context: &Arc<QueryContext>,
    logical: Plan,
    hints: &[Hint],
    mode: Mode,
) -> Result<PlannedQuery> {
    let phases = AdaptiveDriver {
        context,
        mode,
        joins: JoinSelector::new(context, hints),
        filters: FilterPlanner::new(context, hints),
        reads: Mutex::default(),
    };
    let (plan, input_rows) = phases.plan(logical).await?;
    context.recorder.add_whole_plan(&plan);
    phases.filters.finish();
    phases.joins.finish();
    Ok(PlannedQuery { plan, input_rows, reads: phases.reads.into_inner() })
}

/// Runs the source of `shared`, and keeps what `readers` need of it. With no readers, that is all.
pub(crate) async fn materialize(
    context: &Arc<QueryContext>,
    shared: &SharedRows,
    readers: &[Plan],
    hints: &[Hint],
    mode: Mode,
) -> Result<PlannedQuery> {
    let needed = shared::needed(context, shared, readers)?;
    let planned = plan(context, needed.clone(), hints, mode).await?;
    run_shared(context, shared, &needed, Arc::clone(&planned.plan), mode).await?;
    Ok(planned)
}

/// `source` gives the columns of `needed`, which are some of those of the shared rows.
async fn run_shared(
    context: &QueryContext,
    shared: &SharedRows,
    needed: &Plan,
    source: Arc<dyn ExecutionPlan>,
    mode: Mode,
) -> Result<()> {
    let physical = Physical { plan: source, distribution: None };
    let rows = collect(context, &physical, needed, mode).await?;
    let all = shared.source.columns.iter().enumerate();
    let positions =
        all.filter(|(_, column)| needed.columns.contains(column)).map(|(position, _)| position);
    let has_run = mode == Mode::Run;
    shared.held.get_or_init(|| SharedResult {
        rows,
        source: physical.plan,
        positions: positions.collect(),
        has_run,
    });
    Ok(())
}

async fn collect(
    context: &QueryContext,
    physical: &Physical,
    logical: &Plan,
    mode: Mode,
) -> Result<Arc<MaterializedRows>> {
    let schema = Arc::clone(schema_of(&logical.columns)?.inner());
    Ok(Arc::new(match mode {
        Mode::Run => {
            MaterializedRows::collect(
                physical.streams(&context.exec.task)?,
                schema,
                &context.exec.spill_buffer,
            )
            .await?
        }
        Mode::Explain => MaterializedRows::new(schema, Vec::new()),
    }))
}

/// The phases of one statement.
struct AdaptiveDriver<'a> {
    context: &'a Arc<QueryContext>,
    mode: Mode,
    joins: JoinSelector<'a>,
    filters: FilterPlanner<'a>,
    reads: Mutex<Vec<PartitionPredicate>>,
}

impl AdaptiveDriver<'_> {
    /// Also gives [`PlannedQuery::input_rows`].
    async fn plan(&self, logical: Plan) -> Result<(Arc<dyn ExecutionPlan>, f64)> {
        let settings = &self.context.settings;
        if self.mode == Mode::Run {
            self.run_scalar_subqueries(&logical).await?;
        }
        // The plain mode reads every partition, but the guard is about how the query was written.
        if !settings.allow_full_scan {
            refuse_full_scans(&optimize::logical(logical.clone(), true, &self.context.cancel)?)?;
        }
        let mut logical = optimize::logical(logical, settings.optimizer, &self.context.cancel)?;
        for shared in shared::read_by(&logical) {
            if shared.held.get().is_none() {
                let (source, _) = Box::pin(self.plan(shared.source.clone())).await?;
                run_shared(self.context, &shared, &shared.source, source, self.mode).await?;
            }
        }
        logical.for_each_mut(&mut |node| self.open(node))?;

        let mut bound = BoundFilters::default();
        while let Some(path) = self.filters.advance(&logical, &mut bound)? {
            let materialized = self.keep(logical.at(&path)).await?;
            *logical.at_mut(&path) = materialized;
        }
        let input_rows = estimate::input_rows(&logical);
        Ok((Physical::of(self.context, &self.joins, logical, false).await?.plan, input_rows))
    }

    /// Makes a table a scan, and shared rows kept ones.
    fn open(&self, node: &mut Plan) -> Result<()> {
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
                self.reads.lock().push(scan.partition_predicate());
                *node = Plan::new(
                    Operator::Scan(Arc::new(Mutex::new(scan))),
                    Vec::new(),
                    node.columns.clone(),
                );
            }
            Operator::SharedRows { rows, .. } => *node = shared::reader_of(rows, node)?,
            _ => {}
        }
        Ok(())
    }

    async fn keep(&self, producer: &Plan) -> Result<Plan> {
        let physical = Physical::of(self.context, &self.joins, producer.clone(), true).await?;
        let materialized = Materialized {
            rows: collect(self.context, &physical, producer, self.mode).await?,
            source: physical.plan,
            distribution: physical.distribution,
            label: Label::of(producer),
            estimated_rows: estimate::rows(producer, false),
            has_run: self.mode == Mode::Run,
            has_join: producer.has_join(),
            filters: Mutex::default(),
        };
        Ok(Plan::new(
            Operator::Materialized(Arc::new(materialized)),
            Vec::new(),
            producer.columns.clone(),
        ))
    }

    /// Runs each scalar subquery that stands alone, so that its value can take its place. Then
    /// `dt = (SELECT max(dt) ...)` prunes as any constant does.
    async fn run_scalar_subqueries(&self, logical: &Plan) -> Result<()> {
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
    async fn only_value(&self, logical: Plan) -> Result<ScalarValue> {
        let mut value = ScalarValue::try_from(&logical.columns[0].data_type)?;
        let (plan, _) = Box::pin(self.plan(logical)).await?;
        let mut batches = execute_stream(plan, Arc::clone(&self.context.exec.task))?;
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            if rows > 1 {
                return Err(EngineError::invalid(tamis_functions::MORE_THAN_ONE_ROW));
            } else if batch.num_rows() == 1 {
                value = ScalarValue::try_from_array(batch.column(0), 0)?.compacted();
            }
        }
        Ok(value)
    }
}

/// For `odps.sql.allow.fullscan=false`. Partitions that Tamis itself has chosen are no full scan.
fn refuse_full_scans(optimized: &Plan) -> Result<()> {
    for node in optimized.nodes() {
        if let Operator::Table { source, predicates } = &node.operator
            && let Some(entry) = source.entry().filter(|_| source.only_partitions.is_none())
            && let Some(first) = entry.table.partition_columns.first()
            && !predicates.iter().any(|predicate| source.reads_only_partitions(predicate))
        {
            return Err(EngineError::invalid(format!(
                "table {} would be read in full; add a predicate on {}, or SET odps.sql.allow.fullscan=true",
                entry.table.name, first.name
            )));
        }
    }
    Ok(())
}
