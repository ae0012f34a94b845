//! A session's hold on its temporary tables.
//!
//! They are in the catalog like any other, under the name of a lease that lasts as long as the
//! session. So one commit can write both kinds, and those of a session that is killed go with the
//! next write's clean-up.

use std::path::{Path, PathBuf};

use tamis_model::Result;

use crate::database::{self, CatalogError};
use crate::gc;
use crate::lease::Lease;

#[derive(Debug)]
pub struct TemporaryOwner {
    warehouse: PathBuf,
    lease: Lease,
}

impl TemporaryOwner {
    /// The warehouse must exist.
    pub fn new(warehouse: &Path) -> Result<Self> {
        let lease = Lease::take(warehouse)?;
        // It reads no commit, so it keeps no replaced file in place.
        lease.record(i64::MAX)?;
        Ok(Self { warehouse: warehouse.into(), lease })
    }

    pub fn name(&self) -> &str {
        &self.lease.name
    }

    fn end(&self) -> Result<(), CatalogError> {
        let connection = database::open(&self.warehouse)?;
        gc::drop_temporary_tables(&self.warehouse, &connection, &self.lease)?;
        Ok(self.lease.release()?)
    }
}

impl Drop for TemporaryOwner {
    fn drop(&mut self) {
        // On failure the lease is left behind, dead, and the next write clears it.
        let _ = self.end();
    }
}
