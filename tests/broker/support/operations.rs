//! Whole exchanges on one partition or topic, with error codes turned into `Result`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use uuid::Uuid;

use super::{Client, Code, Stored, batch, is_outside, request, wait_until};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

pub fn outcome<T>(error_code: i16, value: T) -> Result<T, Code> {
    Code::try_from_code(error_code).map_or(Ok(value), Err)
}

/// A topic name that no earlier test or run has used, for brokers that outlive them.
pub fn unique_name() -> String {
    static NAMED: AtomicUsize = AtomicUsize::new(0);
    format!(
        "t{}-{:04}",
        batch::now_ms(),
        NAMED.fetch_add(1, Ordering::Relaxed)
    )
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    pub fn missing() -> Self {
        Self {
            name: unique_name(),
            id: Uuid::from_u128(0xdead_beef),
        }
    }
}

impl Client {
    pub fn create_topic(&mut self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.create_named(&unique_name(), partitions, settings)
            .unwrap()
    }

    pub fn create_named(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<Topic, Code> {
        let created = &self
            .call(&request::create_topic(name, partitions, settings))
            .topics[0];
        let topic = outcome(
            created.error_code,
            Topic {
                name: name.into(),
                id: created.topic_id,
            },
        )?;
        self.expect_soon("the new topic serves", |client| {
            (0..created.num_partitions).all(|index| client.offset_at(&topic, index, LATEST).is_ok())
        });
        Ok(topic)
    }

    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), Code> {
        let response = self.call_at(6, &request::delete_topic(&topic.name, 6));
        outcome(response.responses[0].error_code, ())?;
        self.expect_soon("the topic is gone", |client| {
            client.describe(&topic.name).is_err()
        });
        Ok(())
    }

    /// Checks the effect of an admin request. Ours shows by the time of the reply; Kafka's follows.
    #[track_caller]
    pub fn expect_soon(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        if is_outside() {
            wait_until(what, || holds(self));
        } else {
            assert!(holds(self), "expected by now: {what}");
        }
    }

    pub fn describe(&mut self, name: &str) -> Result<MetadataResponseTopic, Code> {
        let topic = self.call(&request::metadata(&[name])).topics.remove(0);
        outcome(topic.error_code, topic)
    }

    pub fn topic(&mut self, name: &str) -> Topic {
        let id = self.describe(name).unwrap().topic_id;
        let name = name.into();
        Topic { name, id }
    }

    pub fn leader_epoch(&mut self, topic: &Topic) -> i32 {
        self.describe(&topic.name).unwrap().partitions[0].leader_epoch
    }

    pub fn settings(
        &mut self,
        resource_type: i8,
        name: &str,
    ) -> Result<BTreeMap<String, String>, Code> {
        let result = self
            .call(&request::describe_configs(resource_type, name))
            .results
            .remove(0);
        let pairs = result.configs.iter().filter_map(|config| {
            Some((config.name.to_string(), config.value.as_ref()?.to_string()))
        });
        outcome(result.error_code, pairs.collect())
    }

    pub fn new_producer_id(&mut self) -> i64 {
        let mut id = -1;
        self.expect_soon("a producer id is given", |client| {
            let response = client.call(&request::init_producer_id());
            id = response.producer_id.0;
            response.error_code == 0
        });
        id
    }

