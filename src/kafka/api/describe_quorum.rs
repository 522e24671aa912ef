//! DescribeQuorum v0-2. Offsets count the entries of the metadata log, and the epoch is Raft's term.

use crate::controller::Quorum;
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

fn describe(quorum: &Quorum) -> QuorumPartition {
    let replicas = |votes| {
        let members = quorum.members.iter().filter(|member| member.votes == votes);
        let replicas = members.map(|member| QuorumReplica {
            replica_id: member.node.0,
            replica_directory_id: member.directory,
            log_end_offset: member.entries as i64,
            last_fetch_timestamp: member.last_heard_ms.unwrap_or(-1),
            last_caught_up_timestamp: (member.last_heard_ms)
                .filter(|_| member.entries >= quorum.committed)
                .unwrap_or(-1),
        });
        replicas.collect()
    };
    QuorumPartition {
        leader_id: quorum.leader.0,
        leader_epoch: quorum.term.try_into().unwrap_or(i32::MAX),
        high_watermark: quorum.committed as i64,
        current_voters: replicas(true),
        observers: replicas(false),
        ..Default::default()
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeQuorumRequest,
    _: i16,
) -> DescribeQuorumResponse {
    let quorum = match (context
        .shard
        .with_member(0, async |it| it.describe_quorum().await))
    .await
    {
        Ok(quorum) => quorum,
        Err(refusal) => {
            return DescribeQuorumResponse {
                error_code: refusal.code,
                error_message: Some(refusal.message),
                ..Default::default()
            };
        }
    };
    // Repeats would let a small request ask for a huge reply.
    let mut described = Some(describe(&quorum));
    let answer = |topic: QuorumTopicRequest| {
        let partitions = topic.partitions.iter().map(|asked| {
            let is_known = (&topic.topic_name[..], asked.partition_index) == (METADATA_TOPIC, 0);
            described.take_if(|_| is_known).unwrap_or(QuorumPartition {
                partition_index: asked.partition_index,
                error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                ..Default::default()
            })
        });
        QuorumTopic {
            partitions: partitions.collect(),
            topic_name: topic.topic_name,
        }
    };
    let nodes = quorum
        .members
        .iter()
        .filter(|member| member.votes)
        .map(|member| {
            let listeners = member.address.iter().map(|address| QuorumListener {
                name: "CLUSTER".to_owned(),
                host: address.host.clone(),
                port: address.port,
            });
            QuorumNode {
                node_id: member.node.0,
                listeners: listeners.collect(),
            }
        });
    DescribeQuorumResponse {
        topics: request.topics.into_iter().map(answer).collect(),
        nodes: nodes.collect(),
        ..Default::default()
    }
}
