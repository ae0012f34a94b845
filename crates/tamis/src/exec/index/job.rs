//! All that it takes to write one run of an index, as a value that can be sent to a worker.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tamis_model::{Index, Table, Uri};
use tamis_storage::index::{Encoding, Entries, Entry, Run, RunSize};
use tamis_storage::{FileMeta, FileReader};
use tokio_util::sync::CancellationToken;

use super::{IndexBuilder, damaged_index};
use crate::error::Result;
use crate::resources::Resources;

/// A run to write. `File` is a reader, or one on its way to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IndexJob<File = Arc<FileReader>> {
    pub table: Arc<Table>,
    pub index: Index,
    /// Only a covering index has one.
    pub encoding: Option<Arc<Encoding>>,
    /// The files to read, each with its number in the new run.
    pub files: Vec<(u32, File)>,
    pub merged: Vec<MergedRun>,
}

/// A run whose entries a new one takes in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MergedRun {
    pub meta: FileMeta,
    pub bits: u32,
    /// For each of its files' numbers, the number in the new run. That is `None` if the file is gone. With no list, the
    /// numbers stay.
    pub numbers: Option<Vec<Option<u32>>>,
    /// Of the entries that are kept.
    pub size: RunSize,
}

/// What a job has made.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct WrittenRun {
    /// As another job would take it in.
    pub run: MergedRun,
    /// What was met in the files.
    pub warnings: Vec<String>,
}

/// Gives a directory on this machine, for entries that do not fit in memory. It holds whatever keeps that, until the last
/// thread has stopped.
pub(crate) type SpillTo = Box<dyn Fn() -> Result<PathBuf> + Send + Sync>;

impl<File> IndexJob<File> {
    pub fn with_files<Other>(
        &self,
        files: Vec<(u32, Other)>,
        merged: Vec<MergedRun>,
    ) -> IndexJob<Other> {
        IndexJob {
            table: Arc::clone(&self.table),
            index: self.index.clone(),
            encoding: self.encoding.clone(),
            files,
            merged,
        }
    }
}

impl IndexJob {
    /// The size of all that it reads.
    pub fn bytes(&self) -> u64 {
        self.files
            .iter()
            .map(|(_, file)| file.meta())
            .chain(self.merged.iter().map(|run| &run.meta))
            .map(|meta| meta.bytes)
            .sum()
    }

    pub async fn run(
        self,
        uri: Uri,
        resources: Resources,
        spill_directory: SpillTo,
        cancel: CancellationToken,
    ) -> Result<WrittenRun> {
        let Self { table, index, encoding, files, merged } = self;
        let entries_of = |MergedRun { meta, bits, numbers, size }| {
            let (table, index) = (Arc::clone(&table), index.clone());
            let entries = Run::new(meta, bits, index.is_covering()).entries().filter_map(
                move |entry| match (entry, &numbers) {
                    (Ok(entry), Some(numbers)) => {
                        Some(Ok(Entry { file: (*numbers.get(entry.file as usize)?)?, ..entry }))
                    }
                    (entry, _) => Some(entry.map_err(|error| damaged_index(&table, &index, error))),
                },
            );
            (size, Box::new(entries) as Entries)
        };
        let older = merged.into_iter().map(entries_of).collect();
        let metrics = Arc::default();
        let builder = IndexBuilder {
            schema: table.stored_schema(),
            key: index.columns.clone(),
            held: index.held_columns(&table),
            resources,
            metrics: Arc::clone(&metrics),
            uri,
            spill_directory,
            cancel,
        };
        let (Run { meta, bits, .. }, size) = builder.write(files, encoding, older).await?;
        Ok(WrittenRun {
            run: MergedRun { meta, bits, numbers: None, size },
            warnings: metrics.warnings(),
        })
    }
}
