//! The places that a worker, or a server's client, may read and write.

use std::path::{Component, PathBuf};
use tamis_model::Result;

use tamis_model::{Error, ErrorKind, Uri};

/// The directories that SQL may reach. By default, it may reach any.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roots {
    allowed: Option<Vec<Uri>>,
    /// For the paths that a user writes.
    granted: Option<GrantedPaths>,
    /// Directories, with their links followed, in which nothing may be reached.
    barred: Vec<Uri>,
}

/// Where one user has one privilege on files.
#[derive(Clone, Debug)]
pub(crate) struct GrantedPaths {
    pub locations: Vec<Uri>,
    /// No grant reaches into it.
    pub warehouse: Uri,
    /// What to say of any other path.
    pub refusal: Error,
}

/// With the links followed in as much of it as exists. `None` if the rest could climb out.
pub(crate) fn without_links(uri: &Uri) -> Option<Uri> {
    let Some(path) = uri.as_local() else {
        return Some(uri.clone());
    };
    let path = std::path::absolute(path).ok()?;
    let (existing, rest) = path.ancestors().find_map(|ancestor| {
        Some((ancestor.canonicalize().ok()?, path.strip_prefix(ancestor).ok()?))
    })?;
    rest.components().all(|step| step != Component::ParentDir).then(|| existing.join(rest).into())
}

impl Roots {
    /// Each is a directory that exists, or a prefix in a remote store. A warehouse need not exist yet.
    pub fn new(given: &[PathBuf], warehouse: Option<&Uri>) -> Result<Self> {
        let resolve = |root: &PathBuf| match Uri::parse_remote(&root.to_string_lossy())? {
            Some(remote) => Ok(remote),
            None => Ok(root.canonicalize().map_err(Error::io("use the root", root))?.into()),
        };
        let warehouse = warehouse.and_then(without_links);
        let allowed = given.iter().map(resolve).chain(warehouse.map(Ok)).collect::<Result<_>>()?;
        Ok(Self { allowed: Some(allowed), ..Self::default() })
    }

    /// The part of them that a user may reach.
    pub fn within(&self, granted: GrantedPaths) -> Self {
        Self { granted: Some(granted), ..self.clone() }
    }

    /// The part of them that is outside these places of the warehouse's. Whoever writes to an attached catalog can point its
    /// tables anywhere.
    pub fn without(&self, places: &[Uri]) -> Self {
        Self { barred: places.iter().filter_map(without_links).collect(), ..self.clone() }
    }

    pub fn is_limited(&self) -> bool {
        self.allowed.is_some() || self.granted.is_some() || !self.barred.is_empty()
    }

    /// Refuses a file or a pattern that is outside them, whether or not anything is there.
    pub fn admit(&self, uri: &Uri) -> Result<()> {
        if !self.is_limited() {
            return Ok(());
        }
        let real = without_links(uri);
        let is_in = |roots: &[Uri]| {
            real.as_ref().is_some_and(|real| roots.iter().any(|root| real.starts_with(root)))
        };
        if let Some(GrantedPaths { locations, warehouse, refusal }) = &self.granted
            && (!is_in(locations)
                || without_links(warehouse).is_none_or(|warehouse| is_in(&[warehouse])))
        {
            return Err(refusal.clone().within(uri));
        } else if !self.barred.is_empty() && (real.is_none() || is_in(&self.barred)) {
            return Err(Error::new(
                ErrorKind::Forbidden,
                format!(
                    "{uri} belongs to the warehouse, which only an administrator may read through an attached catalog"
                ),
            ));
        } else if self.allowed.as_deref().is_none_or(is_in) {
            return Ok(());
        }
        let message = format!("{uri} is outside the roots; only a --root at start can allow it");
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    /// Reads a path or a pattern as SQL has it, and admits it.
    pub fn parse(&self, written: &str) -> Result<Uri> {
        let uri = Uri::parse(written)?;
        self.admit(&uri).map(|()| uri)
    }
}
