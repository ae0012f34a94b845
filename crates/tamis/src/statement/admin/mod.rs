//! Statements that inspect or tend a warehouse.

pub(crate) mod analyze;
pub(crate) mod backup;
pub(crate) mod check;
mod check_index;
pub(crate) mod describe;
pub(crate) mod repair;
pub(crate) mod show;
pub(crate) mod vacuum;
