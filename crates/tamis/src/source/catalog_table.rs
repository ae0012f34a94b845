//! A table of the warehouse's own catalog, as a source.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_catalog::{
    ColumnStatistics, FileEntry, FileId, Partition, PartitionChoice, PartitionId, Summaries,
    TableEntry,
};
use tamis_model::{Bounds, Format};

use super::table_files::TableFiles;
use super::table_source::{SourceFile, TableSource};
use crate::context::QueryContext;
use crate::error::Result;
use crate::error::{EngineError, ErrorKind};

/// A managed or temporary table, or the past of an external one. The catalog has the files of each.
#[derive(Debug)]
pub(super) struct CatalogTable(pub TableEntry);

impl CatalogTable {
    /// `entries` are files of `partitions`.
    fn readers(
        &self,
        context: &QueryContext,
        partitions: &[&Partition],
        entries: Vec<FileEntry>,
    ) -> Result<Vec<SourceFile>> {
        let table = &self.0.table;
        let names: HashMap<_, _> =
            partitions.iter().map(|partition| (partition.id, &partition.name)).collect();
        let mut readers = TableFiles::new(table, context)
            .in_zone(context.clock.zone)
            .with_kept_files(&context.transaction, &self.0)?;

        let mut files = Vec::new();
        for entry in entries {
            // The Hive layout has only the present.
            let name = self.0.as_of.is_none().then_some(&*entry.name);
            let reader = readers.reader(&entry.file, names[&entry.partition], name);
            let mut reader = reader.map_err(|error| match self.0.as_of {
                Some(version) if error.kind() == ErrorKind::Conflict => EngineError::new(
                    ErrorKind::NotFound,
                    format!("table {} cannot be read at version {version}, since {} has been changed or removed", table.name, entry.file.uri),
                ),
                _ => error,
            })?;

            if entry.file.rows > 0 {
                // An external file is read in the session's zone, and its path may come to hold another.
                if table.kind.owns_files() {
                    reader = context.engine.cache.share_reader(reader);
                }
                let (layout, bucket) = entry.file.layout_in(table);
                files.push(SourceFile {
                    layout,
                    bucket,
                    ..SourceFile::new(entry.id, entry.partition, reader, entry.file.rows)
                });
            }
        }
        Ok(files)
    }
}

impl TableSource for CatalogTable {
    fn entry(&self) -> Option<&TableEntry> {
        Some(&self.0)
    }

    fn partition_count(&self) -> u64 {
        self.0.sizes.partitions
    }

    fn partitions(
        &self,
        context: &QueryContext,
        choice: PartitionChoice,
    ) -> Result<Vec<Partition>> {
        Ok(context.transaction.some_partitions(&self.0, choice)?)
    }

    fn files(
        &self,
        context: &QueryContext,
        partitions: &[&Partition],
        only: Option<&[FileId]>,
    ) -> Result<Vec<SourceFile>> {
        let entries = match only {
            Some(files) => context.transaction.files_by_id(&self.0, files)?,
            None => context
                .transaction
                .files(&self.0, &Vec::from_iter(partitions.iter().map(|partition| partition.id)))?,
        };
        self.readers(context, partitions, entries)
    }

    fn files_in_buckets(
        &self,
        context: &QueryContext,
        partitions: &[&Partition],
        buckets: &[u32],
    ) -> Result<Vec<SourceFile>> {
        let ids = Vec::from_iter(partitions.iter().map(|partition| partition.id));
        self.readers(
            context,
            partitions,
            context.transaction.files_in_buckets(&self.0, &ids, Some(buckets))?,
        )
    }

    /// An external file is checked for changes even if it will be skipped, since it would be skipped
    /// for what it used to hold.
    fn can_defer_listing(&self) -> bool {
        self.0.table.kind.owns_files()
    }

    fn counts_pages(&self) -> bool {
        self.0.table.kind.owns_files() && self.0.table.format == Format::Parquet
    }

    fn partition_bounds(
        &self,
        context: &QueryContext,
        partitions: &[PartitionId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        if self.0.table.depends_on_reader(position) {
            return Ok(vec![None; partitions.len()]);
        }
        Ok(context.transaction.partition_bounds(&self.0, partitions, position)?)
    }

    fn file_bounds(
        &self,
        context: &QueryContext,
        files: &[FileId],
        position: usize,
    ) -> Result<Vec<Option<Bounds>>> {
        if self.0.table.depends_on_reader(position) {
            return Ok(vec![None; files.len()]);
        }
        Ok(context.transaction.file_bounds(&self.0, files, position)?)
    }

    fn summaries(
        &self,
        context: &QueryContext,
        partitions: &[PartitionId],
    ) -> Result<Vec<Arc<Summaries>>> {
        Ok(context.transaction.summaries(&self.0, partitions)?)
    }

    fn statistics(
        &self,
        context: &QueryContext,
        partitions: &[PartitionId],
    ) -> Result<Vec<Vec<ColumnStatistics>>> {
        Ok(context.transaction.statistics(&self.0, partitions)?)
    }
}
