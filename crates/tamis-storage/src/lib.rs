//! Reads and writes data files. The keyed read, which fetches only the pages that hold a
//! filter's keys, is in `parquet`.
//!
//! This crate knows nothing of SQL or the catalog. It is internal; the `tamis` crate is the API.

mod bounds;
mod checksums;
mod codec;
mod counts;
mod delimited;
pub mod directory;
mod disk;
mod file;
pub mod index;
mod location;
mod matching;
mod orc;
mod parquet;
mod reader;
pub mod records;
mod request;
pub mod s3;
mod sequence;
mod shape;
mod sort;
mod stash;
mod survey;
mod text;
mod writer;

pub use counts::ReadCounts;
pub use location::Location;
pub use reader::{FileReader, SentReader};
pub use request::{Batches, Part, ReadRequest, RowTest};
pub use shape::{Shape, WrittenBy};
pub use sort::{gather, joined, sorted};
pub use stash::{Stash, Stashed, batch_bytes};
pub use survey::{Survey, survey};
pub use writer::{FileWriter, WriteOptions};

/// Rows in a batch.
pub const BATCH_ROWS: usize = 8192;
