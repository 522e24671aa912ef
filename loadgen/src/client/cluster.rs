//! One topic of a cluster: making it, finding its leaders and removing it. Every call blocks.

use std::collections::BTreeMap;

use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Uuid};

use super::admin::{Admin, CALL_TIMEOUT};
use crate::error::{Error, Result};

/// The last version of Produce and Fetch to name a topic rather than give its id.
const LAST_VERSION_BY_NAME: i16 = 12;
const LATEST_OFFSET: i64 = -1;
const EARLIEST_OFFSET: i64 = -2;
const BROKER_TIMEOUT_MS: i32 = CALL_TIMEOUT.as_millis() as i32;

pub struct Cluster {
    topic: String,
    /// The bootstrap address, then the brokers last heard of.
    addresses: Vec<String>,
}

/// Where a topic's partitions are led.
pub struct Routes {
    pub topic: String,
    pub topic_id: Uuid,
    pub partition_count: usize,
    pub leaders: Vec<Leader>,
    /// Why some partition is missing from `leaders`, if one is.
    pub missing: Option<Error>,
}

#[derive(Clone, PartialEq)]
pub struct Leader {
    pub address: String,
    pub produce_version: i16,
    pub fetch_version: i16,
    /// Sorted, not empty, and each below `Routes::partition_count`.
    pub partitions: Vec<i32>,
}

