//! The connection to each bucket or name node, and its errors.

use std::collections::BTreeMap;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::ObjectStore;
use object_store::path::Path as Key;
use tamis_model::{Error, ErrorKind, PerProcess, Result, Scheme, Uri};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::s3;
use super::unfinished::SignedBucket;

/// The client of HDFS has no time limit of its own.
const HDFS_TIMEOUT: Duration = Duration::from_secs(60);

/// In the whole process.
pub(super) const REQUESTS_IN_FLIGHT: usize = 256;

/// What is on its way to a store is counted in turns of this size. The process has so many for each core, or for four.
pub(super) const UPLOAD_TURN_BYTES: usize = 1 << 20;
const UPLOAD_TURNS_FOR_A_CORE: usize = 8;

/// One process's connections.
pub(super) struct Network {
    /// Connections have a thread to themselves, so that busy scans cannot time them out.
    pub runtime: Runtime,
    /// By scheme and authority.
    stores: Mutex<BTreeMap<(Scheme, String), Connection>>,
    /// One for each read that is in flight.
    pub turns: Semaphore,
    pub upload_turns: Semaphore,
}

/// The client of one name node or bucket, and for a bucket the means to send it other requests.
type Connection = (Arc<dyn ObjectStore>, Option<Arc<SignedBucket>>);

impl Network {
    pub fn of_process() -> Result<&'static Self> {
        static NETWORK: PerProcess<Network> = PerProcess::empty();
        NETWORK.get_or_try_init(Self::new)
    }

    fn new() -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(
            |cause| {
                Error::new(
                    ErrorKind::Unavailable,
                    format!("cannot start a thread for the network: {cause}"),
                )
            },
        )?;
        Ok(Self {
            runtime,
            stores: Mutex::default(),
            turns: Semaphore::new(REQUESTS_IN_FLIGHT),
            upload_turns: Semaphore::new(
                UPLOAD_TURNS_FOR_A_CORE
                    * std::thread::available_parallelism().map_or(1, usize::from).max(4),
            ),
        })
    }
}

tokio::task_local! {
    /// In its scope, requests are given up once it is cancelled. That is only for reading: a write that was given up
    /// could still arrive, after its writer had cleared up.
    pub static CANCELLED_BY: CancellationToken;
}

/// Runs requests to their end. Meanwhile the caller's own runtime carries on with other work.
pub fn block_on_requests<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = &Network::of_process()?.runtime;
    let cancel = CANCELLED_BY.try_get().unwrap_or_default();
    tokio::task::block_in_place(|| runtime.block_on(cancel.run_until_cancelled(requests)))
        .unwrap_or_else(|| Err(Error::new(ErrorKind::Cancelled, "the statement was cancelled")))
}

/// A key, and the connection to its bucket or name node.
#[derive(Debug)]
pub(super) struct Address {
    pub store: Arc<dyn ObjectStore>,
    pub bucket: Option<Arc<SignedBucket>>,
    scheme: Scheme,
    /// The bucket, or the name node. It is empty for Hadoop's default file system.
    authority: String,
    pub key: Key,
}

impl Address {
    pub fn of(uri: &Uri) -> Result<Self> {
        let rest = uri.path().to_string_lossy();
        let (authority, key) = rest.split_once('/').unwrap_or((&rest, ""));
        let key = Key::parse(key)
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, format_args!("'{uri}'"), cause))?;
        let scheme = uri.scheme();
        let mut stores =
            Network::of_process()?.stores.lock().unwrap_or_else(PoisonError::into_inner);
        let (store, bucket) = match stores.get(&(scheme, authority.into())) {
            Some(connection) => connection.clone(),
            None => connect(scheme, authority).map_err(|error| error.within(uri))?,
        };
        stores.insert((scheme, authority.into()), (Arc::clone(&store), bucket.clone()));
        Ok(Self { store, bucket, scheme, authority: authority.into(), key })
    }

    pub fn uri_of(&self, key: &Key) -> Uri {
        Uri::new(self.scheme, format!("{}/{key}", self.authority))
    }

    /// Waits for one request about its key. `action` is a verb for the error.
    pub async fn request<T>(
        &self,
        action: &str,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let answer = match self.scheme.is_hadoop() {
            true => tokio::time::timeout(HDFS_TIMEOUT, request).await.unwrap_or_else(|_| {
                let source = format!("there was no answer in {} s", HDFS_TIMEOUT.as_secs()).into();
                Err(object_store::Error::Generic { store: "HDFS", source })
            }),
            false => request.await,
        };
        answer.map_err(|cause| self.failed(action, cause))
    }

    fn failed(&self, action: &str, cause: object_store::Error) -> Error {
        let head = format!("cannot {action} {}", self.uri_of(&self.key));
        if let object_store::Error::NotFound { .. } = cause {
            return Error::new(ErrorKind::NotFound, format!("{head}: it does not exist"))
                .with_source(cause);
        } else if let object_store::Error::InvalidPath { source } = &cause {
            return Error::unsupported(format!(
                "{head}: it has a key that Tamis cannot ask for, such as one with `//`; move that to a plain name: {source}"
            ));
        }
        let deepest =
            std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source());
        let mut text = cause.to_string();
        let root = deepest.last().map(ToString::to_string);
        text.extend(root.filter(|root| !text.contains(root)).map(|root| format!(": {root}")));
        let mut shown = s3::without_secrets(&text);
        let has_secret = shown != text;
        let advice = match self.scheme {
            Scheme::S3 => {
                "the request to S3 failed; check AWS_ENDPOINT_URL, AWS_REGION and the keys"
            }
            Scheme::Oss => "the request to OSS failed; check OSS_ENDPOINT and the keys",
            _ => {
                // A name node sends its whole stack.
                shown.truncate(shown.find("\n\tat ").unwrap_or(shown.len()));
                "the request to HDFS failed; check HADOOP_CONF_DIR and HADOOP_USER_NAME"
            }
        };
        let error =
            Error::new(ErrorKind::Unavailable, format!("{head}: {advice}, or try again: {shown}"));
        if has_secret { error } else { error.with_source(cause) }
    }
}

fn connect(scheme: Scheme, authority: &str) -> Result<Connection> {
    let of_bucket = |(store, signed): s3::Clients| (Arc::new(store) as _, signed.map(Arc::new));
    Ok(match scheme {
        Scheme::S3 => of_bucket(s3::connect(authority)?),
        Scheme::Oss => of_bucket(s3::connect_to_oss(authority)?),
        _ => {
            let builder =
                HdfsObjectStoreBuilder::new().with_url(format!("{}{authority}/", scheme.prefix()));
            let built =
                builder.with_io_runtime(Network::of_process()?.runtime.handle().clone()).build();
            (Arc::new(built.map_err(|cause| Error::wrap(ErrorKind::Invalid, "give the name node's host and port, or set HADOOP_CONF_DIR to the directory of core-site.xml and hdfs-site.xml", cause))?), None)
        }
    })
}
