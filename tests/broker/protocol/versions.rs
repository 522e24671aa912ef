//! Every advertised API does its job at every advertised version.

mod admin;
mod cluster;
pub mod newest;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::support::request::{self, BY_NAME, TOPIC_RESOURCE};
use crate::support::{
    Batch, LATEST, NODE_ID, Stored, Target, batch, is_outside, outcome, unique_name,
};

/// The `kafka-protocol` crate has exactly the versions of Kafka 4.1.
fn range<R: Request>() -> (i16, RangeInclusive<i16>) {
    (R::KEY, R::VERSIONS.min..=R::VERSIONS.max)
}

/// Prints each version, so that a failure shows which one it was.
fn versions<R: Request>() -> impl Iterator<Item = i16> {
    range::<R>()
        .1
        .inspect(|version| println!("version {version}"))
}

#[test]
fn api_versions_lists_the_apis_tested_here() {
    let mut expected = BTreeMap::from([
        // Old librdkafka compresses nothing unless Produce v0 is listed (KAFKA-18659).
        (ProduceRequest::KEY, 0..=*range::<ProduceRequest>().1.end()),
        range::<AlterConfigsRequest>(),
        range::<ApiVersionsRequest>(),
        range::<CreatePartitionsRequest>(),
        range::<CreateTopicsRequest>(),
        range::<DeleteRecordsRequest>(),
        range::<DeleteTopicsRequest>(),
        range::<DescribeClusterRequest>(),
        range::<DescribeConfigsRequest>(),
        range::<DescribeLogDirsRequest>(),
        range::<DescribeProducersRequest>(),
        range::<DescribeTopicPartitionsRequest>(),
        range::<FetchRequest>(),
        range::<FindCoordinatorRequest>(),
        range::<IncrementalAlterConfigsRequest>(),
        range::<InitProducerIdRequest>(),
        range::<ListOffsetsRequest>(),
        range::<MetadataRequest>(),
        range::<OffsetForLeaderEpochRequest>(),
        range::<AlterPartitionReassignmentsRequest>(),
        range::<DescribeQuorumRequest>(),
        range::<ElectLeadersRequest>(),
        range::<ListPartitionReassignmentsRequest>(),
        // These have one version, and the tests of clusters use it.
        range::<AddRaftVoterRequest>(),
        range::<RemoveRaftVoterRequest>(),
        range::<UnregisterBrokerRequest>(),
        // The tests of transactions go through the versions of these.
        range::<AddOffsetsToTxnRequest>(),
        range::<AddPartitionsToTxnRequest>(),
        range::<DescribeTransactionsRequest>(),
        range::<EndTxnRequest>(),
        range::<ListTransactionsRequest>(),
        range::<TxnOffsetCommitRequest>(),
        range::<WriteTxnMarkersRequest>(),
        // And the tests of security through these.
        range::<AlterClientQuotasRequest>(),
        range::<AlterUserScramCredentialsRequest>(),
        range::<CreateAclsRequest>(),
        range::<DeleteAclsRequest>(),
        range::<DescribeAclsRequest>(),
        range::<DescribeClientQuotasRequest>(),
        range::<DescribeUserScramCredentialsRequest>(),
        range::<SaslAuthenticateRequest>(),
        range::<SaslHandshakeRequest>(),
        // The tests of groups go through the versions of these.
        range::<ConsumerGroupDescribeRequest>(),
        range::<ConsumerGroupHeartbeatRequest>(),
        range::<DeleteGroupsRequest>(),
        range::<DescribeGroupsRequest>(),
        range::<HeartbeatRequest>(),
        range::<JoinGroupRequest>(),
        range::<LeaveGroupRequest>(),
        range::<ListGroupsRequest>(),
        range::<OffsetCommitRequest>(),
        range::<OffsetDeleteRequest>(),
        range::<OffsetFetchRequest>(),
        range::<SyncGroupRequest>(),
        // The tests of share groups use these.
        range::<AlterShareGroupOffsetsRequest>(),
        range::<DeleteShareGroupOffsetsRequest>(),
        range::<DescribeShareGroupOffsetsRequest>(),
        range::<ShareAcknowledgeRequest>(),
        range::<ShareFetchRequest>(),
        range::<ShareGroupDescribeRequest>(),
        range::<ShareGroupHeartbeatRequest>(),
        // These, and the versions below, are in `newest`.
        range::<AlterReplicaLogDirsRequest>(),
        range::<ListConfigResourcesRequest>(),
        range::<UpdateFeaturesRequest>(),
    ]);
    // Kafka has these only with a plugin. The tests of real clients use them.
    if !is_outside() {
        expected.extend([
            range::<GetTelemetrySubscriptionsRequest>(),
            range::<PushTelemetryRequest>(),
        ]);
        // Kafka lacks these. The tests of the command line use them.
        expected.extend((21_000..=21_004).map(|key| (key, 0..=0)));
    }
    for key in [
        AddRaftVoterRequest::KEY,
        ApiVersionsRequest::KEY,
        DeleteGroupsRequest::KEY,
        DescribeLogDirsRequest::KEY,
        DescribeShareGroupOffsetsRequest::KEY,
        ShareAcknowledgeRequest::KEY,
        ShareFetchRequest::KEY,
        ListOffsetsRequest::KEY,
        OffsetCommitRequest::KEY,
        OffsetFetchRequest::KEY,
        TxnOffsetCommitRequest::KEY,
        WriteTxnMarkersRequest::KEY,
    ] {
        expected
            .entry(key)
            .and_modify(|it| *it = *it.start()..=it.end() + 1);
    }
    let (_target, mut client) = Target::start();
    for version in versions::<ApiVersionsRequest>() {
        let response = client.call_at(version, &request::api_versions());
        let listed = response.api_keys.iter().filter_map(|api| {
            // An outside broker may have more APIs and newer versions.
            let newest = if is_outside() {
                *expected.get(&api.api_key)?.end()
            } else {
                i16::MAX
            };
            Some((api.api_key, api.min_version..=api.max_version.min(newest)))
        });
        assert_eq!(
            outcome(response.error_code, listed.collect()),
            Ok(expected.clone())
        );
    }
}

