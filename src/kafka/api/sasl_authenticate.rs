//! SaslAuthenticate v0-2. A login lasts as long as its connection and its user do.

use crate::kafka::context::Context;
use crate::wire::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: SaslAuthenticateRequest,
    _: i16,
) -> SaslAuthenticateResponse {
    let outcome = context.authenticate(&request.auth_bytes).await;
    let (error_code, error_message) = super::error_of(&outcome);
    SaslAuthenticateResponse {
        error_code,
        error_message,
        auth_bytes: outcome.unwrap_or_default().into(),
        session_lifetime_ms: 0,
    }
}
