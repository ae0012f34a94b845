//! SHOW HISTORY.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::DateTime;
use tamis_catalog::{CommitEntry, Partition, TableChoice, TableId, TableSizes, Version};
use tamis_model::TableName;
use tamis_sql::{Name, PartitionCondition};

use crate::bind::information_schema::{Cells, batch_of, cell};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::lake::LakeContent;
use crate::statement::result_set::ResultSet;
use crate::statement::write::partition_clause::passing;

/// What each commit that changed a table left of it. `None` if that commit dropped it.
type Changes = BTreeMap<Version, Option<TableSizes>>;

/// The columns `version`, `time` and `user`. The time is in the session's zone.
fn commit_cells(context: &QueryContext, version: Version, commit: Option<&CommitEntry>) -> Cells {
    let time = commit.and_then(|commit| DateTime::from_timestamp_micros(commit.time));
    let time = time.and_then(|time| cell(time.with_timezone(&context.clock.zone).naive_local()));
    vec![cell(version), time, commit.and_then(|commit| commit.user.clone())]
}

/// A row for each commit that changed the table, or a dropped one of its name. With conditions, the rows
/// and the figures are those of the partitions that pass.
pub(crate) fn of_table(
    context: &QueryContext,
    written: &Name,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let transaction = &context.transaction;
    let name = context.names.qualify(written);
    if context.names.is_in_lake(&name)? {
        return of_iceberg(context, &name, conditions);
    }
    let mut tables = context.names.retained_tables(&name.database)?;
    let present = transaction.table(&name, None)?;
    let rights = &context.names.rights;
    let sees_dropped = rights.has_on_database(tamis_model::Privilege::Select, &name.database);
    tables.retain(|retained| sees_dropped && retained.is_dropped && retained.table.name == name);
    let mut ids: Vec<_> = tables.iter().map(|retained| retained.id).rev().collect();
    match present {
        // This refuses a temporary table, and one outside the roots.
        Some(present) => context
            .names
            .past_namesakes(&name, transaction.version())
            .map(|_| ids.push(present.id))?,
        None if ids.is_empty() => drop(context.names.relation(&name)?),
        None => {}
    }
    // One commit may drop a table and make another of its name. The later table is the one that it left.
    let mut changes = Changes::new();
    for id in ids {
        changes.extend(if conditions.is_empty() {
            table_changes(context, id)?
        } else {
            partition_changes(context, id, conditions)?
        });
    }
    let commits = transaction.commits(&Vec::from_iter(changes.keys().copied()))?;
    let row = |(version, sizes): (Version, Option<TableSizes>)| {
        let commit = commits.get(&version);
        let figures = sizes.map(|sizes| [sizes.partitions, sizes.files, sizes.rows, sizes.bytes]);
        let mut cells = commit_cells(context, version, commit);
        cells.extend((0..4).map(|position| cell(figures?[position])));
        cells.push(
            commit
                .filter(|commit| rights.sees_statement(commit))
                .map(|commit| commit.statement.clone()),
        );
        cells
    };
    let rows: Vec<_> = changes.into_iter().rev().map(row).collect();
    let columns = "version bigint, time timestamp, user, partitions bigint, files bigint, rows bigint, bytes bigint, statement";
    Ok(Some(ResultSet::of_batch(batch_of(columns, &rows)?)))
}

fn table_changes(context: &QueryContext, id: TableId) -> Result<Changes> {
    let mut changes = Changes::new();
    for versioned in context.transaction.table_versions(id)? {
        changes.insert(versioned.began, Some(versioned.value));
        changes.extend(versioned.ended.map(|ended| (ended, None)));
    }
    Ok(changes)
}

