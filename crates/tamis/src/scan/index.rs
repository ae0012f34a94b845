//! Narrows a scan to the files and rows that a key index has for a filter's keys.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::ArrayRef;
use tamis_catalog::{CoverageChoice, FileId, PartitionId, RunEntry, TableEntry};
use tamis_model::Index;
use tamis_model::key_filter::KeyFilter;
use tamis_storage::ReadMetrics;
use tamis_storage::index::hashes;

use super::Scan;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::{ScanFile, damaged_index, run_of};
use crate::metrics::{IndexLog, Share};

/// Rough costs. The unit is the cost of testing one row's key.
const OPENING_A_FILE: u64 = 4000;
const PROBING_A_RUN: u64 = 150;
const PAGE_ROWS: u64 = 256;
/// An index is given up if more than one row in this many matches. Most pages then have a match,
/// and a scan is cheaper.
const ROWS_FOR_A_MATCH: u64 = 16;

/// For each file that may match: its partition, and its rows that do, if the index covers it.
type FoundRows = BTreeMap<FileId, (PartitionId, Option<Vec<u32>>)>;

impl Scan {
    /// Uses the index that covers most of the filter's key, if any would pay. Gives the rows found.
    pub(super) fn look_up(
        &mut self,
        context: &QueryContext,
        stored: &[Option<usize>],
        filter: &KeyFilter,
    ) -> Result<Option<u64>> {
        let relation = Arc::clone(&self.relation);
        let Some((entry, keys)) =
            relation.entry().zip(filter.exact_keys()).filter(|_| self.rows() > 0)
        else {
            return Ok(None);
        };
        let key_of = |index: &Index| {
            let column = |position: &usize| {
                Some(Arc::clone(&keys[stored.iter().position(|key| *key == Some(*position))?]))
            };
            // Rows with a NULL in the key have no entries.
            index
                .columns
                .iter()
                .map(column)
                .collect::<Option<Vec<ArrayRef>>>()
                .filter(|key| key.iter().all(|column| column.null_count() == 0))
        };
        let usable = entry.table.indexes.iter().filter_map(|index| Some((index, key_of(index)?)));
        let Some((index, key)) = usable.max_by_key(|(index, _)| index.columns.len()) else {
            return Ok(None);
        };
        let runs = context.transaction.index_runs(entry, &index.name)?;
        let is_forced = context.settings.force_filters;
        let probing = runs.len() as u64 * (OPENING_A_FILE + filter.keys() * PROBING_A_RUN);
        if !is_forced && probing >= self.cost_without_index(entry, stored, filter.keys()) {
            return Ok(None);
        }

        let most = if is_forced {
            u64::MAX
        } else {
            (self.rows() / ROWS_FOR_A_MATCH).max(4 * filter.keys())
        };
        let most = most.min(context.engine.resources.filter_memory() as u64 / 32) as usize;
        let metrics = Arc::<ReadMetrics>::default();
        let found = find(context, entry, index, &runs, &key, most, &metrics)?;
        let files = self.file_count();
        let rows = self.rows();
        let is_applied = found.is_some();
        found.map_or(Ok(()), |found| self.keep_found(context, found))?;
        let left =
            |file: &ScanFile| file.found_rows.as_ref().map_or(file.rows, |rows| rows.len() as u64);
        let left = if is_applied { self.files.iter().map(left).sum() } else { rows };
        self.metrics.add_index(IndexLog {
            name: index.name.clone(),
            applied: is_applied,
            runs: runs.len() as u64,
            bytes: Share {
                read: metrics.bytes.load(Relaxed),
                total: runs.iter().map(|run| run.bytes).sum(),
            },
            files_ruled_out: files - self.file_count(),
            rows_ruled_out: rows - left,
        });
        Ok(is_applied.then_some(left))
    }

    fn cost_without_index(&self, entry: &TableEntry, stored: &[Option<usize>], keys: u64) -> u64 {
        let layout = &entry.table.layout;
        let mut files = self.file_count();
        let mut rows = self.rows();
        let is_key = |column: &usize| stored.contains(&Some(*column));
        let spec = layout.buckets.as_ref().filter(|spec| spec.columns.iter().all(is_key));
        // Once files are listed, buckets have been pruned already.
        if let Some(spec) =
            spec.filter(|spec| !self.unlisted.is_empty() && keys < spec.count.into())
        {
            files = (files * keys).div_ceil(spec.count.into());
        }
        if layout.sorted_by.first().is_some_and(|key| is_key(&key.column)) {
            let keys_in_a_file = keys.div_ceil(spec.map_or(1, |spec| spec.count.into()));
            rows = rows.min(files.saturating_mul(keys_in_a_file * PAGE_ROWS));
        }
        files * OPENING_A_FILE + rows
    }

    fn keep_found(&mut self, context: &QueryContext, mut found: FoundRows) -> Result<()> {
        let unlisted: HashMap<_, _> = self.unlisted_ids().into_iter().zip(0..).collect();
        let mut wanted: Vec<(usize, FileId)> = found
            .iter()
            .filter_map(|(file, (partition, _))| Some((*unlisted.get(partition)?, *file)))
            .collect();
        wanted.sort_unstable();
        let ids: Vec<_> = wanted.into_iter().map(|(_, file)| file).collect();
        self.list_only(context, Some(&ids))?;
        self.files.retain_mut(|file| match found.remove(&file.id) {
            Some((_, Some(mut rows))) => {
                rows.sort_unstable();
                rows.retain(|row| {
                    file.found_rows
                        .as_ref()
                        .is_none_or(|earlier| earlier.binary_search(row).is_ok())
                });
                !file.found_rows.insert(rows.into()).is_empty()
            }
            other => other.is_some(),
        });
        Ok(())
    }
}

/// `None` if there are over `most` rows.
fn find(
    context: &QueryContext,
    entry: &TableEntry,
    index: &Index,
    runs: &[RunEntry],
    key: &[ArrayRef],
    mut most: usize,
    metrics: &Arc<ReadMetrics>,
) -> Result<Option<FoundRows>> {
    let mut wanted: Vec<_> = hashes(key)?.into_iter().flatten().collect();
    wanted.sort_unstable();
    wanted.dedup();
    let uncovered =
        context.transaction.indexed_files(entry, &index.name, CoverageChoice::Uncovered)?;
    let mut found: FoundRows =
        uncovered.into_iter().map(|ids| (ids.file, (ids.partition, None))).collect();
    for run in runs {
        let entries = run_of(context.transaction.warehouse(), run).find(&wanted, most, metrics);
        let Some(mut entries) =
            entries.map_err(|error| damaged_index(&entry.table, index, error))?
        else {
            return Ok(None);
        };
        most -= entries.len();
        entries.sort_unstable_by_key(|entry| entry.file);
        let by_number: HashMap<_, _> = entries
            .chunk_by(|a, b| a.file == b.file)
            .map(|of_file| (of_file[0].file, of_file))
            .collect();
        let numbers: Vec<_> = by_number.keys().copied().collect();
        for indexed in context.transaction.indexed_files(
            entry,
            &index.name,
            CoverageChoice::Run(run.id, Some(&numbers)),
        )? {
            let entries = indexed.run.and_then(|(_, number)| by_number.get(&number));
            let rows = entries.map(|entries| entries.iter().map(|entry| entry.row).collect());
            found.insert(indexed.file, (indexed.partition, rows));
        }
    }
    Ok(Some(found))
}
