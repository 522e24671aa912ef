//! Mutual authentication between nodes, before any other traffic.
//!
//! With certificates, both ends present one. With a secret, the client sends a magic and a nonce,
//! the server sends its nonce, and each then sends an HMAC of both nonces and of the TLS session,
//! if any. The client proves itself first, so that connecting to the port yields nothing to guess
//! the secret from.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use super::certificates::Certificates;
use super::scram::{Hash, is_same};
use crate::io::system::random_bytes;
use crate::io::{PeerAuthenticator, Socket, explain_handshake_error};
use crate::tls::Session;

/// Doubles as a version: a change to the exchange or the key derivation needs a new magic.
const MAGIC: &[u8] = b"RMau";
const KEY_ITERATIONS: u32 = 16384;
/// The size of a nonce and of a proof.
const TOKEN_BYTES: usize = 32;

pub(super) struct SecretAuthenticator {
    certificates: Option<Arc<Certificates>>,
    key: Option<Vec<u8>>,
}

fn refused(why: &str) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why)
}

fn key_of(secret: &[u8]) -> Vec<u8> {
    Hash::Sha256.salted(secret, b"ringmill cluster", KEY_ITERATIONS)
}

impl SecretAuthenticator {
    pub(super) fn if_configured(
        certificates: Option<Arc<Certificates>>,
        secret: Option<Vec<u8>>,
    ) -> Option<Arc<dyn PeerAuthenticator>> {
        let key = secret.as_deref().map(key_of);
        (certificates.is_some() || key.is_some()).then(|| Arc::new(Self { certificates, key }) as _)
    }
}

/// The client's proof, then the server's.
fn proofs(key: &[u8], socket: &Socket, nonces: [&[u8]; 2]) -> io::Result<[Vec<u8>; 2]> {
    let session = socket.with_tls(Session::fingerprint).transpose()?;
    let session = session.unwrap_or_default();
    Ok([1, 2]
        .map(|side| Hash::Sha256.sign(key, &[&[side], nonces[0], nonces[1], &session].concat())))
}

async fn expect(socket: &Socket, proof: &[u8]) -> io::Result<()> {
    match is_same(&socket.read_exactly(TOKEN_BYTES).await?, proof) {
        true => Ok(()),
        false => Err(refused("it has another cluster secret")),
    }
}

impl PeerAuthenticator for SecretAuthenticator {
    fn call<'a>(
        &'a self,
        socket: &'a mut Socket,
        host: &'a str,
    ) -> LocalBoxFuture<'a, io::Result<()>> {
        let call = async move {
            if let Some(certificates) = &self.certificates {
                let config = certificates.current().peer_client.clone();
                socket.start_tls(Session::client(config, host)?).await?;
            }
            let Some(key) = &self.key else { return Ok(()) };
            let nonce = random_bytes::<TOKEN_BYTES>();
            socket.write_all(&[MAGIC, &nonce].concat()).await?;
            let other = socket.read_exactly(TOKEN_BYTES).await?;
            let [own, expected] = proofs(key, socket, [&nonce, &other])?;
            socket.write_all(&own).await?;
            expect(socket, &expected).await
        };
        Box::pin(async { call.await.map_err(explain_handshake_error) })
    }

    fn answer<'a>(&'a self, socket: &'a mut Socket) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            if let Some(certificates) = &self.certificates {
                let config = certificates.current().peer_server.clone();
                socket.start_tls(Session::server(config)?).await?;
            }
            let Some(key) = &self.key else { return Ok(()) };
            if socket.read_exactly(MAGIC.len()).await? != MAGIC {
                return Err(refused("it has no cluster secret, or other TLS settings"));
            }
            let (other, nonce) = (
                socket.read_exactly(TOKEN_BYTES).await?,
                random_bytes::<TOKEN_BYTES>(),
            );
            socket.write_all(&nonce).await?;
            let [expected, own] = proofs(key, socket, [&other, &nonce])?;
            expect(socket, &expected).await?;
            socket.write_all(&own).await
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
