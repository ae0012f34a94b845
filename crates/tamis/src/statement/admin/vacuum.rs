//! VACUUM, which drops what has outlived its table's LIFECYCLE, forgets history that has outlived its
//! retention, and removes from S3 the files that no version has any more.

use std::collections::HashSet;
use std::sync::Arc;

use tamis_catalog::SimulatedTime;
use tamis_catalog::{Change, Partition, PartitionSizes, PartitionUpdate, TableEntry, WholeTable};
use tamis_model::Uri;
use tamis_sql::Name;

use crate::bind::information_schema::{batch_of, cell, time_cell};
use crate::context::QueryContext;
use crate::error::Result;
use crate::ownership;
use crate::statement::result_set::ResultSet;
use crate::transaction::Writes;

const DAY_SECONDS: i64 = 86_400;

/// The partitions of one table that have outlived its LIFECYCLE.
struct ExpiredData {
    entry: TableEntry,
    partitions: Vec<Partition>,
    /// Whether the table itself is dropped, as MaxCompute drops one with no partition columns.
    is_whole: bool,
}

/// With no table, it covers the database in use.
pub(crate) fn run(
    context: &QueryContext,
    table: Option<&Name>,
    files_only: bool,
    dry_run: bool,
) -> Result<Option<ResultSet>> {
    let entries = match table {
        Some(name) => vec![context.names.table(name)?],
        None => context.names.tables(&context.names.database(&context.settings.database)?.name)?,
    };
    // With no table, files are removed wherever they are.
    let scope: Option<Vec<Uri>> =
        table.map(|_| entries[0].table.kind.remote_location().into_iter().cloned().collect());
    let clear_remote = || {
        let catalog = &*context.engine.catalog;
        if context.transaction.lease().is_some() {
            ownership::remove_unreferenced(
                catalog,
                scope.as_deref(),
                dry_run,
                &context.recorder.warnings,
            )?;
        }
        if table.is_none()
            && !dry_run
            && let count @ 1.. = catalog.remove_orphans()?
        {
            context.recorder.warn(format!(
                "removed {count} of the files in {}, which no table and no running statement had",
                catalog.warehouse()
            ));
        }
        Ok::<_, tamis_model::Error>(())
    };
    let covered: HashSet<_> = match table {
        Some(_) => [entries[0].id].into(),
        None => {
            let retained = context.transaction.retained_tables(Some(&context.settings.database))?;
            retained.iter().map(|retained| retained.id).collect()
        }
    };
    let mut expired = Vec::new();
    for entry in entries.into_iter().filter(|_| !files_only) {
        let Some(lifecycle) = entry.table.lifecycle.filter(|lifecycle| lifecycle.is_enabled) else {
            continue;
        };
        let is_old = |time: i64| {
            context.clock.now.timestamp() - time >= i64::from(lifecycle.days) * DAY_SECONDS
        };
        let mut partitions = context.transaction.partitions(&entry)?;
        let was_written = !partitions.is_empty();
        partitions.retain(|partition| !partition.is_exempt && is_old(partition.changed_time));
        let is_whole = entry.table.partition_columns.is_empty()
            && if was_written { !partitions.is_empty() } else { is_old(entry.created_time) };
        expired.push(ExpiredData { entry, partitions, is_whole });
    }

    let mut rows = Vec::new();
    let mut changes = Vec::new();
    for ExpiredData { entry, partitions, is_whole } in &expired {
        let row = |name: &str, time: i64, sizes: PartitionSizes| {
            vec![
                cell(&entry.table.name),
                cell(name).filter(|_| !is_whole),
                time_cell(time),
                cell(sizes.rows),
                cell(sizes.bytes),
            ]
        };
        for partition in partitions {
            rows.push(row(&partition.name, partition.changed_time, partition.sizes));
            changes.push(PartitionUpdate::Drop.of(&entry.table, partition));
        }
        rows.extend(
            (*is_whole && partitions.is_empty())
                .then(|| row("", entry.created_time, PartitionSizes::default())),
        );
        if *is_whole {
            context.transaction.note_read(entry, Arc::new(WholeTable));
            changes.push(Change::DropTable(Arc::clone(&entry.table)));
        }
    }
    if dry_run {
        clear_remote()?;
        return Ok(Some(ResultSet::of_batch(batch_of(
            "table, partition, changed timestamp, rows bigint, bytes bigint",
            &rows,
        )?)));
    } else if context.transaction.lease().is_some() {
        context.commit_all(Writes {
            changes,
            simulated_time: Some(SimulatedTime {
                now: context.clock.now.timestamp_micros(),
                tables: covered,
            }),
            ..Writes::default()
        })?;
    }
    for ExpiredData { entry, partitions, is_whole } in &expired {
        match (&partitions[..], &entry.table.name) {
            (_, name) if *is_whole => context.recorder.warn(format!("VACUUM dropped table {name}")),
            ([], _) => {}
            ([only], name) => {
                context.recorder.warn(format!("VACUUM dropped {} of table {name}", only.name))
            }
            ([first, .., last], name) => {
                context.recorder.warn(format!(
                    "VACUUM dropped {} partitions of table {name}, from {} to {}",
                    partitions.len(),
                    first.name,
                    last.name
                ));
            }
        }
    }
    clear_remote()?;
    Ok(None)
}
