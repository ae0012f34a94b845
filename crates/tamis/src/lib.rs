//! Tamis is a SQL warehouse engine for Hive-style partitioned, bucketed tables, in which a join
//! costs what its keys cost, not what its table weighs.
//!
//! ```
//! use tamis::{Options, Session};
//!
//! let folder = tempfile::tempdir()?;
//! let mut session = Session::open(folder.path(), Options::default())?;
//! let script = "
//!     CREATE TABLE trades (id BIGINT, amount DECIMAL(18,2)) CLUSTERED BY (id) INTO 8 BUCKETS;
//!     INSERT INTO trades VALUES (1, 9.50), (2, 20.00), (3, 0.25);
//!     SELECT amount FROM trades WHERE id = 2;";
//! for statement in tamis::split(script) {
//!     for batch in session.execute(&statement)? {
//!         assert_eq!(tamis::to_text(batch?.column(0))?.value(0), "20.00");
//!     }
//! }
//! let job = session.last_job().ok_or("no job")?;
//! assert_eq!((job.scans[0].buckets.read, job.scans[0].buckets.total), (1, 8));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

// Modules follow the way a query goes. Each imports only from those after it.
mod session;

mod warehouse;

mod statement;

mod adaptive;

mod explain;

mod physical;

mod optimize;

mod bind;

mod logical;

mod scan;

mod source;

mod context;

mod transaction;

mod ownership;

mod publication;

mod external_moves;

mod external_paths;

mod engine;

mod file_cache;

mod names;

mod lake;

mod external_listing;

mod rights;

mod password;

mod definitions;

mod host_function;

mod frame;

mod cluster;

mod exec;

mod watcher;

mod metrics;

mod settings;

mod resources;

mod roots;

mod stores;

mod library_text;

mod error;

mod cancel;

pub use arrow;
pub use cluster::{ClusterAccess, Worker, WorkerOptions};
pub use error::ErrorKind;
pub use error::public::{Error, Place, Result};
pub use host_function::FunctionError;
pub use metrics::{
    Advice, CoordinatorLog, FilterLog, IndexLog, JobLog, JoinLog, OperatorLog, Progress, ScanLog,
    Share, StageLog, WorkerLog, WriteLog,
};
pub use password::PasswordVerifier;
pub use session::{Options, Rows, Session, Statement, User, is_complete, split, to_json, to_text};
pub use tamis_sql::{Parameter, StatementKind};
pub use warehouse::{init, move_warehouse, restore_backup, undo_move};
pub use watcher::Watcher;
