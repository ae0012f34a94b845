//! A database's errors on their way to becoming ours.

use tamis_model::{Error, ErrorKind};

/// Whatever can go wrong inside a back end, so that `?` works on all of it.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    /// The database has refused a statement, or has failed.
    #[error("{1}")]
    Database(ErrorKind, Box<dyn std::error::Error + Send + Sync>),
    /// What was last sent may have been carried out, or not.
    #[error("the connection was lost: {0}")]
    Disconnected(String),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// Rows that the database finds nothing wrong with.
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Known(#[from] Error),
}

impl CatalogError {
    /// The error for the caller, which names the catalog if that is where it arose.
    pub fn in_catalog(self, name: &str) -> Error {
        let context = format!("catalog {name}");
        match self {
            Self::Known(error) => error,
            Self::Damaged(what) => {
                Error::new(ErrorKind::Corrupt, format!("{context} is damaged: {what}"))
                    .with_remedy("restore a backup")
            }
            Self::Json(cause) => Error::wrap(ErrorKind::Corrupt, context, cause),
            Self::Database(kind, cause) => Error::wrap(kind, context, cause),
            Self::Disconnected(_) => {
                Error::new(ErrorKind::Unavailable, format!("{context}: {self}"))
            }
        }
    }
}
