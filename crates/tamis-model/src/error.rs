//! The error that every crate below `tamis` returns.

use std::fmt::Display;
use std::path::Path;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, sorted by what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, a setting or a value is wrong. Correct it.
    Invalid,
    /// A table or file that the statement names does not exist.
    NotFound,
    /// The session is read-only, or the file is outside its roots.
    Forbidden,
    /// The statement asks for something that Tamis does not do.
    Unsupported,
    /// Another statement changed the table first. Nothing was written: run it again.
    Conflict,
    /// The disk, the memory limit or the operating system refused.
    Unavailable,
    /// A file or the catalog is damaged.
    Corrupt,
    /// It was asked to stop, and did so before its commit.
    Cancelled,
    /// A fault in Tamis.
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub location: Option<ErrorLocation>,
}

/// The part of a statement that an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorLocation {
    /// A line and a column of the script, counting from 1.
    At(u64, u64),
    /// The first use of a name, which may have qualifiers.
    Named(Vec<String>),
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message, location: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// For `map_err`: "cannot `action` `path`: cause".
    pub fn io<'a>(action: &'a str, path: &'a Path) -> impl Fn(std::io::Error) -> Self + 'a {
        move |cause| {
            let kind = match cause.kind() {
                std::io::ErrorKind::NotFound => ErrorKind::NotFound,
                _ => ErrorKind::Unavailable,
            };
            Self::new(kind, format!("cannot {action} {}: {cause}", path.display()))
        }
    }

    pub fn blaming(self, location: ErrorLocation) -> Self {
        Self { location: Some(location), ..self }
    }

    pub fn about(self, name: &str) -> Self {
        self.blaming(ErrorLocation::Named(vec![name.into()]))
    }

    /// Says where the error happened.
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::internal(error.to_string())
    }
}

/// "; did you mean x?" when one of `known` is a near miss for `name`, and otherwise nothing.
pub fn suggestion<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    known
        .into_iter()
        .map(|other| (strsim::damerau_levenshtein(name, other.as_ref()), other))
        .filter(|(distance, _)| *distance <= name.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, nearest)| format!("; did you mean {}?", nearest.as_ref()))
        .unwrap_or_default()
}
