//! Adds and removes data files, and keeps a summary of each partition's.
//!
//! An append reads nothing of the files that are there already, so it costs the same however many
//! there are.

use std::collections::{BTreeMap, HashSet};

use tamis_model::{Bounds, ColumnId, DataFile, Error, Result, Table};

use super::Applier;
use super::conflicts::conflict;
use crate::change::{NewFile, NewPartition, Replaces, Write};
use crate::choice::{FileChoice, PartitionChoice};
use crate::draft::{DraftFile, PENDING, next_id};
use crate::entries::{
    FileEntry, Partition, PartitionDetails, PartitionId, PartitionSizes, Summaries, TableEntry,
};
use crate::{hive_layout, stored};

impl Applier {
    pub(super) fn write(&mut self, write: &Write) -> Result<()> {
        let table = self.unchanged(&write.table)?;
        // A write of no rows is in the table's history too, and what it read is checked.
        self.edits(&table)?;
        write
            .partitions
            .iter()
            .try_for_each(|new| self.write_partition(&table, new, write.is_compaction))
    }

    fn write_partition(
        &mut self,
        table: &TableEntry,
        new: &NewPartition,
        is_compaction: bool,
    ) -> Result<()> {
        let old = self.transaction.some_partitions(table, PartitionChoice::Named(&new.name))?.pop();
        let (mut partition, mut details) = match &old {
            Some(old) => (old.clone(), self.transaction.partition_details(table, old.id)?),
            None => {
                let id = next_id(&mut self.transaction.draft.new_ids.partitions);
                (
                    Partition {
                        id,
                        name: new.name.clone(),
                        values: new.values.clone(),
                        ..Partition::default()
                    },
                    PartitionDetails::default(),
                )
            }
        };
        partition.location.clone_from(&new.location);
        partition.changed_at = PENDING;
        if !is_compaction {
            partition.changed_time = self.time;
            details.statistics.clear();
        }

        if !matches!(&new.replaces, Replaces::Files(ids) if ids.is_empty()) {
            let kept = self.remove_replaced(table, &partition, &new.replaces)?;
            partition.sizes = PartitionSizes::default();
            details.bounds.clear();
            details.bucket_counts.clear();
            if kept.is_empty() {
                details.summaries.clear();
            }
            let bounds = self
                .transaction
                .all_file_bounds(table, &Vec::from_iter(kept.iter().map(|entry| entry.id)))?;
            for (entry, bounds) in kept.iter().zip(&bounds) {
                summarize(&table.table, &mut partition.sizes, &mut details, &entry.file, bounds)?;
            }
        }
        let mut added = Vec::new();
        let had_files = partition.sizes.files > 0;
        for (ordinal, new_file) in (0..).zip(&new.files) {
            summarize(
                &table.table,
                &mut partition.sizes,
                &mut details,
                &new_file.file,
                &new_file.bounds,
            )?;
            for (column, summary) in &new_file.summaries {
                details.summaries.entry(*column).or_default().merge(summary);
            }
            added.push(self.add_file(table, &partition, new_file, (ordinal, had_files))?);
        }
        for index in &table.table.indexes {
            self.add_to_index(table, &index.name, &added)?;
        }
        self.mark_links_stale(table, &partition.name, &added);
        self.replace_partition(table, old.as_ref(), Some((partition, details)))
    }

    /// Gives the files that are left.
    fn remove_replaced(
        &mut self,
        table: &TableEntry,
        partition: &Partition,
        replaces: &Replaces,
    ) -> Result<Vec<FileEntry>> {
        let mut files = self.transaction.files(table, &[partition.id])?;
        let removed = match replaces {
            Replaces::All => std::mem::take(&mut files),
            Replaces::Files(ids) => {
                let ids: HashSet<_> = ids.iter().collect();
                let removed: Vec<_> =
                    files.extract_if(.., |entry| ids.contains(&entry.id)).collect();
                if removed.len() < ids.len() {
                    return Err(conflict(
                        &table.table.name,
                        "had a file that this statement rewrites replaced",
                    ));
                }
                removed
            }
        };
        self.remove_files(table, &partition.name, &removed)?;
        Ok(files)
    }

