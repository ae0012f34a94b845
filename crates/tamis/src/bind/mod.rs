//! From a query's tree to a logical plan.
//!
//! Names and types are settled from the leaves up, each before anything is built on it: a UNION's
//! column has its final type before an expression reads it, and a USING key is one column before
//! WHERE names it. Nothing later looks up a name or coerces a value.
//!
//! A CTE or a view is bound again wherever it is used, so predicates and filters pass through it
//! as through any subquery. [`Budget`] bounds what that can grow to.

mod access;
mod aggregate;
mod budget;
mod call;
mod cte;
mod expr;
mod file_name;
mod from;
pub(crate) mod information_schema;
mod interval;
mod join;
mod lake_view;
mod lambda;
mod literal;
mod past;
mod pivot;
mod placeholders;
mod query;
mod sample;
mod scope;
mod select;
mod set_operation;
mod sort;
mod spark_view;
mod star;
mod subquery;
mod user_function;
mod variable;
mod view;
mod view_inputs;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use parking_lot::Mutex;
use sqlparser::ast;
use tamis_catalog::{FunctionEntry, TableEntry, TableId, Version};
use tamis_functions::{Environment, TypedExpr};
use tamis_model::ViewInput;
use tamis_model::{ColumnType, Privilege, TableName};
use tamis_sql::{Hint, Parameter, Query};
use tokio_util::sync::CancellationToken;

use self::budget::Budget;
use self::scope::{Ctes, Enclosing, Scope};
use self::view::ParsedView;
use self::view_inputs::ViewInputs;
use super::logical::{Attribute, NewColumns, Operator, Plan};
use crate::definitions::{InferredTypes, Variable, Variables};
use crate::error::{EngineError, Result};
use crate::metrics::Warnings;
use crate::names::Namespace;
use crate::settings::{Clock, Settings};
use crate::source::{BaseRelation, in_place};

pub(crate) use self::scope::Relation;

/// All that binding depends on. The binder reads the catalog and files' schemas through it. It has
/// nothing with which to run a query.
#[derive(Clone, Copy)]
pub(crate) struct BindContext<'a> {
    pub names: &'a Namespace,
    pub clock: Clock,
    pub settings: &'a Settings,
    pub user: &'a str,
    /// The values of the statement's placeholders, in order.
    pub parameters: &'a [Parameter],
    /// Where to note the types that those need, if that is what the statement is bound for.
    pub inferred_types: Option<&'a InferredTypes>,
    /// Where it reports what does not stop it, such as a hint that it cannot read.
    pub warnings: &'a Warnings,
    pub cancel: &'a CancellationToken,
}

/// Binds the query of one statement, or of one view.
pub(crate) struct Binder<'a> {
    context: BindContext<'a>,
    /// Where a name with no database is looked for.
    database: String,
    environment: Environment,
    /// The files that it reads, and whatever else has a name of our own in the tree.
    pub sources: HashMap<String, Arc<BaseRelation>>,
    /// What [`tamis_model::markers::SOURCE`] stands for.
    pub shared: Option<Relation>,
    /// The views that it is inside.
    within: Vec<TableName>,
    /// The user's functions that it is inside.
    calls: Vec<String>,
    /// A script's variables or, inside a view or a function, its constant arguments.
    variables: Variables,
    /// Whether it binds the text of a view or a function that is being made.
    is_defining: bool,
    /// The name of the view that it binds, if Spark has made that.
    spark_view: Option<String>,
    /// Whether its query names `INPUT__FILE__NAME`.
    reads_file_names: bool,
    view_inputs: Mutex<ViewInputs>,
    statement: Arc<StatementState>,
}

/// What the binders of a statement and of its views have in common.
#[derive(Default)]
struct StatementState {
    hints: Mutex<Vec<Hint>>,
    /// Each by its id, and the version that defined it.
    views: Mutex<HashMap<(TableId, Version), Arc<ParsedView>>>,
    /// The catalog's functions, for each version at which one was looked for.
    functions: Mutex<HashMap<Option<Version>, Arc<[FunctionEntry]>>>,
    /// The tables and views that it has read, as they are now.
    tables_read: Mutex<Vec<TableEntry>>,
    budget: Budget,
}

/// Binds an expression over some rows. See [`Binder::over_source`].
pub(crate) type BindExpr<'a> = &'a dyn Fn(&ast::Expr, &Relation) -> Result<TypedExpr>;

impl<'a> Binder<'a> {
    /// For a statement that has constants, and no query.
    pub fn new(context: BindContext<'a>) -> Self {
        Self {
            variables: Arc::clone(&context.names.session.variables),
            ..Self::in_database(context, &context.names.current_database, Arc::default())
        }
    }

    fn in_database(
        context: BindContext<'a>,
        database: &str,
        statement: Arc<StatementState>,
    ) -> Self {
        let names = context.names.clone();
        let default_database = database.to_string();
        let environment = Environment {
            now: context.clock.now,
            zone: context.clock.zone,
            user: context.user.into(),
            database: names.current_database.clone(),
            latest_partition: Arc::new(move |table| {
                names.latest_partition(&default_database, table)
            }),
        };
        Self {
            context,
            database: database.into(),
            environment,
            sources: HashMap::new(),
            shared: None,
            within: Vec::new(),
            calls: Vec::new(),
            variables: Variables::default(),
            reads_file_names: false,
            is_defining: false,
            spark_view: None,
            view_inputs: Mutex::default(),
            statement,
        }
    }

