//! Log start offsets, high watermarks and offsets by time.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{Error, Gateway, Kind, Result};
use crate::admin::{self, Offsets, Partition};
use crate::io::timeout;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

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
    pub(super) async fn list_offsets(
        &self,
        partitions: &[Partition],
        timestamp: i64,
        read_committed: bool,
    ) -> Offsets {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            if let Ok(node) = self.leader(&partition.topic, partition.index)
                && self.shard.is_reachable(node)
            {
                by_leader.entry(node).or_default().push(partition);
            }
        }
        let call = async |(node, partitions): (BrokerId, Vec<&Partition>)| {
            let request = admin::list_offsets(&partitions, timestamp, read_committed.into());
            // The earliest and latest offsets are in memory, so a node that is slow with them is
            // not going to answer.
            let limit = self.shard.timing().timeout * if timestamp < 0 { 1 } else { 15 };
            timeout(limit, self.call(node, 7, &request)).await?.ok()
        };
        let replies = join_all(by_leader.into_iter().map(call)).await;
        (replies.iter().flatten().flat_map(admin::listed_offsets))
            .filter_map(|(partition, code, offset)| {
                (code == ErrorCode::NONE).then_some((partition, offset))
            })
            .collect()
    }

    /// The bounds of the partitions whose leaders answer now.
    pub(crate) async fn known_bounds(
        &self,
        partitions: &[Partition],
    ) -> BTreeMap<Partition, Bounds> {
        let starts = self.list_offsets(partitions, EARLIEST, false).await;
        // A leader that is slow is waited for only once.
        let ends = self
            .list_offsets(&Vec::from_iter(starts.keys().cloned()), LATEST, false)
            .await
            .into_iter();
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

    /// The bounds of all these partitions, in the order of `indexes`.
    pub(crate) async fn bounds(
        &self,
        topic: &str,
        indexes: impl Iterator<Item = i32>,
    ) -> Result<Vec<Bounds>> {
        let partitions = Vec::from_iter(indexes.map(|index| Partition::new(topic, index)));
        self.retry_idempotent(async || {
            let known = self.known_bounds(&partitions).await;
            (partitions.iter().map(|it| {
                known
                    .get(it)
                    .copied()
                    .ok_or_else(|| self.unavailable_error(it))
            }))
            .collect()
        })
        .await
    }

    /// The first offset at or after `timestamp`, or the end if all records are older. Also takes
    /// `EARLIEST` and `LATEST`.
    pub(crate) async fn offset_at(
        &self,
        partition: &Partition,
        timestamp: i64,
        read_committed: bool,
    ) -> Result<i64> {
        let partitions = std::slice::from_ref(partition);
        let find = async |timestamp| {
            let found = self
                .list_offsets(partitions, timestamp, read_committed)
                .await;
            found
                .get(partition)
                .copied()
                .ok_or_else(|| self.unavailable_error(partition))
        };
        self.retry_idempotent(async || match find(timestamp).await? {
            ..0 => find(LATEST).await,
            offset => Ok(offset),
        })
        .await
    }

    fn unavailable_error(&self, Partition { topic, index }: &Partition) -> Error {
        let message = |node| format!("node {node} does not serve partition {index} of {topic}");
        (self.leader(topic, *index)).map_or_else(
            |error| error,
            |node| Error::new(Kind::Unavailable, message(node)),
        )
    }
}
