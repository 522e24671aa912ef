//! Builders for ordinary requests. Each encodes at every version of its API.

use bytes::Bytes;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiVersionsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest,
    DeleteTopicsRequest, DescribeConfigsRequest, DescribeLogDirsRequest, DescribeProducersRequest,
    DescribeTopicPartitionsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, OffsetForLeaderEpochRequest, ProduceRequest, TopicName,
    describe_producers_request, describe_topic_partitions_request,
};
use kafka_protocol::protocol::StrBytes;

use super::{MIB, TIMEOUT, Topic};

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;
/// The last version at which Produce and Fetch name a topic instead of giving its id.
pub const BY_NAME: i16 = 12;

const TIMEOUT_MS: i32 = TIMEOUT.as_millis() as i32;
const CONSUMER: i32 = -1;

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn api_versions() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("e2e".into())
        .with_client_software_version("1".into())
}

/// Creates nothing, and so needs version 4 or later.
pub fn metadata(names: &[&str]) -> MetadataRequest {
    metadata_creating(names).with_allow_auto_topic_creation(false)
}

pub fn metadata_creating(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

pub fn produce(topic: &Topic, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partition = |(index, batch)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch))
    };
    let topic = TopicProduceData::default()
        .with_name(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(batches.into_iter().map(partition).collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

/// Asks for up to 1 MiB from each `(partition, offset)`, without waiting.
pub fn fetch(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    fetch_limited(topic, positions, MIB, 50 * MIB)
}

pub fn fetch_limited(
    topic: &Topic,
    positions: impl IntoIterator<Item = (i32, i64)>,
    partition_bytes_max: usize,
    bytes_max: usize,
) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(partition_bytes_max as i32)
    };
    let topic = FetchTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(positions.into_iter().map(partition).collect());
    FetchRequest::default()
        .with_max_bytes(bytes_max as i32)
        .with_topics(vec![topic])
}

/// A fetch that would outwait the client, so a reply proves that something ended it.
pub fn long_poll(topic: &Topic, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    fetch(topic, positions)
        .with_min_bytes(1)
        .with_max_wait_ms(4 * TIMEOUT_MS)
}

pub fn list_offsets(topic: &Topic, partition: i32, timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default()
        .with_partition_index(partition)
        .with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(vec![partition]);
    ListOffsetsRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_topics(vec![topic])
}

pub fn epoch_end(topic: &Topic, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default()
        .with_partition(partition)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_topics(vec![topic])
}

pub fn create_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
    let config = |(key, value): &(&str, &str)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default()
        .with_name(topic_name(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.iter().map(config).collect());
    CreateTopicsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// The layout changed at version 6, so this one builder needs the version.
pub fn delete_topic(name: &str, version: i16) -> DeleteTopicsRequest {
    let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
    if version < 6 {
        request.with_topic_names(vec![topic_name(name)])
    } else {
        request.with_topics(vec![
            DeleteTopicState::default().with_name(Some(topic_name(name))),
        ])
    }
}

pub fn create_partitions(topic: &Topic, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_count(count)
        .with_assignments(None);
    CreatePartitionsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

pub fn delete_records(topic: &Topic, partition: i32, before: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(partition)
        .with_offset(before);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(vec![partition]);
    DeleteRecordsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

pub fn describe_configs(resource_type: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn log_dirs(topic: &Topic, partitions: &[i32]) -> DescribeLogDirsRequest {
    let topic = DescribableLogDirTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_partitions(partitions.into());
    DescribeLogDirsRequest::default().with_topics(Some(vec![topic]))
}

pub fn topic_partitions(names: &[&str]) -> DescribeTopicPartitionsRequest {
    use describe_topic_partitions_request::TopicRequest;
    let topic = |name: &&str| TopicRequest::default().with_name(topic_name(name));
    DescribeTopicPartitionsRequest::default().with_topics(names.iter().map(topic).collect())
}

pub fn producers(topic: &Topic, partition: i32) -> DescribeProducersRequest {
    let topic = describe_producers_request::TopicRequest::default()
        .with_name(topic_name(&topic.name))
        .with_partition_indexes(vec![partition]);
    DescribeProducersRequest::default().with_topics(vec![topic])
}

pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(TIMEOUT_MS)
}
