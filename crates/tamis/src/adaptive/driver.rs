//! Runs a query's early phases, and plans its last.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use tamis_model::used_bytes;
use tamis_sql::Hint;

use super::filters::{BoundFilters, FilterPlanner, Progress};
use super::phase::Phase;
use super::reuse::{self, Repeat};
use super::scalars::{self, ScalarValues};
use super::shared::{self, SharedResult};
use crate::cancel;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::MaterializedRows;
use crate::logical::{Fusion, Label, Materialized, Operator, Plan, SharedRows, schema_of};
use crate::metrics::FilterLog;
use crate::optimize::{self, Shortcut};
use crate::physical::JoinSelector;
use crate::scan::Scan;

/// Whether a driver runs the early phases, or only plans them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    /// Plans as for a run, from estimates, and runs nothing.
    Explain,
}

/// A query whose early phases have run.
pub(crate) struct PlannedQuery {
    /// The last phase, which has yet to run.
    pub plan: Arc<dyn ExecutionPlan>,
    /// A guess at the most rows that any of its inputs gives.
    pub input_rows: f64,
}

/// Takes one statement's queries from bound plans to operators, and runs what must run on the way.
///
/// What those runs give is held here, and never in a bound plan, which can therefore be run again.
pub(crate) struct AdaptiveDriver<'a> {
    context: &'a Arc<QueryContext>,
    mode: Mode,
    /// The results of the [`SharedRows`] that have run, by their numbers.
    shared: HashMap<u64, SharedResult>,
    /// The statement's filters so far. They go to the job log when the driver is dropped.
    filters: Vec<FilterLog>,
}

impl<'a> AdaptiveDriver<'a> {
    pub fn new(context: &'a Arc<QueryContext>, mode: Mode) -> Self {
        Self { context, mode, shared: HashMap::new(), filters: Vec::new() }
    }

    /// Runs the query's scalar subqueries, shared rows and filter producers, and plans the rest.
    pub async fn run_early_phases(
        &mut self,
        logical: Plan,
        hints: &[Hint],
    ) -> Result<PlannedQuery> {
        let last = self.last_phase(logical, hints).await?;
        Ok(PlannedQuery { plan: last.plan, input_rows: last.input_rows })
    }

    async fn last_phase(&mut self, logical: Plan, hints: &[Hint]) -> Result<Phase> {
        let context = self.context;
        let mut run = QueryRun {
            context,
            mode: self.mode,
            joins: JoinSelector::new(&context.settings, hints),
            filters: FilterPlanner::new(context, hints, &mut self.filters),
            shared: &mut self.shared,
            scalars: ScalarValues::new(),
        };
        let optimized = run.optimize(logical).await?;
        let last = run.up_to_last_phase(optimized).await?;
        context.recorder.add_whole_plan(&last.plan);
        for warning in run.filters.declined_hints().chain(run.joins.declined_hints()) {
            context.recorder.warn(warning);
        }
        Ok(last)
    }

    /// Runs the source of `shared`, and holds what `readers` need of it. If `readers` is empty,
    /// it holds every row and column.
    pub async fn materialize(
        &mut self,
        shared: &SharedRows,
        readers: &[Plan],
        hints: &[Hint],
    ) -> Result<(PlannedQuery, Arc<MaterializedRows>)> {
        let needed = shared::needed(self.context, shared, readers)?;
        let last = self.last_phase(needed.clone(), hints).await?;
        let planned = PlannedQuery { plan: Arc::clone(&last.plan), input_rows: last.input_rows };
        let materialized = collect(self.context, last, &needed, self.mode).await?;
        let rows = Arc::clone(&materialized.rows);
        self.shared.insert(shared.number, SharedResult::new(shared, &needed, materialized));
        Ok((planned, rows))
    }
}

/// A statement that fails or is cancelled logs its filters too.
impl Drop for AdaptiveDriver<'_> {
    fn drop(&mut self) {
        self.context.recorder.log().filters.append(&mut self.filters);
    }
}

