//! Finds other writers' files, and notices when they change.

use std::collections::HashMap;

use tamis_model::{Error, ErrorKind, Result, Uri};

use crate::file_meta::FileMeta;
use crate::store::{self, Listing};

/// What a directory holds, in order of name and without hidden names. A missing one is empty.
pub fn list(directory: &Uri) -> Result<Listing> {
    store::of(directory).list(directory).map(Listing::sorted)
}

/// Whether there is a directory at `uri`.
pub fn is_directory(uri: &Uri) -> Result<bool> {
    store::of(uri).is_directory(uri)
}

/// The files and directories that a path or a pattern names. It is an error if there are none.
pub fn expand_glob(pattern: &Uri) -> Result<Listing> {
    let found = store::of(pattern).glob(pattern)?;
    if found.files.is_empty() && found.directories.is_empty() {
        let help =
            pattern.as_local().map_or("", |_| "; a relative path starts at the current directory");
        return Err(Error::new(ErrorKind::NotFound, format!("no file matches '{pattern}'{help}")));
    }
    Ok(found)
}

/// Tells whether files are still as they were found. In a remote store, one listing answers for all
/// the files of a directory, so it pays to ask about those together.
#[derive(Default)]
pub struct ChangeDetector {
    listed_directory: Option<Uri>,
    /// The size and the time of each file in it.
    listed_files: HashMap<Uri, (u64, Option<i64>)>,
}

impl ChangeDetector {
    pub fn is_unchanged(&mut self, file: &FileMeta) -> Result<bool> {
        let store = store::of(&file.uri);
        let version = |file: &FileMeta| (file.bytes, file.modified);
        let Some(directory) = file.uri.parent().filter(|_| store.is_remote()) else {
            return Ok(store.head(&file.uri).is_ok_and(|now| version(&now) == version(file)));
        };
        if self.listed_directory.as_ref() != Some(&directory) {
            let files = store.list(&directory)?.files;
            self.listed_files =
                files.iter().map(|file| (file.uri.clone(), version(file))).collect();
            self.listed_directory = Some(directory);
        }
        Ok(self.listed_files.get(&file.uri) == Some(&version(file)))
    }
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
