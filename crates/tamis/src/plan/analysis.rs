//! From a query's tree to a logical plan: names, types and functions.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionStateDefaults;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, Partitioning, Repartition,
    ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use parking_lot::Mutex;
use sqlparser::ast;
use tamis_functions::StandIn;
use tamis_model::{ColumnType, INFORMATION_SCHEMA, Table, TableName, View};
use tamis_sql::{Hint, Query};

use super::context::Context;
use super::operators::Operators;
use super::origin::{Origin, origin};
use super::relations::Relations;
use super::sample::Samples;
use super::source::Source;
use super::{files, information};
use crate::error::{Failure, Outcome};

const MAX_NESTED_VIEWS: usize = 64;

/// Resolves the names of one query.
pub(crate) struct Analysis<'a> {
    context: &'a Context,
    /// Where a name with no database is looked for.
    database: String,
    /// The files that it reads, and whatever else has a name of our own in the tree.
    pub sources: HashMap<String, Arc<Source>>,
    /// The views that it is inside, and those that it has planned.
    within: Vec<TableName>,
    views: Mutex<HashMap<TableName, Arc<PlannedView>>>,
    hints: Mutex<Vec<Hint>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    relations: [Arc<dyn RelationPlanner>; 2],
}

impl<'a> Analysis<'a> {
    /// For a statement that has constants, and no query.
    pub fn new(context: &'a Context) -> Self {
        Self::in_database(context, &context.settings.database)
    }

    fn in_database(context: &'a Context, database: &str) -> Self {
        let environment = context.environment(database);
        let mut planners = SessionStateDefaults::default_expr_planners();
        planners.insert(0, Arc::new(Operators(environment.clone())));
        Self {
            context,
            database: database.into(),
            sources: HashMap::new(),
            within: Vec::new(),
            views: Mutex::default(),
            hints: Mutex::default(),
            planners,
            relations: [Arc::new(Samples), Arc::new(Relations { environment, shared: None })],
        }
    }

    pub fn of(context: &'a Context, query: &Query) -> Outcome<Self> {
        Self::new(context).reading(query)
    }

    fn reading(mut self, query: &Query) -> Outcome<Self> {
        let recorder = &self.context.recorder;
        query.notices.iter().for_each(|notice| recorder.warn(notice.clone()));
        for file in &query.files {
            self.sources.insert(
                file.name.clone(),
                Arc::new(files::open(file, &self.context.surroundings.roots, recorder)?),
            );
        }
        self.hints = Mutex::new(query.hints.clone());
        Ok(self)
    }

    /// Gives the plan that [`tamis_sql::SOURCE`] stands for.
    pub fn share(&mut self, rows: LogicalPlan) {
        let environment = self.context.environment(&self.database);
        self.relations[1] = Arc::new(Relations { environment, shared: Some(rows) });
    }

    /// The query's hints, and those of the views that have been planned for it.
    pub fn hints(&self) -> Vec<Hint> {
        self.hints.lock().clone()
    }