impl Cluster {
    pub fn new(bootstrap: &str, topic: String) -> Self {
        Self {
            topic,
            addresses: vec![bootstrap.trim().to_owned()],
        }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Returns false if the topic was there already.
    pub fn create_topic(
        &mut self,
        partitions: i32,
        replicas: i16,
        configs: &[(String, String)],
    ) -> Result<bool> {
        let config = |(name, value)| CreatableTopicConfig {
            name,
            value: Some(value),
        };
        let topic = CreatableTopic {
            name: self.topic.clone(),
            num_partitions: partitions,
            replication_factor: replicas,
            assignments: Vec::new(),
            configs: configs.iter().cloned().map(config).collect(),
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: BROKER_TIMEOUT_MS,
            validate_only: false,
        };
        let result = only(self.controller()?.call(&request)?.topics)?;
        if result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS {
            return Ok(false);
        }
        Error::check(result.error_code, &result.error_message, || {
            format!("create topic {:?}", self.topic)
        })?;
        Ok(true)
    }

    pub fn delete_topic(&mut self) -> Result<()> {
        let request = DeleteTopicsRequest {
            topics: vec![DeleteTopicState {
                name: Some(self.topic.clone()),
                topic_id: Uuid::ZERO,
            }],
            topic_names: vec![self.topic.clone()],
            timeout_ms: BROKER_TIMEOUT_MS,
        };
        let result = only(self.controller()?.call(&request)?.responses)?;
        Error::check(result.error_code, &result.error_message, || {
            format!("delete topic {:?}", self.topic)
        })
    }

    pub fn routes(&mut self) -> Result<Routes> {
        let wanted = MetadataRequestTopic {
            name: Some(self.topic.clone()),
            topic_id: Uuid::ZERO,
        };
        let metadata = self.metadata(vec![wanted])?;
        let topic = only(metadata.topics)?;
        Error::check(topic.error_code, &None, || {
            format!("describe topic {:?}", self.topic)
        })?;
        let partition_count = topic.partitions.len();
        let mut indexes: Vec<_> = topic
            .partitions
            .iter()
            .map(|found| found.partition_index)
            .collect();
        indexes.sort_unstable();
        if partition_count == 0 || !indexes.into_iter().eq(0..partition_count as i32) {
            return Err(Error::bad_reply(
                "the topic's partitions are not numbered from 0",
            ));
        }

        let mut led = BTreeMap::<i32, Vec<i32>>::new();
        for partition in &topic.partitions {
            led.entry(partition.leader_id)
                .or_default()
                .push(partition.partition_index);
        }
        let (mut leaders, mut missing) = (Vec::new(), None);
        for (node_id, mut partitions) in led {
            partitions.sort_unstable();
            let broker = metadata
                .brokers
                .iter()
                .find(|broker| broker.node_id == node_id);
            match Leader::meet(broker, topic.topic_id, partitions) {
                Ok(leader) => leaders.push(leader),
                Err(error) if error.may_pass() => missing = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(Routes {
            topic: self.topic.clone(),
            topic_id: topic.topic_id,
            partition_count,
            leaders,
            missing,
        })
    }

    /// Asks the first broker that answers, and fails as the last one did.
    pub(super) fn metadata(
        &mut self,
        topics: Vec<MetadataRequestTopic>,
    ) -> Result<MetadataResponse> {
        let request = MetadataRequest {
            topics: Some(topics),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        let ask = |address: &String| Admin::connect(address)?.call(&request);
        let mut reply = ask(&self.addresses[0]);
        for address in &self.addresses[1..] {
            reply = reply.or_else(|_| ask(address));
        }
        let reply = reply?;
        self.addresses.truncate(1);
        self.addresses.extend(reply.brokers.iter().map(address_of));
        self.addresses.dedup();
        Ok(reply)
    }

    pub(super) fn controller(&mut self) -> Result<Admin> {
        let metadata = self.metadata(Vec::new())?;
        let controller = metadata
            .brokers
            .iter()
            .find(|broker| broker.node_id == metadata.controller_id);
        Admin::connect(&controller.map_or_else(|| self.addresses[0].clone(), address_of))
    }
}

impl Routes {
    /// The end offset of each partition. Success shows that every leader is serving.
    pub fn end_offsets(&self) -> Result<Vec<i64>> {
        self.offsets_at(LATEST_OFFSET)
    }

    pub fn start_offsets(&self) -> Result<Vec<i64>> {
        self.offsets_at(EARLIEST_OFFSET)
    }

    fn offsets_at(&self, timestamp: i64) -> Result<Vec<i64>> {
        let mut offsets = vec![None; self.partition_count];
        for leader in &self.leaders {
            let wanted = |&partition_index| ListOffsetsPartition {
                partition_index,
                timestamp,
                ..Default::default()
            };
            let partitions = leader.partitions.iter().map(wanted).collect();
            let request = ListOffsetsRequest {
                replica_id: -1,
                topics: vec![ListOffsetsTopic {
                    name: self.topic.clone(),
                    partitions,
                }],
                timeout_ms: BROKER_TIMEOUT_MS,
                ..Default::default()
            };
            for found in only(Admin::connect(&leader.address)?.call(&request)?.topics)?.partitions {
                let index = found.partition_index;
                Error::check(found.error_code, &None, || {
                    format!("give the bounds of partition {index}")
                })?;
                if let Some(offset) = offsets.get_mut(index as usize) {
                    *offset = Some(found.offset);
                }
            }
        }
        let offsets: Option<_> = offsets.into_iter().collect();
        offsets.ok_or_else(|| Error::bad_reply("ListOffsets leaves out a partition"))
    }
}

impl Leader {
    fn meet(
        broker: Option<&MetadataResponseBroker>,
        topic_id: Uuid,
        partitions: Vec<i32>,
    ) -> Result<Self> {
        let address = broker.map(address_of).ok_or_else(|| Error::Refused {
            action: format!("name the leader of partition {}", partitions[0]),
            code: ErrorCode::LEADER_NOT_AVAILABLE,
            message: None,
        })?;
        let admin = Admin::connect(&address)?;
        let ceiling = if topic_id == Uuid::ZERO {
            LAST_VERSION_BY_NAME
        } else {
            i16::MAX
        };
        Ok(Self {
            address,
            produce_version: admin.version::<ProduceOutline>(ceiling)?,
            fetch_version: admin.version::<FetchRequest>(ceiling)?,
            partitions,
        })
    }
}

pub(super) fn address_of(broker: &MetadataResponseBroker) -> String {
    address(&broker.host, broker.port)
}

pub(super) fn address(host: &str, port: i32) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}

pub(super) fn only<T>(topics: Vec<T>) -> Result<T> {
    let [topic] = topics
        .try_into()
        .map_err(|_| Error::bad_reply("it is not about one topic"))?;
    Ok(topic)
}
