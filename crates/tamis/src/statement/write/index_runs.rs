//! Keeps key indexes up to date: each write adds a run, and merges those that have piled up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tamis_catalog::{
    CoverageChoice, CoveredFile, FileEntry, NewRun, PartitionChoice, RunEntry, TableEntry,
};
use tamis_model::{DataFile, Index, Table, Uri};
use tamis_storage::FileReader;
use tamis_storage::index::Encoding;
use tamis_storage::index::{RowDecoder, RunSize};

use crate::cluster;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::{IndexJob, MergedRun, WrittenRun, run_of, sample};
use crate::source::TableFiles;

/// When this many runs are of about one size, they become one. So a row is rewritten once each
/// time that the table grows this many times over, and a lookup probes a few runs of each size.
const RUNS_TO_MERGE: u64 = 4;

/// Smaller runs count as this size.
const LEAST_ROWS: u64 = 4096;

/// What a new run takes in of what its table has already.
pub(crate) struct Committed {
    pub entry: TableEntry,
    /// These are read.
    pub files: Vec<FileEntry>,
    /// These are merged.
    pub runs: Vec<RunEntry>,
    /// The index's last run, whose encoding may do for the new rows too.
    pub newest: Option<RunEntry>,
}

impl Committed {
    /// Leaves out the files that the index has already, unless its runs lack a column that it is to hold. `new` are those
    /// that the same commit registers.
    pub fn keep_uncovered(
        &mut self,
        context: &QueryContext,
        index: &Index,
        new: &[&DataFile],
    ) -> Result<()> {
        let (transaction, table) = (&context.transaction, &self.entry.table);
        let all = transaction.index_runs(&self.entry, &index.name)?;
        let held = table.columns_at(&index.held_columns(table));
        for run in all.iter().filter(|_| index.is_covering()) {
            let has_all = |encodings: &[Arc<Encoding>]| {
                encodings.iter().all(|encoding| RowDecoder::new(encoding, &held, false).is_some())
            };
            if !run_of(transaction.warehouse(), index, run)
                .encodings(&Arc::default())
                .is_ok_and(has_all)
            {
                return Ok(());
            }
        }
        let uncovered: HashSet<_> = transaction
            .indexed_files(&self.entry, &index.name, CoverageChoice::Uncovered)?
            .iter()
            .map(|indexed| indexed.file)
            .collect();
        self.files.retain(|entry| uncovered.contains(&entry.id));
        let rows: u64 = self
            .files
            .iter()
            .map(|entry| &entry.file)
            .chain(new.iter().copied())
            .map(|file| file.rows)
            .sum();
        self.newest = all.last().cloned();
        self.runs = if rows > 0 { to_merge(all, rows) } else { Vec::new() };
        Ok(())
    }
}

/// A run for each of a table's indexes, to commit with its new files.
pub(crate) async fn cover(
    context: &QueryContext,
    table: &Table,
    new: &[&DataFile],
) -> Result<Vec<NewRun>> {
    let mut runs = Vec::new();
    for index in table.indexes.iter().filter(|_| new.iter().any(|file| file.rows > 0)) {
        let mut committed = None;
        // If the same commit gives the table its columns, no file or run that it has now will stay.
        let is_same = |found: &TableEntry| {
            (&found.table.kind, &found.table.columns) == (&table.kind, &table.columns)
        };
        if let Some(entry) =
            context.names.written_table(&table.name)?.map(|found| found.entry).filter(is_same)
        {
            let transaction = &context.transaction;
            let mut files = Vec::new();
            // An external file may have changed since, and is then among the new ones.
            if table.kind.owns_files() {
                let uncovered =
                    transaction.indexed_files(&entry, &index.name, CoverageChoice::Uncovered)?;
                files = transaction.files_by_id(
                    &entry,
                    &Vec::from_iter(uncovered.iter().map(|indexed| indexed.file)),
                )?;
            }
            let all = transaction.index_runs(&entry, &index.name)?;
            let newest = all.last().cloned();
            let runs = to_merge(all, new.iter().map(|file| file.rows).sum());
            committed = Some(Committed { entry, files, runs, newest });
        }
        runs.extend(write_run(context, (table, index), new, committed, HashMap::new()).await?);
    }
    Ok(runs)
}

/// The runs that a new one of `rows` takes in: those that are mostly dead, and those of its size.
fn to_merge(runs: Vec<RunEntry>, rows: u64) -> Vec<RunEntry> {
    let size = |rows: u64| rows.max(LEAST_ROWS).ilog(RUNS_TO_MERGE);
    let (mut chosen, mut others): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| 2 * run.live_rows < run.rows);
    loop {
        let merged_size = size(rows + chosen.iter().map(|run| run.live_rows).sum::<u64>());
        if (others.iter().filter(|run| size(run.live_rows) == merged_size).count() as u64)
            < RUNS_TO_MERGE - 1
        {
            return chosen;
        }
        chosen.extend(others.extract_if(.., |run| size(run.live_rows) == merged_size));
    }
}

