//! The relations in FROM: tables, views, files, subqueries and LATERAL VIEWs.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::{Expr, lit};
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, JoinOperator, NullInclusion, ObjectName, TableFactor,
};

use tamis_functions::TypedExpr;
use tamis_model::{Error, INFORMATION_SCHEMA, TableName};
use tamis_sql::{AsOf, Name};

use super::aggregate::check_row_expr;
use super::scope::{Enclosing, NamedColumn, Relation, Scope, folded, read_alias};
use super::{Binder, file_name, information_schema};
use crate::error::{EngineError, Result};
use crate::logical::{Alias, Attribute, NewColumns, Operator, Plan, exprs};
use crate::names::{Namespace, ResolvedTable, database_named};
use crate::source::BaseRelation;

fn name_parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| part.as_ident()).map(folded).collect()
}

fn plain_arguments<'a>(
    name: &str,
    written: &'a ast::TableFunctionArgs,
) -> Result<Vec<&'a ast::Expr>> {
    let plain = |argument: &'a FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) if written.settings.is_none() => Ok(expr),
        other => {
            Err(EngineError::invalid(format!("{other} is not supported as an argument of {name}")))
        }
    };
    written.args.iter().map(plain).collect()
}

fn provided(name: &str, provider: Arc<dyn TableProvider>, rows: Option<f64>) -> Relation {
    let defines = Attribute::of_relation(name, &provider.schema(), |_| None);
    Relation::of(Plan::new(Operator::Provider { provider, rows }, Vec::new(), defines))
        .qualified(None, name)
}

fn in_memory(name: &str, table: Arc<MemTable>) -> Relation {
    let batches = table.batches.first().and_then(|batches| batches.try_read().ok());
    let rows = batches.map(|batches| batches.iter().map(|batch| batch.num_rows() as f64).sum());
    provided(name, table, rows)
}

/// The length of `range` with these arguments, if they are integers.
fn series_length(arguments: &[Expr]) -> Option<f64> {
    let integer = |argument: &Expr| match argument.as_literal()? {
        ScalarValue::Int64(value) => value.map(|value| value as f64),
        _ => None,
    };
    let (start, end, step) = match arguments.iter().map(integer).collect::<Option<Vec<_>>>()?[..] {
        [end] => (0.0, end, 1.0),
        [start, end] => (start, end, 1.0),
        [start, end, step] => (start, end, step),
        _ => return None,
    };
    Some(((end - start) / step).ceil().max(1.0))
}

