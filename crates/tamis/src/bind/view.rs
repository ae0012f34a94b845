//! A view's query, and which of its columns each of the view's is.

use std::collections::HashMap;
use std::sync::Arc;

use sqlparser::ast;
use tamis_catalog::{TableEntry, TableId};

use tamis_model::View;
use tamis_model::{Table, TableName, ViewInput};
use tamis_sql::Query;

use super::scope::{Enclosing, NamedColumn, Relation};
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
        let inner = Binder::in_database(
            BindContext { names: &names, ..self.context },
            &view.database,
            Arc::clone(&self.statement),
        );
        let parsed = match known {
            Some(parsed) => parsed,
            None => {
                let query = tamis_sql::parse_view(&view.query)?;
                let parsed = Arc::new(ParsedView { sources: inner.open(&query)?, query });
                self.statement.views.lock().insert(key, Arc::clone(&parsed));
                parsed
            }
        };
        let binder = Binder {
            sources: parsed.sources.clone(),
            view_inputs: view.inputs.clone(),
            spark_view: lake_view::is_sparks(table).then(|| name.to_string()),
            variables,
            calls: self.calls.clone(),
            reads_file_names: parsed.query.reads_file_names,
            within: [&self.within[..], std::slice::from_ref(name)].concat(),
            ..inner
        };
        let mut rows = binder.query(&parsed.query.tree, Enclosing::default())?;
        if name.catalog().is_some() {
            lake_view::check(table, view, &rows.plan, self.context.clock.zone)?;
        }
        if let Some(view) = &binder.spark_view {
            spark_view::guard_plan(&mut rows.plan, view)?;
        }
        let declared = table.columns.iter().zip(outputs(&rows.columns, view)?);
        let columns = declared
            .map(|(column, output)| NamedColumn::new(&column.name, output.attribute.clone()));
        let reader = &self.context.names.rights;
        let hides_rows = !reader.is_administrator() && names.rights.user != reader.user;
        let plan = if hides_rows {
            rows.plan.below(Operator::Alias(Alias::SecurityBarrier))
        } else {
            rows.plan
        };
        Ok(Relation { columns: columns.collect(), plan })
    }

    /// Notes that `table` is read under `name`. In a view, its rows get the columns that they had when the
    /// view was made: each by its name or, if it has been renamed, by its id.
    pub(super) fn as_view_input(
        &self,
        name: TableName,
        table_id: Option<TableId>,
        table: &Table,
        rows: Relation,
    ) -> Relation {
        let Some(input) = self.view_inputs.iter().find(|input| input.name == name) else {
            let mut inputs = self.inputs.lock();
            if !self.within.is_empty() && inputs.iter().all(|input| input.name != name) {
                let columns = table.all_columns().map(|column| (column.id, column.name.clone()));
                inputs.push(ViewInput { name, table_id, columns: columns.collect() });
            }
            return rows;
        };
        let mut by_name: HashMap<_, _> =
            rows.columns.iter().map(|column| (&column.name, column)).collect();
        let same: Vec<_> = input.columns.iter().map(|(_, name)| by_name.remove(name)).collect();
        let is_same_table = table_id.is_some() && table_id == input.table_id;
        let mut columns = Vec::new();
        let mut lost = None;
        for ((id, name), same) in input.columns.iter().zip(same) {
            let mut renamed = || {
                by_name.remove(
                    &table.all_columns().find(|column| is_same_table && column.id == *id)?.name,
                )
            };
            match same.or_else(&mut renamed) {
                Some(column) => columns.push(NamedColumn { name: name.clone(), ..column.clone() }),
                None => lost = Some(Arc::from(&**name)),
            }
        }
        columns.iter_mut().for_each(|column| column.lost_sibling.clone_from(&lost));
        Relation { columns, plan: rows.plan }
    }
}

/// The column for each of the view's. Its files may have gained some since it was made, and so may its
/// tables if that was before views kept their inputs.
fn outputs<'a>(columns: &'a [NamedColumn], view: &View) -> Result<Vec<&'a NamedColumn>> {
    if let Some(found) = by_unique_name(columns, &view.outputs) {
        return Ok(found);
    } else if columns.len() == view.outputs.len() {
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
