//! One run of an index, on disk.
//!
//! ```text
//! block ... block    2^bits of them. Block b has the entries whose hash begins with the bits of b.
//! encodings          Only in a covering index: a list of them, and its CRC-32 begun with 2^bits.
//! offset ... offset  Where each block starts, and where the last ends: 8 bytes, least first.
//!
//! block: entry ... entry, CRC-32 of them begun with b
//! entry: its hash less the one before in the block, its file, its row: each as LEB128. In a covering
//!        index its encoding's number and a count of bytes follow, likewise, and then those bytes.
//! ```
//!
//! Hashes are spread evenly, so a key's block is computed and not searched for: a lookup is two
//! small reads, or one once the offsets are cached. A wrong offset fails the checksum as a wrong entry
//! does, so no damage can hide a row. Parquet would give neither.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tamis_model::fail_point::step;
use tamis_model::{Error, Result, Uri};

use super::encoding::Encoding;
use super::found::StoredEntry;
use super::hot_keys::{self, HotKeys};
use super::{Entries, Entry, HASH_BITS, varint};
use crate::file::OpenFile;
use crate::store::{self, Access, NewFile};
use crate::{FileMeta, ReadMetrics};

/// A block has at most about so many entries, and so many bytes unless it has just one.
const ENTRIES_IN_A_BLOCK: u64 = 48;
const BYTES_IN_A_BLOCK: u64 = 2048;
/// Offsets are read for this many blocks at a time.
pub(super) const BLOCKS_IN_A_PAGE: u64 = 512;
pub(super) const CHECKSUM_BYTES: usize = 4;

/// An immutable file of entries in order of hash.
#[derive(Debug)]
pub struct Run {
    pub meta: FileMeta,
    pub bits: u32,
    pub is_covering: bool,
    encodings: OnceLock<Vec<Arc<Encoding>>>,
    /// Only if statements share it.
    pub(super) cache: Option<RunCache>,
}

/// What lookups have read of a run.
#[derive(Debug, Default)]
pub(super) struct RunCache {
    /// By their first blocks.
    offset_pages: Mutex<HashMap<u64, Bytes>>,
    pub hot_keys: HotKeys,
}

/// About how large a new run will be.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RunSize {
    pub entries: u64,
    /// Of the rows that it holds.
    pub value_bytes: u64,
}

/// Where some consecutive blocks are.
#[derive(Default)]
pub(super) struct OffsetPage {
    pub blocks: Range<u64>,
    offsets: Bytes,
}

pub(super) fn checksum_of_block(number: u64) -> crc32fast::Hasher {
    crc32fast::Hasher::new_with_initial(!(number as u32))
}

impl Run {
    pub fn new(meta: FileMeta, bits: u32, is_covering: bool) -> Self {
        Self { meta, bits, is_covering, encodings: OnceLock::new(), cache: None }
    }

    /// The same, for many statements to share. It grows to [`Self::cache_bytes`].
    pub fn with_cache(self) -> Self {
        Self { cache: Some(RunCache::default()), ..self }
    }

    pub fn cache_bytes(&self) -> u64 {
        self.offset_bytes() + hot_keys::budget(self.meta.bytes) as u64
    }

    fn offset_bytes(&self) -> u64 {
        8 * ((1 << self.bits) + 1)
    }

