//! The engine's errors, and the translation of DataFusion's into them.

pub(crate) mod public;

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use tamis_model::{BoxedError, TableName, sql_state};

pub use tamis_model::ErrorKind;

/// The error inside this crate. It is apart from [`public::Error`] so that its conversions, which
/// name other crates' types, are not API.
#[derive(Debug)]
pub(crate) struct EngineError(tamis_model::Error);

/// The result of anything inside this crate.
pub(crate) type Result<T, E = EngineError> = std::result::Result<T, E>;

/// The result of a method that DataFusion calls, or of a walk over its trees.
pub(crate) type DataFusionResult<T> = datafusion::common::Result<T>;

impl EngineError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(tamis_model::Error::new(kind, message))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error, please report it: {message}"))
    }

    /// An internal error: a call failed that should not be able to.
    pub fn unexpected(cause: impl Into<BoxedError>) -> Self {
        let cause = cause.into();
        Self::internal(&cause).with_source(cause)
    }

    pub fn with_source(self, source: impl Into<BoxedError>) -> Self {
        Self(self.0.with_source(source))
    }

    /// It has no source. A nested-loop join that finds DataFusion's own error anywhere in a chain
    /// starts again and spills, which loses rows.
    pub fn out_of_memory(what: &str) -> Self {
        Self::new(
            ErrorKind::Unavailable,
            format!("out of memory; raise --memory-limit or lower --threads: {what}"),
        )
        .coded(sql_state::OUT_OF_MEMORY)
    }

    pub fn no_threads(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, format!("cannot start threads: {cause}"))
    }

    /// See [`tamis_model::Error::coded`].
    pub fn coded(self, sql_state: &'static str) -> Self {
        Self(self.0.coded(sql_state))
    }

    pub fn sql_state(&self) -> &'static str {
        self.0.sql_state()
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Gives a remedy, if the error is of this kind.
    pub fn with_remedy(self, kind: ErrorKind, remedy: &str) -> Self {
        if self.0.kind == kind { Self(self.0.with_remedy(remedy)) } else { self }
    }

    /// Says where it happened.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self(self.0.within(place))
    }

    /// Says that it happened in the definition of `what`, and blames the use of `name`.
    pub fn in_definition(self, what: impl fmt::Display, name: &str) -> Self {
        Self(self.0.within(what).about(name))
    }

    /// Says that it happened in a view's query, and blames the view.
    pub fn in_view(self, view: &TableName) -> Self {
        self.in_definition(format_args!("view {view}"), &view.table)
    }
}

impl From<tamis_model::Error> for EngineError {
    fn from(error: tamis_model::Error) -> Self {
        Self(error)
    }
}

impl From<EngineError> for DataFusionError {
    fn from(failure: EngineError) -> Self {
        tamis_functions::external(failure.0)
    }
}

impl From<ArrowError> for EngineError {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for EngineError {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() { Self(crate::cancel::cancelled()) } else { Self::internal(error) }
    }
}

impl From<DataFusionError> for EngineError {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = tamis_model::Error::find_in(&error) {
            return Self(ours.clone());
        }
        let translated = match error.find_root() {
            DataFusionError::NotImplemented(what) => Self::new(ErrorKind::Unsupported, what),
            DataFusionError::ResourcesExhausted(what) => return Self::out_of_memory(what),
            DataFusionError::IoError(cause) => Self::new(ErrorKind::Unavailable, cause.to_string()),
            // The binder refuses what a user gets wrong, so a plan that DataFusion rejects is ours.
            root @ (DataFusionError::Internal(_)
            | DataFusionError::ExecutionJoin(_)
            | DataFusionError::Plan(_)
            | DataFusionError::SchemaError(..)) => {
                Self::internal(root.message().lines().next().unwrap_or_default())
            }
            root => Self::invalid(root.message()),
        };
        translated.with_source(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datafusion_does_not_know_our_out_of_memory() {
        let ours = EngineError::from(DataFusionError::ResourcesExhausted("a sort".into()));
        assert_eq!(ours.kind(), ErrorKind::Unavailable);
        assert!(matches!(DataFusionError::from(ours).find_root(), DataFusionError::External(_)));
    }
}