#[test]
fn metadata() {
    let (target, mut client) = Target::start();
    let topic = client.create_topic(3, &[]);
    for version in versions::<MetadataRequest>() {
        let response = client.call_at(version, &request::metadata_creating(&[&topic.name]));
        let [broker] = &response.brokers[..] else {
            panic!("{response:?}")
        };
        assert_eq!(broker.node_id, NODE_ID);
        assert_eq!(
            format!("{}:{}", broker.host, broker.port),
            target.address.to_string()
        );
        assert_eq!(
            response.controller_id,
            if version >= 1 { NODE_ID } else { -1 }
        );
        assert_eq!(response.cluster_id.is_some(), version >= 2);

        let [described] = &response.topics[..] else {
            panic!("{response:?}")
        };
        assert_eq!((described.error_code, described.is_internal), (0, false));
        assert_eq!(described.name.as_ref().unwrap().as_str(), topic.name);
        assert_eq!(described.topic_id == topic.id, version >= 10);
        let mut indexes: Vec<_> = described
            .partitions
            .iter()
            .map(|p| p.partition_index)
            .collect();
        indexes.sort_unstable();
        assert_eq!(indexes, [0, 1, 2]);
        for partition in &described.partitions {
            assert_eq!((partition.error_code, partition.leader_id.0), (0, NODE_ID));
            assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
            assert_eq!(partition.replica_nodes, [NODE_ID]);
            assert_eq!(partition.isr_nodes, [NODE_ID]);
            assert!(partition.offline_replicas.is_empty());
        }
    }
}

#[test]
fn produce() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    let mut sent = Vec::new();
    for version in versions::<ProduceRequest>() {
        let batch = batch::sized(sent.len(), 50);
        let response = client.call_at(version, &request::produce(&topic, [(1, batch.clone())]));
        let answered = &response.responses[0];
        assert_eq!(answered.name.as_str() == topic.name, version <= BY_NAME);
        assert_eq!(answered.topic_id == topic.id, version > BY_NAME);
        let partition = &answered.partition_responses[0];
        assert_eq!(
            outcome(partition.error_code, partition.base_offset),
            Ok(sent.len() as i64)
        );
        assert_eq!((partition.index, partition.log_append_time_ms), (1, -1));
        assert_eq!(
            partition.log_start_offset,
            if version >= 5 { 0 } else { -1 }
        );
        sent.push(batch);
    }
    client.assert_log(&topic, 1, &sent);
}

