//! libpq's three ways to trust a server's certificate. rustls by itself has only the strictest.

use std::sync::Arc;

use rustls::{
    CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext},
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::tls;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// The connection is encrypted, and nothing is checked.
    Anyone,
    Signed,
    SignedAndNamed,
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    authorities: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn connector(self, files: tls::Files) -> anyhow::Result<MakeRustlsConnect> {
        let authorities = match &files.authorities {
            Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            None if self == Self::Anyone => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.clone());
        #[expect(
            deprecated,
            reason = "the Redis client uses ring too, and a second provider would add megabytes"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            trust: self,
            authorities,
            roots,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));

        let mut config = match files.identity {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let chain = CertificateDer::pem_slice_iter(&own.certificate)
                    .flatten()
                    .collect();
                let key = PrivateKeyDer::from_pem_slice(&own.key)?;
                builder.with_client_auth_cert(chain, key).map_err(|why| {
                    let why = why.to_string();
                    anyhow::anyhow!(
                        "cannot use the client certificate: {}",
                        tls::cure(&why).unwrap_or(&why)
                    )
                })?
            }
        };
        // PostgreSQL 17 wants this with sslnegotiation=direct.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust != Trust::Anyone {
            let parsed = ParsedCertificate::try_from(own)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // The dates are checked first.
                Err(Error::InvalidCertificate(
                    fault @ (ExpiredContext { .. }
                    | NotValidYetContext { .. }
                    | Expired
                    | NotValidYet),
                )) => {
                    return Err(fault.into());
                }
                // A self-signed certificate that is itself in the CA file needs no chain.
                Err(_) if self.authorities.contains(own) => {}
                verified => verified?,
            }
        }
        if self.trust == Trust::SignedAndNamed {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
