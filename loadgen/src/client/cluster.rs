//! One topic of a cluster: creating it, finding its leaders and deleting it. Every call blocks.

use ringmill::admin;
use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Uuid};

use super::admin::{Admin, CALL_TIMEOUT};
use super::routes::{LeaderCache, Routes};
use crate::error::{Error, Result};

const BROKER_TIMEOUT_MS: i32 = CALL_TIMEOUT.as_millis() as i32;

#[derive(Clone)]
pub struct Cluster {
    /// The id of the topic, if this run created it and the broker told.
    created: Uuid,
    topic: String,
    /// The last address to answer, then the other bootstrap addresses and known brokers.
    addresses: Vec<String>,
}

impl Cluster {
    /// `bootstrap` has addresses between commas.
    pub fn new(bootstrap: &str, topic: String) -> Self {
        let addresses = bootstrap.split(',').map(|it| it.trim().to_owned());
        Self {
            topic,
            created: Uuid::ZERO,
            addresses: addresses.collect(),
        }
    }

    pub fn addresses(&self) -> &[String] {
        &self.addresses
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
        let (partitions, replicas) = (Some(partitions), Some(replicas));
        let mut request = admin::create_topic(&self.topic, partitions, replicas, configs.to_vec());
        request.timeout_ms = BROKER_TIMEOUT_MS;
        let result = only(self.controller()?.call(&request)?.topics)?;
        if result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS {
            return Ok(false);
        }
        Error::check(result.error_code, &result.error_message, || {
            format!("create topic {:?}", self.topic)
        })?;
        self.created = result.topic_id;
        Ok(true)
    }

    pub fn delete_topic(&mut self) -> Result<()> {
        let mut request = admin::delete_topic(&self.topic, BROKER_TIMEOUT_MS);
        // Someone else's topic may have taken the name since.
        if self.created != Uuid::ZERO {
            request.topics = vec![DeleteTopicState {
                name: None,
                topic_id: self.created,
            }];
        }
        let result = only(self.controller()?.call(&request)?.responses)?;
        Error::check(result.error_code, &result.error_message, || {
            format!("delete topic {:?}", self.topic)
        })
    }

    pub fn routes(&mut self) -> Result<Routes> {
        let metadata = self.metadata(&admin::metadata(Some(&[&self.topic]), false))?;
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

        let mut leader_cache = LeaderCache::new(&self.topic, partition_count);
        leader_cache.update(&topic, &metadata.brokers)?;
        leader_cache.routes(|address| Ok(Admin::connect(address)?.versions()))
    }

    /// Tries each address until one answers. If none does, returns the last error.
    pub(super) fn metadata(&mut self, request: &MetadataRequest) -> Result<MetadataResponse> {
        let ask = |address: &String| Admin::connect(address)?.call(request);
        let mut reply = ask(&self.addresses[0]);
        for _ in 1..self.addresses.len() {
            reply = reply.or_else(|_| {
                self.addresses.rotate_left(1);
                ask(&self.addresses[0])
            });
        }
        let reply = reply?;
        for address in reply.brokers.iter().map(address_of) {
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
        Ok(reply)
    }

    pub(super) fn controller(&mut self) -> Result<Admin> {
        let metadata = self.metadata(&admin::metadata(Some(&[]), false))?;
        let controller = metadata
            .brokers
            .iter()
            .find(|broker| broker.node_id == metadata.controller_id);
        Admin::connect(&controller.map_or_else(|| self.addresses[0].clone(), address_of))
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
