//! From a query to the physical plan of its last phase.
//!
//! ```text
//! tree -> logical plan -> scalar subqueries -> optimizer -> scans -> filters -> joins -> physical
//!         analysis        phases                            scan     filters    joins
//! ```
//!
//! Scalar subqueries and the producers of filters run on the way, each as a phase of its own.

mod phases;

mod filters;

mod joins;

mod estimate;

mod node;

mod analysis;

mod scan;

mod context;

mod files;

mod origin;

mod source;

pub(crate) use analysis::Analysis;
pub(crate) use context::Context;
pub(crate) use origin::column_type;
pub(crate) use phases::{Mode, Planned, plan};
