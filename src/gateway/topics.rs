//! Creating, finding and describing topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Error, Gateway, Kind, Result, only};
use crate::admin;
use crate::controller::check_topic_name;
use crate::metadata::Topic;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

fn check_name(name: &str) -> Result<()> {
    check_topic_name(name).map_err(|error| Error::invalid(error.message))
}

impl Gateway {
    /// `None` asks for every topic.
    pub(crate) async fn metadata(
        &self,
        topic: Option<&str>,
        may_create: bool,
    ) -> Result<MetadataResponse> {
        let request = admin::metadata(topic.as_ref().map(std::slice::from_ref), may_create);
        self.call(self.own_node(), 12, &request).await
    }

    /// `may_create` applies only if `auto.create.topics.enable` is set.
    pub(crate) async fn topic(&self, name: &str, may_create: bool) -> Result<Arc<Topic>> {
        check_name(name)?;
        self.authorize_describe(crate::auth::acl::Kind::Topic, name)?;
        let find = || Some(self.shard.view().named(name).ok()?.topic.clone());
        if may_create && find().is_none() {
            let code = only(self.metadata(Some(name), true).await?.topics)?.error_code;
            if code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                Error::check(code, None, || format!("create topic {name}"))?;
            }
        }
        find().ok_or_else(|| Error::new(Kind::Missing, format!("there is no topic {name}")))
    }

    /// Returns false if the topic already exists.
    pub(crate) async fn create_topic(
        &self,
        name: &str,
        (partitions, replicas): (Option<i32>, Option<i16>),
        configs: BTreeMap<String, String>,
    ) -> Result<bool> {
        check_name(name)?;
        if configs
            .iter()
            .any(|(name, value)| name.len().max(value.len()) > i16::MAX as usize)
        {
            return Err(Error::invalid("a setting is longer than 32767 bytes"));
        }
        let request = admin::create_topic(name, partitions, replicas, configs);
        let result = only(self.call(self.own_node(), 7, &request).await?.topics)?;
        if result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS {
            return Ok(false);
        }
        Error::check(result.error_code, result.error_message, || {
            format!("create topic {name}")
        })?;
        Ok(true)
    }

    pub(crate) async fn topic_settings(
        &self,
        name: &str,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let request = admin::describe_configs(TOPIC_RESOURCE, name);
        let result = only(self.call(self.own_node(), 4, &request).await?.results)?;
        Error::check(result.error_code, result.error_message, || {
            format!("describe topic {name}")
        })?;
        Ok(result.configs)
    }

    /// The current leader. It is looked up each time, so that a retry follows a failover.
    pub(super) fn leader(&self, topic: &str, partition: i32) -> Result<BrokerId> {
        let view = self.shard.view();
        let missing = |what| Error::new(Kind::Missing, format!("there is no {what}"));
        let found = &view
            .named(topic)
            .map_err(|_| missing(format!("topic {topic}")))?
            .topic;
        let count = found.partitions.len();
        let registration = (found.partition(partition)).ok_or_else(|| {
            missing(format!(
                "partition {partition}: topic {topic} has 0 to {}",
                count - 1
            ))
        })?;
        (registration.leader)
            .filter(|node| self.shard.is_listed(*node))
            .ok_or_else(|| {
                Error::new(
                    Kind::Unavailable,
                    format!("partition {partition} of {topic} has no leader"),
                )
            })
    }
}
