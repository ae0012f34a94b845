//! Reads ranges of one object in few round trips.
//!
//! A request waits as long as three megabytes take, and decoders ask for one range at a time. So
//! a reader first says which ranges it expects to want. At the first one that it asks for, all are
//! fetched side by side, and those that lie near each other share a request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectStore};
use tamis_model::{ErrorKind, Result};

use super::client::{Address, Network, REQUESTS_IN_FLIGHT, block_on_requests};
use super::disk_cache::DiskCache;
use super::stamp;
use crate::store::RangeReader;
use crate::{FileMeta, ReadMetrics};

/// What a request waits for its first byte, what it takes to sign and send, and what a machine in a cloud
/// receives in all.
const LATENCY_MICROSECONDS: u64 = 30_000;
const SENDING_MICROSECONDS: u64 = 150;
const BYTES_A_MICROSECOND: u64 = 1600;
/// Ranges this near each other share a request, since the gap costs less to receive than another request
/// does. Those in flight wait together, so each bears only its share of the latency.
const NEAR_BYTES: u64 =
    (SENDING_MICROSECONDS + LATENCY_MICROSECONDS / REQUESTS_IN_FLIGHT as u64) * BYTES_A_MICROSECOND;

/// The bounds of a tail that is fetched whole.
const TAIL_BYTES: RangeInclusive<u64> = 64 << 10..=4 << 20;
/// Longer ranges are not fetched ahead.
const LONGEST_AHEAD: u64 = 8 << 20;
/// No gap is bridged to make a longer request. One connection is slow, so two side by side end sooner.
const LONGEST_MERGED: u64 = 2 << 20;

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
    /// Where the tail starts, if one is expected, and its bytes once any has been read.
    tail: Option<(u64, Option<Bytes>)>,
}

impl ReadAhead {
    fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, bytes) = match &self.tail {
            Some((start, Some(tail))) if *start <= range.start => (start, tail),
            _ => self.fetched_ranges.range(..=range.start).next_back()?,
        };
        let within = (range.start - start) as usize..(range.end - start) as usize;
        (within.end <= bytes.len()).then(|| bytes.slice(within))
    }
}

/// Each of `ranges` lies whole in one of those returned.
fn merged(mut ranges: Vec<Range<u64>>, object_bytes: u64) -> Vec<Range<u64>> {
    // Or a lookup would fetch most of each small object.
    let near = NEAR_BYTES.min(object_bytes / 16);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, run| {
        let is_near = next.start <= run.end + near && next.end - run.start <= LONGEST_MERGED;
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
        if let Some((start, unread @ None)) = &mut ahead.tail
            && *start < range.end
        {
            *start = range.start.min(*start);
            *unread = Some(block_on_requests(self.fetch(*start..self.meta.bytes, metrics))?);
        }
        if let Some(bytes) = ahead.get(&range) {
            return Ok(bytes);
        } else if ahead.requested.is_empty() {
            return block_on_requests(self.fetch(range, metrics));
        }
        ahead.requested.push(range.clone());
        let each = stream::iter(merged(std::mem::take(&mut ahead.requested), self.meta.bytes))
            .map(|run| async move { Ok((run.start, self.fetch(run, metrics).await?)) });
        let fetched: Vec<_> =
            block_on_requests(each.buffer_unordered(REQUESTS_IN_FLIGHT).try_collect())?;
        for (start, bytes) in fetched {
            let end = start + bytes.len() as u64;
            // Drop the ranges that the new one contains, since a lookup would find them first.
            ahead
                .fetched_ranges
                .retain(|offset, bytes| *offset < start || offset + bytes.len() as u64 > end);
            ahead.fetched_ranges.insert(start, bytes);
        }
        ahead.get(&range).map_or_else(|| block_on_requests(self.fetch(range, metrics)), Ok)
    }

    /// From the cache on disk, if there is one and it has them.
    async fn fetch(&self, range: Range<u64>, metrics: &ReadMetrics) -> Result<Bytes> {
        let Some(cache) = DiskCache::of_process()? else {
            return self.request(range, metrics).await;
        };
        let cached = cache.object(&self.meta);
        let blocks = cached.blocks_around(&range);
        let bytes = match cached.read(&blocks) {
            Some(bytes) => bytes,
            None => self
                .request(blocks.clone(), metrics)
                .await
                .inspect(|bytes| cached.write(blocks.start, bytes))?,
        };
        Ok(bytes.slice((range.start - blocks.start) as usize..(range.end - blocks.start) as usize))
    }

    async fn request(&self, range: Range<u64>, metrics: &ReadMetrics) -> Result<Bytes> {
        let _turn = Network::of_process()?.turns.acquire().await;
        let mut fetched = self.request_at(&self.address, true, range.clone(), metrics).await;
        for place in self.meta.places().skip(1) {
            if fetched
                .as_ref()
                .is_err_and(|error| matches!(error.kind, ErrorKind::NotFound | ErrorKind::Corrupt))
            {
                fetched = self
                    .request_at(
                        &Address::of(place)?,
                        *place == self.meta.uri,
                        range.clone(),
                        metrics,
                    )
                    .await;
            }
        }
        fetched
    }

    /// A copy under a hidden name may have another ETag, and is known by that name alone.
    async fn request_at(
        &self,
        address: &Address,
        is_own_name: bool,
        range: Range<u64>,
        metrics: &ReadMetrics,
    ) -> Result<Bytes> {
        let length = range.end - range.start;
        metrics.requests.fetch_add(1, Relaxed);
        let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
        let found = address.request("read", address.store.get_opts(&address.key, options)).await?;
        let modified = self.meta.modified.filter(|_| !is_own_name).unwrap_or(stamp(&found.meta));
        self.meta.check_same(found.meta.size, modified)?;
        let bytes = address.request("read", found.bytes()).await?;
        metrics.bytes.fetch_add(bytes.len() as u64, Relaxed);
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(self.meta.damaged("the store sent other bytes than were asked for"))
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

    fn expect_tail(&self, bytes: u64) {
        let length = bytes.clamp(*TAIL_BYTES.start(), *TAIL_BYTES.end());
        self.ahead().tail = Some((self.meta.bytes.saturating_sub(length), None));
    }

    fn drop_prefetched(&self) {
        let mut ahead = self.ahead();
        *ahead = ReadAhead { tail: ahead.tail.take(), ..ReadAhead::default() };
    }
}
