//! Runs phases on workers, with datafusion-distributed.
//!
//! A phase whose scans are large is planned as usual, but with every leaf in several partitions.
//! The parts of it that can be sent become [`RemoteExec`]s. To run one:
//!
//! 1. The library cuts it into stages at its shuffles, and gives each stage a task on each worker
//!    that has something to read (`staging`).
//! 2. Each task is sent its own files or buckets, and only those buckets' keys (`assignment`,
//!    `codec`, `feed`). Filters are plain data by then, so they act before any shuffle.
//! 3. Workers run their tasks and report their metrics (`task`, `report`).
//! 4. The rows are kept on the coordinator until the last has come. So if a worker is lost, the
//!    whole can run again on the others, and nobody has seen a row of the first attempt (`remote`).
//!
//! A write is one more operator on top, whose rows describe the files that it made (`write`). An index is built
//! by a leaf of the same kind (`index`). Both make their files under the statement's lease (`files`).

mod files;

mod remote;

mod worker_set;

mod worker;

mod staging;

mod task;

mod feed;

mod codec;
mod sendable;

mod proto;

mod report;

mod assignment;

mod write;

mod index;

mod network;

pub(crate) use self::files::{build_index, write};
pub use self::network::ClusterAccess;
pub(crate) use self::remote::{RemoteExec, StagedPlan};
pub use self::worker::{Worker, WorkerOptions};
pub(crate) use self::worker_set::{Cluster, WorkerSet};
