//! Trusts certificates signed by the configured ones, and the configured ones themselves. Without
//! the latter, the output of `openssl req -x509` would be rejected as a CA certificate.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::Decode;

#[derive(Debug)]
pub(crate) struct Trust {
    roots: Arc<RootCertStore>,
    configured: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    revocation_lists: Vec<CertificateRevocationListDer<'static>>,
    /// Only with revocation lists.
    revocation_check: Option<Arc<WebPkiServerVerifier>>,
}

impl Trust {
    pub(crate) fn of(configured: Vec<CertificateDer<'static>>) -> io::Result<Arc<Self>> {
        Self::with_revocations(configured, Vec::new())
    }

    /// A certificate whose issuer has no list here counts as not revoked.
    pub(crate) fn with_revocations(
        configured: Vec<CertificateDer<'static>>,
        revocation_lists: Vec<CertificateRevocationListDer<'static>>,
    ) -> io::Result<Arc<Self>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(configured.iter().cloned());
        if roots.is_empty() {
            return Err(io::Error::other("none of the CA certificates can be used"));
        }
        let roots = Arc::new(roots);
        let check = WebPkiServerVerifier::builder_with_provider(roots.clone(), super::provider())
            .with_crls(revocation_lists.clone())
            .allow_unknown_revocation_status();
        let check = (!revocation_lists.is_empty())
            .then(|| check.build())
            .transpose();
        Ok(Arc::new(Self {
            revocation_check: check.map_err(|it| {
                io::Error::other(format!(
                    "a revocation list cannot be used, and must be of version 2: {it}"
                ))
            })?,
            revocation_lists,
            roots,
            configured,
            algorithms: super::provider().signature_verification_algorithms,
        }))
    }

    /// The verifier for a client listener. With `is_optional`, a client may present no certificate.
    pub(crate) fn for_clients(&self, is_optional: bool) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let builder =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone(), super::provider())
                .with_crls(self.revocation_lists.clone())
                .allow_unknown_revocation_status();
        let builder = match is_optional {
            true => builder.allow_unauthenticated(),
            false => builder,
        };
        builder.build().map_err(io::Error::other)
    }

    fn check_server(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        // The verifier checks the name last, and the callers check that themselves.
        let any_name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        if let Some(check) = &self.revocation_check
            && let Err(
                error @ Error::InvalidCertificate(CertificateError::Revoked)
                | error @ Error::InvalidCertRevocationList(_),
            ) = check.verify_server_cert(leaf, chain, &any_name, &[], now)
        {
            return Err(error);
        }
        if self.configured.contains(leaf) {
            return check_dates(leaf, now);
        }
        let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, chain, now, algorithms)
    }
}

fn check_dates(certificate: &CertificateDer<'_>, now: UnixTime) -> Result<(), Error> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let (dates, now) = (parsed.tbs_certificate.validity, now.as_secs());
    if now < dates.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet.into())
    } else if now > dates.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

/// Both of rustls's traits ask for these.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_server(leaf, chain, now)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

/// For the cluster listener, where the connecting node must present a server certificate too.
impl ClientCertVerifier for Trust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_server(leaf, chain, now)?;
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}
