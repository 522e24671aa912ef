//! Lists of the whole cluster: users, ACLs, quotas, transactions, moves and sizes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::Partition;
use crate::auth::acl::{CLUSTER_NAME, Kind, Operation, Pattern, Permission};
use crate::auth::scram::Hash;
use crate::gateway::ByNode;
use crate::io::now_ms;
use crate::wire::BrokerId;

pub(super) fn missing<T>(answers: &ByNode<T>) -> Vec<BrokerId> {
    answers
        .iter()
        .filter(|it| it.1.is_none())
        .map(|it| *it.0)
        .collect()
}

pub(super) async fn users(call: &Call<'_>) -> Outcome {
    let users = call.gateway.users().await?.into_iter().map(|it| {
        let hashes = Hash::ALL.iter().copied().filter(|hash| {
            it.credential_infos
                .iter()
                .any(|it| Hash::from_code(it.mechanism) == Some(*hash))
        });
        json!({ "user": it.user, "mechanisms": Vec::from_iter(hashes.map(Hash::name)) })
    });
    Ok(Reply::json(json!({ "users": Value::from_iter(users) })))
}

pub(super) async fn acls(call: &Call<'_>) -> Outcome {
    let resources = call.gateway.acls().await?;
    let acls = resources
        .iter()
        .flat_map(|resource| resource.acls.iter().map(move |it| (resource, it)))
        .map(|(resource, it)| {
            json!({
                "principal": it.principal,
                "permission": Permission::from_code(it.permission_type).map(Permission::name),
                "operation": Operation::from_code(it.operation).map(Operation::name),
                "resource": Kind::from_code(resource.resource_type).map(Kind::name),
                "name": resource.resource_name,
                "pattern": Pattern::from_code(resource.pattern_type).map(Pattern::name),
                "host": it.host,
            })
        });
    Ok(Reply::json(json!({ "acls": Value::from_iter(acls) })))
}

pub(super) async fn quotas(call: &Call<'_>) -> Outcome {
    let entries = call.gateway.quotas().await?;
    let quotas = entries.iter().flat_map(|entry| {
        let name = |kind: &str| Some(entry.entity.iter().find(|it| it.entity_type == kind)?.entity_name.as_deref().unwrap_or("*"));
        entry.values.iter().map(move |it| json!({ "user": name("user"), "client_id": name("client-id"), "ip": name("ip"), "quota": it.key, "value": it.value }))
    });
    Ok(Reply::json(json!({ "quotas": Value::from_iter(quotas) })))
}

pub(super) async fn transactions(call: &Call<'_>) -> Outcome {
    let answers = call.gateway.open_transactions().await;
    let open = answers.values().flatten().flatten().map(|it| {
        let partitions = it.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|index| Partition::new(&topic.topic, *index).to_string())
        });
        json!({
            "transactional_id": it.transactional_id,
            "state": it.transaction_state,
            "age_ms": (now_ms() - it.transaction_start_time_ms).max(0),
            "timeout_ms": it.transaction_timeout_ms,
            "partitions": Value::from_iter(partitions),
        })
    });
    Ok(Reply::json(
        json!({ "transactions": Value::from_iter(open), "missing_nodes": missing(&answers) }),
    ))
}

pub(super) async fn moves(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let image = call.gateway.shard.view().image.clone();
    let moving = image.partitions().filter_map(|(id, it)| {
        Some((
            Partition::new(&image.topics[&id.topic].name, id.partition),
            it.reassignment.as_ref()?,
        ))
    });
    let (partitions, moving): (Vec<_>, Vec<_>) = moving.unzip();
    let sizes = if moving.is_empty() {
        ByNode::new()
    } else {
        call.gateway.sizes(Some(&partitions)).await
    };
    let moves = partitions.iter().zip(moving).map(|(partition, it)| {
        let size = |node| sizes.get(node)?.as_ref()?.get(partition).copied();
        let largest = it.from.iter().filter_map(size).max();
        let added = it.to.iter().filter(|node| !it.from.contains(node));
        let left = largest.map(|largest| added.map(|node| (largest - size(node).unwrap_or(0)).max(0)).sum::<i64>());
        json!({ "topic": partition.topic, "partition": partition.index, "from": it.from, "to": it.to, "size_bytes": largest, "left_bytes": left })
    });
    Ok(Reply::json(json!({ "moves": Value::from_iter(moves) })))
}

/// A partition counts once, by its largest replica. A topic is left out unless all its partitions are known.
pub(super) async fn sizes(call: &Call<'_>) -> Outcome {
    call.gateway
        .authorize_describe(Kind::Cluster, CLUSTER_NAME)?;
    let (answers, mut largest) = (call.gateway.sizes(None).await, BTreeMap::<_, i64>::new());
    for (partition, size) in answers.values().flatten().flatten() {
        let known = largest
            .entry((&partition.topic, partition.index))
            .or_default();
        *known = *size.max(known);
    }
    let image = call.gateway.shard.view().image.clone();
    let topics = image.topics.values().filter_map(|topic| {
        let sizes = topic
            .partitions()
            .map(|(id, _)| largest.get(&(&topic.name, id.partition)).copied());
        Some(json!({ "topic": topic.name, "size_bytes": sizes.sum::<Option<i64>>()? }))
    });
    Ok(Reply::json(json!({ "topics": Value::from_iter(topics) })))
}
