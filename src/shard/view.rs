//! The metadata as this node uses it: each topic with its settings resolved and
//! the replicas here placed on shards. Placement is not stored, since any shard
//! can open any log.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ShardId;
use super::placement::Placement;
use crate::config::{Durability, Settings, TopicConfig};
use crate::log::LogId;
use crate::metadata::{Image, Topic};
use crate::replica::{self, PartitionRegistration};
use crate::wire::{ErrorCode, Uuid};

/// A partition, and the shard that owns it.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) id: LogId,
    pub(crate) shard: ShardId,
}

#[derive(Clone)]
pub(crate) struct TopicView {
    pub(crate) topic: Arc<Topic>,
    pub(crate) config: TopicConfig,
    /// By partition; `None` where this node has no replica.
    shards: Vec<Option<ShardId>>,
}

impl TopicView {
    pub(crate) fn route(&self, partition: i32) -> Result<Route, ErrorCode> {
        let shard = usize::try_from(partition)
            .ok()
            .and_then(|index| self.shards.get(index));
        let shard = *shard.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let shard = shard.ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        Ok(Route {
            id: LogId {
                topic: self.topic.id,
                partition,
            },
            shard,
        })
    }

    fn placed(&self) -> impl Iterator<Item = (ShardId, (LogId, &PartitionRegistration))> {
        let all = self.shards.iter().zip(self.topic.partitions());
        all.filter_map(|(shard, partition)| Some(((*shard)?, partition)))
    }

    pub(super) fn owned_by(
        &self,
        shard: ShardId,
    ) -> impl Iterator<Item = (LogId, &PartitionRegistration)> {
        (self.placed()).filter_map(move |(owner, partition)| (owner == shard).then_some(partition))
    }
}

#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) image: Arc<Image>,
    by_name: FxHashMap<String, Arc<TopicView>>,
    by_id: FxHashMap<Uuid, Arc<TopicView>>,
}

impl View {
    pub(crate) fn named(&self, name: &str) -> Result<&Arc<TopicView>, ErrorCode> {
        self.by_name
            .get(name)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(crate) fn with_id(&self, id: Uuid) -> Result<&Arc<TopicView>, ErrorCode> {
        self.by_id.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    pub(crate) fn route(&self, name: &str, partition: i32) -> Result<Route, ErrorCode> {
        self.named(name)?.route(partition)
    }

    pub(crate) fn route_of(&self, id: LogId) -> Result<Route, ErrorCode> {
        self.with_id(id.topic)?.route(id.partition)
    }

    /// Whether the metadata says that only other nodes hold this partition.
    pub(crate) fn has_moved_away(&self, id: LogId) -> bool {
        matches!(self.route_of(id), Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    }

    /// Whether this node has lost a replica to another since `earlier`.
    pub(super) fn gives_up_any(&self, earlier: &Self) -> bool {
        (earlier.changed_since(self).flat_map(|it| it.placed()))
            .any(|(_, (id, _))| self.has_moved_away(id))
    }

    /// The same, but for one partition of this node.
    pub(crate) fn with_move(&self, id: LogId, to: ShardId) -> Self {
        let (mut next, mut topic) = (self.clone(), TopicView::clone(&self.by_id[&id.topic]));
        topic.shards[id.partition as usize] = Some(to);
        next.insert(Arc::new(topic));
        next
    }

    fn insert(&mut self, view: Arc<TopicView>) {
        self.by_name.insert(view.topic.name.clone(), view.clone());
        self.by_id.insert(view.topic.id, view);
    }

    /// The topics of which this node may acknowledge records that only its kernel has, and that
    /// have another replica to compare with.
    pub(crate) fn unsynced_topics(&self) -> impl Iterator<Item = Uuid> {
        let topics = self.by_id.values().filter(|view| {
            replica::durability(&view.config) == Durability::Written
                && view.placed().any(|(_, (_, it))| it.replicas.len() > 1)
        });
        topics.map(|view| view.topic.id)
    }

    /// The topics that are new or different since `earlier`.
    pub(super) fn changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = &'a Arc<TopicView>> {
        let is_same = |view: &Arc<TopicView>| {
            earlier
                .by_id
                .get(&view.topic.id)
                .is_some_and(|old| Arc::ptr_eq(old, view))
        };
        self.by_id.values().filter(move |view| !is_same(view))
    }

    /// The view of `image`. Partitions keep their shards.
    pub(crate) fn next(&self, image: Arc<Image>, settings: &Settings, shards: usize) -> Self {
        let mut load = None;
        let count_load = || {
            let mut load = Placement::new(shards);
            let surviving =
                (self.by_id.values()).filter(|it| image.topics.contains_key(&it.topic.id));
            for (shard, (_, registration)) in surviving.flat_map(|old| old.placed()) {
                load.add(registration, shard);
            }
            load
        };
        let mut next = Self {
            image: image.clone(),
            ..Self::default()
        };
        let (layers, same_defaults) = (
            image.layers(settings),
            image.defaults == self.image.defaults,
        );
        for topic in image.topics.values() {
            let view = match self.by_id.get(&topic.id) {
                Some(old) if same_defaults && Arc::ptr_eq(&old.topic, topic) => old.clone(),
                old => {
                    let mut placed = old.map_or_else(Vec::new, |old| old.shards.clone());
                    let load = load.get_or_insert_with(count_load);
                    load.place(&mut placed, &topic.partitions, settings.node_id);
                    let config = layers.in_force(&topic.overrides).unwrap_or_else(|error| {
                        tracing::error!(topic = topic.name, %error, "keeping all records, since the topic's settings are unusable");
                        TopicConfig { retention_ms: None, retention_bytes: None, ..TopicConfig::default() }
                    });
                    Arc::new(TopicView {
                        topic: topic.clone(),
                        config,
                        shards: placed,
                    })
                }
            };
            next.insert(view);
        }
        next
    }
}
