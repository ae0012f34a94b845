//! Makes and drops views and databases, and drops tables.

use std::sync::Arc;

use tamis_catalog::{Change, Database, TableEntry};
use tamis_model::{DEFAULT_DATABASE, INFORMATION_SCHEMA, Table, TableKind, View, check_name};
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
    let old = old.map(|entry| Arc::unwrap_or_clone(entry.table));
    match &old {
        Some(_) if create.if_not_exists => return Ok(()),
        Some(old) if old.kind.as_view().is_none() => {
            return Err(EngineError::invalid(format!(
                "{name} is already a table; choose another name"
            )));
        }
        Some(_) if !create.or_replace => {
            return Err(EngineError::invalid(format!(
                "view {name} already exists; say OR REPLACE, or IF NOT EXISTS"
            )));
        }
        _ => {}
    }
    let (rows, inputs) =
        Binder::of(context.for_binder(), &create.query)?.plan_view(&name, &create.query)?;
    let mut view = Table::new(name, columns_of(&rows)?);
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
    view.kind = TableKind::View(View {
        query: create.text,
        database: context.settings.database.clone(),
        outputs,
        inputs,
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

/// The table or view that DROP names. `None` if there is none, and the statement allows that.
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
    let entry = context.names.relation(&name)?;
    match (entry.table.kind.as_view().is_some(), is_view) {
        (true, false) => Err(EngineError::invalid(format!("{name} is a view; write DROP VIEW"))),
        (false, true) => Err(EngineError::invalid(format!("{name} is a table; write DROP TABLE"))),
        _ => Ok(Some(entry)),
    }
}

pub(crate) fn create_database(
    context: &QueryContext,
    name: String,
    comment: Option<String>,
    if_not_exists: bool,
) -> Result<()> {
    check_name("database", &name)?;
    if name != INFORMATION_SCHEMA
        && context.names.databases()?.iter().all(|database| database.name != name)
    {
        return context.commit(vec![Change::CreateDatabase(Database { name, comment })]);
    }
    let message = format!("database {name} already exists; say IF NOT EXISTS");
    if if_not_exists { Ok(()) } else { Err(EngineError::invalid(message)) }
}

pub(crate) fn drop_database(
    context: &QueryContext,
    name: &str,
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    if name == DEFAULT_DATABASE {
        return Err(EngineError::invalid(
            "the database default cannot be dropped; drop its tables",
        ));
    } else if if_exists && context.names.databases()?.iter().all(|database| database.name != name) {
        return Ok(());
    }
    let tables = context.names.tables(&context.names.database(name)?.name)?;
    if let Some(first) = tables.first().filter(|_| !cascade) {
        let first = &first.table.name;
        return Err(EngineError::invalid(format!(
            "database {name} still has tables, such as {first}; drop them, or say CASCADE"
        )));
    }
    let drops = tables.iter().map(|entry| Change::DropTable(Arc::clone(&entry.table)));
    context.commit(drops.chain([Change::DropDatabase(name.into())]).collect::<Vec<_>>())
}
