//! AlterUserScramCredentials v0. Each user is altered wholly or not at all, and unlike in Kafka,
//! one request may alter both of a user's mechanisms.

use std::collections::BTreeMap;

use super::error_of;
use crate::auth::NAME_BYTES_MAX;
use crate::auth::acl::EVERY;
use crate::auth::scram::{Credential, Hash, ITERATIONS};
use crate::controller::{ApiError, SecurityChange};
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const SALT_BYTES_MAX: usize = 256;

/// A mechanism, and its new credential unless it is deleted.
type Alteration = (i8, Option<ScramCredentialUpsertion>);

fn unacceptable(message: &str) -> ApiError {
    ApiError::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, message)
}

fn credential(hash: Hash, new: ScramCredentialUpsertion) -> Result<Credential, ApiError> {
    let iterations = u32::try_from(new.iterations)
        .ok()
        .filter(|it| ITERATIONS.contains(it));
    let iterations = iterations.ok_or_else(|| unacceptable("Use 4096 to 16384 iterations."))?;
    if !(1..=SALT_BYTES_MAX).contains(&new.salt.len())
        || new.salted_password.len() != hash.output_len()
    {
        return Err(unacceptable(
            "The salt or the salted password has a wrong length.",
        ));
    }
    Ok(Credential::of_salted(
        hash,
        &new.salted_password,
        new.salt.into(),
        iterations,
    ))
}

fn change(
    context: &Context<'_>,
    user: &str,
    asked: Vec<Alteration>,
) -> Result<SecurityChange, ApiError> {
    if !(1..=NAME_BYTES_MAX).contains(&user.len())
        || user == EVERY
        || user.contains(char::is_control)
    {
        return Err(unacceptable(
            "A user's name has 1 to 512 bytes of text, and is not *.",
        ));
    }
    let mut edits = BTreeMap::new();
    for (mechanism, new) in asked {
        if new.is_some() && context.shard.node.authenticator.is_admin(user) {
            return Err(unacceptable(
                "The admin's password is in its --admin-password-file.",
            ));
        }
        let hash = Hash::from_code(mechanism).ok_or_else(|| {
            ApiError::new(
                ErrorCode::UNSUPPORTED_SASL_MECHANISM,
                "The SCRAM mechanism is unknown.",
            )
        })?;
        if (edits.insert(hash, new.map(|it| credential(hash, it)).transpose()?)).is_some() {
            let message = "A credential is listed twice.";
            return Err(ApiError::new(ErrorCode::DUPLICATE_RESOURCE, message));
        }
    }
    Ok(SecurityChange::User(user.to_owned(), edits))
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AlterUserScramCredentialsRequest,
    _: i16,
) -> AlterUserScramCredentialsResponse {
    let mut by_user = BTreeMap::<_, Vec<Alteration>>::new();
    for it in request.deletions {
        by_user
            .entry(it.name)
            .or_default()
            .push((it.mechanism, None));
    }
    for it in request.upsertions {
        (by_user.entry(it.name.clone()).or_default()).push((it.mechanism, Some(it)));
    }
    let changes = (by_user.iter_mut()).map(|(user, it)| change(context, user, std::mem::take(it)));
    let outcomes = context
        .shard
        .change_security(changes.collect(), false)
        .await;
    let results = by_user.into_keys().zip(outcomes).map(|(user, outcome)| {
        let (error_code, error_message) = error_of(&outcome);
        AlteredUser {
            user,
            error_code,
            error_message,
        }
    });
    AlterUserScramCredentialsResponse {
        results: results.collect(),
        ..Default::default()
    }
}
