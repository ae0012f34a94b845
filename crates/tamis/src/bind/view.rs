//! A view's query, and which of its columns each of the view's is.

use std::collections::HashMap;
use std::sync::Arc;

use sqlparser::ast;
use tamis_catalog::TableEntry;

use tamis_model::{ErrorKind, TableName, View};
use tamis_sql::Query;

use super::scope::{Enclosing, NamedColumn, Relation};
use super::view_inputs::ViewInputs;
use super::{BindContext, Binder, lake_view, spark_view};
use crate::error::{EngineError, Result};

use crate::logical::{Alias, Operator};
use crate::source::BaseRelation;

const MAX_NESTED_VIEWS: usize = 64;

/// A view's query, and the files that it reads.
pub(super) struct ParsedView {
    query: Query,
    sources: HashMap<String, Arc<BaseRelation>>,
}

impl Binder<'_> {
    /// A view of the past reads its tables as of the same version.
    pub(super) fn view(
        &self,
        entry: &TableEntry,
        view: &View,
        arguments: &[&ast::Expr],
    ) -> Result<Relation> {
        let table = &entry.table;
        let variables = self.view_arguments(view, arguments)?;
        let key = (entry.id, entry.defined_at);
        let name = &table.name;
        if self.within.contains(name) || self.within.len() == MAX_NESTED_VIEWS {
            return Err(EngineError::invalid(format!(
                "view {name} would read itself, or views nest over {MAX_NESTED_VIEWS} deep"
            )));
        }
        let known = self.statement.views.lock().get(&key).cloned();
        let _repeat = self.statement.budget.enter(known.is_some());
        let names = self.context.names.within_view(entry)?;
        let reader = &self.context.names.rights;
        let hides_rows = !reader.is_administrator() && names.rights.user != reader.user;
        // The cause may name what the reader cannot see.
        let for_reader = |failure: EngineError| match failure.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound if hides_rows => {
                EngineError::new(failure.kind(), "it cannot be read, and its owner can see why")
            }
            _ => failure,
        };
        let inner = Binder::in_database(
            BindContext { names: &names, ..self.context },
            &view.database,
            Arc::clone(&self.statement),
        );
        let parsed = match known {
            Some(parsed) => parsed,
            None => {
                let query = tamis_sql::parse_view(&view.query)?;
                let parsed = Arc::new(ParsedView {
                    sources: inner.open(&query).map_err(for_reader)?,
                    query,
                });
                self.statement.views.lock().insert(key, Arc::clone(&parsed));
                parsed
            }
        };
        let binder = Binder {
            sources: parsed.sources.clone(),
            view_inputs: ViewInputs::new(view.inputs.clone()).into(),
            spark_view: lake_view::is_sparks(table).then(|| name.to_string()),
            variables,
            calls: self.calls.clone(),
            reads_file_names: parsed.query.reads_file_names,
            within: [&self.within[..], std::slice::from_ref(name)].concat(),
            ..inner
        };
        let mut rows =
            binder.query(&parsed.query.tree, Enclosing::default()).map_err(for_reader)?;
        if name.catalog().is_some() {
            lake_view::check(table, view, &rows.plan, self.context.clock.zone)?;
        }
        if let Some(view) = &binder.spark_view {
            spark_view::guard_plan(&mut rows.plan, view)?;
        }
        // Hive has written out each `*`, and may have named the columns apart from the query.
        let is_by_position = name.catalog().is_some() && binder.spark_view.is_none();
        let declared = table
            .columns
            .iter()
            .zip(outputs(&rows.columns, view, is_by_position).map_err(for_reader)?);
        let columns = declared
            .map(|(column, output)| NamedColumn::new(&column.name, output.attribute.clone()));
        let plan = if hides_rows {
            rows.plan.below(Operator::Alias(Alias::SecurityBarrier))
        } else {
            rows.plan
        };
        Ok(Relation { columns: columns.collect(), plan })
    }

    /// Refuses a view whose query the user could not run now.
    pub fn check_view(context: BindContext, name: &TableName, view: &View) -> Result<()> {
        let names = context.names.without_session();
        let context = BindContext { names: &names, ..context };
        let binder = Binder::in_database(context, &view.database, Binder::new(context).statement);
        let query = tamis_sql::parse_view(&view.query)?;
        let binder = Binder {
            sources: binder.open(&query)?,
            view_inputs: ViewInputs::new(view.inputs.clone()).into(),
            reads_file_names: query.reads_file_names,
            ..binder
        };
        binder.plan_view(name, &query, &view.parameters).map(drop)
    }
}

/// The column for each of the view's. Its files may have gained some since it was made, and so may its
/// tables if that was before views kept their inputs.
fn outputs<'a>(
    columns: &'a [NamedColumn],
    view: &View,
    is_by_position: bool,
) -> Result<Vec<&'a NamedColumn>> {
    // Each engine and release has its own name for an expression.
    let is_made_up = |name: &str| {
        name.starts_with("_c")
            || name.starts_with(|c: char| c.is_ascii_digit())
            || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let may_be = |(column, output): (&NamedColumn, &String)| {
        is_by_position
            || column.name.eq_ignore_ascii_case(output)
            || is_made_up(&column.name)
            || is_made_up(output)
    };
    if let Some(found) = by_unique_name(columns, &view.outputs) {
        return Ok(found);
    } else if columns.len() == view.outputs.len() && columns.iter().zip(&view.outputs).all(may_be) {
        return Ok(columns.iter().collect());
    }
    let first_named = |output: &String| {
        columns.iter().find(|column| column.name == *output).ok_or_else(|| {
            EngineError::invalid(format!("its query no longer gives the column {output}"))
        })
    };
    view.outputs.iter().map(first_named).collect()
}

/// Release 0.1.0 stored the column of `SELECT s.x` as `t.s[x]` or `_c1`. Those are taken in order.
fn by_unique_name<'a>(
    columns: &'a [NamedColumn],
    outputs: &[String],
) -> Option<Vec<&'a NamedColumn>> {
    let is_member = |output: &String| {
        (output.ends_with(']') || output.starts_with("_c"))
            && columns.iter().all(|column| column.name != *output)
    };
    let has_members = outputs.iter().any(is_member);
    let (members, others): (Vec<_>, Vec<_>) =
        columns.iter().partition(|column| has_members && column.is_member);
    let mut members = members.into_iter();
    let find = |output: &String| {
        if is_member(output) {
            return members.next();
        }
        let mut namesakes = others.iter().copied().filter(|column| column.name == *output);
        namesakes.next().filter(|_| namesakes.next().is_none())
    };
    outputs.iter().map(find).collect()
}
