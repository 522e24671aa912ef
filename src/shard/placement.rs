//! Which shard a new partition goes to.

use std::collections::BTreeMap;

use super::ShardId;
use crate::replica::PartitionRegistration;
use crate::wire::BrokerId;

/// How many partitions each shard has. They are also counted by preferred leader, which spreads
/// the leaders over the shards, and has nodes with the same partitions and shards place them alike.
#[derive(Clone, Default)]
pub(super) struct Placement {
    total: Vec<usize>,
    by_leader: BTreeMap<BrokerId, Vec<usize>>,
}

impl Placement {
    fn new(shards: usize) -> Self {
        Self {
            total: vec![0; shards],
            by_leader: BTreeMap::new(),
        }
    }

    pub(super) fn set_shards(&mut self, shards: usize) {
        self.total.resize(shards, 0);
    }

    fn of(&self, registration: &PartitionRegistration, shard: usize) -> usize {
        (self.by_leader.get(&registration.replicas[0])).map_or(0, |counts| counts[shard])
    }

    pub(super) fn add(
        &mut self,
        registration: &PartitionRegistration,
        shard: ShardId,
        change: isize,
    ) {
        let counts = self.by_leader.entry(registration.replicas[0]);
        let counts = counts.or_insert_with(|| vec![0; self.total.len()]);
        for count in [&mut counts[shard.index()], &mut self.total[shard.index()]] {
            *count = count.strict_add_signed(change);
        }
    }

    /// A new partition goes to the shard with the fewest of its topic, and among those the fewest in
    /// all. The caller counts this topic afterwards.
    pub(super) fn place(
        &self,
        placed: &mut Vec<Option<ShardId>>,
        partitions: &[PartitionRegistration],
        node: BrokerId,
    ) {
        let mut of_topic = Self::new(self.total.len());
        placed.resize(partitions.len(), None);
        for (shard, registration) in placed.iter_mut().zip(partitions) {
            *shard = shard.filter(|_| registration.replicas.contains(&node));
            shard.inspect(|shard| of_topic.add(registration, *shard, 1));
        }
        for (shard, it) in placed.iter_mut().zip(partitions) {
            if shard.is_none() && it.replicas.contains(&node) {
                let weight = |&at: &usize| {
                    (
                        of_topic.of(it, at),
                        self.of(it, at),
                        self.total[at] + of_topic.total[at],
                    )
                };
                let lightest = (0..self.total.len()).min_by_key(weight).unwrap_or(0);
                let lightest = *shard.insert(ShardId(lightest as u16));
                of_topic.add(it, lightest, 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_and_the_whole_are_spread_evenly_for_each_leader() {
        let mut rng = fastrand::Rng::with_seed(1);
        let is_even = |load: &Placement| {
            let spread = |it: &Vec<usize>| it.iter().max().unwrap() - it.iter().min().unwrap();
            load.by_leader.values().all(|counts| spread(counts) <= 1)
        };
        for (shards, nodes) in (1..10).flat_map(|shards| [(shards, 1), (shards, 3)]) {
            let mut load = Placement::new(shards);
            for _ in 0..100 {
                let led_by = |turn: i32| {
                    PartitionRegistration::new(
                        vec![BrokerId(turn % nodes), BrokerId(7)],
                        Vec::new(),
                    )
                };
                let partitions = Vec::from_iter((0..rng.i32(1..20)).map(led_by));
                let (mut placed, mut of_topic) = (Vec::new(), Placement::new(shards));
                load.place(&mut placed, &partitions, BrokerId(7));
                for (registration, shard) in partitions.iter().zip(placed) {
                    of_topic.add(registration, shard.unwrap(), 1);
                    load.add(registration, shard.unwrap(), 1);
                }
                assert!(is_even(&of_topic) && is_even(&load));
            }
        }
    }
}
