//! `tamis serve`: PostgreSQL's wire protocol, with our own dialect.
//!
//! Each connection has a session, forked from one that holds the flags' settings. Sessions block,
//! so every call on one is made through `block_in_place`.

mod catalog;
mod connection;
mod parameters;
mod protocol;
mod results;
mod startup;

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pgwire::error::{ErrorInfo, PgWireError};
use tamis::{ErrorKind, Session};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use self::protocol::Handlers;
use self::startup::Gate;
use crate::log_file::LogFile;
use crate::output::say;
use crate::signals::Waiter;
use crate::stop::Stop;

/// How long cancelled statements have to clear up when the server is stopped.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5432")]
    listen: String,

    /// A directory or s3:// prefix that SQL may reach, besides the warehouse. May be repeated
    #[arg(long, value_name = "DIR")]
    pub root: Vec<PathBuf>,

    /// Refuse every statement that writes
    #[arg(long)]
    pub read_only: bool,

    /// How many clients may be connected at once
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=500))]
    max_connections: u16,

    /// Serve only over TLS, with this certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
}

/// `code` is an SQLSTATE.
fn refusal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("ERROR".into(), code.into(), message.into())))
}

/// As [`refusal`], and it ends the connection.
fn fatal(code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new("FATAL".into(), code.into(), message.into())))
}

fn failed(error: tamis::Error) -> PgWireError {
    let code = match error.kind() {
        ErrorKind::Invalid => "42000",
        ErrorKind::NotFound => "42P01",
        ErrorKind::Forbidden => "42501",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::Conflict => "40001",
        ErrorKind::Unavailable => "53000",
        ErrorKind::Cancelled => "57014",
        ErrorKind::Corrupt => "XX001",
        _ => "XX000",
    };
    // A message on the wire ends at its first zero.
    refusal(code, error.to_string().replace('\0', "\\0"))
}

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?;
    #[allow(deprecated, reason = "the cluster and S3 already build ring")]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?;
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(Arc::new(config).into())
}

pub fn run(flags: &Flags, session: Session, job_log: Option<LogFile>) -> Result<(), Stop> {
    let password = std::env::var("TAMIS_PASSWORD").ok().filter(|password| !password.is_empty());
    let password = password.ok_or_else(|| {
        Stop::WrongFlag(
            "a server needs a password; set TAMIS_PASSWORD to what clients are to give".into(),
        )
    })?;
    let tls = flags
        .tls_cert
        .as_ref()
        .zip(flags.tls_key.as_ref())
        .map(|(certificate, key)| acceptor(certificate, key));
    let tls = tls
        .transpose()
        .map_err(|cause| Stop::WrongFlag(format!("check --tls-cert and --tls-key: {cause}")))?;
    let listen = &flags.listen;
    let cannot = |cause| Stop::Failed(format!("cannot listen on '{listen}': {cause}"));
    let addresses: Vec<_> = listen.to_socket_addrs().map_err(cannot)?.collect();
    if addresses.iter().any(|address| !address.ip().is_loopback())
        && tls.is_none()
        && !flags.allow_plaintext
    {
        return Err(Stop::WrongFlag(format!(
            "{listen} is beyond loopback, where rows would travel in the clear; give --tls-cert and \
             --tls-key, or else --allow-plaintext"
        )));
    }

    let mut signals = Waiter::new()?;
    let runtime = tokio::runtime::Runtime::new().map_err(cannot)?;
    let listener = runtime.block_on(TcpListener::bind(&addresses[..])).map_err(cannot)?;
    say(&format!("server listening on {}", listener.local_addr().map_err(cannot)?));
    let gate = Arc::new(Gate::new(&password, tls.is_some(), flags.max_connections.into()));
    let session = Arc::new(session);
    let job_log = job_log.map(Arc::new);
    let stopping = Arc::clone(&gate);
    let shared = Arc::clone(&session);
    runtime.spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let handlers = Handlers::new(&gate, &shared, job_log.clone());
                    tokio::spawn(pgwire::tokio::process_socket(socket, tls.clone(), handlers));
                }
                // Most likely it is out of descriptors, until a client leaves.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    signals.wait();
    stopping.cancel_all();
    runtime.shutdown_timeout(GRACE);
    Ok(())
}
