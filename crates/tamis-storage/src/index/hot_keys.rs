//! Keeps what a run has for the keys that were looked up lately, since a script joins one set of keys
//! many times. A key's entries take a tenth of the room that its block would.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use super::found::{Found, FoundEntry};

const MOST_BYTES: u64 = 16 << 20;
/// About what a key takes, beside its entries.
const KEY_BYTES: usize = 48;

/// The most that a run's hot keys take.
pub(super) fn budget(run_bytes: u64) -> usize {
    (run_bytes / 4).min(MOST_BYTES) as usize
}

/// The entries of some hashes, with their values. It is emptied whenever it fills.
#[derive(Debug, Default)]
pub(super) struct HotKeys(RwLock<Held>);

/// See [`HotKeys`].
#[derive(Debug, Default)]
struct Held {
    /// Positions in `found`. A hash that the run does not have has none.
    by_hash: HashMap<u64, Range<usize>, ahash::RandomState>,
    found: Found,
}

impl Held {
    fn bytes(&self) -> usize {
        self.by_hash.len() * KEY_BYTES
            + size_of_val(&self.found.entries[..])
            + self.found.value_bytes()
    }
}

impl HotKeys {
    /// Adds the entries of the hashes that it knows to `found`, and gives the other hashes.
    pub fn serve(&self, hashes: &[u64], found: &mut Found) -> Vec<u64> {
        let held = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut unknown = Vec::new();
        for hash in hashes {
            match held.by_hash.get(hash) {
                Some(positions) => {
                    found.extend_from(&held.found, &held.found.entries[positions.clone()])
                }
                None => unknown.push(*hash),
            }
        }
        unknown
    }

    /// `entries` are all of `found` that have these hashes. Both ascend.
    pub fn keep(&self, hashes: &[u64], found: &Found, mut entries: &[FoundEntry], budget: usize) {
        let mut held = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for &hash in hashes {
            let own;
            (own, entries) =
                entries.split_at(entries.iter().take_while(|entry| entry.hash == hash).count());
            let bytes = size_of_val(own)
                + own.iter().map(|entry| found.values_of(entry).len()).sum::<usize>();
            if bytes > budget / 16 {
                continue;
            } else if held.bytes() + bytes > budget {
                *held = Held::default();
            }
            let start = held.found.entries.len();
            held.found.extend_from(found, own);
            held.by_hash.insert(hash, start..start + own.len());
        }
    }
}
