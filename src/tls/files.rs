//! Reads certificates, keys and revocation lists from PEM files.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use x509_cert::Certificate;
use x509_cert::crl::CertificateList;
use x509_cert::der::{Decode, Encode};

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

pub(crate) fn read_revocation_lists(
    path: &Path,
) -> io::Result<Vec<CertificateRevocationListDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateRevocationListDer::pem_slice_iter(&read_pem(path)?).collect();
    let mut lists = (found.ok().filter(|found| !found.is_empty())).ok_or_else(|| {
        io::Error::other(format!(
            "{path:?} holds no whole revocation list in PEM form (-----BEGIN X509 CRL-----)"
        ))
    })?;
    // rustls reads only the first list of each issuer, so that must be the newest.
    lists.sort_by_cached_key(|it| {
        CertificateList::from_der(it)
            .ok()
            .map(|it| it.tbs_cert_list.this_update.to_unix_duration())
    });
    lists.reverse();
    Ok(lists)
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
        let unusable = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot use {certificate:?} with {key:?}: {cause}"))
        };
        let signer = (super::provider().key_provider.load_private_key(secret))
            .map_err(|it| unusable(&it))?;
        let pair = CertifiedKey::new(chain, signer);
        let is_match = match pair.keys_match() {
            Ok(()) => true,
            Err(rustls::Error::InconsistentKeys(_)) => false,
            // rustls cannot read a version 1 certificate, but it can present one.
            Err(cause) => {
                let leaf = Certificate::from_der(&pair.cert[0]).map_err(|_| unusable(&cause))?;
                let public = leaf.tbs_certificate.subject_public_key_info.to_der().ok();
                public.as_deref() == pair.key.public_key().as_deref()
            }
        };
        if !is_match {
            return Err(io::Error::other(format!(
                "{key:?} is not the key of the first certificate in {certificate:?}"
            )));
        }
        Ok(Self(Arc::new(pair)))
    }

    pub(crate) fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    pub(super) fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}
