//! The flags with which a client secures its connections and logs in.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::ClientConfig;

use crate::auth::read_password;
use crate::auth::sasl::Mechanism;
use crate::auth::scram::Hash;
use crate::tls::{Identity, Trust, client_config, read_certificates};

const PASSWORD_VARIABLE: &str = "RINGMILL_PASSWORD";

#[derive(Clone, Default, clap::Args)]
pub struct SecurityFlags {
    /// Speak TLS, and trust the system's CAs unless --tls-ca is given
    #[arg(long, global = true)]
    tls: bool,
    /// Speak TLS, and trust these CAs
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Speak TLS, and show this certificate
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Log in as this user, with the password in --password-file or RINGMILL_PASSWORD
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// A file with that user's password
    #[arg(long, global = true, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN [default: SCRAM-SHA-256]
    #[arg(long, global = true, value_name = "NAME", requires = "user", value_parser = mechanism)]
    sasl_mechanism: Option<Mechanism>,
}

fn mechanism(name: &str) -> Result<Mechanism, &'static str> {
    Mechanism::named(name)
        .filter(|it| *it != Mechanism::OAuthBearer)
        .ok_or("expected SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN")
}

pub(super) struct Credentials {
    pub(super) user: String,
    pub(super) password: Vec<u8>,
    pub(super) mechanism: Mechanism,
    /// The last salt and iteration count, and the salted password that they gave.
    salted: Mutex<(Vec<u8>, u32, Vec<u8>)>,
}

impl Credentials {
    /// The salted password. It is cached, since loadgen opens thousands of connections.
    pub(super) fn salted(&self, hash: Hash, salt: &[u8], iterations: u32) -> Vec<u8> {
        let last = &mut *self.salted.lock().unwrap_or_else(PoisonError::into_inner);
        if (&last.0[..], last.1) != (salt, iterations) {
            *last = (
                salt.into(),
                iterations,
                hash.salted(&self.password, salt, iterations),
            );
        }
        last.2.clone()
    }
}

#[derive(Clone, Default)]
pub struct Security {
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) credentials: Option<Arc<Credentials>>,
}

impl Security {
    /// The value of an HTTP `Authorization` header.
    pub fn basic_authorization(&self) -> Option<String> {
        use base64::{Engine, engine::general_purpose::STANDARD};
        let credentials = self.credentials.as_ref()?;
        let pair = [credentials.user.as_bytes(), &credentials.password].join(&b':');
        Some(format!("Basic {}", STANDARD.encode(pair)))
    }
}

impl SecurityFlags {
    /// Reads the certificate, key and password files.
    pub fn load(&self) -> io::Result<Security> {
        let uses_tls = self.tls || self.tls_ca.is_some() || self.tls_cert.is_some();
        Ok(Security {
            tls: uses_tls.then(|| self.tls_config()).transpose()?,
            credentials: self
                .user
                .as_deref()
                .map(|it| self.credentials(it))
                .transpose()?,
        })
    }

    fn tls_config(&self) -> io::Result<Arc<ClientConfig>> {
        let trusted = match &self.tls_ca {
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let identity = files.map(|(certificate, key)| Identity::read(certificate, key));
        client_config(Trust::of(trusted)?, identity.transpose()?.as_ref())
    }

    fn credentials(&self, user: &str) -> io::Result<Arc<Credentials>> {
        let from_variable = std::env::var_os(PASSWORD_VARIABLE).filter(|it| !it.is_empty());
        let password = match (&self.password_file, from_variable) {
            (Some(path), _) => read_password(path)?,
            (None, Some(text)) => text.into_encoded_bytes(),
            (None, None) => {
                let message = format!("--user needs --password-file or {PASSWORD_VARIABLE}");
                return Err(io::Error::other(message));
            }
        };
        Ok(Arc::new(Credentials {
            user: user.to_owned(),
            password,
            mechanism: self
                .sasl_mechanism
                .unwrap_or(Mechanism::Scram(Hash::Sha256)),
            salted: Mutex::default(),
        }))
    }
}
