//! The client's side of SASL.

use std::time::Duration;

use bytes::Bytes;

use super::security::Credentials;
use super::{Connection, Error, Result};
use crate::auth::sasl::{Mechanism, new_nonce};
use crate::auth::scram;
use crate::wire::ErrorCode;
use crate::wire::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

impl Connection {
    pub(super) fn log_in(&mut self, credentials: &Credentials, wait: Duration) -> Result<()> {
        let what = || {
            format!(
                "log in as {:?} by {}",
                credentials.user,
                credentials.mechanism.name()
            )
        };
        let mechanism = credentials.mechanism.name().to_owned();
        let reply = self.call(&SaslHandshakeRequest { mechanism }, i16::MAX, wait)?;
        let why = match reply.error_code {
            ErrorCode::ILLEGAL_SASL_STATE => "this listener takes no login".to_owned(),
            _ => format!("the broker offers {}", reply.mechanisms.join(", ")),
        };
        Error::check(reply.error_code, Some(why), what)?;
        let mut exchange = |message: Vec<u8>| -> Result<Bytes> {
            let auth_bytes = message.into();
            let reply = self.call(&SaslAuthenticateRequest { auth_bytes }, i16::MAX, wait)?;
            Error::check(reply.error_code, reply.error_message, what)?;
            Ok(reply.auth_bytes)
        };
        let Mechanism::Scram(hash) = credentials.mechanism else {
            return exchange([b"", credentials.user.as_bytes(), &credentials.password].join(&0))
                .map(drop);
        };
        let (client, client_first) = scram::Client::open(hash, &credentials.user, new_nonce());
        let salted = |salt: &[u8], iterations| credentials.salted(hash, salt, iterations);
        let answered = client.answer(&exchange(client_first.into())?, salted);
        let (answer, expected) = answered.map_err(|why| Error::BadReply(why.into()))?;
        (exchange(answer.into())? == expected)
            .then_some(())
            .ok_or_else(|| Error::BadReply("it does not know the password itself".into()))
    }
}
