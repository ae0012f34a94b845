//! The places that a worker, or a server's client, may read and write.

use std::path::{Component, Path, PathBuf};

use tamis_model::{Error, ErrorKind, is_on_s3};

use crate::error::{EngineError, Result};

/// By default, anywhere.
#[derive(Debug, Default)]
pub(crate) struct Roots(Option<Vec<PathBuf>>);

/// With the links followed in as much of it as exists. `None` if the rest could climb out.
fn real(path: &Path) -> Option<PathBuf> {
    if is_on_s3(path) {
        return Some(path.into());
    }
    let path = std::path::absolute(path).ok()?;
    let (start, rest) = (path.ancestors()).find_map(|ancestor| {
        Some((ancestor.canonicalize().ok()?, path.strip_prefix(ancestor).ok()?))
    })?;
    rest.components().all(|step| step != Component::ParentDir).then(|| start.join(rest))
}

impl Roots {
    /// Each is a directory that exists, or a prefix on S3. A warehouse need not exist yet.
    pub fn new(given: &[PathBuf], warehouse: Option<&Path>) -> Result<Self> {
        let resolve = |root: &PathBuf| match tamis_storage::s3::url(&root.to_string_lossy())? {
            Some(url) => Ok(url.into()),
            None => Ok(root.canonicalize().map_err(Error::io("use the root", root))?),
        };
        let all = given.iter().map(resolve).chain(warehouse.and_then(real).map(Ok));
        Ok(Self(Some(all.collect::<Result<_>>()?)))
    }

    /// The answer is the same whether or not anything is there.
    pub fn admit(&self, path: &Path) -> Result<()> {
        let Some(roots) = &self.0 else {
            return Ok(());
        };
        if real(path).is_some_and(|real| roots.iter().any(|root| real.starts_with(root))) {
            return Ok(());
        }
        let message =
            format!("{} is outside the roots; only a --root at start can allow it", path.display());
        Err(EngineError::new(ErrorKind::Forbidden, message))
    }

    /// For a path or a pattern as SQL has it.
    pub fn admit_written(&self, written: &str) -> Result<()> {
        match self.0 {
            Some(_) => self.admit(Path::new(&tamis_storage::directory::readable_path(written)?)),
            None => Ok(()),
        }
    }
}
