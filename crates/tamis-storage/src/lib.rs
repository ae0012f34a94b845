//! Reads and writes data files. The keyed read, which fetches only the pages that hold a
//! filter's keys, is in [`parquet`].
//!
//! This crate knows nothing of SQL or the catalog. It is internal; the `tamis` crate is the API.

pub mod csv;
mod file;
pub mod parquet;
mod request;
mod sort;
mod stash;

pub use file::{Location, ReadCounts, expand_glob};
pub use request::{Batches, Part, ReadRequest, RowTest};
pub use sort::{gather, sorted};
pub use stash::{Stash, Stashed, batch_bytes};

/// Rows in a batch.
pub const BATCH_ROWS: usize = 8192;
