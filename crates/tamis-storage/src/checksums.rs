//! The checksums of a managed file. Every byte that is read is under one, and a read fetches no
//! byte more than it would without them, beyond the checksums themselves.
//!
//! A file is cut into pieces, each with a CRC-32. The catalog keeps the root of them all. Text and
//! SequenceFiles must stay as Hive reads them, so the root is the CRC of each block of 256 KiB.
//! A Parquet file has room before its footer, where other readers never look:
//!
//! ```text
//! column chunks, page indexes | page tables | directory, footer
//!                                             ^ the trailer: the root has its offset and its CRC
//! directory:  a count (4 bytes), and for each chunk or page index: its end (8), a CRC (4), pages (4)
//! page table: for each page of a chunk, header included: its length (4), its CRC (4)
//! root:       0 and the blocks' CRCs, or 1, the trailer's offset (8) and its CRC (4)
//! ```
//!
//! Numbers have their least byte first. A line of the directory that has no pages has the CRC of
//! its own bytes, and any other that of its page table. Parquet's own CRC would leave out page
//! headers, indexes and the footer, where a flipped bit loses rows without a sign.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, BufMut, Bytes};
use crc32fast::{Hasher, hash};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData};

const BLOCK_BYTES: u64 = 256 << 10;
const OF_BLOCKS: u8 = 0;
const OF_TRAILER: u8 = 1;
const PAGE_LINE_BYTES: u64 = 8;

/// Reads bytes without checking them.
type Fetch<'a> = &'a dyn Fn(Range<u64>) -> io::Result<Bytes>;

/// It starts where the one before ends.
#[derive(Clone, Copy, Debug)]
struct Piece {
    end: u64,
    crc: u32,
}

#[derive(Debug)]
struct Line {
    piece: Piece,
    /// Where its page table is. Empty if it has none.
    table: Range<u64>,
    pages: OnceLock<Vec<Piece>>,
}

#[derive(Debug)]
pub(crate) struct Checksums {
    lines: Vec<Line>,
    /// An offset, and the checked bytes from there to the end of the file.
    trailer: (u64, Bytes),
}

/// Whole pieces that are to be read together.
pub(crate) struct Pieces {
    pub range: Range<u64>,
    pieces: Vec<Piece>,
}

fn check(bytes: &[u8], start: u64, crc: u32) -> io::Result<()> {
    if hash(bytes) == crc {
        return Ok(());
    }
    let end = start + bytes.len() as u64;
    Err(io::Error::other(format!(
        "it is damaged: bytes {start} to {end} fail their checksum; restore it, or write it again"
    )))
}

impl Pieces {
    /// `bytes` are those of `range`.
    pub fn check(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut start = self.range.start;
        for Piece { end, crc } in &self.pieces {
            let own;
            (own, bytes) = bytes.split_at((end - start) as usize);
            check(own, start, *crc)?;
            start = *end;
        }
        Ok(())
    }
}

impl Checksums {
    /// For a file of `size` bytes.
    pub fn load(mut root: &[u8], size: u64, fetch: Fetch) -> io::Result<Self> {
        let line =
            |end, crc, table| Line { piece: Piece { end, crc }, table, pages: OnceLock::new() };
        if root.try_get_u8()? == OF_BLOCKS {
            let blocks = (1..=size.div_ceil(BLOCK_BYTES))
                .map(|count| Ok(line(size.min(count * BLOCK_BYTES), root.try_get_u32_le()?, 0..0)));
            return Ok(Self {
                lines: blocks.collect::<io::Result<_>>()?,
                trailer: (size, Bytes::new()),
            });
        }
        let start = root.try_get_u64_le()?;
        let trailer = fetch(start..size)?;
        check(&trailer, start, root.try_get_u32_le()?)?;
        let (mut directory, mut lines, mut tables) = (&trailer[..], Vec::new(), 0);
        for _ in 0..directory.try_get_u32_le()? {
            let (end, crc) = (directory.try_get_u64_le()?, directory.try_get_u32_le()?);
            let first = tables;
            tables += PAGE_LINE_BYTES * u64::from(directory.try_get_u32_le()?);
            lines.push(line(end, crc, first..tables));
        }
        let base = start - tables;
        lines.iter_mut().for_each(|own| own.table = base + own.table.start..base + own.table.end);
        Ok(Self { lines, trailer: (start, trailer) })
    }

    /// Where the pieces end. What follows is checked as part of loading them.
    pub fn end(&self) -> u64 {
        self.lines.last().map_or(0, |line| line.piece.end)
    }

