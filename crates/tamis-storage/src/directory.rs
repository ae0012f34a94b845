//! Finds other writers' files.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tamis_model::{Error, ErrorKind, Result, is_on_s3};

use crate::{FileMeta, s3};

/// What a directory holds, in order of name.
#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<FileMeta>,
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
            "'{written}' is not on this machine; Tamis also reads s3:// paths, and keeps tables \
             there, but other files must be copied or mounted here"
        )))
    } else {
        Ok(path)
    }
}

/// As [`local_path`], or else a URL on S3.
pub fn readable_path(written: &str) -> Result<String> {
    s3::url(written)?.map_or_else(|| local_path(written).map(String::from), Ok)
}

/// On S3, a directory is there while it holds something.
pub fn is_directory(path: &Path) -> Result<bool> {
    if is_on_s3(path) {
        s3::list(path).map(|(files, directories)| files.len() + directories.len() > 0)
    } else {
        Ok(path.is_dir())
    }
}

/// Hidden names are skipped. A missing directory is empty.
pub fn list(directory: &Path) -> Result<Listing> {
    if is_on_s3(directory) {
        let (mut files, mut directories) = s3::list(directory)?;
        files.retain(|file| !file.path.file_name().is_some_and(is_hidden));
        directories.retain(|path| !path.file_name().is_some_and(is_hidden));
        files.sort_by(|a, b| a.path.cmp(&b.path));
        directories.sort();
        return Ok(Listing { files, directories });
    }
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
            listing.files.push(FileMeta::of(path)?);
        }
    }
    Ok(listing)
}

/// The files and directories that a path or glob pattern names. It is an error if there are none.
pub fn expand_glob(written: &str) -> Result<Listing> {
    let pattern = readable_path(written)?;
    let mut found = Listing::default();
    let wrong = |cause| Error::invalid(format!("'{pattern}': {cause}"));
    let mut help = "; a relative path starts at the current directory";
    if is_on_s3(&pattern) {
        help = "";
        found = expand_on_s3(&pattern, glob::Pattern::new(&pattern).map_err(wrong)?)?;
    } else {
        let unreadable =
            |error: glob::GlobError| Error::new(ErrorKind::Unavailable, error.to_string());
        let paths = if Path::new(&pattern).exists() {
            vec![PathBuf::from(&pattern)]
        } else {
            glob::glob(&pattern).map_err(wrong)?.collect::<Result<_, _>>().map_err(unreadable)?
        };
        for path in paths {
            if path.is_dir() {
                found.directories.push(path)
            } else {
                found.files.push(FileMeta::of(path)?)
            }
        }
    }
    match found.files.len() + found.directories.len() {
        0 => Err(Error::new(ErrorKind::NotFound, format!("no file matches '{pattern}'{help}"))),
        _ => Ok(found),
    }
}

/// Lists the directories that the pattern may reach, from the last one that it names in full.
fn expand_on_s3(url: &str, pattern: glob::Pattern) -> Result<Listing> {
    let mut found = Listing::default();
    let Some(wild) = url.find(['*', '?', '[']) else {
        match FileMeta::of(url.into()) {
            Ok(file) => found.files.push(file),
            Err(_) if is_directory(Path::new(url))? => found.directories.push(url.into()),
            Err(error) => return Err(error),
        }
        return Ok(found);
    };
    let options =
        glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let matches = |path: &Path| pattern.matches_path_with(path, options);
    let depth = Path::new(url).iter().count();
    let mut pending = vec![PathBuf::from(&url[..url[..wild].rfind('/').unwrap_or(wild)])];
    while let Some(next) = pending.pop() {
        let Listing { files, directories } = list(&next)?;
        found.files.extend(files.into_iter().filter(|file| matches(&file.path)));
        found.directories.extend(directories.iter().filter(|path| matches(path)).cloned());
        let goes_on = |path: &PathBuf| url.contains("**") || path.iter().count() < depth;
        pending.extend(directories.into_iter().rev().filter(goes_on));
    }
    Ok(found)
}

/// The bucket that a file's name claims: 3 for Hive's `000003_0_copy_1` and `bucket_00003`, and for
/// Spark's `part-00000-1a2b_00003.c000.parquet`.
pub fn named_bucket(name: &str) -> Option<u32> {
    let stem = name.split('.').next()?;
    let digits = if stem.starts_with("part-") || stem.starts_with("bucket_") {
        stem.rsplit_once('_')?.1
    } else {
        stem.split_once('_').filter(|(_, rest)| rest.starts_with(char::is_numeric))?.0
    };
    digits.parse().ok().filter(|_| digits.len() <= 6)
}
