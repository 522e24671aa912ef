//! What each path answers. An error is `{"detail": "..."}`.

use std::rc::Rc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, StatusCode};
use serde_json::json;

use super::Phase;
use crate::metrics;
use crate::shard::Shard;

type Response = hyper::Response<Full<Bytes>>;

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn healthy(status: &str) -> Response {
    reply(
        StatusCode::OK,
        "application/json",
        json!({ "status": status }).to_string(),
    )
}

fn error(status: StatusCode, detail: &str) -> Response {
    reply(
        status,
        "application/json",
        json!({ "detail": detail }).to_string(),
    )
}

pub(super) async fn respond(
    shard: &Rc<Shard>,
    phase: Phase,
    request: &Request<Incoming>,
) -> Response {
    let response = match (request.uri().path(), phase) {
        ("/health/live", _) => healthy("live"),
        ("/health/ready", Phase::Serving) if !shard.is_listed(shard.settings().node_id) => error(
            StatusCode::SERVICE_UNAVAILABLE,
            "the broker is cut off from its cluster",
        ),
        ("/health/ready", Phase::Serving) => healthy("ready"),
        ("/health/ready", Phase::Starting) => error(
            StatusCode::SERVICE_UNAVAILABLE,
            "the broker is joining its cluster or recovering its logs",
        ),
        ("/health/ready", Phase::Stopping) => {
            error(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopping")
        }
        ("/metrics", _) => reply(
            StatusCode::OK,
            metrics::CONTENT_TYPE,
            metrics::render(&shard.sample_all().await),
        ),
        _ => {
            return error(
                StatusCode::NOT_FOUND,
                "no such path; there are /health/live, /health/ready and /metrics",
            );
        }
    };
    if [Method::GET, Method::HEAD].contains(request.method()) {
        return response;
    }
    let mut refusal = error(StatusCode::METHOD_NOT_ALLOWED, "this path takes GET");
    refusal
        .headers_mut()
        .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    refusal
}