    pub fn in_trailer(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, trailer) = &self.trailer;
        Some(trailer.slice(range.start.checked_sub(*start)? as usize..))
    }

    /// Where the page table of the chunk that starts at `offset` is.
    pub fn table_of(&self, offset: u64) -> Option<Range<u64>> {
        Some(self.lines.get(self.line_at(offset))?.table.clone())
    }

    fn line_at(&self, offset: u64) -> usize {
        self.lines.partition_point(|line| line.piece.end <= offset)
    }

    /// The fewest pieces that hold all of `wanted`, which is not empty.
    pub fn covering(&self, wanted: Range<u64>, fetch: Fetch) -> io::Result<Pieces> {
        let (mut at, mut pieces) = (self.line_at(wanted.start), Vec::new());
        let mut start = at.checked_sub(1).map_or(0, |before| self.lines[before].piece.end);
        let mut reached = start;
        while reached < wanted.end {
            let unknown = || io::Error::other(format!("bytes {wanted:?} have no checksum"));
            let line = self.lines.get(at).ok_or_else(unknown)?;
            let own = line.pieces(reached, fetch)?;
            let (before, rest) = own.split_at(own.partition_point(|own| own.end <= wanted.start));
            start = before.last().map_or(start, |piece| piece.end);
            pieces.extend(rest.iter().take(rest.partition_point(|own| own.end < wanted.end) + 1));
            (at, reached) = (at + 1, line.piece.end);
        }
        Ok(Pieces { range: start..pieces.last().map_or(start, |last: &Piece| last.end), pieces })
    }
}

impl Line {
    fn pieces(&self, start: u64, fetch: Fetch) -> io::Result<&[Piece]> {
        if self.table.is_empty() {
            return Ok(std::slice::from_ref(&self.piece));
        } else if let Some(pages) = self.pages.get() {
            return Ok(pages);
        }
        let (table, mut end) = (fetch(self.table.clone())?, start);
        check(&table, self.table.start, self.piece.crc)?;
        let pages = table.chunks_exact(PAGE_LINE_BYTES as usize).map(|mut page| {
            end += u64::from(page.get_u32_le());
            Piece { end, crc: page.get_u32_le() }
        });
        Ok(self.pages.get_or_init(|| pages.collect()))
    }
}

/// Reads back a file that has just been written, a piece at a time.
struct Summer<'a>(BufReader<&'a File>);

impl<'a> Summer<'a> {
    fn new(mut file: &'a File) -> io::Result<Self> {
        file.rewind().map(|()| Self(BufReader::with_capacity(1 << 16, file)))
    }

    fn next(&mut self, mut length: u64) -> io::Result<u32> {
        let mut crc = Hasher::new();
        while length > 0 {
            let ready = self.0.fill_buf()?;
            let count = length.min(ready.len() as u64) as usize;
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            crc.update(&ready[..count]);
            self.0.consume(count);
            length -= count as u64;
        }
        Ok(crc.finalize())
    }
}

/// The root for a file that cannot hold its own checksums.
pub(crate) fn of_blocks(file: &File, size: u64) -> io::Result<Arc<[u8]>> {
    let (mut summer, mut root) = (Summer::new(file)?, vec![OF_BLOCKS]);
    for start in (0..size).step_by(BLOCK_BYTES as usize) {
        root.put_u32_le(summer.next(BLOCK_BYTES.min(size - start))?);
    }
    Ok(root.into())
}

/// Puts checksums before the footer of a finished Parquet file. Gives the root, and the new size.
pub(crate) fn add_to_parquet(
    file: &File,
    size: u64,
    metadata: &ParquetMetaData,
) -> io::Result<(Arc<[u8]>, u64)> {
    let mut tail = [0; FOOTER_SIZE];
    file.read_exact_at(&mut tail, size - FOOTER_SIZE as u64)?;
    let mut footer = vec![0; FooterTail::try_new(&tail)?.metadata_length() + FOOTER_SIZE];
    let body_end = size - footer.len() as u64;
    file.read_exact_at(&mut footer, body_end)?;

    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let starts = chunks.flat_map(|chunk| {
        let indexes = [chunk.column_index_offset(), chunk.offset_index_offset()];
        indexes.into_iter().flatten().map(i64::unsigned_abs).chain([chunk.byte_range().0])
    });
    let mut ends: Vec<_> = starts.chain([body_end]).collect();
    ends.sort_unstable();
    ends.dedup();
    // A chunk of one page is always read whole, with its dictionary.
    let paged = metadata.offset_index().into_iter().flatten().flatten();
    let paged = paged.map(|chunk| chunk.page_locations()).filter(|pages| pages.len() > 1);
    let mut page_starts = paged.flatten().map(|page| page.offset.unsigned_abs()).peekable();

    let (mut summer, mut start) = (Summer::new(file)?, 0);
    let (mut tables, mut trailer) = (Vec::new(), (ends.len() as u32).to_le_bytes().to_vec());
    for end in ends {
        let mut cuts: Vec<_> = std::iter::from_fn(|| page_starts.next_if(|at| *at < end)).collect();
        cuts.retain(|at| *at > start);
        cuts.extend((!cuts.is_empty()).then_some(end));
        let first = tables.len();
        for &cut in &cuts {
            tables.put_u32_le(u32::try_from(cut - start).map_err(io::Error::other)?);
            tables.put_u32_le(summer.next(cut - start)?);
            start = cut;
        }
        trailer.put_u64_le(end);
        trailer.put_u32_le(match cuts.is_empty() {
            true => summer.next(end - start)?,
            false => hash(&tables[first..]),
        });
        trailer.put_u32_le(cuts.len() as u32);
        start = end;
    }
    trailer.extend(footer);
    let mut root = vec![OF_TRAILER];
    root.put_u64_le(body_end + tables.len() as u64);
    root.put_u32_le(hash(&trailer));
    tables.extend(trailer);
    file.write_all_at(&tables, body_end)?;
    Ok((root.into(), body_end + tables.len() as u64))
}
