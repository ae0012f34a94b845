//! The engine, through its public API, on real files.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod changes;
mod copies;
mod differential;
mod external;
mod files;
mod formats;
mod house;
mod indexes;
mod random_queries;
mod sql;
mod warehouse;
