//! The metadata as this node uses it: each topic with its settings resolved and
//! its partitions placed on shards. Placement is not stored, since any shard
//! can open any log.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ShardId;
use crate::cluster::{Image, Topic};
use crate::config::{Settings, TopicConfig};
use crate::log::LogId;
use crate::wire::{ErrorCode, Uuid};

/// A partition, and the shard that owns it.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) id: LogId,
    pub(crate) shard: ShardId,
}

pub(crate) struct TopicView {
    pub(crate) topic: Arc<Topic>,
    pub(crate) config: TopicConfig,
    shards: Vec<ShardId>,
}

impl TopicView {
    pub(crate) fn route(&self, partition: i32) -> Result<Route, ErrorCode> {
        let shard = usize::try_from(partition)
            .ok()
            .and_then(|index| self.shards.get(index));
        let shard = *shard.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        Ok(Route {
            id: LogId {
                topic: self.topic.id,
                partition,
            },
            shard,
        })
    }

    pub(super) fn owned_by(&self, shard: ShardId) -> impl Iterator<Item = LogId> {
        let owned = (0..)
            .zip(&self.shards)
            .filter(move |(_, owner)| **owner == shard);
        owned.map(|(partition, _)| LogId {
            topic: self.topic.id,
            partition,
        })
    }
}

#[derive(Default)]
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

    /// The view of `image`. Partitions keep their shards. A new one goes to the
    /// shard with the fewest of its topic, and among those the fewest in all.
    pub(super) fn next(&self, image: Arc<Image>, settings: &Settings, shards: usize) -> Self {
        let mut totals = vec![0usize; shards];
        let surviving = self
            .by_id
            .values()
            .filter(|old| image.topics.contains_key(&old.topic.id));
        surviving
            .flat_map(|old| &old.shards)
            .for_each(|shard| totals[shard.index()] += 1);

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
                    place(&mut placed, topic.partitions.len(), &mut totals);
                    let config = layers.topic_config(&topic.overrides).unwrap_or_else(|error| {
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
            next.by_name.insert(topic.name.clone(), view.clone());
            next.by_id.insert(topic.id, view);
        }
        next
    }
}

fn place(placed: &mut Vec<ShardId>, partitions: usize, totals: &mut [usize]) {
    let mut of_topic = vec![0usize; totals.len()];
    placed.iter().for_each(|shard| of_topic[shard.index()] += 1);
    while placed.len() < partitions {
        let lightest = (0..totals.len())
            .min_by_key(|&shard| (of_topic[shard], totals[shard]))
            .unwrap_or(0);
        of_topic[lightest] += 1;
        totals[lightest] += 1;
        placed.push(ShardId(lightest as u16));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_and_the_whole_are_spread_evenly() {
        let mut rng = fastrand::Rng::with_seed(1);
        let spread = |counts: &[usize]| counts.iter().max().unwrap() - counts.iter().min().unwrap();
        for shards in 1..10 {
            let mut totals = vec![0; shards];
            for _ in 0..100 {
                let mut placed = Vec::new();
                place(&mut placed, rng.usize(1..20), &mut totals);
                let of_topic: Vec<_> = (0..shards)
                    .map(|shard| placed.iter().filter(|id| id.index() == shard).count())
                    .collect();
                assert!(spread(&of_topic) <= 1 && spread(&totals) <= 1);
            }
        }
    }
}
