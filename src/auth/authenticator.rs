//! A node's security state outside the metadata: its certificates, admin user, cluster secret and
//! quota usage.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::certificates::Certificates;
use super::meter::{Meter, Meters};
use super::peer_authenticator::SecretAuthenticator;
use super::quota::QuotaType;
use super::scram::{Credential, Hash, ITERATIONS, is_same};
use super::subject;
use super::tokens::TokenValidator;
use super::{AccessLevel, ClientAuth, Credentials, Principal, SecurityMetadata};
use crate::config::text::decode;
use crate::config::{PrincipalRules, Settings};
use crate::io::system::random_bytes;
use crate::io::{PeerAuthenticator, Socket, compute, now};
use crate::tls::{Session, read_small};

/// The size of the cache of verified passwords.
const VERIFIED_MAX: usize = 10_000;

pub(crate) struct Authenticator {
    is_enforcing: bool,
    /// Subjects are in their canonical form.
    super_users: BTreeSet<String>,
    principal_rules: PrincipalRules,
    tokens: Option<TokenValidator>,
    admin: Option<(String, Credentials)>,
    certificates: Option<Arc<Certificates>>,
    pub(crate) peers: Option<Arc<dyn PeerAuthenticator>>,
    /// A random key, drawn at start-up, for decoy salts and for the MACs in `verified`.
    key: [u8; 32],
    verified: Mutex<HashMap<String, Vec<u8>>>,
    meters: Meters,
}

/// Reads a file that holds one line, and trims the whitespace around it.
pub(crate) fn read_password(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = read_small(path)?;
    // A secret need not be text: random bytes are a key as they are.
    let secret = decode(&bytes).map_or(bytes, String::into_bytes);
    let problem = match secret.trim_ascii() {
        [] => "is empty",
        line if line.contains(&b'\n') || line.contains(&b'\r') => "has more than one line",
        line if line.contains(&0) => "has a zero byte",
        line => return Ok(line.to_vec()),
    };
    Err(io::Error::other(format!(
        "the secret in {path:?} {problem}"
    )))
}

impl Authenticator {
    pub(crate) fn load(settings: &Settings) -> io::Result<Self> {
        let read = |path: &Option<_>| Option::as_deref(path).map(read_password).transpose();
        let (key, password) = (random_bytes(), read(&settings.admin_password_file)?);
        let admin = (settings.admin_user.clone().zip(password.as_ref())).map(|(name, password)| {
            let credential = |&hash: &Hash| {
                let salt = salt_for(&key, &name, hash);
                (
                    hash,
                    Credential::of_password(hash, password, salt, *ITERATIONS.start()),
                )
            };
            let credentials = Hash::ALL.iter().map(credential).collect();
            (name, credentials)
        });
        let certificates = Certificates::watch(settings)?;
        let mut secrets = vec![read(&settings.cluster_secret_file)?.or(password)];
        if let Some(path) = &settings.cluster_fallback_secret_file {
            secrets.push(
                (!settings.accepts_nodes_without_secret())
                    .then(|| read_password(path))
                    .transpose()?,
            );
        }
        let super_users = settings.super_users.iter().chain(&settings.admin_user);
        Ok(Self {
            is_enforcing: settings.needs_login,
            super_users: super_users
                .map(|it| subject::canonical(it).unwrap_or(it.clone()))
                .collect(),
            principal_rules: settings.principal_rules.clone(),
            tokens: TokenValidator::if_configured(settings)?,
            peers: (settings.cluster_listen.as_ref()).and_then(|_| {
                SecretAuthenticator::if_configured(
                    certificates.clone(),
                    settings.cluster_tls,
                    secrets,
                )
            }),
            admin,
            certificates,
            key,
            verified: Mutex::default(),
            meters: Meters::default(),
        })
    }

    /// Starts TLS on a client's connection. True if the client has a certificate.
    pub(crate) async fn secure(
        &self,
        socket: &mut Socket,
        client_auth: ClientAuth,
    ) -> io::Result<bool> {
        let certificates = self
            .certificates
            .as_ref()
            .ok_or(io::ErrorKind::Unsupported)?;
        let session = Session::server(certificates.current().for_clients(client_auth))?;
        socket.start_tls(session).await?;
        Ok(socket.with_tls(Session::has_certificate) == Some(true))
    }

    fn named(&self, user: &str, address: IpAddr) -> Principal {
        let canonical = subject::canonical(user);
        let is_super = self
            .super_users
            .contains(canonical.as_deref().unwrap_or(user));
        let access_level = match self.is_enforcing && !is_super {
            true => AccessLevel::Restricted,
            false => AccessLevel::Unrestricted,
        };
        Principal {
            user: user.to_owned(),
            ..Principal::anonymous(address, access_level)
        }
    }

