//! Which nodes a new partition goes to. No I/O.

use std::collections::BTreeMap;

use crate::controller::ApiError;
use crate::metadata::{Broker, INTERNAL_TOPICS, Image};
use crate::wire::{BrokerId, ErrorCode};

const INTERNAL_RESERVE: usize = 2048;

/// How many more replicas each node has memory for.
pub(super) struct Room<'a> {
    image: &'a Image,
    taken: BTreeMap<BrokerId, usize>,
    /// Beyond the limits.
    reserve: usize,
}

impl<'a> Room<'a> {
    pub(super) fn of(image: &'a Image) -> Self {
        let taken = BTreeMap::new();
        Self {
            image,
            taken,
            reserve: 0,
        }
    }

    /// Groups and transactions must be able to start in a cluster that is full.
    pub(super) fn for_topic(image: &'a Image, name: &str) -> Self {
        let reserve = INTERNAL_RESERVE * usize::from(INTERNAL_TOPICS.contains(&name));
        Self {
            reserve,
            ..Self::of(image)
        }
    }

    pub(super) fn check_cluster(&self, partitions: usize) -> Result<(), ApiError> {
        if partitions == 0 {
            let message = "A topic needs at least one partition.";
            return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
        }
        let limit = self.image.partitions_max();
        if self.image.partition_count + partitions > limit + self.reserve {
            let message = format!(
                "This would exceed the cluster's limit of {limit} partitions, which the smallest --memory sets."
            );
            return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
        }
        Ok(())
    }

    fn limit(&self, node: BrokerId) -> usize {
        (self.image.brokers.get(&node)).map_or(0, |it| it.partitions_max as usize)
    }

    pub(super) fn is_used_up(&self, node: BrokerId) -> bool {
        self.image.replicas_on(node) + self.taken.get(&node).unwrap_or(&0)
            >= self.limit(node) + self.reserve
    }

    fn check(&self, node: BrokerId) -> Result<(), ApiError> {
        if !self.is_used_up(node) {
            return Ok(());
        }
        let limit = self.limit(node);
        let message = format!(
            "This would exceed node {node}'s limit of {limit} replicas, which its --memory sets."
        );
        Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message))
    }

    /// One replica on each of `nodes`.
    pub(super) fn take(&mut self, nodes: &[BrokerId]) -> Result<(), ApiError> {
        for node in nodes {
            self.check(*node)?;
            *self.taken.entry(*node).or_default() += 1;
        }
        Ok(())
    }
}

pub(super) struct Placer<'a> {
    /// The active nodes that have room, or else all active ones, alternating between racks.
    active: Vec<&'a Broker>,
    /// Used only where the active ones are too few.
    others: Vec<&'a Broker>,
}

impl<'a> Placer<'a> {
    /// For partitions with this many `replicas`.
    pub(super) fn new(
        image: &'a Image,
        room: &Room<'_>,
        replicas: usize,
    ) -> Result<Self, ApiError> {
        let open = || image.brokers.values().filter(|it| !it.is_cordoned);
        let candidates = Vec::from_iter(open().filter(|it| !room.is_used_up(it.id)));
        if candidates.len() < replicas || !candidates.iter().any(|it| it.is_active()) {
            open().try_for_each(|it| room.check(it.id))?;
        }
        if candidates.len() < replicas {
            let message = format!(
                "{replicas} replicas need as many nodes, and {} are not drained.",
                candidates.len()
            );
            return Err(ApiError::new(
                ErrorCode::INVALID_REPLICATION_FACTOR,
                message,
            ));
        }
        let any_has_room = candidates.iter().any(|it| it.is_writable());
        let is_first_choice = |it: &&Broker| it.is_active() && !(it.is_full && any_has_room);
        let (mut active, others): (Vec<_>, _) = candidates.into_iter().partition(is_first_choice);
        let mut seen_in_rack = BTreeMap::new();
        active.sort_by_cached_key(|broker| {
            let seen = seen_in_rack.entry(&broker.rack).or_insert(0);
            *seen += 1;
            *seen
        });
        (!active.is_empty())
            .then_some(Self { active, others })
            .ok_or_else(|| ApiError::new(ErrorCode::BROKER_NOT_AVAILABLE, "No broker is running."))
    }

    /// Assigns leaders round-robin. Each round shifts the followers, so that a failed node's
    /// partitions spread over all the others.
    pub(super) fn replicas(&self, rotation: usize, count: usize) -> Vec<BrokerId> {
        let mut rest = self.active.clone();
        rest.rotate_left(rotation % self.active.len());
        let mut chosen = vec![rest.remove(0)];
        let shift = (rotation / self.active.len()).checked_rem(rest.len());
        rest.rotate_left(shift.unwrap_or(0));
        rest.extend(&self.others);
        while chosen.len() < count
            && let Some(best) = (0..rest.len()).min_by_key(|&index| {
                let rack_mates = chosen.iter().filter(|it| it.rack == rest[index].rack);
                let broker = rest[index];
                (broker.is_full, !broker.is_active(), rack_mates.count())
            })
        {
            chosen.push(rest.remove(best));
        }
        chosen.iter().map(|broker| broker.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::metadata::BrokerState;

    #[test]
    fn replicas_span_racks_and_load_is_even() {
        for (nodes, racks) in [(3, 1), (3, 3), (4, 2), (5, 1), (6, 3), (9, 3)] {
            let mut image = Image::default();
            for id in 0..nodes {
                let broker = Broker {
                    id: BrokerId(id),
                    rack: Some((id / (nodes / racks)).to_string()),
                    state: BrokerState::Active,
                    partitions_max: 1,
                    ..Broker::default()
                };
                image.brokers.insert(BrokerId(id), broker);
            }
            let placer = Placer::new(&image, &Room::of(&image), 3).unwrap();
            let rotations = 0..(nodes * (nodes - 1)) as usize;
            let placed: Vec<_> = rotations
                .map(|rotation| placer.replicas(rotation, 3))
                .collect();
            for replicas in &placed {
                let spanned =
                    BTreeSet::from_iter(replicas.iter().map(|id| &image.brokers[id].rack));
                assert_eq!(spanned.len() as i32, racks.min(3), "{replicas:?}");
                assert_eq!(BTreeSet::from_iter(replicas).len(), 3);
            }
            for id in 0..nodes {
                let led = placed.iter().filter(|replicas| replicas[0] == BrokerId(id));
                let held = placed
                    .iter()
                    .filter(|replicas| replicas.contains(&BrokerId(id)));
                assert_eq!(held.count() as i32, 3 * (nodes - 1));
                assert_eq!(led.clone().count() as i32, nodes - 1);
                assert!(BTreeSet::from_iter(led.map(|replicas| replicas[1])).len() > 1);
            }
        }
    }
}
