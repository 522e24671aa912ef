//! Altering, trimming and deleting topics, and moving and deleting groups' offsets.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{Outcome, Reply};
use super::request::Call;
use super::topics::setting_text;
use crate::admin::Partition;
use crate::gateway::{Cursor, Position};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Alter {
    #[serde(default)]
    configs: BTreeMap<String, Option<Value>>,
    partitions: Option<i32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trim {
    before: Position,
    partition: Option<i32>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seek {
    topic: String,
    to: Position,
    partition: Option<i32>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn alter_topic(call: &Call<'_>) -> Outcome {
    let (
        gateway,
        name,
        Alter {
            configs,
            partitions,
        },
    ) = (call.gateway, &call.names[0], call.json()?);
    let current = gateway.topic(name, false).await?.partitions.len() as i32;
    if partitions.is_some_and(|it| it < current) {
        return Err(Reply::invalid(format!(
            "the topic has {current} partitions, and none can be removed"
        )));
    }
    let edits = BTreeMap::from_iter(
        configs
            .into_iter()
            .map(|(name, value)| (name, value.map(setting_text))),
    );
    if edits.iter().any(|(name, value)| {
        name.len().max(value.as_ref().map_or(0, String::len)) > i16::MAX as usize
    }) {
        return Err(Reply::invalid("a setting is longer than 32767 bytes"));
    }
    // Settings go first, since added partitions cannot be removed if one is refused.
    if !edits.is_empty() {
        gateway.configure(name, edits).await?;
    }
    if let Some(count) = partitions.filter(|it| *it > current) {
        gateway.grow(name, count).await?;
    }
    Ok(Reply::json(json!({ "topic": name, "status": "altered" })))
}

pub(super) async fn delete_topic(call: &Call<'_>) -> Outcome {
    call.gateway.delete_topic(&call.names[0]).await?;
    Ok(Reply::json(
        json!({ "topic": call.names[0], "status": "deleted" }),
    ))
}

pub(super) async fn delete_group(call: &Call<'_>) -> Outcome {
    call.gateway.delete_group(&call.names[0]).await?;
    Ok(Reply::json(
        json!({ "group": call.names[0], "status": "deleted" }),
    ))
}

/// Each chosen partition's log start offset, and `position` in it.
async fn place(
    call: &Call<'_>,
    name: &str,
    index: Option<i32>,
    position: &Position,
) -> Outcome<BTreeMap<i32, (i64, i64)>> {
    let topic = call.gateway.topic(name, false).await?;
    let indexes = match (position, index) {
        (Position::Offsets(_), Some(_)) => {
            return Err(Reply::invalid("give offsets or partition, not both"));
        }
        (Position::Offsets(all), None) => all.keys().copied().collect(),
        (_, Some(index)) => vec![index],
        (_, None) => Vec::from_iter(0..topic.partitions.len() as i32),
    };
    match indexes.iter().find(|it| !topic.has_partition(**it)) {
        Some(index) => Err(Reply::invalid(format!(
            "there is no partition {index}: topic {name} has 0 to {}",
            topic.partitions.len() - 1
        ))),
        None if indexes.is_empty() => Err(Reply::invalid("offsets names no partition")),
        None => Ok(call.gateway.place(name, &indexes, position).await?),
    }
}

fn new_offsets(places: &BTreeMap<i32, (i64, i64)>) -> Cursor {
    places.iter().map(|(index, it)| (*index, it.1)).collect()
}

pub(super) async fn trim(call: &Call<'_>) -> Outcome {
    let (
        name,
        Trim {
            before,
            partition,
            dry_run,
        },
    ) = (&call.names[0], call.json()?);
    let places = place(call, name, partition, &before).await?;
    if !dry_run {
        call.gateway.trim(name, &new_offsets(&places)).await?;
    }
    let rows = places.iter().map(
        |(index, (old, new))| json!({ "partition": index, "old_offset": old, "new_offset": new }),
    );
    Ok(Reply::json(
        json!({ "topic": name, "partitions": Value::from_iter(rows) }),
    ))
}

pub(super) async fn seek(call: &Call<'_>) -> Outcome {
    let (
        group,
        Seek {
            topic,
            to,
            partition,
            dry_run,
        },
    ) = (&call.names[0], call.json()?);
    let (offsets, committed) = (
        new_offsets(&place(call, &topic, partition, &to).await?),
        match call.gateway.is_share_group(group).await {
            true => call.gateway.share_offsets(group).await?.starts,
            false => call.gateway.committed(group).await?,
        },
    );
    if !dry_run {
        call.gateway.seek(group, &topic, &offsets).await?;
    }
    let row = |(index, new): (&i32, _)| json!({ "partition": index, "old_offset": committed.get(&Partition::new(&topic, *index)), "new_offset": new });
    Ok(Reply::json(
        json!({ "topic": topic, "partitions": Value::from_iter(offsets.iter().map(row)) }),
    ))
}