    /// The principal of a client that gives no password: its certificate's subject, if it has one.
    pub(crate) fn principal_without_sasl(
        &self,
        socket: &Socket,
        address: IpAddr,
    ) -> io::Result<Principal> {
        let subject = socket.with_tls(Session::subject).flatten();
        let Some(subject) = subject
            .map(|it| subject::as_java_spells(&it))
            .filter(|it| !it.is_empty())
        else {
            let level = if self.is_enforcing {
                AccessLevel::Unauthenticated
            } else {
                AccessLevel::Unrestricted
            };
            return Ok(Principal::anonymous(address, level));
        };
        match self.principal_rules.apply(&subject) {
            Some(user) if !user.is_empty() => Ok(self.named(&user, address)),
            _ => Err(io::Error::other(format!(
                "ssl.principal.mapping.rules gives no user name for {subject:?}"
            ))),
        }
    }

    pub(crate) fn takes_tokens(&self) -> bool {
        self.tokens.is_some()
    }

    /// Also returns how much longer the token is valid.
    pub(crate) async fn log_in_with_token(
        &self,
        token: &str,
        address: IpAddr,
    ) -> Result<(Principal, Duration), &'static str> {
        let tokens = self.tokens.as_ref().ok_or("this broker takes no tokens")?;
        let (user, lifetime) = tokens.validate(token).await?;
        Ok((self.named(&user, address), lifetime))
    }

    /// The principal of a client whose password has been verified.
    pub(super) fn user(&self, user: &str, address: IpAddr) -> Principal {
        Principal {
            is_stored: !self.is_admin(user),
            ..self.named(user, address)
        }
    }

    pub(crate) fn is_admin(&self, user: &str) -> bool {
        (self.admin.as_ref()).is_some_and(|(name, _)| name == user)
    }

    /// For the log of a failed login. People type passwords where names belong, so only a name
    /// that exists is shown.
    pub(crate) fn loggable<'a>(&self, security: &SecurityMetadata, user: &'a str) -> &'a str {
        self.credentials(security, user)
            .map_or("(unknown)", |_| user)
    }

    fn credentials<'a>(
        &'a self,
        security: &'a SecurityMetadata,
        user: &str,
    ) -> Option<&'a Credentials> {
        match &self.admin {
            Some((name, credentials)) if name == user => Some(credentials),
            _ => security.users.get(user),
        }
    }

    /// An unknown user gets a decoy that no password matches, so that user names cannot be probed.
    pub(super) fn credential(
        &self,
        security: &SecurityMetadata,
        user: &str,
        hash: Hash,
    ) -> Credential {
        let known = self
            .credentials(security, user)
            .and_then(|it| it.get(&hash));
        known.cloned().unwrap_or_else(|| {
            let (salted, salt) = (random_bytes::<32>(), salt_for(&self.key, user, hash));
            Credential::of_salted(hash, &salted, salt, *ITERATIONS.start())
        })
    }

    /// Hashing takes milliseconds, so it runs on a helper thread, and a correct password is cached.
    pub(crate) async fn log_in(
        &self,
        security: &SecurityMetadata,
        user: &str,
        password: &[u8],
        address: IpAddr,
    ) -> Option<Principal> {
        let hashes = self.credentials(security, user).into_iter().flatten();
        let hash = hashes.map(|(hash, _)| *hash).next().unwrap_or(Hash::Sha256);
        let credential = self.credential(security, user, hash);
        let mac = Hash::Sha256.sign(&self.key, &[&credential.stored_key, password].concat());
        let verified = || self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        if !verified().get(user).is_some_and(|it| is_same(it, &mac)) {
            let password = password.to_vec();
            let is_correct = compute(move || credential.accepts(hash, &password)).await;
            is_correct.ok().filter(|is_correct| *is_correct)?;
            let mut verified = verified();
            if verified.len() >= VERIFIED_MAX {
                verified.clear();
            }
            verified.insert(user.to_owned(), mac);
        }
        Some(self.user(user, address))
    }

    pub(crate) fn meter(
        &self,
        security: &SecurityMetadata,
        kind: QuotaType,
        (user, client): (&str, &str),
    ) -> Option<Arc<Meter>> {
        Some((self.meters).find(&security.quota_for(kind, user, client)?, now()))
    }

    pub(crate) fn connection_meter(
        &self,
        security: &SecurityMetadata,
        address: IpAddr,
    ) -> Option<Arc<Meter>> {
        Some(
            self.meters
                .find(&security.connection_quota(address.to_canonical())?, now()),
        )
    }
}

fn salt_for(key: &[u8], user: &str, hash: Hash) -> Vec<u8> {
    hash.sign(key, user.as_bytes())[..24].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_its_text_or_else_its_bytes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (saved, secret) in [
            (&b"\xef\xbb\xbfkey\r\n"[..], &b"key"[..]),
            (b"\xff\xfek\0e\0y\0", b"key"),
            (b"k\xe9y\n", b"k\xe9y"),
        ] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(read_password(file.path()).unwrap(), secret);
        }
    }
}
