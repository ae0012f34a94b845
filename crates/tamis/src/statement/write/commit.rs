//! New files, and the commit that puts them in their tables.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tamis_catalog::{Change, MoveKind, NewFile, NewPartition, Replaces, Write};
use tamis_model::Table;
use tamis_model::partition::PartitionValues;
use tamis_storage::FileMeta;

use super::metastore::MetastoreWrites;
use super::{external, index_runs};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::metrics::WriteLog;
use crate::names::ResolvedTable;
use crate::settings::{
    MAX_CREATED_FILES, MAX_DYNAMIC_PARTITIONS, MAX_DYNAMIC_PARTITIONS_PER_NODE, Settings,
};
use crate::transaction::Writes;

/// Skew is judged only in a write with this many rows, and the next constant's for each bucket. In
/// a smaller one it is chance.
const ROWS_TO_JUDGE: u64 = 1000;
const ROWS_TO_JUDGE_A_BUCKET: u64 = 20;

/// One table's new files, written and waiting for their commit.
pub(crate) struct PendingWrite {
    pub table: Arc<Table>,
    pub partitions: BTreeMap<PartitionValues, Vec<NewFile>>,
    pub overwrite: bool,
    /// The ids of the files that the new ones were made from.
    pub replaced: BTreeMap<PartitionValues, Vec<i64>>,
    /// Whether they hold the same rows.
    pub is_compaction: bool,
    /// What the same commit does first, to create the table or to give it this definition.
    pub definition: Vec<Change>,
    /// The files to remove once the commit has their rows.
    pub loaded_files: Vec<FileMeta>,
}

impl PendingWrite {
    /// Holds it to the session's limits. `is_dynamic` says that its rows chose their partitions.
    pub fn check_limits(&self, settings: &Settings, is_dynamic: bool) -> Result<()> {
        let table = &self.table.name;
        let partitions = if is_dynamic { self.partitions.len() } else { 0 };
        let limits = [
            (partitions, "partitions", settings.max_dynamic_partitions, MAX_DYNAMIC_PARTITIONS),
            (
                partitions,
                "partitions",
                settings.max_dynamic_partitions_per_node,
                MAX_DYNAMIC_PARTITIONS_PER_NODE,
            ),
            (
                self.partitions.values().map(Vec::len).sum(),
                "files",
                settings.max_created_files,
                MAX_CREATED_FILES,
            ),
        ];
        for (count, things, limit, key) in limits {
            if let Some(limit) = limit.filter(|limit| count as u64 > *limit) {
                return Err(EngineError::invalid(format!(
                    "table {table} would get {count} {things}, and {key} is {limit}; raise that, or write fewer"
                )));
            }
        }
        if is_dynamic && partitions == 0 && settings.needs_a_partition {
            return Err(EngineError::invalid(format!(
                "the query gave no rows for table {table}, and hive.error.on.empty.partition is true"
            )));
        }
        Ok(())
    }
}

/// Commits the files, and the index runs that cover them.
pub(crate) async fn commit(context: &Arc<QueryContext>, all: Vec<PendingWrite>) -> Result<()> {
    check_apart(&all)?;
    let mut rows = 0;
    let mut logs = Vec::new();
    let mut warnings = Vec::new();
    let mut writes = Writes::default();
    let mut later_changes = Vec::new();
    let mut metastores = MetastoreWrites::default();
    for mut write in merge_external_appends(all) {
        for values in write.replaced.keys() {
            write.partitions.entry(values.clone()).or_default();
        }
        let files = || write.partitions.values().flatten().map(|new| &new.file);
        rows += files().map(|file| file.rows).sum::<u64>();
        logs.push(WriteLog {
            table: write.table.name.to_string(),
            partitions: write.partitions.len() as u64,
            files: files().count() as u64,
            bytes: files().map(|file| file.bytes).sum(),
            rewritten_files: write.replaced.values().map(|ids| ids.len() as u64).sum(),
            spilled_bytes: context.exec.spill_buffer.spilled_bytes()
                + context.recorder.spilled_on_workers.load(Relaxed),
        });
        // A rewrite has only the buckets that it touched.
        warnings.extend(skew(&write).filter(|_| write.replaced.is_empty()));

        let table = Arc::clone(&write.table);
        let partitions = place(context, &mut write, &mut later_changes, &mut metastores).await?;
        let files: Vec<_> =
            partitions.iter().flat_map(|partition| &partition.files).map(|new| &new.file).collect();
        let runs = index_runs::cover(context, &table, &files).await?;

        later_changes
            .extend(runs.into_iter().map(|run| Change::AddIndexRun(Arc::clone(&table), run)));
        writes.changes.append(&mut write.definition);
        writes.changes.push(Change::Write(Write {
            table,
            partitions,
            is_compaction: write.is_compaction,
        }));
        writes.loaded_files.append(&mut write.loaded_files);
    }
    check_names_differ(&later_changes)?;
    writes.changes.append(&mut later_changes);
    metastores.before_commit()?;
    context.commit_all(writes)?;
    warnings.into_iter().for_each(|warning| context.recorder.warn(warning));
    context.recorder.log().rows += rows;
    context.recorder.log().writes.extend(logs);
    metastores.after_commit(context)
}

