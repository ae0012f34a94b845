//! Changes to a partition as a whole.

use tamis_model::{Result, Table};

use super::Applier;
use super::conflicts::conflict;
use crate::change::PartitionUpdate;
use crate::choice::PartitionChoice;
use crate::draft::PENDING;
use crate::entries::{FileEntry, Partition, PartitionDetails, StaleLink, TableEntry};

impl Applier {
    pub(super) fn update_partition(
        &mut self,
        table: &Table,
        partition: &Partition,
        update: &PartitionUpdate,
    ) -> Result<()> {
        let entry = self.unchanged(table)?;

        let old = self.unchanged_partition(&entry, &partition.name)?;
        let mut new = Partition { changed_at: PENDING, ..old.clone() };
        let mut details = self.transaction.partition_details(&entry, old.id)?;
        match update {
            PartitionUpdate::Drop => return self.drop_partition(&entry, &old),
            PartitionUpdate::Rename(values) => {
                new.name = values.name(&table.partition_columns)?;
                new.values = values.clone();
                if !self
                    .transaction
                    .some_partitions(&entry, PartitionChoice::Named(&new.name))?
                    .is_empty()
                {
                    return Err(conflict(
                        &table.name,
                        &format!("had the partition {} made", new.name),
                    ));
                }
                self.mark_directory_stale(&entry, &old)?;
                self.mark_directory_stale(&entry, &new)?;
            }
            PartitionUpdate::Touch => new.changed_time = self.time,
            PartitionUpdate::SetExempt(is_exempt) => new.is_exempt = *is_exempt,
            PartitionUpdate::SetStatistics(columns) => {
                new.changed_at = old.changed_at;
                details
                    .statistics
                    .retain(|known| columns.iter().all(|found| found.column != known.column));
                details.statistics.extend(columns.iter().cloned());
            }
            PartitionUpdate::SetSummaries(summaries) => {
                new.changed_at = old.changed_at;
                details.summaries.clone_from(summaries);
            }
        }
        self.replace_partition(&entry, Some(&old), Some((new, details)))
    }

    /// It relies on nothing in the partition, which may have changed or gone.
    pub(super) fn refresh_directory(&mut self, table: &Table, partition: &str) -> Result<()> {
        let entry = self.unchanged(table)?;
        let found = self.transaction.some_partitions(&entry, PartitionChoice::Named(partition))?;
        found.iter().try_for_each(|partition| self.mark_directory_stale(&entry, partition))
    }

    pub(super) fn drop_partition(
        &mut self,
        table: &TableEntry,
        partition: &Partition,
    ) -> Result<()> {
        let files = self.transaction.files(table, &[partition.id])?;
        self.remove_files(table, &partition.name, &files)?;
        self.replace_partition(table, Some(partition), None)
    }

    /// Puts `new` in the place of `old`, and keeps the table's sums.
    pub(super) fn replace_partition(
        &mut self,
        table: &TableEntry,
        old: Option<&Partition>,
        new: Option<(Partition, PartitionDetails)>,
    ) -> Result<()> {
        let edits = self.edits(table)?;
        let sums = &mut edits.entry.sizes;
        if let Some(Partition { id, name, sizes, .. }) = old {
            sums.partitions = sums.partitions.saturating_sub(1);
            sums.files = sums.files.saturating_sub(sizes.files);
            sums.rows = sums.rows.saturating_sub(sizes.rows);
            sums.bytes = sums.bytes.saturating_sub(sizes.bytes);
            edits.partition_names.remove_mut(name);
            edits.partitions.insert_mut(*id, None);
        }
        if let Some((partition, details)) = new {
            sums.partitions += 1;
            sums.files += partition.sizes.files;
            sums.rows += partition.sizes.rows;
            sums.bytes += partition.sizes.bytes;
            edits.partition_names.insert_mut(partition.name.clone(), partition.id);
            edits.partitions.insert_mut(partition.id, Some((partition, details)));
        }
        Ok(())
    }

    /// Has every link in a partition's directory looked at again.
    pub(super) fn mark_directory_stale(
        &mut self,
        table: &TableEntry,
        partition: &Partition,
    ) -> Result<()> {
        let files = self.transaction.files(table, &[partition.id])?;
        self.mark_links_stale(table, &partition.name, &files);
        Ok(())
    }

    /// With no files, the directory is still looked at.
    pub(super) fn mark_links_stale(
        &mut self,
        table: &TableEntry,
        partition: &str,
        files: &[FileEntry],
    ) {
        if !table.table.kind.has_hive_layout() || self.transaction.warehouse.as_local().is_none() {
            return;
        }
        let named = files.iter().map(|entry| Some((entry.name.clone(), entry.file.uri.clone())));
        for file in named.chain(files.is_empty().then_some(None)) {
            let link =
                StaleLink { table: table.table.name.clone(), partition: partition.into(), file };
            self.transaction.draft.stale_links.push_back_mut(link);
        }
    }
}
