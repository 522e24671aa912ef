//! Authenticates HTTP requests.

use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};

use serde_json::json;

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::auth::sasl::Mechanism;
use crate::gateway::Gateway;
use crate::io::sleep;
use crate::metrics::{self, Counter};

/// Slows down the guessing of passwords.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

const LOGGED_OUT: &str = "logged-out";

/// What is known of a connection before its first request.
#[derive(Clone, Copy)]
pub(super) struct ConnectionInfo {
    /// The connection is over the limit, and may not use routes that need the broker.
    pub(super) is_overflow: bool,
    pub(super) has_certificate: bool,
}

/// RFC 7617.
fn basic(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let mut decoded = BASE64
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = decoded.split_off(decoded.iter().position(|byte| *byte == b':')? + 1);
    decoded.pop();
    Some((String::from_utf8(decoded).ok()?, password))
}

/// RFC 6750.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

fn is_logged_out(headers: &HeaderMap) -> bool {
    basic(headers).is_some_and(|(user, password)| user == LOGGED_OUT && password.is_empty())
}

/// A browser forgets a Basic login only once it is refused, and another is accepted in its place.
pub(super) async fn log_out(call: &Call<'_>) -> Outcome {
    match is_logged_out(call.headers) {
        true => Ok(Reply::json(json!({ "status": "logged out" }))),
        false => Err(Reply::error(
            StatusCode::UNAUTHORIZED,
            format!("log in as {LOGGED_OUT}, with no password"),
        )),
    }
}

/// Sets the gateway's principal. Each request on a connection carries its own credentials.
pub(super) async fn check(
    gateway: &Gateway,
    headers: &HeaderMap,
    info: ConnectionInfo,
) -> Outcome<()> {
    let (shard, settings) = (&gateway.shard, gateway.shard.settings());
    // The TLS handshake does not require a certificate, since health probes have none.
    if settings.tls_client_ca.is_some() && settings.needs_client_cert && !info.has_certificate {
        return Err(Reply::error(
            StatusCode::FORBIDDEN,
            "a client certificate is needed",
        ));
    }
    if !settings.needs_login {
        return Ok(());
    }
    let refuse = |detail| Reply::error(StatusCode::UNAUTHORIZED, detail);
    let (authenticator, address) = (
        &shard.node.authenticator,
        gateway.principal.borrow().address,
    );
    let (for_tokens, for_passwords): (Vec<_>, Vec<_>) =
        (settings.sasl_mechanisms.iter()).partition(|it| *it == Mechanism::OAuthBearer.name());
    let tried = basic(headers).map(|(user, _)| user);
    let outcome = match (
        bearer(headers),
        basic(headers).filter(|_| !is_logged_out(headers)),
    ) {
        (Some(_), _) if for_tokens.is_empty() => Err("sasl.enabled.mechanisms allows no tokens"),
        (None, Some(_)) if for_passwords.is_empty() => {
            Err("sasl.enabled.mechanisms allows no passwords")
        }
        (Some(token), _) => authenticator
            .log_in_with_token(token, address)
            .await
            .map(|it| it.0),
        (None, Some((user, password))) => {
            let security = shard.view().image.security.clone();
            let principal = authenticator
                .log_in(&security, &user, &password, address)
                .await;
            principal.ok_or("the user name or the password is wrong")
        }
        (None, None) => return Err(refuse("log in with HTTP Basic authentication")),
    };
    match outcome {
        Ok(principal) => {
            gateway.principal.replace(Rc::new(principal));
            Ok(())
        }
        Err(why) => {
            metrics::add(Counter::AuthenticationFailures, 1);
            let user = tried
                .as_deref()
                .map(|it| authenticator.loggable(&shard.view().image.security, it));
            tracing::warn!(user, %address, mechanism = "HTTP", "a login failed: {why}");
            sleep(FAILURE_PAUSE).await;
            Err(refuse(why))
        }
    }
}
