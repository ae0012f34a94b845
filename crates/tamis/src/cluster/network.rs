//! Connections to workers, and who may make them.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, StringViewArray};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::hash_utils::create_hashes;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tamis_model::key_filter::hash_rows;
use tamis_model::{Error, ErrorKind, PerProcess};
use tokio::runtime::{Builder, Runtime};
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Code, Status};
use tower::ServiceExt;
use url::Url;

use crate::error::{DataFusionResult, EngineError, Result};
use crate::library_text::{ConnectionFault, with_causes};

/// A worker that says nothing for this long is taken for dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const STREAM_WINDOW: u32 = 4 << 20;
/// HTTP/2's largest window. With a smaller one, streams that nobody is reading yet could starve the
/// others.
pub(super) const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const TOKEN_HEADER: &str = "authorization";

/// What it takes to call a cluster's workers.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ClusterAccess {
    /// The secret that the coordinator and all its workers share.
    pub token: String,
    /// If set, workers are called over TLS, and trusted by the certificates in this PEM file.
    pub tls_ca: Option<PathBuf>,
}

impl fmt::Debug for ClusterAccess {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClusterAccess").field("tls_ca", &self.tls_ca).finish_non_exhaustive()
    }
}

/// A worker's answer to a handshake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct WorkerInfo {
    pub build: String,
    pub threads: usize,
    pub memory: usize,
    /// It differs after a restart.
    pub instance: String,
}

/// It goes up whenever a message between a coordinator and its workers changes.
const PROTOCOL: u32 = 3;

/// The version, and a sample of the hashes that shuffles and Bloom filters rely on. They may
/// differ between processors, and rows would then be lost in silence.
pub(super) fn build() -> Result<String> {
    let probe = ["tamis", "a key that is too long to be held in its view"];
    let probe = [Arc::new(StringViewArray::from_iter_values(probe)) as ArrayRef];
    let ours = hash_rows(&probe)?;
    let mut theirs = [0; 2];
    create_hashes(&probe, REPARTITION_RANDOM_STATE.random_state(), &mut theirs)?;
    let sample = ours.iter().chain(&theirs).fold(0, |all, byte| all ^ byte) as u32;
    let version = env!("CARGO_PKG_VERSION");
    Ok(format!("{version} for {} ({sample:08x}, protocol {PROTOCOL})", std::env::consts::ARCH))
}

pub(super) fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read(path).map_err(Error::io("read", path))?;
    if String::from_utf8_lossy(&text).contains("-----BEGIN ") {
        Ok(text)
    } else {
        Err(EngineError::invalid(format!("{} is not in PEM format", path.display())))
    }
}

/// Connections have threads to themselves, so that busy scans cannot time them out.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::empty();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let built = RUNTIME.get_or_try_init(|| {
        Builder::new_multi_thread().worker_threads(cores.div_ceil(4)).enable_all().build()
    });
    built.map_err(|cause| EngineError::no_threads(&cause))
}

/// The credentials for calling workers, and the open connections to them.
#[derive(Clone, Debug)]
pub(super) struct Network {
    token: HeaderValue,
    tls: Option<ClientTlsConfig>,

    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Network {
    pub fn new(access: &ClusterAccess) -> Result<Self> {
        if access.token.trim().is_empty() {
            return Err(EngineError::invalid(
                "a cluster needs a token; set TAMIS_CLUSTER_TOKEN to the same secret everywhere",
            ));
        }
        let token = format!("Bearer {}", BASE64_STANDARD.encode(&access.token));
        let mut token = HeaderValue::try_from(token).map_err(EngineError::unexpected)?;
        token.set_sensitive(true);
        let trust = |pem| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        Ok(Self {
            token,
            tls: access.tls_ca.as_deref().map(read_pem).transpose()?.map(trust),

            channels: Arc::default(),
        })
    }

    /// For a worker: lets a call through only if it has the token.
    pub fn admit(&self, call: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        let given =
            call.metadata().get(TOKEN_HEADER).map_or(&[][..], |value| value.as_encoded_bytes());
        if given.ct_eq(self.token.as_bytes()).into() {
            Ok(call)
        } else {
            Err(Status::unauthenticated("the cluster token is wrong"))
        }
    }

    pub fn url(&self, address: &str) -> Result<Url> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let has_port =
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = Url::parse(&format!("{scheme}://{address}")).ok();
        url.filter(|_| has_port && !address.contains(['/', '@', '?', '#'])).ok_or_else(|| {
            EngineError::invalid(format!("a worker's address must be HOST:PORT, not '{address}'"))
        })
    }

