//! The broker's side of a SASL exchange.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::scram::{Challenge, Hash, Opening};
use super::{Authenticator, Principal, SecurityMetadata};
use crate::io::system::random_bytes;

/// The same whether or not the user exists.
const BAD_CREDENTIALS: &str = "the user name or the password is wrong";
const ACTS_AS_ANOTHER: &str = "a user cannot act as another";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Scram(Hash),
    Plain,
    OAuthBearer,
}

impl Mechanism {
    pub(crate) const ALL: [Self; 4] = [
        Self::Scram(Hash::Sha256),
        Self::Scram(Hash::Sha512),
        Self::Plain,
        Self::OAuthBearer,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Scram(hash) => hash.name(),
            Self::Plain => "PLAIN",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        (Self::ALL.into_iter()).find(|it| it.name().eq_ignore_ascii_case(name))
    }
}

pub(crate) fn new_nonce() -> String {
    BASE64.encode(random_bytes::<24>())
}

/// The state of an exchange that awaits the client's next message.
pub(crate) enum Exchange {
    Chosen(Mechanism),
    Challenged(String, Box<Challenge>),
}

pub(crate) enum Step {
    Next(Exchange),
    /// With how long the credential is valid, if it expires.
    Done(Principal, Option<Duration>),
}

/// RFC 4616.
pub(crate) fn parse_plain(message: &[u8]) -> Result<(&str, &[u8]), &'static str> {
    match Vec::from_iter(message.splitn(4, |byte| *byte == 0))[..] {
        [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
            Ok((str::from_utf8(user).or(Err(BAD_CREDENTIALS))?, password))
        }
        [_, _, _] => Err(ACTS_AS_ANOTHER),
        _ => Err("a PLAIN message is malformed"),
    }
}

/// RFC 7628. Returns the user to act as, which may be empty, and the token.
pub(crate) fn parse_bearer(message: &[u8]) -> Option<(String, &str)> {
    let mut fields = str::from_utf8(message)
        .ok()?
        .strip_suffix("\x01\x01")?
        .split('\x01');
    let acting_as = match fields.next()?.strip_prefix("n,")?.strip_suffix(',')? {
        "" => "",
        given => given.strip_prefix("a=")?,
    };
    let (scheme, token) = fields
        .find_map(|it| it.strip_prefix("auth="))?
        .split_once(' ')?;
    let acting_as = acting_as.replace("=2C", ",").replace("=3D", "=");
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some((acting_as, token.trim()))
}

impl Exchange {
    /// The name that a client tries to log in with. A token has none that could be trusted.
    pub(crate) fn user_in(&self, message: &[u8]) -> Option<String> {
        match self {
            Self::Chosen(Mechanism::Plain) => Some(parse_plain(message).ok()?.0.to_owned()),
            Self::Chosen(Mechanism::Scram(_)) => Some(Opening::parse(message).ok()?.user),
            Self::Chosen(Mechanism::OAuthBearer) => None,
            Self::Challenged(user, _) => Some(user.clone()),
        }
    }

    /// Returns the next step and the response. An error never quotes the client's message.
    pub(crate) async fn step(
        self,
        message: &[u8],
        address: IpAddr,
        (authenticator, security): (&Authenticator, &SecurityMetadata),
    ) -> Result<(Step, String), &'static str> {
        match self {
            Self::Chosen(Mechanism::Plain) => {
                let (user, password) = parse_plain(message)?;
                let principal = authenticator
                    .log_in(security, user, password, address)
                    .await;
                Ok((
                    Step::Done(principal.ok_or(BAD_CREDENTIALS)?, None),
                    String::new(),
                ))
            }
            Self::Chosen(Mechanism::OAuthBearer) => {
                let (acting_as, token) =
                    parse_bearer(message).ok_or("an OAUTHBEARER message is malformed")?;
                let (principal, lifetime) = authenticator.log_in_with_token(token, address).await?;
                match acting_as.is_empty() || acting_as == principal.user {
                    true => Ok((Step::Done(principal, Some(lifetime)), String::new())),
                    false => Err(ACTS_AS_ANOTHER),
                }
            }
            Self::Chosen(Mechanism::Scram(hash)) => {
                let opening = Opening::parse(message)?;
                let credential = authenticator.credential(security, &opening.user, hash);
                let (challenge, reply) = opening.challenge(hash, credential, &new_nonce());
                let next = Self::Challenged(opening.user, Box::new(challenge));
                Ok((Step::Next(next), reply))
            }
            Self::Challenged(user, challenge) => {
                let reply = challenge.judge(message)?.ok_or(BAD_CREDENTIALS)?;
                Ok((Step::Done(authenticator.user(&user, address), None), reply))
            }
        }
    }
}
