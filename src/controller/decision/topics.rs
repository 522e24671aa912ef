//! Decisions about topics: creating, growing, configuring and deleting them. No I/O.

use std::sync::Arc;

use super::delta::MetadataDelta;
use super::internal_topics::replication_factor;
use super::placement::{Placer, Room};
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
                new.complete(self.settings, &self.image);
                self.create(new, fresh_id)?
            }
            Change::Grow {
                name,
                partitions,
                assignment,
            } => self.grow(name, partitions, assignment)?,
            Change::Configure { name, alteration } => {
                let mut topic = Topic::clone(self.find(&TopicKey::Name(name))?);
                let overrides = self
                    .image
                    .layers(self.settings)
                    .alter_topic(&topic.overrides, &alteration)?;
                self.check_tiering(Some(&topic), &overrides)?;
                topic.overrides = overrides;
                self.check_readable_by_all(&topic.overrides)?;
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
        self.check_tiering(None, &overrides)?;
        self.check_readable_by_all(&overrides)?;
        let room = Room::for_topic(&self.image, &name);
        let partitions = match new.assignment {
            Some(assignment) => self.assigned(room, assignment, None)?,
            None => {
                let brokers = self.image.brokers.len();
                let default = self.settings.default_replication_factor;
                let at_most = replication_factor(&name, self.settings)
                    .or((default == -1).then_some(DEFAULT_REPLICAS_MAX));
                let replicas = match (new.replication_factor, at_most) {
                    (None, Some(at_most)) => {
                        let proven = self
                            .image
                            .brokers
                            .values()
                            .filter(|it| it.has_served && !it.is_cordoned);
                        proven.take(at_most).count().max(1)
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
                    room,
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

    /// Tries both spellings of each separator, but only for as long as some topic starts that way.
    fn colliding_topic(&self, name: &str) -> Option<String> {
        let names = &self.image.topic_ids;
        let mut pieces = name.split(['.', '_']);
        let mut starts = Vec::from_iter(pieces.next().map(str::to_owned));
        for piece in pieces {
            let longer = starts
                .iter()
                .flat_map(|it| ['.', '_'].map(|mark| format!("{it}{mark}{piece}")));
            let is_used = |start: &String| {
                names
                    .get_next(start)
                    .is_some_and(|(it, _)| it.starts_with(start))
            };
            starts = longer.filter(is_used).collect();
        }
        starts.into_iter().find(|it| names.contains_key(it))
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
        let room = Room::of(&self.image);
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
            Some(assignment) => {
                self.assigned(room, assignment, Some(topic.replication_factor()))?
            }
            None => self.placed(room, added, topic.replication_factor())?,
        };
        let mut topic = Topic::clone(topic);
        topic.partitions.extend(new);
        Ok(topic)
    }

    /// Places partitions round-robin, continuing from where the last topic ended.
    fn placed(
        &self,
        mut room: Room<'_>,
        partitions: usize,
        replicas: usize,
    ) -> Result<Vec<PartitionRegistration>, ApiError> {
        room.check_cluster(partitions)?;
        let mut placer = None;
        let place = |rotation| {
            let placing = match &placer {
                Some(placer) => placer,
                None => placer.insert(Placer::new(&self.image, &room, replicas)?),
            };
            let nodes = placing.replicas(rotation, replicas);
            room.take(&nodes)?;
            placer.take_if(|_| nodes.iter().any(|it| room.is_used_up(*it)));
            self.first_registration(nodes)
        };
        (self.image.partition_count..)
            .take(partitions)
            .map(place)
            .collect()
    }

    fn assigned(
        &self,
        mut room: Room<'_>,
        assignment: Vec<Vec<BrokerId>>,
        replicas: Option<usize>,
    ) -> Result<Vec<PartitionRegistration>, ApiError> {
        room.check_cluster(assignment.len())?;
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
            .map(|replicas| {
                self.check_not_cordoned(&replicas)?;
                room.take(&replicas)?;
                Ok(PartitionRegistration {
                    is_pinned: self.has_tagged_fields(),
                    ..self.first_registration(replicas)?
                })
            })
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
