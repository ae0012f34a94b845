//! This machine's file system.
//!
//! Files are read with `pread` and never mapped, so that every byte is counted.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tamis_model::{Error, ErrorKind, Result, Uri};

use super::{
    Access, Listing, NewFile, PendingUpload, RangeReader, Store, copy_out, is_hidden, parse_pattern,
};
use crate::file_meta::FileMeta;
use crate::metrics::ReadMetrics;

/// The store of every plain path.
pub(super) struct LocalStore;

/// In nanoseconds since 1970.
fn modified(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}

/// Makes a new file on this machine, which can be read back.
pub fn create_on_disk(file: &Uri, access: Access) -> Result<File> {
    let mode = if access == Access::ReadOnly { 0o444 } else { 0o666 };
    File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(file.path())
        .map_err(file.io_error("create"))
}

/// Has `write` make a file under a hidden name, and then gives that its own. Its directory is made if need be.
fn replace(file: &Uri, write: impl FnOnce(&Uri) -> Result<File>) -> Result<()> {
    let draft = Uri::from(file.path().with_file_name(format!(".{}.draft", file.file_name())));
    file.path().parent().map_or(Ok(()), fs::create_dir_all).map_err(file.io_error("create"))?;
    let _ = fs::remove_file(draft.path());
    let named = write(&draft).and_then(|written| {
        written
            .sync_all()
            .and_then(|()| fs::rename(draft.path(), file.path()))
            .map_err(file.io_error("write"))
    });
    named.inspect_err(|_| drop(fs::remove_file(draft.path())))
}

impl NewFile for File {
    fn finish(&mut self) -> io::Result<PendingUpload> {
        self.sync_all().map(|()| PendingUpload::default())
    }
}

impl LocalStore {
    fn split_files_and_directories(&self, uris: impl IntoIterator<Item = Uri>) -> Result<Listing> {
        let mut listing = Listing::default();
        for uri in uris {
            if uri.path().is_dir() {
                listing.directories.push(uri);
            } else {
                listing.files.push(self.head(&uri)?);
            }
        }
        Ok(listing)
    }
}

impl Store for LocalStore {
    fn is_remote(&self) -> bool {
        false
    }

    fn head(&self, file: &Uri) -> Result<FileMeta> {
        let found = file.path().metadata().map_err(file.io_error("open"))?;
        if !found.is_file() {
            return Err(Error::invalid(format!("{file} is not a regular file")));
        }
        Ok(FileMeta {
            modified: Some(modified(&found)),
            ..FileMeta::plain(file.clone(), found.len())
        })
    }

    fn list(&self, directory: &Uri) -> Result<Listing> {
        let mut uris = self.list_names(directory)?;
        uris.retain(|uri| !is_hidden(uri));
        if let Some(path) = uris.iter().map(Uri::path).find(|path| path.to_str().is_none()) {
            return Err(Error::invalid(format!("the name of {path:?} is not UTF-8; rename it")));
        }
        self.split_files_and_directories(uris)
    }

