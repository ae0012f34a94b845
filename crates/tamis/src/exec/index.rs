//! Makes a run of a key index from data files and older runs.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tamis_catalog::{Lease, RunEntry};
use tamis_model::{Error, ErrorKind, Index, Table, Uri};
use tamis_storage::index::{Entries, Entry, Run, hashes, merged};
use tamis_storage::{FileMeta, FileReader, ReadRequest, Split};
use tokio_util::sync::CancellationToken;

use super::in_parallel;
use crate::cancel;
use crate::error::{EngineError, Result};
use crate::resources::Resources;

pub(crate) fn run_of(warehouse: &Path, entry: &RunEntry) -> Run {
    Run { meta: FileMeta::plain(entry.uri.resolve(warehouse), entry.bytes), bits: entry.bits }
}

/// Names the index whose run could not be read, and the remedy.
pub(crate) fn damaged_index(table: &Table, index: &Index, error: Error) -> Error {
    if !matches!(error.kind, ErrorKind::Corrupt | ErrorKind::NotFound) {
        return error;
    }
    let table = &table.name;
    let index = &index.name;
    let context = format!(
        "index {index} of table {table} is damaged; run ALTER INDEX {index} ON {table} REBUILD"
    );
    Error::wrap(ErrorKind::Corrupt, context, error)
}

/// Builds one run of an index, within the memory limit.
pub(crate) struct IndexBuilder {
    /// The columns that files hold, and the key's positions among them.
    pub schema: SchemaRef,
    pub columns: Vec<usize>,
    pub resources: Resources,
    /// Where the run goes. Entries that do not fit in memory wait in runs beside it.
    pub uri: Uri,
    /// Keeps the lease that `uri` is under until the last thread has stopped.
    pub _lease: Arc<dyn Lease>,
    pub cancel: CancellationToken,
}

impl IndexBuilder {
    /// Files are numbered in the order given, from 0. `older` are entries to take in, and `rows`
    /// is how many rows both stand for.
    pub async fn write(
        self,
        files: Vec<Arc<FileReader>>,
        older: Vec<Entries>,
        rows: u64,
    ) -> Result<Run> {
        let indexer = Arc::new(self);
        let threads = 0..files.len();
        let queue = Arc::new(Mutex::new((0u32..).zip(files)));
        let thread = |thread| {
            let indexer = Arc::clone(&indexer);
            let queue = Arc::clone(&queue);
            async move {
                let mut sorted = Vec::new();
                let mut entries = Vec::new();
                while let Some((number, file)) = { queue.lock().next() } {
                    indexer.read(number, &file, &mut entries, &mut |full| {
                        let extension = format!("{thread}-{}", sorted.len());
                        let beside = Uri::new(
                            indexer.uri.scheme(),
                            indexer.uri.path().with_extension(extension),
                        );
                        sorted.push(
                            Run::write(beside, full.len() as u64, in_order(full), false)?.entries(),
                        );
                        Ok(())
                    })?;
                    tokio::task::consume_budget().await;
                }
                sorted.push(in_order(entries));
                Ok(sorted)
            }
        };
        let sources = in_parallel(threads.take(indexer.resources.threads).map(thread)).await?;
        Ok(Run::write(
            indexer.uri.clone(),
            rows,
            merged(sources.into_iter().flatten().chain(older).collect())?,
            true,
        )?)
    }

    /// Adds a file's entries, and hands them all to `spill` whenever they fill a thread's memory.
    fn read(
        &self,
        number: u32,
        file: &FileReader,
        entries: &mut Vec<Entry>,
        spill: &mut dyn FnMut(Vec<Entry>) -> Result<()>,
    ) -> Result<()> {
        let request = ReadRequest::all(Arc::clone(&self.schema), self.columns.clone());
        let mut next = 0u64;
        for batch in file.read(Split::WHOLE, request, &Arc::default())? {
            cancel::check(&self.cancel)?;
            for hash in hashes(batch?.columns())? {
                let row = u32::try_from(next).map_err(|_| {
                    EngineError::invalid(
                        "a file with over 2^32 rows cannot be indexed; use more buckets",
                    )
                })?;
                entries.extend(hash.map(|hash| Entry { hash, file: number, row }));
                next += 1;
            }
            if size_of_val(&entries[..]) >= self.resources.sort_memory() {
                spill(std::mem::take(entries))?;
            }
        }
        Ok(())
    }
}

fn in_order(mut entries: Vec<Entry>) -> Entries {
    entries.sort_unstable_by_key(|entry| entry.hash);
    Box::new(entries.into_iter().map(Ok))
}
