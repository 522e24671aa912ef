//! Mutual authentication between nodes, before any other traffic.
//!
//! With certificates, both ends present one. With a secret, the client sends a magic and a nonce,
//! the server sends its nonce, and each then sends an HMAC of both nonces and of the TLS session,
//! if any. The client proves itself first, so that connecting to the port yields nothing to guess
//! the secret from.
//!
//! While a cluster changes its secret or its TLS, a node accepts the old way and the new one. It
//! tries each in turn, the more secure first.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::certificates::Certificates;
use super::scram::{Hash, is_same};
use crate::config::ClusterTls;
use crate::io::system::random_bytes;
use crate::io::{PeerAuthenticator, Socket, explain_handshake_error};
use crate::tls::Session;

/// Doubles as a version: a change to the exchange or the key derivation needs a new magic.
const MAGIC: &[u8] = b"RMau";
const KEY_ITERATIONS: u32 = 16384;
/// How a TLS handshake begins.
const TLS_RECORD: u8 = 0x16;
/// The size of a nonce and of a proof.
const TOKEN_BYTES: usize = 32;

pub(super) struct SecretAuthenticator {
    certificates: Option<Arc<Certificates>>,
    is_tls_optional: bool,
    /// `None` is the lack of a secret, and comes last.
    keys: Vec<Option<Vec<u8>>>,
}

fn refused(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}

fn key_of(secret: &[u8]) -> Vec<u8> {
    Hash::Sha256.salted(secret, b"ringmill cluster", KEY_ITERATIONS)
}

impl SecretAuthenticator {
    /// `secrets` has the node's own, and any other that it accepts.
    pub(super) fn if_configured(
        certificates: Option<Arc<Certificates>>,
        tls: ClusterTls,
        secrets: Vec<Option<Vec<u8>>>,
    ) -> Option<Arc<dyn PeerAuthenticator>> {
        let certificates = certificates.filter(|_| tls != ClusterTls::Off);
        let mut keys = Vec::from_iter(secrets.iter().map(|it| it.as_deref().map(key_of)));
        keys.sort_by_key(Option::is_none);
        let is_tls_optional = certificates.is_some() && tls == ClusterTls::Optional;
        (certificates.is_some() || keys.iter().any(Option::is_some)).then(|| {
            Arc::new(Self {
                certificates,
                is_tls_optional,
                keys,
            }) as _
        })
    }
}

/// The client's proof, then the server's.
fn proofs(key: &[u8], socket: &Socket, nonces: [&[u8]; 2]) -> io::Result<[Vec<u8>; 2]> {
    let session = socket.with_tls(Session::fingerprint).transpose()?;
    let session = session.unwrap_or_default();
    Ok([1, 2]
        .map(|side| Hash::Sha256.sign(key, &[&[side], nonces[0], nonces[1], &session].concat())))
}

/// Which of the `proofs` the other end sends.
async fn expect(socket: &Socket, proofs: impl IntoIterator<Item = &Vec<u8>>) -> io::Result<usize> {
    let sent = socket.read_exactly(TOKEN_BYTES).await?;
    proofs
        .into_iter()
        .position(|proof| is_same(&sent, proof))
        .ok_or_else(|| refused("it has another cluster secret"))
}

impl PeerAuthenticator for SecretAuthenticator {
    fn attempts(&self) -> usize {
        self.keys.len() * (1 + usize::from(self.is_tls_optional))
    }

    fn call<'a>(
        &'a self,
        socket: &'a mut Socket,
        host: &'a str,
        attempt: usize,
    ) -> LocalBoxFuture<'a, io::Result<()>> {
        let call = async move {
            if let Some(certificates) = self
                .certificates
                .as_ref()
                .filter(|_| attempt < self.keys.len())
            {
                let config = certificates.current().peer_client.clone();
                socket.start_tls(Session::client(config, host)?).await?;
            }
            let Some(key) = &self.keys[attempt % self.keys.len()] else {
                return Ok(());
            };
            let nonce = random_bytes::<TOKEN_BYTES>();
            socket.write_all(&[MAGIC, &nonce].concat()).await?;
            let other = socket.read_exactly(TOKEN_BYTES).await?;
            let [own, expected] = proofs(key, socket, [&nonce, &other])?;
            socket.write_all(&own).await?;
            expect(socket, [&expected]).await.map(drop)
        };
        Box::pin(async { call.await.map_err(explain_handshake_error) })
    }

    fn answer<'a>(&'a self, socket: &'a mut Socket) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            if let Some(certificates) = &self.certificates
                && (!self.is_tls_optional || socket.peek().await? == TLS_RECORD)
            {
                let config = certificates.current().peer_server.clone();
                socket.start_tls(Session::server(config)?).await?;
            }
            let needs_secret = self.keys.iter().all(Option::is_some);
            if !needs_secret
                && (self.keys.iter().all(Option::is_none) || socket.peek().await? != MAGIC[0])
            {
                return Ok(());
            }
            if socket.read_exactly(MAGIC.len()).await? != MAGIC {
                return Err(refused("it has no cluster secret, or other TLS settings"));
            }
            let (other, nonce) = (
                socket.read_exactly(TOKEN_BYTES).await?,
                random_bytes::<TOKEN_BYTES>(),
            );
            socket.write_all(&nonce).await?;
            let all = self
                .keys
                .iter()
                .flatten()
                .map(|key| proofs(key, socket, [&other, &nonce]))
                .collect::<io::Result<Vec<_>>>()?;
            let matched = expect(socket, all.iter().map(|[expected, _]| expected)).await?;
            socket.write_all(&all[matched][1]).await
        })
    }
}

#[cfg(test)]
mod tests {
    /// A different key would break rolling upgrades.
    #[test]
    fn a_secret_gives_the_key_that_released_nodes_make() {
        let start = 0xc3d96b85d9c6fb1ecccad3f3e18f0c28_u128;
        assert_eq!(super::key_of(b"secret")[..16], start.to_be_bytes());
    }
}
