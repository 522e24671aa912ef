//! A cluster's nodes, its quorum, and partition reassignments.

use std::collections::{BTreeMap, BTreeSet};

use super::placement::Placement;
use super::routing::address;
use super::{Client, Error, Partition, Result, by_topic};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const PREFERRED_ELECTION: i8 = 0;

pub(crate) struct Node {
    pub(crate) address: String,
    pub(crate) rack: Option<String>,
    pub(crate) is_up: bool,
}

pub(crate) struct Cluster {
    pub(crate) id: Option<String>,
    pub(crate) nodes: BTreeMap<i32, Node>,
}

#[derive(Default)]
pub(crate) struct Disk {
    pub(crate) sizes: BTreeMap<Partition, i64>,
    pub(crate) free_bytes: Option<i64>,
}

impl Client {
    pub(crate) fn cluster(&mut self) -> Result<Cluster> {
        let node = |id, host: &str, port, rack, is_up| {
            let address = address(host, port);
            let node = Node {
                address,
                rack,
                is_up,
            };
            (id, node)
        };
        let metadata = self.retrying(|it| it.metadata(Some(&[]), false))?;
        // Only newer brokers list fenced nodes (KIP-1073).
        let described = self.call_any(&DescribeClusterRequest {
            include_fenced_brokers: true,
            ..Default::default()
        });
        let known = described.unwrap_or_default().brokers.into_iter();
        let known = known.map(|it| node(it.broker_id, &it.host, it.port, it.rack, false));
        let up = metadata.brokers.into_iter();
        let up = up.map(|it| node(it.node_id, &it.host, it.port, it.rack, true));
        Ok(Cluster {
            id: metadata.cluster_id,
            nodes: known.chain(up).collect(),
        })
    }

    /// Does not retry, since a cluster without a quorum is worth describing too.
    pub(crate) fn quorum(&mut self) -> Result<QuorumPartition> {
        let reply = self.call_any(&DescribeQuorumRequest {
            topics: vec![QuorumTopicRequest {
                topic_name: METADATA_TOPIC.to_owned(),
                partitions: vec![QuorumPartitionRequest::default()],
            }],
        })?;
        let what = || "describe the quorum".to_owned();
        Error::check(reply.error_code, reply.error_message, what)?;
        let quorum = super::only(super::only(reply.topics)?.partitions)?;
        Error::check(quorum.error_code, None, what).map(|()| quorum)
    }

    /// `None` if the node does not describe its log directories.
    pub(crate) fn disk(&mut self, node: i32) -> Option<Disk> {
        let request = DescribeLogDirsRequest { topics: None };
        let reply = self.call_node(node, &request).ok()?;
        let mut disk = Disk::default();
        for dir in reply.results {
            if dir.usable_bytes >= 0 {
                let free = disk.free_bytes.get_or_insert(0);
                *free = free.saturating_add(dir.usable_bytes);
            }
            for topic in dir.topics {
                for it in topic.partitions {
                    let partition = Partition::new(&topic.name, it.partition_index);
                    disk.sizes.insert(partition, it.partition_size);
                }
            }
        }
        (reply.error_code == ErrorCode::NONE).then_some(disk)
    }

    pub(crate) fn placement(&mut self) -> Result<Placement> {
        let mut placement = Placement::new();
        for topic in self.topics()? {
            let replicas = topic.partitions.iter().map(|it| it.replica_nodes.clone());
            placement.extend(topic.all().into_iter().zip(replicas));
        }
        Ok(placement)
    }

    pub(crate) fn reassign(&mut self, targets: &Placement) -> Result<()> {
        let reassignments = targets.iter().map(|(partition, replicas)| {
            let target = ReassignablePartition {
                partition_index: partition.index,
                replicas: Some(replicas.clone()),
            };
            (partition, target)
        });
        let request = AlterPartitionReassignmentsRequest {
            timeout_ms: self.timeout_ms(),
            topics: by_topic(reassignments, |name, partitions| ReassignableTopic {
                name,
                partitions,
            }),
            ..Default::default()
        };
        self.retrying(|it| {
            let reply = it.call_controller(&request)?;
            Error::check(reply.error_code, reply.error_message, || {
                "move partitions".into()
            })?;
            for topic in reply.responses {
                for it in topic.partitions {
                    Error::check(it.error_code, it.error_message, || {
                        format!("move {}-{}", topic.name, it.partition_index)
                    })?;
                }
            }
            Ok(())
        })
    }

    /// The partitions with a reassignment in progress.
    pub(crate) fn moving(&mut self) -> Result<BTreeSet<Partition>> {
        self.retrying(|it| {
            let reply = it.call_controller(&ListPartitionReassignmentsRequest::default())?;
            Error::check(reply.error_code, reply.error_message, || {
                "list the moves under way".into()
            })?;
            let moving = reply.topics.iter().flat_map(|topic| {
                (topic.partitions.iter()).map(|it| Partition::new(&topic.name, it.partition_index))
            });
            Ok(moving.collect())
        })
    }

    /// Elects each partition's preferred leader, if it is in the ISR. Returns how many leaders
    /// changed.
    pub(crate) fn elect_preferred(&mut self) -> Result<usize> {
        let request = ElectLeadersRequest {
            election_type: PREFERRED_ELECTION,
            topic_partitions: None,
            timeout_ms: self.timeout_ms(),
        };
        self.retrying(|it| {
            let reply = it.call_controller(&request)?;
            let what = || "elect the preferred leaders".to_owned();
            Error::check(reply.error_code, None, what)?;
            let mut elected = 0;
            let topics = reply.replica_election_results.into_iter();
            for it in topics.flat_map(|topic| topic.partition_result) {
                match it.error_code {
                    ErrorCode::NONE => elected += 1,
                    ErrorCode::ELECTION_NOT_NEEDED | ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE => {}
                    code => return Err(Error::refused(code, it.error_message, what())),
                }
            }
            Ok(elected)
        })
    }

    pub(crate) fn unregister(&mut self, broker_id: i32) -> Result<()> {
        let mut was_sent = false;
        self.retrying(|it| {
            let is_retry = std::mem::replace(&mut was_sent, true);
            let reply = it.call_controller(&UnregisterBrokerRequest { broker_id })?;
            // A node that is asked to remove itself may be gone before it answers.
            if is_retry && reply.error_code == ErrorCode::BROKER_ID_NOT_REGISTERED {
                return Ok(());
            }
            Error::check(reply.error_code, reply.error_message, || {
                format!("remove node {broker_id}")
            })
        })
    }
}
