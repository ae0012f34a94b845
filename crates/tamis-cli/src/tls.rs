//! The TLS flags of `tamis serve` and `tamis worker`.

use std::path::PathBuf;

/// The certificate to serve with, or permission to serve without one.
#[derive(Debug, clap::Args)]
pub struct TlsFlags {
    /// Serve only over TLS, with this certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    pub allow_plaintext: bool,
}

impl TlsFlags {
    pub fn certificate_and_key(&self) -> Option<(PathBuf, PathBuf)> {
        self.tls_cert.clone().zip(self.tls_key.clone())
    }
}
