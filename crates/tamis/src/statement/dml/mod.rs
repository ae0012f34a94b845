//! Queries, and the statements that change rows.

pub(crate) mod insert;
pub(crate) mod merge;
pub(crate) mod query;
