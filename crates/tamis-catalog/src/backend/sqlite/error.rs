//! SQLite's errors on their way to becoming ours.

use std::path::{Path, PathBuf};

use rusqlite::ErrorCode;
use tamis_model::{Error, ErrorKind};

use crate::warehouse_files::STORE;

/// Whatever can go wrong inside this back end, so that `?` works on all of it.
#[derive(Debug, thiserror::Error)]
pub(super) enum CatalogError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// Rows that SQLite finds nothing wrong with.
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Known(#[from] Error),
}

impl CatalogError {
    /// The error for the caller, which names the catalog's file if that is where it arose.
    pub fn in_warehouse(self, warehouse: &Path) -> Error {
        let context = format!("catalog {}", catalog_path(warehouse).display());
        match self {
            Self::Known(error) => error,
            Self::Damaged(what) => {
                Error::new(ErrorKind::Corrupt, format!("{context} is damaged: {what}"))
                    .with_remedy("restore a backup")
            }
            Self::Json(cause) => Error::wrap(ErrorKind::Corrupt, context, cause),
            Self::Sqlite(cause) => {
                let kind = match cause.sqlite_error_code() {
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                        ErrorKind::Corrupt
                    }
                    _ => ErrorKind::Unavailable,
                };
                Error::wrap(kind, context, cause)
            }
        }
    }
}

pub(super) fn catalog_path(warehouse: &Path) -> PathBuf {
    warehouse.join(STORE).join("catalog.sqlite")
}
