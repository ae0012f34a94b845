//! Runs a query's early phases, and plans its last.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, lit};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tamis_functions::rewrite_expressions;
use tamis_sql::Hint;

use super::context::Context;
use super::estimate;
use super::filters::{Filters, Served};
use super::joins::Joins;
use super::node::{self, Kept, Label, Role};
use super::physical::Physical;
use super::scan::{PartitionTest, Scan};
use super::shared::Shared;
use super::source::Source;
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
    logical: LogicalPlan,
    hints: &[Hint],
    mode: Mode,
) -> Outcome<Planned> {
    plan_analyzed(context, context.analyze(logical)?, hints, mode).await
}

/// Runs the source of `shared`, and keeps what `readers` need of it.
pub(crate) async fn hold(
    context: &Arc<Context>,
    shared: &Shared,
    readers: &[LogicalPlan],
    hints: &[Hint],
    mode: Mode,
) -> Outcome<Planned> {
    let needed = shared.needed(context, readers)?;
    let fields = needed.schema().fields().iter().map(|own| Field::clone(own).with_nullable(true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let planned = plan_analyzed(context, needed, hints, mode).await?;
    let physical = Physical { plan: Arc::clone(&planned.plan), placement: None };
    let rows = match mode {
        Mode::Run => {
            KeptRows::collect(physical.streams(&context.task)?, schema, &context.stash).await?
        }
        Mode::Explain => KeptRows::new(schema, Vec::new()),
    };
    shared.held.get_or_init(|| (Arc::new(rows), physical.plan));
    Ok(planned)
}

async fn plan_analyzed(
    context: &Arc<Context>,
    logical: LogicalPlan,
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

struct Phases<'a> {
    context: &'a Arc<Context>,
    mode: Mode,
    joins: Joins<'a>,
    filters: Filters<'a>,
    reads: Mutex<Vec<PartitionTest>>,
}

impl Phases<'_> {
    /// Also gives [`Planned::input_rows`].
    async fn plan(&self, logical: LogicalPlan) -> Outcome<(Arc<dyn ExecutionPlan>, f64)> {
        let state = &self.context.state;
        let logical = self.fold_scalar_subqueries(logical).await?;
        let mut logical =
            self.place_scans(state.optimizer().optimize(logical, state, |_, _| {})?)?;
        let mut served = Served::default();
        while let Some(producer) = self.filters.advance(&logical, &mut served)? {
            let kept = self.keep(node::at(&logical, &producer)).await?;
            logical = node::replace(logical, &producer, &kept)?;
        }
        let input_rows = estimate::input_rows(&logical);
        Ok((Physical::of(self.context, &self.joins, logical, false).await?.plan, input_rows))
    }

    fn place_scans(&self, logical: LogicalPlan) -> Outcome<LogicalPlan> {
        let placed = logical.transform_up_with_subqueries(|plan| {
            let LogicalPlan::TableScan(node) = &plan else {
                return Ok(Transformed::no(plan));
            };
            if let Some(shared) = Shared::of(node) {
                return shared.serve(node).map(Transformed::yes);
            }
            let Some(source) = Source::of(node) else {
                return Ok(Transformed::no(plan));
            };
            let scan = Scan::new(self.context, source, node)?;
            self.reads.lock().push(scan.partition_test());
            Ok(Transformed::yes(Role::Scan(Mutex::new(scan)).into_plan(plan.schema(), None)))
        });
        Ok(placed.data()?)
    }

    async fn keep(&self, producer: &LogicalPlan) -> Outcome<LogicalPlan> {
        let physical = Physical::of(self.context, &self.joins, producer.clone(), true).await?;
        let schema = Arc::clone(producer.schema().inner());
        let Context { task, stash, .. } = &**self.context;
        let rows = match self.mode {
            Mode::Run => KeptRows::collect(physical.streams(task)?, schema, stash).await?,
            Mode::Explain => KeptRows::new(schema, Vec::new()),
        };
        let kept = Kept {
            rows: Arc::new(rows),
            source: physical.plan,
            placement: physical.placement,
            label: Label::of(producer),
            estimated_rows: estimate::rows(producer, false),
            has_run: self.mode == Mode::Run,
            has_join: node::has_join(producer),
            filters: Mutex::default(),
        };
        Ok(Role::Kept(kept).into_plan(producer.schema(), None))
    }

    /// Runs each scalar subquery that stands alone, and puts its value in its place. Then
    /// `dt = (SELECT max(dt) ...)` prunes as any constant does.
    async fn fold_scalar_subqueries(&self, mut logical: LogicalPlan) -> Outcome<LogicalPlan> {
        while self.mode == Mode::Run
            && let Some(subquery) = first_independent_subquery(&logical)?
        {
            let (plan, _) = Box::pin(self.plan(LogicalPlan::clone(&subquery.subquery))).await?;
            let mut value = ScalarValue::try_from(subquery.subquery.schema().field(0).data_type())?;
            let (mut batches, mut rows) =
                (execute_stream(plan, Arc::clone(&self.context.task))?, 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows();
                if rows > 1 {
                    return Err(Failure::invalid(
                        "a subquery used as a value gave more than one row; use IN or max()",
                    ));
                } else if batch.num_rows() == 1 {
                    value = ScalarValue::try_from_array(batch.column(0), 0)?;
                }
            }
            let fold = |expr| match &expr {
                Expr::ScalarSubquery(own)
                    if Arc::ptr_eq(&own.subquery, &subquery.subquery) || *own == subquery =>
                {
                    Ok(Transformed::yes(lit(value.clone())))
                }
                _ => Ok(Transformed::no(expr)),
            };
            logical = logical
                .transform_down_with_subqueries(|plan| rewrite_expressions(plan, fold))?
                .data;
        }
        Ok(logical)
    }
}

fn first_independent_subquery(logical: &LogicalPlan) -> Result<Option<Subquery>> {
    let mut found = None;
    logical.apply_with_subqueries(|plan| {
        if matches!(plan, LogicalPlan::RecursiveQuery(_)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        plan.apply_expressions(|expr| {
            expr.apply(|expr| match expr {
                Expr::ScalarSubquery(subquery) if is_independent(subquery)? => {
                    found = Some(subquery.clone());
                    Ok(TreeNodeRecursion::Stop)
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    })?;
    Ok(found)
}

fn is_independent(subquery: &Subquery) -> Result<bool> {
    let found = subquery.subquery.apply_with_subqueries(|plan| {
        Ok(if plan.contains_outer_reference() {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(found != TreeNodeRecursion::Stop && subquery.outer_ref_columns.is_empty())
}
