//! Which workers a statement can use.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use tamis_storage::SpillBuffer;
use url::Url;

use super::network::{ClusterAccess, Network, WorkerInfo};
use crate::error::{EngineError, ErrorKind, Result};
use crate::metrics::JobRecorder;
use crate::resources::Resources;

/// A worker that took long to prove dead is not asked again for this long, so that a script does
/// not wait for it at every statement.
const BACKOFF: Duration = Duration::from_secs(60);

/// A session's workers.
#[derive(Debug)]
pub(crate) struct Cluster {
    pub(super) network: Network,
    addresses: Vec<String>,
    backed_off: Mutex<HashMap<String, (Instant, String)>>,
}

/// A worker that has answered this statement, and what it said of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LiveWorker {
    pub address: String,
    pub url: Url,
    info: WorkerInfo,
}

/// The workers that have answered one statement, and have not been lost since.
#[derive(Debug)]
pub(crate) struct WorkerSet {
    pub(super) cluster: Arc<Cluster>,
    members: Mutex<Vec<LiveWorker>>,
    /// Those of the smallest worker. A plan has two partitions or more, or it would have no
    /// shuffles.
    pub resources: Resources,
    pub(super) recorder: Arc<JobRecorder>,
    pub(super) spill_buffer: Arc<SpillBuffer>,
}

impl Cluster {
    pub fn new(given: &[String], access: &ClusterAccess) -> Result<Self> {
        let network = Network::new(access)?;
        let mut addresses = Vec::new();
        for address in given.iter().map(|address| address.trim().to_string()) {
            network.client(&network.url(&address)?)?;
            if addresses.contains(&address) {
                return Err(EngineError::invalid(format!("worker {address} is named twice")));
            }
            addresses.push(address);
        }
        Ok(Self { network, addresses, backed_off: Mutex::default() })
    }

    /// Those of `addresses` that answer. Each of the others is a warning.
    async fn handshake(
        &self,
        addresses: &[String],
        recorder: &JobRecorder,
    ) -> Result<Vec<LiveWorker>> {
        let handshake = async |address: &String| {
            let backed_off = self.backed_off.lock().get(address).cloned();
            if let Some((_, warning)) = backed_off.filter(|(since, _)| since.elapsed() < BACKOFF) {
                recorder.warn(warning);
                return Ok(None);
            }
            let start = Instant::now();
            let url = self.network.url(address)?;
            match self.network.handshake(address).await {
                Ok(info) => Ok(Some(LiveWorker { address: address.clone(), url, info })),
                Err(failure) if failure.kind() == ErrorKind::Unavailable => {
                    let warning = format!("{}; going on without it", failure.public());
                    if start.elapsed() > Duration::from_secs(1) {
                        self.backed_off.lock().insert(address.clone(), (start, warning.clone()));
                    }
                    recorder.warn(warning);
                    Ok(None)
                }
                Err(failure) => Err(failure),
            }
        };
        let mut calls = Vec::new();
        addresses.iter().for_each(|address| calls.push(handshake(address)));
        let members = join_all(calls).await.into_iter().filter_map(Result::transpose);
        let members = members.collect::<Result<Vec<_>>>()?;
        if members.is_empty() {
            recorder.warn("no worker answers, so the coordinator does the work alone".into());
        }
        Ok(members)
    }
}

impl WorkerSet {
    /// `None` if no worker answers.
    pub async fn gather(
        cluster: &Arc<Cluster>,
        local: Resources,
        recorder: &Arc<JobRecorder>,
        spill_buffer: &Arc<SpillBuffer>,
    ) -> Result<Option<Arc<Self>>> {
        let members = cluster.handshake(&cluster.addresses, recorder).await?;
        let least =
            |of: fn(&WorkerInfo) -> usize| members.iter().map(|member| of(&member.info)).min();
        let Some((threads, memory)) = least(|info| info.threads).zip(least(|info| info.memory))
        else {
            return Ok(None);
        };
        Ok(Some(Arc::new(Self {
            cluster: Arc::clone(cluster),
            members: Mutex::new(members),
            resources: Resources { threads: threads.max(2), memory: memory.min(local.memory) },
            recorder: Arc::clone(recorder),
            spill_buffer: Arc::clone(spill_buffer),
        })))
    }

    pub(super) fn members(&self) -> Vec<LiveWorker> {
        self.members.lock().clone()
    }

    /// After a failure: whether any of `used` has died or restarted. The dead are dropped.
    pub(super) async fn has_lost_any(&self, used: &[LiveWorker]) -> Result<bool> {
        let addresses: Vec<_> = used.iter().map(|worker| worker.address.clone()).collect();
        let alive = self.cluster.handshake(&addresses, &self.recorder).await?;
        let has_lost = alive != used;
        *self.members.lock() = alive;
        Ok(has_lost)
    }
}
