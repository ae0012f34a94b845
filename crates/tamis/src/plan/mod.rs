//! From a query to the physical plan of its last phase.
//!
//! ```text
//! tree -> logical plan -> subqueries -> optimizer -> scans -> filters -> buckets -> joins -> operators
//!         analysis        phases                     scan     filters    placement  joins    physical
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

mod node;

mod shared;

mod analysis;
mod information;
mod operators;
mod relations;

mod sample;

mod scan;

mod context;

mod surroundings;

mod files;

mod names;
mod origin;

mod source;
mod table_files;

pub(crate) use analysis::Analysis;
pub(crate) use context::Context;
pub(crate) use explain::{explain, operators};
pub(crate) use files::{open_files, records_to_load, to_load};
pub(crate) use information::{TABLES as INFORMATION_TABLES, batch_of, cell};
pub(crate) use origin::column_type;
pub(crate) use phases::{Mode, Planned, hold, plan};
pub(crate) use scan::PartitionTest;
pub(crate) use shared::Shared;
pub(crate) use source::{FILE_ID, ROW_NUMBER, Source, Survivors};
pub(crate) use surroundings::{Footers, Surroundings, frame};
pub(crate) use table_files::TableFiles;
