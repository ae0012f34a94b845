//! Makes the best filter that a memory budget allows: exact, else Bloom, else a range.

use arrow::array::{Array, ArrayRef, BooleanArray, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, filter};
use arrow::datatypes::DataType;

use super::bloom::{BITS_PER_KEY, BloomFilter};
use super::key_set::{KeySet, hash_rows};
use super::{KeyFilter, KeyRange, Representation};
use crate::convert::canonical;
use crate::{Error, Result, compact};

/// The bytes that each key costs beyond its own: the hash table, the hashes while it is built, and
/// the copies by bucket.
const OVERHEAD_PER_KEY: usize = 40;
/// With fewer bits than this, a Bloom filter passes most rows.
const FEWEST_BITS_PER_KEY: u64 = 4;

/// The most memory, and the most exact keys, that a filter may have.
#[derive(Clone, Copy, Debug)]
pub struct FilterBudget {
    pub bytes: usize,
    pub exact_keys: usize,
}

/// Takes batches of keys, and makes a [`KeyFilter`] of them.
pub struct KeyFilterBuilder {
    types: Vec<DataType>,
    null_safe: Vec<bool>,
    budget: FilterBudget,
    expected_rows: u64,
    rows: u64,
    state: BuilderState,
}

/// The keys so far: all of them while the budget allows, and then a summary.
enum BuilderState {
    /// Batches of keys that may repeat, and their size.
    Exact(Vec<Vec<ArrayRef>>, usize),
    Summary(Vec<KeyRange>, Option<BloomFilter>),
}

impl KeyFilterBuilder {
    /// `columns` gives each key column's type, and whether NULL matches NULL in it.
    /// `expected_rows` is at least the number of rows to come, and sizes a Bloom filter.
    pub fn new(columns: Vec<(DataType, bool)>, expected_rows: u64, budget: FilterBudget) -> Self {
        let (types, null_safe) = columns.into_iter().unzip();
        // A set numbers its rows in 32 bits.
        let bytes = budget.bytes.min(u32::MAX as usize);
        Self {
            types,
            null_safe,
            budget: FilterBudget { bytes, ..budget },
            expected_rows,
            rows: 0,
            state: BuilderState::Exact(Vec::new(), 0),
        }
    }

    pub fn add(&mut self, key: &[ArrayRef]) -> Result<()> {
        let strict = key.iter().zip(&self.null_safe).filter(|(_, safe)| !**safe);
        let valid =
            strict.fold(None, |all, (column, _)| NullBuffer::union(all.as_ref(), column.nulls()));
        let valid = valid.map(|valid| BooleanArray::new(valid.into_inner(), None));
        let prepare = |column: &ArrayRef| match &valid {
            Some(valid) => Ok(compact(&canonical(&filter(column, valid)?))),
            None => Ok(compact(&canonical(column))),
        };
        let key = key.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        self.rows += key.first().map_or(0, Array::len) as u64;

        match &mut self.state {
            BuilderState::Summary(ranges, bloom) => summarise(&key, ranges, bloom),
            BuilderState::Exact(batches, bytes) => {
                *bytes += size(&key);
                batches.push(key);
                if *bytes > self.budget.bytes {
                    // Duplicates may be what filled the budget. Removing them must free half of it,
                    // or this would run again at every batch.
                    self.settle(self.budget.bytes / 2)?;
                }
                Ok(())
            }
        }
    }

    pub fn finish(mut self) -> Result<KeyFilter> {
        match (self.settle(self.budget.bytes)?, self.state) {
            (Some(set), _) => {
                Ok(KeyFilter { keys: set.len() as u64, form: Representation::Exact(set) })
            }
            (None, BuilderState::Summary(ranges, bloom)) => {
                Ok(KeyFilter { form: Representation::Summary(ranges, bloom), keys: self.rows })
            }
            (None, BuilderState::Exact(..)) => {
                Err(Error::internal("a filter's keys were not settled"))
            }
        }
    }

    /// Drops repeated keys. Returns the rest if they fit `bytes`, and otherwise gives up exactness.
    fn settle(&mut self, bytes: usize) -> Result<Option<KeySet>> {
        let BuilderState::Exact(batches, _) = &mut self.state else {
            return Ok(None);
        };
        let batches = std::mem::take(batches);
        let whole = |(position, data_type): (usize, &DataType)| {
            let parts: Vec<_> = batches.iter().map(|batch| batch[position].as_ref()).collect();
            Ok(if parts.is_empty() { new_empty_array(data_type) } else { concat(&parts)? })
        };
        let set = KeySet::new(self.types.iter().enumerate().map(whole).collect::<Result<_>>()?)?;
        let key: Vec<_> = set.columns().iter().map(compact).collect();
        if set.len() == 0 || (set.len() <= self.budget.exact_keys && size(&key) <= bytes) {
            self.state = BuilderState::Exact(vec![key.clone()], size(&key));
            return Ok(Some(set));
        }

        let at_most = self.expected_rows.saturating_sub(self.rows) + set.len() as u64;
        let bits = (at_most * BITS_PER_KEY).min(self.budget.bytes as u64 * 8);
        let mut bloom =
            (bits >= at_most * FEWEST_BITS_PER_KEY).then(|| BloomFilter::with_bits(bits));
        let open = |&null_matches| KeyRange { null_matches, ..KeyRange::default() };
        let mut ranges: Vec<_> = self.null_safe.iter().map(open).collect();
        summarise(&key, &mut ranges, &mut bloom)?;
        self.state = BuilderState::Summary(ranges, bloom);
        Ok(None)
    }
}

fn summarise(
    key: &[ArrayRef],
    ranges: &mut [KeyRange],
    bloom: &mut Option<BloomFilter>,
) -> Result<()> {
    if let Some(bloom) = bloom {
        bloom.insert(&hash_rows(key)?);
    }
    ranges.iter_mut().zip(key).try_for_each(|(range, column)| range.widen(column))
}

fn size(key: &[ArrayRef]) -> usize {
    let rows = key.first().map_or(0, Array::len);
    key.iter().map(crate::used_bytes).sum::<usize>() + rows * OVERHEAD_PER_KEY
}
