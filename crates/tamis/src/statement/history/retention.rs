//! How long history is kept, and PURGE, which forgets it now.

use std::sync::Arc;

use tamis_catalog::{Change, TableEntry};
use tamis_model::{RETENTION_DAYS, Table, parse_retention_days};
use tamis_sql::Name;

use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::ownership;
use crate::statement::result_set::ResultSet;
use crate::statement::write::external;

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
        vec![[format!("{RETENTION_DAYS}={}", context.default_retention_days()?)]],
    )
}

/// Forgets the past of the table that has this name, and all of any dropped table that had it.
pub(crate) fn purge(context: &QueryContext, written: &Name) -> Result<()> {
    let name = context.names.qualify(written);
    let mut tables: Vec<_> = context
        .names
        .retained_tables(&name.database)?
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
pub(crate) fn drop_and_purge(context: &QueryContext, entry: TableEntry) -> Result<()> {
    let mut changes = external::drop_table(context, &entry)?;
    changes.push(Change::Purge(entry.id, entry.table.name.clone()));
    commit_purge(context, changes, &[entry.table])
}

/// Commits changes that purge these tables, and removes what they leave in a remote store. In a
/// transaction, that is left to the next write.
fn commit_purge(context: &QueryContext, changes: Vec<Change>, tables: &[Arc<Table>]) -> Result<()> {
    let locations: Vec<_> =
        tables.iter().filter_map(|table| table.kind.remote_location().cloned()).collect();
    locations.iter().try_for_each(|location| context.engine.roots.admit(location))?;
    context.commit(changes)?;
    if context.open_transaction().is_none()
        && let Err(error) = ownership::remove_unreferenced(
            &*context.engine.catalog,
            Some(&locations),
            false,
            &context.recorder.warnings,
        )
    {
        context.recorder.warn(format!(
            "committed, but could not remove the files on S3, which VACUUM retries: {}",
            error
        ));
    }
    Ok(())
}
