//! Hive's and MaxCompute's meaning for casts, arithmetic, comparisons and functions, where it is
//! not DataFusion's.
//!
//! This crate knows nothing of tables. It is internal; the `tamis` crate is the API.

mod allowance;
mod arithmetic;
mod call;
mod callback;
mod coalesce;
mod codec;
mod common_type;
mod comparison;
mod compile;
mod composite;
mod conversion;
mod decimal;
mod error;
mod function;
mod library;
mod member;
mod numeric;
mod registry;
mod resolve;
mod result_checks;
mod row;
mod sample;
mod spark_disputes;
mod spark_guards;
mod template;
mod typed;

pub use allowance::within_bytes;
pub use arithmetic::{arithmetic, interval_of};
pub use call::{Environment, makes_wide_values};
pub use callback::{HostBody, HostFunction, Lambda};
pub use coalesce::{CoalesceExpr, coalesce};
pub use codec::FunctionMessage;
pub use common_type::CommonType;
pub use comparison::{compare, is_comparison};
pub use compile::{compile, evaluate};
pub use conversion::{
    MORE_THAN_ONE_ROW, at_most_one_row, canonical, cast, computed_column, computed_type, converted,
    fit_losslessly, partition_text, required, sortable,
};
pub use error::external;
pub use function::Function;
pub use library::{custom_aggregate, custom_window_function, universal, zone};
pub use registry::{function_named, functions};
pub use resolve::{
    CallClauses, GeneratedColumns, between, bitwise, call, call_with_lambdas, case, generate,
    in_list, in_rows, like, member,
};
pub use result_checks::may_fail;
pub use sample::InBucket;
pub use spark_disputes::SparkUse;
pub use spark_guards::{deferred_literal, guard_conversions, guarded_value};
pub use typed::TypedExpr;
