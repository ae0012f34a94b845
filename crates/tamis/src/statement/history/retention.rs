//! How long history is kept, and PURGE, which forgets it now.

use std::sync::Arc;

use tamis_catalog::{Change, DEFAULT_RETENTION_DAYS, TableEntry};
use tamis_model::{RETENTION_DAYS, Table, parse_retention_days};
use tamis_sql::Name;

use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::statement::result_set::ResultSet;
use crate::statement::write::ownership;

/// That of the tables which do not name their own.
pub(super) fn of_warehouse(context: &QueryContext) -> Result<u32> {
    Ok(context.transaction.warehouse_entry()?.retention_days.unwrap_or(DEFAULT_RETENTION_DAYS))
}

/// For how many days a table's history is kept.
pub(crate) fn days(context: &QueryContext, table: &Table) -> Result<u32> {
    table.retention_days()?.map_or_else(|| of_warehouse(context), Ok)
}

/// SETPROJECT.
pub(crate) fn set(context: &QueryContext, key: &str, value: &str) -> Result<()> {
    if key != RETENTION_DAYS {
        return Err(EngineError::unsupported(format!(
            "SETPROJECT takes only {RETENTION_DAYS}, and not {key}; for a session's settings, write SET"
        )));
    }
    context.commit(vec![Change::SetRetention(parse_retention_days(value)?)])
}

/// SETPROJECT with nothing after it.
pub(crate) fn show(context: &QueryContext) -> Result<Option<ResultSet>> {
    ResultSet::of_text(
        ["setproject"],
        vec![[format!("{RETENTION_DAYS}={}", of_warehouse(context)?)]],
    )
}

/// Forgets the past of the table that has this name, and all of any dropped table that had it.
pub(crate) fn purge(context: &QueryContext, written: &Name) -> Result<()> {
    let name = context.names.qualify(written);
    let mut tables: Vec<_> = context
        .transaction
        .retained_tables(Some(&name.database))?
        .into_iter()
        .map(|retained| (retained.id, retained.table))
        .collect();
    tables.retain(|(_, table)| table.name == name);
    if let Some(present) = context.names.find(&name)? {
        // A temporary table hides the others.
        tables.retain(|_| present.table.kind.owner().is_none());
        tables.push((present.id, present.table));
    } else if tables.is_empty() {
        return context.names.relation(&name).map(drop).map_err(Into::into);
    }
    let (changes, tables): (Vec<_>, Vec<_>) =
        tables.into_iter().map(|(id, table)| (Change::Purge(id, name.clone()), table)).unzip();
    commit_purge(context, changes, &tables)
}

/// DROP TABLE ... PURGE. An earlier table of the same name is kept.
pub(crate) fn drop_and_purge(
    context: &QueryContext,
    TableEntry { id, table, .. }: TableEntry,
) -> Result<()> {
    let purge = Change::Purge(id, table.name.clone());
    commit_purge(context, vec![Change::DropTable(Arc::clone(&table)), purge], &[table])
}

/// Commits changes that purge these tables, and removes what they leave in a remote store. In a
/// transaction, that is left to VACUUM.
fn commit_purge(context: &QueryContext, changes: Vec<Change>, tables: &[Arc<Table>]) -> Result<()> {
    let locations: Vec<_> =
        tables.iter().filter_map(|table| table.kind.remote_location().cloned()).collect();
    locations.iter().try_for_each(|location| context.engine.roots.admit(location))?;
    context.commit(changes)?;
    if context.open_transaction().is_none()
        && let Err(error) = ownership::remove_unreferenced(context, Some(&locations), false)
    {
        context.recorder.warn(format!(
            "committed, but could not remove the files on S3, which VACUUM retries: {}",
            error.public()
        ));
    }
    Ok(())
}
