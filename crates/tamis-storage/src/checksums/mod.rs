//! The checksums of a managed file. Every byte that is read is under one, and a read fetches no
//! byte more than it would without them, beyond the checksums themselves.
//!
//! A file is cut into pieces, each with a CRC-32. The catalog keeps the root of them all. Text and
//! SequenceFiles must stay as Hive reads them, so the root is the CRC of each block of 256 KiB.
//! A Parquet or ORC file has room before its footer, where other readers never look:
//!
//! ```text
//! column chunks, page indexes | page tables | directory, footer
//!                                             ^ the trailer: the root has its offset and its CRC
//! directory:  a count (4 bytes), and for each chunk or page index: its end (8), a CRC (4), pages (4)
//! page table: for each page of a chunk, header included: its end in bytes (4) and in rows (4),
//!             both counted from the chunk's start, and its CRC (4)
//! root:       0 and the blocks' CRCs, or 1, the trailer's offset (8) and its CRC (4)
//! ```
//!
//! In ORC, each stream stands for a column chunk, and its compressed chunks for pages, which count no rows.
//!
//! Numbers have their least byte first. A line of the directory that has no pages has the CRC of
//! its own bytes, and any other that of its page table. Parquet's own CRC would leave out page
//! headers, indexes and the footer, where a flipped bit loses rows without a sign.
//!
//! A page table is searched where it lies, so it also spares a lookup Parquet's offset index, which
//! must be parsed whole.

mod write;

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use bytes::{Buf, Bytes};
use crc32fast::hash;

pub(crate) use self::write::{ChecksummedFile, Finished, Piece};

const BLOCK_BYTES: u64 = 256 << 10;
const OF_BLOCKS: u8 = 0;
const OF_TRAILER: u8 = 1;
const PAGE_ENTRY_BYTES: usize = 12;
/// Page tables this near each other share a read.
const NEAR_BYTES: u64 = 8 << 10;

/// Reads bytes without checking them.
type Fetch<'a> = &'a dyn Fn(Range<u64>) -> io::Result<Bytes>;

/// A checksummed range of a file. It starts where the previous segment ends.
#[derive(Clone, Copy, Debug)]
struct Segment {
    end: u64,
    crc: u32,
}

/// One segment of a file, and its table of page checksums once that has been read.
#[derive(Debug)]
struct DirectoryEntry {
    segment: Segment,
    /// Where its page table is. Empty if it has none.
    table: Range<u64>,
    pages: OnceLock<PageTable>,
}

/// The pages of one column chunk. A dictionary is a first page with no rows.
#[derive(Clone, Debug)]
pub(crate) struct PageTable {
    start: u64,
    entries: Bytes,
}

impl PageTable {
    fn entries(&self) -> &[[u8; PAGE_ENTRY_BYTES]] {
        self.entries.as_chunks().0
    }

    fn number(entry: &[u8; PAGE_ENTRY_BYTES], position: usize) -> u32 {
        u32::from_le_bytes(entry.as_chunks().0[position])
    }

    fn span(&self, page: usize, position: usize) -> Range<u32> {
        let end = |page: usize| Self::number(&self.entries()[page], position);
        page.checked_sub(1).map_or(0, end)..end(page)
    }

    pub fn len(&self) -> usize {
        self.entries().len()
    }

    pub fn bytes(&self, page: usize) -> Range<u64> {
        let Range { start, end } = self.span(page, 0);
        self.start + u64::from(start)..self.start + u64::from(end)
    }

    pub fn rows(&self, page: usize) -> Range<u32> {
        self.span(page, 1)
    }

    /// Most pages have as many rows as the second, so that is tried before any search.
    pub fn page_with_row(&self, row: u32) -> Option<usize> {
        let usual = self.rows(1.min(self.len().checked_sub(1)?)).len().max(1);
        let guess = row as usize / usual + usize::from(self.rows(0).is_empty());
        if guess < self.len() && self.rows(guess).contains(&row) {
            return Some(guess);
        }
        let page = self.entries().partition_point(|entry| Self::number(entry, 1) <= row);
        (page < self.len()).then_some(page)
    }

    /// The first page that ends after `offset`, or else their count.
    fn page_at(&self, offset: u64) -> usize {
        self.entries()
            .partition_point(|entry| self.start + u64::from(Self::number(entry, 0)) <= offset)
    }

    fn segment(&self, page: usize) -> Segment {
        Segment { end: self.bytes(page).end, crc: Self::number(&self.entries()[page], 2) }
    }

    pub fn check(&self, page: usize, bytes: &[u8]) -> io::Result<()> {
        check(bytes, self.bytes(page).start, self.segment(page).crc)
    }
}

/// A file's directory of checksums, read from its end.
#[derive(Debug)]
pub(crate) struct Checksums {
    entries: Vec<DirectoryEntry>,
    /// An offset, and the checked bytes from there to the end of the file.
    trailer: (u64, Bytes),
}

