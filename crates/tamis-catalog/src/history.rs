//! What the catalog lists of the past.

use std::sync::Arc;

use tamis_model::Table;

use crate::entries::{TableId, Version};

/// How long history is kept where neither the table nor the warehouse says.
pub const DEFAULT_RETENTION_DAYS: u32 = 7;

/// When a version was made, by whom and with what.
#[derive(Clone, Debug)]
pub struct CommitEntry {
    pub version: Version,
    /// In microseconds since 1970.
    pub time: i64,
    /// `None` for the upgrade with which a warehouse's history starts.
    pub user: Option<String>,
    pub statement: String,
}

/// Something as it was for a stretch of versions.
#[derive(Clone, Debug)]
pub struct Versioned<T> {
    /// The first version that has it.
    pub began: Version,
    /// The first that does not, unless it is still so.
    pub ended: Option<Version>,
    pub value: T,
}

/// A table that exists, or that has been dropped and can still be brought back.
#[derive(Clone, Debug)]
pub struct RetainedTable {
    pub id: TableId,
    /// Its last name and definition.
    pub table: Arc<Table>,
    /// The first version that can still be read.
    pub oldest: Version,
    /// The last version that changed it, which for a dropped table is the drop.
    pub changed_at: Version,
    pub is_dropped: bool,
}
