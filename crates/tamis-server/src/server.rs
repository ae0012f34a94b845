//! The listening socket, and the threads that serve it.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tamis::Session;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::connection::JobListener;
use crate::protocol::Handlers;
use crate::startup::ClientRegistry;

/// How long cancelled statements have to clear up when the server is stopped.
const GRACE: Duration = Duration::from_secs(3);

/// Whom a server lets in, and how.
pub struct ServerOptions {
    pub password: String,
    /// The PEM files of a certificate and its key. With them, only TLS is served.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// Whether it may listen beyond loopback without TLS.
    pub allow_plaintext: bool,
    pub max_connections: usize,
    pub on_job: Option<JobListener>,
}

/// Why a server could not start.
#[derive(Debug)]
pub enum StartError {
    /// The certificate or its key cannot be used.
    Tls(Box<dyn std::error::Error>),
    /// The address is beyond loopback, and there is no TLS.
    Plaintext,
    Listen(io::Error),
}

/// A running server.
pub struct Server {
    address: SocketAddr,
    clients: Arc<ClientRegistry>,
    runtime: Runtime,
    /// Async code must not be the last to hold it.
    _session: Arc<Session>,
}

impl Server {
    /// Serves at `listen` until it is stopped. Each client gets a fork of `session`.
    pub fn start(
        listen: &str,
        session: Session,
        options: ServerOptions,
    ) -> Result<Self, StartError> {
        let tls = options.tls.as_ref().map(|(certificate, key)| acceptor(certificate, key));
        let tls = tls.transpose().map_err(StartError::Tls)?;
        let addresses: Vec<_> = listen.to_socket_addrs().map_err(StartError::Listen)?.collect();
        let is_local = addresses.iter().all(|address| address.ip().is_loopback());
        if !is_local && tls.is_none() && !options.allow_plaintext {
            return Err(StartError::Plaintext);
        }
        let runtime = Runtime::new().map_err(StartError::Listen)?;
        let listener =
            runtime.block_on(TcpListener::bind(&addresses[..])).map_err(StartError::Listen)?;
        let address = listener.local_addr().map_err(StartError::Listen)?;

        let clients = Arc::new(ClientRegistry::new(
            &options.password,
            tls.is_some(),
            options.max_connections,
        ));
        let session = Arc::new(session);
        runtime.spawn(accept_clients(
            listener,
            tls,
            Arc::clone(&clients),
            Arc::clone(&session),
            options.on_job,
        ));
        Ok(Self { address, clients, runtime, _session: session })
    }

    /// The address that it listens on, with the port that it was given if it asked for 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Cancels the statements that are running, and gives them a moment to end.
    pub fn stop(self) {
        self.clients.cancel_all();
        self.runtime.shutdown_timeout(GRACE);
    }
}

async fn accept_clients(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    clients: Arc<ClientRegistry>,
    session: Arc<Session>,
    on_job: Option<JobListener>,
) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let handlers = Handlers::new(&clients, &session, on_job.clone());
                tokio::spawn(pgwire::tokio::process_socket(socket, tls.clone(), handlers));
            }
            // Most likely it is out of descriptors, until a client leaves.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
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