    fn list_names(&self, directory: &Uri) -> Result<Vec<Uri>> {
        let entries = match directory.path().read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(directory.io_error("list"))?,
        };
        entries
            .map(|entry| Ok(Uri::from(entry?.path())))
            .collect::<Result<_, _>>()
            .map_err(directory.io_error("list"))
    }

    fn list_below(&self, directory: &Uri) -> Result<Vec<(Uri, u64)>> {
        let mut files = Vec::new();
        for uri in self.list_names(directory)? {
            match uri.path().symlink_metadata() {
                Ok(found) if found.is_dir() => files.append(&mut self.list_below(&uri)?),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                found => files.push((uri.clone(), found.map_err(uri.io_error("open"))?.len())),
            }
        }
        Ok(files)
    }

    fn is_directory(&self, uri: &Uri) -> Result<bool> {
        Ok(uri.path().is_dir())
    }

    fn glob(&self, pattern: &Uri) -> Result<Listing> {
        // A name may hold `*` or `[` itself.
        if pattern.path().exists() {
            return self.split_files_and_directories([pattern.clone()]);
        }
        let matches = glob::glob(parse_pattern(pattern)?.as_str());
        let matches = matches
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, format_args!("'{pattern}'"), cause))?;
        let paths = matches.collect::<Result<Vec<_>, _>>().map_err(|cause| {
            Error::new(ErrorKind::Unavailable, cause.to_string()).with_source(cause)
        })?;
        self.split_files_and_directories(paths.into_iter().map(Uri::from))
    }

    fn open(&self, meta: &FileMeta) -> Result<Box<dyn RangeReader>> {
        let open = |place: &Uri| {
            let file = File::open(place.path()).map_err(meta.shown.io_error("open"))?;
            let now = file.metadata().map_err(meta.shown.io_error("open"))?;
            meta.check_same(now.len(), modified(&now)).map(|()| file)
        };
        let file = meta
            .places()
            .skip(1)
            .fold(open(&meta.uri), |found, place| found.or_else(|_| open(place)))?;
        Ok(Box::new(LocalFile { file, shown: meta.shown.clone(), is_cold: false.into() }))
    }

    fn create(&self, file: &Uri, access: Access) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(create_on_disk(file, access)?))
    }

    fn receive(&self, from: &FileMeta, to: &Uri) -> Result<()> {
        replace(to, |draft| match from.uri.as_local() {
            // Some file systems then share the blocks.
            Some(original) => fs::copy(original, draft.path())
                .and_then(|_| File::open(draft.path()))
                .map_err(to.io_error(&format!("copy {} to", from.shown))),
            None => create_on_disk(draft, Access::Writable).and_then(|mut file| {
                copy_out(from, &mut file, to.io_error("write")).map(|()| file)
            }),
        })
    }

    fn write_whole(&self, file: &Uri, bytes: &[u8]) -> Result<()> {
        replace(file, |draft| {
            create_on_disk(draft, Access::Writable).and_then(|mut created| {
                created.write_all(bytes).map(|()| created).map_err(file.io_error("write"))
            })
        })
    }

    fn remove(&self, files: &[Uri]) -> Result<()> {
        files.iter().try_for_each(|file| match fs::remove_file(file.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(file.io_error("remove")),
        })
    }
}

/// An open file on this machine.
///
/// A lookup's reads are small, and come one after another. From the page cache that is the quickest
/// way, but from a disk each would wait its turn. So once a read has missed the cache, the system
/// is told of those that are to come, and fetches them side by side.
#[derive(Debug)]
struct LocalFile {
    file: File,
    shown: Uri,
    is_cold: AtomicBool,
}

impl LocalFile {
    /// Reads what the page cache has at `offset`, if the system can tell, and gives its length.
    fn read_cached(&self, buffer: &mut [u8], offset: u64) -> usize {
        #[cfg(target_os = "linux")]
        if !self.is_slow() {
            use rustix::io::{Errno, ReadWriteFlags, preadv2};
            let read = preadv2(
                &self.file,
                &mut [io::IoSliceMut::new(buffer)],
                offset,
                ReadWriteFlags::NOWAIT,
            );
            if read.map_or_else(|errno| errno == Errno::AGAIN, |length| length < buffer.len()) {
                self.is_cold.store(true, Relaxed);
            }
            return read.unwrap_or(0);
        }
        0
    }
}

impl RangeReader for LocalFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64, metrics: &ReadMetrics) -> Result<()> {
        let cached = self.read_cached(buffer, offset);
        self.file.read_exact_at(&mut buffer[cached..], offset + cached as u64).map_err(
            |cause| {
                Error::wrap(ErrorKind::Corrupt, format_args!("cannot read {}", self.shown), cause)
            },
        )?;
        metrics.bytes.fetch_add(buffer.len() as u64, Relaxed);
        Ok(())
    }

    fn is_slow(&self) -> bool {
        self.is_cold.load(Relaxed)
    }

    fn prefetch(&self, range: Range<u64>) {
        let length = NonZeroU64::new(range.end.saturating_sub(range.start));
        if self.is_slow() && length.is_some() {
            // It is only advice.
            #[cfg(target_os = "linux")]
            let _ =
                rustix::fs::fadvise(&self.file, range.start, length, rustix::fs::Advice::WillNeed);
        }
    }
}