/// Covers the files that are `new`, and what is `committed`. `listed` has the readers of any that the statement has listed.
pub(crate) async fn write_run(
    context: &QueryContext,
    (table, index): (&Table, &Index),
    new: &[&DataFile],
    committed: Option<Committed>,
    listed: HashMap<Uri, Arc<FileReader>>,
) -> Result<Option<NewRun>> {
    let transaction = &context.transaction;
    let warehouse = context.transaction.warehouse();
    let mut opener = TableFiles::new(table, context)
        .in_zone(index.zone.unwrap_or_default().0)
        .with_listed(listed);
    let mut readers = Vec::new();
    let mut files = Vec::new();
    let mut rows = 0;
    let is_covering = index.is_covering();
    for file in new.iter().filter(|file| file.rows > 0) {
        readers.push(opener.reader(file, "", None)?);
        files.push(CoveredFile::New(file.uri.clone()));
        rows += file.rows;
    }
    let mut merged = Vec::new();
    let mut encodings = Vec::new();
    if let Some(Committed { entry: table_entry, files: to_read, runs: older, newest }) = committed {
        if let Some(newest) = newest {
            // If it is damaged, a new encoding does as well.
            encodings.extend_from_slice(
                run_of(warehouse, index, &newest).encodings(&Arc::default()).unwrap_or_default(),
            );
        }
        let ids = Vec::from_iter(to_read.iter().map(|entry| entry.partition));
        let partitions = transaction.some_partitions(&table_entry, PartitionChoice::Ids(&ids))?;
        let partition_names: HashMap<_, _> =
            partitions.iter().map(|partition| (partition.id, &partition.name)).collect();
        for entry in to_read.iter().filter(|entry| entry.file.rows > 0) {
            readers.push(opener.reader(
                &entry.file,
                partition_names[&entry.partition],
                Some(&entry.name),
            )?);
            files.push(CoveredFile::Id(entry.id));
            rows += entry.file.rows;
        }
        for run in &older {
            let mut numbers: Vec<Option<u32>> = Vec::new();
            let covered = transaction.indexed_files(
                &table_entry,
                &index.name,
                CoverageChoice::Run(run.id),
            )?;
            for (number, file) in
                covered.iter().filter_map(|indexed| Some((indexed.run?.1, indexed.file)))
            {
                numbers.resize(numbers.len().max(number as usize + 1), None);
                // Two partitions of an external table may be one directory. The second is left to be read.
                if numbers[number as usize].is_none() {
                    numbers[number as usize] = Some(files.len() as u32);
                    files.push(CoveredFile::Id(file));
                }
            }
            let value_bytes =
                if is_covering { run.bytes / run.rows.max(1) * run.live_rows } else { 0 };
            merged.push(MergedRun {
                meta: run_of(warehouse, index, run).meta,
                bits: run.bits,
                numbers: Some(numbers),
                size: RunSize { entries: run.live_rows, value_bytes },
            });
        }
    }
    if files.is_empty() {
        return Ok(None);
    }
    let readers = Vec::from_iter((0..).zip(readers));
    let choose = || {
        Ok::<_, EngineError>(Encoding::choose(
            &table.columns_at(&index.held_columns(table)),
            table.last_column_id,
            (&sample(table, index, &readers)?, rows),
            &encodings,
        )?)
    };
    let encoding = is_covering.then(choose).transpose()?;
    rows += merged.iter().map(|run| run.size.entries).sum::<u64>();
    let job = IndexJob {
        table: table.clone().into(),
        index: index.clone(),
        encoding,
        files: readers,
        merged,
    };
    let (WrittenRun { run, warnings }, uri) = run_job(context, job).await?;
    // No lookup will read the files, and so none could say this.
    for warning in warnings.into_iter().filter(|_| is_covering) {
        context.recorder.warn(format!("index {} of table {}: {warning}", index.name, table.name));
    }
    Ok(Some(NewRun {
        index: index.name.clone(),
        uri,
        bytes: run.meta.bytes,
        bits: run.bits,
        rows,
        files: (0..).zip(files).collect(),
    }))
}

/// Gives the run's name for the commit too.
async fn run_job(context: &QueryContext, job: IndexJob) -> Result<(WrittenRun, Uri)> {
    let lease = context.lease()?;
    // Workers need not see a warehouse's disk for the sake of a table that is elsewhere.
    let is_within_reach = (job.table.kind.owns_files() && job.table.kind.location().is_none())
        || context.transaction.warehouse().as_local().is_none();
    if is_within_reach
        && job.files.iter().all(|(_, file)| file.can_be_sent())
        && let Some(workers) = context.workers(job.bytes()).await?
    {
        return cluster::build_index(job, &workers, &*lease, (&context.exec.task, &context.cancel))
            .await;
    }
    let name = lease.name_file(".index")?;
    let spill_directory = Box::new(move || Ok(lease.spill_directory()?));
    Ok((
        job.run(name.full, context.engine.resources, spill_directory, context.cancel.clone())
            .await?,
        name.stored,
    ))
}
