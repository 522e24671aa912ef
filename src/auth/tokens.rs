//! Checks bearer tokens, which are JSON Web Tokens (RFC 7519).

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Validation, decode, decode_header};
use serde_json::Value;

use super::NAME_BYTES_MAX;
use super::jwks::Jwks;
use crate::config::Settings;
use crate::io::now_ms;

const EXPIRED: &str = "the token has expired";
const BAD_SIGNATURE: &str = "the token is not signed with one of the issuer's keys";

pub(super) struct TokenValidator {
    jwks: Arc<Jwks>,
    validation: Validation,
    user_claim: String,
}

fn explain(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::ExpiredSignature => EXPIRED,
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidIssuer => "the token's issuer is not sasl.oauthbearer.expected.issuer",
        ErrorKind::InvalidAudience => {
            "the token's audience is not in sasl.oauthbearer.expected.audience"
        }
        ErrorKind::MissingRequiredClaim(_) => "the token needs the claims exp, iss and aud",
        _ => BAD_SIGNATURE,
    }
}

impl TokenValidator {
    pub(super) fn if_configured(settings: &Settings) -> io::Result<Option<Self>> {
        let Some(url) = settings.jwks_url.clone() else {
            return Ok(None);
        };
        let mut validation = Validation::default();
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(settings.token_issuer.as_slice());
        validation.set_audience(&settings.token_audiences);
        (validation.validate_nbf, validation.leeway) = (true, settings.token_clock_skew_seconds);
        Ok(Some(Self {
            jwks: Jwks::watch(url, settings.jwks_refresh)?,
            validation,
            user_claim: settings.token_user_claim.clone(),
        }))
    }

    /// The user's name, and how much longer the token is valid. An error quotes none of the token.
    pub(super) async fn validate(&self, token: &str) -> Result<(String, Duration), &'static str> {
        let header = decode_header(token).or(Err("the token is no signed JSON Web Token"))?;
        let keys = self.jwks.find(header.kid.as_deref()).await;
        // The library refuses an algorithm of another family than the key's.
        let mut validation = self.validation.clone();
        validation.algorithms = vec![header.alg];
        let mut outcomes = keys
            .iter()
            .map(|key| decode::<Value>(token, key, &validation).map_err(|it| explain(&it)));
        let signed = outcomes.find(|it| it.as_ref().err() != Some(&BAD_SIGNATURE));
        let claims = signed.unwrap_or(Err(BAD_SIGNATURE))?.claims;
        let left_ms = (claims["exp"].as_f64().unwrap_or(0.0) * 1e3 - now_ms() as f64) as u64;
        let user = claims[&self.user_claim]
            .as_str()
            .filter(|it| (1..=NAME_BYTES_MAX).contains(&it.len()));
        match user {
            _ if left_ms == 0 => Err(EXPIRED),
            Some(user) if user != super::acl::EVERY => Ok((
                user.to_owned(),
                Duration::from_millis(left_ms.min(u32::MAX.into())),
            )),
            _ => Err(
                "the token has no user name in the claim that sasl.oauthbearer.sub.claim.name names",
            ),
        }
    }
}
