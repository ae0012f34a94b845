//! Parquet files, and the keyed read.
//!
//! `k` scattered keys touch about `1 - exp(-k * page_rows / rows)` of a sorted file's pages, so
//! sorted files get small pages, and the reader works hard to fetch nothing else. In each file:
//!
//! 1. The footer's bounds rule out row groups.
//! 2. In a row group that is left, the key column's page index rules out pages. Indexes are read
//!    for one column of one row group at a time: together they outweigh the pages of a lookup.
//! 3. The key pages that are left are decoded, and their rows tested.
//! 4. Of every other column, only the pages that hold a passing row are fetched. Neighbouring
//!    pages share a read, so dense keys turn into long runs by themselves.
//!
//! A read with no filter takes the same path, and skips straight to step 4 with every row.

mod chunk;
mod column;
mod footer;
mod packing;
mod read;
mod write;

pub use footer::ParquetFile;
pub use read::read;
pub use write::{ParquetWriter, WriteOptions, Written};

/// The parquet crate's errors, and ours, before a file's name is put on them.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Runs a step of reading, and names the file in whatever goes wrong. The parquet crate panics
/// on some damaged input, so that is caught too.
fn naming<T>(
    location: &crate::Location,
    step: impl FnOnce() -> Result<T, Fault>,
) -> tamis_model::Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(fault)) => Err(match fault.downcast::<tamis_model::Error>() {
            Ok(known) => known.within(location.shown.display()),
            Err(cause) => location.damaged(cause),
        }),
        Err(_) => Err(location.damaged("it is damaged, or is not Parquet")),
    }
}
