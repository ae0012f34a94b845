//! Looks keys up in every run of an index, and ties what is found to the table's files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::ArrayRef;
use tamis_catalog::{CoverageChoice, FileId, IndexedFile, PartitionId, RunEntry, TableEntry};
use tamis_model::Index;
use tamis_storage::ReadMetrics;
use tamis_storage::index::{FindLimits, Found, Run, hashes};

use crate::cancel;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::{damaged_index, on_threads, run_of};

/// The fewest probes of a run that are worth another thread.
const PROBES_FOR_A_THREAD: usize = 400;

/// For each file that may match: its partition, and its rows that do, if the index covers it.
pub(super) type FoundRows = BTreeMap<FileId, (PartitionId, Option<Vec<u32>>)>;

/// What an index has for some keys.
pub(super) struct Lookup<'a> {
    pub entry: &'a TableEntry,
    pub index: &'a Index,
    pub runs: Vec<ProbedRun>,
    /// For each thread's share of the keys, what each run has.
    pub shares: Vec<Vec<Found>>,
    /// The files that no run covers.
    pub uncovered: Vec<IndexedFile>,
}

/// One run of a [`Lookup`].
pub(super) struct ProbedRun {
    pub run: Arc<Run>,
    /// The files of the table that each number which was found stands for. Two partitions of an external
    /// table may be one directory.
    pub files: HashMap<u32, Vec<IndexedFile>>,
}

impl<'a> Lookup<'a> {
    /// `None` if what it finds is past the limits.
    pub fn run(
        context: &QueryContext,
        (entry, index, run_entries): (&'a TableEntry, &'a Index, &[RunEntry]),
        key: &[ArrayRef],
        limits: FindLimits,
        metrics: &ReadMetrics,
    ) -> Result<Option<Self>> {
        let transaction = &context.transaction;
        let open = |run: &RunEntry| {
            context.engine.cache.share_run(run_of(transaction.warehouse(), index, run))
        };
        let runs: Vec<_> = run_entries.iter().map(open).collect();
        let mut wanted: Vec<_> = hashes(key)?.into_iter().flatten().collect();
        wanted.sort_unstable();
        wanted.dedup();
        let threads = (wanted.len() * runs.len() / PROBES_FOR_A_THREAD)
            .clamp(1, context.engine.resources.threads);
        let probe = |hashes: &[u64]| {
            let mut left = FindLimits { bytes: limits.bytes / threads, ..limits };
            // Each thread counts by itself, since they would contend at every read.
            let own = Arc::<ReadMetrics>::default();
            let mut of_runs = Vec::new();
            for run in &runs {
                cancel::check(&context.cancel)?;
                let found = run
                    .find(hashes, left, &own)
                    .map_err(|error| damaged_index(&entry.table, index, error))?;
                let Some(found) = found else { break };
                left.entries -= found.entries.len();
                left.bytes -= found.value_bytes();
                of_runs.push(found);
            }
            metrics.add(&own);
            Ok(of_runs)
        };
        let shares = on_threads(wanted.chunks(wanted.len().div_ceil(threads).max(1)), probe)?;
        let count: usize = shares.iter().flatten().map(|found| found.entries.len()).sum();
        if count > limits.entries || shares.iter().any(|of_runs| of_runs.len() < runs.len()) {
            return Ok(None);
        }

        let numbers_found = |(position, run): (usize, &RunEntry)| {
            let numbers = BTreeSet::from_iter(
                shares
                    .iter()
                    .flat_map(|of_runs| &of_runs[position].entries)
                    .map(|found| found.file),
            );
            (!numbers.is_empty()).then(|| (run.id, Vec::from_iter(numbers)))
        };
        let numbered = Vec::from_iter(run_entries.iter().enumerate().filter_map(numbers_found));
        let mut files = HashMap::<_, HashMap<_, Vec<_>>>::new();
        for indexed in
            transaction.indexed_files(entry, &index.name, CoverageChoice::Numbered(&numbered))?
        {
            indexed.run.into_iter().for_each(|(run, number)| {
                files.entry(run).or_default().entry(number).or_default().push(indexed)
            });
        }
        let probed = runs
            .into_iter()
            .zip(run_entries)
            .map(|(run, run_entry)| ProbedRun {
                run,
                files: files.remove(&run_entry.id).unwrap_or_default(),
            })
            .collect();
        let uncovered = transaction.indexed_files(entry, &index.name, CoverageChoice::Uncovered)?;
        Ok(Some(Self { entry, index, runs: probed, shares, uncovered }))
    }

    /// Where the rows are.
    pub fn places(&self) -> FoundRows {
        let mut places: FoundRows = self
            .uncovered
            .iter()
            .map(|indexed| (indexed.file, (indexed.partition, None)))
            .collect();
        for (found, ProbedRun { files, .. }) in
            self.shares.iter().flat_map(|of_runs| of_runs.iter().zip(&self.runs))
        {
            for entry in &found.entries {
                for indexed in files.get(&entry.file).into_iter().flatten() {
                    let (_, rows) = places.entry(indexed.file).or_insert((indexed.partition, None));
                    rows.get_or_insert_default().push(entry.row);
                }
            }
        }
        places
    }
}