/// Runs a phase to its end. `logical` is what it was planned from.
async fn collect(
    context: &QueryContext,
    phase: Phase,
    logical: &Plan,
    mode: Mode,
) -> Result<Materialized> {
    let schema = Arc::clone(schema_of(&logical.columns)?.inner());
    let exec = &context.exec;
    let rows = match mode {
        Mode::Run => {
            MaterializedRows::collect(phase.streams(&exec.task)?, schema, &exec.spill_buffer)
                .await?
        }
        Mode::Explain => MaterializedRows::new(schema, Vec::new()),
    };
    let mut estimate = phase.estimate;
    if let Some(first) = rows.batches().next().transpose()?.filter(|first| first.num_rows() > 0) {
        for (column, values) in estimate.columns.iter_mut().zip(first.columns()) {
            column.width = (used_bytes(values) / values.len()) as f64;
        }
    }
    Ok(Materialized {
        rows: Arc::new(rows),
        source: phase.plan,
        distribution: phase.distribution,
        label: Label::with_sources(logical),
        estimate,
        has_run: mode == Mode::Run,
        has_join: logical.has_join(),
        filters: Vec::new(),
    })
}

/// One query of a statement, with its subqueries, as it goes through its phases.
struct QueryRun<'a> {
    context: &'a Arc<QueryContext>,
    mode: Mode,
    joins: JoinSelector<'a>,
    filters: FilterPlanner<'a>,
    shared: &'a mut HashMap<u64, SharedResult>,
    scalars: ScalarValues,
}

