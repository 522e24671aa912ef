//! SaslAuthenticate v0-2. From v1 the reply says when the client must authenticate again.

use crate::kafka::context::Context;
use crate::wire::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: SaslAuthenticateRequest,
    _: i16,
) -> SaslAuthenticateResponse {
    let outcome = context.authenticate(&request.auth_bytes).await;
    let (error_code, error_message) = super::error_of(&outcome);
    let expires = context.session.borrow().expires.filter(|_| outcome.is_ok());
    let lifetime_ms = expires.map(|at| {
        at.saturating_duration_since(crate::io::now())
            .as_millis()
            .max(1)
    });
    SaslAuthenticateResponse {
        error_code,
        error_message,
        auth_bytes: outcome.unwrap_or_default().into(),
        session_lifetime_ms: lifetime_ms.unwrap_or(0) as i64,
    }
}
