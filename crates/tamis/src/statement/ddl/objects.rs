//! Makes and drops views, and drops tables.

use std::sync::Arc;

use tamis_catalog::{Change, TableEntry};
use tamis_model::{ErrorKind, Table, TableKind, View};
use tamis_sql::{CreateView, Name};

use super::create_table::columns_of;
use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};

pub(crate) fn create_view(context: &QueryContext, create: CreateView) -> Result<()> {
    let name = context.names.new_name(&create.view)?;
    let old = if create.must_exist {
        Some(context.names.relation(&name)?)
    } else {
        context.names.find(&name)?
    };
    // A temporary view may hide another.
    let old = old
        .map(|entry| Arc::unwrap_or_clone(entry.table))
        .filter(|old| !create.is_temporary || old.kind.owner().is_some());
    let is_temporary = create.is_temporary
        || (create.must_exist && old.as_ref().is_some_and(|old| old.kind.owner().is_some()));
    let owner = context
        .names
        .session
        .lease
        .as_ref()
        .filter(|_| is_temporary)
        .map(|lease| lease.name().to_string());
    let parameters =
        match old.as_ref().and_then(|old| old.kind.as_view()).filter(|_| create.must_exist) {
            Some(old) => old.parameters.clone(),
            None => create.parameters,
        };
    match &old {
        Some(_) if create.if_not_exists => return Ok(()),
        Some(old) if old.kind.as_view().is_none() => {
            return Err(EngineError::invalid(format!(
                "{name} is already a table; choose another name"
            )));
        }
        Some(old) if old.kind.owner() != owner.as_deref() => {
            return Err(EngineError::invalid(format!(
                "{name} is a temporary view; say TEMPORARY, or DROP it first"
            )));
        }
        Some(_) if !create.or_replace => {
            return Err(EngineError::invalid(format!(
                "view {name} already exists; say OR REPLACE, or IF NOT EXISTS"
            ))
            .coded(tamis_model::sql_state::DUPLICATE_TABLE));
        }
        _ => {}
    }
    let (rows, inputs) = Binder::of(context.for_binder(), &create.query)?.plan_view(
        &name,
        &create.query,
        &parameters,
    )?;
    let mut view =
        Table { owned_by: context.names.rights.user, ..Table::new(name, columns_of(&rows)?) };
    let outputs: Vec<_> = view.columns.iter().map(|column| column.name.clone()).collect();
    if !create.columns.is_empty() && create.columns.len() != outputs.len() {
        let name = &view.name;
        let listed = create.columns.len();
        let found = outputs.len();
        return Err(EngineError::invalid(format!(
            "view {name} lists {listed} columns, but its query has {found}"
        )));
    }
    for (column, listed) in view.columns.iter_mut().zip(create.columns) {
        (column.name, column.comment) = listed;
    }
    // A column keeps its id, and so its grants, for as long as it keeps its name.
    if let Some(old) = &old {
        view.last_column_id = old.last_column_id;
        for column in &mut view.columns {
            column.id = old.column(&column.name).map_or(0, |(_, same)| same.id);
        }
    }
    view.number_columns();
    view.kind = TableKind::View(View {
        query: create.text,
        database: context.settings.database.clone(),
        outputs,
        inputs,
        parameters,
        owner,
    });
    (view.comment, view.properties) = match old.clone().filter(|_| create.must_exist) {
        Some(old) => (old.comment, old.properties),
        None => (create.comment, create.properties),
    };
    view.validate()?;

    let table = Arc::new(view);
    context.commit(vec![if old.is_some() {
        Change::AlterTable(table)
    } else {
        Change::CreateTable(table)
    }])
}

/// The table or view that DROP names. `None` if there is none, and the statement or the session allows that.
pub(crate) fn to_drop(
    context: &QueryContext,
    name: &Name,
    is_view: bool,
    if_exists: bool,
) -> Result<Option<TableEntry>> {
    let name = context.names.qualify(name);
    if if_exists && context.names.find(&name)?.is_none() {
        return Ok(None);
    }
    let entry = match context.names.relation(&name) {
        Err(missing) if missing.kind == ErrorKind::NotFound => {
            return context.pass_over_missing(missing.into()).map(|()| None);
        }
        found => found?,
    };
    match (entry.table.kind.as_view(), is_view) {
        // Spark drops a temporary view by either word.
        (Some(View { owner: None, .. }), false) => {
            Err(EngineError::invalid(format!("{name} is a view; write DROP VIEW")))
        }
        (None, true) => Err(EngineError::invalid(format!("{name} is a table; write DROP TABLE"))),
        _ => Ok(Some(entry)),
    }
}
