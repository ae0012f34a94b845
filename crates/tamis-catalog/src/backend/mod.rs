//! The places where a catalog can be kept.
//!
//! To add one, implement [`Catalog`], [`Snapshot`](crate::catalog::Snapshot) and
//! [`Lease`](crate::Lease), choose it in [`open`], and name it in `tests/catalog/main.rs`, which
//! runs the conformance suite on it.

mod sqlite;

use std::path::Path;
use std::sync::Arc;

use crate::catalog::Catalog;

/// The catalog of the warehouse at `warehouse`. Nothing is read or created until it is used.
pub fn open(warehouse: &Path) -> Arc<dyn Catalog> {
    Arc::new(sqlite::SqliteCatalog { warehouse: warehouse.into() })
}
