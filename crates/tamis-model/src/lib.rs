//! The values that the rest of Tamis passes around: types, tables, buckets and key filters.
//!
//! Nothing here does I/O. This crate is internal; the `tamis` crate is the API.

mod bucket;
pub mod convert;
mod error;
mod format;
pub mod key_filter;
mod memory;
mod number;
pub mod partition;
mod table;
pub mod text;
mod types;
pub mod vint;

pub use bucket::{BucketHash, BucketSpec};
pub use error::{Error, ErrorKind, Result, suggestion};
pub use format::{Codec, Delimited, Format};
pub use memory::{compact, consolidate, used_bytes};
pub use table::{
    BUCKETING_VERSION, Bounds, Column, DataFile, Layout, MAX_PAGE_ROWS, PAGE_ROWS, SortKey, Table,
    VERIFY_LAYOUT, check_database,
};
pub use types::{ColumnType, ScalarType, TIMESTAMP, type_name};
