//! Compares an index with its table's rows, by sums that do not depend on their order.

use std::collections::HashMap;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tamis_catalog::{CoverageChoice, FileId, TableEntry};
use tamis_model::{Column, Error, ErrorKind, Index, Table};
use tamis_storage::BATCH_ROWS;
use tamis_storage::index::{Encoding, Entry, RowDecoder, RowEncoder, hashes};

use crate::cancel;
use crate::context::QueryContext;
use crate::error::{EngineError, Result};
use crate::exec::{damaged_index, run_of};

/// A run's rows are decoded once they have so many bytes.
const BATCH_BYTES: usize = 4 << 20;

/// Sums over one file's entries in one index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexDigest {
    places: u64,
    values: u64,
}

fn add(sum: &mut u64, item: impl Hash) {
    let mut hasher = DefaultHasher::new();
    item.hash(&mut hasher);
    *sum = sum.wrapping_add(hasher.finish());
}

/// Makes the digests of one index.
pub(super) struct IndexDigester<'a> {
    index: &'a Index,
    held: Vec<usize>,
    columns: Vec<Column>,
    plain: RowEncoder,
}

impl<'a> IndexDigester<'a> {
    pub fn new(table: &Table, index: &'a Index) -> Result<Self> {
        let held = index.held_columns(table);
        let columns = table.columns_at(&held);
        Ok(Self { index, held, plain: RowEncoder::new(&Encoding::plain(&columns)?), columns })
    }

    /// `batch` has all of a file's columns, from its row `first` on.
    pub fn add_rows(
        &self,
        batch: &RecordBatch,
        first: u32,
        digest: &mut IndexDigest,
    ) -> Result<()> {
        let values = self.encoded(batch.project(&self.held)?.columns())?;
        for (position, hash) in
            hashes(batch.project(&self.index.columns)?.columns())?.into_iter().enumerate()
        {
            let row = first.wrapping_add(position as u32);
            if let Some(hash) = hash {
                add(&mut digest.places, (hash, row));
                values
                    .get(position)
                    .iter()
                    .for_each(|values| add(&mut digest.values, (row, values)));
            }
        }
        Ok(())
    }

    /// Equal rows get equal bytes.
    fn encoded(&self, columns: &[ArrayRef]) -> Result<Vec<Vec<u8>>> {
        let rows = self.plain.prepare(columns)?;
        let encode = |row| {
            let mut bytes = Vec::new();
            Ok(rows.encode(row, &mut bytes).map(|()| bytes)?)
        };
        (0..columns.first().map_or(0, |column| column.len())).map(encode).collect()
    }
}

/// Sums up one run, by the numbers of its files.
struct RunDigests<'a> {
    digester: &'a IndexDigester<'a>,
    is_managed: bool,
    sums: HashMap<u32, IndexDigest>,
    /// The files whose values no query would take from it, since the columns have changed.
    outdated: HashSet<u32>,
    undecoded: Vec<Entry>,
    undecoded_bytes: usize,
}

impl RunDigests<'_> {
    fn add(&mut self, entry: Entry) -> Result<()> {
        add(&mut self.sums.entry(entry.file).or_default().places, (entry.hash, entry.row));
        if let Some(values) = &entry.values {
            self.undecoded_bytes += values.bytes.len();
            self.undecoded.push(entry);
        }
        if self.undecoded.len() == BATCH_ROWS || self.undecoded_bytes >= BATCH_BYTES {
            self.decode()?;
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<()> {
        let entries = std::mem::take(&mut self.undecoded);
        self.undecoded_bytes = 0;
        let mut rows: Vec<_> =
            entries.iter().filter_map(|entry| Some((entry, entry.values.as_ref()?))).collect();
        rows.sort_by_key(|(_, values)| Arc::as_ptr(&values.encoding));
        for alike in rows.chunk_by(|(_, a), (_, b)| Arc::ptr_eq(&a.encoding, &b.encoding)) {
            let Some(decoder) =
                RowDecoder::new(&alike[0].1.encoding, &self.digester.columns, self.is_managed)
            else {
                self.outdated.extend(alike.iter().map(|(entry, _)| entry.file));
                continue;
            };
            let columns = decoder
                .decode(&Vec::from_iter(alike.iter().map(|(_, values)| &values.bytes[..])))?;
            for ((entry, _), values) in alike.iter().zip(self.digester.encoded(&columns)?) {
                add(&mut self.sums.entry(entry.file).or_default().values, (entry.row, &values));
            }
        }
        Ok(())
    }
}

/// For the index at `position`. `digests` are those of the files that were read, by id.
pub(super) fn run(
    context: &QueryContext,
    entry: &TableEntry,
    position: usize,
    digests: &HashMap<FileId, Vec<IndexDigest>>,
) -> Result<()> {
    let transaction = &context.transaction;
    let table = &entry.table;
    let index = &table.indexes[position];
    let digester = IndexDigester::new(table, index)?;
    let damaged = |error| EngineError::from(damaged_index(table, index, error));
    let mut outdated_files = 0;
    for run in transaction.index_runs(entry, &index.name)? {
        let mut covered =
            transaction.indexed_files(entry, &index.name, CoverageChoice::Run(run.id))?;
        covered.retain(|indexed| digests.contains_key(&indexed.file));
        if covered.is_empty() {
            continue;
        }
        let mut of_run = RunDigests {
            digester: &digester,
            is_managed: table.kind.owns_files(),
            sums: HashMap::new(),
            outdated: HashSet::new(),
            undecoded: Vec::new(),
            undecoded_bytes: 0,
        };
        for found in run_of(transaction.warehouse(), index, &run).entries() {
            cancel::check(&context.cancel)?;
            of_run.add(found.map_err(damaged)?)?;
        }
        of_run.decode()?;
        for (file, (_, number)) in
            covered.iter().filter_map(|indexed| Some((indexed.file, indexed.run?)))
        {
            let expected = digests[&file][position];
            let mut found = of_run.sums.get(&number).copied().unwrap_or_default();
            if of_run.outdated.contains(&number) {
                found.values = expected.values;
                outdated_files += 1;
            }
            if found != expected {
                return Err(damaged(Error::new(
                    ErrorKind::Corrupt,
                    "it does not match the table's rows",
                )));
            }
        }
    }
    if outdated_files > 0 {
        let (index, table) = (&index.name, &table.name);
        context.recorder.warn(format!(
            "index {index} has the columns of {outdated_files} of the files as they were, so lookups may open those; run ALTER INDEX {index} ON {table} REBUILD"
        ));
    }
    Ok(())
}
