//! A file on this machine.
//!
//! A lookup's reads are small, and come one after another. From the cache that is the quickest way,
//! but from a disk each would wait its turn. So once a read has been slow, the system is told of
//! those that are to come, and fetches them side by side.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A read from the cache takes far less than this, and a nanosecond for each byte.
const SLOW: Duration = Duration::from_micros(60);

#[derive(Debug)]
pub(crate) struct DiskFile {
    file: File,
    is_cold: AtomicBool,
}

impl DiskFile {
    pub fn new(file: File) -> Self {
        Self { file, is_cold: false.into() }
    }

    pub fn is_cold(&self) -> bool {
        self.is_cold.load(Relaxed)
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let start = Instant::now();
        self.file.read_exact_at(buffer, offset)?;
        if start.elapsed() > SLOW + Duration::from_nanos(buffer.len() as u64) {
            self.is_cold.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn prefetch(&self, range: Range<u64>) {
        let length = std::num::NonZeroU64::new(range.end.saturating_sub(range.start));
        if self.is_cold() && length.is_some() {
            // It is only advice.
            #[cfg(target_os = "linux")]
            let _ =
                rustix::fs::fadvise(&self.file, range.start, length, rustix::fs::Advice::WillNeed);
        }
    }
}
