//! Where a file or a directory is.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The kind of store that a [`Uri`] points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scheme {
    /// This machine's file system.
    File,
    S3,
    /// Alibaba's object store, which speaks S3's protocol.
    Oss,
    Hdfs,
    /// Hadoop's table of mounts, over several name services of HDFS.
    ViewFs,
}

/// How the URLs of remote stores begin. The first spelling of each is the one that is shown and stored.
const PREFIXES: [(&str, Scheme); 6] = [
    ("s3://", Scheme::S3),
    ("s3a://", Scheme::S3),
    ("s3n://", Scheme::S3),
    ("oss://", Scheme::Oss),
    ("hdfs://", Scheme::Hdfs),
    ("viewfs://", Scheme::ViewFs),
];

impl Scheme {
    /// Whether it is a file system of Hadoop's, which has directories and can rename a file.
    pub fn is_hadoop(self) -> bool {
        matches!(self, Self::Hdfs | Self::ViewFs)
    }

    /// Such as `s3://`. It is empty for this machine.
    pub fn prefix(self) -> &'static str {
        PREFIXES.iter().find(|(_, scheme)| *scheme == self).map_or("", |(prefix, _)| prefix)
    }

    /// The scheme of a URL in a remote store, and what follows its prefix.
    fn split(text: &str) -> Option<(Self, &str)> {
        // Hadoop writes `hdfs:/path` for the default file system.
        let default =
            || Some((Self::Hdfs, text.strip_prefix("hdfs:").filter(|rest| rest.starts_with('/'))?));
        PREFIXES
            .iter()
            .find_map(|(prefix, scheme)| Some((*scheme, text.strip_prefix(prefix)?)))
            .or_else(default)
    }
}

/// A path on this machine, or a URL such as `s3://bucket/key` or `hdfs://name-node:8020/path`.
///
/// It is shown and stored in just that way. In the catalog, a relative path starts at the warehouse.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uri {
    scheme: Scheme,
    /// In a remote store, the bucket or the name node, and then the key. For Hadoop's default file system, it starts with `/`.
    path: PathBuf,
}

impl Uri {
    /// Reads what a user wrote: a path, a `file:` URL or a URL in a remote store.
    pub fn parse(written: &str) -> Result<Self> {
        match Self::parse_remote(written)? {
            Some(remote) => Ok(remote),
            None => Self::parse_local(written).map(Self::from),
        }
    }

    /// As [`Self::parse`], for a place that must be on this machine.
    pub fn parse_local(written: &str) -> Result<&Path> {
        let path =
            written.strip_prefix("file://").or(written.strip_prefix("file:")).unwrap_or(written);
        if path.is_empty() {
            Err(Error::invalid("the path is empty"))
        } else if path.contains("://") || (path != written && !path.starts_with('/')) {
            // Another kind of URL may hold a password.
            let written = written
                .split_once("://")
                .filter(|(_, rest)| rest.contains(['@', '?']))
                .map_or(written.into(), |(scheme, _)| format!("{scheme}://..."));
            Err(Error::unsupported(format!(
                "'{written}' is not on this machine; Tamis also reads s3://, oss://, hdfs:// and viewfs:// paths, and keeps tables \
                 there, but other files must be copied or mounted here"
            )))
        } else {
            Ok(Path::new(path))
        }
    }

    /// `None` unless `written` names a remote store. Hadoop's `s3a:` and `s3n:` mean `s3:`.
    pub fn parse_remote(written: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) = Scheme::split(written) else {
            return Ok(None);
        };
        let authority = rest.split('/').next().unwrap_or_default();
        let has_user = authority.contains('@')
            || (!scheme.is_hadoop() && authority.contains(':') && rest.contains('@'));
        if has_user {
            return Err(Error::invalid(match scheme {
                Scheme::S3 => {
                    "an S3 path cannot hold keys; put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                }
                Scheme::Oss => {
                    "an OSS path cannot hold keys; put them in OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET"
                }
                _ => "a path on HDFS cannot name a user; put that in HADOOP_USER_NAME",
            }));
        }
        let marks = if scheme.is_hadoop() { "._-:" } else { "._-" };
        let is_name = authority.starts_with(char::is_alphanumeric)
            && authority.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        // As on a disk and in Hadoop, `//` is one slash.
        let path = PathBuf::from_iter(rest.split('/').filter(|name| !name.is_empty()));
        let is_of_default =
            scheme.is_hadoop() && authority.is_empty() && !path.as_os_str().is_empty();
        if is_name || is_of_default {
            return Ok(Some(Self::new(
                scheme,
                if is_name { path } else { Path::new("/").join(path) },
            )));
        }
        let lacking = if scheme.is_hadoop() { "name node or path" } else { "bucket's name" };
        Err(Error::invalid(format!("'{written}' has no {lacking} after {}", scheme.prefix())))
    }

