//! SaslHandshake v0-1. After v0 the exchange goes on in bare frames, and after v1 in SaslAuthenticate.

use crate::kafka::context::Context;
use crate::wire::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: SaslHandshakeRequest,
    version: i16,
) -> SaslHandshakeResponse {
    let chosen = context.choose_mechanism(&request.mechanism, version == 0);
    SaslHandshakeResponse {
        error_code: chosen.err().unwrap_or_default(),
        mechanisms: context
            .mechanisms()
            .map(|it| it.name().to_owned())
            .collect(),
    }
}