    pub fn plan(&self, query: &Query) -> Outcome<LogicalPlan> {
        let plan =
            SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query.tree.clone()))?;
        Ok(plan.transform_up_with_subqueries(undistributed)?.data)
    }

    /// Plans a query whose columns are going into columns of these types.
    ///
    /// A CSV column that goes straight into a text column keeps its text. Read as the number that
    /// it looks like, `1.10` could arrive as `1.1`.
    pub fn plan_into(&mut self, query: &Query, types: &[ColumnType]) -> Outcome<LogicalPlan> {
        let plan = self.plan(query)?;
        let as_text = (0..plan.schema().fields().len()).zip(types).filter(|(_, to)| to.is_text());
        let origins: Vec<_> = as_text.filter_map(|(at, _)| origin(&plan, at)).collect();
        let mut changed = false;
        for file in self.sources.values_mut() {
            let own = origins.iter().filter_map(|origin| match origin {
                Origin::Column(source, position) if Arc::ptr_eq(source, file) => Some(*position),
                _ => None,
            });
            if let Some(retyped) = files::with_text_columns(file, &own.collect::<Vec<_>>()) {
                (*file, changed) = (Arc::new(retyped), true);
            }
        }
        if changed { self.plan(query) } else { Ok(plan) }
    }

    pub fn expression(&self, expr: ast::Expr, schema: &DFSchema) -> Outcome<Expr> {
        Ok(SqlToRel::new(self).sql_to_expr(expr, schema, &mut PlannerContext::new())?)
    }

    /// An expression that reads no column.
    pub fn constant(&self, expr: ast::Expr) -> Outcome<Expr> {
        self.expression(expr, &DFSchema::empty())
    }

    /// Plans the query of a view that is to have this name, which it must not read.
    pub fn plan_view(mut self, name: &TableName, query: &Query) -> Outcome<LogicalPlan> {
        self.within.push(name.clone());
        self.plan(query)
    }

    /// A view is planned in its place, so filters pass through it as through any subquery.
    fn view(&self, table: &Table, view: &View) -> Outcome<Arc<PlannedView>> {
        if let Some(known) = self.views.lock().get(&table.name) {
            return Ok(Arc::clone(known));
        } else if self.within.contains(&table.name) || self.within.len() == MAX_NESTED_VIEWS {
            let name = &table.name;
            return Err(Failure::invalid(format!(
                "view {name} would read itself, or views nest over {MAX_NESTED_VIEWS} deep"
            )));
        }
        let query = tamis_sql::parse_view(&view.query)?;
        let mut inner = Self::in_database(self.context, &view.database).reading(&query)?;
        inner.within = [&self.within[..], std::slice::from_ref(&table.name)].concat();
        let rows = inner.plan(&query)?;
        self.hints.lock().extend(inner.hints());

        // Its tables may have gained columns since, or had some renamed.
        let now = rows.schema().columns();
        let column = |(at, (then, column)): (usize, (&String, &tamis_model::Column))| {
            let same = now.get(at).filter(|_| now.len() == view.outputs.len());
            let own = same.or_else(|| now.iter().find(|own| own.name == *then));
            let own = own.ok_or_else(|| {
                Failure::invalid(format!("its query no longer gives the column {then}"))
            })?;
            Ok(Expr::Column(own.clone()).alias(&column.name))
        };
        let columns = view
            .outputs
            .iter()
            .zip(&table.columns)
            .enumerate()
            .map(column)
            .collect::<Outcome<Vec<_>>>()?;
        let planned =
            Arc::new(PlannedView(LogicalPlanBuilder::from(rows).project(columns)?.build()?));
        self.views.lock().insert(table.name.clone(), Arc::clone(&planned));
        Ok(planned)
    }

    fn relation(&self, written: &TableReference) -> Outcome<Arc<dyn TableSource>> {
        if let Some(own) = self.sources.get(written.table()) {
            return Ok(Arc::clone(own) as _);
        } else if let Some(frame) = self.context.surroundings.frames.get(written.table())
            && written.schema().is_none()
            && self.within.is_empty()
        {
            return Ok(provider_as_source(Arc::clone(frame) as _));
        } else if written.catalog().is_some() {
            return Err(Failure::invalid(format!(
                "{written} has three parts; write database.table"
            )));
        }
        let (database, table) = match (written.schema(), written.table().split_once('.')) {
            (None, Some(both)) => both,
            (database, _) => (database.unwrap_or(&self.database), written.table()),
        };
        if database == INFORMATION_SCHEMA {
            return information::table(self.context, table);
        }
        let entry =
            self.context.relation(&TableName { database: database.into(), table: table.into() })?;
        Ok(match &entry.table.view {
            Some(view) => self
                .view(&entry.table, view)
                .map_err(|failure| failure.in_view(&entry.table.name))?,
            None => Arc::new(Source::table(entry)),
        })
    }
}

/// DISTRIBUTE BY has no effect, but a wrong name in it is still an error.
fn undistributed(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Repartition(Repartition {
        input,
        partitioning_scheme: Partitioning::DistributeBy(keys),
    }) = plan
    else {
        return Ok(Transformed::no(plan));
    };
    for column in keys.iter().flat_map(Expr::column_refs) {
        if !input.exists(|below| Ok(below.schema().has_column(column)))? {
            input.schema().index_of_column(column)?;
        }
    }
    Ok(Transformed::yes(Arc::unwrap_or_clone(input)))
}

struct PlannedView(LogicalPlan);

impl TableSource for PlannedView {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.0))
    }
}

impl ContextProvider for Analysis<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        Ok(self.relation(&name)?)
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let known = SessionStateDefaults::default_table_functions();
        let function = known.iter().find(|function| function.name().eq_ignore_ascii_case(name));
        let function = function.ok_or_else(|| {
            plan_datafusion_err!(
                "there is no table function {name}; a generator goes in a LATERAL VIEW"
            )
        })?;
        let widen = |argument| match argument {
            Expr::Literal(ScalarValue::Int32(value), _) => {
                lit(ScalarValue::Int64(value.map(i64::from)))
            }
            other => other,
        };
        let arguments: Vec<_> = arguments.into_iter().map(widen).collect();
        let call = TableFunctionArgs::new(&arguments, &self.context.state);
        Ok(provider_as_source(function.create_table_provider_with_args(call)?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        StandIn::scalar(name)
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        Some(StandIn::aggregate(name))
    }

    /// DataFusion takes every other name from the aggregates.
    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        [first_value_udwf(), last_value_udwf(), nth_value_udwf()]
            .into_iter()
            .find(|own| own.name() == name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.context.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
