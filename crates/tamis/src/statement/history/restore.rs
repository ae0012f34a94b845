//! RESTORE and UNDROP. Each is a new commit that names old files, so it can be undone in its turn.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tamis_catalog::{
    Change, Partition, PartitionChoice, PartitionUpdate, RetainedTable, TableChoice, TableEntry,
    TableId, Version, WholeTable,
};
use tamis_model::{ErrorKind, Index, Privilege, RETENTION_DAYS, Table, TableName, Uri};
use tamis_sql::{PartitionCondition, Restore};
use tamis_storage::index::hashes_alike;

use super::clone;

use crate::bind::Binder;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::statement::ddl::columns::reads_files_of;
use crate::statement::ddl::outdated;
use crate::statement::write::external::commit_restored;
use crate::statement::write::partition_clause::passing;

/// Each PARTITION clause chooses some. With none, the whole table is meant.
type Choices<'a> = &'a [Vec<PartitionCondition>];

pub(crate) fn run(context: &QueryContext, restore: Restore) -> Result<()> {
    let names = &context.names;
    let name = names.qualify(&restore.table);
    let choices = &restore.partitions;
    if context.transaction.has_dropped(&name) && restore.to.is_none() {
        return Err(EngineError::invalid(format!(
            "this transaction has dropped a table {name}, and history has only what was committed; write ROLLBACK, or ROLLBACK TO a savepoint"
        )));
    }
    let present = names.find(&name)?;
    let source = match (&restore.to, &present) {
        (Some(to), _) => {
            let version = Binder::new(context.for_binder()).version(to)?;
            match names.past_namesakes(&name, version)? {
                [Some(by_name), _] => by_name,
                _ => names.past_relation(&name, version)?,
            }
        }
        (None, Some(present)) if !choices.is_empty() && restore.new_name.is_none() => {
            return commit_restored(context, undrop_partitions(context, present, choices)?);
        }
        (None, _) => last_dropped(context, &name, present.is_some() && restore.new_name.is_none())?,
    };
    let changes = match (restore.new_name.map(|written| names.qualify(&written)), present) {
        (Some(new_name), _) if names.find(&new_name)?.is_some() => {
            return Err(EngineError::invalid(format!(
                "table {new_name} already exists; DROP it first"
            )));
        }
        (Some(new_name), _) => {
            names.database(&new_name.database)?;
            let partitions = chosen(context, &source, choices)?;
            match dropped(context, &source)?.filter(|_| restore.to.is_none() && choices.is_empty())
            {
                Some(retained) => revive(context, &source, &partitions, &retained, new_name)?,
                None => clone::changes(
                    context,
                    &source,
                    &partitions,
                    new_name,
                    source.table.kind.clone(),
                )?,
            }
        }
        (None, Some(present)) if present.id == source.id && choices.is_empty() => {
            whole(context, &present, &source)?
        }
        (None, Some(present)) if present.id == source.id => {
            some_partitions(context, &present, &source, choices)?
        }
        (None, Some(_)) if !choices.is_empty() => {
            return Err(EngineError::invalid(format!(
                "{name} was another table then, so its partitions cannot be restored to this one; INSERT OVERWRITE them from {name} VERSION AS OF that version"
            )));
        }
        (None, present) => in_place_of(context, present, &source, choices, name)?,
    };
    commit_restored(context, changes)
}

/// The table that last had this name, as it was just before it was dropped.
fn last_dropped(
    context: &QueryContext,
    name: &TableName,
    is_name_taken: bool,
) -> Result<TableEntry> {
    match (context.transaction.dropped_tables(name)?.first(), is_name_taken) {
        (Some(retained), false) => before_drop(context, retained),
        (Some(_), true) => Err(EngineError::invalid(format!(
            "another table {name} exists now; write UNDROP TABLE {name} AS another name"
        ))),
        (None, true) => Err(EngineError::invalid(format!(
            "table {name} has not been dropped; to go back to a version that SHOW HISTORY FOR TABLE {name} lists, write RESTORE TABLE {name} TO VERSION AS OF it"
        ))),
        (None, false) => Err(EngineError::new(
            ErrorKind::NotFound,
            format!(
                "no dropped table {name} is kept: there was none, or it has been purged or is past its retention ({RETENTION_DAYS}); SHOW HISTORY FOR TABLES lists those that are"
            ),
        )),
    }
}

