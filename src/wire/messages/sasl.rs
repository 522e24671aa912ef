//! SaslHandshake and SaslAuthenticate: logging in.

use bytes::Bytes;

use crate::wire::ErrorCode;

api! {
    SaslHandshake, key 17, versions 0..=1, flexible i16::MAX;
    SaslHandshakeRequest => SaslHandshakeResponse
}

api! {
    SaslAuthenticate, key 36, versions 0..=2, flexible 2;
    SaslAuthenticateRequest => SaslAuthenticateResponse
}

messages! {
    struct SaslHandshakeRequest {
        mechanism: String [0..],
    }

    struct SaslHandshakeResponse {
        error_code: ErrorCode [0..],
        mechanisms: Vec<String> [0..],
    }

    struct SaslAuthenticateRequest {
        auth_bytes: Bytes [0..],
    }

    struct SaslAuthenticateResponse {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        auth_bytes: Bytes [0..],
        session_lifetime_ms: i64 [1..],
    }
}