    /// Returns the batch's base offset.
    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: &Bytes) -> Result<i64, Code> {
        self.send(&request::produce(topic, [(partition, batch.clone())]));
        self.receive_offset()
    }

    /// The reply to a produce request for one partition.
    #[track_caller]
    pub fn receive_offset(&mut self) -> Result<i64, Code> {
        let response = self.receive::<ProduceRequest>();
        let partition = &response.responses[0].partition_responses[0];
        outcome(partition.error_code, partition.base_offset)
    }

    /// Appends `count` batches of one record of `len` bytes, and returns them.
    pub fn fill(&mut self, topic: &Topic, partition: i32, count: usize, len: usize) -> Vec<Bytes> {
        let first_seed = self.end_offset(topic, partition) as usize + ((partition as usize) << 20);
        let batches: Vec<_> = (0..count)
            .map(|index| batch::sized(first_seed + index, len))
            .collect();
        for window in batches.chunks(16) {
            for batch in window {
                self.send(&request::produce(topic, [(partition, batch.clone())]));
            }
            for _ in window {
                self.receive_offset().unwrap();
            }
        }
        batches
    }

    /// The partitions in the reply to a fetch for one topic.
    #[track_caller]
    pub fn receive_fetched(&mut self) -> Vec<PartitionData> {
        let mut response = self.receive::<FetchRequest>();
        assert_eq!(
            outcome(response.error_code, response.responses.len()),
            Ok(1)
        );
        response.responses.remove(0).partitions
    }

    #[track_caller]
    pub fn fetch_with(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.send(request);
        self.receive_fetched()
    }

    #[track_caller]
    pub fn fetch(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> Result<Vec<Stored>, Code> {
        Stored::in_reply(&self.fetch_with(&request::fetch(topic, [(partition, offset)]))[0])
    }

    /// Every batch from the log's start to its end, which must follow on without gap or overlap.
    #[track_caller]
    pub fn read_log(&mut self, topic: &Topic, partition: i32) -> Vec<Stored> {
        let mut offset = self.start_offset(topic, partition);
        let end = self.end_offset(topic, partition);
        let mut log = Vec::new();
        while offset < end {
            let batches = self.fetch(topic, partition, offset).unwrap();
            assert!(
                !batches.is_empty(),
                "nothing at {offset}, before the end at {end}"
            );
            for batch in batches {
                assert_eq!(batch.base_offset(), offset, "in partition {partition}");
                offset = batch.next_offset();
                log.push(batch);
            }
        }
        log
    }

    /// The partition holds these batches, byte for byte, and no others.
    #[track_caller]
    pub fn assert_log(&mut self, topic: &Topic, partition: i32, sent: &[Bytes]) {
        let log = self.read_log(topic, partition);
        assert_eq!(log.len(), sent.len(), "batches in partition {partition}");
        for (stored, sent) in log.iter().zip(sent) {
            assert!(
                stored.is(sent),
                "partition {partition}: {stored:?} is not what was sent"
            );
        }
    }

    /// ListOffsets: the offset and timestamp found.
    #[track_caller]
    pub fn offset_at(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> Result<(i64, i64), Code> {
        let response = self.call(&request::list_offsets(topic, partition, timestamp));
        let found = &response.topics[0].partitions[0];
        outcome(found.error_code, (found.offset, found.timestamp))
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, EARLIEST).unwrap().0
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, LATEST).unwrap().0
    }

    /// OffsetForLeaderEpoch on partition 0: the epoch found and where it ends.
    pub fn epoch_end(&mut self, topic: &Topic, epoch: i32) -> Result<(i32, i64), Code> {
        let response = self.call(&request::epoch_end(topic, 0, epoch));
        let found = &response.topics[0].partitions[0];
        outcome(found.error_code, (found.leader_epoch, found.end_offset))
    }

    /// Returns the new log start.
    pub fn delete_records(
        &mut self,
        topic: &Topic,
        partition: i32,
        before: i64,
    ) -> Result<i64, Code> {
        let response = self.call(&request::delete_records(topic, partition, before));
        let result = &response.topics[0].partitions[0];
        outcome(result.error_code, result.low_watermark)
    }

    /// Fails unless the broker still answers on this connection.
    #[track_caller]
    pub fn ping(&mut self) {
        assert_eq!(self.call(&request::api_versions()).error_code, 0);
    }
}

impl Stored {
    #[track_caller]
    pub fn in_reply(partition: &PartitionData) -> Result<Vec<Self>, Code> {
        // librdkafka cannot parse null records, even beside an error (KAFKA-18646).
        let records = partition.records.clone().expect("records are never null");
        outcome(partition.error_code, Self::split(records))
    }
}