pub(crate) fn at_version(
    context: &QueryContext,
    id: TableId,
    version: Version,
) -> Result<TableEntry> {
    let entry = context.transaction.tables(TableChoice::Id(id), Some(version))?.pop();
    let entry =
        entry.ok_or_else(|| EngineError::internal("a version that is kept cannot be read"))?;
    context.names.admit(&entry)?;
    Ok(entry)
}

fn before_drop(context: &QueryContext, retained: &RetainedTable) -> Result<TableEntry> {
    at_version(context, retained.id, retained.changed_at - 1)
}

/// What is kept of a past entry's table, if that is dropped now.
fn dropped(context: &QueryContext, source: &TableEntry) -> Result<Option<RetainedTable>> {
    if !context.transaction.tables(TableChoice::Id(source.id), None)?.is_empty() {
        return Ok(None);
    }
    Ok(context
        .transaction
        .retained_tables(None)?
        .into_iter()
        .find(|retained| retained.id == source.id))
}

/// Those of `all` that any clause chooses.
fn among(
    context: &QueryContext,
    entry: &TableEntry,
    all: Vec<Partition>,
    choices: Choices,
) -> Result<Vec<Partition>> {
    if choices.is_empty() {
        return Ok(all);
    }
    let mut by_name = BTreeMap::new();
    for conditions in choices {
        let passed = passing(context, entry, all.clone(), conditions)?;
        by_name.extend(passed.into_iter().map(|partition| (partition.name.clone(), partition)));
    }
    Ok(by_name.into_values().collect())
}

/// The partitions of `source` that are chosen. It is a mistake to choose none.
fn chosen(context: &QueryContext, source: &TableEntry, choices: Choices) -> Result<Vec<Partition>> {
    match among(context, source, context.transaction.partitions(source)?, choices)? {
        none if none.is_empty() && !choices.is_empty() => Err(none_kept(&source.table)),
        some => Ok(some),
    }
}

fn none_kept(table: &Table) -> EngineError {
    let name = &table.name;
    EngineError::new(
        ErrorKind::NotFound,
        format!(
            "table {name} has no such partition to restore; SHOW HISTORY FOR TABLE {name} PARTITION (...) lists what is kept of one"
        ),
    )
}

/// A past definition, to follow `latest`. No column id comes back into use, and the retention stays, so
/// that a restore never shortens history.
fn continuing(
    context: &QueryContext,
    past: &Table,
    latest: &Table,
    name: TableName,
) -> Result<Arc<Table>> {
    let mut table = Table {
        name,
        last_column_id: latest.last_column_id.max(past.last_column_id),
        ..past.clone()
    };
    // A view reads with its owner's rights, so a user lends theirs only to a query that they put in another's place.
    let rights = &context.names.rights;
    if table.kind.as_view().is_some() && !rights.is_administrator() {
        table.owned_by = if past.kind == latest.kind { latest.owned_by } else { rights.user };
    }
    table.properties.remove(RETENTION_DAYS);
    table.properties.extend(
        latest.properties.get(RETENTION_DAYS).map(|days| (RETENTION_DAYS.into(), days.clone())),
    );
    table.validate()?;
    Ok(Arc::new(table))
}

/// A user may bring back only a view whose query they could run themselves.
fn check_may_restore(context: &QueryContext, table: &Table) -> Result<()> {
    match table.kind.as_view().filter(|_| !context.names.rights.is_administrator()) {
        Some(view) => Binder::check_view(context.for_binder(), &table.name, view)
            .map_err(|failure| failure.in_view(&table.name)),
        None => Ok(()),
    }
}

