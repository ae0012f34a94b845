//! Statements that define tables, views, databases, partitions and indexes.

pub(crate) mod alter;
mod compact;
pub(crate) mod create_table;
pub(crate) mod external;
pub(crate) mod indexes;
pub(crate) mod objects;
pub(crate) mod partitions;