    /// Undoes `to_string`.
    pub fn from_stored(text: &str) -> Self {
        let (scheme, path) = Scheme::split(text).unwrap_or((Scheme::File, text));
        Self::new(scheme, path)
    }

    pub fn new(scheme: Scheme, path: impl Into<PathBuf>) -> Self {
        Self { scheme, path: path.into() }
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// All that follows the scheme.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its path, if it is on this machine.
    pub fn as_local(&self) -> Option<&Path> {
        (self.scheme == Scheme::File).then_some(&self.path)
    }

    /// Its last part. Empty if it has none, or if that is not UTF-8.
    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn parent(&self) -> Option<Self> {
        self.path.parent().map(|parent| Self::new(self.scheme, parent))
    }

    /// What lies at `relative` below it. An empty `relative` is the directory itself.
    pub fn join(&self, relative: &str) -> Self {
        if relative.is_empty() {
            self.clone()
        } else {
            Self::new(self.scheme, self.path.join(relative))
        }
    }

    /// Whether it is `directory`, or lies below it.
    pub fn starts_with(&self, directory: &Self) -> bool {
        self.scheme == directory.scheme && self.path.starts_with(&directory.path)
    }

    /// With a relative path taken to start at `base`.
    pub fn resolve(&self, base: &Self) -> Self {
        self.as_local()
            .filter(|path| path.is_relative())
            .map_or_else(|| self.clone(), |path| Self::new(base.scheme, base.path.join(path)))
    }

    /// With a relative path taken to start at the current directory.
    pub fn absolute(&self) -> Result<Self> {
        match self.as_local() {
            Some(path) => Ok(std::path::absolute(path).map_err(self.io_error("find"))?.into()),
            None => Ok(self.clone()),
        }
    }

    /// For `map_err`, as [`Error::io`].
    pub fn io_error<'a>(&'a self, action: &'a str) -> impl Fn(std::io::Error) -> Error + 'a {
        move |cause| Error::from_io(format_args!("cannot {action} {self}"), cause)
    }
}

impl From<PathBuf> for Uri {
    fn from(path: PathBuf) -> Self {
        Self::new(Scheme::File, path)
    }
}

impl From<&Path> for Uri {
    fn from(path: &Path) -> Self {
        Self::new(Scheme::File, path)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.scheme.prefix(), self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_one_stored_form() {
        for (written, stored) in [
            ("data/t", "data/t"),
            ("file:///data/t", "/data/t"),
            ("file:/data/t", "/data/t"),
            ("s3a://books/t/", "s3://books/t"),
            ("s3n://books", "s3://books"),
            ("hdfs://name:8020/t/", "hdfs://name:8020/t"),
            ("hdfs:/t", "hdfs:///t"),
            ("oss://books/t", "oss://books/t"),
        ] {
            let uri = Uri::parse(written).unwrap();
            assert_eq!(uri.to_string(), stored);
            assert_eq!(Uri::from_stored(stored), uri);
        }
        for refused in [
            "",
            "gs://books/t",
            "hdfs://ana@name/t",
            "hdfs://",
            "file:t",
            "s3://",
            "s3://key:secret@books/t",
        ] {
            assert!(Uri::parse(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn a_directory_holds_only_what_is_below_it_in_its_own_store() {
        let directory = Uri::from_stored("s3://books/t");
        assert!(directory.join("ds=1/file").starts_with(&directory));
        assert!(!Uri::from_stored("s3://books/t2/file").starts_with(&directory));
        assert!(!Uri::from_stored("books/t/file").starts_with(&directory));
    }

    #[test]
    fn only_a_relative_local_path_starts_at_the_base() {
        let resolved =
            |text| Uri::from_stored(text).resolve(&Uri::from_stored("/warehouse")).to_string();
        assert_eq!(resolved("_store/1"), "/warehouse/_store/1");
        assert_eq!(resolved("/other/1"), "/other/1");
        assert_eq!(resolved("s3://books/1"), "s3://books/1");
    }
}
