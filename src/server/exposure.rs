//! Warns of ports that other machines can reach, and that do not protect themselves.

use crate::config::{HostPort, Settings};

pub(super) fn warn(settings: &Settings) {
    let (has_tls, has_ca) = (
        settings.tls_cert.is_some(),
        settings.tls_client_ca.is_some(),
    );
    let for_clients = |address: &HostPort, is_encrypted: bool| match (
        settings.needs_login,
        is_encrypted,
    ) {
        _ if address.is_loopback() => {}
        (false, _) if !(is_encrypted && has_ca) => tracing::warn!(
            "anyone who can reach {address} can read, write and delete everything; turn on --auth sasl"
        ),
        (true, false) => tracing::warn!(
            "records and PLAIN or HTTP passwords reach {address} unencrypted; turn on TLS with --tls-cert"
        ),
        _ => {}
    };
    for door in settings.kafka_listeners() {
        for_clients(&door.listen, door.security.tls);
    }
    (settings.http.iter()).for_each(|address| for_clients(address, has_tls));
    let is_guarded = has_tls || settings.needs_login || settings.cluster_secret_file.is_some();
    for address in (settings.cluster_listen.iter()).filter(|it| !it.is_loopback() && !is_guarded) {
        tracing::warn!(
            "anyone who can reach {address} can pose as a node; set cluster.secret.file"
        );
    }
}
