//! The TLS files in the settings, and the cure for each way in which a handshake fails.

use std::fs;

use anyhow::{anyhow, bail};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::settings;

/// The text of PEM files, each seen to hold what it should.
pub struct Files {
    pub authorities: Option<Vec<u8>>,
    pub identity: Option<Identity>,
}

pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Files {
    pub fn read(store: &settings::Store) -> anyhow::Result<Self> {
        let authorities = read::<CertificateDer>("store.ca_file", &store.ca_file, "certificate")?;
        let certificate = read::<CertificateDer>(
            "store.client_cert_file",
            &store.client_cert_file,
            "certificate",
        )?;
        let unencrypted = "private key without a passphrase; `openssl pkey` removes one";
        let identity = match (
            certificate,
            read::<PrivateKeyDer>("store.client_key_file", &store.client_key_file, unencrypted)?,
        ) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => {
                bail!("set both store.client_cert_file and store.client_key_file, or neither");
            }
        };
        Ok(Self {
            authorities,
            identity,
        })
    }

    pub fn are_set(&self) -> bool {
        self.authorities.is_some() || self.identity.is_some()
    }
}

/// The path is not quoted: it is where a key gets pasted by mistake.
fn read<Item: PemObject>(setting: &str, path: &str, item: &str) -> anyhow::Result<Option<Vec<u8>>> {
    if path.is_empty() {
        return Ok(None);
    }
    let text = fs::read_to_string(path)
        .map_err(|why| anyhow!("cannot read {setting} as a PEM file: {why}"))?;
    let pem = text.trim_start_matches('\u{feff}').as_bytes();
    Item::from_pem_slice(pem).map_err(|_| anyhow!("{setting} holds no PEM {item}"))?;
    Ok(Some(pem.into()))
}

const ANOTHER_NAME: [&str; 2] = ["not valid for name", "NotValidForName"];

/// What rustls says, and what the operator can do about it. The client libraries pass on only the text.
const CURES: [(&[&str], &str); 9] = [
    (
        &["CaUsedAsEndEntity"],
        "the server's certificate is marked as a CA, as a plain `openssl req -x509` does; make it again with \
         `-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:HOST,IP:ADDRESS`",
    ),
    (
        &["UnknownIssuer", "BadSignature"],
        "set store.ca_file to the certificate of the CA that signed the server's, with any between them",
    ),
    (
        &ANOTHER_NAME,
        "the server's certificate needs a subjectAltName with the host or address that is dialled; a CN does not count",
    ),
    (
        &["xpired", "not valid yet", "NotValidYet"],
        "renew the certificate, or correct the clock",
    ),
    (
        &["UnsupportedCertVersion"],
        "a certificate is X.509 version 1; sign it again with an extension, such as a subjectAltName",
    ),
    (
        &["KeyMismatch"],
        "store.client_key_file is not the key of store.client_cert_file",
    ),
    (
        &[
            "CertificateRequired",
            "UnknownCA",
            "BadCertificate",
            "DecryptError",
            "UnsupportedCertificate",
        ],
        "set store.client_cert_file and store.client_key_file to a client certificate from a CA that the server trusts",
    ),
    (
        &["invalid peer certificate"],
        "make the server's certificate again, for serverAuth, with SHA-256 and a key of RSA 2048, P-256 or better",
    ),
    (
        &["fatal alert", "incompatible", "corrupt message"],
        "the server must speak TLS 1.2 or 1.3 on this port, with an AEAD cipher, and accept our client certificate if it wants one",
    ),
];

pub fn cure(error: &str) -> Option<&'static str> {
    CURES
        .iter()
        .find(|(signs, _)| signs.iter().any(|sign| error.contains(sign)))
        .map(|(_, cure)| *cure)
}

pub fn is_for_another_name(error: &str) -> bool {
    ANOTHER_NAME.iter().any(|sign| error.contains(sign))
}
