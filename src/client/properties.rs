//! Kafka's `client.properties`, as Java's clients or librdkafka read it.
//!
//! Only the address and the security settings count. The others are for other clients.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::config::read_properties;

const OTHER_STORES: [&str; 4] = ["jks", "p12", "pfx", "pkcs12"];

#[derive(Default)]
pub(crate) struct Properties {
    pub(crate) bootstrap: Option<String>,
    pub(super) uses_tls: bool,
    pub(super) ca: Option<PathBuf>,
    /// A certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    /// A user and a password.
    pub(super) login: Option<(String, String)>,
    pub(super) mechanism: Option<String>,
}

/// The value of one option in `sasl.jaas.config`.
fn jaas_option(config: &str, name: &str) -> Option<String> {
    let option = Regex::new(r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;"']+))"#)
        .expect("the pattern is valid");
    let found = option
        .captures_iter(config)
        .find(|it| it[1].eq_ignore_ascii_case(name))?;
    let value = found.iter().skip(2).flatten().next()?.as_str();
    Some(
        Regex::new(r"\\(.)")
            .expect("the pattern is valid")
            .replace_all(value, "$1")
            .into_owned(),
    )
}

impl Properties {
    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let entries = read_properties(path).map_err(io::Error::other)?;
        let entries = entries
            .into_iter()
            .map(|it| (it.key.to_ascii_lowercase(), it.value));
        Self::of(&entries.collect()).map_err(|why| io::Error::other(format!("{path:?}: {why}")))
    }

    /// No error quotes a value that may be a secret.
    fn of(entries: &BTreeMap<String, String>) -> Result<Self, String> {
        let get = |key: &str| entries.get(key).filter(|it| !it.is_empty()).cloned();
        let protocol = get("security.protocol")
            .unwrap_or("PLAINTEXT".into())
            .to_ascii_uppercase();
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&protocol[..]) {
            return Err(format!(
                "security.protocol is {protocol:?}; expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
            ));
        }
        let mut properties = Self {
            bootstrap: get("bootstrap.servers"),
            uses_tls: protocol.ends_with("SSL"),
            ..Self::default()
        };
        if properties.uses_tls {
            let inline = [
                "ssl.truststore.certificates",
                "ssl.keystore.key",
                "ssl.ca.pem",
                "ssl.key.pem",
            ];
            if let Some(key) = inline.iter().find(|it| get(it).is_some()) {
                return Err(format!(
                    "{key} is not supported; put it in a PEM file, and name that"
                ));
            }
            let store = |name: &str| {
                let (path, kind) = (
                    get(&format!("ssl.{name}.location")),
                    get(&format!("ssl.{name}.type")),
                );
                let kind = kind
                    .or_else(|| Some(path.as_ref()?.rsplit_once('.')?.1.to_owned()))
                    .unwrap_or_default();
                match path.is_some() && OTHER_STORES.contains(&&kind.to_ascii_lowercase()[..]) {
                    true => Err(format!(
                        "the {name} must be a PEM file, with ssl.{name}.type=PEM. `keytool -list -rfc` prints a truststore as PEM, and `openssl pkcs12 -noenc` a keystore"
                    )),
                    false => Ok(path.map(PathBuf::from)),
                }
            };
            properties.ca = store("truststore")?.or(get("ssl.ca.location").map(PathBuf::from));
            let pair = get("ssl.certificate.location").zip(get("ssl.key.location"));
            properties.identity = store("keystore")?
                .map(|it| (it.clone(), it))
                .or(pair.map(|(cert, key)| (cert.into(), key.into())));
        }
        if protocol.starts_with("SASL") {
            let option = |name| {
                get("sasl.jaas.config")
                    .and_then(|it| jaas_option(&it, name))
                    .or(get(&format!("sasl.{name}")))
            };
            properties.mechanism = get("sasl.mechanism").or(get("sasl.mechanisms"));
            properties.login = option("username").zip(option("password"));
            if properties.login.is_none() {
                return Err(format!(
                    "{protocol} needs a username and a password in sasl.jaas.config"
                ));
            }
        }
        Ok(properties)
    }
}

pub(crate) fn fuzz(text: &str) {
    let _ = jaas_option(text, "password");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_password_comes_out_of_a_jaas_line_as_it_went_in() {
        let (pieces, mut rng) = (
            ["\"", "\\", "'", ";", " ", "=", "username=x", "é", "$1"],
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..300 {
            let password =
                String::from_iter((0..rng.usize(..6)).filter_map(|_| rng.choice(pieces)));
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"");
            let line = format!(
                "org.apache.kafka.ScramLoginModule required password = \"{quoted}\" username='ann';"
            );
            assert_eq!(
                ["username", "password"].map(|it| jaas_option(&line, it).unwrap()),
                ["ann", &password]
            );
        }
    }
}
