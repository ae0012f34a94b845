//! Where bytes are kept. Every data file, index run and export goes through a [`Store`].
//!
//! To add a store, give [`Scheme`] a variant and [`Uri`] its spelling, implement [`Store`] and
//! [`RangeReader`], and name the implementation in [`of`].

mod local;
mod remote;

use std::fmt::Debug;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tamis_model::{Error, ErrorKind, Result, Scheme, Uri};

use crate::file_meta::FileMeta;
use crate::metrics::ReadMetrics;

pub use self::local::create_on_disk;
pub use self::remote::{CANCELLED_BY, PendingUpload, block_on_requests};

/// A place that holds files: a disk, HDFS or an object store. Every call blocks.
pub trait Store: Send + Sync {
    /// Whether each request crosses a network, so that few large ones, side by side, are quickest.
    fn is_remote(&self) -> bool;

    /// A file, as it is now.
    fn head(&self, file: &Uri) -> Result<FileMeta>;

    /// What a directory holds, in any order and without [hidden](is_hidden) names. A missing
    /// directory is empty.
    fn list(&self, directory: &Uri) -> Result<Listing>;

    /// The files and directories in one, hidden ones too.
    fn list_names(&self, directory: &Uri) -> Result<Vec<Uri>>;

    /// Every file at any depth, hidden ones too, with its size.
    fn list_below(&self, directory: &Uri) -> Result<Vec<(Uri, u64)>>;

    /// In an object store, a directory exists while it holds something.
    fn is_directory(&self, uri: &Uri) -> Result<bool>;

    /// The files and directories that a path or a pattern names.
    fn glob(&self, pattern: &Uri) -> Result<Listing>;

    /// Opens a file for reading. This or a later read fails if it is no longer as `file` has it.
    fn open(&self, file: &FileMeta) -> Result<Box<dyn RangeReader>>;

    /// Has the next reads of a file go to the store itself, and not to any cache of it.
    fn forget_cached(&self, _: &FileMeta) {}

    /// Makes a new file. On a disk its directory must exist.
    fn create(&self, file: &Uri, access: Access) -> Result<Box<dyn NewFile>>;

    /// Writes a copy of a file from any store, in place of any of that name. It appears whole, or not at all.
    fn receive(&self, from: &FileMeta, to: &Uri) -> Result<()>;

    /// As [`Self::receive`], for a small file of metadata. On a disk its directory is not synced.
    fn write_whole(&self, file: &Uri, bytes: &[u8]) -> Result<()>;

    /// Ends the unfinished uploads below a directory whose files `is_abandoned` chooses.
    fn abort_uploads(&self, _directory: &Uri, _is_abandoned: &dyn Fn(&Uri) -> bool) -> Result<()> {
        Ok(())
    }

    /// Gives a file another name in this store, whose directory is made if need be. See [`can_rename`].
    fn rename(&self, from: &Uri, _to: &Uri) -> Result<()> {
        Err(Error::internal(format!("{from} is not renamed through its store")))
    }

    /// Copies a file to another name in an object store, which cannot rename.
    fn copy(&self, from: &Uri, _to: &Uri) -> Result<()> {
        Err(Error::internal(format!("{from} is to be renamed, and not copied")))
    }

    /// A file that is already gone counts as removed.
    fn remove(&self, files: &[Uri]) -> Result<()>;
}

/// A file that is being written, from its start to its end.
pub trait NewFile: Write + Send {
    /// Syncs it, or starts the last of its upload.
    fn finish(&mut self) -> io::Result<PendingUpload>;
}

/// An open file in a [`Store`].
pub trait RangeReader: Debug + Send + Sync {
    /// Fills `buffer` with the bytes from `offset` on, and counts what that took.
    fn read_at(&self, buffer: &mut [u8], offset: u64, metrics: &ReadMetrics) -> Result<()>;

    /// Whether reads wait long enough for [`Self::prefetch`] to pay.
    fn is_slow(&self) -> bool;

    /// Says that these bytes will soon be read, so that many can be fetched side by side.
    fn prefetch(&self, range: Range<u64>);