impl QueryRun<'_> {
    /// Runs the plan's scalar subqueries, and then the logical rules.
    async fn optimize(&mut self, mut logical: Plan) -> Result<Plan> {
        let QueryContext { settings, names, cancel, .. } = &**self.context;
        if self.mode == Mode::Run {
            Box::pin(self.inline_scalar_subqueries(&mut logical)).await?;
        }
        super::strict::check(&logical, settings, &names.rights, cancel)?;
        optimize::logical(logical, settings.optimizer, cancel)
    }

    /// Runs the early phases of an optimized plan, and gives its last.
    async fn up_to_last_phase(&mut self, mut logical: Plan) -> Result<Phase> {
        for shared in shared::read_by(&logical) {
            Box::pin(self.run_shared(&shared)).await?;
        }
        logical.for_each_mut(&mut |node| self.resolve_leaf(node))?;
        self.run_producers(&mut logical).await?;
        self.plan_phase(&mut logical, false).await
    }

    /// Runs the producers of filters, and the parts that are worth running once for several readers. Their rows take
    /// their places, and the joins are ordered again by what each has shown.
    async fn run_producers(&mut self, logical: &mut Plan) -> Result<()> {
        let settings = &self.context.settings;
        let mut bound = BoundFilters::default();
        let mut may_reuse = Shortcut::ReuseResults.is_allowed(settings);
        optimize::adapt(logical, settings)?;
        loop {
            cancel::check(&self.context.cancel)?;
            let repeats = if may_reuse { reuse::find(logical) } else { Vec::new() };
            may_reuse = !repeats.is_empty();
            let held: Vec<_> = repeats.iter().flat_map(|repeat| &repeat.paths).cloned().collect();
            match self.filters.advance(logical, &mut bound, &held)? {
                Progress::Bound => optimize::adapt(logical, settings)?,
                Progress::Next(path) => {
                    let producer = logical.at_mut(&path);
                    let rows = Operator::Materialized(Arc::new(self.materialize(producer).await?));
                    *producer = Plan::new(rows, Vec::new(), producer.columns.clone());
                }
                Progress::Done if !may_reuse => return optimize::adapt(logical, settings),
                Progress::Done => {
                    match reuse::best(logical, repeats, &self.filters.expected(logical)) {
                        Some(repeat) => self.run_once(logical, &repeat).await?,
                        None => may_reuse = false,
                    }
                }
            }
        }
    }

    /// Runs one plan for all the parts of a repeat.
    async fn run_once(&mut self, logical: &mut Plan, repeat: &Repeat) -> Result<()> {
        let mut fused = optimize::pruned(repeat.fusion.to_plan())?;
        let others = repeat.paths[1..].iter().flat_map(|path| logical.at(path).nodes());
        others.filter_map(Plan::scan).for_each(|scan| scan.withdraw(self.context));
        Box::pin(self.run_producers(&mut fused)).await?;
        let rows = self.materialize(&mut fused).await?;
        repeat.replace(logical, &fused.columns, &rows);
        Ok(())
    }

    /// Plans a phase, and waits for the memory that it needs.
    async fn plan_phase(&mut self, logical: &mut Plan, is_materialized: bool) -> Result<Phase> {
        if self.mode == Mode::Run {
            super::phase::verify_layouts(self.context, logical)?;
        }
        let phase = Phase::plan(self.context, &mut self.joins, logical, is_materialized).await?;
        if self.mode == Mode::Run {
            self.context.exec.grant.admit(phase.memory).await;
        }
        Ok(phase)
    }

    /// Runs a part of a plan as a phase.
    async fn materialize(&mut self, part: &mut Plan) -> Result<Materialized> {
        let phase = self.plan_phase(part, true).await?;
        collect(self.context, phase, part, self.mode).await
    }

    /// Does nothing if the rows are held already.
    async fn run_shared(&mut self, shared: &SharedRows) -> Result<()> {
        if !self.shared.contains_key(&shared.number) {
            let optimized = self.optimize(shared.source.clone()).await?;
            let last = self.up_to_last_phase(optimized).await?;
            let rows = collect(self.context, last, &shared.source, self.mode).await?;
            self.shared.insert(shared.number, SharedResult::new(shared, &shared.source, rows));
        }
        Ok(())
    }

    /// Turns a table into a scan, and a reader of shared rows into those rows.
    fn resolve_leaf(&mut self, node: &mut Plan) -> Result<()> {
        match &node.operator {
            Operator::Table { source, predicates } => {
                let position = |column| node.defines.iter().position(|defined| defined == column);
                let projection = node.columns.iter().filter_map(position).collect();
                let scan =
                    Scan::new(self.context, Arc::clone(source), projection, predicates.clone())?;

                *node = Plan::new(Operator::Scan(Arc::new(scan)), Vec::new(), node.columns.clone());
            }
            Operator::SharedRows { rows, .. } => {
                let result = self.shared.get(&rows.number);
                let result = result
                    .ok_or_else(|| EngineError::internal("shared rows were read too early"))?;
                *node = result.in_place_of(node);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs each uncorrelated scalar subquery, and puts its value in its place. Then
    /// `dt = (SELECT max(dt) ...)` prunes as any constant does.
    async fn inline_scalar_subqueries(&mut self, logical: &mut Plan) -> Result<()> {
        let uncorrelated = scalars::uncorrelated(logical, &mut HashSet::new());
        if uncorrelated.is_empty() {
            return Ok(());
        }
        let mut optimized = Vec::new();
        for (number, subquery) in uncorrelated {
            if !self.scalars.contains_key(&number) {
                optimized.push((number, self.optimize(subquery).await?));
            }
        }
        let fusions = if Shortcut::ReuseResults.is_allowed(&self.context.settings) {
            scalars::fused(optimized)
        } else {
            optimized.into_iter().map(|(number, plan)| (vec![number], Fusion::new(plan))).collect()
        };
        for (numbers, fusion) in fusions {
            let plan = if numbers.len() > 1 {
                optimize::pruned(fusion.to_plan())?
            } else {
                fusion.to_plan()
            };
            let columns = plan.columns.clone();
            let row = only_row(self.context, self.up_to_last_phase(plan).await?.plan).await?;
            for (number, member) in numbers.into_iter().zip(&fusion.members) {
                let value = columns.iter().zip(&row).find(|(column, _)| **column == member[0]);
                self.scalars.extend(value.map(|(_, value)| (number, value.clone())));
            }
        }
        Ok(scalars::inline(logical, &self.scalars, &mut HashMap::new())?)
    }
}

/// Runs a plan, and gives the values in its only row. They are NULL if it has no row.
pub(crate) async fn only_row(
    context: &QueryContext,
    plan: Arc<dyn ExecutionPlan>,
) -> Result<Vec<ScalarValue>> {
    let schema = plan.schema();
    let mut row = schema
        .fields()
        .iter()
        .map(|field| ScalarValue::try_from(field.data_type()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut batches = execute_stream(plan, Arc::clone(&context.exec.task))?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        if rows > 1 {
            return Err(EngineError::invalid(tamis_functions::MORE_THAN_ONE_ROW)
                .coded(tamis_model::sql_state::CARDINALITY_VIOLATION));
        } else if batch.num_rows() == 1 {
            for (value, column) in row.iter_mut().zip(batch.columns()) {
                *value = ScalarValue::try_from_array(column, 0)?.compacted();
            }
        }
    }
    Ok(row)
}
