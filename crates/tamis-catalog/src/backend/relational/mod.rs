//! The catalog as tables in a SQL database: all that SQLite and PostgreSQL share.
//!
//! A snapshot is a read transaction. A commit is a short write transaction on a second connection. Each database
//! supplies a [`Backend`](backend::Backend): its connections, and its way to tell a live lease from a dead one.

pub mod backend;
pub mod catalog;
mod commit;
pub mod connection;
pub mod copy;
pub mod error;
pub mod expiry;
mod files;
pub mod gc;
mod history;
mod indexes;
mod integrity;
mod lease;
pub mod links;
mod moves;
mod observations;
mod partitions;
mod publications;
pub mod query;
mod read_ahead;
pub mod read_cache;
pub mod rows;
mod snapshot;
pub mod tables;
pub mod value;
