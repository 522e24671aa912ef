//! Who causes the load, in the whole cluster.

use serde_json::json;

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::{TRAFFIC_ROWS_MAX, Top, connection_json};
use crate::auth::acl::{CLUSTER_NAME, Kind};

const ROWS_DEFAULT: i64 = 20;
/// For each node.
const CONNECTIONS_DEFAULT: i64 = 1000;
const CONNECTIONS_MAX: i64 = 10_000;

pub(super) async fn top(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let limit = call
        .number("limit", 1..=TRAFFIC_ROWS_MAX.into())?
        .unwrap_or(ROWS_DEFAULT);
    let answers = call.gateway.traffic(TRAFFIC_ROWS_MAX, 0).await;
    Ok(Reply::json(Top::of(&answers, limit as usize).json()))
}

pub(super) async fn connections(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let limit = call
        .number("limit", 1..=CONNECTIONS_MAX)?
        .unwrap_or(CONNECTIONS_DEFAULT);
    let answers = call.gateway.traffic(0, limit as u16).await;
    let answered = answers
        .iter()
        .filter_map(|(node, it)| Some((*node, it.as_ref()?)));
    let connections = answered.clone().flat_map(|(node, it)| {
        it.connections
            .iter()
            .map(move |it| connection_json(node, it))
    });
    Ok(Reply::json(json!({
        "count": answered.map(|(_, it)| it.connection_count).sum::<i32>(),
        "connections": Vec::from_iter(connections),
        "missing_nodes": Top::of(&answers, 0).missing,
    })))
}