    /// They leave the table, and stay in its history.
    pub(super) fn remove_files(
        &mut self,
        table: &TableEntry,
        partition: &str,
        files: &[FileEntry],
    ) -> Result<()> {
        self.remove_from_indexes(table, files)?;
        self.mark_links_stale(table, partition, files);
        let edits = self.edits(table)?;
        for entry in files {
            if edits.new_files.remove_mut(&entry.id) {
                edits.file_names.remove_mut(&(entry.partition, entry.name.clone()));
            } else {
                edits.ended_files.insert_mut(entry.id);
            }
        }
        Ok(())
    }

    /// A shared catalog is not asked about names, since each question would hold up every other commit for a round trip.
    fn free_name(
        &self,
        table: &TableEntry,
        partition: PartitionId,
        file: &DataFile,
        (ordinal, had_files): (u32, bool),
    ) -> Result<String> {
        let transaction = &self.transaction;
        match transaction.snapshot.as_ref().and_then(|snapshot| snapshot.first_unused_copy()) {
            Some(unused) => {
                let edits = transaction.draft.tables.get(&table.id);
                let is_taken = |name: &str| {
                    Ok(edits.is_some_and(|edits| {
                        edits.file_names.contains_key(&(partition, name.into()))
                    }))
                };
                hive_layout::free_name(file, ordinal, if had_files { unused } else { 0 }, is_taken)
            }
            None => hive_layout::free_name(file, ordinal, 0, |name| {
                Ok(!transaction.some_files(table, FileChoice::Named(partition, name))?.is_empty())
            }),
        }
    }

    /// `ordinal` is its place among the files that the write gives the partition, and `had_files` says whether that has others.
    fn add_file(
        &mut self,
        table: &TableEntry,
        partition: &Partition,
        new: &NewFile,
        (ordinal, had_files): (u32, bool),
    ) -> Result<FileEntry> {
        let uri = &new.file.uri;
        let name = match &partition.location {
            Some(directory) => uri
                .path()
                .strip_prefix(directory.path())
                .unwrap_or(uri.path())
                .display()
                .to_string(),
            None if uri.as_local().is_none() => uri.file_name().into(),
            None => self.free_name(table, partition.id, &new.file, (ordinal, had_files))?,
        };
        let id = next_id(&mut self.transaction.draft.new_ids.files);
        let new = NewFile {
            file: new.file.clone(),
            bounds: new.bounds.clone(),
            summaries: Summaries::new(),
        };
        let file = DraftFile { partition: partition.id, name, new };
        let entry = file.entry(id);
        let edits = self.edits(table)?;
        edits.file_names.insert_mut((partition.id, file.name.clone()), id);
        edits.new_files.insert_mut(id, file);
        Ok(entry)
    }
}

/// Adds one more file to a partition's summary.
fn summarize(
    table: &Table,
    sizes: &mut PartitionSizes,
    details: &mut PartitionDetails,
    file: &DataFile,
    bounds: &BTreeMap<ColumnId, Bounds>,
) -> Result<()> {
    if file.rows > 0 {
        let merged = |column: &tamis_model::Column| {
            let new = bounds.get(&column.id)?.clone();
            if sizes.rows == 0 {
                return Some((column.id, new));
            }
            Some((column.id, details.bounds.remove(&column.id)?.with(new, &column.column_type)))
        };
        details.bounds = table.columns.iter().filter_map(merged).collect();
    }
    let clustering = stored::write_clustering(file);
    details.bucket_counts.extend(clustering.map_err(|cause| Error::internal(cause.to_string()))?);
    sizes.buckets = details.bucket_counts.values().copied().map(u64::from).sum();
    sizes.files += 1;
    sizes.rows += file.rows;
    sizes.bytes += file.bytes;
    sizes.pages += file.pages;
    Ok(())
}
