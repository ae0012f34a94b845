//! Positioned reads that are counted. Nothing is mapped, so the count is every byte touched.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tamis_model::{Error, ErrorKind, Result};

use crate::ReadCounts;

#[derive(Clone, Debug)]
pub struct Location {
    pub path: PathBuf,
    /// The path by which the user knows the file, for messages.
    pub shown: PathBuf,
    /// The size that it had when the statement was planned.
    pub bytes: u64,
    /// When it was written, for a file that somebody else may write again.
    pub modified: Option<i64>,
}

fn modified(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}

impl Location {
    /// Another writer's file, as it is now.
    pub fn of(path: PathBuf) -> Result<Self> {
        let file = path.metadata().map_err(Error::io("open", &path))?;
        if !file.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        Ok(Self { bytes: file.len(), modified: Some(modified(&file)), shown: path.clone(), path })
    }

    pub fn is_unchanged(&self) -> bool {
        self.path.metadata().is_ok_and(|now| self.matches(&now))
    }

    fn matches(&self, now: &Metadata) -> bool {
        now.len() == self.bytes && self.modified.is_none_or(|then| then == modified(now))
    }

    pub(crate) fn damaged(&self, cause: impl Display) -> Error {
        let shown = self.shown.display();
        Error::new(ErrorKind::Corrupt, format!("cannot read {shown}: {cause}"))
    }
}

/// Another crate's errors, and ours, before a file's name is put on them.
pub(crate) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Runs a step of reading, and names the file in whatever goes wrong. The Parquet and ORC crates
/// panic on some damaged input, so that is caught too.
pub(crate) fn naming<T>(location: &Location, step: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(fault)) => Err(match fault.downcast::<Error>() {
            Ok(known) => known.within(location.shown.display()),
            Err(cause) => location.damaged(cause),
        }),
        Err(_) => Err(location.damaged("it is damaged, or is in another format")),
    }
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
        let now = file.metadata().map_err(&failed)?;
        if !location.matches(&now) {
            let (found, expected) = (now.len(), location.bytes);
            if location.modified.is_some() {
                return Err(location.damaged("it changed while the statement ran; run it again"));
            }
            return Err(location.damaged(format_args!(
                "it has {found} bytes where {expected} were expected, so it was changed or cut \
                 short; restore it or write it again"
            )));
        }
        Ok(Self { file, location: location.clone(), counts: Arc::clone(counts) })
    }

    /// The bytes of `range`, in order.
    pub fn stream(self: &Arc<Self>, range: Range<u64>) -> Stream {
        Stream { file: Arc::clone(self), range }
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

pub(crate) struct Stream {
    file: Arc<CountedFile>,
    range: Range<u64>,
}

impl Stream {
    pub fn position(&self) -> u64 {
        self.range.start
    }
}

impl std::io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = (buffer.len() as u64).min(self.range.end - self.range.start);
        self.file.file.read_exact_at(&mut buffer[..count as usize], self.range.start)?;
        self.file.counts.bytes.fetch_add(count, Relaxed);
        self.range.start += count;
        Ok(count as usize)
    }
}
