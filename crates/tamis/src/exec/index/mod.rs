//! Makes a run of a key index from data files and older runs.

mod job;

use std::collections::VecDeque;
use std::ops::Range;

use std::sync::Arc;
use tamis_storage::ReadMetrics;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parking_lot::Mutex;
use tamis_catalog::RunEntry;
use tamis_model::{Error, ErrorKind, Index, Table, Uri};
use tamis_storage::BATCH_ROWS;
use tamis_storage::index::{Encoding, RowEncoder, RowValues, RunSize};
use tamis_storage::index::{Entries, Entry, Run, hashes, merged};
use tamis_storage::{FileMeta, FileReader, ReadRequest, Split};
use tokio_util::sync::CancellationToken;

use self::job::SpillTo;
pub(crate) use self::job::{IndexJob, MergedRun, WrittenRun};
use super::in_parallel;
use crate::cancel;
use crate::error::{EngineError, Result};
use crate::resources::Resources;

/// An encoding is learned from the first batch of a few files.
const SAMPLE_FILES: usize = 4;
const SAMPLE_ROWS_OF_A_FILE: usize = 512;
/// What each run holds while it is merged.
const MERGE_INPUT_BYTES: usize = 320 << 10;

pub(crate) fn run_of(warehouse: &Uri, index: &Index, entry: &RunEntry) -> Run {
    Run::new(
        FileMeta::plain(entry.uri.resolve(warehouse), entry.bytes),
        entry.bits,
        index.is_covering(),
    )
}

/// Names the index whose run could not be read, and the remedy.
pub(crate) fn damaged_index(table: &Table, index: &Index, error: Error) -> Error {
    if !matches!(error.kind, ErrorKind::Corrupt | ErrorKind::NotFound) {
        return error;
    }
    let (name, index) = (&table.name, &index.name);
    // There, REBUILD adds only what is not covered.
    let is_in_lake = name.catalog().is_some() || table.kind.iceberg_location().is_some();
    let remedy = if is_in_lake {
        "DROP it, and CREATE it again".into()
    } else {
        format!("run ALTER INDEX {index} ON {name} REBUILD")
    };
    let context = format!("index {index} of table {name} is damaged; {remedy}");
    Error::wrap(ErrorKind::Corrupt, context, error)
}

/// Builds one run of an index, within the memory limit.
struct IndexBuilder {
    /// The columns that files hold, and the key's positions among them.
    pub schema: SchemaRef,
    pub key: Vec<usize>,
    /// The positions whose values it holds, in order. Empty, unless it is a covering index.
    pub held: Vec<usize>,
    pub resources: Resources,
    /// For what it meets in the files.
    pub metrics: Arc<ReadMetrics>,
    /// Where the run goes.
    pub uri: Uri,
    pub spill_directory: SpillTo,
    pub cancel: CancellationToken,
}

/// The entries that one thread has made since it last spilled.
#[derive(Default)]
struct EntryBuffer {
    entries: Vec<BufferedEntry>,
    /// The bytes of each entry's row in turn, in a covering index.
    values: Vec<u8>,
}

/// See [`Entry`].
struct BufferedEntry {
    hash: u64,
    file: u32,
    row: u32,
    values: Range<usize>,
}

impl EntryBuffer {
    fn size(&self) -> RunSize {
        RunSize { entries: self.entries.len() as u64, value_bytes: self.values.len() as u64 }
    }

    fn in_order(mut self, encoding: Option<Arc<Encoding>>) -> Entries {
        self.entries.sort_unstable_by_key(|entry| entry.hash);
        let all = Bytes::from(self.values);
        Box::new(self.entries.into_iter().map(move |BufferedEntry { hash, file, row, values }| {
            let values =
                encoding.clone().map(|encoding| RowValues { encoding, bytes: all.slice(values) });
            Ok(Entry { hash, file, row, values })
        }))
    }
}

/// Some rows of the columns that an index holds, from which to learn an encoding.
pub(crate) fn sample(
    table: &Table,
    index: &Index,
    files: &[(u32, Arc<FileReader>)],
) -> Result<RecordBatch> {
    let (schema, held) = (table.stored_schema(), index.held_columns(table));
    let mut parts = Vec::new();
    for (_, file) in files.iter().step_by(files.len().div_ceil(SAMPLE_FILES).max(1)) {
        let request = ReadRequest::all(Arc::clone(&schema), held.clone());
        if let Some(batch) =
            file.read(Split::WHOLE, request, &Arc::default())?.next().transpose()?
        {
            let step = batch.num_rows().div_ceil(SAMPLE_ROWS_OF_A_FILE).max(1);
            let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).step_by(step));
            parts.push(take_record_batch(&batch, &rows)?);
        }
    }
    Ok(concat_batches(&Arc::new(schema.project(&held)?), &parts)?)
}

