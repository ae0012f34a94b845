//! From a query to the physical plan of its last phase.
//!
//! ```text
//! tree -> logical plan -> subqueries -> rules -> scans -> filters -> buckets -> joins -> operators
//!         bind            phases        optimize scan     filters    placement  joins    physical
//! ```
//!
//! Scalar subqueries and the producers of filters run on the way, each as a phase of its own.

mod explain;

mod phases;

mod physical;

mod placement;

mod filters;

mod joins;

mod estimate;

mod shared;

mod optimize;

mod bind;
mod information;

mod logical;

mod scan;

mod context;

mod surroundings;

mod files;

mod names;

mod source;
mod table_files;

pub(crate) use bind::{BindExpr, Binder, Relation};
pub(crate) use context::Context;
pub(crate) use explain::{explain, operators};
pub(crate) use files::{open_files, records_to_load, to_load};
pub(crate) use information::{TABLES as INFORMATION_TABLES, batch_of, cell};
pub(crate) use logical::{Attribute, NewColumns, Plan, Shared};
pub(crate) use phases::{Mode, Planned, hold, plan};
pub(crate) use scan::PartitionTest;
pub(crate) use source::{FILE_ID, ROW_NUMBER, Source, Survivors};
pub(crate) use surroundings::{Footers, Surroundings, frame};
pub(crate) use table_files::TableFiles;
