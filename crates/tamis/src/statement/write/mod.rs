//! What every statement that writes rows shares: its target, and its commit.

pub(crate) mod commit;
pub(crate) mod external;
pub(crate) mod index_runs;
pub(crate) mod layouts;
pub(crate) mod metastore;

pub(crate) mod partition_clause;
mod staging;
pub(crate) mod target;
