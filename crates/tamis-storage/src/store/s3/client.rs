//! The connection to each bucket, and its errors.

use std::collections::BTreeMap;
use std::env;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use tamis_model::{Error, ErrorKind, Result, Scheme, Uri};
use tokio::runtime::{Builder, Runtime};

const RETRIES: usize = 6;
const LONGEST_RETRYING: Duration = Duration::from_secs(120);
const SECRETS: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Runs requests to their end. Meanwhile the caller's own runtime carries on with other work.
pub(super) fn block_on_requests<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    // Connections have a thread to themselves, so that busy scans cannot time them out.
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
    let runtime = RUNTIME.as_ref().map_err(|cause| {
        Error::new(ErrorKind::Unavailable, format!("cannot start a thread for S3: {cause}"))
    })?;
    tokio::task::block_in_place(|| runtime.block_on(requests))
}

/// A key, and the connection to its bucket.
#[derive(Debug)]
pub(super) struct Address {
    pub store: AmazonS3,
    bucket: String,
    pub key: Key,
}

impl Address {
    pub fn of(uri: &Uri) -> Result<Self> {
        static STORES: Mutex<BTreeMap<String, AmazonS3>> = Mutex::new(BTreeMap::new());
        let rest = uri.path().to_string_lossy();
        let (bucket, key) = rest.split_once('/').unwrap_or((&rest, ""));
        let key = Key::parse(key)
            .map_err(|cause| Error::wrap(ErrorKind::Invalid, format_args!("'{uri}'"), cause))?;
        let mut stores = STORES.lock().unwrap_or_else(PoisonError::into_inner);
        let store = match stores.get(bucket) {
            Some(store) => store.clone(),
            None => connect(bucket).map_err(|error| error.within(uri))?,
        };
        stores.entry(bucket.into()).or_insert_with(|| store.clone());
        Ok(Self { store, bucket: bucket.into(), key })
    }

    pub fn uri_of(&self, key: &Key) -> Uri {
        Uri::new(Scheme::S3, format!("{}/{key}", self.bucket))
    }

    /// For `map_err`, as [`Error::io`].
    pub fn failed(&self, action: &str) -> impl Fn(object_store::Error) -> Error {
        move |cause| {
            let uri = self.uri_of(&self.key);
            let head = format!("cannot {action} {uri}");
            if let object_store::Error::NotFound { .. } = cause {
                return Error::new(ErrorKind::NotFound, format!("{head}: it does not exist"))
                    .with_source(cause);
            }
            let deepest = std::iter::successors(Some(&cause as &dyn std::error::Error), |error| {
                error.source()
            });
            let mut text = cause.to_string();
            let root = deepest.last().map(ToString::to_string);
            text.extend(root.filter(|root| !text.contains(root)).map(|root| format!(": {root}")));
            // A server that refuses a signature quotes the request, token and all.
            let mut has_secret = false;
            for secret in SECRETS.iter().flat_map(env::var).filter(|value| !value.is_empty()) {
                has_secret |= text.contains(&secret);
                text = text.replace(&secret, "***");
            }
            let message = format!(
                "{head}: the request to S3 failed; check AWS_ENDPOINT_URL, AWS_REGION and the keys, or try again: {text}"
            );
            let error = Error::new(ErrorKind::Unavailable, message);
            if has_secret { error } else { error.with_source(cause) }
        }
    }
}

/// Whether the environment says where credentials come from. If it does not, the library would
/// ask a cloud's metadata address for them, which anywhere else is a long wait for a wrong error.
fn has_credentials() -> bool {
    let ways: [&[&str]; 5] = [
        &["AWS_ACCESS_KEY_ID"],
        &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
        &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
        &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        &["AWS_METADATA_ENDPOINT"],
    ];
    ways.iter().any(|names| names.iter().all(|name| env::var(name).is_ok()))
        || env::var("AWS_SKIP_SIGNATURE").is_ok_and(|value| value == "true")
}

fn connect(bucket: &str) -> Result<AmazonS3> {
    if !has_credentials() {
        return Err(Error::invalid(
            "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        ));
    }
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: LONGEST_RETRYING,
        ..RetryConfig::default()
    };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    // Only an endpoint that was written with `http://` is affected.
    if env::var_os("AWS_ALLOW_HTTP").is_none() {
        builder = builder.with_allow_http(true);
    }
    builder
        .build()
        .map_err(|cause| Error::wrap(ErrorKind::Invalid, "check the AWS_* variables", cause))
}
