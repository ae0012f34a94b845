//! Rows that are computed once, and read by several plans of one statement.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableProviderFilterPushDown as PushDown,
    TableScan, TableSource,
};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::context::Context;
use super::node::{Kept, Label, Role};
use super::source::is_pure;
use crate::error::Outcome;
use crate::exec::KeptRows;

const NAME: &str = "shared";

#[derive(Debug)]
pub(crate) struct Shared {
    /// Gives the rows. It has been analysed, so its types are settled.
    source: LogicalPlan,
    /// The source's columns, named by position, since two of them may have one name.
    schema: SchemaRef,
    pub(super) held: OnceLock<(Arc<KeptRows>, Arc<dyn ExecutionPlan>)>,
}

impl Shared {
    pub fn new(context: &Context, source: LogicalPlan) -> Outcome<Arc<Self>> {
        let source = context.analyze(source)?;
        let fields = source.schema().fields().iter().enumerate();
        let fields =
            fields.map(|(at, own)| Field::new(format!("#{at}"), own.data_type().clone(), true));
        Ok(Arc::new(Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            source,
            held: OnceLock::new(),
        }))
    }

    /// A plan that reads the rows, under the source's own names.
    pub fn reader(self: &Arc<Self>) -> Outcome<LogicalPlan> {
        let scan = LogicalPlanBuilder::scan(NAME, Arc::clone(self) as _, None)?;
        let columns = scan.schema().columns().into_iter().zip(self.source.schema().columns());
        let named =
            columns.map(|(own, then)| Expr::Column(own).alias_qualified(then.relation, then.name));
        Ok(scan.project(named)?.build()?)
    }

    /// The rows, once they have been held.
    pub fn rows(&self) -> Option<&KeptRows> {
        self.held.get().map(|(rows, _)| &**rows)
    }

    /// The source, with only the columns and rows that one of `readers` needs. With no readers, all.
    pub(super) fn needed(
        &self,
        context: &Context,
        readers: &[LogicalPlan],
    ) -> Outcome<LogicalPlan> {
        let (mut columns, mut tests) = (BTreeSet::new(), Vec::new());
        for reader in readers {
            let state = &context.state;
            let reader =
                state.optimizer().optimize(context.analyze(reader.clone())?, state, |_, _| {})?;
            reader.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node
                    && Self::of(scan).is_some()
                {
                    columns.extend(
                        scan.projected_schema.fields().iter().map(|own| own.name().clone()),
                    );
                    tests.push(unnormalize_cols(scan.filters.iter().cloned()));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let names = || self.schema.fields().iter().map(|own| own.name());
        let all = self.source.schema().columns().into_iter().zip(names());
        let mut plan = LogicalPlanBuilder::from(self.source.clone())
            .project(all.map(|(own, name)| Expr::Column(own).alias(name)))?;

        // What every reader asks of one column is a test of its own, so that it can prune.
        let either = |chosen: &dyn Fn(&Expr) -> bool| {
            let each = tests
                .iter()
                .map(|own| conjunction(own.iter().filter(|test| chosen(test)).cloned()));
            disjunction(each.collect::<Option<Vec<_>>>()?)
        };
        let of_each = names()
            .map(Column::new_unqualified)
            .filter_map(|column| either(&|test| test.column_refs() == HashSet::from([&column])));
        if let Some(test) = conjunction(of_each.chain(either(&|_| true))) {
            plan = plan.filter(test)?;
        }
        let kept = names().filter(|name| readers.is_empty() || columns.contains(*name));
        Ok(plan.project(kept.map(|name| Expr::Column(Column::new_unqualified(name))))?.build()?)
    }

    pub(super) fn of(scan: &TableScan) -> Option<&Self> {
        (&*scan.source as &dyn std::any::Any).downcast_ref()
    }

    /// What takes the place of a scan of it.
    pub(super) fn serve(&self, scan: &TableScan) -> Result<LogicalPlan> {
        let (rows, source) = self
            .held
            .get()
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("shared rows were read too early"))?;
        let schema = DFSchema::try_from_qualified_schema(NAME, rows.schema())?;
        let kept = Kept {
            estimated_rows: rows.rows() as f64,
            rows,
            source,
            label: Label { name: NAME.into(), markers: Vec::new() },
            has_run: true,
            has_join: false,
            placement: None,
            filters: Mutex::default(),
        };
        let columns = scan.projected_schema.columns().into_iter().map(Expr::Column).collect();
        Projection::try_new(columns, Role::Kept(kept).into_plan(&schema.into(), None).into())
            .map(LogicalPlan::Projection)
    }
}

impl TableSource for Shared {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn supports_filters_pushdown(&self, predicates: &[&Expr]) -> Result<Vec<PushDown>> {
        Ok(predicates
            .iter()
            .map(|own| if is_pure(own) { PushDown::Inexact } else { PushDown::Unsupported })
            .collect())
    }
}