/// Brings a dropped table back as `source` had it.
fn revive(
    context: &QueryContext,
    source: &TableEntry,
    partitions: &[Partition],
    retained: &RetainedTable,
    name: TableName,
) -> Result<Vec<Change>> {
    // It may have been moved since `source`.
    for privilege in Privilege::ALL {
        context.names.rights.check_database(privilege, &retained.table.name.database)?;
    }
    if !context.names.rights.is_administrator() {
        before_drop(context, retained)?;
    }
    let table = continuing(context, &source.table, &retained.table, name)?;
    check_may_restore(context, &table)?;
    let mut changes = vec![Change::ReviveTable {
        id: source.id,
        created_time: source.created_time,
        table: Arc::clone(&table),
    }];
    changes.extend(context.transaction.copy_indexed_partitions(source, partitions, &table)?);
    Ok(changes)
}

/// Gives `name` back to the table that had it. Any that has it now is dropped, and can be restored too.
fn in_place_of(
    context: &QueryContext,
    present: Option<TableEntry>,
    source: &TableEntry,
    choices: Choices,
    name: TableName,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    if let Some(present) = present {
        if context.retention_days(&present.table)? == 0 {
            return Err(EngineError::invalid(format!(
                "{name} was another table then, and the one that has the name now keeps no history; DROP it first, or restore AS another name"
            )));
        }
        context.recorder.warn(format!("{name} was another table then, so the one that has the name now is dropped; UNDROP TABLE {name} AS another name brings it back"));
        changes.push(Change::DropTable(present.table));
    } else if context.names.database(&name.database).is_err() {
        changes.extend(
            context
                .transaction
                .database_versions(&name.database)?
                .pop()
                .map(|last| Change::CreateDatabase(last.value)),
        );
    }
    let partitions = chosen(context, source, choices)?;
    changes.extend(match dropped(context, source)? {
        Some(retained) => revive(context, source, &partitions, &retained, name)?,
        // It lives on under another name.
        None => clone::changes(context, source, &partitions, name, source.table.kind.clone())?,
    });
    Ok(changes)
}

/// The indexes of `past` whose runs are good for those of `present`.
fn shared_indexes<'a>(present: &Table, past: &'a Table) -> Vec<&'a Index> {
    let is_shared = |index: &&Index| {
        present.index_like(past, index).is_some_and(|own| {
            let mut key = own.columns.iter().zip(&index.columns);
            key.all(|(&now, &then)| {
                hashes_alike(
                    &past.columns[then].column_type.arrow(),
                    &present.columns[now].column_type.arrow(),
                )
            })
        })
    };
    past.indexes.iter().filter(is_shared).collect()
}

/// Its definition, its partitions and its indexes.
fn whole(context: &QueryContext, present: &TableEntry, source: &TableEntry) -> Result<Vec<Change>> {
    let transaction = &context.transaction;
    transaction.note_read(present, Arc::new(WholeTable));
    let table = continuing(context, &source.table, &present.table, present.table.name.clone())?;
    let shared = shared_indexes(&present.table, &source.table);
    let mut changes = Vec::new();
    if table != present.table {
        check_may_restore(context, &table)?;
        // An index of the same name and columns may have hashed them as other types.
        let mut stripped = Table::clone(&present.table);
        stripped.indexes.retain(|index| shared.iter().any(|kept| kept.name == index.name));
        changes.extend([Arc::new(stripped), Arc::clone(&table)].map(Change::AlterTable));
    }
    let mut past = transaction.partitions(source)?;
    let now = transaction.partitions(present)?;
    changes.extend(drops(&table, &now, &past));
    if shared.len() == table.indexes.len() {
        leave_out_unchanged(context, (source, &mut past), (present, &now))?;
    }
    changes.extend(transaction.copy_indexed_partitions(source, &past, &table)?);
    Ok(changes)
}

