//! One run of an index, on disk.
//!
//! ```text
//! block ... block    2^bits of them. Block b has the entries whose hash begins with the bits of b.
//! offset ... offset  Where each block starts, and where the last ends: 8 bytes, least first.
//!
//! block: entry ... entry, CRC-32 of them begun with b
//! entry: its hash less the one before in the block, its file, its row: each as LEB128
//! ```
//!
//! Hashes are spread evenly, so a key's block is computed and not searched for: a lookup is two
//! small reads. A wrong offset fails the checksum as a wrong entry does, so no damage can hide a
//! row. Parquet would give neither.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;

use tamis_model::fail_point::step;
use tamis_model::{Error, Result, Uri};

use super::{Entries, Entry, HASH_BITS};
use crate::file::OpenFile;
use crate::store::{self, Access};
use crate::{FileMeta, ReadMetrics};

const ENTRIES_IN_A_BLOCK: u64 = 48;
/// Blocks this near each other are read together, up to the longest read.
const NEAR_BLOCKS: u64 = 8;
const BLOCKS_IN_A_READ: u64 = 256;

/// An open run: an immutable file of entries in order of hash.
#[derive(Clone, Debug)]
pub struct Run {
    pub meta: FileMeta,
    pub bits: u32,
}

fn checksum(block: u64, bytes: &[u8]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new_with_initial(!(block as u32));
    sum.update(bytes);
    sum.finalize().to_le_bytes()
}

fn put(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (position, byte) in bytes.iter().take(9).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * position);
        if *byte < 0x80 {
            *bytes = &bytes[position + 1..];
            return Some(value);
        }
    }
    None
}

impl Run {
    /// `count` is about how many entries there are. The file is not synced unless `is_kept`.
    pub fn write(uri: Uri, count: u64, entries: Entries, is_kept: bool) -> Result<Self> {
        let failed = uri.io_error("write");
        let bits = (count / ENTRIES_IN_A_BLOCK).next_power_of_two().ilog2();
        let file = store::of(&uri).create(&uri, Access::ReadOnly)?;
        let mut out = BufWriter::with_capacity(1 << 18, file);
        let mut entries = entries.peekable();
        let mut offsets = Vec::new();
        let mut block = Vec::new();
        let mut end = 0u64;
        for number in 0..1u64 << bits {
            let mut last = number << (HASH_BITS - bits);
            let is_in_block = |entry: &Result<Entry>| {
                entry.as_ref().map_or(true, |entry| entry.hash >> (HASH_BITS - bits) == number)
            };
            while let Some(entry) = entries.next_if(is_in_block).transpose()? {
                [entry.hash - last, entry.file.into(), entry.row.into()]
                    .into_iter()
                    .for_each(|value| put(value, &mut block));
                last = entry.hash;
            }
            block.extend(checksum(number, &block));
            out.write_all(&block).map_err(&failed)?;
            offsets.extend(end.to_le_bytes());
            end += block.len() as u64;
            block.clear();
        }
        if entries.next().is_some() {
            return Err(Error::internal("an index's entries are out of order"));
        }
        offsets.extend(end.to_le_bytes());
        step("write an index").map_err(&failed)?;
        out.write_all(&offsets).and_then(|()| out.flush()).map_err(&failed)?;
        if is_kept {
            step("sync an index").and_then(|()| out.get_ref().sync_all()).map_err(&failed)?;
        }
        let bytes = end + offsets.len() as u64;
        Ok(Self { meta: FileMeta::plain(uri.clone(), bytes), bits })
    }

    fn block_of(&self, hash: u64) -> u64 {
        hash >> (HASH_BITS - self.bits)
    }

    /// Gives `each` the entries of those among `blocks` that are `wanted`, in order. Reads nothing
    /// and returns false if they have over `most_bytes`.
    fn read(
        &self,
        file: &OpenFile,
        blocks: Range<u64>,
        most_bytes: u64,
        mut wanted: impl FnMut(u64) -> bool,
        mut each: impl FnMut(Entry),
    ) -> Result<bool> {
        let table = self.meta.bytes.saturating_sub(8 * ((1 << self.bits) + 1));
        let offsets = file
            .read(table + 8 * blocks.start..table + 8 * (blocks.end + 1))
            .map_err(|cause| file.error(cause))?;
        let offsets: Vec<_> =
            offsets.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        let first = offsets[0];
        let end = offsets[offsets.len() - 1];
        if !offsets.is_sorted() || end > table {
            return Err(file.error("its offsets are out of order"));
        } else if end - first > most_bytes {
            return Ok(false);
        }
        let bytes = file.read(first..end).map_err(|cause| file.error(cause))?;
        for (number, ends) in blocks.zip(offsets.windows(2)).filter(|(number, _)| wanted(*number)) {
            let block =
                bytes[(ends[0] - first) as usize..(ends[1] - first) as usize].split_last_chunk();
            let block = block.filter(|(entries, sum)| checksum(number, entries) == **sum);
            let (mut rest, _) = block
                .ok_or_else(|| self.meta.damaged(format!("block {number} fails its checksum")))?;
            let mut hash = number << (HASH_BITS - self.bits);
            while !rest.is_empty() {
                let [Some(gap), Some(file), Some(row)] = [(); 3].map(|()| take(&mut rest)) else {
                    return Err(self.meta.damaged(format!("block {number} ends early")));
                };
                hash = hash.wrapping_add(gap);
                each(Entry { hash, file: file as u32, row: row as u32 });
            }
        }
        Ok(true)
    }

    /// The entries of these hashes, which ascend. `None` if there are many more than `most`.
    pub fn find(
        &self,
        hashes: &[u64],
        most: usize,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<Option<Vec<Entry>>> {
        let file = OpenFile::open(&self.meta, metrics)?;
        let mut found = Vec::new();
        let mut rest = hashes;
        while let Some(&first) = rest.first() {
            let start = self.block_of(first);
            let is_near = |pair: &[u64]| {
                let next = self.block_of(pair[1]);
                next - self.block_of(pair[0]) <= NEAR_BLOCKS && next - start < BLOCKS_IN_A_READ
            };
            let loaded;
            (loaded, rest) =
                rest.split_at(1 + rest.windows(2).take_while(|pair| is_near(pair)).count());
            let blocks = start..self.block_of(loaded[loaded.len() - 1]) + 1;
            let mut keys = loaded.iter().peekable();
            let mut key_blocks = loaded.iter().map(|&hash| self.block_of(hash)).peekable();
            let wanted = |number| std::iter::from_fn(|| key_blocks.next_if_eq(&number)).count() > 0;
            let keep = |entry: Entry| {
                while keys.next_if(|hash| **hash < entry.hash).is_some() {}
                found.extend((keys.peek() == Some(&&entry.hash)).then_some(entry));
            };
            if !self.read(&file, blocks, (1 << 20) + 8 * most as u64, wanted, keep)?
                || found.len() > most
            {
                return Ok(None);
            }
        }
        Ok(Some(found))
    }

    /// All its entries. The file is open only during each read, so any number of runs can be merged.
    pub fn entries(self) -> Entries {
        let count = 1u64 << self.bits;
        Box::new((0..count).step_by(BLOCKS_IN_A_READ as usize).flat_map(move |start| {
            let mut entries = Vec::new();
            let read = OpenFile::open(&self.meta, &Arc::default()).and_then(|file| {
                self.read(
                    &file,
                    start..count.min(start + BLOCKS_IN_A_READ),
                    u64::MAX,
                    |_| true,
                    |entry| entries.push(entry),
                )
            });
            entries.into_iter().map(Ok).chain(read.err().map(Err))
        }))
    }
}
