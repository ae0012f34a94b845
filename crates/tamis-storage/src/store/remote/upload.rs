//! Sends a new file to a remote store as it is written, a part at a time. It appears there whole, or not at all.

use std::io::{self, Write};
use std::sync::Arc;

use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tamis_model::{Error, Result, Uri, fail_point};
use tokio::task::JoinHandle;

use super::client::{Address, Network, UPLOAD_TURN_BYTES, block_on_requests};
use crate::store::NewFile;

const PART_BYTES: usize = 8 << 20;
/// S3 takes 10,000 parts. Some stores want all of one size, so they grow only in a file that would not fit otherwise.
const PARTS_OF_FIRST_SIZE: usize = 5000;
const PARTS_OF_EACH_LATER_SIZE: usize = 1000;

/// Requests that are under way. To drop it is to wait for them, so that none adds a file after its writer has cleared up.
#[derive(Debug, Default)]
#[must_use]
pub struct PendingUpload(Vec<JoinHandle<Result<()>>>);

impl PendingUpload {
    pub fn is_finished(&self) -> bool {
        self.0.iter().all(JoinHandle::is_finished)
    }

    /// Once this has succeeded, the file is durable.
    pub fn wait(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        let requests = std::mem::take(&mut self.0);
        if requests.is_empty() {
            return Ok(());
        }
        block_on_requests(async {
            let outcomes = futures::future::join_all(requests).await;
            outcomes.into_iter().try_for_each(|outcome| {
                outcome.map_err(|cause| Error::internal(cause.to_string()))?
            })
        })
    }

    /// Starts a request that holds so many bytes, once the process has room for them.
    fn start(
        &mut self,
        bytes: usize,
        request: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let network = Network::of_process()?;
        let turns = bytes.clamp(1, PART_BYTES).div_ceil(UPLOAD_TURN_BYTES) as u32;
        let room = block_on_requests(async { Ok(network.upload_turns.acquire_many(turns).await) })?;
        self.0.push(network.runtime.spawn(async move {
            let _room = room;
            request.await
        }));
        Ok(())
    }
}

impl Drop for PendingUpload {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// A file that is being written. If it is dropped before it is finished, its parts are discarded.
pub(super) struct Upload {
    address: Arc<Address>,
    /// The next part.
    buffer: Vec<u8>,
    /// Only once the file has outgrown a part.
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: usize,
    pending: PendingUpload,
}

impl Upload {
    pub fn new(file: &Uri) -> Result<Self> {
        Ok(Self {
            address: Address::of(file)?.into(),
            buffer: Vec::new(),
            multipart: None,
            parts: 0,
            pending: PendingUpload::default(),
        })
    }

    fn part_bytes(&self) -> usize {
        PART_BYTES
            << self
                .parts
                .checked_sub(PARTS_OF_FIRST_SIZE)
                .map_or(0, |later| 1 + later / PARTS_OF_EACH_LATER_SIZE)
    }

    fn send_part(&mut self) -> Result<()> {
        let address = Arc::clone(&self.address);
        PendingUpload(self.pending.0.extract_if(.., |part| part.is_finished()).collect()).wait()?;
        let multipart = match &mut self.multipart {
            Some(begun) => begun,
            none => none.insert(block_on_requests(
                address.request("write", address.store.put_multipart(&address.key)),
            )?),
        };
        let part = std::mem::take(&mut self.buffer);
        let bytes = part.len();
        let request = multipart.put_part(part.into());
        self.parts += 1;
        self.pending.start(bytes, async move { address.request("write", request).await })
    }

    fn try_finish(&mut self) -> Result<PendingUpload> {
        let address = Arc::clone(&self.address);
        if self.multipart.is_none() {
            let whole = PutPayload::from(std::mem::take(&mut self.buffer));
            self.pending.start(whole.content_length(), async move {
                address.request("write", address.store.put(&address.key, whole)).await.map(drop)
            })?;
            return Ok(std::mem::take(&mut self.pending));
        } else if !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.pending.join()?;
        if let Some(multipart) = &mut self.multipart {
            block_on_requests(address.request("write", multipart.complete()))?;
        }
        self.multipart = None;
        Ok(PendingUpload::default())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes() {
            fail_point::step("upload a part")?;
            self.send_part().map_err(io::Error::other)?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        self.buffer.write(&bytes[..bytes.len().min(self.part_bytes() - self.buffer.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for Upload {
    fn finish(&mut self) -> io::Result<PendingUpload> {
        fail_point::step("upload a file")?;
        self.try_finish().map_err(io::Error::other)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let _ = self.pending.join();
        if let Some(mut multipart) = self.multipart.take() {
            // If this fails, the clean-up of its lease ends the upload.
            let _ = block_on_requests(self.address.request("write", multipart.abort()));
        }
    }
}