/// Adjacent checksummed pieces that are read in one request.
pub(crate) struct SegmentRun {
    pub range: Range<u64>,
    segments: Vec<Segment>,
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

impl SegmentRun {
    /// `bytes` are those of `range`.
    pub fn check(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut start = self.range.start;
        for Segment { end, crc } in &self.segments {
            let unpacked;
            (unpacked, bytes) = bytes.split_at((end - start) as usize);
            check(unpacked, start, *crc)?;
            start = *end;
        }
        Ok(())
    }
}

impl Checksums {
    /// For a file of `size` bytes.
    pub fn load(mut root: &[u8], size: u64, fetch: Fetch) -> io::Result<Self> {
        let entry = |end, crc, table| DirectoryEntry {
            segment: Segment { end, crc },
            table,
            pages: OnceLock::new(),
        };
        if root.try_get_u8()? == OF_BLOCKS {
            let blocks = (1..=size.div_ceil(BLOCK_BYTES)).map(|count| {
                Ok(entry(size.min(count * BLOCK_BYTES), root.try_get_u32_le()?, 0..0))
            });
            return Ok(Self {
                entries: blocks.collect::<io::Result<_>>()?,
                trailer: (size, Bytes::new()),
            });
        }
        let start = root.try_get_u64_le()?;
        let trailer = fetch(start..size)?;
        check(&trailer, start, root.try_get_u32_le()?)?;
        let mut directory = &trailer[..];
        let count = directory.try_get_u32_le()? as usize;
        let mut entries = Vec::with_capacity(count.min(directory.len()));
        let mut tables = 0;
        for _ in 0..count {
            let end = directory.try_get_u64_le()?;
            let crc = directory.try_get_u32_le()?;
            let first = tables;
            tables += PAGE_ENTRY_BYTES as u64 * u64::from(directory.try_get_u32_le()?);
            entries.push(entry(end, crc, first..tables));
        }
        let base = start - tables;
        entries
            .iter_mut()
            .for_each(|entry| entry.table = base + entry.table.start..base + entry.table.end);
        Ok(Self { entries, trailer: (start, trailer) })
    }

    /// Where the pieces end. What follows is checked as part of loading them.
    pub fn end(&self) -> u64 {
        self.entries.last().map_or(0, |entry| entry.segment.end)
    }

    pub fn in_trailer(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, trailer) = &self.trailer;
        Some(trailer.slice(range.start.checked_sub(*start)? as usize..))
    }

    /// Where the page table of the chunk that starts at `offset` is.
    pub fn table_of(&self, offset: u64) -> Option<Range<u64>> {
        Some(self.entries.get(self.entry_at(offset))?.table.clone())
    }

    fn entry_at(&self, offset: u64) -> usize {
        self.entries.partition_point(|entry| entry.segment.end <= offset)
    }

    fn start_of(&self, entry: usize) -> u64 {
        entry.checked_sub(1).map_or(0, |before| self.entries[before].segment.end)
    }

    /// Fetches the page tables of the chunks that start at `offsets`, in few reads.
    pub fn load_tables(&self, offsets: impl Iterator<Item = u64>, fetch: Fetch) -> io::Result<()> {
        let is_unread = |position: &usize| {
            self.entries
                .get(*position)
                .is_some_and(|entry| !entry.table.is_empty() && entry.pages.get().is_none())
        };
        let mut entries: Vec<_> =
            offsets.map(|offset| self.entry_at(offset)).filter(is_unread).collect();
        entries.sort_unstable();
        let table = |position: usize| &self.entries[position].table;
        for run in entries.chunk_by(|&a, &b| table(b).start <= table(a).end + NEAR_BYTES) {
            let start = table(run[0]).start;
            let all = fetch(start..table(run[run.len() - 1]).end)?;
            for &position in run {
                let entries = all.slice(
                    (table(position).start - start) as usize
                        ..(table(position).end - start) as usize,
                );
                check(&entries, table(position).start, self.entries[position].segment.crc)?;
                self.entries[position]
                    .pages
                    .get_or_init(|| PageTable { start: self.start_of(position), entries });
            }
        }
        Ok(())
    }

    /// That of the chunk which holds `offset`. A chunk of one page has none.
    pub fn page_table(&self, offset: u64, fetch: Fetch) -> io::Result<Option<&PageTable>> {
        self.load_tables([offset].into_iter(), fetch)?;
        Ok(self.entries.get(self.entry_at(offset)).and_then(|entry| entry.pages.get()))
    }

    /// The fewest pieces that hold all of `wanted`, which is not empty.
    pub fn covering(&self, wanted: Range<u64>, fetch: Fetch) -> io::Result<SegmentRun> {
        let mut position = self.entry_at(wanted.start);
        let mut segments = Vec::new();
        let mut start = self.start_of(position);
        while self.start_of(position) < wanted.end {
            let unknown = || io::Error::other(format!("bytes {wanted:?} have no checksum"));
            let entry = self.entries.get(position).ok_or_else(unknown)?;
            match self.page_table(self.start_of(position), fetch)? {
                None => segments.push(entry.segment),
                Some(table) => {
                    let first = table.page_at(wanted.start);
                    let end = table.len().min(table.page_at(wanted.end - 1) + 1);
                    start = if segments.is_empty() { table.bytes(first).start } else { start };
                    segments.extend((first..end).map(|page| table.segment(page)));
                }
            }
            position += 1;
        }
        Ok(SegmentRun {
            range: start..segments.last().map_or(start, |last: &Segment| last.end),
            segments,
        })
    }
}
