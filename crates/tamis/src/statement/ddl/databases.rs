//! Makes, alters and drops databases.

use std::collections::BTreeMap;

use tamis_catalog::{Change, Database};
use tamis_model::{DEFAULT_DATABASE, INFORMATION_SCHEMA, check_name};
use tamis_sql::{CreateDatabase, DatabaseChange};

use super::external;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::statement::write::external::drop_table;

pub(crate) fn create(context: &QueryContext, create: CreateDatabase) -> Result<()> {
    let CreateDatabase { name, comment, location, properties, if_not_exists } = create;
    check_name("database", &name)?;
    if name == INFORMATION_SCHEMA
        || context.names.databases()?.iter().any(|database| database.name == name)
    {
        let message = format!("database {name} already exists; say IF NOT EXISTS");
        return if if_not_exists {
            Ok(())
        } else {
            Err(EngineError::invalid(message).coded(tamis_model::sql_state::DUPLICATE_DATABASE))
        };
    }
    check_properties(context, &properties)?;
    let location = location.map(|written| stored_location(context, &name, written)).transpose()?;
    let database = Database { name, comment, location, properties, created_at: None };
    context.commit(vec![Change::CreateDatabase(database)])
}

pub(crate) fn alter(context: &QueryContext, name: &str, change: DatabaseChange) -> Result<()> {
    let mut database = context.names.database(name)?;
    match change {
        DatabaseChange::SetLocation(written) => {
            database.location = Some(stored_location(context, name, written)?)
        }
        DatabaseChange::SetProperties(mut properties) => {
            check_properties(context, &properties)?;
            database.properties.append(&mut properties);
        }
    }
    context.commit(vec![Change::AlterDatabase(database)])
}

/// One on HDFS is from a pasted definition, and is only recorded.
fn stored_location(context: &QueryContext, name: &str, written: String) -> Result<String> {
    if super::create_table::is_on_hdfs(&written) {
        context.recorder.warn(format!("LOCATION '{written}' is not on this machine, so the tables of database {name} are made in the warehouse"));
        return Ok(written);
    }
    let location = external::absolute(context, &written)?;
    context.recorder.warn(format!("the external tables of database {name} are made in {location}, and its managed ones in the warehouse"));
    Ok(location.to_string())
}

fn check_properties(context: &QueryContext, properties: &BTreeMap<String, String>) -> Result<()> {
    if let Some(key) = properties.keys().find(|key| crate::metrics::is_secret(key)) {
        return Err(EngineError::invalid(format!(
            "the property {key} would put a secret in the catalog; give it in the AWS_* variables"
        )));
    } else if !properties.is_empty() {
        context.recorder.warn("a database's properties are stored, but have no effect".into());
    }
    Ok(())
}

pub(crate) fn drop(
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
    let mut functions = context.transaction.functions(None)?;
    functions.retain(|function| function.name.database == name);
    let contents = tables.iter().map(|entry| ("tables", &entry.table.name));
    if let Some((kind, first)) = contents
        .chain(functions.iter().map(|function| ("functions", &function.name)))
        .next()
        .filter(|_| !cascade)
    {
        return Err(EngineError::invalid(format!(
            "database {name} still has {kind}, such as {first}; drop them, or say CASCADE"
        )));
    }
    let mut changes = Vec::from_iter(functions.into_iter().map(|old| Change::SetFunction {
        name: old.name.clone(),
        old: Some(old),
        new: None,
    }));
    for entry in &tables {
        changes.extend(drop_table(context, entry)?);
    }
    changes.push(Change::DropDatabase(name.into()));
    context.commit(changes)
}