/// Takes a write's files, and says which partitions they join and what they replace there. An external table's
/// are staged, and their moves are added to `changes`.
async fn place(
    context: &Arc<QueryContext>,
    write: &mut PendingWrite,
    changes: &mut Vec<Change>,
    metastores: &mut MetastoreWrites,
) -> Result<Vec<NewPartition>> {
    let written = std::mem::take(&mut write.partitions);
    if let Some(root) = write.table.kind.external_location() {
        let existing =
            context.names.written_table(&write.table.name)?.filter(|_| write.definition.is_empty());
        let all = match &existing {
            Some(ResolvedTable { lake: Some(lake), .. }) => metastores.partitions(
                context,
                lake,
                (written.keys().collect(), write.overwrite),
                &mut write.definition,
            )?,
            Some(ResolvedTable { entry, .. }) => context.transaction.partitions(entry)?,
            None => Vec::new(),
        };
        let entry = existing.map(|existing| existing.entry);
        let (partitions, moves) = external::stage(
            context,
            (&write.table, entry.as_ref()),
            (root, all),
            written.into_iter().collect(),
            write.overwrite,
        )
        .await?;
        changes.push(moves);
        metastores.note(&write.table, &partitions);
        return Ok(partitions);
    }
    let partition = |(values, files): (PartitionValues, _)| {
        let ids = write.replaced.remove(&values).unwrap_or_default();
        let replaces = if write.overwrite { Replaces::All } else { Replaces::Files(ids) };
        Ok(NewPartition {
            name: values.name(&write.table.partition_columns)?,
            values,
            location: None,
            replaces,
            files,
        })
    };
    written.into_iter().map(partition).collect()
}

/// Files for one directory are named together, so several branches' appends to an external table become one.
fn merge_external_appends(all: Vec<PendingWrite>) -> Vec<PendingWrite> {
    let mut merged: Vec<PendingWrite> = Vec::new();
    for write in all {
        let is_like = |earlier: &&mut PendingWrite| {
            earlier.table == write.table
                && !earlier.overwrite
                && !write.overwrite
                && !write.table.kind.owns_files()
        };
        match merged.iter_mut().find(is_like) {
            Some(earlier) => write.partitions.into_iter().for_each(|(values, files)| {
                earlier.partitions.entry(values).or_default().extend(files)
            }),
            None => merged.push(write),
        }
    }
    merged
}

/// Two external tables may have one location, and each names its new files by itself.
fn check_names_differ(changes: &[Change]) -> Result<()> {
    let mut names = HashSet::new();
    for change in changes {
        if let Change::MoveFiles(table, moves) = change
            && let Some(clash) = moves
                .iter()
                .find(|planned| planned.kind == MoveKind::Show && !names.insert(&planned.file.uri))
        {
            return Err(EngineError::invalid(format!(
                "table {} and another would both write {}; write them in separate statements",
                table.name, clash.file.uri
            )));
        }
    }
    Ok(())
}

/// An overwrite would throw away another branch's rows, or not, by their order.
fn check_apart(all: &[PendingWrite]) -> Result<()> {
    let mut overwrites = HashMap::new();
    for write in all {
        for values in write.partitions.keys() {
            if overwrites
                .insert((&write.table.name, values), write.overwrite)
                .is_some_and(|earlier| earlier || write.overwrite)
            {
                let name = format!(
                    "{} {}",
                    write.table.name,
                    values.name(&write.table.partition_columns)?
                );
                return Err(EngineError::invalid(format!(
                    "two INSERTs write to table {}, and one overwrites it; join their queries with UNION ALL",
                    name.trim_end()
                )));
            }
        }
    }
    Ok(())
}

/// A warning, if one bucket took several times its share of a write.
fn skew(PendingWrite { table, partitions: written, .. }: &PendingWrite) -> Option<String> {
    let spec = table.layout.buckets.as_ref().filter(|spec| spec.count > 1)?;
    let mut rows = vec![0; spec.count as usize];
    for NewFile { file, .. } in written.values().flatten() {
        rows[file.bucket? as usize] += file.rows;
    }
    let count = u64::from(spec.count);
    let total = rows.iter().sum::<u64>();
    let (bucket, most) = rows.into_iter().enumerate().max_by_key(|(_, rows)| *rows)?;
    // With under four buckets none can have four times the mean, so three quarters of the rows also
    // counts.
    let is_uneven = most * count >= 4 * total || 4 * most >= 3 * total;
    (is_uneven && total >= ROWS_TO_JUDGE.max(ROWS_TO_JUDGE_A_BUCKET * count)).then(|| {
        format!(
            "table {0}: the buckets are uneven (skewed): bucket {bucket} of {count} took {1}% of \
             the {total} rows; see SHOW BUCKETS {0}, and cluster by a key with more values than ({2})",
            table.name, 100 * most / total, table.names_at(&spec.columns)
        )
    })
}
