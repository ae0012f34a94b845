//! From the text of a script to statements.
//!
//! [`split`] cuts a script at its semicolons, so that one statement can run before the next is
//! looked at. [`parse`] then reads each. Commands and DDL become a [`Statement`] of our own.
//! Queries stay as sqlparser's tree, rewritten so that DataFusion plans them with our meaning.
//!
//! This crate knows nothing of the catalog. It is internal; the `tamis` crate is the API.

mod ddl;
mod dialect;
mod format;
mod parse;
mod partitions;
mod query;
mod script;
mod statement;
mod table;
mod tokens;
mod words;

pub use ddl::create_statement;
pub use parse::parse;
pub use query::{CAST, FileReference, Hint, HintedRelation, LITERAL, MEMBER, Query, is_marker};
pub use script::{Source, ends_with_semicolon, misplaced_hints, split, substitute};
pub use statement::{
    Clustering, CreateTable, Insert, Load, PartitionChange, PartitionClause, PartitionColumn,
    PartitionTest, Statement,
};