#[test]
fn fetch() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    let sent = client.fill(&topic, 1, 3, 50);
    for version in versions::<FetchRequest>() {
        let response = client.call_at(version, &request::fetch(&topic, [(1, 2)]));
        assert_eq!((response.error_code, response.session_id), (0, 0));
        let answered = &response.responses[0];
        assert_eq!(answered.topic.as_str() == topic.name, version <= BY_NAME);
        assert_eq!(answered.topic_id == topic.id, version > BY_NAME);
        let partition = &answered.partitions[0];
        assert_eq!(partition.partition_index, 1);
        assert_eq!(
            (partition.high_watermark, partition.last_stable_offset),
            (3, 3)
        );
        assert_eq!(
            partition.log_start_offset,
            if version >= 5 { 0 } else { -1 }
        );
        assert_eq!(partition.preferred_read_replica, -1);
        let [stored] = &Stored::in_reply(partition).unwrap()[..] else {
            panic!("{partition:?}")
        };
        assert!(stored.is(&sent[2]));
        assert_eq!((stored.base_offset(), stored.leader_epoch()), (2, 0));
    }
}

#[test]
fn list_offsets() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    let now = batch::now_ms();
    let batch = Batch::counted(3)
        .timestamps([now - 20, now - 10, now])
        .encode();
    client.produce(&topic, 0, &batch).unwrap();
    for version in versions::<ListOffsetsRequest>() {
        for (timestamp, expected) in [(LATEST, (3, -1)), (now - 15, (1, now - 10))] {
            let response = client.call_at(version, &request::list_offsets(&topic, 0, timestamp));
            assert_eq!(response.topics[0].name.as_str(), topic.name);
            let found = &response.topics[0].partitions[0];
            assert_eq!(
                outcome(found.error_code, (found.offset, found.timestamp)),
                Ok(expected)
            );
            assert_eq!(found.leader_epoch, if version >= 4 { 0 } else { -1 });
        }
    }
}

#[test]
fn offset_for_leader_epoch() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    client.fill(&topic, 1, 4, 50);
    for version in versions::<OffsetForLeaderEpochRequest>() {
        let response = client.call_at(version, &request::epoch_end(&topic, 1, 0));
        assert_eq!(response.topics[0].topic.as_str(), topic.name);
        let end = &response.topics[0].partitions[0];
        assert_eq!(
            (
                end.error_code,
                end.partition,
                end.leader_epoch,
                end.end_offset
            ),
            (0, 1, 0, 4)
        );
    }
}

#[test]
fn create_topics() {
    let (_target, mut client) = Target::start();
    for version in versions::<CreateTopicsRequest>() {
        let name = unique_name();
        let request = request::create_topic(&name, 2, &[("retention.ms", "123456789")]);
        let created = client.call_at(version, &request).topics.remove(0);
        assert_eq!(
            outcome(created.error_code, created.name.as_str()),
            Ok(&*name)
        );
        client.expect_soon("the topic exists", |client| client.describe(&name).is_ok());
        let described = client.describe(&name).unwrap();
        assert_eq!(described.partitions.len(), 2);
        assert_eq!(created.topic_id == described.topic_id, version >= 7);
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (2, 1));
            let configs = created.configs.unwrap();
            let retention = configs
                .iter()
                .find(|config| &*config.name == "retention.ms")
                .unwrap();
            assert_eq!(retention.value.as_deref(), Some("123456789"));
        }
    }
}