/// Drops those of `now` that are not among `past`.
fn drops(table: &Arc<Table>, now: &[Partition], past: &[Partition]) -> Vec<Change> {
    let kept: HashSet<_> = past.iter().map(|partition| &partition.name).collect();
    now.iter()
        .filter(|partition| !kept.contains(&partition.name))
        .map(|partition| PartitionUpdate::Drop.of(table, partition))
        .collect()
}

/// Takes out of `past` the partitions that are the same now, so that their lifecycles go on.
fn leave_out_unchanged(
    context: &QueryContext,
    (source, past): (&TableEntry, &mut Vec<Partition>),
    (present, now): (&TableEntry, &[Partition]),
) -> Result<()> {
    let contents = |entry: &TableEntry, partitions: &[Partition]| {
        let mut files = HashMap::<_, HashSet<(Uri, Option<i64>)>>::new();
        for found in context.transaction.files(entry, &Partition::ids(partitions))? {
            files.entry(found.partition).or_default().insert((found.file.uri, found.file.modified));
        }
        let content = |partition: &Partition| {
            (
                partition.name.clone(),
                (partition.is_exempt, partition.location.clone(), files.remove(&partition.id)),
            )
        };
        Ok::<HashMap<_, _>, EngineError>(partitions.iter().map(content).collect())
    };
    let then = contents(source, past)?;
    let now = contents(present, now)?;
    past.retain(|partition| then.get(&partition.name) != now.get(&partition.name));
    Ok(())
}

/// The table keeps its definition, and a partition its exemption from the lifecycle. A chosen partition that was not there then is dropped.
fn some_partitions(
    context: &QueryContext,
    present: &TableEntry,
    source: &TableEntry,
    choices: Choices,
) -> Result<Vec<Change>> {
    let mut past = among(context, source, context.transaction.partitions(source)?, choices)?;
    let now = among(context, present, context.transaction.partitions(present)?, choices)?;
    if past.is_empty() && now.is_empty() {
        return Err(none_kept(&present.table));
    }
    let exemptions: HashMap<_, _> =
        now.iter().map(|partition| (&partition.name, partition.is_exempt)).collect();
    for partition in &mut past {
        partition.is_exempt = *exemptions.get(&partition.name).unwrap_or(&partition.is_exempt);
    }
    let mut changes = drops(&present.table, &now, &past);
    changes.extend(copy_back(context, present, source, &past)?);
    Ok(changes)
}

/// Gives `present` some partitions as they were in its version `source`.
fn copy_back(
    context: &QueryContext,
    present: &TableEntry,
    source: &TableEntry,
    partitions: &[Partition],
) -> Result<Vec<Change>> {
    let table = &present.table;
    let past = &source.table;
    let lacks_required = table
        .columns
        .iter()
        .any(|column| column.is_required && past.position_of(column.id).is_none());
    if table.format != past.format || !reads_files_of(table, past) || lacks_required {
        let name = &table.name;
        let version = source.as_of.unwrap_or_default();
        return Err(EngineError::invalid(format!(
            "table {name} cannot read its files of version {version} with the columns and format that it has now; restore the whole table, or INSERT OVERWRITE the partitions from {name} VERSION AS OF {version}"
        )));
    }
    let values: HashSet<_> = partitions.iter().map(|partition| partition.values.clone()).collect();
    context.transaction.note_read(present, Arc::new(values));
    if table.kind.has_hive_layout()
        && !partitions.is_empty()
        && outdated::would_mislead(table, past)
    {
        context.recorder.warn(outdated::warning(table, "the restored files"));
    }
    Ok(context.transaction.copy_partitions(
        source,
        partitions,
        table,
        &shared_indexes(table, past),
    )?)
}

