//! Waits out a store that asks its clients to slow down.
//!
//! The library has one count of retries for every failure. That must be small, so that a wrong endpoint fails soon, while S3
//! can take minutes to make room for a burst of requests.

use std::env;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tamis_model::{Error, Result};
use tokio::time::{Instant, sleep};

const PATIENCE: &str = "TAMIS_S3_THROTTLE_SECONDS";
const DEFAULT_SECONDS: u64 = 300;
/// A request is sent again as it was signed, and a signature lasts for 15 minutes.
const MOST_SECONDS: u64 = 600;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// Too Many Requests, and S3's Slow Down.
const THROTTLED: [u16; 2] = [429, 503];

/// Makes clients that send a throttled request again, for up to so long.
#[derive(Clone, Debug)]
pub(super) struct PatientConnector {
    pub patience: Duration,
    last_client: Arc<Mutex<Option<HttpClient>>>,
}

/// One such client.
#[derive(Debug)]
struct PatientClient {
    client: HttpClient,
    patience: Duration,
}

impl PatientConnector {
    /// The library makes a bucket's own client after any that fetch credentials.
    pub fn last_client(&self) -> Option<HttpClient> {
        self.last_client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn of_environment() -> Result<Self> {
        match env::var(PATIENCE).map_or(Ok(DEFAULT_SECONDS), |written| written.parse()) {
            Ok(seconds @ 1..=MOST_SECONDS) => {
                Ok(Self { patience: Duration::from_secs(seconds), last_client: Arc::default() })
            }
            _ => Err(Error::invalid(format!(
                "{PATIENCE} must be a whole number, from 1 to {MOST_SECONDS}"
            ))),
        }
    }
}

impl HttpConnector for PatientConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        let patient = HttpClient::new(PatientClient { client, patience: self.patience });
        Ok(self.last_client.lock().unwrap_or_else(PoisonError::into_inner).insert(patient).clone())
    }
}

#[async_trait::async_trait]
impl HttpService for PatientClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let deadline = Instant::now() + self.patience;
        let mut pause = FIRST_PAUSE;
        loop {
            let response = self.client.execute(request.clone()).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if !THROTTLED.contains(&response.status().as_u16()) || left.is_zero() {
                return Ok(response);
            }
            drop(response);
            // Requests that were refused together must not come back together.
            sleep(pause.mul_f64(rand::random_range(0.5..1.0)).min(left)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
