//! Where partitions begin and end, and how far a reader is behind.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{Error, Gateway, Kind, Result};
use crate::io::timeout;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

/// A topic's name and an index.
pub(crate) type Partition = (String, i32);

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) start: i64,
    pub(crate) high_watermark: i64,
}

impl Bounds {
    /// Deleted records are not counted, since nobody can read them.
    pub(crate) fn lag(self, committed: i64) -> i64 {
        (self.high_watermark - committed.max(self.start)).max(0)
    }
}

impl Gateway {
    /// Asks each leader once, and leaves out the partitions that get no answer.
    async fn look_up(
        &self,
        partitions: &[Partition],
        timestamp: i64,
        only_committed: bool,
    ) -> BTreeMap<Partition, i64> {
        let mut by_leader = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (topic, index) in partitions {
            if let Ok(node) = self.leader(topic, *index) {
                let asked = ListOffsetsPartition {
                    partition_index: *index,
                    timestamp,
                    ..Default::default()
                };
                by_leader
                    .entry(node)
                    .or_default()
                    .entry(topic)
                    .or_default()
                    .push(asked);
            }
        }
        let ask = async |(node, topics): (i32, BTreeMap<&String, _>)| {
            let topic = |(name, partitions): (&String, _)| ListOffsetsTopic {
                name: name.clone(),
                partitions,
            };
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: only_committed.into(),
                topics: topics.into_iter().map(topic).collect(),
                ..Default::default()
            };
            // The ends are in memory, so a node that takes long is not going to answer.
            let patience = self.shard.timing().timeout * if timestamp < 0 { 1 } else { 15 };
            timeout(patience, self.call(node, 7, &request)).await?.ok()
        };
        let mut found = BTreeMap::new();
        let replies = join_all(by_leader.into_iter().map(ask)).await;
        for topic in replies.into_iter().flatten().flat_map(|it| it.topics) {
            let answered = topic
                .partitions
                .iter()
                .filter(|it| it.error_code == ErrorCode::NONE);
            found.extend(answered.map(|it| ((topic.name.clone(), it.partition_index), it.offset)));
        }
        found
    }

    /// Of those whose leaders answer now.
    pub(crate) async fn known_bounds(
        &self,
        partitions: &[Partition],
    ) -> BTreeMap<Partition, Bounds> {
        let starts = self.look_up(partitions, EARLIEST, false).await;
        let ends = self.look_up(partitions, LATEST, false).await.into_iter();
        let both = ends.filter_map(|(partition, high_watermark)| {
            let start = *starts.get(&partition)?;
            Some((
                partition,
                Bounds {
                    start,
                    high_watermark,
                },
            ))
        });
        both.collect()
    }

    /// In the order of `indexes`.
    pub(crate) async fn bounds(
        &self,
        topic: &str,
        indexes: impl Iterator<Item = i32>,
    ) -> Result<Vec<Bounds>> {
        let partitions = Vec::from_iter(indexes.map(|index| (topic.to_owned(), index)));
        self.patiently(async || {
            let known = self.known_bounds(&partitions).await;
            (partitions.iter().map(|it| {
                known
                    .get(it)
                    .copied()
                    .ok_or_else(|| self.why_unanswered(it))
            }))
            .collect()
        })
        .await
    }

    /// The first offset at or after a time, which is the end if all are older; or one of the ends.
    pub(crate) async fn offset_at(
        &self,
        partition: &Partition,
        timestamp: i64,
        only_committed: bool,
    ) -> Result<i64> {
        let partitions = std::slice::from_ref(partition);
        let find = async |timestamp| {
            let found = self.look_up(partitions, timestamp, only_committed).await;
            found
                .get(partition)
                .copied()
                .ok_or_else(|| self.why_unanswered(partition))
        };
        self.patiently(async || match find(timestamp).await? {
            ..0 => find(LATEST).await,
            offset => Ok(offset),
        })
        .await
    }

    fn why_unanswered(&self, (topic, index): &Partition) -> Error {
        let silent = |node| format!("node {node} does not serve partition {index} of {topic}");
        (self.leader(topic, *index)).map_or_else(
            |error| error,
            |node| Error::new(Kind::Unavailable, silent(node)),
        )
    }
}
