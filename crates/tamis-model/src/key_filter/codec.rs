//! A filter on its way to a worker.

use arrow::array::ArrayRef;
use arrow::compute::concat;
use serde::{Deserialize, Serialize};

use super::bloom::BloomFilter;
use super::key_set::KeySet;
use super::{KeyFilter, KeyRange, Representation};
use crate::Result;
use crate::convert::canonical;
use crate::wire::{Batch, Blob};

/// A [`KeyFilter`] in a form that can be serialized.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyFilterMessage(FormMessage);

/// The serialized form of each representation of a filter.
#[derive(Debug, Serialize, Deserialize)]
enum FormMessage {
    Exact(Batch),
    Summary { ranges: Vec<([Option<Batch>; 2], bool)>, bloom: Option<Blob>, keys: u64 },
}

impl KeyFilterMessage {
    /// An exact filter, from the key columns of each of its buckets. There is at least one.
    pub fn of_buckets(buckets: &[&Vec<ArrayRef>]) -> Result<Self> {
        let whole = |position: usize| {
            concat(&buckets.iter().map(|columns| columns[position].as_ref()).collect::<Vec<_>>())
        };
        let columns = (0..buckets[0].len()).map(whole).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(FormMessage::Exact(Batch::of_columns(&columns)?)))
    }

    pub fn whole(filter: &KeyFilter) -> Result<Self> {
        let end = |end: &Option<ArrayRef>| {
            end.as_ref().map(|bound| Batch::of_columns(std::slice::from_ref(bound))).transpose()
        };
        let range =
            |range: &KeyRange| Ok(([end(&range.low)?, end(&range.high)?], range.null_matches));
        Ok(Self(match &filter.form {
            Representation::Exact(set) => FormMessage::Exact(Batch::of_columns(set.columns())?),
            Representation::Summary(ranges, bloom) => FormMessage::Summary {
                ranges: ranges.iter().map(range).collect::<Result<_>>()?,
                bloom: bloom.as_ref().map(|bloom| Blob(bloom.to_bytes())),
                keys: filter.keys,
            },
        }))
    }

    pub fn receive(self) -> Result<KeyFilter> {
        let range = |(ends, null_matches): ([Option<Batch>; 2], bool)| {
            let [low, high] = ends.map(|end| end?.0.columns().first().cloned());
            KeyRange { low, high, null_matches }
        };
        Ok(match self.0 {
            FormMessage::Exact(keys) => {
                // A bucket may have been given only the negative twin of a zero.
                let set = KeySet::new(keys.0.columns().iter().map(canonical).collect())?;
                KeyFilter { keys: set.len() as u64, form: Representation::Exact(set) }
            }
            FormMessage::Summary { ranges, bloom, keys } => {
                let bloom = bloom.map(|bytes| BloomFilter::from_bytes(&bytes.0));
                KeyFilter {
                    form: Representation::Summary(ranges.into_iter().map(range).collect(), bloom),
                    keys,
                }
            }
        })
    }
}
