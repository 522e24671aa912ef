//! Refuses unauthenticated listeners that other machines can reach, unless the operator opts in.

use super::ServeError;
use crate::config::{ClusterTls, HostPort, Settings};

/// An explicit `auth=none` turns the error into a warning. The default `none` does not.
pub(super) fn check(settings: &Settings) -> Result<(), ServeError> {
    let is_opted_in = !settings.needs_login && settings.given.contains("auth");
    let open = |setting: String, address: &HostPort, risk, hint| {
        if !is_opted_in {
            return Err(ServeError::Exposed {
                setting,
                address: address.clone(),
                risk,
                hint,
            });
        }
        tracing::warn!("anyone who can reach {address} can {risk}. {hint}");
        Ok(())
    };
    let has_tls = settings.tls_cert.is_some();
    let needs_certificate = settings.tls_client_ca.is_some() && settings.needs_client_cert;

    let kafka = settings.kafka_listeners().into_iter().map(|it| {
        let setting = (it.name).map_or("--listen".to_owned(), |name| format!("listener {name}"));
        (setting, it.listen, it.security.tls)
    });
    let http = (settings.http.clone()).map(|address| ("--http".to_owned(), address, has_tls));
    for (setting, address, is_encrypted) in kafka.chain(http) {
        // With auth=sasl, validation has already rejected any unauthenticated listener.
        match (settings.needs_login, is_encrypted) {
            _ if address.is_loopback() => {}
            (true, true) => {}
            (true, false) => tracing::warn!(
                "records and PLAIN or HTTP passwords reach {address} unencrypted; turn on TLS with --tls-cert"
            ),
            (false, true) if needs_certificate => {}
            (false, _) => open(
                setting,
                &address,
                "read, write and delete everything",
                "Turn on --auth sasl, or TLS with --tls-client-ca",
            )?,
        }
    }

    let has_secret = (settings.cluster_secret_file.is_some()
        || settings.admin_password_file.is_some())
        && !settings.accepts_nodes_without_secret();
    let has_tls = has_tls && settings.cluster_tls == ClusterTls::Required;
    match &settings.cluster_listen {
        Some(address) if !(address.is_loopback() || has_tls || has_secret) => open(
            "--cluster-listen".to_owned(),
            address,
            "pose as a node",
            "Set cluster.secret.file or --tls-cert",
        ),
        _ => Ok(()),
    }
}
