//! Decisions about topics: creating, growing, configuring and deleting them. No I/O.

use std::sync::Arc;

use super::delta::MetadataDelta;
use super::internal_topics::replication_factor;
use super::placement::Placer;
use crate::controller::{ApiError, Change, NewTopic, TopicKey};
use crate::metadata::INTERNAL_TOPICS;
use crate::metadata::record::Record;
use crate::metadata::topic_name_fault;
use crate::metadata::{BrokerState, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ErrorCode, Uuid};

const DEFAULT_REPLICAS_MAX: usize = 3;

pub(crate) fn check_topic_name(name: &str) -> Result<(), ApiError> {
    topic_name_fault(name).map_or(Ok(()), |fault| {
        let message = format!("The topic name {fault}.");
        Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
    })
}

impl MetadataDelta<'_> {
    /// Returns the topic after the change, or before its deletion.
    pub(in crate::controller) fn change(
        &mut self,
        change: Change,
        fresh_id: Uuid,
    ) -> Result<Arc<Topic>, ApiError> {
        let topic = match change {
            Change::Create(mut new) => {
                let shards = self.image.brokers.values().map(|it| usize::from(it.shards));
                new.complete(self.settings, shards.sum());
                self.create(new, fresh_id)?
            }
            Change::Grow {
                name,
                partitions,
                assignment,
            } => self.grow(name, partitions, assignment)?,
            Change::Configure { name, alteration } => {
                let mut topic = Topic::clone(self.find(&TopicKey::Name(name))?);
                topic.overrides = (self.image.layers(self.settings))
                    .alter_topic(&topic.overrides, &alteration)?;
                topic
            }
            Change::Delete(_) if !self.settings.delete_topic_enable => {
                return Err(ApiError::new(
                    ErrorCode::TOPIC_DELETION_DISABLED,
                    "delete.topic.enable is false.",
                ));
            }
            Change::Delete(key) => {
                let topic = self.find(&key)?.clone();
                topic.refuse_if_internal("delete every group or transaction in it")?;
                let (id, version) = (topic.id, self.version());
                self.record(Record::TopicDeleted { id, version });
                return Ok(topic);
            }
        };
        topic.check_fixed_settings()?;
        Ok(self.set_topic(&topic))
    }

    fn find(&self, key: &TopicKey) -> Result<&Arc<Topic>, ApiError> {
        let (found, code) = match key {
            TopicKey::Name(name) => (
                self.image.topic_named(name),
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ),
            TopicKey::Id(id) => (self.image.topics.get(id), ErrorCode::UNKNOWN_TOPIC_ID),
        };
        found.ok_or_else(|| ApiError::new(code, "The topic does not exist."))
    }

    fn create(&self, new: NewTopic, id: Uuid) -> Result<Topic, ApiError> {
        let NewTopic {
            name, overrides, ..
        } = new;
        check_topic_name(&name)?;
        if self.image.topic_ids.contains_key(&name) {
            return Err(ApiError::new(
                ErrorCode::TOPIC_ALREADY_EXISTS,
                format!("Topic '{name}' already exists."),
            ));
        }
        // A client's topic must not block the creation of an internal topic.
        if let Some(twin) = self
            .colliding_topic(&name)
            .filter(|_| !INTERNAL_TOPICS.contains(&&*name))
        {
            let message = format!(
                "Topic '{name}' collides with '{twin}': '.' and '_' look alike in metric names."
            );
            return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
        }
        self.image.layers(self.settings).topic_config(&overrides)?;
        let partitions = match new.assignment {
            Some(assignment) => self.assigned(assignment, None)?,
            None => {
                let brokers = self.image.brokers.len();
                let default = self.settings.default_replication_factor;
                let at_most = replication_factor(&name, self.settings)
                    .or((default == -1).then_some(DEFAULT_REPLICAS_MAX));
                let replicas = match (new.replication_factor, at_most) {
                    (None, Some(at_most)) => {
                        let proven = self.image.brokers.values().filter(|it| it.has_served);
                        proven.take(at_most).count()
                    }
                    (asked, _) => asked.unwrap_or(default).try_into().unwrap_or(0),
                };
                if !(1..=brokers).contains(&replicas) {
                    let message = format!(
                        "The replication factor must be from 1 to {brokers}, the number of brokers."
                    );
                    return Err(ApiError::new(
                        ErrorCode::INVALID_REPLICATION_FACTOR,
                        message,
                    ));
                }
                self.placed(
                    new.partitions
                        .unwrap_or(self.settings.num_partitions)
                        .try_into()
                        .unwrap_or(0),
                    replicas,
                )?
            }
        };
        Ok(Topic {
            id,
            name,
            overrides,
            partitions,
        })
    }

    fn colliding_topic(&self, name: &str) -> Option<&String> {
        let prefix = &name[..name.find(['.', '_'])?];
        let alike = |a: u8, b: u8| a == b || (b"._".contains(&a) && b"._".contains(&b));
        let candidates = self
            .image
            .topic_ids
            .range(prefix.to_owned()..)
            .map(|(other, _)| other);
        candidates
            .take_while(|other| other.starts_with(prefix))
            .find(|other| {
                other.len() == name.len()
                    && other.bytes().zip(name.bytes()).all(|(a, b)| alike(a, b))
            })
    }

    fn grow(
        &self,
        name: String,
        partitions: i32,
        assignment: Option<Vec<Vec<BrokerId>>>,
    ) -> Result<Topic, ApiError> {
        let topic = self.find(&TopicKey::Name(name))?;
        topic.refuse_if_internal("separate groups or transactions from their state")?;
        let current = topic.partitions.len();
        let added = usize::try_from(partitions)
            .unwrap_or(0)
            .saturating_sub(current);
        if added == 0 {
            let message = format!(
                "The topic has {current} partitions, and {partitions} would be no increase."
            );
            return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
        }
        let new = match assignment {
            Some(assignment) if assignment.len() != added => {
                let message = format!(
                    "{added} partitions are added, but {} are assigned.",
                    assignment.len()
                );
                return Err(ApiError::new(
                    ErrorCode::INVALID_REPLICA_ASSIGNMENT,
                    message,
                ));
            }
            Some(assignment) => self.assigned(assignment, Some(topic.replication_factor()))?,
            None => self.placed(added, topic.replication_factor())?,
        };
        let mut topic = Topic::clone(topic);
        topic.partitions.extend(new);
        Ok(topic)
    }

    fn check_room_for(&self, partitions: usize) -> Result<(), ApiError> {
        if partitions == 0 {
            return Err(ApiError::new(
                ErrorCode::INVALID_PARTITIONS,
                "A topic needs at least one partition.",
            ));
        }
        // Any node may come to hold a replica of each.
        let limits = self.image.brokers.values().map(|it| it.partitions_max);
        let limit = limits.min().unwrap_or(0) as usize;
        if self.image.partition_count + partitions > limit {
            let message =
                format!("This would exceed the limit of {limit} partitions, which --memory sets.");
            return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
        }
        Ok(())
    }

    /// Places partitions round-robin, continuing from where the last topic ended.
    fn placed(
        &self,
        partitions: usize,
        replicas: usize,
    ) -> Result<Vec<PartitionRegistration>, ApiError> {
        self.check_room_for(partitions)?;
        let placer = Placer::new(&self.image).ok_or_else(|| {
            ApiError::new(ErrorCode::BROKER_NOT_AVAILABLE, "No broker is running.")
        })?;
        let rotations = (self.image.partition_count..).take(partitions);
        (rotations.map(|rotation| self.first_registration(placer.replicas(rotation, replicas))))
            .collect()
    }

    fn assigned(
        &self,
        assignment: Vec<Vec<BrokerId>>,
        replicas: Option<usize>,
    ) -> Result<Vec<PartitionRegistration>, ApiError> {
        self.check_room_for(assignment.len())?;
        let replicas = replicas.unwrap_or(assignment[0].len()).max(1);
        let is_valid =
            |nodes: &Vec<BrokerId>| nodes.len() == replicas && self.are_distinct_brokers(nodes);
        if !assignment.iter().all(is_valid) {
            let message = format!("Every partition needs {replicas} different brokers that exist.");
            return Err(ApiError::new(
                ErrorCode::INVALID_REPLICA_ASSIGNMENT,
                message,
            ));
        }
        (assignment.into_iter())
            .map(|replicas| self.first_registration(replicas))
            .collect()
    }

    fn first_registration(
        &self,
        replicas: Vec<BrokerId>,
    ) -> Result<PartitionRegistration, ApiError> {
        let mut isr = replicas.clone();
        isr.retain(|node| self.image.state_of(*node) == BrokerState::Active);
        if isr.is_empty() {
            let message = format!("None of the brokers {replicas:?} is running.");
            return Err(ApiError::new(
                ErrorCode::INVALID_REPLICA_ASSIGNMENT,
                message,
            ));
        }
        Ok(PartitionRegistration::new(replicas, isr))
    }
}
