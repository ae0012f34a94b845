//! The warehouse's metadata: which tables exist, and which files hold their rows.
//!
//! ```text
//! DIR/t/dt=20240818/000003_0.parquet    the Hive layout: hard links, for other engines
//! DIR/_store/catalog.sqlite             the catalog, which alone says what a table holds
//! DIR/_store/data/LEASE/7.parquet       data files, which never change
//! DIR/_store/leases/LEASE               one locked file for each running statement
//! ```
//!
//! A statement begins a [`Transaction`] in the [`Catalog`], and plans from that snapshot alone. It
//! writes any new files under the transaction's [`Lease`], and makes them visible by committing a
//! list of [`Change`]s.
//!
//! This crate never looks inside a data file. It is internal; the `tamis` crate is the API.

mod backend;
mod catalog;
mod change;
mod entries;
mod hive_layout;
mod stored;
mod warehouse_files;

pub use backend::open;
pub use catalog::{Catalog, FileName, Lease, Transaction};
pub use change::{
    Change, CoveredFile, NewFile, NewPartition, NewRun, PartitionUpdate, ReadSet, Replaces, Write,
};
pub use entries::{
    ColumnStatistics, Database, ExportedFile, FileEntry, FileId, IndexedFile, Partition,
    PartitionId, PartitionSizes, RunEntry, TableEntry, ValueRange,
};
pub use hive_layout::HiveLayoutFault;
pub use warehouse_files::STORE;
