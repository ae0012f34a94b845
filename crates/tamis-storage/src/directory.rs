//! Finds other writers' files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tamis_model::{Error, ErrorKind, Result};

use crate::Location;

/// What a directory holds, in order of name.
#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<Location>,
    pub directories: Vec<PathBuf>,
}

/// As in Hive, a name that starts with `_` or `.` is not data.
pub fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

/// The path on this machine that is written plainly, or as a `file:` URL.
pub fn local_path(written: &str) -> Result<&str> {
    let path = written.strip_prefix("file://").or(written.strip_prefix("file:")).unwrap_or(written);
    if path.is_empty() {
        Err(Error::invalid("the path is empty"))
    } else if path.contains("://") || (path != written && !path.starts_with('/')) {
        Err(Error::unsupported(format!(
            "'{written}': only files on this machine can be read; copy or mount them here"
        )))
    } else {
        Ok(path)
    }
}

/// Hidden names are skipped. A missing directory is empty.
pub fn list(directory: &Path) -> Result<Listing> {
    let failed = Error::io("list", directory);
    let entries = match directory.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Listing::default()),
        entries => entries.map_err(&failed)?,
    };
    let mut entries = entries.collect::<Result<Vec<_>, _>>().map_err(&failed)?;
    entries.retain(|entry| !is_hidden(&entry.file_name()));
    entries.sort_by_cached_key(|entry| entry.file_name());
    let mut listing = Listing::default();
    for path in entries.into_iter().map(|entry| entry.path()) {
        if path.to_str().is_none() {
            return Err(Error::invalid(format!("the name of {path:?} is not UTF-8; rename it")));
        } else if path.is_dir() {
            listing.directories.push(path);
        } else {
            listing.files.push(Location::of(path)?);
        }
    }
    Ok(listing)
}

/// The paths that a path or glob pattern names, in order. It is an error if there are none.
pub fn expand_glob(pattern: &str) -> Result<Vec<PathBuf>> {
    if Path::new(pattern).exists() {
        return Ok(vec![pattern.into()]);
    }
    let found = glob::glob(pattern).map_err(|e| Error::invalid(format!("'{pattern}': {e}")))?;
    let unreadable = |error: glob::GlobError| Error::new(ErrorKind::Unavailable, error.to_string());
    let paths: Vec<_> = found.collect::<Result<_, _>>().map_err(unreadable)?;
    if paths.is_empty() {
        let message =
            format!("no file matches '{pattern}'; a relative path starts at the current directory");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(paths)
}

/// The bucket that a file's name claims: 3 for Hive's `000003_0_copy_1` and `bucket_00003`, and for
/// Spark's `part-00000-1a2b_00003.c000.parquet`.
pub fn named_bucket(name: &str) -> Option<u32> {
    let stem = name.split('.').next()?;
    let digits = match stem.starts_with("part-") || stem.starts_with("bucket_") {
        true => stem.rsplit_once('_')?.1,
        false => stem.split_once('_').filter(|(_, rest)| rest.starts_with(char::is_numeric))?.0,
    };
    digits.parse().ok().filter(|_| digits.len() <= 6)
}
