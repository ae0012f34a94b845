//! From a query's tree to a logical plan: names, types and functions.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RawBinaryExpr, RelationPlanner,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, Operator, ScalarUDF, TableSource, WindowUDF,
    lit,
};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use sqlparser::ast::{self, BinaryOperator};
use tamis_functions::{external, functions};
use tamis_model::{ColumnType, check_database};
use tamis_sql::Query;

use super::context::Context;
use super::files;
use super::origin::{Origin, origin};
use super::sample::Samples;
use super::source::Source;
use crate::error::{Failure, Outcome};

/// Resolves the names of one statement.
pub(crate) struct Analysis<'a> {
    context: &'a Context,
    /// By the name that stands for each in the tree.
    files: HashMap<String, Arc<Source>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
    samples: [Arc<dyn RelationPlanner>; 1],
}

impl<'a> Analysis<'a> {
    /// For a statement that has constants, and no query.
    pub fn new(context: &'a Context) -> Self {
        let mut planners = SessionStateDefaults::default_expr_planners();
        planners.insert(0, Arc::new(Operators));
        Self { context, files: HashMap::new(), planners, samples: [Arc::new(Samples)] }
    }

    pub fn of(context: &'a Context, query: &Query) -> Outcome<Self> {
        query.notices.iter().for_each(|notice| context.recorder.warn(notice.clone()));
        let open = |file: &tamis_sql::FileReference| {
            Ok((file.name.clone(), Arc::new(files::open(file, &context.recorder)?)))
        };
        Ok(Self {
            files: query.files.iter().map(open).collect::<Outcome<_>>()?,
            ..Self::new(context)
        })
    }

    pub fn plan(&self, query: &Query) -> Outcome<LogicalPlan> {
        Ok(SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query.tree.clone()))?)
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
        for file in self.files.values_mut() {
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

    /// An expression that reads no column.
    pub fn constant(&self, expr: ast::Expr) -> Outcome<Expr> {
        Ok(SqlToRel::new(self).sql_to_expr(expr, &DFSchema::empty(), &mut PlannerContext::new())?)
    }
}

impl ContextProvider for Analysis<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        for database in name.catalog().into_iter().chain(name.schema()) {
            check_database(database).map_err(external)?;
        }
        Ok(match self.files.get(name.table()) {
            Some(files) => Arc::clone(files) as _,
            None => Arc::new(Source::table(self.context.table(name.table())?)),
        })
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let known = SessionStateDefaults::default_table_functions();
        let function = known.iter().find(|function| function.name().eq_ignore_ascii_case(name));
        let function =
            function.ok_or_else(|| plan_datafusion_err!("there is no table function {name}"))?;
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
        &self.samples
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions().scalar.get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions().aggregate.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions().window.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.context.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        functions().scalar.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        functions().aggregate.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        functions().window.keys().cloned().collect()
    }
}

/// Plans arithmetic, `substr`, and the operators that `tamis_sql` writes for casts, literals and
/// members.
#[derive(Debug)]
struct Operators;

impl ExprPlanner for Operators {
    /// `substr` is syntax to the parser, so it would not be looked up by name.
    fn plan_substring(&self, arguments: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(match functions().scalar.get("substring") {
            Some(function) => PlannerResult::Planned(function.call(arguments)),
            None => PlannerResult::Original(arguments),
        })
    }

    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match &raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::MyIntegerDivide => Operator::IntegerDivide,
            BinaryOperator::Custom(name)
                if [tamis_sql::CAST, tamis_sql::LITERAL].contains(&name.as_str()) =>
            {
                let to = raw.right.as_literal().and_then(ScalarValue::try_as_str).flatten();
                let to: ColumnType = to.unwrap_or_default().parse().map_err(Failure::from)?;
                return Ok(PlannerResult::Planned(match name.as_str() {
                    tamis_sql::CAST => tamis_functions::cast(raw.left, to)?,
                    _ => tamis_functions::fit(raw.left, to, "bad literal".into())?,
                }));
            }
            BinaryOperator::Custom(name) if name == tamis_sql::MEMBER => {
                return tamis_functions::member(raw.left, raw.right, schema)
                    .map(PlannerResult::Planned);
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(match tamis_functions::arithmetic(raw.left, operator, raw.right, schema)? {
            Ok(planned) => PlannerResult::Planned(planned),
            Err([left, right]) => {
                PlannerResult::Original(RawBinaryExpr { op: raw.op, left, right })
            }
        })
    }
}
