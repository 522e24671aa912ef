//! Describing, creating, altering and deleting topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::leaders::leaderless;
use super::{Client, Error, Partition, Result, only};
use crate::admin;
use crate::auth::acl::Operation;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Uuid};

/// Kafka reports an unknown topic both while it auto-creates it and when it never will.
const AUTO_CREATE_TIMEOUT: Duration = Duration::from_secs(3);

/// A reply has some forty settings for each.
const DESCRIBED_AT_ONCE: usize = 200;

/// `None` returns a setting to its default.
pub(crate) type ConfigEdits = BTreeMap<String, Option<String>>;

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
    pub(crate) fn create_topic(&mut self, request: CreateTopicsRequest) -> Result<Option<Topic>> {
        let name = request.topics[0].name.clone();
        self.create_topics(request.topics, false)?;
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

    pub(crate) fn create_topics(
        &mut self,
        topics: Vec<CreatableTopic>,
        validate_only: bool,
    ) -> Result<()> {
        let mut request = CreateTopicsRequest {
            topics,
            timeout_ms: self.timeout_ms(),
            validate_only,
        };
        self.retrying(|it| {
            let results = it.call_controller(&request)?.topics;
            (request.topics).retain(|topic| {
                !results
                    .iter()
                    .any(|it| it.name == topic.name && it.error_code == ErrorCode::NONE)
            });
            only(Vec::from_iter(&results))?;
            results
                .into_iter()
                .try_for_each(|it| check(&it.name, "create", it.error_code, it.error_message))
        })
    }

    /// Takes each topic's new count.
    pub(crate) fn create_partitions(
        &mut self,
        counts: &[(String, i32)],
        validate_only: bool,
    ) -> Result<()> {
        let topic = |(name, count): &(String, i32)| CreatePartitionsTopic {
            name: name.clone(),
            count: *count,
            assignments: None,
        };
        let request = CreatePartitionsRequest {
            topics: counts.iter().map(topic).collect(),
            timeout_ms: self.timeout_ms(),
            validate_only,
        };
        self.retrying(|it| {
            it.call_controller(&request)?
                .results
                .into_iter()
                .try_for_each(|it| check(&it.name, "grow", it.error_code, it.error_message))
        })?;
        (counts.iter().filter(|_| !validate_only))
            .try_for_each(|(name, count)| self.await_partitions(name, *count).map(drop))
    }

    /// Asks without being refused, which the broker would count and may log.
    pub(crate) fn may_read_settings(&mut self, name: &str) -> Result<bool> {
        let request = MetadataRequest {
            include_topic_authorized_operations: true,
            ..admin::metadata(Some(&[name]), false)
        };
        let operations =
            only(self.retrying(|it| it.call_any(&request))?.topics)?.topic_authorized_operations;
        Ok(operations == i32::MIN || operations & (1 << Operation::DescribeConfigs as i8) != 0)
    }

    /// Sorted by name.
    pub(crate) fn settings(&mut self, name: &str) -> Result<Vec<DescribeConfigsResourceResult>> {
        Ok(only(self.settings_of(&[name.to_owned()])?)?.1)
    }

    pub(crate) fn settings_of(
        &mut self,
        names: &[String],
    ) -> Result<Vec<(String, Vec<DescribeConfigsResourceResult>)>> {
        let mut all = Vec::new();
        for names in names.chunks(DESCRIBED_AT_ONCE) {
            let resources = names
                .iter()
                .flat_map(|name| admin::describe_configs(TOPIC_RESOURCE, name).resources);
            let request = DescribeConfigsRequest {
                resources: resources.collect(),
                ..Default::default()
            };
            let read = |mut it: DescribeConfigsResult| {
                Error::check(it.error_code, it.error_message, || {
                    format!("read the settings of topic {:?}", it.resource_name)
                })?;
                it.configs.sort_by(|a, b| a.name.cmp(&b.name));
                Ok((it.resource_name, it.configs))
            };
            all.extend(self.retrying(|it| {
                Result::<Vec<_>>::from_iter(it.call_any(&request)?.results.into_iter().map(read))
            })?);
        }
        Ok(all)
    }

    pub(crate) fn configure(
        &mut self,
        topics: &[(String, ConfigEdits)],
        validate_only: bool,
    ) -> Result<()> {
        let request = admin::alter_topic_configs(topics, validate_only);
        self.retrying(|it| {
            it.call_controller(&request)?
                .responses
                .into_iter()
                .try_for_each(|it| {
                    check(&it.resource_name, "alter", it.error_code, it.error_message)
                })
        })
    }
}
