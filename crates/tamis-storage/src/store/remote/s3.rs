//! Sets up a client of S3's protocol from the environment, and from a profile of AWS's.

use std::env;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use tamis_model::{Error, ErrorKind, Result};
use url::Url;

use super::aws_profile::Profile;
use super::throttling::PatientConnector;
use super::unfinished::SignedBucket;

/// The library's.
const DEFAULT_REGION: &str = "us-east-1";
/// For any failure but throttling.
const RETRIES: usize = 6;
const LONGEST_RETRYING: Duration = Duration::from_secs(120);

/// A bucket's client and, unless its requests go unsigned, the means to send it others.
pub(super) type Clients = (AmazonS3, Option<SignedBucket>);

/// The secrets that clients have been given.
static SECRETS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A server that refuses a signature quotes the request, token and all.
pub(super) fn without_secrets(text: &str) -> String {
    let secrets = SECRETS.lock().unwrap_or_else(PoisonError::into_inner);
    secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "***"))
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

fn is_on(builder: &AmazonS3Builder, setting: Setting) -> bool {
    let value = builder.get_config_value(&setting).unwrap_or_default();
    ["1", "true", "on", "yes", "y"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn endpoint_of(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&Setting::S3Endpoint).or(builder.get_config_value(&Setting::Endpoint))
}

fn parse_endpoint(written: &str) -> Result<Url> {
    let url = Url::parse(written).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let is_plain = |url: &Url| {
        url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    // It is not repeated, since it may hold a password.
    url.filter(is_plain).ok_or_else(|| {
        Error::invalid(
            "the store's endpoint is no plain URL; write it as https://host or http://host:port",
        )
    })
}

/// The library sends a virtual-hosted request to the endpoint as it stands, whichever bucket is asked for. So the
/// bucket's name is put before the host's, unless it is there already.
fn in_host(builder: AmazonS3Builder, mut endpoint: Url, bucket: &str) -> Result<AmazonS3Builder> {
    let refusal = || {
        Error::invalid(
            "a bucket's name cannot go before an endpoint that is an IP address; give a host's name, or unset AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
        )
    };
    let host = endpoint.domain().ok_or_else(refusal)?.to_string();
    if !host.starts_with(&format!("{bucket}.")) {
        endpoint.set_host(Some(&format!("{bucket}.{host}"))).map_err(|_| refusal())?;
    }
    Ok(builder
        .with_virtual_hosted_style_request(true)
        .with_config(Setting::S3Endpoint, endpoint.as_str().trim_end_matches('/')))
}

/// The library panics on a value that cannot be in a header or a host's name.
fn check_values(builder: &AmazonS3Builder) -> Result<()> {
    let in_header: fn(char) -> bool = |c| c.is_ascii_graphic();
    let in_host = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let checks = [
        (Setting::AccessKeyId, "key's id", in_header),
        (Setting::SecretAccessKey, "secret key", |c| !c.is_control()),
        (Setting::Token, "session token", in_header),
        (Setting::Region, "region", in_host),
    ];
    for (setting, name, is_allowed) in checks {
        if builder.get_config_value(&setting).is_some_and(|value| !value.chars().all(is_allowed)) {
            return Err(Error::invalid(format!(
                "the {name} has a space, a line break or another character that it cannot have; set it again"
            )));
        }
    }
    Ok(())
}

fn build(mut builder: AmazonS3Builder, bucket: &str) -> Result<Clients> {
    check_values(&builder)?;
    let secrets = [Setting::SecretAccessKey, Setting::Token]
        .map(|setting| builder.get_config_value(&setting));
    SECRETS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .extend(secrets.into_iter().flatten().filter(|secret| !secret.is_empty()));
    let connector = PatientConnector::of_environment()?;
    // Only an endpoint that was written with `http://` is affected.
    if env::var_os("AWS_ALLOW_HTTP").is_none() {
        builder = builder.with_allow_http(true);
    }
    let retry = RetryConfig {
        max_retries: RETRIES,
        retry_timeout: LONGEST_RETRYING.min(connector.patience),
        ..RetryConfig::default()
    };
    let [is_unsigned, is_requester_paying] =
        [Setting::SkipSignature, Setting::RequestPayer].map(|setting| is_on(&builder, setting));
    let region = builder.get_config_value(&Setting::Region).unwrap_or(DEFAULT_REGION.into());
    let built = builder
        .with_bucket_name(bucket)
        .with_retry(retry)
        .with_http_connector(connector.clone())
        .build();
    let store = built
        .map_err(|cause| Error::wrap(ErrorKind::Invalid, "check the AWS_* variables", cause))?;
    let client = connector.last_client().filter(|_| !is_unsigned);
    Ok((
        store.clone(),
        client.map(|client| SignedBucket { store, client, region, is_requester_paying }),
    ))
}

/// The environment prevails. The default profile is read only if that has no credentials.
fn configured() -> Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env();
    let profile = match env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()) {
        None if has_credentials() => Profile::default(),
        chosen => Profile::read(chosen)?,
    };
    if !has_credentials() {
        let (id, secret) = profile.keys()?.ok_or_else(|| Error::invalid("there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials"))?;
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
        builder =
            profile.get("aws_session_token").into_iter().fold(builder, AmazonS3Builder::with_token);
    }
    for (setting, key) in [(Setting::Region, "region"), (Setting::Endpoint, "endpoint_url")] {
        if let Some(value) =
            profile.get(key).filter(|_| builder.get_config_value(&setting).is_none())
        {
            builder = builder.with_config(setting, value);
        }
    }
    Ok(builder)
}