#[test]
fn delete_topics() {
    let (_target, mut client) = Target::start();
    for version in versions::<DeleteTopicsRequest>() {
        let topic = client.create_topic(1, &[]);
        let response = client.call_at(version, &request::delete_topic(&topic.name, version));
        let deleted = &response.responses[0];
        assert_eq!(
            outcome(deleted.error_code, deleted.name.as_ref().unwrap().as_str()),
            Ok(&*topic.name)
        );
        client.expect_soon("the topic is gone", |client| {
            client.describe(&topic.name).is_err()
        });
    }
}

#[test]
fn create_partitions() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for (version, added) in versions::<CreatePartitionsRequest>().zip(1..) {
        let response = client.call_at(version, &request::create_partitions(&topic, added + 1));
        let result = &response.results[0];
        assert_eq!(
            outcome(result.error_code, result.name.as_str()),
            Ok(&*topic.name)
        );
        client.expect_soon("the new partition takes records", |client| {
            client.produce(&topic, added, &batch::counted(1)) == Ok(0)
        });
    }
}

#[test]
fn delete_records() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 10, 50);
    for (version, before) in versions::<DeleteRecordsRequest>().zip(1..) {
        let response = client.call_at(version, &request::delete_records(&topic, 0, before));
        let result = &response.topics[0].partitions[0];
        assert_eq!(outcome(result.error_code, result.low_watermark), Ok(before));
        assert_eq!(client.start_offset(&topic, 0), before);
    }
}

#[test]
fn describe_configs() {
    const SET_ON_TOPIC: i8 = 1;
    const DEFAULT: i8 = 5;
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[("retention.ms", "123456789")]);
    for version in versions::<DescribeConfigsRequest>() {
        let request = request::describe_configs(TOPIC_RESOURCE, &topic.name);
        let result = client.call_at(version, &request).results.remove(0);
        assert_eq!(
            outcome(result.error_code, result.resource_name.as_str()),
            Ok(&*topic.name)
        );
        let described = |key| {
            let config = result
                .configs
                .iter()
                .find(|config| &*config.name == key)
                .unwrap();
            (config.value.as_deref().unwrap(), config.config_source)
        };
        assert_eq!(described("retention.ms"), ("123456789", SET_ON_TOPIC));
        assert_eq!(described("cleanup.policy"), ("delete", DEFAULT));
    }
}

#[test]
fn describe_cluster() {
    let (target, mut client) = Target::start();
    let cluster_id = client.call(&request::metadata(&[])).cluster_id.unwrap();
    assert!(!cluster_id.is_empty());
    for version in versions::<DescribeClusterRequest>() {
        let response = client.call_at(version, &DescribeClusterRequest::default());
        assert_eq!(
            outcome(response.error_code, &response.cluster_id),
            Ok(&cluster_id)
        );
        let [broker] = &response.brokers[..] else {
            panic!("{response:?}")
        };
        assert_eq!(
            (response.controller_id.0, broker.broker_id.0),
            (NODE_ID, NODE_ID)
        );
        assert_eq!(
            format!("{}:{}", broker.host, broker.port),
            target.address.to_string()
        );
    }
}

#[test]
fn init_producer_id() {
    let (_target, mut client) = Target::start();
    let mut given = vec![client.new_producer_id()];
    for version in versions::<InitProducerIdRequest>() {
        let response = client.call_at(version, &request::init_producer_id());
        assert_eq!(outcome(response.error_code, response.producer_epoch), Ok(0));
        let id = response.producer_id.0;
        assert!(id >= 0 && !given.contains(&id), "{id} after {given:?}");
        given.push(id);
    }
}

#[test]
fn find_coordinator() {
    let (_target, mut client) = Target::start();
    client.await_coordinator(&GroupId("group".into()));
    for version in versions::<FindCoordinatorRequest>() {
        let request = FindCoordinatorRequest::default();
        let found = if version < 4 {
            let response = client.call_at(version, &request.with_key("group".into()));
            outcome(response.error_code, response.node_id.0)
        } else {
            let request = request.with_coordinator_keys(vec!["group".into()]);
            let coordinator = client.call_at(version, &request).coordinators.remove(0);
            assert_eq!(&*coordinator.key, "group");
            outcome(coordinator.error_code, coordinator.node_id.0)
        };
        assert_eq!(found, Ok(NODE_ID));
    }
}