    /// For a statement that has `query`, whose files are opened to learn their columns.
    pub fn of(context: BindContext<'a>, query: &Query) -> Result<Self> {
        let binder = Self::new(context);
        Ok(Self {
            sources: binder.open(query)?,
            reads_file_names: query.reads_file_names,
            ..binder
        })
    }

    /// Takes a query's notices and hints, and opens its files.
    fn open(&self, query: &Query) -> Result<HashMap<String, Arc<BaseRelation>>> {
        let BindContext { names, clock, warnings, .. } = self.context;
        query.notices.iter().for_each(|notice| warnings.add(notice.clone()));
        self.statement.hints.lock().extend(query.hints.iter().cloned());
        let open = |file: &tamis_sql::FileReference| {
            let source =
                in_place::open(file, &names.paths(Privilege::Select), clock.zone, warnings)?;
            Ok((file.name.clone(), Arc::new(source)))
        };
        query.files.iter().map(open).collect()
    }

    /// The query's hints, and those of the views that have been bound for it.
    pub fn hints(&self) -> Vec<Hint> {
        self.statement.hints.lock().clone()
    }

    /// Whether it binds a view or a function, whose meaning no session's settings may change.
    fn is_in_definition(&self) -> bool {
        !self.within.is_empty() || !self.calls.is_empty()
    }

    pub fn tables_read(&self) -> Vec<TableEntry> {
        self.statement.tables_read.lock().clone()
    }

    /// The plan's columns are the query's, under their names.
    pub fn plan(&self, query: &Query) -> Result<Plan> {
        self.statement.budget.reset();
        let rows = self.query(&query.tree, Enclosing::default())?;
        let mut outputs = NewColumns::default();
        for column in &rows.columns {
            outputs.add(&column.name, column.attribute.typed());
        }
        Ok(outputs.only(rows.plan))
    }

    /// Plans a query whose columns are going into columns of these types.
    ///
    /// A CSV column that goes straight into a text column keeps its text. Read as the number that
    /// it looks like, `1.10` could arrive as `1.1`.
    pub fn plan_into(&mut self, query: &Query, types: &[ColumnType]) -> Result<Plan> {
        let plan = self.plan(query)?;
        let mut is_retyped = false;
        for file in self.sources.values_mut() {
            let as_text = plan.columns.iter().zip(types).filter(|(_, to)| to.is_text());
            let positions = as_text.filter_map(|(column, _)| position_in(file, &plan, column));
            if let Some(retyped) = in_place::with_text_columns(file, &positions.collect::<Vec<_>>())
            {
                *file = Arc::new(retyped);
                is_retyped = true;
            }
        }
        if is_retyped { self.plan(query) } else { Ok(plan) }
    }

    /// Plans the query of a view that is to have this name, which it must not read.
    pub fn plan_view(
        mut self,
        name: &TableName,
        query: &Query,
        parameters: &[(String, ColumnType)],
    ) -> Result<(Plan, Vec<ViewInput>)> {
        let stand_in = |(name, declared): &(String, ColumnType)| {
            Ok((name.clone(), Variable::Scalar(self.stand_in(declared)?)))
        };
        self.variables = Arc::new(parameters.iter().map(stand_in).collect::<Result<_>>()?);
        self.within.push(name.clone());
        self.is_defining = true;
        Ok((self.plan(query)?, self.view_inputs.into_inner().known))
    }

    /// For a `SELECT * FROM ... [WHERE ...]` that the parser made of another statement's clauses.
    /// `build` gets its rows under their own names, and may bind more expressions over them.
    pub fn over_source<T>(
        &self,
        query: &Query,
        build: impl FnOnce(Relation, BindExpr) -> Result<T>,
    ) -> Result<T> {
        let ast::SetExpr::Select(select) = &*query.tree.body else {
            return Err(EngineError::invalid(
                "FROM must be followed by tables and joins alone here",
            ));
        };
        let ctes = Ctes::new(query.tree.with.as_ref(), Enclosing::default())?;
        let rows = self.filtered_input(select, ctes.enclosing())?;
        let bind = |expr: &ast::Expr, rows: &Relation| {
            self.row_expr(
                expr,
                &Scope::new(&rows.columns, ctes.enclosing()),
                &rows.plan,
                "SET or WHEN",
            )
        };
        let built = build(rows, &bind)?;
        self.check_unused(&ctes)?;
        Ok(built)
    }

    /// An expression that reads no column.
    pub fn constant(&self, expr: &ast::Expr) -> Result<TypedExpr> {
        let scope = Scope::new(&[], Enclosing::default());
        self.row_expr(expr, &scope, &Plan::one_row(), "a constant")
    }
}

/// The position in `source` of the column that arrives unchanged as `column`, if one does.
fn position_in(source: &Arc<BaseRelation>, plan: &Plan, column: &Attribute) -> Option<usize> {
    let definer = plan.nodes().find(|node| node.defines.contains(column))?;
    let position = definer.defines.iter().position(|defined| defined == column)?;
    let follow = |expr: &Expr, input: &Plan| position_in(source, input, input.attribute(expr)?);
    match &definer.operator {
        Operator::Table { source: read, .. } => Arc::ptr_eq(read, source).then_some(position),
        Operator::Compute(exprs) => follow(&exprs[position], &definer.inputs[0]),
        _ => None,
    }
}
