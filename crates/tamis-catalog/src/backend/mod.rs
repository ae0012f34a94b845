//! The places where a catalog can be kept, and the ways from one to another.
//!
//! To add a database, implement [`Backend`] and [`Connection`](relational::connection::Connection) in a directory beside
//! `postgres`, choose it in `Place`, and name it in `tests/catalog/main.rs`, which runs the conformance suite on it.

mod backup;
mod file_copies;
mod place;
mod postgres;
mod relational;
mod sqlite;
mod transfer;

use std::path::Path;
use std::sync::Arc;

use tamis_model::Result;

use self::place::Place;
use self::relational::backend::Backend;
use self::relational::catalog::RelationalCatalog;
pub use self::transfer::{Destination, Moved, create, move_to, restore, undo_move};
use crate::catalog::Catalog;
use crate::file_store::FileStore;

/// The catalog of a warehouse, which is a directory or the URL of a PostgreSQL database. Nothing is read or created in a
/// directory until it is used.
pub fn open(warehouse: &Path, store: Arc<dyn FileStore>) -> Result<Arc<dyn Catalog>> {
    let backend: Arc<dyn Backend> = Place::parse(warehouse)?.open(&store)?;
    Ok(Arc::new(RelationalCatalog { backend, back_up: backup::run }))
}
