//! Positioned reads that are counted. Nothing is mapped, so the count is every byte touched.

use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tamis_model::{Error, ErrorKind, Result};

/// What a scan has read so far. Its threads share one.
#[derive(Debug, Default)]
pub struct ReadCounts {
    pub bytes: AtomicU64,
    pub pages: AtomicU64,
    /// Rows that have been either returned or ruled out.
    pub rows_settled: AtomicU64,
}

impl ReadCounts {
    /// Moves the bytes counted so far to new counts.
    pub fn take(&self) -> Self {
        Self { bytes: self.bytes.swap(0, Relaxed).into(), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Location {
    pub path: PathBuf,
    /// The path by which the user knows the file, for messages.
    pub shown: PathBuf,
    /// The size that it had when the statement was planned.
    pub bytes: u64,
}

impl Location {
    pub(crate) fn damaged(&self, cause: impl Display) -> Error {
        let shown = self.shown.display();
        Error::new(ErrorKind::Corrupt, format!("cannot read {shown}: {cause}"))
    }
}

/// The files that a path or glob pattern names, in order. It is an error if there are none.
pub fn expand_glob(pattern: &str) -> Result<Vec<Location>> {
    let paths: Vec<PathBuf> = if Path::new(pattern).exists() {
        vec![pattern.into()]
    } else {
        let found = glob::glob(pattern).map_err(|e| Error::invalid(format!("'{pattern}': {e}")))?;
        let unreadable =
            |error: glob::GlobError| Error::new(ErrorKind::Unavailable, error.to_string());
        found.collect::<Result<_, _>>().map_err(unreadable)?
    };
    if paths.is_empty() {
        let message =
            format!("no file matches '{pattern}'; a relative path starts at the current directory");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let locate = |path: PathBuf| {
        let file = path.metadata().map_err(Error::io("open", &path))?;
        if !file.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        Ok(Location { bytes: file.len(), shown: path.clone(), path })
    };
    paths.into_iter().map(locate).collect()
}

#[derive(Debug)]
pub(crate) struct CountedFile {
    file: File,
    pub location: Location,
    pub counts: Arc<ReadCounts>,
}

impl CountedFile {
    pub fn open(location: &Location, counts: &Arc<ReadCounts>) -> Result<Self> {
        let failed = Error::io("open", &location.shown);
        let file = File::open(&location.path).map_err(&failed)?;
        let (found, expected) = (file.metadata().map_err(&failed)?.len(), location.bytes);
        if found != expected {
            return Err(location.damaged(format_args!(
                "it has {found} bytes where {expected} were expected, so it was changed or cut \
                 short; restore it or write it again"
            )));
        }
        Ok(Self { file, location: location.clone(), counts: Arc::clone(counts) })
    }

    pub fn read(&self, range: Range<u64>) -> std::io::Result<Bytes> {
        self.read_after(&[], range)
    }

    /// Reads `range`, whose first bytes are `known` already.
    pub fn read_after(&self, known: &[u8], range: Range<u64>) -> std::io::Result<Bytes> {
        // Offsets come from the file itself, and a damaged one must not size an allocation.
        if range.start + known.len() as u64 > range.end || range.end > self.location.bytes {
            return Err(std::io::Error::other(format!("bytes {range:?} are outside the file")));
        }
        let mut buffer = vec![0; (range.end - range.start) as usize];
        let (head, rest) = buffer.split_at_mut(known.len());
        head.copy_from_slice(known);
        self.file.read_exact_at(rest, range.start + known.len() as u64)?;
        self.counts.bytes.fetch_add(rest.len() as u64, Relaxed);
        Ok(buffer.into())
    }
}
