//! Certificates and keys, from PEM files as people have them.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

const FILE_BYTES_MAX: u64 = 1 << 20;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// Without a BOM. An error names the file.
pub(crate) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (std::fs::File::open(path))
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause| io::Error::other(format!("cannot read {path:?}: {cause}")))?;
    let fault = match &bytes[..] {
        _ if bytes.len() as u64 > FILE_BYTES_MAX => "is larger than 1 MiB",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "is in UTF-16; save it as UTF-8",
        _ => return Ok(bytes.strip_prefix(BOM).unwrap_or(&bytes).to_vec()),
    };
    Err(io::Error::other(format!("{path:?} {fault}")))
}

/// Lines that were pasted from elsewhere often have spaces around them.
fn read_pem(path: &Path) -> io::Result<Vec<u8>> {
    let text = read_small(path)?;
    let lines = text.split(|byte| b"\r\n".contains(byte));
    Ok(Vec::from_iter(lines.map(<[u8]>::trim_ascii)).join(&b'\n'))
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

/// A certificate, those that vouch for it, and its key.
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
