//! Users, ACLs, quotas, transactions and sizes, for the whole cluster.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::{Error, Gateway, Result};
use crate::admin::{self, Partition, by_topic};
use crate::io::timeout;
use crate::kafka::local::LocalRequest;
use crate::wire::described::Group;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

/// For each node.
const TRANSACTIONS_MAX: usize = 1000;
const GROUPS_AT_ONCE: usize = 200;
const OPEN_STATES: [&str; 4] = [
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "PrepareEpochFence",
];

/// By node, where the node has answered.
pub(crate) type ByNode<T> = BTreeMap<BrokerId, Option<T>>;

impl Gateway {
    /// `None` unless the node answers soon.
    pub(super) async fn ask<R: LocalRequest>(
        &self,
        node: BrokerId,
        version: i16,
        request: &R,
    ) -> Option<R::Response> {
        self.shard.is_reachable(node).then_some(())?;
        timeout(
            self.shard.timing().timeout,
            self.call(node, version, request),
        )
        .await?
        .ok()
    }

    pub(super) async fn on_nodes<T>(&self, work: impl AsyncFn(BrokerId) -> Option<T>) -> ByNode<T> {
        let nodes = Vec::from_iter(self.shard.view().image.brokers.keys().copied());
        join_all(nodes.into_iter().map(async |node| (node, work(node).await)))
            .await
            .into_iter()
            .collect()
    }

    pub(crate) async fn users(&self) -> Result<Vec<DescribedUser>> {
        let reply = self
            .call(
                self.own_node(),
                0,
                &DescribeUserScramCredentialsRequest::default(),
            )
            .await?;
        Error::check(reply.error_code, reply.error_message, || {
            "list the users".into()
        })
        .map(|()| reply.results)
    }

    pub(crate) async fn acls(&self) -> Result<Vec<DescribeAclsResource>> {
        let reply = self.call(self.own_node(), 3, &admin::any_acl()).await?;
        let code = Some(reply.error_code)
            .filter(|it| *it != ErrorCode::SECURITY_DISABLED)
            .unwrap_or_default();
        Error::check(code, reply.error_message, || "list the ACLs".into()).map(|()| reply.resources)
    }

    pub(crate) async fn quotas(&self) -> Result<Vec<DescribedQuota>> {
        let mut all = Vec::new();
        for request in admin::describe_all_quotas() {
            let reply = self.call(self.own_node(), 1, &request).await?;
            Error::check(reply.error_code, reply.error_message, || {
                "list the quotas".into()
            })?;
            all.extend(reply.entries.into_iter().flatten());
        }
        Ok(all)
    }

    pub(crate) async fn open_transactions(&self) -> ByNode<Vec<DescribedTransaction>> {
        let list = ListTransactionsRequest {
            state_filters: OPEN_STATES.map(str::to_owned).into(),
            ..Default::default()
        };
        self.on_nodes(async |node| {
            let listed = self
                .ask(node, 0, &list)
                .await
                .filter(|it| it.error_code == ErrorCode::NONE)?;
            let transactional_ids = listed
                .transaction_states
                .into_iter()
                .take(TRANSACTIONS_MAX)
                .map(|it| it.transactional_id)
                .collect();
            let mut described = self
                .ask(node, 0, &DescribeTransactionsRequest { transactional_ids })
                .await?
                .transaction_states;
            described.retain(|it| OPEN_STATES.contains(&&it.transaction_state[..]));
            Some(described)
        })
        .await
    }

    /// The bytes of each node's replicas: of these partitions, or of all.
    pub(crate) async fn sizes(
        &self,
        partitions: Option<&[Partition]>,
    ) -> ByNode<BTreeMap<Partition, i64>> {
        let nest = |topic, partitions| DescribableLogDirTopic { topic, partitions };
        let request = DescribeLogDirsRequest {
            topics: partitions.map(|all| by_topic(all.iter().map(|it| (it, it.index)), nest)),
        };
        self.on_nodes(async |node| {
            let reply = self
                .ask(node, 4, &request)
                .await
                .filter(|it| it.error_code == ErrorCode::NONE)?;
            let topics = reply.results.iter().flat_map(|it| &it.topics);
            Some(
                topics
                    .flat_map(|topic| {
                        topic.partitions.iter().map(|it| {
                            (
                                Partition::new(&topic.name, it.partition_index),
                                it.partition_size,
                            )
                        })
                    })
                    .collect(),
            )
        })
        .await
    }

    /// The groups that `node` coordinates, each with its committed offsets.
    async fn groups_of(&self, node: BrokerId) -> Option<Vec<(Group, admin::Offsets)>> {
        let listed = self
            .ask(node, 5, &ListGroupsRequest::default())
            .await
            .filter(|it| it.error_code == ErrorCode::NONE)?;
        let mut all = Vec::new();
        for listed in listed.groups.chunks(GROUPS_AT_ONCE) {
            let ids = |kind: &str| {
                Vec::from_iter(
                    listed
                        .iter()
                        .filter(|it| it.group_type == kind)
                        .map(|it| it.group_id.clone()),
                )
            };
            let classic = self
                .ask(
                    node,
                    6,
                    &DescribeGroupsRequest {
                        groups: ids("classic"),
                        ..Default::default()
                    },
                )
                .await?
                .groups;
            let others = self
                .ask(
                    node,
                    1,
                    &ConsumerGroupDescribeRequest {
                        group_ids: ids("consumer"),
                        ..Default::default()
                    },
                )
                .await?
                .groups;
            all.extend(self.share_groups_on(node, ids("share")).await?);
            let whole = |it: &ListedGroup| OffsetFetchRequestGroup {
                group_id: it.group_id.clone(),
                ..Default::default()
            };
            let offsets = self
                .ask(
                    node,
                    8,
                    &OffsetFetchRequest {
                        groups: listed.iter().map(whole).collect(),
                        ..Default::default()
                    },
                )
                .await?;
            let mut offsets = BTreeMap::from_iter(
                offsets
                    .groups
                    .into_iter()
                    .filter(|it| it.error_code == ErrorCode::NONE)
                    .map(|group| {
                        let committed = group.topics.iter().flat_map(|topic| {
                            let partitions = topic
                                .partitions
                                .iter()
                                .filter(|it| it.committed_offset >= 0);
                            partitions.map(|it| {
                                (
                                    Partition::new(&topic.name, it.partition_index),
                                    it.committed_offset,
                                )
                            })
                        });
                        (group.group_id.clone(), committed.collect())
                    }),
            );
            let classic = classic
                .into_iter()
                .filter(|it| it.error_code == ErrorCode::NONE)
                .map(|it| Group::of_classic(it, node.0));
            let others = others
                .into_iter()
                .filter(|it| it.error_code == ErrorCode::NONE)
                .map(|it| Group::of_consumers(it, node.0));
            all.extend(
                classic
                    .chain(others)
                    .filter_map(|group| offsets.remove(&group.group).map(|it| (group, it))),
            );
        }
        Some(all)
    }

    pub(crate) async fn all_groups(&self) -> ByNode<Vec<(Group, admin::Offsets)>> {
        self.on_nodes(async |node| self.groups_of(node).await).await
    }
}