impl IndexBuilder {
    /// Each file comes with its number. Only a covering index has an `encoding`. `older` are entries to take in.
    async fn write(
        self,
        files: Vec<(u32, Arc<FileReader>)>,
        encoding: Option<Arc<Encoding>>,
        older: Vec<(RunSize, Entries)>,
    ) -> Result<(Run, RunSize)> {
        let is_covering = encoding.is_some();
        let encoder = encoding.as_deref().map(|encoding| Arc::new(RowEncoder::new(encoding)));
        let indexer = Arc::new(self);
        let threads = 0..files.len();
        let queue = Arc::new(Mutex::new(files.into_iter()));
        let thread = |thread| {
            let indexer = Arc::clone(&indexer);
            let queue = Arc::clone(&queue);
            let encoding = encoding.clone();
            let encoder = encoder.clone();
            async move {
                let mut sorted = Vec::new();
                let mut buffer = EntryBuffer::default();
                while let Some((number, file)) = { queue.lock().next() } {
                    indexer.read(number, &file, encoder.as_deref(), &mut buffer, &mut |full| {
                        let name = format!("{thread}-{}", sorted.len());
                        sorted.push(indexer.spill(
                            name,
                            full.size(),
                            full.in_order(encoding.clone()),
                        )?);
                        Ok(())
                    })?;
                    tokio::task::consume_budget().await;
                }
                sorted.push((buffer.size(), buffer.in_order(encoding)));
                Ok(sorted)
            }
        };
        let new = in_parallel(threads.take(indexer.resources.threads).map(thread)).await?;
        let mut parts: VecDeque<_> = new.into_iter().flatten().collect();
        let fan_in = (indexer.resources.operator_memory() / 2 / MERGE_INPUT_BYTES).max(8);
        while parts.len() > fan_in {
            let name = format!("merged-{}", parts.len());
            let (sizes, sources): (Vec<_>, _) = parts.drain(..fan_in).unzip();
            parts.push_back(indexer.spill(name, sum(sizes), indexer.merged(sources)?)?);
        }
        let (sizes, sources) = older.into_iter().chain(parts).unzip();
        let size = sum(sizes);
        Ok((
            Run::write(indexer.uri.clone(), size, indexer.merged(sources)?, is_covering, true)?,
            size,
        ))
    }

    /// Puts entries that are in order in a run of their own, and gives them back to be read from there.
    fn spill(&self, name: String, size: RunSize, entries: Entries) -> Result<(RunSize, Entries)> {
        let spilled = (self.spill_directory)()?.join(format!("{}.{name}", self.uri.file_name()));
        Ok((
            size,
            Run::write(spilled.into(), size, entries, !self.held.is_empty(), false)?.entries(),
        ))
    }

    /// They end in an error if the statement is cancelled.
    fn merged(&self, sources: Vec<Entries>) -> Result<Entries> {
        let cancel = self.cancel.clone();
        Ok(Box::new(merged(sources)?.enumerate().map(move |(count, entry)| {
            if count % BATCH_ROWS == 0 && cancel.is_cancelled() {
                Err(cancel::cancelled())
            } else {
                entry
            }
        })))
    }

    /// Adds a file's entries, and hands them all to `spill` whenever they fill a thread's memory.
    fn read(
        &self,
        number: u32,
        file: &FileReader,
        encoder: Option<&RowEncoder>,
        buffer: &mut EntryBuffer,
        spill: &mut dyn FnMut(EntryBuffer) -> Result<()>,
    ) -> Result<()> {
        let read = if encoder.is_some() { &self.held } else { &self.key };
        let request = ReadRequest::all(Arc::clone(&self.schema), read.clone());
        let key: Vec<_> = self
            .key
            .iter()
            .filter_map(|key| read.iter().position(|column| column == key))
            .collect();
        let mut next = 0u64;
        for batch in file.read(Split::WHOLE, request, &self.metrics)? {
            cancel::check(&self.cancel)?;
            let batch = batch?;
            let rows = encoder.map(|encoder| encoder.prepare(batch.columns())).transpose()?;
            for (position, hash) in hashes(batch.project(&key)?.columns())?.into_iter().enumerate()
            {
                let row = u32::try_from(next).map_err(|_| {
                    EngineError::invalid(
                        "a file with over 2^32 rows cannot be indexed; use more buckets",
                    )
                })?;
                next += 1;
                let Some(hash) = hash else { continue };
                let start = buffer.values.len();
                if let Some(rows) = &rows {
                    rows.encode(position, &mut buffer.values)?;
                }
                buffer.entries.push(BufferedEntry {
                    hash,
                    file: number,
                    row,
                    values: start..buffer.values.len(),
                });
            }
            if size_of_val(&buffer.entries[..]) + buffer.values.len()
                >= self.resources.sort_memory()
            {
                spill(std::mem::take(buffer))?;
            }
        }
        Ok(())
    }
}

fn sum(sizes: Vec<RunSize>) -> RunSize {
    RunSize {
        entries: sizes.iter().map(|size| size.entries).sum(),
        value_bytes: sizes.iter().map(|size| size.value_bytes).sum(),
    }
}
