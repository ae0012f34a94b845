//! The warehouse on disk: which tables exist, and which files hold their rows.
//!
//! ```text
//! DIR/t/dt=20240818/000003_0.parquet    the view: hard links, for other engines
//! DIR/_store/catalog.sqlite             the truth
//! DIR/_store/data/LEASE/7.parquet       data files, which never change
//! DIR/_store/leases/LEASE               one locked file for each running statement
//! ```
//!
//! A statement takes a [`Snapshot`], plans from it alone, writes any new files under the
//! snapshot's lease, and makes them visible with one [`Snapshot::commit`].
//!
//! This crate never looks inside a data file. It is internal; the `tamis` crate is the API.

mod audit;
mod backup;
mod commit;
mod database;
mod entries;
mod gc;
mod hive_layout;
mod indexes;
mod lease;
mod owner;
mod partitions;
mod snapshot;
mod stored;
mod uploads;

pub use entries::{
    Change, ColumnStatistics, Database, ExportedFile, FileEntry, NewFile, NewPartition, Partition,
    PartitionSizes, Replaces, TableEntry, Write,
};
pub use hive_layout::HiveLayoutFault;
pub use indexes::{CoveredFile, FileIds, NewRun, RunEntry};
pub use owner::TemporaryOwner;
pub use snapshot::Snapshot;

/// The directory in a warehouse that holds everything but the view.
pub const STORE: &str = "_store";
