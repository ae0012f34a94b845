//! New files, and the commit that puts them in their tables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tamis_catalog::{Change, NewFile, NewPartition, Replaces, Write};
use tamis_model::Table;
use tamis_model::partition::PartitionValues;
use tamis_storage::FileMeta;

use super::{index_runs, upload};
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::metrics::WriteLog;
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

/// Commits the files, and the index runs that cover them.
pub(crate) async fn commit(context: &QueryContext, mut all: Vec<PendingWrite>) -> Result<()> {
    check_apart(&all)?;
    let mut runs = Vec::new();
    for write in &all {
        let files: Vec<_> = write.partitions.values().flatten().map(|new| &new.file).collect();
        runs.push(index_runs::cover(context, &write.table, &files).await?);
    }
    let new_files = all.iter_mut().map(|write| (&write.table, &mut write.partitions));
    upload::run(context, new_files, runs.iter_mut().flatten())?;
    let mut rows = 0;
    let mut logs = Vec::new();
    let mut warnings = Vec::new();
    let mut partitions = Vec::new();
    for write in &mut all {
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
        warnings.extend(skew(write).filter(|_| write.replaced.is_empty()));
        let new = std::mem::take(&mut write.partitions).into_iter().map(|(values, files)| {
            let ids = write.replaced.remove(&values).unwrap_or_default();
            let replaces = if write.overwrite { Replaces::All } else { Replaces::Files(ids) };
            Ok(NewPartition {
                name: values.name(&write.table.partition_columns)?,
                values,
                location: None,
                replaces,
                files,
            })
        });
        partitions.push(new.collect::<Result<Vec<_>>>()?);
    }

    let mut writes = Writes::default();
    for (write, partitions) in all.iter_mut().zip(partitions) {
        writes.changes.append(&mut write.definition);
        writes.changes.push(Change::Write(Write {
            table: Arc::clone(&write.table),
            partitions,
            is_compaction: write.is_compaction,
        }));
        writes.loaded_files.append(&mut write.loaded_files);
    }
    for (write, runs) in all.iter().zip(runs) {
        writes
            .changes
            .extend(runs.into_iter().map(|run| Change::AddIndexRun(Arc::clone(&write.table), run)));
    }
    context.commit_all(writes)?;
    warnings.into_iter().for_each(|warning| context.recorder.warn(warning));
    let mut log = context.recorder.log();
    log.rows += rows;
    log.writes.extend(logs);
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
