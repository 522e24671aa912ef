//! Reads certificates and keys from PEM files.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::config::text::decode_lossy;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// Reads a PEM or password file. An error names the file, and quotes none of it.
pub(crate) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (std::fs::File::open(path))
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause| io::Error::other(format!("cannot read {path:?}: {cause}")))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("{path:?} is larger than 1 MiB")));
    }
    Ok(bytes)
}

/// Trims each line, since pasted PEM is often indented.
fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    let text = decode_lossy(&read_small(path)?);
    let lines = text.lines().map(str::trim_ascii);
    Ok(Vec::from_iter(lines.filter(|it| !it.is_empty()))
        .join("\n")
        .into_bytes())
}

pub(crate) fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    // The parser's own message could quote a key in the same file.
    (found.ok().filter(|found| !found.is_empty())).ok_or_else(|| {
        io::Error::other(format!(
            "{path:?} holds no whole certificate in PEM form (-----BEGIN CERTIFICATE-----)"
        ))
    })
}

/// A certificate chain and its private key.
pub(crate) struct Identity(Arc<CertifiedKey>);

impl Identity {
    pub(crate) fn read(certificate: &Path, key: &Path) -> io::Result<Self> {
        let chain = read_certificates(certificate)?;
        let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?).map_err(|_| {
            io::Error::other(format!(
                "{key:?} holds no whole private key in PEM form, or it has a passphrase"
            ))
        })?;
        let pair = CertifiedKey::from_der(chain, secret, &super::provider()).map_err(|cause| {
            io::Error::other(match cause {
                rustls::Error::InconsistentKeys(_) => {
                    format!("{key:?} is not the key of the first certificate in {certificate:?}")
                }
                _ => format!("cannot use {certificate:?} with {key:?}: {cause}"),
            })
        })?;
        Ok(Self(Arc::new(pair)))
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    pub(super) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}
