//! The metadata as this node uses it: each topic with its settings resolved and
//! the replicas here placed on shards. Placement is not stored, since any shard
//! can open any log.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::shared_ptr::DefaultSharedPtr;
use rustc_hash::FxBuildHasher;

use super::ShardId;
use super::placement::Placement;
use crate::config::{
    ClientMetricsConfig, ConnectionLimits, Durability, RebalanceConfig, Settings, TopicConfig,
};
use crate::log::LogId;
use crate::metadata::{Image, Topic};
use crate::replica::{self, PartitionRegistration};
use crate::wire::{ErrorCode, Uuid};

/// A copy shares what does not change.
type SharedMap<K, V> = imbl::GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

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

    pub(crate) fn is_tiered(&self) -> bool {
        self.config.remote_storage && !self.topic.is_internal()
    }

    /// Whether this node may acknowledge records that only its kernel has, while there is another
    /// replica to compare with.
    pub(crate) fn is_unsynced(&self) -> bool {
        replica::durability(&self.config) == Durability::Written
            && self.placed().any(|(_, (_, it))| it.replicas.len() > 1)
    }

    pub(super) fn placed(
        &self,
    ) -> impl Iterator<Item = (ShardId, (LogId, &PartitionRegistration))> {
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
    by_name: SharedMap<String, Arc<TopicView>>,
    by_id: SharedMap<Uuid, Arc<TopicView>>,
    placement: Placement,
    /// `None` until the node has metadata.
    pub(super) connection_limits: Option<Arc<ConnectionLimits>>,
    pub(crate) rebalance: RebalanceConfig,
    subscriptions: Arc<[ClientMetricsConfig]>,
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

    /// The partition's topic and registration, if `shard` owns it.
    pub(super) fn owned(
        &self,
        id: LogId,
        shard: ShardId,
    ) -> Option<(&TopicView, &PartitionRegistration)> {
        let topic = self.by_id.get(&id.topic)?;
        let is_owned = topic.route(id.partition).is_ok_and(|it| it.shard == shard);
        Some((
            topic,
            topic.topic.partition(id.partition).filter(|_| is_owned)?,
        ))
    }

    pub(crate) fn subscriptions(&self) -> &[ClientMetricsConfig] {
        &self.subscriptions
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &TopicView> {
        self.by_id.values().map(Arc::as_ref)
    }

    /// The same, but for one partition of this node.
    pub(crate) fn with_move(&self, id: LogId, to: ShardId) -> Self {
        let (mut next, mut topic) = (self.clone(), TopicView::clone(&self.by_id[&id.topic]));
        topic.shards[id.partition as usize] = Some(to);
        next.remove(id.topic);
        next.insert(topic);
        next
    }

    fn insert(&mut self, topic: TopicView) {
        (topic.placed()).for_each(|(shard, (_, it))| self.placement.add(it, shard, 1));
        let topic = Arc::new(topic);
        self.by_name.insert(topic.topic.name.clone(), topic.clone());
        self.by_id.insert(topic.topic.id, topic);
    }

    fn remove(&mut self, id: Uuid) {
        if let Some(topic) = self.by_id.remove(&id) {
            (topic.placed()).for_each(|(shard, (_, it))| self.placement.add(it, shard, -1));
            self.by_name.remove(&topic.topic.name);
        }
    }

    /// The topics that differ in `image`, if only by what they inherit.
    fn changed_in(&self, image: &Image) -> BTreeSet<Uuid> {
        let mut changed = BTreeSet::from_iter(image.topics_changed_since(&self.image));
        if image.defaults != self.image.defaults {
            changed.extend(image.topics.keys().copied());
        }
        changed
    }

    /// Each topic that differs, before and after.
    pub(crate) fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a TopicView>, Option<&'a TopicView>)> {
        let find = |view: &'a Self, id| view.by_id.get(&id).map(Arc::as_ref);
        (earlier.changed_in(&self.image).into_iter())
            .map(move |id| (find(earlier, id), find(self, id)))
    }

    /// The view of `image`. Partitions keep their shards.
    pub(crate) fn next(&self, image: Arc<Image>, settings: &Settings, shards: usize) -> Self {
        let (mut next, changed) = (self.clone(), self.changed_in(&image));
        next.placement.set_shards(shards);
        // First, since a new topic may have the name of one that is gone.
        let (kept, gone): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|id| image.topics.contains_key(id));
        gone.into_iter().for_each(|id| next.remove(id));
        if image.configs.diff(&self.image.configs).next().is_some() {
            next.subscriptions = image
                .subscriptions()
                .filter_map(|it| ClientMetricsConfig::of(it.1).ok())
                .collect();
        }
        let layers = image.layers(settings);
        if self.connection_limits.is_none() || image.defaults != self.image.defaults {
            next.connection_limits = Some(Arc::new(layers.connection_limits()));
            next.rebalance = layers.rebalance_config();
        }
        for topic in kept.iter().map(|id| &image.topics[id]) {
            let mut placed =
                (self.by_id.get(&topic.id)).map_or_else(Vec::new, |it| it.shards.clone());
            next.remove(topic.id);
            (next.placement).place(&mut placed, &topic.partitions, settings.node_id);
            let config = layers.in_force(&topic.overrides).unwrap_or_else(|error| {
                tracing::error!(topic = topic.name, %error, "keeping all records, since the topic's settings are unusable");
                TopicConfig { retention_ms: None, retention_bytes: None, ..TopicConfig::default() }
            });
            next.insert(TopicView {
                topic: topic.clone(),
                config,
                shards: placed,
            });
        }
        next.image = image.clone();
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Sources, load};
    use crate::metadata::record::Record;
    use crate::wire::BrokerId;

    #[test]
    fn a_view_follows_its_images_by_their_differences() {
        let settings = load(&Sources::default()).unwrap().settings;
        let (mut rng, mut view) = (fastrand::Rng::with_seed(1), View::default());
        for _ in 0..600 {
            let mut image = Image::clone(&view.image);
            for _ in 0..rng.usize(..8) {
                let name = rng.u16(..1000).to_string();
                let known = image.topic_ids.get(&name).copied();
                let id = known.unwrap_or(Uuid(rng.u128(..).to_be_bytes()));
                let node = [settings.node_id, BrokerId(77)][rng.usize(..2)];
                let registration = PartitionRegistration::new(vec![node], vec![node]);
                image.apply(&match rng.u8(..4) {
                    0 => Record::TopicDeleted { id, version: 0 },
                    1 => Record::PartitionSet(
                        LogId {
                            topic: id,
                            partition: 0,
                        },
                        registration,
                    ),
                    _ => Record::TopicSet(Arc::new(Topic {
                        id,
                        name,
                        overrides: Default::default(),
                        partitions: vec![registration; rng.usize(1..4)],
                    })),
                });
            }
            view = view.next(Arc::new(image), &settings, 3);
            let (image, mut held) = (&view.image, 0);
            assert_eq!(
                [view.by_id.len(), view.by_name.len()],
                [image.topics.len(); 2]
            );
            for topic in image.topics.values() {
                assert_eq!(view.named(&topic.name).unwrap().topic, *topic);
                for (id, registration) in topic.partitions() {
                    let is_held = registration.replicas == [settings.node_id];
                    assert_eq!(view.route_of(id).is_ok(), is_held);
                    held += usize::from(is_held);
                }
            }
            assert_eq!(image.replicas_on(settings.node_id), held);
        }
    }
}
