//! Finds a scan's partitions at once, and their files as late as it can.
//!
//! A filter that is still to come may rule out a whole partition, by its value, its bounds or an
//! index. Then its files are never listed at all.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_catalog::{FileId, Partition, PartitionChoice, PartitionSizes};

use super::Scan;
use crate::context::QueryContext;
use crate::error::Result;
use crate::exec::ScanFile;
use crate::metrics::{ScanLog, Share};
use crate::source::SourceFile;

const SAMPLED_PARTITIONS: usize = 3;
/// Among fewer, to ask the catalog for just some buckets saves nothing.
const MANY_FILES: u64 = 256;

impl Scan {
    /// Keeps the partitions that constant predicates leave, and gives the totals of what they hold.
    pub(super) fn choose_partitions(&mut self, context: &QueryContext) -> Result<ScanLog> {
        let relation = Arc::clone(&self.relation);
        let ids = relation.only_partitions.as_ref().map(|ids| Vec::from_iter(ids.iter().copied()));
        let ranges = self.first_partition_column_ranges()?;
        let choice = match &ids {
            Some(ids) => PartitionChoice::Ids(ids),
            None => ranges.as_deref().map_or(PartitionChoice::All, PartitionChoice::FirstValueIn),
        };
        let values = |partitions: &[Partition]| {
            relation.partition_batch(partitions.iter().map(|partition| &partition.values))
        };
        let candidates = relation.source.partitions(context, choice)?;
        let passes = self.partition_predicate().keep(&values(&candidates)?)?;
        self.partitions = candidates
            .into_iter()
            .zip(&passes)
            .filter_map(|(partition, passes)| passes.then_some(partition))
            .collect();
        self.partition_values = values(&self.partitions)?;
        self.unlisted = (0..self.partitions.len()).collect();

        let total = |size: fn(&PartitionSizes) -> u64| Share {
            read: 0,
            total: self.partitions.iter().map(|partition| size(&partition.sizes)).sum(),
        };
        Ok(ScanLog {
            table: relation.name.clone(),
            partitions: Share { read: 0, total: relation.source.partition_count() },
            buckets: total(|sizes| sizes.buckets),
            files: total(|sizes| sizes.files),
            pages: relation.source.counts_pages().then(|| total(|sizes| sizes.pages)),
            rows: total(|sizes| sizes.rows),
            bytes: total(|sizes| sizes.bytes),
            ..ScanLog::default()
        })
    }

    /// Lists at once what cannot wait, and a few partitions from which to guess at any whose sizes are not known.
    pub(super) fn start_listing(&mut self, context: &QueryContext) -> Result<()> {
        let source = &self.relation.source;
        if !source.can_defer_listing()
            || (source.finds_files() && self.partitions.len() <= SAMPLED_PARTITIONS)
        {
            return self.list(context);
        }
        let unknown: Vec<_> = self
            .partitions
            .iter()
            .filter(|partition| source.finds_files() && partition.sizes.files == 0)
            .collect();
        let sample: Vec<_> = unknown
            .iter()
            .copied()
            .rev()
            .step_by(unknown.len().div_ceil(SAMPLED_PARTITIONS).max(1))
            .collect();
        if !sample.is_empty() {
            // What is wrong with one of them is an error only if no filter rules it out.
            let files = source.files(context, &sample, None).unwrap_or_default();
            let mean = |sum: u64| sum.div_ceil(sample.len() as u64).max(1);
            self.usual_sizes = PartitionSizes {
                files: mean(files.len() as u64),
                rows: mean(files.iter().map(|file| file.rows).sum()),
                ..PartitionSizes::default()
            };
        }
        Ok(())
    }

    /// Those of the partition at a position, or a guess at them.
    pub(super) fn sizes_of(&self, position: usize) -> PartitionSizes {
        let sizes = self.partitions[position].sizes;
        match sizes.files {
            0 => self.usual_sizes,
            _ if self.relation.source.finds_files() => {
                PartitionSizes { rows: sizes.rows.max(1), ..sizes }
            }
            _ => sizes,
        }
    }

    /// The files that are left, listed or not.
    pub(super) fn file_count(&self) -> u64 {
        let unlisted = self.unlisted.iter().map(|&position| self.sizes_of(position).files);
        self.files.len() as u64 + unlisted.sum::<u64>()
    }

    /// Lists every file that is left, and applies the filters that were waiting for that.
    pub fn list(&mut self, context: &QueryContext) -> Result<()> {
        self.list_only(context, None)
    }

    /// The buckets that a waiting filter leaves, if they are few and the files are many.
    fn few_buckets(&self) -> Result<Option<Vec<u32>>> {
        let table =
            self.relation.entry().map(|entry| &entry.table).filter(|table| table.kind.owns_files());
        if let Some(spec) = table
            .and_then(|table| table.layout.buckets.as_ref())
            .filter(|_| self.file_count() > MANY_FILES)
        {
            for (stored, filter) in self
                .pending_filters
                .iter()
                .filter(|(_, filter)| filter.keys() <= u64::from(spec.count) / 2)
            {
                if let Some(by_bucket) = filter.by_bucket(spec, stored)? {
                    return Ok(Some(by_bucket.into_keys().collect()));
                }
            }
        }
        Ok(None)
    }

    /// As [`Self::list`]. With `only`, the unlisted partitions' other files are ruled out.
    pub(super) fn list_only(
        &mut self,
        context: &QueryContext,
        only: Option<&[FileId]>,
    ) -> Result<()> {
        let buckets = if only.is_none() { self.few_buckets()? } else { None };
        let unlisted = std::mem::take(&mut self.unlisted);
        let partitions: Vec<_> =
            unlisted.iter().map(|&position| &self.partitions[position]).collect();
        let positions: HashMap<_, _> =
            partitions.iter().map(|partition| partition.id).zip(unlisted).collect();
        let files = if partitions.is_empty() {
            Vec::new()
        } else if let Some(buckets) = buckets {
            self.relation.source.files_in_buckets(context, &partitions, &buckets)?
        } else {
            self.relation.source.files(context, &partitions, only)?
        };
        for (partition, listed) in partitions.iter().filter_map(|partition| {
            Some((partition, self.relation.source.revised_sizes(partition.id)?))
        }) {
            self.metrics.revise(positions[&partition.id], partition.sizes, listed);
        }
        let mut bucket_numbers = HashMap::new();
        for SourceFile {
            id,
            partition,
            reader,
            rows,
            is_counted,
            layout,
            bucket,
            other_buckets,
            deletes,
        } in files
        {
            let only_rows = match self.relation.only_rows.as_ref().map(|wanted| wanted.get(&id)) {
                Some(None) => continue,
                Some(Some(Some(rows))) if rows.count_set_bits() == 0 => continue,
                wanted => wanted.flatten().cloned().flatten(),
            };
            let partition = positions[&partition];
            // Buckets are counted in each partition, and once for each layout in it.
            let next_number = bucket_numbers.len();
            let bucket_metric_id = bucket.map(|bucket| {
                let key = (partition, layout.buckets.clone(), layout.ranges.clone(), bucket);
                *bucket_numbers.entry(key).or_insert(next_number)
            });
            self.files.push(ScanFile {
                reader,
                id,
                number: self.files.len(),
                partition,
                bucket_metric_id,
                layout,
                bucket,
                other_buckets,
                rows,
                is_counted,
                deletes,
                candidates: Vec::new(),
                only_rows,
                found_rows: None,
            });
        }
        for (stored, filter) in std::mem::take(&mut self.pending_filters) {
            self.prune_listed(context, &stored, &filter)?;
        }
        Ok(())
    }
}
