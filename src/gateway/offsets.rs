//! Where partitions begin and end, and how far a reader is behind.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{Error, Gateway, Kind, Result};
use crate::admin::{self, Offsets, Partition};
use crate::io::timeout;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) start: i64,
    pub(crate) high_watermark: i64,
}

impl Bounds {
    pub(crate) fn lag(self, committed: i64) -> i64 {
        admin::lag(committed, self.start, self.high_watermark)
    }
}

impl Gateway {
    /// Asks each leader once, and leaves out the partitions that get no answer.
    async fn look_up(
        &self,
        partitions: &[Partition],
        timestamp: i64,
        only_committed: bool,
    ) -> Offsets {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            if let Ok(node) = self.leader(&partition.topic, partition.index) {
                by_leader.entry(node).or_default().push(partition);
            }
        }
        let ask = async |(node, partitions): (i32, Vec<&Partition>)| {
            let request = admin::list_offsets(&partitions, timestamp, only_committed.into());
            // The ends are in memory, so a node that takes long is not going to answer.
            let patience = self.shard.timing().timeout * if timestamp < 0 { 1 } else { 15 };
            timeout(patience, self.call(node, 7, &request)).await?.ok()
        };
        let replies = join_all(by_leader.into_iter().map(ask)).await;
        (replies.iter().flatten().flat_map(admin::listed_offsets))
            .filter_map(|(partition, code, offset)| {
                (code == ErrorCode::NONE).then_some((partition, offset))
            })
            .collect()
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
        let partitions = Vec::from_iter(indexes.map(|index| Partition::new(topic, index)));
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

    fn why_unanswered(&self, Partition { topic, index }: &Partition) -> Error {
        let silent = |node| format!("node {node} does not serve partition {index} of {topic}");
        (self.leader(topic, *index)).map_or_else(
            |error| error,
            |node| Error::new(Kind::Unavailable, silent(node)),
        )
    }
}
