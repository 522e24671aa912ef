//! The web console's files, which are part of the binary.

use hyper::StatusCode;
use serde_json::json;

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::auth::acl::{CLUSTER_NAME, Kind, Operation};

macro_rules! files {
    ($($name:literal),*) => {
        const FILES: &[(&str, &str)] = &[$(($name, include_str!(concat!("console/", $name)))),*];
    };
}

files!(
    "access.js",
    "activity.js",
    "api.js",
    "chart.js",
    "clients.js",
    "console.css",
    "dom.js",
    "format.js",
    "forms.js",
    "group.js",
    "groups.js",
    "history.js",
    "list.js",
    "main.js",
    "nodes.js",
    "overview.js",
    "place.js",
    "poll.js",
    "preview.js",
    "produce.js",
    "record.js",
    "records.js",
    "search.js",
    "settings.js",
    "topic.js",
    "topics.js",
    "values.js"
);

pub(super) async fn page(_: &Call<'_>) -> Outcome {
    Ok(Reply::of(
        "text/html; charset=utf-8",
        include_str!("console/index.html"),
    ))
}

pub(super) async fn file(call: &Call<'_>) -> Outcome {
    match FILES.iter().find(|(name, _)| *name == call.names[0]) {
        Some((name, text)) if name.ends_with(".css") => {
            Ok(Reply::of("text/css; charset=utf-8", *text))
        }
        Some((_, text)) => Ok(Reply::of("text/javascript; charset=utf-8", *text)),
        None => Err(Reply::error(
            StatusCode::NOT_FOUND,
            "the console has no such file",
        )),
    }
}

/// Who is logged in, and whether what the pages show can be trusted.
pub(super) async fn session(call: &Call<'_>) -> Outcome {
    let (gateway, shard) = (call.gateway, &call.gateway.shard);
    let user = shard
        .settings()
        .needs_login
        .then(|| gateway.principal.borrow().user.clone());
    let sees_cluster = gateway.allows(Operation::Describe, Kind::Cluster, CLUSTER_NAME);
    Ok(Reply::json(
        json!({ "user": user, "sees_cluster": sees_cluster, "has_quorum": shard.has_controller().await }),
    ))
}
