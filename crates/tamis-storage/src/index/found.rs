//! What a lookup finds in a run.

use std::ops::Range;

/// What a lookup may cost before it is given up.
#[derive(Clone, Copy, Debug)]
pub struct FindLimits {
    /// How many it may find.
    pub entries: usize,
    /// For any one read, and for all the values that are kept.
    pub bytes: usize,
    /// If not, a covering index gives only where its rows are.
    pub keeps_values: bool,
}

/// The entries that one run has for some keys.
#[derive(Debug, Default)]
pub struct Found {
    pub entries: Vec<FoundEntry>,
    values: Vec<u8>,
}

/// One of them.
#[derive(Clone, Debug)]
pub struct FoundEntry {
    pub(super) hash: u64,
    pub file: u32,
    pub row: u32,
    /// See [`Run::encoding`].
    pub encoding: u32,
    values: Range<usize>,
}

impl Found {
    pub fn values_of(&self, entry: &FoundEntry) -> &[u8] {
        &self.values[entry.values.clone()]
    }

    pub(super) fn push(&mut self, entry: &StoredEntry, keeps_values: bool) {
        let start = self.values.len();
        self.values.extend_from_slice(if keeps_values { entry.values } else { &[] });
        let StoredEntry { hash, file, row, encoding, .. } = *entry;
        self.entries.push(FoundEntry {
            hash,
            file,
            row,
            encoding,
            values: start..self.values.len(),
        });
    }

    /// Copies some of another's entries.
    pub(super) fn extend_from(&mut self, other: &Self, entries: &[FoundEntry]) {
        for entry in entries {
            let start = self.values.len();
            self.values.extend_from_slice(other.values_of(entry));
            self.entries.push(FoundEntry { values: start..self.values.len(), ..*entry });
        }
    }

    pub(super) fn is_within(&self, limits: FindLimits) -> bool {
        self.entries.len() <= limits.entries && self.values.len() <= limits.bytes
    }

    pub fn value_bytes(&self) -> usize {
        self.values.len()
    }
}

/// An entry as its block has it.
#[derive(Clone, Copy)]
pub(super) struct StoredEntry<'a> {
    pub hash: u64,
    pub file: u32,
    pub row: u32,
    pub encoding: u32,
    pub values: &'a [u8],
}
