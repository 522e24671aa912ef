//! Committing offsets, and looking at groups.

use serde::Deserialize;
use serde_json::json;

use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::Partition;
use crate::wire::BrokerId;
use crate::wire::messages::ListedGroup;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Commit {
    group: String,
    next_offset: i64,
    partition: Option<i32>,
}

pub(super) async fn commit(call: &Call<'_>) -> Outcome {
    let Commit {
        group,
        next_offset,
        partition,
    } = call.json()?;
    let partition = call.partition(partition).await?;
    call.gateway.commit(&group, &partition, next_offset).await?;
    let (topic, partition) = (partition.topic, partition.index);
    Ok(Reply::json(
        json!({ "topic": topic, "partition": partition, "group": group, "committed_offset": next_offset }),
    ))
}

/// A partition without a committed offset counts from its log start offset.
pub(super) async fn lag(call: &Call<'_>) -> Outcome {
    let (gateway, topic, group) = (call.gateway, &call.names[0], &call.names[1]);
    let indexes = 0..gateway.topic(topic, false).await?.partitions.len() as i32;
    let committed = gateway.committed(group).await?;
    let bounds = gateway.bounds(topic, indexes.clone()).await?;
    let mut sums = [0i64; 3];
    let partitions = Vec::from_iter(indexes.zip(bounds).map(|(index, bounds)| {
        let commit = committed.get(&Partition::new(topic, index));
        let offset = commit.copied().unwrap_or(bounds.start);
        let values = [offset, bounds.high_watermark, bounds.lag(offset)];
        sums = std::array::from_fn(|at| sums[at].saturating_add(values[at]));
        json!({
            "partition": index,
            "has_commit": commit.is_some(),
            "committed_offset": values[0],
            "high_watermark": values[1],
            "lag": values[2],
        })
    }));
    Ok(Reply::json(json!({
        "topic": topic,
        "group": group,
        "committed_offset": sums[0],
        "high_watermark": sums[1],
        "lag": sums[2],
        "partitions": partitions,
    })))
}

pub(super) async fn list(call: &Call<'_>) -> Outcome {
    let show = |(coordinator, it): (BrokerId, ListedGroup)| json!({ "group": it.group_id, "coordinator": coordinator, "protocol": it.group_type, "state": it.group_state });
    let groups = call.gateway.groups().await?.into_iter().map(show);
    Ok(Reply::json(json!({ "groups": Vec::from_iter(groups) })))
}

pub(super) async fn describe(call: &Call<'_>) -> Outcome {
    let (gateway, name) = (call.gateway, &call.names[0]);
    let mut group = json!(gateway.group(name).await?);
    let committed = gateway.committed(name).await?;
    let bounds = gateway
        .known_bounds(&Vec::from_iter(committed.keys().cloned()))
        .await;
    let lag = |partition| Some(bounds.get(partition)?.lag(committed[partition]));
    group["lag"] = committed.keys().map(lag).sum::<Option<i64>>().into();
    let offsets = committed.iter().map(|(partition, offset)| {
        json!({
            "topic": partition.topic,
            "partition": partition.index,
            "committed_offset": offset,
            "high_watermark": bounds.get(partition).map(|it| it.high_watermark),
            "lag": lag(partition),
        })
    });
    group["offsets"] = offsets.collect();
    Ok(Reply::json(group))
}
