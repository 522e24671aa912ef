//! Replies. An error is `{"detail": "..."}`.

use bytes::{Buf, Bytes};
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use serde::Serialize;
use serde_json::json;

use crate::gateway::{self, Kind};
use crate::io::Permit;
use crate::shard::Shard;

const JSON: &str = "application/json";
/// The console loads nothing from elsewhere, and no other site may frame it.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'";

pub(super) struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

/// A body, with the permit that covers it until it is sent.
pub(super) struct AccountedBody(
    Bytes,
    #[expect(dead_code, reason = "it is only held")] Permit,
);

pub(super) type Response = hyper::Response<Full<AccountedBody>>;
pub(super) type Outcome<T = Reply> = Result<T, Reply>;

impl Buf for AccountedBody {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl Reply {
    pub(super) fn of(content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self {
            status: StatusCode::OK,
            content_type,
            body: body.into(),
        }
    }

    pub(super) fn encoded_json(body: impl Into<Bytes>) -> Self {
        Self::of(JSON, body)
    }

    pub(super) fn json(value: impl Serialize) -> Self {
        let mut body = serde_json::to_vec(&value).expect("keys are strings");
        body.push(b'\n');
        Self::encoded_json(body)
    }

    pub(super) fn error(status: StatusCode, detail: impl AsRef<str>) -> Self {
        Self {
            status,
            ..Self::json(json!({ "detail": detail.as_ref() }))
        }
    }

    pub(super) fn invalid(detail: impl AsRef<str>) -> Self {
        Self::error(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) async fn into_response(self, shard: &Shard) -> Response {
        let mut memory = shard.memory.gateway.take(0).await;
        memory.resize(self.body.len());
        let mut response = Response::new(Full::new(AccountedBody(self.body, memory)));
        *response.status_mut() = self.status;
        for (name, value) in [
            (header::CONTENT_TYPE, self.content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        ] {
            (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="ringmill", charset="UTF-8""#);
            (response.headers_mut()).insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl From<gateway::Error> for Reply {
    fn from(error: gateway::Error) -> Self {
        let status = match error.kind {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::Missing => StatusCode::NOT_FOUND,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::Conflict => StatusCode::CONFLICT,
            Kind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Unknown => StatusCode::GATEWAY_TIMEOUT,
        };
        Self::error(status, error.detail)
    }
}
