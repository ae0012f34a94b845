//! Checksums a file as it is written, since one in a remote store cannot be read back before it is whole.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::BufMut;
use crc32fast::{Hasher, hash};
use tamis_model::fail_point::step;

use super::{BLOCK_BYTES, OF_BLOCKS, OF_TRAILER, Segment};
use crate::store::{NewFile, PendingUpload};

/// A range of a file that has a line in the directory. It starts where the one before ends.
pub(crate) struct Piece {
    pub end: u64,
    /// Where each of its pages ends, in the file and in rows. It is empty if the piece is always read whole.
    pub pages: Vec<(u64, i64)>,
}

/// A new file, which its writer cuts into segments. Each piece and each page must be a whole number of them.
pub(crate) struct ChecksummedFile {
    file: Box<dyn NewFile>,
    segments: Vec<Segment>,
    /// Of what has been written since the last cut.
    open: Hasher,
    size: u64,
}

/// A file that has been written to its end.
pub(crate) struct Finished {
    /// What the catalog keeps.
    pub root: Arc<[u8]>,
    pub bytes: u64,
    pub upload: PendingUpload,
}

impl ChecksummedFile {
    pub fn new(file: Box<dyn NewFile>) -> Self {
        Self { file, segments: Vec::new(), open: Hasher::new(), size: 0 }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Ends a segment.
    pub fn cut(&mut self) {
        if self.size > self.segments.last().map_or(0, |last| last.end) {
            self.segments
                .push(Segment { end: self.size, crc: std::mem::take(&mut self.open).finalize() });
        }
    }

    /// Also cuts at each of `ends` that falls among these bytes or just after them. Those ascend, and count from the file's start.
    pub fn write(
        &mut self,
        mut bytes: &[u8],
        ends: impl IntoIterator<Item = u64>,
    ) -> io::Result<()> {
        self.file.write_all(bytes)?;
        let (start, last) = (self.size, self.size + bytes.len() as u64);
        for end in ends.into_iter().skip_while(|end| *end <= start).take_while(|end| *end <= last) {
            let before;
            (before, bytes) = bytes.split_at((end - self.size) as usize);
            self.open.update(before);
            self.size = end;
            self.cut();
        }
        self.open.update(bytes);
        self.size = last;
        Ok(())
    }

    /// For a file that has no place for checksums, such as a text file.
    pub fn write_in_blocks(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes, (self.size / BLOCK_BYTES + 1..).map(|count| count * BLOCK_BYTES))
    }

    /// Ends such a file.
    pub fn finish_blocks(&mut self) -> io::Result<Finished> {
        self.cut();
        let mut root = vec![OF_BLOCKS];
        self.segments.iter().for_each(|block| root.put_u32_le(block.crc));
        self.finish(root)
    }

    /// Ends any other: writes the checksums of `pieces`, which are all that it has, and then `footer`.
    pub fn finish_pieces(&mut self, pieces: &[Piece], footer: &[u8]) -> io::Result<Finished> {
        self.cut();
        let mut segments = self.segments.iter().peekable();
        let mut start = 0;
        let mut checksum_up_to = |end: u64| {
            let mut whole = Hasher::new();
            while let Some(segment) = segments.next_if(|segment| segment.end <= end) {
                whole.combine(&Hasher::new_with_initial_len(segment.crc, segment.end - start));
                start = segment.end;
            }
            if start == end {
                Ok(whole.finalize())
            } else {
                Err(io::Error::other(format!("no page or stream ends at byte {end}")))
            }
        };
        let mut tables = Vec::new();
        let mut trailer = (pieces.len() as u32).to_le_bytes().to_vec();
        let mut piece_start = 0;
        for Piece { end, pages } in pieces {
            let first = tables.len();
            for &(page_end, rows) in pages {
                tables.put_u32_le(u32::try_from(page_end - piece_start).map_err(io::Error::other)?);
                tables.put_u32_le(u32::try_from(rows).map_err(io::Error::other)?);
                tables.put_u32_le(checksum_up_to(page_end)?);
            }
            trailer.put_u64_le(*end);
            trailer.put_u32_le(if pages.is_empty() {
                checksum_up_to(*end)?
            } else {
                hash(&tables[first..])
            });
            trailer.put_u32_le(pages.len() as u32);
            piece_start = *end;
        }
        trailer.extend(footer);
        let mut root = vec![OF_TRAILER];
        root.put_u64_le(self.size + tables.len() as u64);
        root.put_u32_le(hash(&trailer));
        tables.extend(trailer);
        self.file.write_all(&tables)?;
        self.size += tables.len() as u64;
        self.finish(root)
    }

    fn finish(&mut self, root: Vec<u8>) -> io::Result<Finished> {
        step("sync a file")?;
        Ok(Finished { root: root.into(), bytes: self.size, upload: self.file.finish()? })
    }
}