impl Binder<'_> {
    pub(super) fn table_factor(
        &self,
        factor: &TableFactor,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        self.statement.budget.add_relation()?;
        let (rows, alias) = match factor {
            TableFactor::Table { name, alias, args: Some(arguments), .. } => {
                let parts = name_parts(name);
                let rows = match self.is_view_with_parameters(&parts)? {
                    true => self.named_relation(
                        &parts,
                        &plain_arguments(&parts.join("."), arguments)?,
                        None,
                        None,
                        enclosing,
                    )?,
                    false => self.table_function(&parts.join("."), arguments, enclosing)?,
                };
                (rows, alias)
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                alias,
                ..
            } => (
                self.pivot(
                    self.table_factor(table, enclosing)?,
                    aggregate_functions,
                    value_column,
                    value_source,
                    enclosing,
                )?,
                alias,
            ),
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let keeps_nulls = *null_inclusion == Some(NullInclusion::IncludeNulls);
                (
                    self.unpivot(
                        self.table_factor(table, enclosing)?,
                        (value, name),
                        columns,
                        keeps_nulls,
                        enclosing,
                    )?,
                    alias,
                )
            }
            TableFactor::Table { name, alias, version, .. } => {
                let as_of = version.as_ref().map(AsOf::try_from).transpose()?;
                let shown = alias.as_ref().map(|alias| read_alias(alias).0);
                (self.named_relation(&name_parts(name), &[], as_of, shown, enclosing)?, alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, .. } => {
                (self.query(subquery, enclosing)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.tables_and_joins(std::slice::from_ref(table_with_joins), enclosing)?, alias)
            }
            _ => {
                let message = "LATERAL before a subquery is not supported; write a join";
                return Err(Error::unsupported(message).into());
            }
        };
        let mut rows = rows.without_shared_columns();
        if let Some(alias) = alias {
            rows = rows.aliased(alias)?;
        }
        match factor {
            TableFactor::Table { sample: Some(sample), .. } => self.sample(rows, sample),
            _ => Ok(rows),
        }
    }

    fn is_view_with_parameters(&self, parts: &[String]) -> Result<bool> {
        let Name { database, table } = Name::of_dotted(&parts.join("."));
        let name =
            TableName { database: database_named(database.as_deref(), &self.database), table };
        let entry = if name.catalog().is_none() { self.context.names.find(&name)? } else { None };
        Ok(entry.is_some_and(|entry| {
            entry.table.kind.as_view().is_some_and(|view| !view.parameters.is_empty())
        }))
    }

    /// `arguments` are for a view that has parameters. `alias` is only what plans will call its columns.
    fn named_relation(
        &self,
        parts: &[String],
        arguments: &[&ast::Expr],
        as_of: Option<AsOf>,
        alias: Option<String>,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        // Hive prints `db.t` inside one pair of backticks.
        let Name { database, table } = Name::of_dotted(&parts.join("."));
        let table = table.as_str();
        let scan = |source| Relation::of(Plan::table_as(source, alias.as_deref().unwrap_or(table)));
        if database.is_none() && arguments.is_empty() {
            let not_in_catalog = if table.starts_with('@') {
                Some(self.table_variable(table)?)
            } else if let Some(shared) =
                self.shared.as_ref().filter(|_| table == tamis_model::markers::SOURCE)
            {
                Some(shared.clone())
            } else if let Some(source) = self.sources.get(table) {
                let rows = scan(Arc::clone(source));
                // That of an UPDATE or a MERGE has to carry the columns that stay as they are.
                Some(match source.entry() {
                    Some(target) => self.with_forbidden_names(target, rows),
                    None if self.within.is_empty() => rows,
                    None => self.file_as_view_input(alias.as_deref().unwrap_or_default(), rows),
                })
            } else if let Some(rows) = self.cte(table, enclosing)? {
                Some(rows)
            } else {
                let frame =
                    self.context.names.session.frames.get(table).filter(|_| self.within.is_empty());
                frame.map(|frame| in_memory(table, Arc::clone(frame)))
            };
            match not_in_catalog {
                Some(_) if as_of.is_some() => {
                    return Err(EngineError::invalid(
                        "only a table or a view has a past; AS OF cannot follow a file, a CTE or a frame",
                    ));
                }
                Some(rows) => return Ok(rows),
                None => {}
            }
        }
        let names = self.context.names;
        let database = database_named(database.as_deref(), &self.database);
        let rows = if database == INFORMATION_SCHEMA {
            in_memory(
                table,
                information_schema::table(
                    &Namespace {
                        as_of: as_of.map(|as_of| self.version(&as_of)).transpose()?.or(names.as_of),
                        ..names.clone()
                    },
                    table,
                )?,
            )
        } else {
            let name = TableName { database: database.clone(), table: table.into() };
            let resolved = self.resolve(&name, as_of.clone())?;
            let entry = resolved.entry.clone();
            let definition = entry.clone();
            let table_id = resolved.lake.is_none().then_some(entry.id);
            self.statement.tables_read.lock().extend(entry.as_of.is_none().then(|| entry.clone()));
            let mut file_name = None;
            let rows = match entry.table.kind.as_view() {
                Some(view) => {
                    if !entry
                        .table
                        .all_columns()
                        .any(|column| names.rights.may_read_column(&entry, column))
                    {
                        names.rights.check_table(tamis_model::Privilege::Select, &entry)?;
                    }
                    let name = &entry.table.name;
                    let rows = self
                        .view(&entry, view, arguments)
                        .map_err(|failure| failure.in_view(name))?;
                    Relation {
                        plan: rows.plan.below(Operator::Alias(Alias::Name(table.into()))),
                        ..rows
                    }
                }
                None if self.reads_file_names
                    && definition.table.column(tamis_model::markers::INPUT_FILE_NAME).is_err() =>
                {
                    let rows;
                    (rows, file_name) = file_name::scan(
                        &names.transaction,
                        resolved,
                        alias.as_deref().unwrap_or(table),
                    );
                    rows
                }
                None => scan(Arc::new(BaseRelation::table(resolved))),
            };
            let mut rows = self.table_as_view_input(
                (name, as_of.as_ref()),
                table_id,
                &definition.table,
                self.readable(&definition, rows)?,
            );
            rows.columns.extend(file_name);
            rows
        };
        // A column is qualified by its database's name within its catalog.
        Ok(rows.qualified(database.rsplit('.').next(), table))
    }

    fn resolve(&self, name: &TableName, as_of: Option<AsOf>) -> Result<ResolvedTable> {
        let names = self.context.names;
        let Some(as_of) = as_of else { return Ok(names.resolve(name)?) };
        if names.is_in_lake(name)? {
            return Ok(names.resolve_past(name, &self.iceberg_point(&as_of)?)?);
        }
        let entry = names.past_relation(name, self.version(&as_of)?)?;
        match entry.table.kind.iceberg_location() {
            Some(_) => Err(EngineError::unsupported(format!(
                "table {name} was Iceberg's then, and the warehouse has no past of it; UNDROP it first"
            ))),
            None => Ok(entry.into()),
        }
    }

    fn table_function(
        &self,
        name: &str,
        arguments: &ast::TableFunctionArgs,
        enclosing: Enclosing,
    ) -> Result<Relation> {
        if tamis_functions::function_named(name).is_ok_and(|function| function.is_generator()) {
            let one_row = Relation { plan: Plan::one_row(), columns: Vec::new() };
            return Ok(self
                .generate(
                    one_row,
                    (name, arguments),
                    &[],
                    false,
                    &Scope::new(&[], Enclosing { scope: None, ..enclosing }),
                )?
                .qualified(None, name));
        }
        // DataFusion asks for a session, and its table functions take nothing from it.
        static SESSION: LazyLock<SessionState> =
            LazyLock::new(|| SessionStateBuilder::new().build());
        let known = SessionStateDefaults::default_table_functions();
        let function = known.iter().find(|function| function.name() == name).ok_or_else(|| {
            let message = format!(
                "there is no table function, generator or view with parameters called {name}"
            );
            Error::invalid(message).about(name)
        })?;
        let value = |written| match exprs::constant(&self.constant(written)?.expr)? {
            integer if integer.data_type().is_integer() => {
                Ok(lit(integer.cast_to(&DataType::Int64)?))
            }
            other => Ok::<_, EngineError>(lit::<ScalarValue>(other)),
        };
        let values =
            plain_arguments(name, arguments)?.into_iter().map(value).collect::<Result<Vec<_>>>()?;
        let provider =
            function.create_table_provider_with_args(TableFunctionArgs::new(&values, &*SESSION));
        let provider = provider.map_err(|_| {
            Error::invalid(format!(
                "write {name}([start,] end [, step]), with integers and a step that is not 0"
            ))
            .about(name)
        })?;
        Ok(provided(name, provider, series_length(&values)))
    }

    /// `rows LATERAL VIEW [OUTER] generator(arguments) alias AS column, ...`
    pub(super) fn lateral_view(
        &self,
        rows: Relation,
        view: &ast::Join,
        scope: &Scope,
    ) -> Result<Relation> {
        let TableFactor::Table { name, alias: Some(alias), args: Some(written), .. } =
            &view.relation
        else {
            return Err(EngineError::invalid(
                "write LATERAL VIEW generator(arguments) alias AS column, ...",
            ));
        };
        self.statement.budget.add_relation()?;
        let input_width = rows.columns.len();
        let is_outer = view.join_operator == JoinOperator::OuterApply;
        if let Some((name, _)) =
            self.user_function(name)?.filter(|(_, function)| function.is_class())
        {
            return Err(EngineError::unsupported(format!(
                "function {name} is a Java class, which Tamis cannot run; supply a function that gives an array, in SQL or Python, and write LATERAL VIEW explode({name}(...))"
            )));
        }
        let mut rows = self.generate(
            rows,
            (&name_parts(name).join("."), written),
            &alias.columns,
            is_outer,
            scope,
        )?;
        rows.columns[input_width..]
            .iter_mut()
            .for_each(|column| column.table = Some(folded(&alias.name)));
        Ok(rows)
    }

    /// Each of `rows`, once for each row that a generator gives for it. `names` may name the new columns.
    fn generate(
        &self,
        rows: Relation,
        (name, written): (&str, &ast::TableFunctionArgs),
        names: &[ast::TableAliasColumnDef],
        is_outer: bool,
        scope: &Scope,
    ) -> Result<Relation> {
        let mut computed = NewColumns::default();
        let mut arguments = Vec::new();
        for argument in &written.args {
            for value in self.argument(argument, scope)? {
                check_row_expr(&value.expr, &rows.plan, "a generator")?;
                arguments.push(match value.expr.as_literal() {
                    Some(_) => value,
                    None => computed.column_for("argument", value, &rows.plan).typed(),
                });
            }
        }
        let mut generated = tamis_functions::generate(name, arguments, &self.environment)?;
        generated.columns = self.members_as_view_input(("generator", name), generated.columns)?;
        let given = names.len();
        let needed = generated.columns.len();
        if given > 0 && given != needed {
            return Err(EngineError::invalid(format!(
                "{name} gives {needed} columns here, but AS names {given}"
            )));
        }

        let input = computed.over(rows.plan);
        let mut computed = NewColumns::default();
        let add = |(position, (name, value)): (usize, (String, TypedExpr))| {
            let name = names.get(position).map_or(name, |column| folded(&column.name));
            computed.add(&name, value)
        };
        let mut new_columns: Vec<_> = generated.columns.into_iter().enumerate().map(add).collect();
        let mut plan = computed.over(input);
        if generated.are_arrays {
            let is_outer = generated.is_outer || is_outer;
            (plan, new_columns) = self.unnest(plan, &new_columns, is_outer)?;
        }
        let named = |column: Attribute| NamedColumn::new(column.name(), column.clone());
        Ok(Relation {
            plan,
            columns: rows.columns.into_iter().chain(new_columns.into_iter().map(named)).collect(),
        })
    }

    /// Also gives the columns of the arrays' items.
    pub(super) fn unnest(
        &self,
        input: Plan,
        arrays: &[Attribute],
        is_outer: bool,
    ) -> Result<(Plan, Vec<Attribute>)> {
        let item = |array: &Attribute| match &array.data_type {
            DataType::List(item) => Ok(Attribute::new(array.name(), item.data_type().clone())),
            _ => Err(EngineError::internal("a generator gave no array")),
        };
        let items = arrays.iter().map(item).collect::<Result<Vec<_>>>()?;
        let arrays = arrays.iter().map(Attribute::expr).collect();
        let plan = Plan::new(Operator::Unnest { arrays, is_outer }, vec![input], items.clone());
        // Text inside an array is not held as it is in a column.
        let mut computed = NewColumns::default();
        let held = |item: Attribute| match item
            .column_type()
            .filter(|held| held.arrow() != item.data_type)
        {
            Some(held) => {
                Ok(computed.add(item.name(), item.typed().cast(held, self.environment.zone)?))
            }
            None => Ok::<_, EngineError>(item),
        };
        let items = items.into_iter().map(held).collect::<Result<_>>()?;
        Ok((computed.over(plan), items))
    }
}
