//! The values that the rest of Tamis passes around: types, tables, buckets and key filters.
//!
//! Nothing here does I/O. This crate is internal; the `tamis` crate is the API.

mod bucket;
pub mod calendar;
mod codec;
mod column;
pub mod convert;
mod data_file;
mod error;
mod external_file;
pub mod fail_point;
mod format;
pub mod json;
pub mod key_filter;
pub mod markers;
mod memory;
mod name;
mod number;
mod order;
pub mod partition;
mod per_process;
mod privilege;
pub mod sql_state;
mod summary;
mod table;
mod table_kind;
pub mod text;
pub mod thrift_value;
mod time_pattern;
mod types;
mod uri;
pub mod vint;
pub mod wire;
pub mod zone;

pub use bucket::{BucketHash, BucketSpec};
pub use codec::{Codec, ColumnarCodec};
pub use column::{Column, ColumnId, nested_id};
pub use data_file::{Bounds, DataFile};
pub use error::{BoxedError, Error, ErrorKind, ErrorLocation, Result, suggestion};
pub use external_file::{ExternalFile, HIDDEN_DIRECTORY};
pub use format::{CsvDialect, Delimited, Format, JsonSerde, RowSerde};
pub use memory::{compact, consolidate, used_bytes};
pub use name::{
    DEFAULT_DATABASE, INFORMATION_SCHEMA, OWN_CATALOG, TableName, check_name, split_catalog,
};
pub use order::{order_of_rows, sort_order};
pub use per_process::PerProcess;
pub use privilege::{PrincipalId, Privilege};
pub use summary::{ColumnSummary, DistinctSketch};
pub use table::{
    BUCKETING_VERSION, CONSTRAINT_PREFIX, Included, Index, LEGACY_FORMAT, Layout, Lifecycle,
    MAX_PAGE_ROWS, ORC_COMPRESS, ORC_STRIDE, PAGE_ROWS, PARQUET_COMPRESSION, PUBLISH, PURGES_FILES,
    RETENTION_DAYS, RangeBuckets, SortKey, Table, VERIFY_LAYOUT, parse_retention_days,
};
pub use table_kind::{TableKind, View, ViewInput};
pub use time_pattern::TimePattern;
pub use types::{ColumnType, ScalarType, TIMESTAMP, UNTYPED, type_name};
pub use uri::{Scheme, Uri};
