//! Plans which nodes should hold and lead each partition. No I/O.
//!
//! Racks come first, then an even spread of each topic, then of all topics together. A replica
//! moves only if that improves one of these.

use std::collections::BTreeMap;

use super::Partition;

/// Each partition's replicas, the preferred leader first.
pub(crate) type Placement = BTreeMap<Partition, Vec<i32>>;
/// The nodes that can take replicas, with their racks.
pub(crate) type Racks = BTreeMap<i32, Option<String>>;

/// How many replicas, or leaders, each node has.
#[derive(Default)]
struct Load<'a> {
    of_topic: BTreeMap<(&'a str, i32), i64>,
    total: BTreeMap<i32, i64>,
}

impl<'a> Load<'a> {
    /// Counts the first `count` replicas of each partition.
    fn of(placement: &[(&'a Partition, Vec<i32>)], count: usize) -> Self {
        let mut load = Self::default();
        for (partition, replicas) in placement {
            (replicas.iter().take(count)).for_each(|&node| load.add(partition, node, 1));
        }
        load
    }

    fn add(&mut self, partition: &'a Partition, node: i32, count: i64) {
        *self.of_topic.entry((&partition.topic, node)).or_default() += count;
        *self.total.entry(node).or_default() += count;
    }

    fn at(&self, partition: &'a Partition, node: i32) -> (i64, i64) {
        let of_topic = self.of_topic.get(&(&partition.topic, node));
        (
            *of_topic.unwrap_or(&0),
            *self.total.get(&node).unwrap_or(&0),
        )
    }

    /// Moves one unit of load from `from` to the best of `candidates`. A tie goes to `from`, if it
    /// is a candidate. `rack_conflicts` outweighs load.
    fn transfer(
        &mut self,
        partition: &'a Partition,
        from: i32,
        candidates: impl Iterator<Item = i32>,
        rack_conflicts: impl Fn(i32) -> usize,
    ) -> Option<i32> {
        self.add(partition, from, -1);
        let cost = |node: &i32| {
            (
                rack_conflicts(*node),
                self.at(partition, *node),
                *node != from,
            )
        };
        let best = candidates.min_by_key(cost)?;
        self.add(partition, best, 1);
        Some(best)
    }

    /// The best node for the replica in `slot`.
    fn relocate(
        &mut self,
        partition: &'a Partition,
        replicas: &[i32],
        slot: usize,
        racks: &Racks,
    ) -> Option<i32> {
        let from = replicas[slot];
        let others = || replicas.iter().filter(|node| **node != from);
        let free = (racks.keys().copied()).filter(|node| others().all(|other| other != node));
        let same_rack_count = |node| {
            let is_same_rack = |other: &&i32| racks.get(other) == racks.get(&node);
            others().filter(is_same_rack).count()
        };
        self.transfer(partition, from, free, same_rack_count)
    }
}

fn draft(now: &Placement) -> Vec<(&Partition, Vec<i32>)> {
    Vec::from_iter(now.iter().map(|(it, replicas)| (it, replicas.clone())))
}

fn changes(now: &Placement, draft: Vec<(&Partition, Vec<i32>)>) -> Placement {
    let changed = draft.into_iter().filter(|(it, to)| now[*it] != *to);
    changed.map(|(it, to)| (it.clone(), to)).collect()
}

/// The reassignments that even out replicas and leaders over the nodes in `racks`. Replicas on
/// other nodes stay where they are.
pub(crate) fn rebalance(now: &Placement, racks: &Racks) -> Placement {
    let mut draft = draft(now);
    // Each change lowers the rack conflicts or a sum of squared loads, so both loops end.
    let (mut load, mut is_stable) = (Load::of(&draft, usize::MAX), false);
    while !std::mem::replace(&mut is_stable, true) {
        for (partition, replicas) in &mut draft {
            for slot in (0..replicas.len()).rev() {
                if racks.contains_key(&replicas[slot])
                    && let Some(node) = load.relocate(partition, replicas, slot, racks)
                {
                    is_stable &= std::mem::replace(&mut replicas[slot], node) == node;
                }
            }
        }
    }
    let (mut load, mut is_stable) = (Load::of(&draft, 1), false);
    while !std::mem::replace(&mut is_stable, true) {
        for (partition, replicas) in &mut draft {
            let Some(&leader) = replicas.first().filter(|node| racks.contains_key(node)) else {
                continue;
            };
            let up = (replicas.iter().copied()).filter(|node| racks.contains_key(node));
            let best = load.transfer(partition, leader, up, |_| 0);
            if let Some(slot @ 1..) = replicas.iter().position(|node| Some(*node) == best) {
                replicas.swap(0, slot);
                is_stable = false;
            }
        }
    }
    changes(now, draft)
}

/// The reassignments that take every replica off `node`. A partition loses that replica if no node
/// in `racks` can take it.
pub(crate) fn drain(now: &Placement, racks: &Racks, node: i32) -> Placement {
    let mut racks = racks.clone();
    racks.remove(&node);
    let mut draft = draft(now);
    let mut load = Load::of(&draft, usize::MAX);
    for (partition, replicas) in &mut draft {
        if let Some(slot) = replicas.iter().position(|it| *it == node) {
            match load.relocate(partition, replicas, slot, &racks) {
                Some(successor) => replicas[slot] = successor,
                None => drop(replicas.remove(slot)),
            }
        }
    }
    changes(now, draft)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Up to four topics, crowded onto the first three of `nodes`.
    fn crowded(rng: &mut fastrand::Rng, nodes: i32, racks: i32) -> (Placement, Racks) {
        let mut placement = Placement::new();
        for topic in ["a", "b", "c", "d"].into_iter().take(rng.usize(1..=4)) {
            let count = rng.usize(1..=3);
            for index in 0..rng.i32(1..20) {
                let mut replicas = vec![0, 1, 2];
                rng.shuffle(&mut replicas);
                placement.insert(Partition::new(topic, index), replicas[..count].to_vec());
            }
        }
        let rack = |node| (node, Some(format!("rack{}", node % racks)));
        (placement, (0..nodes).map(rack).collect())
    }

    fn applied(now: &Placement, changes: Placement) -> Placement {
        let after = Placement::from_iter(now.clone().into_iter().chain(changes));
        for (before, after) in now.values().zip(after.values()) {
            assert_eq!(BTreeSet::from_iter(after).len(), before.len(), "{after:?}");
        }
        after
    }

    #[test]
    fn a_rebalance_evens_the_load_and_leaves_nothing_for_a_second() {
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let nodes = rng.i32(3..8);
            let (now, racks) = crowded(rng, nodes, 1);
            let after = applied(&now, rebalance(&now, &racks));
            let held = |node| after.values().filter(|it| it.contains(&node)).count();
            let held = BTreeSet::from_iter((0..nodes).map(held));
            assert!(held.last() <= Some(&(held.first().unwrap() + 1)), "{seed}");
            assert_eq!(rebalance(&after, &racks), Placement::new(), "seed {seed}");
        }
    }

    #[test]
    fn leaders_are_spread_without_copying_anything() {
        let now = Placement::from_iter((0..9).map(|it| (Partition::new("a", it), vec![0, 1, 2])));
        let racks = Racks::from_iter((0..3).map(|node| (node, None)));
        let after = applied(&now, rebalance(&now, &racks));
        for node in 0..3 {
            assert_eq!(after.values().filter(|it| it[0] == node).count(), 3);
        }
    }

    #[test]
    fn replicas_stay_in_different_racks() {
        for seed in 0..200 {
            let (now, racks) = crowded(&mut fastrand::Rng::with_seed(seed), 6, 3);
            let drained = applied(&now, drain(&now, &racks, 0));
            assert!(drained.values().all(|it| !it.contains(&0)), "seed {seed}");
            let balanced = applied(&now, rebalance(&now, &racks));
            for replicas in drained.values().chain(balanced.values()) {
                let spanned = BTreeSet::from_iter(replicas.iter().map(|node| &racks[node]));
                assert_eq!(spanned.len(), replicas.len(), "seed {seed}");
            }
        }
    }
}