    /// Either every entry has values, or none has. Unless it `is_kept`, the file is on a disk, and is not synced.
    pub fn write(
        uri: Uri,
        size: RunSize,
        entries: Entries,
        is_covering: bool,
        is_kept: bool,
    ) -> Result<Self> {
        let failed = uri.io_error("write");
        let blocks = (size.value_bytes / BYTES_IN_A_BLOCK)
            .clamp(size.entries / ENTRIES_IN_A_BLOCK, size.entries);
        let bits = blocks.next_power_of_two().ilog2();
        let file = store::of(&uri).create(&uri, Access::ReadOnly)?;
        let mut out = BlockWriter {
            out: BufWriter::with_capacity(1 << 18, file),
            end: 0,
            pending: Vec::new(),
            checksum: checksum_of_block(0),
        };
        let mut encodings = EncodingNumbers::default();
        let mut entries = entries.peekable();
        let mut offsets = Vec::new();
        for number in 0..1u64 << bits {
            offsets.extend(out.end.to_le_bytes());
            let mut last = number << (HASH_BITS - bits);
            let is_in_block = |entry: &Result<Entry>| {
                entry.as_ref().map_or(true, |entry| entry.hash >> (HASH_BITS - bits) == number)
            };
            while let Some(entry) = entries.next_if(is_in_block).transpose()? {
                let block = &mut out.pending;
                [entry.hash - last, entry.file.into(), entry.row.into()]
                    .into_iter()
                    .for_each(|value| varint::put(value, block));
                if let Some(values) = &entry.values {
                    varint::put(encodings.number_of(&values.encoding), block);
                    varint::put(values.bytes.len() as u64, block);
                    block.extend_from_slice(&values.bytes);
                }
                last = entry.hash;
                // A key may have any number of rows.
                if block.len() >= 1 << 20 {
                    out.write_pending().map_err(&failed)?;
                }
            }
            out.end_block(number).map_err(&failed)?;
        }
        if entries.next().is_some() {
            return Err(Error::internal("an index's entries are out of order"));
        }
        offsets.extend(out.end.to_le_bytes());
        if is_covering {
            out.pending = rmp_serde::to_vec(&encodings.distinct)
                .map_err(|cause| Error::internal(cause.to_string()))?;
            out.end_block(1 << bits).map_err(&failed)?;
        }
        let BlockWriter { mut out, end, .. } = out;
        step("write an index").map_err(&failed)?;
        out.write_all(&offsets).and_then(|()| out.flush()).map_err(&failed)?;
        if is_kept {
            step("sync an index").and_then(|()| out.get_mut().finish()).map_err(&failed)?.wait()?;
        }
        let run =
            Self::new(FileMeta::plain(uri.clone(), end + offsets.len() as u64), bits, is_covering);
        Ok(Self { encodings: encodings.distinct.into(), ..run })
    }

    pub(super) fn block_of(&self, hash: u64) -> u64 {
        hash >> (HASH_BITS - self.bits)
    }

    /// What the hash of a block's first entry is counted from.
    pub(super) fn least_hash(&self, block: u64) -> u64 {
        block << (HASH_BITS - self.bits)
    }

    fn offsets_start(&self) -> u64 {
        self.meta.bytes.saturating_sub(self.offset_bytes())
    }

    /// The blocks of the page that has `block`, and where their offsets are.
    pub(super) fn page_extent(&self, block: u64) -> (Range<u64>, Range<u64>) {
        let first = block - block % BLOCKS_IN_A_PAGE;
        let end = (first + BLOCKS_IN_A_PAGE).min(1 << self.bits);
        let start = self.offsets_start();
        (first..end, start + 8 * first..start + 8 * (end + 1))
    }

    /// The page that has `block`.
    pub(super) fn offset_page(&self, file: &OpenFile, block: u64) -> Result<OffsetPage> {
        let (blocks, extent) = self.page_extent(block);
        let cache = || {
            Some(self.cache.as_ref()?.offset_pages.lock().unwrap_or_else(PoisonError::into_inner))
        };
        if let Some(offsets) = cache().and_then(|pages| pages.get(&blocks.start).cloned()) {
            return Ok(OffsetPage { blocks, offsets });
        }
        let offsets = file.read(extent).map_err(|cause| file.error(cause))?;
        cache().iter_mut().for_each(|pages| drop(pages.insert(blocks.start, offsets.clone())));
        Ok(OffsetPage { blocks, offsets })
    }

    /// Where one of the page's blocks is, with its checksum.
    pub(super) fn extent_of(&self, page: &OffsetPage, block: u64) -> Result<Range<u64>> {
        let offset = |block: u64| {
            u64::from_le_bytes(page.offsets.as_chunks().0[(block - page.blocks.start) as usize])
        };
        let extent = offset(block)..offset(block + 1);
        if extent.start.saturating_add(CHECKSUM_BYTES as u64) > extent.end
            || extent.end > self.offsets_start()
        {
            return Err(self.meta.damaged("its offsets are out of order"));
        }
        Ok(extent)
    }

    pub(super) fn fails_checksum(&self, block: u64) -> Error {
        self.meta.damaged(format!("block {block} fails its checksum"))
    }

    pub(super) fn ends_early(&self, block: u64) -> Error {
        self.meta.damaged(format!("block {block} ends early"))
    }