/// Brings back each chosen partition that has been dropped, as it was just before.
fn undrop_partitions(
    context: &QueryContext,
    present: &TableEntry,
    choices: Choices,
) -> Result<Vec<Change>> {
    let transaction = &context.transaction;
    let now: HashSet<_> =
        transaction.partitions(present)?.into_iter().map(|partition| partition.name).collect();
    let mut versions = transaction.partition_versions(present.id)?;
    versions.sort_by_key(|versioned| versioned.began);
    // A partition that was renamed was not dropped under its old name.
    let last_began: HashMap<_, _> =
        versions.iter().map(|versioned| (versioned.value.id, versioned.began)).collect();
    versions.retain(|versioned| last_began[&versioned.value.id] == versioned.began);
    let mut last: HashMap<_, _> =
        versions.into_iter().map(|versioned| (versioned.value.name.clone(), versioned)).collect();
    last.retain(|name, _| !now.contains(name));
    let name = &present.table.name;

    let mut by_version = BTreeMap::<_, Vec<_>>::new();
    for partition in among(
        context,
        present,
        last.values().map(|versioned| versioned.value.clone()).collect(),
        choices,
    )? {
        let ended = last[&partition.name].ended.ok_or_else(|| {
            EngineError::invalid(format!("this transaction has dropped {} of table {name}; write ROLLBACK, or ROLLBACK TO a savepoint", partition.name))
        })?;
        by_version.entry(ended - 1).or_default().push(partition.id);
    }
    if by_version.is_empty() {
        return Err(EngineError::new(
            ErrorKind::NotFound,
            format!(
                "table {name} keeps no dropped partition that is chosen; for one that was changed, add TO VERSION AS OF a version that SHOW HISTORY FOR TABLE {name} lists"
            ),
        ));
    }
    let mut changes = Vec::new();
    for (version, ids) in by_version {
        let source = at_version(context, present.id, version)?;
        let partitions = transaction.some_partitions(&source, PartitionChoice::Ids(&ids))?;
        changes.extend(copy_back(context, present, &source, &partitions)?);
    }
    Ok(changes)
}

/// UNDROP DATABASE: it, and the tables that were dropped in the same commit.
pub(crate) fn database(context: &QueryContext, name: &str) -> Result<()> {
    if context.names.database(name).is_ok() {
        return Err(EngineError::invalid(format!(
            "database {name} exists; SHOW HISTORY FOR TABLES IN {name} lists the tables that UNDROP TABLE can bring back"
        )));
    }
    let last =
        context.transaction.database_versions(name)?.pop().filter(|last| last.ended.is_some());
    let last = last.ok_or_else(|| {
        EngineError::new(ErrorKind::NotFound, format!("no commit has dropped a database {name}"))
    })?;
    let mut changes = vec![Change::CreateDatabase(last.value)];
    let functions = context
        .transaction
        .functions(last.ended.map(|ended| ended - 1))?
        .into_iter()
        .filter(|function| function.name.database == name);
    changes.extend(functions.map(|function| Change::SetFunction {
        name: function.name.clone(),
        old: None,
        new: Some(function),
    }));
    let mut tables = context.transaction.retained_tables(Some(name))?;
    tables.retain(|retained| retained.is_dropped && Some(retained.changed_at) == last.ended);
    for retained in &tables {
        let source = before_drop(context, retained)?;
        let partitions = context.transaction.partitions(&source)?;
        changes.extend(revive(
            context,
            &source,
            &partitions,
            retained,
            retained.table.name.clone(),
        )?);
    }
    commit_restored(context, changes)?;
    let restored = Vec::from_iter(tables.iter().map(|retained| retained.table.name.table.as_str()));
    let restored = if restored.is_empty() { "no table".into() } else { restored.join(", ") };
    context.recorder.warn(format!("database {name} is back, with {restored}; a table that was purged, or is past its retention, is not"));
    Ok(())
}
