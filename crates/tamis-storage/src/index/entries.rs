//! Reads all of a run in order, in little memory, and merges several.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tamis_model::Result;

use super::run::{CHECKSUM_BYTES, Run, checksum_of_block};
use super::{Entries, Entry, RowValues};
use crate::file::OpenFile;

const READ_BYTES: u64 = 256 << 10;

/// A place in a run. Its file is open only during each read, so any number of runs can be merged.
struct Cursor {
    run: Run,
    /// The first block that has not been begun.
    next_block: u64,
    /// The blocks that have passed their checksums, and have entries left.
    begun: VecDeque<BegunBlock>,
}

/// What is left of a block.
struct BegunBlock {
    number: u64,
    /// That of the last entry taken.
    hash: u64,
    ready: Bytes,
    /// What follows, if the block is too long to hold.
    unread: Range<u64>,
}

impl Run {
    /// It ends after an error.
    pub fn entries(self) -> Entries {
        let mut cursor = Some(Cursor { run: self, next_block: 0, begun: VecDeque::new() });
        Box::new(std::iter::from_fn(move || {
            cursor.as_mut()?.next().inspect_err(|_| cursor = None).transpose()
        }))
    }
}

fn read(run: &Run, extent: Range<u64>) -> Result<Bytes> {
    let file = OpenFile::open(&run.meta, &Arc::default())?;
    file.read(extent).map_err(|cause| file.error(cause))
}

impl Cursor {
    fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            let run = &self.run;
            let Some(block) = self.begun.front_mut() else {
                if self.next_block == 1 << run.bits {
                    return Ok(None);
                }
                self.begin_blocks()?;
                continue;
            };
            let mut rest = &block.ready[..];
            if let Some(stored) = run.take_entry(block.hash, &mut rest) {
                let values = match run.is_covering {
                    true => Some(RowValues {
                        encoding: Arc::clone(run.encoding(stored.encoding)?),
                        bytes: block.ready.slice_ref(stored.values),
                    }),
                    false => None,
                };
                let entry = Entry { hash: stored.hash, file: stored.file, row: stored.row, values };
                block.hash = entry.hash;
                block.ready.advance(block.ready.len() - rest.len());
                return Ok(Some(entry));
            } else if !block.unread.is_empty() {
                let start = block.unread.start - block.ready.len() as u64;
                block.unread.start = block
                    .unread
                    .end
                    .min(block.unread.start + READ_BYTES.max(block.ready.len() as u64));
                block.ready = read(run, start..block.unread.start)?;
            } else if block.ready.is_empty() {
                self.begun.pop_front();
            } else {
                return Err(run.ends_early(block.number));
            }
        }
    }

    /// Checks as many blocks as make one read, or else one long one.
    fn begin_blocks(&mut self) -> Result<()> {
        let run = &self.run;
        let first = self.next_block;
        let page = run.offset_page(&OpenFile::open(&run.meta, &Arc::default())?, first)?;
        let extents = (first..page.blocks.end).map(|block| run.extent_of(&page, block));
        let mut extents = extents.collect::<Result<Vec<_>>>()?;
        let whole = extents[0].clone();
        extents.retain(|extent| extent.end - whole.start <= READ_BYTES);
        self.next_block += extents.len().max(1) as u64;
        let begun = |number, ready, unread| BegunBlock {
            number,
            hash: run.least_hash(number),
            ready,
            unread,
        };
        let Some(last) = extents.last() else {
            let entries = whole.start..whole.end - CHECKSUM_BYTES as u64;
            let mut checksum = checksum_of_block(first);
            for start in entries.clone().step_by(READ_BYTES as usize) {
                checksum.update(&read(run, start..entries.end.min(start + READ_BYTES))?);
            }
            if read(run, entries.end..whole.end)? != checksum.finalize().to_le_bytes()[..] {
                return Err(run.fails_checksum(first));
            }
            self.begun.push_back(begun(first, Bytes::new(), entries));
            return Ok(());
        };
        let bytes = read(run, whole.start..last.end)?;
        for (number, extent) in (first..).zip(&extents) {
            let block =
                &bytes[(extent.start - whole.start) as usize..(extent.end - whole.start) as usize];
            self.begun.push_back(begun(number, bytes.slice_ref(run.checked(number, block)?), 0..0));
        }
        Ok(())
    }
}

pub fn merged(mut sources: Vec<Entries>) -> Result<Entries> {
    let heads = sources.iter_mut().map(|source| source.next().transpose());
    let mut heads = heads.collect::<Result<Vec<_>>>()?;
    let hashes = heads
        .iter()
        .enumerate()
        .filter_map(|(source, head)| Some(Reverse((head.as_ref()?.hash, source))));
    let mut least: BinaryHeap<_> = hashes.collect();
    Ok(Box::new(std::iter::from_fn(move || {
        let mut first = least.peek_mut()?;
        let Reverse((_, source)) = *first;
        let next = match sources[source].next().transpose() {
            Ok(next) => next,
            Err(error) => return Some(Err(error)),
        };
        match &next {
            Some(next) => *first = Reverse((next.hash, source)),
            None => drop(PeekMut::pop(first)),
        }
        std::mem::replace(&mut heads[source], next).map(Ok)
    })))
}
