//! The flags with which a client secures its connections and logs in.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::ClientConfig;

use super::properties::Properties;
use crate::auth::read_password;
use crate::auth::sasl::Mechanism;
use crate::auth::scram::Hash;
use crate::tls::{Identity, Trust, client_config, read_certificates};

const PASSWORD_VARIABLE: &str = "RINGMILL_PASSWORD";

#[derive(Clone, Default, clap::Args)]
pub struct SecurityFlags {
    /// Kafka's client.properties, with PEM files for stores. The other flags override it
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,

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
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN [default: SCRAM-SHA-256]
    #[arg(long, global = true, value_name = "NAME", value_parser = mechanism)]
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

/// `None` for one that is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty())
}

impl SecurityFlags {
    /// Reads the certificate, key and password files.
    pub fn load(&self) -> io::Result<Security> {
        let properties = self
            .command_config
            .as_deref()
            .map(Properties::read)
            .transpose()?;
        self.load_with(properties.unwrap_or_default(), None)
    }

    /// As [`Self::load`], with the environment beneath the flags. Also returns the file's brokers.
    pub(crate) fn load_with_environment(&self) -> io::Result<(Security, Option<String>)> {
        let path = self
            .command_config
            .clone()
            .or_else(|| Some(variable("RINGMILL_COMMAND_CONFIG")?.into()));
        let mut properties = path
            .as_deref()
            .map(Properties::read)
            .transpose()?
            .unwrap_or_default();
        let bootstrap = properties.bootstrap.take();
        Ok((
            self.load_with(properties, variable("RINGMILL_USER"))?,
            bootstrap,
        ))
    }

    fn load_with(&self, file: Properties, default_user: Option<String>) -> io::Result<Security> {
        let uses_tls =
            self.tls || self.tls_ca.is_some() || self.tls_cert.is_some() || file.uses_tls;
        let user = self
            .user
            .clone()
            .or(file.login.clone().map(|it| it.0))
            .or(default_user);
        if user.is_none() && (self.password_file.is_some() || self.sasl_mechanism.is_some()) {
            return Err(io::Error::other(
                "--password-file and --sasl-mechanism need --user",
            ));
        }
        Ok(Security {
            tls: uses_tls.then(|| self.tls_config(&file)).transpose()?,
            credentials: user.map(|it| self.credentials(it, &file)).transpose()?,
        })
    }

    fn tls_config(&self, file: &Properties) -> io::Result<Arc<ClientConfig>> {
        let trusted = match self.tls_ca.as_ref().or(file.ca.as_ref()) {
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let files = self
            .tls_cert
            .clone()
            .zip(self.tls_key.clone())
            .or(file.identity.clone());
        let identity = files.map(|(certificate, key)| Identity::read(&certificate, &key));
        client_config(Trust::of(trusted)?, identity.transpose()?.as_ref())
    }

    fn credentials(&self, user: String, file: &Properties) -> io::Result<Arc<Credentials>> {
        let from_file = file.login.as_ref().filter(|it| it.0 == user);
        let from_variable = std::env::var_os(PASSWORD_VARIABLE).filter(|it| !it.is_empty());
        let password = match (&self.password_file, from_file, from_variable) {
            (Some(path), ..) => read_password(path)?,
            (None, Some((_, password)), _) => password.clone().into_bytes(),
            (None, None, Some(text)) => text.into_encoded_bytes(),
            (None, None, None) => {
                return Err(io::Error::other(format!(
                    "--user needs --password-file or {PASSWORD_VARIABLE}"
                )));
            }
        };
        let named = |name| {
            mechanism(name)
                .map_err(|why| io::Error::other(format!("sasl.mechanism is {name:?}; {why}")))
        };
        let mechanism = self
            .sasl_mechanism
            .map(Ok)
            .or(file.mechanism.as_deref().map(named))
            .transpose()?;
        Ok(Arc::new(Credentials {
            user,
            password,
            mechanism: mechanism.unwrap_or(Mechanism::Scram(Hash::Sha256)),
            salted: Mutex::default(),
        }))
    }
}