fn partition_changes(
    context: &QueryContext,
    id: TableId,
    conditions: &[PartitionCondition],
) -> Result<Changes> {
    let transaction = &context.transaction;
    let Some(oldest) = transaction.table_versions(id)?.first().map(|versioned| versioned.began)
    else {
        return Ok(Changes::new());
    };
    let Some(entry) = transaction.tables(TableChoice::Id(id), Some(oldest))?.pop() else {
        return Ok(Changes::new());
    };
    let mut versions = transaction.partition_versions(id)?;
    let all: Vec<Partition> = versions.iter().map(|versioned| versioned.value.clone()).collect();
    let chosen: HashSet<_> = passing(context, &entry, all, conditions)?
        .into_iter()
        .map(|partition| partition.name)
        .collect();
    versions.retain(|versioned| chosen.contains(&versioned.value.name));

    // Each row adds its figures at the version that begins it, and takes them away at that which ends it.
    let mut steps = BTreeMap::<Version, [i64; 4]>::new();
    for versioned in &versions {
        let sizes = versioned.value.sizes;
        let figures = [1, sizes.files, sizes.rows, sizes.bytes].map(u64::cast_signed);
        for (version, sign) in [(Some(versioned.began.max(oldest)), 1), (versioned.ended, -1)] {
            if let Some(version) = version {
                steps
                    .entry(version)
                    .or_default()
                    .iter_mut()
                    .zip(figures)
                    .for_each(|(step, figure)| *step += sign * figure);
            }
        }
    }
    let mut sums = [0; 4];
    let change = |(version, step): (Version, [i64; 4])| {
        sums.iter_mut().zip(step).for_each(|(sum, step)| *sum += step);
        let [partitions, files, rows, bytes] = sums.map(i64::unsigned_abs);
        (version, (partitions > 0).then_some(TableSizes { partitions, files, rows, bytes }))
    };
    Ok(steps.into_iter().map(change).collect())
}

/// A row for each snapshot, whose id is its version.
fn of_iceberg(
    context: &QueryContext,
    name: &TableName,
    conditions: &[PartitionCondition],
) -> Result<Option<ResultSet>> {
    let resolved = context.names.resolve_table(name)?;
    let Some(LakeContent::Iceberg(snapshot)) =
        resolved.lake.as_ref().map(|lake| &lake.content).filter(|_| conditions.is_empty())
    else {
        return Err(EngineError::unsupported(format!(
            "table {name} is defined outside the warehouse, where only a whole Iceberg table has a history"
        )));
    };
    let time = |millis| {
        cell(
            DateTime::from_timestamp_millis(millis)?
                .with_timezone(&context.clock.zone)
                .naive_local(),
        )
    };
    let rows: Vec<_> = snapshot
        .source
        .history()
        .into_iter()
        .map(|(id, millis, operation)| vec![cell(id), time(millis), cell(operation)])
        .collect();
    Ok(Some(ResultSet::of_batch(batch_of("version bigint, time timestamp, operation", &rows)?)))
}

/// A row for each table and view of a database, with those that are dropped and can be brought back.
pub(crate) fn of_tables(
    context: &QueryContext,
    database: Option<&str>,
) -> Result<Option<ResultSet>> {
    let transaction = &context.transaction;
    let database = &context.names.database_named(database);
    if transaction.database_versions(database)?.is_empty() {
        context.names.database(database)?;
    }
    let tables = context.names.retained_tables(database)?;
    let versions: BTreeSet<_> = tables.iter().map(|retained| retained.changed_at).collect();
    let commits = transaction.commits(&Vec::from_iter(versions))?;
    let mut rows = Vec::new();
    for retained in tables {
        let mut cells =
            commit_cells(context, retained.changed_at, commits.get(&retained.changed_at));
        cells.extend([
            cell(&retained.table.name.table),
            cell(retained.is_dropped),
            cell(retained.oldest),
            cell(context.retention_days(&retained.table)?),
            cell(transaction.history_bytes(retained.id)?),
        ]);
        rows.push(cells);
    }
    let columns = "version bigint, time timestamp, user, table, dropped boolean, oldest_version bigint, retention_days int, history_bytes bigint";
    Ok(Some(ResultSet::of_batch(batch_of(columns, &rows)?)))
}
