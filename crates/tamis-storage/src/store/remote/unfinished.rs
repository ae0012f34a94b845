//! Finds and ends multipart uploads that were never finished. No listing of objects shows them, and their parts are paid for.
//!
//! The library has no call that lists them, so that one request is made here.

use std::time::Duration;

use http::{Method, Request, StatusCode};
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpRequestBody};
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::signer::Signer;
use serde::Deserialize;

/// What it takes to send a bucket a request of our own.
#[derive(Clone, Debug)]
pub(super) struct SignedBucket {
    pub store: AmazonS3,
    pub client: HttpClient,
    pub region: String,
    pub is_requester_paying: bool,
}

/// One page of S3's answer to ListMultipartUploads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct UploadsPage {
    upload: Vec<ListedUpload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
}

/// One upload on such a page.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUpload {
    key: String,
    upload_id: String,
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "S3", source: cause.into() }
}

impl SignedBucket {
    /// A store that has no such call, or keys that may not make it, have an empty page.
    async fn list(&self, prefix: &str, after: &UploadsPage) -> object_store::Result<UploadsPage> {
        let mut url = self.store.signed_url(Method::GET, &Key::default(), Duration::ZERO).await?;
        let markers = [
            ("key-marker", &*after.next_key_marker),
            ("upload-id-marker", &after.next_upload_id_marker),
        ];
        url.query_pairs_mut()
            .clear()
            .append_pair("uploads", "")
            .append_pair("prefix", prefix)
            .extend_pairs(markers.into_iter().filter(|(_, marker)| !marker.is_empty()));
        let mut request =
            Request::get(url.as_str()).body(HttpRequestBody::empty()).map_err(failed)?;
        let credential = self.store.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region)
            .with_request_payer(self.is_requester_paying)
            .authorize(&mut request, None);
        let response = self.client.execute(request).await.map_err(failed)?;
        match response.status() {
            StatusCode::OK => {
                quick_xml::de::from_reader(&response.into_body().bytes().await.map_err(failed)?[..])
                    .map_err(failed)
            }
            StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
            | StatusCode::METHOD_NOT_ALLOWED
            | StatusCode::NOT_IMPLEMENTED => Ok(UploadsPage::default()),
            status => Err(failed(format!("listing unfinished uploads gave {status}"))),
        }
    }

    /// The key and the id of each.
    pub async fn uploads_below(&self, directory: &Key) -> object_store::Result<Vec<(Key, String)>> {
        let prefix =
            if directory.as_ref().is_empty() { String::new() } else { format!("{directory}/") };
        let mut page = UploadsPage::default();
        let mut found = Vec::new();
        loop {
            page = self.list(&prefix, &page).await?;
            let keyed = page
                .upload
                .drain(..)
                .filter_map(|upload| Some((Key::parse(upload.key).ok()?, upload.upload_id)));
            found.extend(keyed.filter(|(key, _)| key.prefix_matches(directory)));
            if !page.is_truncated
                || page.next_key_marker.len() + page.next_upload_id_marker.len() == 0
            {
                return Ok(found);
            }
        }
    }

    pub async fn abort(&self, key: &Key, id: &String) -> object_store::Result<()> {
        self.store.abort_multipart(key, id).await
    }
}
