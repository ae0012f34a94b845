//! Our errors inside DataFusion's.

use datafusion::error::DataFusionError;

/// Carries one of our errors through DataFusion, to be unwrapped on the other side.
pub fn external(error: tamis_model::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
