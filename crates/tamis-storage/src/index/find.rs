//! Looks keys up in a run.

use std::ops::Range;
use std::sync::Arc;

use tamis_model::Result;

use super::found::{FindLimits, Found};
use super::hot_keys;
use super::run::RunCache;
use super::run::{OffsetPage, Run};
use crate::ReadMetrics;
use crate::file::OpenFile;

/// Blocks this near each other are read together, up to the longest read.
const NEAR_BYTES: u64 = 2 << 10;
const LONGEST_READ: u64 = 256 << 10;
/// From a slow disk, the blocks of this many keys are asked for at once.
const KEYS_AT_ONCE: usize = 1024;
/// A guess at what a key takes in the cache.
const HOT_KEY_BYTES: usize = 512;

/// A block, and the hashes that are wanted from it.
struct WantedBlock<'a> {
    number: u64,
    extent: Range<u64>,
    hashes: &'a [u64],
}

impl Run {
    /// The entries of these hashes, which ascend. `None` if they are past the limits.
    pub fn find(
        &self,
        hashes: &[u64],
        limits: FindLimits,
        metrics: &Arc<ReadMetrics>,
    ) -> Result<Option<Found>> {
        let file = OpenFile::open(&self.meta, metrics)?;
        let budget = hot_keys::budget(self.meta.bytes);
        // Many more keys than fit would only push each other out.
        let is_cached =
            |_: &&RunCache| limits.keeps_values && hashes.len() <= budget / HOT_KEY_BYTES;
        let hot_keys = self.cache.as_ref().filter(is_cached).map(|cache| &cache.hot_keys);
        let mut found = Found::default();
        for hashes in hashes.chunks(KEYS_AT_ONCE) {
            let unknown = hot_keys
                .map_or_else(|| hashes.to_vec(), |hot_keys| hot_keys.serve(hashes, &mut found));
            let first_read = found.entries.len();
            if !self.read_keys(&file, &unknown, limits, &mut found)? {
                return Ok(None);
            } else if let Some(hot_keys) = hot_keys.filter(|_| !unknown.is_empty()) {
                hot_keys.keep(&unknown, &found, &found.entries[first_read..], budget);
            }
        }
        Ok(Some(found))
    }

    /// Adds to `found`, and says whether that is still within the limits.
    fn read_keys(
        &self,
        file: &OpenFile,
        hashes: &[u64],
        limits: FindLimits,
        found: &mut Found,
    ) -> Result<bool> {
        // The encodings take two reads in turn, as a block does. So they share the blocks' two waits.
        let reads_encodings = limits.keeps_values && self.has_unread_encodings() && file.is_slow();
        if reads_encodings {
            file.prefetch(self.page_extent(self.last_block()).1);
        }
        let blocks = self.locate(file, hashes)?;
        let encodings = reads_encodings.then(|| self.encodings_extent(file)).transpose()?;
        encodings.iter().for_each(|extent| file.prefetch(extent.clone()));
        let mut buffer = Vec::new();
        let mut has_prefetched = false;
        let mut rest = &blocks[..];
        while let Some((extent, blocks)) = next_read(&mut rest) {
            if file.is_slow() && !std::mem::replace(&mut has_prefetched, true) {
                rest.iter().for_each(|block| file.prefetch(block.extent.clone()));
            }
            let length = (extent.end - extent.start) as usize;
            if !found.is_within(limits) || length > limits.bytes.max(LONGEST_READ as usize) {
                return Ok(false);
            }
            buffer.resize(buffer.len().max(length), 0);
            file.read_unchecked(&mut buffer[..length], extent.start)
                .map_err(|cause| file.error(cause))?;
            for block in blocks {
                let within = (block.extent.start - extent.start) as usize
                    ..(block.extent.end - extent.start) as usize;
                self.search(
                    block,
                    self.checked(block.number, &buffer[within])?,
                    limits.keeps_values,
                    found,
                )?;
            }
        }
        encodings.map(|extent| self.read_encodings(file, extent)).transpose()?;
        file.drop_prefetched();
        Ok(found.is_within(limits))
    }

    fn locate<'a>(&self, file: &OpenFile, hashes: &'a [u64]) -> Result<Vec<WantedBlock<'a>>> {
        let mut page = OffsetPage::default();
        let mut has_prefetched = false;
        let mut blocks = Vec::with_capacity(hashes.len());
        for of_block in hashes.chunk_by(|a, b| self.block_of(*a) == self.block_of(*b)) {
            let number = self.block_of(of_block[0]);
            if !page.blocks.contains(&number) {
                if file.is_slow() && !std::mem::replace(&mut has_prefetched, true) {
                    let mut pages = Vec::from_iter(
                        hashes.iter().map(|hash| self.page_extent(self.block_of(*hash)).1),
                    );
                    pages.dedup();
                    pages.into_iter().for_each(|extent| file.prefetch(extent));
                }
                page = self.offset_page(file, number)?;
            }
            blocks.push(WantedBlock {
                number,
                extent: self.extent_of(&page, number)?,
                hashes: of_block,
            });
        }
        Ok(blocks)
    }

    fn search(
        &self,
        block: &WantedBlock,
        mut bytes: &[u8],
        keeps_values: bool,
        found: &mut Found,
    ) -> Result<()> {
        let mut last = self.least_hash(block.number);
        let mut hashes = block.hashes.iter().peekable();
        while !bytes.is_empty() && hashes.peek().is_some() {
            let entry =
                self.take_entry(last, &mut bytes).ok_or_else(|| self.ends_early(block.number))?;
            last = entry.hash;
            while hashes.next_if(|hash| **hash < entry.hash).is_some() {}
            if hashes.peek() == Some(&&entry.hash) {
                found.push(&entry, keeps_values);
            }
        }
        Ok(())
    }
}

/// Takes the blocks that are to share a read, and gives its bytes too.
fn next_read<'a>(
    blocks: &mut &'a [WantedBlock<'a>],
) -> Option<(Range<u64>, &'a [WantedBlock<'a>])> {
    let mut extent = blocks.first()?.extent.clone();
    let mut count = 1;
    while let Some(next) = blocks.get(count).map(|block| &block.extent)
        && (extent.end..=extent.end + NEAR_BYTES).contains(&next.start)
        && next.end <= extent.start + LONGEST_READ
    {
        extent.end = next.end;
        count += 1;
    }
    Some((extent, blocks.split_off(..count)?))
}
