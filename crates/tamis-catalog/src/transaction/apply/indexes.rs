//! The runs of key indexes, and which files each covers.
//!
//! Every file that has rows is known to each of its table's indexes, from the commit that adds either.
//! Until a run covers it, lookups must read it. When the file goes, so does the meaning of its
//! entries. A run that covers no file leaves its index.
//!
//! Two writers may merge the same runs. Each merged run is whole, and the later takes the files over,
//! so appends still never conflict.

use std::collections::{BTreeMap, HashMap};

use tamis_model::Result;

use super::Applier;
use crate::change::{CoveredFile, NewRun};
use crate::choice::CoverageChoice;
use crate::draft::next_id;
use crate::entries::{FileEntry, FileId, IndexedFile, RunEntry, RunId, TableEntry};

impl Applier {
    /// No run covers them yet.
    pub(super) fn add_to_index(
        &mut self,
        table: &TableEntry,
        index: &str,
        files: &[FileEntry],
    ) -> Result<()> {
        let edits = self.edits(table)?;
        for entry in files.iter().filter(|entry| entry.file.rows > 0) {
            let indexed = IndexedFile {
                file: entry.id,
                partition: entry.partition,
                rows: entry.file.rows,
                run: None,
            };
            edits.coverage.insert_mut((index.into(), entry.id), Some(indexed));
        }
        Ok(())
    }

    pub(super) fn remove_from_indexes(
        &mut self,
        table: &TableEntry,
        files: &[FileEntry],
    ) -> Result<()> {
        let ids = Vec::from_iter(files.iter().map(|entry| entry.id));
        for index in table.table.indexes.iter().filter(|_| !ids.is_empty()) {
            let indexed =
                self.transaction.indexed_files(table, &index.name, CoverageChoice::Files(&ids))?;
            self.uncover(table, &index.name, &indexed)?;
        }
        Ok(())
    }

    pub(super) fn drop_index(&mut self, table: &TableEntry, index: &str) -> Result<()> {
        let mut indexed =
            self.transaction.indexed_files(table, index, CoverageChoice::Uncovered)?;
        for run in self.transaction.index_runs(table, index)? {
            indexed.extend(self.transaction.indexed_files(
                table,
                index,
                CoverageChoice::Run(run.id),
            )?);
        }
        self.uncover(table, index, &indexed)
    }

    /// Takes files out of an index, and their rows out of its runs.
    fn uncover(&mut self, table: &TableEntry, index: &str, files: &[IndexedFile]) -> Result<()> {
        let runs = self.transaction.index_runs(table, index)?;
        let edits = self.edits(table)?;
        let mut lost_rows = HashMap::<RunId, u64>::new();
        for indexed in files {
            edits.coverage.insert_mut((index.into(), indexed.file), None);
            if let Some((run, _)) = indexed.run {
                *lost_rows.entry(run).or_default() += indexed.rows;
            }
        }
        for run in runs {
            if let Some(lost) = lost_rows.get(&run.id) {
                let live_rows = run.live_rows.saturating_sub(*lost);
                edits.runs.insert_mut(
                    (index.into(), run.id),
                    (live_rows > 0).then_some(RunEntry { live_rows, ..run }),
                );
            }
        }
        Ok(())
    }

    pub(super) fn add_run(&mut self, table: &TableEntry, new: &NewRun) -> Result<()> {
        let numbers = self.numbers_in(table, new)?;
        let ids = Vec::from_iter(numbers.keys().copied());
        // Some may have left the table since the run was made.
        let files =
            self.transaction.indexed_files(table, &new.index, CoverageChoice::Files(&ids))?;
        if files.is_empty() {
            return Ok(());
        }
        self.uncover(table, &new.index, &files)?;

        // A restore may bring back files of a run that the index still has.
        let runs = self.transaction.index_runs(table, &new.index)?;
        let mut run = runs.into_iter().find(|run| run.uri == new.uri).unwrap_or_else(|| RunEntry {
            id: next_id(&mut self.transaction.draft.new_ids.runs),
            uri: new.uri.clone(),
            bytes: new.bytes,
            bits: new.bits,
            rows: new.rows,
            live_rows: 0,
        });
        let edits = self.edits(table)?;
        for indexed in files {
            run.live_rows += indexed.rows;
            let covered = IndexedFile { run: Some((run.id, numbers[&indexed.file])), ..indexed };
            edits.coverage.insert_mut((new.index.clone(), indexed.file), Some(covered));
        }
        edits.runs.insert_mut((new.index.clone(), run.id), Some(run));
        Ok(())
    }

    /// The number that each of a run's files has in it.
    fn numbers_in(&mut self, table: &TableEntry, run: &NewRun) -> Result<BTreeMap<FileId, u32>> {
        let uncovered =
            self.transaction.indexed_files(table, &run.index, CoverageChoice::Uncovered)?;
        let edits = self.edits(table)?;
        // Two partitions of an external table may share a path.
        let mut by_uri = HashMap::<_, Vec<_>>::new();
        for indexed in uncovered {
            if let Some(added) = edits.new_files.get(&indexed.file) {
                by_uri.entry(&added.new.file.uri).or_default().push(indexed.file);
            }
        }
        let mut numbers = BTreeMap::new();
        for (number, file) in &run.files {
            let ids = match file {
                CoveredFile::Id(id) => vec![*id],
                CoveredFile::New(uri) => by_uri.remove(uri).unwrap_or_default(),
            };
            numbers.extend(ids.into_iter().map(|id| (id, *number)));
        }
        Ok(numbers)
    }
}
