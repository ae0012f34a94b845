//! Hive's and MaxCompute's meaning for casts, arithmetic, comparisons and functions, where it is
//! not DataFusion's.
//!
//! This crate knows nothing of tables. It is internal; the `tamis` crate is the API.

mod arithmetic;
mod comparison;
mod conversion;
mod decimal;
mod in_subquery;
mod member;
mod numbers;
mod registry;
mod rewrite;
mod sample;

pub use arithmetic::arithmetic;
pub use comparison::Comparisons;
pub use conversion::{canonical, cast, cast_type, computed_type, converted, fit};
pub use in_subquery::InSubqueries;
pub use member::member;
pub use numbers::Numbers;
pub use registry::{Functions, functions};
pub use rewrite::rewrite_expressions;
pub use sample::InBucket;

use datafusion::error::DataFusionError;

/// Carries one of our errors through DataFusion, to be unwrapped on the other side.
pub fn external(error: tamis_model::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
