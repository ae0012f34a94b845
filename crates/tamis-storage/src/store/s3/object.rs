//! Reads ranges of one object in few round trips.
//!
//! A request costs about as much as a megabyte does, and decoders ask for one range at a time. So
//! a reader first says which ranges it expects to want. At the first one that it asks for, all are
//! fetched side by side, and those that lie near each other share a request.

use crate::store::RangeReader;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectStore};
use tamis_model::Result;

use super::client::{Address, block_on_requests};
use super::{CONCURRENT_REQUESTS, stamp};
use crate::{FileMeta, ReadMetrics};

/// Ranges this near each other share a request.
const NEAR_BYTES: u64 = 192 << 10;
/// Longer ranges are not fetched ahead, and no gap is bridged to make one.
const LONGEST_AHEAD: u64 = 8 << 20;

/// An open object.
#[derive(Debug)]
pub(super) struct Object {
    address: Address,
    meta: FileMeta,
    ahead: Mutex<ReadAhead>,
}

/// The ranges that will be fetched with the next read, and those that have been.
#[derive(Debug, Default)]
struct ReadAhead {
    requested: Vec<Range<u64>>,
    /// By offset.
    fetched_ranges: BTreeMap<u64, Bytes>,
}

impl ReadAhead {
    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, bytes) = self.fetched_ranges.range(..=range.start).next_back()?;
        let within = (range.start - start) as usize..(range.end - start) as usize;
        (within.end <= bytes.len()).then(|| bytes.slice(within))
    }
}

/// Each of `ranges` lies whole in one of those returned.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, run| {
        let is_near = next.start <= run.end + NEAR_BYTES && next.end - run.start <= LONGEST_AHEAD;
        let joins = is_near || next.start < run.end;
        run.end = if joins { run.end.max(next.end) } else { run.end };
        joins
    });
    ranges
}

impl Object {
    pub fn new(meta: &FileMeta) -> Result<Self> {
        Ok(Self { address: Address::of(&meta.uri)?, meta: meta.clone(), ahead: Mutex::default() })
    }

    fn ahead(&self) -> MutexGuard<'_, ReadAhead> {
        self.ahead.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `range` is not empty.
    fn read(&self, range: Range<u64>, metrics: &ReadMetrics) -> Result<Bytes> {
        let mut ahead = self.ahead();
        if let Some(bytes) = ahead.get(&range) {
            return Ok(bytes);
        } else if ahead.requested.is_empty() {
            return block_on_requests(self.request(range, metrics));
        }
        ahead.requested.push(range.clone());
        let each = stream::iter(merged(std::mem::take(&mut ahead.requested)))
            .map(|run| async move { Ok((run.start, self.request(run, metrics).await?)) });
        let fetched: Vec<_> =
            block_on_requests(each.buffer_unordered(CONCURRENT_REQUESTS).try_collect())?;
        for (start, bytes) in fetched {
            let end = start + bytes.len() as u64;
            // Drop the ranges that the new one contains, since a lookup would find them first.
            ahead
                .fetched_ranges
                .retain(|offset, bytes| *offset < start || offset + bytes.len() as u64 > end);
            ahead.fetched_ranges.insert(start, bytes);
        }
        ahead.get(&range).map_or_else(|| block_on_requests(self.request(range, metrics)), Ok)
    }

    async fn request(&self, range: Range<u64>, metrics: &ReadMetrics) -> Result<Bytes> {
        let address = &self.address;
        let length = range.end - range.start;
        metrics.requests.fetch_add(1, Relaxed);
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let found =
            address.store.get_opts(&address.key, options).await.map_err(address.failed("read"))?;
        self.meta.check_same(found.meta.size, stamp(&found.meta))?;
        let bytes = found.bytes().await.map_err(address.failed("read"))?;
        metrics.bytes.fetch_add(bytes.len() as u64, Relaxed);
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(self.meta.damaged("S3 sent other bytes than were asked for"))
        }
    }
}

impl RangeReader for Object {
    fn read_at(&self, buffer: &mut [u8], offset: u64, metrics: &ReadMetrics) -> Result<()> {
        // A copy, so that a page that is kept does not keep the whole of its request.
        buffer.copy_from_slice(&self.read(offset..offset + buffer.len() as u64, metrics)?);
        Ok(())
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn prefetch(&self, range: Range<u64>) {
        let mut ahead = self.ahead();
        if !range.is_empty()
            && range.end - range.start <= LONGEST_AHEAD
            && ahead.get(&range).is_none()
        {
            ahead.requested.push(range);
        }
    }

    fn drop_prefetched(&self) {
        *self.ahead() = ReadAhead::default();
    }
}
