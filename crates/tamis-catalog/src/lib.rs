//! The warehouse's metadata: which tables exist, and which files hold their rows.
//!
//! ```text
//! DIR/t/dt=20240818/000003_0.parquet    the Hive layout: hard links, for other engines
//! DIR/_store/catalog.sqlite             the catalog, which alone says what a table holds
//! DIR/_store/data/LEASE/7.parquet       data files, which never change
//! DIR/_store/leases/LEASE               one locked file for each running statement
//! ```
//!
//! A shared warehouse has its catalog and its leases in PostgreSQL. Its `DIR` may be in a remote store, and then has no Hive layout.
//!
//! A statement begins a [`Transaction`], and plans from that snapshot alone. It writes any new files
//! under the transaction's [`Lease`], and makes them visible by committing a list of [`Change`]s.
//!
//! Every commit has a [`Version`]. Nothing in the catalog is changed in place: a row names the versions
//! that began and ended it, and stays for its table's retention. So the past is read as the present is.
//!
//! This crate never looks inside a data file. It is internal; the `tamis` crate is the API.

mod backend;
mod catalog;
mod change;
mod choice;
mod draft;
mod entries;
mod file_store;
mod history;
mod hive_layout;
mod moves;
mod principal;
mod reserve;
mod spill_directory;
mod stored;
mod transaction;
mod warehouse_files;

pub use backend::{Destination, Moved, create, move_to, open, restore, undo_move};
pub use catalog::{BackupRequest, Catalog, CommitRequest, FileName, Lease, Lock, SimulatedTime};
pub use change::{
    Change, CoveredFile, Export, NewFile, NewPartition, NewRun, PartitionUpdate, ReadSet, Replaces,
    WholeTable, Write,
};
pub use choice::{CoverageChoice, PartitionChoice, TableChoice};
pub use entries::{
    AttachedCatalog, ColumnStatistics, Database, ExportedFile, FileEntry, FileId, FunctionEntry,
    IndexedFile, Observation, Partition, PartitionId, PartitionSizes, PublishedTable, RunEntry,
    Summaries, TableEntry, TableId, TableSizes, ValueRange, Version,
};
pub use file_store::{FileCopy, FileStore};
pub use history::{CommitEntry, DEFAULT_RETENTION_DAYS, RetainedTable};
pub use hive_layout::{HiveLayoutFault, free_name};
pub use moves::{FileMove, FileMover, MoveKind, keeper};
pub use principal::{Grant, Principal, Securable};
pub use spill_directory::SpillDirectory;
pub use transaction::Transaction;
pub use warehouse_files::{STORE, path_in_backup};
