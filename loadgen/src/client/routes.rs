//! The leaders of a topic's partitions, merged from several brokers' metadata.

use std::collections::BTreeMap;

use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Uuid};

use super::Versions;
use super::admin::{Admin, CALL_TIMEOUT};
use super::cluster::{address_of, only};
use crate::error::{Error, Result};

/// The last version of Produce and Fetch to name a topic rather than give its id.
const LAST_VERSION_BY_NAME: i16 = 12;

/// The newest leaders that any broker has reported. A broker that was frozen or cut off may be
/// stale.
pub struct LeaderCache {
    pub topic: String,
    topic_id: Uuid,
    /// Each partition's leader epoch, and its leader's address.
    partition_leaders: Vec<(i32, Option<String>)>,
}

/// Where a topic's partitions are led.
pub struct Routes {
    pub topic: String,
    pub topic_id: Uuid,
    partition_count: usize,
    pub leaders: Vec<Leader>,
    /// Why some partition is missing from `leaders`, if one is.
    pub missing: Option<Error>,
}

#[derive(Clone)]
pub struct Leader {
    pub address: String,
    pub produce_version: i16,
    pub fetch_version: i16,
    /// Sorted, and not empty.
    pub partitions: Vec<i32>,
    /// The leader epoch of each partition.
    pub epochs: Vec<i32>,
}

impl LeaderCache {
    /// Partitions beyond this count are ignored.
    pub fn new(topic: &str, partitions: usize) -> Self {
        Self {
            topic: topic.to_owned(),
            topic_id: Uuid::ZERO,
            partition_leaders: vec![(i32::MIN, None); partitions],
        }
    }

    /// Returns whether any leader or leader epoch changed.
    pub fn update(
        &mut self,
        topic: &MetadataResponseTopic,
        brokers: &[MetadataResponseBroker],
    ) -> Result<bool> {
        Error::check(topic.error_code, &None, || {
            format!("describe topic {:?}", self.topic)
        })?;
        if self.topic_id == Uuid::ZERO {
            self.topic_id = topic.topic_id;
        }
        let mut has_changed = false;
        for partition in &topic.partitions {
            let Some(known) = self
                .partition_leaders
                .get_mut(partition.partition_index as usize)
            else {
                continue;
            };
            let leader = brokers.iter().find(|it| it.node_id == partition.leader_id);
            let reported = (partition.leader_epoch, leader.map(address_of));
            // An epoch has one leader, so keep it even if this broker reports none.
            if reported.0 > known.0
                || (reported.0 == known.0 && reported.1.is_some() && reported.1 != known.1)
            {
                (*known, has_changed) = (reported, true);
            }
        }
        Ok(has_changed)
    }

    pub fn routes(&self, versions_at: impl Fn(&str) -> Result<Versions>) -> Result<Routes> {
        let mut led = BTreeMap::<_, (Vec<i32>, Vec<i32>)>::new();
        for (partition, (epoch, address)) in (0..).zip(&self.partition_leaders) {
            let (partitions, epochs) = led.entry(address.as_deref()).or_default();
            partitions.push(partition);
            epochs.push(*epoch);
        }
        let version_max = match self.topic_id {
            Uuid::ZERO => LAST_VERSION_BY_NAME,
            _ => i16::MAX,
        };
        let to_leader = |address: Option<&str>, (partitions, epochs): (Vec<i32>, _)| {
            let address = address.ok_or_else(|| Error::Refused {
                action: format!("name the leader of partition {}", partitions[0]),
                code: ErrorCode::LEADER_NOT_AVAILABLE,
                message: None,
            })?;
            let versions = versions_at(address)?;
            Result::Ok(Leader {
                address: address.to_owned(),
                produce_version: versions.newest::<ProduceOutline>(version_max)?,
                fetch_version: versions.newest::<FetchRequest>(version_max)?,
                partitions,
                epochs,
            })
        };
        let (mut leaders, mut missing) = (Vec::new(), None);
        for (address, partition_leaders) in led {
            match to_leader(address, partition_leaders) {
                Ok(leader) => leaders.push(leader),
                Err(error) if error.may_pass() => missing = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(Routes {
            topic: self.topic.clone(),
            topic_id: self.topic_id,
            partition_count: self.partition_leaders.len(),
            leaders,
            missing,
        })
    }
}

impl Leader {
    /// Each partition with its leader epoch.
    pub fn partition_epochs(&self) -> impl Iterator<Item = (i32, i32)> {
        (self.partitions.iter().copied()).zip(self.epochs.iter().copied())
    }
}

impl Routes {
    /// The end offset of each partition. Success shows that every leader is serving.
    pub fn end_offsets(&self) -> Result<Vec<i64>> {
        self.offsets_at(LATEST)
    }

    pub fn start_offsets(&self) -> Result<Vec<i64>> {
        self.offsets_at(EARLIEST)
    }

    fn offsets_at(&self, timestamp: i64) -> Result<Vec<i64>> {
        let mut offsets = vec![None; self.partition_count];
        for leader in &self.leaders {
            let wanted = |(partition_index, current_leader_epoch)| ListOffsetsPartition {
                partition_index,
                current_leader_epoch,
                timestamp,
            };
            let request = ListOffsetsRequest {
                replica_id: -1,
                topics: vec![ListOffsetsTopic {
                    name: self.topic.clone(),
                    partitions: leader.partition_epochs().map(wanted).collect(),
                }],
                timeout_ms: CALL_TIMEOUT.as_millis() as i32,
                ..Default::default()
            };
            for found in only(Admin::connect(&leader.address)?.call(&request)?.topics)?.partitions {
                let index = found.partition_index;
                Error::check(found.error_code, &None, || {
                    format!("give the bounds of partition {index}")
                })?;
                if let Some(offset) = offsets.get_mut(index as usize) {
                    *offset = Some(found.offset);
                }
            }
        }
        let offsets: Option<_> = offsets.into_iter().collect();
        offsets.ok_or_else(|| Error::bad_reply("ListOffsets leaves out a partition"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_is_behind_changes_nothing() {
        let brokers = [1, 2].map(|node_id| MetadataResponseBroker {
            node_id,
            host: "h".to_owned(),
            port: node_id,
            ..Default::default()
        });
        let mut leader_cache = LeaderCache::new("t", 1);
        for (leader_epoch, leader_id, expected) in [
            (3, 1, Some("h:1")),
            (3, -1, Some("h:1")),
            (4, -1, None),
            (3, 1, None),
            (4, 2, Some("h:2")),
            (2, -1, Some("h:2")),
        ] {
            let topic = MetadataResponseTopic {
                partitions: vec![MetadataResponsePartition {
                    leader_epoch,
                    leader_id,
                    ..Default::default()
                }],
                ..Default::default()
            };
            leader_cache.update(&topic, &brokers).unwrap();
            assert_eq!(leader_cache.partition_leaders[0].1.as_deref(), expected);
        }
    }
}