pub(super) fn connect(bucket: &str) -> Result<Clients> {
    let builder = configured()?;
    let is_virtual_hosted = is_on(&builder, Setting::VirtualHostedStyleRequest);
    match endpoint_of(&builder).as_deref().map(parse_endpoint).transpose()? {
        Some(endpoint) if is_virtual_hosted => build(in_host(builder, endpoint, bucket)?, bucket),
        Some(endpoint) => build(
            builder.with_config(Setting::S3Endpoint, endpoint.as_str().trim_end_matches('/')),
            bucket,
        ),
        None => build(builder, bucket),
    }
}

/// `authority` is the bucket, which Alibaba's own tools may follow with the endpoint's host.
pub(super) fn connect_to_oss(authority: &str) -> Result<Clients> {
    let variable = |name| env::var(name).ok().filter(|value: &String| !value.is_empty());
    let mut builder = match (variable("OSS_ACCESS_KEY_ID"), variable("OSS_ACCESS_KEY_SECRET")) {
        (Some(id), Some(secret)) => {
            let keyed =
                AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret);
            variable("OSS_SESSION_TOKEN").into_iter().fold(keyed, AmazonS3Builder::with_token)
        }
        (None, None) if variable("AWS_ACCESS_KEY_ID").is_some() => AmazonS3Builder::from_env(),
        _ => {
            return Err(Error::invalid(
                "there are no credentials for OSS; set OSS_ACCESS_KEY_ID and OSS_ACCESS_KEY_SECRET",
            ));
        }
    };
    let written = variable("OSS_ENDPOINT").or(endpoint_of(&builder));
    let written = written.ok_or_else(|| {
        Error::invalid(
            "set OSS_ENDPOINT to the bucket's endpoint, such as oss-cn-hangzhou.aliyuncs.com",
        )
    })?;
    let endpoint = parse_endpoint(&if written.contains("://") {
        written
    } else {
        format!("https://{written}")
    })?;
    let bucket = match authority.split_once('.') {
        None => authority,
        Some((bucket, host)) if endpoint.domain() == Some(host) => bucket,
        Some((_, host)) => {
            return Err(Error::invalid(format!(
                "the path names the endpoint {host}, and the keys are for another; set OSS_ENDPOINT to it"
            )));
        }
    };
    let of_host = endpoint.domain().and_then(|host| host.split('.').next()?.strip_prefix("oss-"));
    if let Some(region) =
        variable("OSS_REGION").or(of_host.map(|region| region.trim_end_matches("-internal").into()))
    {
        builder = builder.with_region(region);
    }
    // OSS takes only virtual-hosted requests. A gateway that has no name can take only the other kind.
    match endpoint.domain() {
        Some(_) => build(in_host(builder, endpoint, bucket)?, bucket),
        None => build(
            builder
                .with_virtual_hosted_style_request(false)
                .with_config(Setting::S3Endpoint, endpoint),
            bucket,
        ),
    }
}
