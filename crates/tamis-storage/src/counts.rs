//! What a scan has read, and what it met that the user should hear of.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

/// What a scan has read so far. Its threads share one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReadCounts {
    pub bytes: AtomicU64,
    pub pages: AtomicU64,
    /// To S3.
    pub requests: AtomicU64,
    /// Rows that have been either returned or ruled out.
    pub rows_settled: AtomicU64,
    /// Those of them that were ruled out unread.
    pub rows_skipped: AtomicU64,
    /// How often each was met, and one example.
    doubts: Mutex<BTreeMap<Doubt, (u64, String)>>,
}

/// Something in another writer's file that Hive reads in silence, though it may lose data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Doubt {
    Unparsed,
    Cut,
    ShortRow,
    LongRow,
    Header,
    Quotes,
    AbsentColumn,
}

impl ReadCounts {
    /// Moves the bytes and requests counted so far to new counts.
    pub fn take(&self) -> Self {
        Self {
            bytes: self.bytes.swap(0, Relaxed).into(),
            requests: self.requests.swap(0, Relaxed).into(),
            ..Self::default()
        }
    }

    fn counters(&self) -> [&AtomicU64; 5] {
        [&self.bytes, &self.pages, &self.requests, &self.rows_settled, &self.rows_skipped]
    }

    /// Adds what another thread or machine has counted.
    pub fn add(&self, other: &Self) {
        for (own, more) in self.counters().into_iter().zip(other.counters()) {
            own.fetch_add(more.load(Relaxed), Relaxed);
        }
        for (doubt, (count, example)) in
            &*other.doubts.lock().unwrap_or_else(PoisonError::into_inner)
        {
            self.doubt(*doubt, *count, example.clone());
        }
    }

    pub(crate) fn doubt(&self, doubt: Doubt, count: u64, example: String) {
        let mut doubts = self.doubts.lock().unwrap_or_else(PoisonError::into_inner);
        doubts.entry(doubt).or_insert((0, example)).0 += count;
    }

    pub fn warnings(&self) -> Vec<String> {
        let word = |(doubt, (count, example)): (&Doubt, &(u64, String))| {
            let counted = |noun| format!("{count} {noun}{}", if *count == 1 { "" } else { "s" });
            let what = match doubt {
                Doubt::Unparsed => format!("{} did not parse, and read as NULL", counted("field")),
                Doubt::Cut => format!("{} had to be cut to fit", counted("field")),
                Doubt::ShortRow => {
                    format!("{} had too few fields, and the rest read as NULL", counted("row"))
                }
                Doubt::LongRow => {
                    format!("{} had too many fields, and the rest were dropped", counted("row"))
                }
                Doubt::Header => "a line of column names was read as a row; set the table \
                                  property skip.header.line.count"
                    .into(),
                Doubt::Quotes => "quotes mean nothing in delimited text, and stay in the value; \
                                  to read CSV, use FROM 'file.csv'"
                    .into(),
                Doubt::AbsentColumn => "a column that a file lacks read as NULL".into(),
            };
            format!("{what}; for example, {example}")
        };
        self.doubts.lock().unwrap_or_else(PoisonError::into_inner).iter().map(word).collect()
    }
}
