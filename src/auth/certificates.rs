//! The node's TLS configuration, which is reloaded when its files change.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use rustls::server::NoClientAuth;
use rustls::{ClientConfig, ServerConfig};

use crate::config::Settings;
use crate::tls::{
    Identity, Trust, client_config, read_certificates, read_revocation_lists, read_small,
    server_config,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Whether a client must present a certificate. It applies only with a client CA.
#[derive(Clone, Copy)]
pub(crate) enum ClientAuth {
    Required,
    Optional,
}

pub(super) struct Configs {
    required: Arc<ServerConfig>,
    optional: Arc<ServerConfig>,
    pub(super) peer_server: Arc<ServerConfig>,
    pub(super) peer_client: Arc<ClientConfig>,
}

impl Configs {
    pub(super) fn for_clients(&self, client_auth: ClientAuth) -> Arc<ServerConfig> {
        match client_auth {
            ClientAuth::Required => self.required.clone(),
            ClientAuth::Optional => self.optional.clone(),
        }
    }
}

struct Files {
    certificate: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
    cluster_ca: Option<PathBuf>,
    crl: Option<PathBuf>,
}

impl Files {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let all = [&self.certificate, &self.key].into_iter();
        let all = all
            .chain(&self.client_ca)
            .chain(&self.cluster_ca)
            .chain(&self.crl);
        all.map(|path| read_small(path).ok()).collect()
    }

    fn load(&self) -> io::Result<Arc<Configs>> {
        let identity = Identity::read(&self.certificate, &self.key)?;
        let read = |path: &Option<PathBuf>| path.as_deref().map(read_certificates).transpose();
        let client_ca = read(&self.client_ca)?;
        let revoked = self
            .crl
            .as_deref()
            .map(read_revocation_lists)
            .transpose()?
            .unwrap_or_default();
        let trust = |authorities| Trust::with_revocations(authorities, revoked.clone());
        let peers = trust(read(&self.cluster_ca)?.unwrap_or_else(|| {
            // Trust only the leaf: the rest of the chain may belong to a public CA.
            [
                client_ca.as_deref().unwrap_or_default(),
                &identity.chain()[..1],
            ]
            .concat()
        }))?;
        let clients = client_ca.map(trust).transpose()?;
        let for_clients = |is_optional| match &clients {
            Some(trust) => server_config(&identity, trust.for_clients(is_optional)?),
            None => server_config(&identity, Arc::new(NoClientAuth)),
        };
        Ok(Arc::new(Configs {
            required: for_clients(false)?,
            optional: for_clients(true)?,
            peer_server: server_config(&identity, peers.clone())?,
            peer_client: client_config(peers, Some(&identity))?,
        }))
    }
}

pub(super) struct Certificates(RwLock<Arc<Configs>>);

impl Certificates {
    pub(super) fn watch(settings: &Settings) -> io::Result<Option<Arc<Self>>> {
        let Some((certificate, key)) = settings.tls_cert.clone().zip(settings.tls_key.clone())
        else {
            return Ok(None);
        };
        let files = Files {
            certificate,
            key,
            client_ca: settings.tls_client_ca.clone(),
            cluster_ca: settings.tls_cluster_ca.clone(),
            crl: settings.tls_crl.clone(),
        };
        let mut last_loaded = files.contents();
        let certificates = Arc::new(Self(RwLock::new(files.load()?)));
        let shared = certificates.clone();
        let follow = move || {
            let mut before = last_loaded.clone();
            loop {
                std::thread::sleep(POLL_INTERVAL);
                let now = files.contents();
                // Wait for two equal reads, since a certificate and its key are not replaced
                // atomically.
                if now == before && now != last_loaded {
                    shared.reload(&files);
                    last_loaded.clone_from(&now);
                }
                before = now;
            }
        };
        std::thread::Builder::new()
            .name("certificates".into())
            .spawn(follow)?;
        Ok(Some(certificates))
    }

    fn reload(&self, files: &Files) {
        match files.load() {
            Ok(configs) => {
                *self.0.write().unwrap_or_else(PoisonError::into_inner) = configs;
                tracing::info!("new connections use the changed certificates");
            }
            Err(error) => tracing::warn!("keeping the previous certificates: {error}"),
        }
    }

    pub(super) fn current(&self) -> Arc<Configs> {
        (self.0.read().unwrap_or_else(PoisonError::into_inner)).clone()
    }
}
