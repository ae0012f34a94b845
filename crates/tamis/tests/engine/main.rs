//! The engine, through its public API, on real files.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod differential;
mod files;
mod house;
mod random_queries;
mod sql;
mod warehouse;
