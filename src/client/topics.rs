//! Describing, creating, altering and deleting topics.

use std::time::{Duration, Instant};

use super::leaders::leaderless;
use super::{Client, Error, Partition, Result, only};
use crate::admin;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Uuid};

/// Kafka reports an unknown topic both while it auto-creates it and when it never will.
const AUTO_CREATE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Topic {
    pub(crate) name: String,
    pub(crate) id: Uuid,
    pub(crate) is_internal: bool,
    /// Sorted by index, and not empty.
    pub(crate) partitions: Vec<MetadataResponsePartition>,
}

impl Topic {
    fn new(described: MetadataResponseTopic) -> Result<Self> {
        let (name, mut partitions) = (described.name.unwrap_or_default(), described.partitions);
        if described.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            return Err(missing(&name));
        }
        Error::check(described.error_code, None, || format!("use topic {name:?}"))?;
        partitions.sort_by_key(|it| it.partition_index);
        let indexes = partitions.iter().map(|it| it.partition_index);
        if !indexes.eq(0..partitions.len().max(1) as i32) {
            let why = format!("the partitions of {name:?} are not numbered from 0");
            return Err(Error::BadReply(why));
        }
        Ok(Self {
            name,
            id: described.topic_id,
            is_internal: described.is_internal,
            partitions,
        })
    }

    pub(crate) fn all(&self) -> Vec<Partition> {
        let indexes = 0..self.partitions.len() as i32;
        Vec::from_iter(indexes.map(|index| Partition::new(&self.name, index)))
    }

    /// The partitions with these indexes, or all if `indexes` is empty.
    pub(crate) fn select(&self, indexes: &[i32]) -> Result<Vec<Partition>> {
        let count = self.partitions.len() as i32;
        if let Some(index) = indexes.iter().find(|index| !(0..count).contains(index)) {
            let (name, last) = (&self.name, count - 1);
            let what = format!("topic {name:?} has partitions 0 to {last}, so partition {index}");
            return Err(Error::Missing(what));
        }
        let mut all = self.all();
        all.retain(|it| indexes.is_empty() || indexes.contains(&it.index));
        Ok(all)
    }

    pub(super) fn leader(&self, index: i32) -> Result<i32> {
        let found = self.partitions.get(index as usize).map(|it| it.leader_id);
        (found.filter(|node| *node >= 0))
            .ok_or_else(|| leaderless(&Partition::new(&self.name, index)))
    }
}

fn missing(name: &str) -> Error {
    Error::Missing(format!("topic {name:?}"))
}

/// The code for an unknown topic counts as retriable, but here it is final.
fn check(name: &str, verb: &str, code: ErrorCode, message: Option<String>) -> Result<()> {
    match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Err(missing(name)),
        _ => Error::check(code, message, || format!("{verb} topic {name:?}")),
    }
}

fn not_visible_yet(name: &str) -> Error {
    let what = format!("see topic {name:?}");
    Error::refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None, what)
}

impl Client {
    /// Sorted by name.
    pub(crate) fn topics(&mut self) -> Result<Vec<Topic>> {
        let mut topics = self.retrying(|it| {
            let described = it.metadata(None, false)?.topics;
            Result::<Vec<_>>::from_iter(described.into_iter().map(Topic::new))
        })?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// Does not retry.
    pub(super) fn fetch_topic(&mut self, name: &str, may_create: bool) -> Result<Topic> {
        Topic::new(only(self.metadata(Some(&[name]), may_create)?.topics)?)
    }

    pub(crate) fn topic(&mut self, name: &str) -> Result<Topic> {
        self.retrying(|it| it.fetch_topic(name, false))
    }

    /// Has the broker create a missing topic, if its settings allow that.
    pub(crate) fn topic_or_new(&mut self, name: &str) -> Result<Topic> {
        let started = Instant::now();
        self.retrying(|it| match it.fetch_topic(name, true) {
            Err(Error::Missing(_)) if started.elapsed() < AUTO_CREATE_TIMEOUT => {
                Err(not_visible_yet(name))
            }
            other => other,
        })
    }

    /// Kafka acknowledges a change before its brokers know of it, and the next command may come at
    /// once.
    fn await_partitions(&mut self, name: &str, count: i32) -> Result<Topic> {
        self.retrying(|it| match it.fetch_topic(name, false) {
            Ok(topic) if topic.partitions.len() as i32 >= count => Ok(topic),
            Ok(_) | Err(Error::Missing(_)) => Err(not_visible_yet(name)),
            Err(error) => Err(error),
        })
    }

    /// `request` names one topic. `None` if the user may create the topic but not describe it.
    pub(crate) fn create_topic(
        &mut self,
        mut request: CreateTopicsRequest,
    ) -> Result<Option<Topic>> {
        request.timeout_ms = self.timeout_ms();
        let name = request.topics[0].name.clone();
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.topics)?;
            check(&name, "create", result.error_code, result.error_message)
        })?;
        match self.await_partitions(&name, 1) {
            Err(it) if it.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => Ok(None),
            described => described.map(Some),
        }
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = admin::delete_topic(name, self.timeout_ms());
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.responses)?;
            check(name, "delete", result.error_code, result.error_message)
        })
    }

    pub(crate) fn create_partitions(&mut self, name: &str, count: i32) -> Result<()> {
        let request = CreatePartitionsRequest {
            topics: vec![CreatePartitionsTopic {
                name: name.to_owned(),
                count,
                assignments: None,
            }],
            timeout_ms: self.timeout_ms(),
            validate_only: false,
        };
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.results)?;
            check(name, "grow", result.error_code, result.error_message)
        })?;
        self.await_partitions(name, count).map(drop)
    }

    /// Sorted by name.
    pub(crate) fn settings(&mut self, name: &str) -> Result<Vec<DescribeConfigsResourceResult>> {
        let request = admin::describe_configs(TOPIC_RESOURCE, name);
        self.retrying(|it| {
            let mut result = only(it.call_any(&request)?.results)?;
            Error::check(result.error_code, result.error_message, || {
                format!("read the settings of topic {name:?}")
            })?;
            result.configs.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(result.configs)
        })
    }

    /// `None` returns a setting to its default.
    pub(crate) fn configure(&mut self, name: &str, edits: &[(&str, Option<&str>)]) -> Result<()> {
        let edit = |&(key, value): &(&str, Option<&str>)| IncrementalAlterableConfig {
            name: key.to_owned(),
            config_operation: value.map_or(CONFIG_DELETE, |_| CONFIG_SET),
            value: value.map(str::to_owned),
        };
        let request = IncrementalAlterConfigsRequest {
            resources: vec![IncrementalAlterConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: name.to_owned(),
                configs: edits.iter().map(edit).collect(),
            }],
            validate_only: false,
        };
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.responses)?;
            check(name, "alter", result.error_code, result.error_message)
        })
    }
}
