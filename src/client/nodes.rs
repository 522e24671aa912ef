//! A cluster's nodes, their disks and traffic, and its quorum.

use std::collections::BTreeMap;

use super::routing::address;
use super::{Client, Error, Partition, Result};
use crate::admin::TRAFFIC_ROWS_MAX;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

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
    pub(crate) is_cordoned: bool,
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
        self.disk_of(node, None)
    }

    pub(super) fn disk_of(
        &mut self,
        node: i32,
        topics: Option<Vec<DescribableLogDirTopic>>,
    ) -> Option<Disk> {
        let request = DescribeLogDirsRequest { topics };
        let reply = self.call_node(node, &request).ok()?;
        let mut disk = Disk::default();
        for dir in reply.results {
            disk.is_cordoned |= dir.is_cordoned;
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

    /// `None` if the node does not tell: it is Kafka or an older release, or the user may not know.
    pub(crate) fn remote_storage(
        &mut self,
        node: i32,
        topic: Option<&str>,
    ) -> Option<DescribeRemoteStorageResponse> {
        let request = DescribeRemoteStorageRequest {
            topic: topic.map(str::to_owned),
        };
        self.call_node(node, &request)
            .ok()
            .filter(|it| it.error_code == crate::wire::ErrorCode::NONE)
    }

    /// Each node's counts, if it gives them.
    pub(crate) fn traffic(&mut self) -> Result<Vec<(i32, Option<DescribeTrafficResponse>)>> {
        let request = DescribeTrafficRequest {
            rows_max: TRAFFIC_ROWS_MAX,
            connections_max: 0,
        };
        let (mut answers, mut failure) = (Vec::new(), None);
        for (id, node) in self.cluster()?.nodes {
            let reply = node
                .is_up
                .then(|| self.call_node(id, &request))
                .and_then(|it| it.map_err(|error| failure = Some(error)).ok());
            reply.iter().try_for_each(|it| {
                Error::check(it.error_code, None, || "describe the traffic".into())
            })?;
            answers.push((id, reply));
        }
        failure
            .filter(|_| answers.iter().all(|it| it.1.is_none()))
            .map_or(Ok(answers), Err)
    }

    /// Succeeds too if it is so already.
    pub(crate) fn set_voting(&mut self, voter_id: i32, votes: bool) -> Result<()> {
        self.retrying(|it| {
            let (quorum, timeout_ms) = (it.quorum()?, it.timeout_ms());
            let is_it = |it: &&QuorumReplica| it.replica_id == voter_id;
            let (voter, observer) = (
                quorum.current_voters.iter().find(is_it),
                quorum.observers.iter().find(is_it),
            );
            let voter_directory_id = voter
                .or(observer)
                .ok_or_else(|| Error::Missing(format!("node {voter_id}")))?
                .replica_directory_id;
            let (code, message) = match (voter.is_some(), votes) {
                (true, true) | (false, false) => return Ok(()),
                (false, true) => {
                    let reply = it.call_controller(&AddRaftVoterRequest {
                        voter_id,
                        voter_directory_id,
                        timeout_ms,
                        ..Default::default()
                    })?;
                    (reply.error_code, reply.error_message)
                }
                (true, false) => {
                    let reply = it.call_controller(&RemoveRaftVoterRequest {
                        voter_id,
                        voter_directory_id,
                        cluster_id: None,
                    })?;
                    (reply.error_code, reply.error_message)
                }
            };
            Error::check(code, message, || {
                format!("change the vote of node {voter_id}")
            })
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
