//! Traffic, and how far groups are behind. These need APIs that the first release lacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::Gateway;
use crate::admin::{self, Partition};

use crate::kafka::local::LocalRequest;
use crate::metadata::MetadataVersion;
use crate::metrics::GroupLag;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

/// A lag in time may take a read from the disk. So a scrape looks at this many partitions of each
/// group and topic, those that are furthest behind, and at this many in all.
const AGES_PER_TOPIC_MAX: usize = 16;
const AGES_MAX: usize = 2000;

impl Gateway {
    /// A node of the first release would close the connection.
    async fn ask_if_upgraded<R: LocalRequest>(
        &self,
        node: BrokerId,
        request: &R,
    ) -> Option<R::Response> {
        (node == self.own_node()
            || self.shard.view().image.metadata_version >= MetadataVersion::V2)
            .then_some(())?;
        self.ask(node, 0, request).await
    }

    pub(crate) async fn traffic(
        &self,
        rows_max: u16,
        connections_max: u16,
    ) -> Vec<(i32, Option<DescribeTrafficResponse>)> {
        let request = &DescribeTrafficRequest {
            rows_max,
            connections_max,
        };
        let nodes = Vec::from_iter(self.shard.view().image.brokers.keys().copied());
        let ask = async |node: BrokerId| {
            (
                node.0,
                self.ask_if_upgraded(node, request)
                    .await
                    .filter(|it| it.error_code == ErrorCode::NONE),
            )
        };
        join_all(nodes.into_iter().map(ask)).await
    }

    pub(crate) async fn group_progress(
        &self,
        group: &str,
        coordinator: i32,
    ) -> Option<DescribeGroupProgressResponse> {
        let request = DescribeGroupProgressRequest {
            group_id: group.to_owned(),
        };
        self.ask_if_upgraded(BrokerId(coordinator), &request)
            .await
            .filter(|it| it.error_code == ErrorCode::NONE)
    }

    /// How old the record at each offset is, in milliseconds, where its leader tells.
    pub(crate) async fn record_ages(
        &self,
        positions: impl IntoIterator<Item = (Partition, i64)>,
    ) -> BTreeMap<(Partition, i64), i64> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (partition, offset) in positions {
            if let Ok(node) = self.leader(&partition.topic, partition.index) {
                by_leader.entry(node).or_default().push((partition, offset));
            }
        }
        let ask = async |(node, positions): (BrokerId, Vec<(Partition, i64)>)| {
            let response = self
                .ask_if_upgraded(node, &admin::list_record_ages(&positions))
                .await;
            admin::listed_ages(positions, response.unwrap_or_default())
        };
        join_all(by_leader.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// The lag by group and topic, for the groups that this node coordinates. A topic is left out
    /// unless all its leaders answer.
    pub(crate) async fn lags(&self, offsets_max: usize) -> BTreeMap<(String, String), GroupLag> {
        let mut offsets = BTreeMap::<_, Vec<_>>::new();
        for (group, (topic, index), offset) in self.shard.group_positions(offsets_max).await {
            let partition = Partition::new(&topic, index);
            offsets
                .entry((group, topic))
                .or_default()
                .push((partition, offset));
        }
        self.lags_of(offsets).await
    }

    /// Takes a group's positions in a topic, and leaves out those whose lag is unknown.
    pub(crate) async fn lags_of<K: Ord + Clone>(
        &self,
        mut offsets: BTreeMap<K, Vec<(Partition, i64)>>,
    ) -> BTreeMap<K, GroupLag> {
        let mut partitions = Vec::from_iter(offsets.values().flatten().map(|it| it.0.clone()));
        partitions.sort();
        partitions.dedup();
        let (bounds, mut records) = (self.known_bounds(&partitions).await, BTreeMap::new());
        offsets.retain(|key, positions| {
            let lag =
                |(partition, offset): &(Partition, i64)| Some(bounds.get(partition)?.lag(*offset));
            let total = positions.iter().map(lag).sum::<Option<i64>>();
            positions.retain(|it| lag(it) > Some(0));
            positions.sort_by_key(|it| Reverse(lag(it)));
            positions.truncate(AGES_PER_TOPIC_MAX);
            total
                .map(|total| records.insert(key.clone(), total))
                .is_some()
        });
        // Each group's worst partition comes before any group's second.
        let ranked = (0..AGES_PER_TOPIC_MAX)
            .flat_map(|rank| offsets.values().filter_map(move |it| it.get(rank)));
        let ages = self.record_ages(ranked.take(AGES_MAX).cloned()).await;
        let lags = records.into_iter().map(|(key, records)| {
            let oldest = offsets[&key]
                .iter()
                .filter_map(|it| ages.get(it).copied())
                .max();
            (
                key,
                GroupLag {
                    records,
                    ms: oldest.or((records == 0).then_some(0)),
                },
            )
        });
        lags.collect()
    }
}