    /// Says that much of about so many of its last bytes will be read, in several steps.
    fn expect_tail(&self, _bytes: u64) {}

    /// Frees whatever was prefetched, but for the tail.
    fn drop_prefetched(&self) {}
}

/// What may be done to a new file once its writer has closed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is the warehouse's, and never changes.
    ReadOnly,
    /// It is the user's.
    Writable,
}

/// What a directory holds, or what a pattern names.
#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<FileMeta>,
    pub directories: Vec<Uri>,
}

impl Listing {
    /// In order of name.
    pub fn sorted(mut self) -> Self {
        self.files.sort_by(|a, b| a.uri.cmp(&b.uri));
        self.directories.sort();
        self
    }
}

/// The store that `uri` points into.
pub fn of(uri: &Uri) -> &'static dyn Store {
    match uri.scheme() {
        Scheme::File => &local::LocalStore,
        Scheme::S3 | Scheme::Oss | Scheme::Hdfs | Scheme::ViewFs => &remote::RemoteStore,
    }
}

/// Whether a file there can be given another name, and stay the same file.
pub fn can_rename(uri: &Uri) -> bool {
    uri.as_local().is_some() || uri.scheme().is_hadoop()
}

/// All of a file of metadata.
pub fn read_whole(file: &FileMeta) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 1 << 30;
    if file.bytes > MAX_BYTES {
        return Err(Error::unsupported(format!(
            "{} is over 1 GiB, which is too large for a file of metadata",
            file.shown
        )));
    }
    let mut bytes = Vec::new();
    copy_out(file, &mut bytes, file.shown.io_error("read")).map(|()| bytes)
}

/// [`Store::receive`] for each file, several at once.
pub fn copy_all(files: &[(FileMeta, Uri)]) -> Result<()> {
    const COPIES_AT_ONCE: usize = 6;
    let queue = Mutex::new(files.iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let copy = || {
        let copied = std::iter::from_fn(|| next().next())
            .try_for_each(|(from, to)| of(to).receive(from, to));
        // The other threads stop too.
        copied.inspect_err(|_| *next() = [].iter())
    };
    std::thread::scope(|scope| {
        let others =
            Vec::from_iter((1..files.len().min(COPIES_AT_ONCE)).map(|_| scope.spawn(copy)));
        others.into_iter().fold(copy(), |first, other| {
            first.and(other.join().unwrap_or_else(|_| Err(Error::internal("a copy has panicked"))))
        })
    })
}

/// [`Store::remove`], wherever each file is.
pub fn remove(files: &[Uri]) -> Result<()> {
    let mut batches = files.chunk_by(|a, b| a.scheme() == b.scheme());
    batches.try_for_each(|batch| of(&batch[0]).remove(batch))
}

/// Writes out a file's bytes, wherever it is. `failed` words an error in writing them.
pub fn copy_out(
    file: &FileMeta,
    to: &mut dyn Write,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    const CHUNK_BYTES: u64 = 8 << 20;
    let reader = of(&file.uri).open(file)?;
    for start in (0..file.bytes).step_by(CHUNK_BYTES as usize) {
        let mut chunk = vec![0; CHUNK_BYTES.min(file.bytes - start) as usize];
        reader.read_at(&mut chunk, start, &ReadMetrics::default())?;
        reader.drop_prefetched();
        to.write_all(&chunk).map_err(&failed)?;
    }
    Ok(())
}

/// As in Hive, a name that starts with `_` or `.` is not data. Nor is a file that `hdfs dfs -put` is still writing.
pub fn is_hidden(uri: &Uri) -> bool {
    let name = uri.path().file_name().unwrap_or_default();
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
        || name.as_encoded_bytes().ends_with(b"._COPYING_")
}

fn parse_pattern(pattern: &Uri) -> Result<glob::Pattern> {
    glob::Pattern::new(&pattern.path().to_string_lossy())
        .map_err(|cause| Error::wrap(ErrorKind::Invalid, format_args!("'{pattern}'"), cause))
}
