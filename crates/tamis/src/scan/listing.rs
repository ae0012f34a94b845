//! Finds a scan's partitions at once, and their files as late as it can.
//!
//! A filter that is still to come may rule out a whole partition, by its value, its bounds or an
//! index. Then its files are never read from the catalog at all.

use std::collections::HashMap;

use tamis_catalog::{FileEntry, Partition, TableEntry};
use tamis_model::Format;

use super::Scan;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::ScanFile;
use crate::metrics::ScanLog;
use crate::source::TableFiles;

impl Scan {
    /// Keeps those that constant predicates leave, and counts what they hold.
    pub(super) fn choose_partitions(
        &mut self,
        context: &QueryContext,
        entry: &TableEntry,
        totals: &mut ScanLog,
    ) -> Result<()> {
        let table = &entry.table;
        let test = self.partition_predicate();
        let transaction = &context.transaction;
        let all = match &self.source.only_partitions {
            Some(ids) => transaction.partitions_by_id(&Vec::from_iter(ids.iter().copied()))?,
            None => match self.first_partition_column_ranges()? {
                Some(ranges) => transaction.partitions_between(entry, &ranges)?,
                None => transaction.partitions(entry)?,
            },
        };
        let kept = test.keep(
            &self
                .source
                .partition_batch(all.iter().map(|partition: &Partition| &partition.values))?,
        )?;
        self.chosen = all
            .into_iter()
            .zip(&kept)
            .filter_map(|(partition, is_kept)| is_kept.then_some(partition))
            .collect();
        self.partitions =
            self.source.partition_batch(self.chosen.iter().map(|partition| &partition.values))?;
        self.unlisted = (0..self.chosen.len()).collect();

        let sum = |figure: fn(&Partition) -> u64| self.chosen.iter().map(figure).sum();
        totals.partitions.total = entry.partition_count;
        totals.buckets.total = sum(|partition| partition.sizes.buckets);
        totals.files.total = sum(|partition| partition.sizes.files);
        totals.rows.total = sum(|partition| partition.sizes.rows);
        totals.bytes.total = sum(|partition| partition.sizes.bytes);
        if table.format == Format::Parquet && !table.is_external() {
            totals.pages.get_or_insert_default().total = sum(|partition| partition.sizes.pages);
        }
        // Even a file that will be skipped is checked: it would be skipped for what it held.
        if table.is_external() {
            self.list(context)?;
        }
        Ok(())
    }

    /// The files that are left, listed or not.
    pub(super) fn file_count(&self) -> u64 {
        self.files.len() as u64
            + self.unlisted.iter().map(|&position| self.chosen[position].sizes.files).sum::<u64>()
    }

    /// Lists every file that is left, and applies the filters that were waiting for that.
    pub fn list(&mut self, context: &QueryContext) -> Result<()> {
        let entries = context.transaction.files(&self.unlisted_ids())?;
        self.add_files(context, entries)
    }

    /// Takes these files in place of all the partitions that are unlisted.
    pub(super) fn add_files(
        &mut self,
        context: &QueryContext,
        entries: Vec<FileEntry>,
    ) -> Result<()> {
        let source = std::sync::Arc::clone(&self.source);
        let unlisted = std::mem::take(&mut self.unlisted).into_iter();
        let positions: HashMap<_, _> =
            unlisted.map(|position| (self.chosen[position].id, position)).collect();
        if let Some(TableEntry { table, .. }) = source.entry() {
            let mut readers = TableFiles::new(table, context.transaction.warehouse());
            let mut buckets = HashMap::new();
            for entry in entries {
                let partition = positions[&entry.partition];
                let reader =
                    readers.reader(&entry.file, &self.chosen[partition].name, Some(&entry.name))?;
                if table.is_external() {
                    context.engine.roots.admit(&reader.meta().uri)?;
                }
                let reader = match &context.engine.footers {
                    Some(footers) => footers.keep(reader),
                    None => reader,
                };
                let only_rows = match source.only_rows.as_ref().map(|all| all.get(&entry.id)) {
                    Some(None) => continue,
                    Some(Some(Some(rows))) if rows.count_set_bits() == 0 => continue,
                    other => other.flatten().cloned().flatten(),
                };
                // Buckets are counted in each partition, and once for each layout in it.
                let layout = &entry.file.layout;
                let next = buckets.len();
                let bucket = entry.file.bucket.map(|number| {
                    *buckets
                        .entry((partition, layout.buckets.clone(), layout.ranges.clone(), number))
                        .or_insert(next)
                });
                let file = ScanFile {
                    partition,
                    bucket,
                    placed: entry.file.bucket.map(|number| (std::sync::Arc::clone(layout), number)),
                    id: entry.id,
                    only_rows,
                    ..ScanFile::new(reader, self.files.len(), entry.file.rows)
                };
                self.files.extend((file.rows > 0).then_some((file, Some(entry))));
            }
        }
        for (stored, filter) in std::mem::take(&mut self.waiting) {
            self.prune_listed(context, &stored, &filter)?;
        }
        Ok(())
    }
}
