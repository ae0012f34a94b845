//! TLS to PostgreSQL, with libpq's three degrees of trust.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tamis_model::{Error, ErrorKind, Result};
use tokio_postgres_rustls::MakeRustlsConnect;

/// What a server's certificate must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    None,
    /// That a trusted authority signed it.
    Authority,
    /// And that it is for the host that was asked for.
    AuthorityAndHost,
}

/// Holds a server to a [`Verification`]. It must always have its certificate's key.
#[derive(Debug)]
struct Verifier {
    verification: Verification,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verification != Verification::None {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &self.authorities,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.verification == Verification::AuthorityAndHost {
                verify_server_name(&certificate, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// `file` has the authorities to trust, in place of the system's.
pub fn connector(verification: Verification, file: Option<&str>) -> Result<MakeRustlsConnect> {
    let mut authorities = RootCertStore::empty();
    match file {
        _ if verification == Verification::None => {}
        Some(file) => {
            let read = CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let certificates = read.map_err(|cause| {
                Error::wrap(
                    ErrorKind::Invalid,
                    format_args!("cannot read sslrootcert {file}"),
                    cause,
                )
            })?;
            if authorities.add_parsable_certificates(certificates).0 == 0 {
                return Err(Error::invalid(format!(
                    "sslrootcert {file} has no certificate in PEM format"
                )));
            }
        }
        None => drop(
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        ),
    }
    #[allow(deprecated, reason = "the cluster and S3 already build ring")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        verification,
        authorities,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::internal(cause.to_string()))?;
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(MakeRustlsConnect::new(config))
}
