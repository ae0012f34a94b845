//! The public error, and the translation of DataFusion's.

use std::error::Error as StdError;
use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;
pub use tamis_model::ErrorKind;
use tamis_model::{Culprit, TableName};
use tamis_sql::Source;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. A statement that fails has changed no table.
#[derive(Clone, Debug)]
pub struct Error(Box<(tamis_model::Error, Option<Place>)>);

/// Where in its script a statement is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// Counting from 1.
    pub line: u64,
    /// In characters, counting from 1, with the line's variables filled in.
    pub column: u64,
    /// The statement's text on that line, up to the place.
    pub before: String,
    /// The rest of it.
    pub after: String,
}

impl Error {
    /// What kind of failure it is, and so what to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.0.kind
    }

    /// `None` if it is about the statement as a whole.
    pub fn place(&self) -> Option<&Place> {
        self.0.1.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl StdError for Error {}

/// The error inside this crate. It is apart from [`Error`] so that the conversions, which name
/// other crates' types, are not API.
#[derive(Debug)]
pub(crate) struct Failure(tamis_model::Error);

pub(crate) type Outcome<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(tamis_model::Error::new(kind, message))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error, please report it: {message}"))
    }

    pub fn no_threads(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, format!("cannot start threads: {cause}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Adds a remedy, if the failure is of this kind.
    pub fn with_help(self, kind: ErrorKind, help: &str) -> Self {
        if self.0.kind == kind { Self::new(kind, format!("{}; {help}", self.0)) } else { self }
    }

    pub fn public(self) -> Error {
        Error(Box::new((self.0, None)))
    }

    /// As [`Self::public`], with the place of whatever it blames in `source`.
    pub fn located(self, source: &Source) -> Error {
        let end = source.place_of(source.text.len());
        let found = match &self.0.culprit {
            Some(Culprit::At(line, column)) => Some(end.min((*line, *column))),
            Some(Culprit::Named(name)) => tamis_sql::first_use(source, name),
            None => None,
        };
        let place = found.and_then(|(line, column)| {
            let text = source.text.split('\n').nth(line.checked_sub(source.line)? as usize)?;
            let skipped =
                column.saturating_sub(if line == source.line { source.column } else { 1 }) as usize;
            Some(Place {
                line,
                column,
                before: text.chars().take(skipped).collect(),
                after: text.chars().skip(skipped).collect(),
            })
        });
        Error(Box::new((self.0, place)))
    }

    /// Says where it happened.
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self(self.0.within(place))
    }

    /// Says that it happened in a view's query, and blames the view.
    pub fn in_view(self, view: &TableName) -> Self {
        Self(self.0.within(format_args!("view {view}")).about(&view.table))
    }
}

impl From<tamis_model::Error> for Failure {
    fn from(error: tamis_model::Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        tamis_functions::external(failure.0)
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() { Self(crate::cancel::cancelled()) } else { Self::internal(error) }
    }
}

/// Our own error, if that is what DataFusion's carries.
pub(crate) fn ours(error: &DataFusionError) -> Option<&tamis_model::Error> {
    let first: &dyn StdError = error;
    std::iter::successors(Some(first), |&cause| cause.source()).find_map(|own| own.downcast_ref())
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = ours(&error) {
            return Self(ours.clone());
        }
        match error.find_root() {
            DataFusionError::NotImplemented(what) => Self::new(ErrorKind::Unsupported, what),
            DataFusionError::ResourcesExhausted(what) => Self::new(
                ErrorKind::Unavailable,
                format!("out of memory; raise --memory-limit or lower --threads: {what}"),
            ),
            DataFusionError::IoError(cause) => Self::new(ErrorKind::Unavailable, cause.to_string()),
            // The binder refuses what a user gets wrong, so a plan that DataFusion rejects is ours.
            root @ (DataFusionError::Internal(_)
            | DataFusionError::ExecutionJoin(_)
            | DataFusionError::Plan(_)
            | DataFusionError::SchemaError(..)) => {
                Self::internal(root.message().lines().next().unwrap_or_default())
            }
            root => Self::invalid(root.message()),
        }
    }
}
