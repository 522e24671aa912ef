//! The token issuer's public keys (RFC 7517). A thread fetches them, and the last good set stays in
//! use while the issuer is down.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock, mpsc};
use std::time::{Duration, Instant};

use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::config::text::decode_lossy;
use crate::io::{now, sleep};
use crate::tls::read_small;

const REPLY_BYTES_MAX: u64 = 1 << 20;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Anyone can send a token with an unknown key, and must not flood the issuer that way.
const FETCH_PAUSE_MIN: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// How long a login waits for a fetch.
const WAIT_MAX: Duration = Duration::from_secs(3);
const WAIT_STEP: Duration = Duration::from_millis(20);

type Keys = Vec<(Option<String>, DecodingKey)>;

pub(super) struct Jwks {
    keys: RwLock<Arc<Keys>>,
    /// Counts the starts and the ends of fetches, so it is odd during one.
    progress: AtomicU64,
    wanted: mpsc::SyncSender<()>,
}

/// A set may also hold keys for encryption, and kinds that are unknown here.
fn parse(bytes: &[u8]) -> io::Result<Keys> {
    let set: serde_json::Value = serde_json::from_str(&decode_lossy(bytes))?;
    let usable = |key: &serde_json::Value| {
        let key: Jwk = serde_json::from_value(key.clone()).ok()?;
        // Whoever can read a symmetric key could sign with it.
        let is_for_signatures = !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
            && key.common.public_key_use != Some(PublicKeyUse::Encryption);
        let decoding = DecodingKey::from_jwk(&key)
            .ok()
            .filter(|_| is_for_signatures)?;
        Some((key.common.key_id, decoding))
    };
    let keys = set["keys"]
        .as_array()
        .ok_or(io::Error::other("it has no list of \"keys\""))?;
    Ok(keys.iter().filter_map(usable).collect())
}

fn fetch(url: &str) -> io::Result<Keys> {
    if let Some(path) = url.strip_prefix("file:") {
        return parse(&read_small(
            path.strip_prefix("//").unwrap_or(path).as_ref(),
        )?);
    }
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = system.iter().map(|it| Certificate::from_der(it).to_owned());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crate::tls::provider());
    let config = ureq::Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::from(roots)).build())
        .https_only(url.starts_with("https"))
        .timeout_global(Some(FETCH_TIMEOUT));
    let mut reply = config
        .build()
        .new_agent()
        .get(url)
        .call()
        .map_err(io::Error::other)?;
    let body = reply.body_mut().with_config().limit(REPLY_BYTES_MAX);
    parse(&body.read_to_vec().map_err(io::Error::other)?)
}

impl Jwks {
    pub(super) fn watch(url: String, refresh: Duration) -> io::Result<Arc<Self>> {
        let (wanted, requests) = mpsc::sync_channel(1);
        let jwks = Arc::new(Self {
            keys: RwLock::default(),
            progress: AtomicU64::new(0),
            wanted,
        });
        let shared = jwks.clone();
        let follow = move || {
            loop {
                let (pause, began) = (
                    shared.refresh(&url).map_or(RETRY_PAUSE, |()| refresh),
                    Instant::now(),
                );
                let _ = requests.recv_timeout(pause.min(refresh));
                std::thread::sleep(FETCH_PAUSE_MIN.min(refresh).saturating_sub(began.elapsed()));
            }
        };
        std::thread::Builder::new()
            .name("jwks".into())
            .spawn(follow)?;
        Ok(jwks)
    }

    fn refresh(&self, url: &str) -> io::Result<()> {
        self.progress.fetch_add(1, SeqCst);
        let outcome = fetch(url).map(|keys| {
            if keys.is_empty() {
                tracing::warn!(
                    ?url,
                    "the token issuer lists no usable key, so no token is accepted"
                );
            }
            *self.keys.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(keys);
        });
        self.progress.fetch_add(1, SeqCst);
        outcome.inspect_err(|error| {
            tracing::warn!(
                ?url,
                "cannot fetch the token issuer's keys, so any earlier ones stay in use: {:?}",
                error.to_string()
            );
        })
    }

    fn known(&self, id: Option<&str>) -> Vec<DecodingKey> {
        let keys = self
            .keys
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let fitting = keys
            .iter()
            .filter(|it| id.is_none() || it.0.is_none() || it.0.as_deref() == id);
        fitting.map(|it| it.1.clone()).collect()
    }

    /// The keys that a token with this `kid` may be signed with. If there are none, the issuer may
    /// have rotated its keys, so this waits for a fetch that starts from now on.
    pub(super) async fn find(&self, id: Option<&str>) -> Vec<DecodingKey> {
        let (fetched, deadline) = (
            self.progress.load(SeqCst).next_multiple_of(2) + 2,
            now() + WAIT_MAX,
        );
        loop {
            let is_over = self.progress.load(SeqCst) >= fetched || now() >= deadline;
            let keys = self.known(id);
            if is_over || !keys.is_empty() {
                return keys;
            }
            let _ = self.wanted.try_send(());
            sleep(WAIT_STEP).await;
        }
    }
}
