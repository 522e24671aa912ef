//! Stops pages on other sites from reaching the broker through a user's browser (CSRF and DNS
//! rebinding).
//!
//! Such a page either calls the broker by its real address, and the browser then names the page in
//! `Origin`, or points a name of its own at the broker, which then shows in `Host`.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::reply::{Outcome, Reply};
use crate::config::Settings;

/// Nobody outside the network can point an address, or a name without a dot, at the broker.
fn is_own_name(host: &str, settings: &Settings) -> bool {
    let addresses = [
        &settings.advertise,
        &settings.http,
        &settings.cluster_advertise,
    ]
    .into_iter()
    .flatten();
    let named = settings
        .listeners
        .iter()
        .chain(&settings.advertised_listeners);
    let addresses = addresses.chain(named.map(|(_, address)| address));
    let mut names = (addresses.chain([&settings.listen]).map(|it| &it.host))
        .chain(&settings.http_allowed_hosts);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || names.any(|name| name.eq_ignore_ascii_case(host))
}

pub(super) fn check(headers: &HeaderMap, settings: &Settings) -> Outcome<()> {
    let refuse = |detail: &str| Err(Reply::error(StatusCode::FORBIDDEN, detail));
    let text = |name: &str| (headers.get(name)).map(|it| it.to_str().unwrap_or("?.?"));
    let host = text(HOST.as_str());
    let is_own = |host: &str| {
        host.parse()
            .is_ok_and(|it: Authority| is_own_name(it.host(), settings))
    };
    if !host.is_none_or(is_own) {
        return refuse(
            "the Host header has a name that this broker does not know; add it to http.allowed.hosts",
        );
    }
    let is_same = |origin: &str| {
        (origin.split_once("://").zip(host))
            .is_some_and(|((_, it), host)| it.eq_ignore_ascii_case(host))
    };
    let is_cross_site = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
    // A link may lead here, since the page that has it cannot see the answer.
    let is_navigation = text("sec-fetch-dest") == Some("document");
    if !text(ORIGIN.as_str()).is_none_or(is_same) || (is_cross_site && !is_navigation) {
        return refuse("pages on other sites may not call this broker");
    }
    Ok(())
}
