//! What a user's name for a warehouse means.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tamis_model::{Error, ErrorKind, Result};

use super::postgres::{self, Schema};
use super::relational::backend::Backend;
use super::sqlite::{self, SqliteBackend};
use crate::file_store::FileStore;

/// Where a catalog is, or is to be.
pub enum Place {
    Directory(PathBuf),
    Postgres(Schema),
}

impl Place {
    pub fn parse(warehouse: &Path) -> Result<Self> {
        let text = warehouse.to_string_lossy();
        if postgres::is_url(&text) {
            return Schema::new(&text).map(Self::Postgres);
        }
        match text.split_once("://") {
            // The rest may hold a password.
            Some((scheme, _)) if !scheme.contains('/') => Err(Error::invalid(format!("a warehouse is a directory or a postgresql:// URL, and not a {scheme}:// one"))
                .with_remedy("to keep its files in a store, run `tamis init postgresql://host/database --data s3://bucket/prefix`")),
            _ => Ok(Self::Directory(warehouse.into())),
        }
    }

    /// It is the same from any working directory, and holds no password.
    pub fn name(&self) -> Result<String> {
        Ok(match self {
            Self::Directory(path) => PathBuf::from_iter(
                std::path::absolute(path).map_err(Error::io("find", path))?.components(),
            )
            .display()
            .to_string(),
            Self::Postgres(schema) => schema.name().into(),
        })
    }

    /// `None` if it has no catalog.
    pub fn find(&self, store: &Arc<dyn FileStore>) -> Result<Option<Arc<dyn Backend>>> {
        Ok(match self {
            Self::Directory(path) => sqlite::catalog_path(path)
                .exists()
                .then(|| Arc::new(SqliteBackend::new(path, Arc::clone(store))) as _),
            Self::Postgres(schema) => schema
                .open(store)
                .map_err(|error| error.in_catalog(schema.name()))?
                .map(|backend| Arc::new(backend) as _),
        })
    }

    /// A directory need not have a catalog yet.
    pub fn open(&self, store: &Arc<dyn FileStore>) -> Result<Arc<dyn Backend>> {
        match self {
            Self::Directory(path) => Ok(Arc::new(SqliteBackend::new(path, Arc::clone(store)))),
            Self::Postgres(schema) => self.find(store)?.ok_or_else(|| {
                let name = schema.name();
                Error::new(ErrorKind::NotFound, format!("there is no warehouse at {name}"))
                    .with_remedy(format!(
                        "make one with `tamis init '{name}' --data s3://bucket/prefix`"
                    ))
            }),
        }
    }
}
