//! Committing offsets, and looking at groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;

use super::cluster::missing;
use super::reply::{Outcome, Reply};
use super::request::Call;
use crate::admin::{self, Offsets, Partition};
use crate::auth::AccessLevel;
use crate::auth::acl::{Kind, Operation};
use crate::gateway::Gateway;
use crate::wire::BrokerId;
use crate::wire::described::Group;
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

/// Takes out the topics that the principal may not see. True if there were any.
fn hide_topics(gateway: &Gateway, group: &mut Group, committed: &mut Offsets) -> bool {
    let mut has_hidden = false;
    let mut is_shown = |topic: &str| {
        let is_shown = gateway.allows(Operation::Describe, Kind::Topic, topic);
        has_hidden |= !is_shown;
        is_shown
    };
    committed.retain(|it, _| is_shown(&it.topic));
    for member in &mut group.members {
        member.partitions.retain(|topic, _| is_shown(topic));
    }
    has_hidden
}

/// Every group with its lag in each topic.
pub(super) async fn lags(call: &Call<'_>) -> Outcome {
    let gateway = call.gateway;
    let answers = gateway.unrestricted(gateway.all_groups()).await;
    let (missing_nodes, mut groups, mut positions) =
        (missing(&answers), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (mut group, mut committed) in answers.into_values().flatten().flatten() {
        if gateway.allows(Operation::Describe, Kind::Group, &group.group) {
            let (has_hidden, mut topics) = (
                hide_topics(gateway, &mut group, &mut committed),
                BTreeSet::new(),
            );
            for (partition, offset) in admin::positions(&group, &committed) {
                topics.insert(partition.topic.clone());
                positions
                    .entry((groups.len(), partition.topic.clone()))
                    .or_default()
                    .push((partition, offset));
            }
            groups.push((group, has_hidden, topics));
        }
    }
    let lags = gateway.lags_of(positions).await;
    let groups = groups.into_iter().enumerate().map(|(index, (group, has_hidden, topics))| {
let topics = topics.into_iter().map(|topic| {
let lag = lags.get(&(index, topic.clone()));
json!({ "topic": topic, "lag": lag.map(|it| it.records), "lag_time_ms": lag.and_then(|it| it.ms) })
});
        json!({
            "group": group.group, "state": group.state, "protocol": group.protocol, "members": group.members.len(),
            "has_hidden_topics": has_hidden, "topics": Vec::from_iter(topics),
        })
});
    Ok(Reply::json(
        json!({ "groups": Vec::from_iter(groups), "missing_nodes": missing_nodes }),
    ))
}

pub(super) async fn describe(call: &Call<'_>) -> Outcome {
    let (gateway, name) = (call.gateway, &call.names[0]);
    gateway.authorize_describe(Kind::Group, name)?;
    let whole = async {
        let group = gateway.group(name).await?;
        let offsets = match group.is_share() {
            true => gateway
                .share_offsets(name)
                .await
                .map(|it| (it.starts, Some(it.lags)))?,
            false => (gateway.committed(name).await?, None),
        };
        Ok::<_, Reply>((group, offsets))
    };
    let (mut group, (mut committed, share_lags)) = gateway.unrestricted(whole).await?;
    let has_hidden = hide_topics(gateway, &mut group, &mut committed);
    let positions = admin::positions(&group, &committed);
    let bounds = gateway
        .known_bounds(&Vec::from_iter(positions.keys().cloned()))
        .await;
    let lag = |partition: &Partition| match &share_lags {
        Some(lags) => lags.get(partition).copied(),
        None => Some(bounds.get(partition)?.lag(positions[partition])),
    };
    let behind = positions.iter().filter(|(it, _)| lag(it) > Some(0));
    let ages = gateway
        .record_ages(behind.map(|(it, offset)| (it.clone(), *offset)))
        .await;
    let lag_ms = |it: &Partition| admin::lag_ms(lag(it), ages.get(&(it.clone(), positions[it])));
    let progress = gateway.group_progress(name, group.coordinator).await;
    let commit_times = progress
        .as_ref()
        .map(admin::commit_times)
        .unwrap_or_default();

    // A member's own words come after the colon, and may name topics.
    let reason = progress
        .as_ref()
        .and_then(|it| it.last_rebalance_reason.as_deref());
    let is_restricted = gateway.principal.borrow().access_level != AccessLevel::Unrestricted;
    let reason = reason.and_then(|it| {
        if is_restricted {
            it.split(": ").next()
        } else {
            Some(it)
        }
    });
    let mut group = json!(group);
    group["has_hidden_topics"] = has_hidden.into();
    group["lag"] = positions.keys().map(lag).sum::<Option<i64>>().into();
    group["lag_time_ms"] = positions
        .keys()
        .try_fold(0, |most, it| Some(lag_ms(it)?.max(most)))
        .into();
    group["consume_rate"] = progress.as_ref().map(|it| it.consume_rate.round()).into();
    group["last_commit_ms"] = commit_times.values().max().copied().into();
    group["last_rebalance_ms"] = progress
        .as_ref()
        .map(|it| it.last_rebalance_ms)
        .filter(|it| *it >= 0)
        .into();
    group["last_rebalance_reason"] = reason.into();
    let counts = admin::share_progress(progress.as_ref());
    let offset = |partition: &Partition| {
        let mut offset = json!({
            "topic": partition.topic,
            "partition": partition.index,
            "committed_offset": committed.get(partition),
            "high_watermark": bounds.get(partition).map(|it| it.high_watermark),
            "lag": lag(partition),
            "lag_time_ms": lag_ms(partition),
            "last_commit_ms": commit_times.get(partition),
        });
        if let Some(it) = counts.get(partition) {
            offset["in_flight"] = it.in_flight.into();
            offset["delayed"] = it.delayed.into();
            offset["redeliveries"] = it.redeliveries.into();
        }
        offset
    };
    let (with_commit, without) = positions
        .keys()
        .partition::<Vec<_>, _>(|it| committed.contains_key(it));
    group["offsets"] = with_commit.into_iter().map(offset).collect();
    group["uncommitted"] = without.into_iter().map(offset).collect();
    Ok(Reply::json(group))
}
