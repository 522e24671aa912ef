//! The APIs that manage a cluster, as far as a single node can answer them.

use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, DescribeQuorumRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};

use super::versions;
use crate::support::cluster::{describe_quorum, elect, reassign};
use crate::support::{Code, NODE_ID, Target, Topic, outcome};

#[test]
fn elect_leaders() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in versions::<ElectLeadersRequest>() {
        for (topic, expected) in [
            (&topic, Code::ElectionNotNeeded),
            (&Topic::missing(), Code::UnknownTopicOrPartition),
        ] {
            let results = client
                .call_at(version, &elect(topic, false))
                .replica_election_results;
            assert_eq!(
                outcome(results[0].partition_result[0].error_code, ()),
                Err(expected)
            );
        }
    }
}

#[test]
fn reassignments() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in versions::<AlterPartitionReassignmentsRequest>() {
        for (replicas, expected) in [
            (Some(&[NODE_ID][..]), Ok(())),
            (
                Some(&[NODE_ID, NODE_ID]),
                Err(Code::InvalidReplicaAssignment),
            ),
            (Some(&[77]), Err(Code::InvalidReplicaAssignment)),
            (Some(&[]), Err(Code::InvalidReplicaAssignment)),
            (None, Err(Code::NoReassignmentInProgress)),
        ] {
            let response = client.call_at(version, &reassign(&topic, replicas));
            assert_eq!(
                outcome(response.responses[0].partitions[0].error_code, ()),
                expected
            );
        }
    }
    let listed = client.call(&ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!(outcome(listed.error_code, listed.topics.len()), Ok(0));
}

#[test]
fn quorum() {
    let (_target, mut client) = Target::start();
    for version in versions::<DescribeQuorumRequest>() {
        let response = client.call_at(version, &describe_quorum());
        let quorum = &response.topics[0].partitions[0];
        assert_eq!(outcome(quorum.error_code, quorum.leader_id.0), Ok(NODE_ID));
        assert_eq!(quorum.current_voters.len(), 1);
        assert!(quorum.current_voters[0].log_end_offset >= quorum.high_watermark.max(1));
    }
}
