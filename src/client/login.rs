//! The client's side of SASL.

use std::time::Duration;

use bytes::Bytes;

use super::security::Account;
use super::{Connection, Error, Result};
use crate::auth::sasl::{Mechanism, new_nonce};
use crate::auth::scram;
use crate::wire::ErrorCode;
use crate::wire::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

impl Connection {
    pub(super) fn log_in(&mut self, account: &Account, wait: Duration) -> Result<()> {
        let what = || {
            format!(
                "log in as {:?} by {}",
                account.user,
                account.mechanism.name()
            )
        };
        let mechanism = account.mechanism.name().to_owned();
        let reply = self.call(&SaslHandshakeRequest { mechanism }, i16::MAX, wait)?;
        let why = match reply.error_code {
            ErrorCode::ILLEGAL_SASL_STATE => "this listener takes no login".to_owned(),
            _ => format!("the broker offers {}", reply.mechanisms.join(", ")),
        };
        Error::check(reply.error_code, Some(why), what)?;
        let mut say = |message: Vec<u8>| -> Result<Bytes> {
            let auth_bytes = message.into();
            let reply = self.call(&SaslAuthenticateRequest { auth_bytes }, i16::MAX, wait)?;
            Error::check(reply.error_code, reply.error_message, what)?;
            Ok(reply.auth_bytes)
        };
        let Mechanism::Scram(hash) = account.mechanism else {
            return say([b"", account.user.as_bytes(), &account.password].join(&0)).map(drop);
        };
        let (client, opening) = scram::Client::open(hash, &account.user, new_nonce());
        let salted = |salt: &[u8], iterations| account.salted(hash, salt, iterations);
        let answered = client.answer(&say(opening.into())?, salted);
        let (answer, expected) = answered.map_err(|why| Error::BadReply(why.into()))?;
        (say(answer.into())? == expected)
            .then_some(())
            .ok_or_else(|| Error::BadReply("it does not know the password itself".into()))
    }
}
