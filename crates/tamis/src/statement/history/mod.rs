//! Statements that list the past, go back to it, or forget it.

pub(crate) mod clone;
pub(crate) mod restore;
pub(crate) mod retention;
pub(crate) mod show;
