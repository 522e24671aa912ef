//! Finding offsets, and deleting records.

use std::collections::BTreeMap;

use super::leaders::{LeaderCall, partition_result};
use super::routing::millis;
use super::{Client, Offsets, Partition, Result, by_topic};
use crate::admin;
use crate::wire::messages::*;

/// The discriminants are the wire values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

/// A position in each partition of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    Earliest,
    Latest,
    Offset(i64),
    /// This many offsets before the end.
    FromEnd(i64),
    /// The first record at or after this time, in milliseconds since the epoch.
    Time(i64),
}

fn list(timestamp: i64, isolation: Isolation) -> impl LeaderCall<i64> {
    move |client: &mut Client, node: i32, partitions: &[&Partition]| {
        let mut request = admin::list_offsets(partitions, timestamp, isolation as i8);
        request.timeout_ms = millis(client.request_timeout());
        let reply = client.call_node(node, &request)?;
        let check = |(partition, code, offset)| {
            partition_result(partition, code, "list the offsets of", offset)
        };
        Ok(admin::listed_offsets(&reply).map(check).collect())
    }
}

impl Client {
    /// The log start offsets and high watermarks of the partitions that are online.
    pub(crate) fn bounds(&mut self, partitions: &[Partition]) -> (Offsets, Offsets) {
        let ends = self.try_call_leaders(partitions, list(LATEST, Isolation::Uncommitted));
        let online = Vec::from_iter(ends.keys().cloned());
        let starts = self.try_call_leaders(&online, list(EARLIEST, Isolation::Uncommitted));
        (starts, ends)
    }

    /// The offset of `position` in each partition, or the nearest one that its log has.
    pub(crate) fn resolve_offsets(
        &mut self,
        partitions: &[Partition],
        position: Position,
        isolation: Isolation,
    ) -> Result<Offsets> {
        let mut at = |timestamp| self.call_leaders(partitions, list(timestamp, isolation));
        let (mut ends, others) = match position {
            Position::Earliest => return at(EARLIEST),
            Position::Latest => return at(LATEST),
            // The end is read first, so that a record appended in between is not skipped.
            Position::Time(time) => (at(LATEST)?, at(time.max(0))?),
            Position::Offset(_) | Position::FromEnd(_) => (at(LATEST)?, at(EARLIEST)?),
        };
        for (end, other) in ends.values_mut().zip(others.into_values()) {
            *end = match position {
                Position::Offset(offset) => offset.min(*end).max(other),
                Position::FromEnd(count) => end.saturating_sub(count).max(other),
                _ if other < 0 => *end,
                _ => other,
            };
        }
        Ok(ends)
    }

    /// Deletes the records before these offsets, and returns the logs' starts.
    pub(crate) fn trim(&mut self, before: &Offsets) -> Result<Offsets> {
        let call = |client: &mut Self, node: i32, partitions: &[&Partition]| {
            let to_delete = |partition: &Partition| DeleteRecordsPartition {
                partition_index: partition.index,
                offset: before[partition],
            };
            let request = DeleteRecordsRequest {
                topics: by_topic(
                    partitions.iter().map(|&it| (it, to_delete(it))),
                    |name, partitions| DeleteRecordsTopic { name, partitions },
                ),
                timeout_ms: millis(client.request_timeout()),
            };
            let mut results = BTreeMap::new();
            for topic in client.call_node(node, &request)?.topics {
                results.extend(topic.partitions.iter().map(|it| {
                    let partition = Partition::new(&topic.name, it.partition_index);
                    partition_result(partition, it.error_code, "trim", it.low_watermark)
                }));
            }
            Ok(results)
        };
        self.call_leaders(&Vec::from_iter(before.keys().cloned()), call)
    }
}
