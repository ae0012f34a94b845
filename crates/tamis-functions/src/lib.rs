//! Hive's and MaxCompute's meaning for casts, arithmetic, comparisons and functions, where it is
//! not DataFusion's.
//!
//! This crate knows nothing of tables. It is internal; the `tamis` crate is the API.

mod arithmetic;
mod call;
mod collecting;
mod comparison;
mod conversion;
mod decimal;
mod in_subquery;
mod library;
mod member;
mod numbers;
mod rewrite;
mod row;
mod sample;
mod sent;
mod written;

pub use arithmetic::arithmetic;
pub use call::Environment;
pub use collecting::Collecting;
pub use comparison::Comparisons;
pub use conversion::{
    as_held, canonical, cast, cast_type, computed_column, computed_type, converted, fit,
    partition_text, required,
};
pub use in_subquery::InSubqueries;
pub use library::{Function, Generated, generate, universal, zone};
pub use member::member;
pub use numbers::Numbers;
pub use rewrite::rewrite_expressions;
pub use sample::InBucket;
pub use sent::SentFunction;
pub use written::{StandIn, plan_call};

use datafusion::error::DataFusionError;

/// Carries one of our errors through DataFusion, to be unwrapped on the other side.
pub fn external(error: tamis_model::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
