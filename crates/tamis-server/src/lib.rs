//! `tamis serve`: PostgreSQL's wire protocol, with Tamis's own dialect.
//!
//! Each connection has a session, forked from the one that the server was given. Sessions block, so
//! every call on one is made through `block_in_place`. This crate is internal; the `tamis` crate is
//! the API.

mod connection;
mod error;
mod parameters;
mod pg_catalog;
mod protocol;
mod results;
mod server;
mod startup;

pub use connection::JobListener;
pub use server::{Server, ServerOptions, StartError};
