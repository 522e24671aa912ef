//! The APIs that alter settings and describe partitions, and fetch sessions.

use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeLogDirsRequest, DescribeProducersRequest,
    DescribeTopicPartitionsRequest, FetchRequest, IncrementalAlterConfigsRequest,
};

use super::versions;
use crate::support::configs::{self, SET, source};
use crate::support::{Batch, NODE_ID, Target, outcome, request};

#[test]
fn alter_configs() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in versions::<AlterConfigsRequest>() {
        let value = format!("500{version}");
        let request = configs::replace(topic.resource(), &[("segment.ms", &value)]);
        let result = client.call_at(version, &request).responses.remove(0);
        assert_eq!(
            outcome(
                result.error_code,
                (result.resource_type, &*result.resource_name)
            ),
            Ok(topic.resource())
        );
        client.expect_setting(topic.resource(), "segment.ms", &value, source::TOPIC);
    }
}

#[test]
fn incremental_alter_configs() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in versions::<IncrementalAlterConfigsRequest>() {
        let value = format!("600{version}");
        let request = configs::edit(topic.resource(), &[(SET, "retention.bytes", &value)]);
        assert_eq!(client.call_at(version, &request).responses[0].error_code, 0);
        client.expect_setting(topic.resource(), "retention.bytes", &value, source::TOPIC);
    }
}

#[test]
fn describe_log_dirs() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    let sent = client.fill(&topic, 1, 1, 50);
    for version in versions::<DescribeLogDirsRequest>() {
        let dir = client
            .call_at(version, &request::log_dirs(&topic, &[1]))
            .results
            .remove(0);
        assert_eq!(
            (0..dir.total_bytes).contains(&dir.usable_bytes),
            version >= 4
        );
        let partition = &dir.topics[0].partitions[0];
        assert_eq!(
            (
                partition.partition_size,
                partition.offset_lag,
                partition.is_future_key
            ),
            (sent[0].len() as i64, 0, false)
        );
    }
}

#[test]
fn describe_producers() {
    let (_target, mut client) = Target::start();
    let (topic, id) = (client.create_topic(1, &[]), client.new_producer_id());
    client
        .produce(&topic, 0, &Batch::counted(1).producer(id, 0, 0).encode())
        .unwrap();
    for version in versions::<DescribeProducersRequest>() {
        let found = client
            .call_at(version, &request::producers(&topic, 0))
            .topics
            .remove(0);
        assert_eq!(found.name.as_str(), topic.name);
        assert_eq!(found.partitions[0].active_producers[0].producer_id, id);
    }
}

#[test]
fn describe_topic_partitions() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in versions::<DescribeTopicPartitionsRequest>() {
        let found = client
            .call_at(version, &request::topic_partitions(&[&topic.name]))
            .topics
            .remove(0);
        assert_eq!(
            outcome(found.error_code, (found.topic_id, found.is_internal)),
            Ok((topic.id, false))
        );
        let partition = &found.partitions[0];
        assert_eq!(
            (partition.leader_id.0, partition.leader_epoch),
            (NODE_ID, 0)
        );
        assert!(partition.replica_nodes == [NODE_ID] && partition.isr_nodes == [NODE_ID]);
        assert_eq!(partition.eligible_leader_replicas, Some(vec![]));
    }
}

#[test]
fn fetch_sessions() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    client.fill(&topic, 1, 1, 50);
    for version in versions::<FetchRequest>().filter(|version| *version >= 7) {
        let full = request::fetch(&topic, [(0, 0), (1, 0)]).with_session_epoch(0);
        let id = client.call_at(version, &full).session_id;
        let next = request::fetch(&topic, [])
            .with_session_id(id)
            .with_session_epoch(1);
        let response = client.call_at(version, &next);
        assert_eq!(outcome(response.error_code, response.session_id), Ok(id));
        let answered = response.responses[0]
            .partitions
            .iter()
            .map(|partition| partition.partition_index);
        assert_eq!(Vec::from_iter(answered), [1]);
    }
}
