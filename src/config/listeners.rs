//! Parses Kafka's three listener settings, and combines them with the flags into listeners.

use std::collections::BTreeSet;

use super::address::Address;
use super::format::{Choice, Format, list_items};
use super::{ConfigError, HostPort, Kind, Settings};

const LISTENERS_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Security {
    pub tls: bool,
    pub sasl: bool,
}

pub(super) const PROTOCOLS: Choice<Security> = {
    const fn with(tls: bool, sasl: bool) -> Security {
        Security { tls, sasl }
    }
    Choice(&[
        ("PLAINTEXT", with(false, false)),
        ("SSL", with(true, false)),
        ("SASL_PLAINTEXT", with(false, true)),
        ("SASL_SSL", with(true, true)),
    ])
};

impl Security {
    pub(crate) fn name(self) -> String {
        PROTOCOLS.show(&self).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listener {
    /// `None` for the one that `listen` sets.
    pub(crate) name: Option<String>,
    pub(crate) listen: HostPort,
    pub(crate) advertise: Option<HostPort>,
    pub(crate) security: Security,
}

/// A list in which each item is a listener's name, a separator and a value.
pub(super) struct ByListener<F>(pub &'static str, pub F);

impl<F> ByListener<F> {
    fn split(&self, item: &str) -> Option<(String, String)> {
        let (name, value) = item.split_once(self.0)?;
        let (name, value) = (name.trim().to_ascii_uppercase(), value.trim());
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        // In Kafka, an empty host means all interfaces.
        let host = if value.starts_with(':') {
            "0.0.0.0"
        } else {
            ""
        };
        ((1..=64).contains(&name.len()) && name.bytes().all(is_plain))
            .then(|| (name, [host, value].concat()))
    }
}

impl<T, F: Format<T>> Format<Vec<(String, T)>> for ByListener<F> {
    fn kind(&self) -> Kind {
        Kind::String
    }

    fn accepts(&self) -> String {
        let (separator, value) = (self.0, self.1.accepts());
        format!("a list of up to {LISTENERS_MAX} different NAME{separator}{value}")
    }

    fn read(&self, text: &str) -> Option<Vec<(String, T)>> {
        let item = |item| {
            self.split(item)
                .and_then(|(name, it)| Some((name, self.1.read(&it)?)))
        };
        let items: Vec<_> = list_items(text).map(item).collect::<Option<_>>()?;
        let names = BTreeSet::from_iter(items.iter().map(|(name, _)| name));
        (names.len() == items.len() && items.len() <= LISTENERS_MAX).then_some(items)
    }

    fn show(&self, items: &Vec<(String, T)>) -> Option<String> {
        let item =
            |(name, value): &(String, T)| Some([name, self.0, &self.1.show(value)?].concat());
        Some(
            items
                .iter()
                .map(item)
                .collect::<Option<Vec<_>>>()?
                .join(","),
        )
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        list_items(text).find_map(|item| self.1.specific_error(&self.split(item)?.1))
    }
}

pub(super) const LISTENING: ByListener<Address> = ByListener("://", Address::Local);
pub(super) const ADVERTISED: ByListener<Address> = ByListener("://", Address::Reachable);

fn value_of<T: Clone>(list: &[(String, T)], name: &str) -> Option<T> {
    (list.iter().find(|(it, _)| it == name)).map(|(_, value)| value.clone())
}

impl Settings {
    pub(crate) fn accepts_nodes_without_secret(&self) -> bool {
        self.cluster_fallback_secret_file
            .as_ref()
            .is_some_and(|it| it.as_os_str().eq_ignore_ascii_case("none"))
    }

    fn has_plain_listener(&self) -> bool {
        self.listeners.is_empty() || self.given.contains("listen")
    }

    /// Never empty. The first listener gives the node's default address.
    pub(crate) fn kafka_listeners(&self) -> Vec<Listener> {
        let usual = Security {
            tls: self.tls_cert.is_some(),
            sasl: self.needs_login,
        };
        let plain = self.has_plain_listener().then(|| Listener {
            name: None,
            listen: self.listen.clone(),
            advertise: self.advertise.clone(),
            security: usual,
        });
        let named = self.listeners.iter().map(|(name, listen)| Listener {
            name: Some(name.clone()),
            listen: listen.clone(),
            advertise: value_of(&self.advertised_listeners, name),
            security: (value_of(&self.listener_protocols, name).or(PROTOCOLS.read(name)))
                .unwrap_or(usual),
        });
        plain.into_iter().chain(named).collect()
    }

    pub(super) fn check_security(&self) -> Result<(), ConfigError> {
        let (has_tls, has_ca) = (self.tls_cert.is_some(), self.tls_client_ca.is_some());
        let has_admin = self.admin_user.is_some();
        let is_listener = |(name, _): &(String, _)| value_of(&self.listeners, name).is_some();
        let problems = [
            (
                has_tls != self.tls_key.is_some(),
                "tls.cert (--tls-cert) and tls.key (--tls-key) go together",
            ),
            (
                !has_tls && (has_ca || self.tls_cluster_ca.is_some()),
                "tls.client.ca (--tls-client-ca) and tls.cluster.ca need tls.cert (--tls-cert)",
            ),
            (
                !has_ca && self.tls_crl.is_some() && self.tls_cluster_ca.is_none(),
                "tls.crl needs tls.client.ca (--tls-client-ca) or tls.cluster.ca",
            ),
            (
                has_admin != self.admin_password_file.is_some(),
                "admin.user (--admin-user) and admin.password.file (--admin-password-file) go together",
            ),
            (
                !self.needs_login
                    && (has_admin || !self.super_users.is_empty() || !self.needs_client_cert),
                "admin.user, super.users and tls.client.cert=optional need auth=sasl (--auth sasl)",
            ),
            (
                self.needs_login && !has_admin && self.super_users.is_empty(),
                "with auth=sasl nobody could do anything; set admin.user (--admin-user) or super.users",
            ),
            (
                self.needs_login
                    && self.cluster_listen.is_some()
                    && !has_admin
                    && self.cluster_secret_file.is_none(),
                "with auth=sasl, nodes must authenticate each other; set cluster.secret.file",
            ),
            (
                self.advertise.is_some() && !self.has_plain_listener(),
                "advertise is for listen; with listeners, set advertised.listeners",
            ),
            (
                !self.advertised_listeners.iter().all(is_listener),
                "advertised.listeners has a name that listeners lacks",
            ),
        ];
        if let Some((_, problem)) = problems.into_iter().find(|(is_so, _)| *is_so) {
            return Err(ConfigError(problem.to_owned()));
        }
        for Listener { name, security, .. } in self.kafka_listeners() {
            let problem = match (security.tls, security.sasl) {
                (true, _) if !has_tls => "needs tls.cert (--tls-cert)",
                (_, true) if !self.needs_login => "needs auth=sasl (--auth sasl)",
                (false, false) if self.needs_login => "would let anyone in, despite auth=sasl",
                (true, false) if self.needs_login && !has_ca => {
                    "needs tls.client.ca (--tls-client-ca) to authenticate its clients"
                }
                _ => continue,
            };
            let (name, protocol) = (name.unwrap_or_default(), security.name());
            return Err(ConfigError(format!(
                "listener {name} is {protocol}, which {problem}"
            )));
        }
        Ok(())
    }
}