    /// A block's bytes without their checksum, if they pass it.
    pub(super) fn checked<'a>(&self, block: u64, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let passes = |(entries, sum): &(&[u8], &[u8; CHECKSUM_BYTES])| {
            let mut checksum = checksum_of_block(block);
            checksum.update(entries);
            checksum.finalize().to_le_bytes() == **sum
        };
        let passed = bytes.split_last_chunk().filter(passes);
        passed.map(|(entries, _)| entries).ok_or_else(|| self.fails_checksum(block))
    }

    /// Takes the entry that follows one of hash `last`. Takes nothing if it is not all there.
    #[inline]
    pub(super) fn take_entry<'a>(
        &self,
        last: u64,
        bytes: &mut &'a [u8],
    ) -> Option<StoredEntry<'a>> {
        let mut rest = *bytes;
        let mut entry = StoredEntry {
            hash: last.wrapping_add(varint::take(&mut rest)?),
            file: varint::take(&mut rest)? as u32,
            row: varint::take(&mut rest)? as u32,
            encoding: 0,
            values: &[],
        };
        if self.is_covering {
            entry.encoding = varint::take(&mut rest)? as u32;
            let length = varint::take(&mut rest)?;
            entry.values = rest.split_off(..length as usize)?;
        }
        *bytes = rest;
        Some(entry)
    }

    /// Those of its rows, by number. A run that is not covering has none.
    pub fn encodings(&self, metrics: &Arc<ReadMetrics>) -> Result<&[Arc<Encoding>]> {
        if self.has_unread_encodings() {
            let file = OpenFile::open(&self.meta, metrics)?;
            self.read_encodings(&file, self.encodings_extent(&file)?)?;
        }
        Ok(self.encodings.get().map_or(&[], Vec::as_slice))
    }

    pub(super) fn has_unread_encodings(&self) -> bool {
        self.is_covering && self.encodings.get().is_none()
    }

    pub(super) fn last_block(&self) -> u64 {
        (1 << self.bits) - 1
    }

    /// It reads the last page of offsets.
    pub(super) fn encodings_extent(&self, file: &OpenFile) -> Result<Range<u64>> {
        let last = self.last_block();
        Ok(self.extent_of(&self.offset_page(file, last)?, last)?.end..self.offsets_start())
    }

    pub(super) fn read_encodings(&self, file: &OpenFile, extent: Range<u64>) -> Result<()> {
        let bytes = file.read(extent).map_err(|cause| file.error(cause))?;
        let parsed = rmp_serde::from_slice(self.checked(self.last_block() + 1, &bytes)?);
        let _ = self.encodings.set(parsed.map_err(|cause| self.meta.damaged(cause))?);
        Ok(())
    }

    /// That of an entry.
    pub fn encoding(&self, number: u32) -> Result<&Arc<Encoding>> {
        let known = match self.encodings.get() {
            Some(known) => known,
            None => self.encodings(&Arc::default())?,
        };
        known.get(number as usize).ok_or_else(|| self.meta.damaged("a row has no encoding"))
    }
}

/// Writes blocks, each with its checksum.
struct BlockWriter {
    out: BufWriter<Box<dyn NewFile>>,
    /// How many bytes have been written.
    end: u64,
    /// What has yet to be, of the block in hand.
    pending: Vec<u8>,
    checksum: crc32fast::Hasher,
}

impl BlockWriter {
    fn write_pending(&mut self) -> std::io::Result<()> {
        self.checksum.update(&self.pending);
        self.out.write_all(&self.pending)?;
        self.end += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }

    fn end_block(&mut self, number: u64) -> std::io::Result<()> {
        self.write_pending()?;
        let checksum = std::mem::replace(&mut self.checksum, checksum_of_block(number + 1));
        self.end += CHECKSUM_BYTES as u64;
        self.out.write_all(&checksum.finalize().to_le_bytes())
    }
}

/// Numbers a new run's encodings as it meets them. Each older run has its own copy of one.
#[derive(Default)]
struct EncodingNumbers {
    distinct: Vec<Arc<Encoding>>,
    /// By address. Each is held, so that no other gets its address.
    copies: HashMap<usize, (Arc<Encoding>, u32), ahash::RandomState>,
}

impl EncodingNumbers {
    fn number_of(&mut self, encoding: &Arc<Encoding>) -> u32 {
        if let Some((_, number)) = self.copies.get(&Arc::as_ptr(encoding).addr()) {
            return *number;
        }
        let number =
            self.distinct.iter().position(|known| known == encoding).unwrap_or_else(|| {
                self.distinct.push(Arc::clone(encoding));
                self.distinct.len() - 1
            });
        self.copies.insert(Arc::as_ptr(encoding).addr(), (Arc::clone(encoding), number as u32));
        number as u32
    }
}