    /// It connects when first used, and again after a failure.
    pub fn client(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let wrong = |cause: &(dyn std::error::Error + 'static)| {
            EngineError::invalid(format!("cannot call {url}: {}", with_causes(cause)))
        };
        let mut channels = self.channels.lock();
        let channel = match channels.get(url) {
            Some(known) => known.clone(),
            None => {
                let mut endpoint = Channel::from_shared(url.to_string())
                    .map_err(|cause| wrong(&cause))?
                    .connect_timeout(SILENCE_TIMEOUT)
                    .http2_keep_alive_interval(PING_INTERVAL)
                    .keep_alive_timeout(SILENCE_TIMEOUT)
                    .initial_stream_window_size(STREAM_WINDOW)
                    .initial_connection_window_size(CONNECTION_WINDOW);
                if let Some(tls) = self.tls.clone() {
                    endpoint = endpoint.tls_config(tls).map_err(|cause| wrong(&cause))?;
                }
                let _inside = runtime()?.enter();
                channels.entry(url.clone()).or_insert(endpoint.connect_lazy()).clone()
            }
        };
        let token = self.token.clone();
        let with_token = channel.map_request(move |mut call: Request<_>| {
            call.headers_mut().insert(TOKEN_HEADER, token.clone());
            call
        });
        Ok(create_worker_client(BoxCloneSyncChannel::new(with_token)))
    }

    /// A worker that does not answer is [`ErrorKind::Unavailable`]. One that is set up wrongly is not.
    pub async fn handshake(&self, address: &str) -> Result<WorkerInfo> {
        let url = self.url(address)?;
        let mut client = self.client(&url)?;
        let asked = runtime()?.spawn(async move {
            tokio::time::timeout(SILENCE_TIMEOUT, client.get_worker_info(GetWorkerInfoRequest {}))
                .await
        });
        let silent = |why: String| {
            self.channels.lock().remove(&url);
            EngineError::new(
                ErrorKind::Unavailable,
                format!("worker {address} does not answer: {why}"),
            )
        };
        let refused = |why: String| EngineError::invalid(format!("worker {address} {why}"));
        let answer = match asked.await? {
            Err(_) => return Err(silent(format!("it said nothing for {SILENCE_TIMEOUT:?}"))),
            Ok(Ok(answer)) => answer.version,
            Ok(Err(error)) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                let code = cause.downcast_ref().map(Status::code);
                let why = with_causes(cause);
                let fault = ConnectionFault::of(cause);
                return Err(match code {
                    Some(Code::Unauthenticated) => refused(
                        "refuses the cluster token; set TAMIS_CLUSTER_TOKEN to the same secret everywhere".into(),
                    ),
                    _ if fault == Some(ConnectionFault::NotTrusted) => {
                        refused(format!("is not trusted; check its --tls-cert, and --tls-ca here: {why}"))
                    }
                    _ if self.tls.is_none() && fault != Some(ConnectionFault::NotReached) => {
                        silent(format!("{why}; if it uses TLS, give --tls-ca"))
                    }
                    _ => silent(why),
                });
            }
        };
        let ours = build()?;
        match serde_json::from_str::<WorkerInfo>(&answer) {
            Ok(info) if info.build == ours => Ok(info),
            other => {
                let theirs = other.map_or("unknown".into(), |info| info.build);
                Err(refused(format!(
                    "has version {theirs}, and this is {ours}; run one build everywhere"
                )))
            }
        }
    }

    /// As [`Self::handshake`], outside any runtime.
    pub fn handshake_blocking(&self, address: &str) -> Result<WorkerInfo> {
        runtime()?.block_on(self.handshake(address))
    }
}

#[async_trait]
impl ChannelResolver for Network {
    async fn get_worker_client_for_url(
        &self,
        url: &Url,
    ) -> DataFusionResult<Box<dyn WorkerChannel>> {
        Ok(self.client(url)?)
    }
}
