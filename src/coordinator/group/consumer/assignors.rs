//! The server-side assignors. Each assigns every partition of a subscribed topic to exactly one of
//! its subscribers.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::subscriptions::TopicSet;
use super::{ConsumerGroup, Member};
use crate::coordinator::group::partitions::{PartitionId, Partitions};

/// One pass evens out members with the same subscription. Mixed ones may take several.
const BALANCING_PASSES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::coordinator::group) enum Assignor {
    /// Even counts, moving as few partitions as it can.
    Uniform,
    /// A range of each topic, so that topics with equal partition counts are co-partitioned.
    Range,
}

impl Assignor {
    pub(super) fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Uniform, Self::Range].into_iter();
        all.find(|it| it.name() == name)
    }

    pub(in crate::coordinator::group) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A new target assignment for each of `members`.
    pub(super) fn assign(self, members: &[&Member], pools: &[TopicSet]) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(members, pools),
            Self::Range => range(members, pools),
        }
    }
}

impl ConsumerGroup {
    /// The assignor that most members ask for.
    pub(in crate::coordinator::group) fn assignor(&self) -> Assignor {
        let votes = |assignor: Assignor| {
            let asked = self
                .members
                .values()
                .map(|it| it.metadata.assignor.as_deref());
            asked.filter(|it| *it == Some(assignor.name())).count()
        };
        match votes(Assignor::Range) > votes(Assignor::Uniform) {
            true => Assignor::Range,
            false => Assignor::Uniform,
        }
    }
}

fn range(members: &[&Member], pools: &[TopicSet]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for pool in pools {
        // By instance id, so that static members keep their ranges when their member ids change.
        let mut order = pool.members.clone();
        order.sort_by_key(|&position| {
            let instance = &members[position].metadata.instance_id;
            (instance.is_none(), instance)
        });
        let member_count = order.len() as i32;
        for &(topic, count) in &pool.topics {
            let start = |rank: i32| rank * (count / member_count) + rank.min(count % member_count);
            for (rank, &position) in (0..count).zip(&order) {
                targets[position].extend((start(rank)..start(rank + 1)).map(|it| (topic, it)));
            }
        }
    }
    targets
}

/// Each member's partitions from one pool, in the order of `TopicSet::members`.
type PoolAssignment = Vec<Vec<PartitionId>>;

fn uniform(members: &[&Member], pools: &[TopicSet]) -> Vec<Partitions> {
    let mut previous = FxHashMap::default();
    for (position, member) in members.iter().enumerate() {
        previous.extend(member.target.iter().map(|it| (*it, position)));
    }
    let mut pools: Vec<_> = pools.iter().collect();
    pools.sort_by_key(|pool| pool.members.len());
    let mut loads = vec![0; members.len()];
    let kept: Vec<_> = (pools.iter())
        .map(|pool| keep_previous(pool, &previous, &mut loads))
        .collect();
    let mut assignments: Vec<_> = (pools.iter().zip(kept))
        .map(|(pool, (assignment, unowned))| {
            (*pool, assign_unowned(pool, assignment, unowned, &mut loads))
        })
        .collect();
    for _ in 0..BALANCING_PASSES_MAX {
        let passes = assignments.iter_mut();
        if passes.fold(0, |moves, (pool, assignment)| {
            moves + balance(pool, assignment, &mut loads)
        }) == 0
        {
            break;
        }
    }
    let mut targets = vec![Partitions::new(); members.len()];
    for (pool, assignment) in assignments {
        for (&position, owned) in pool.members.iter().zip(assignment) {
            targets[position].extend(owned);
        }
    }
    targets
}

/// Leaves partitions with previous owners that still subscribe. Also returns the unowned ones.
fn keep_previous(
    pool: &TopicSet,
    previous: &FxHashMap<PartitionId, usize>,
    loads: &mut [usize],
) -> (PoolAssignment, Vec<PartitionId>) {
    let (mut assignment, mut unowned) = (vec![Vec::new(); pool.members.len()], Vec::new());
    for &(topic, count) in &pool.topics {
        for partition in (0..count).map(|index| (topic, index)) {
            let owner = previous.get(&partition);
            match owner.and_then(|owner| pool.members.binary_search(owner).ok()) {
                Some(slot) => {
                    assignment[slot].push(partition);
                    loads[pool.members[slot]] += 1;
                }
                None => unowned.push(partition),
            }
        }
    }
    // `balance` takes partitions from the end of a list, and should take from every topic.
    for owned in &mut assignment {
        owned.sort_by_key(|&(_, index)| index);
    }
    (assignment, unowned)
}

/// Each member's load and its slot in `TopicSet::members`, least loaded first.
fn members_by_load(pool: &TopicSet, loads: &[usize]) -> BTreeSet<(usize, usize)> {
    pool.members.iter().map(|&it| loads[it]).zip(0..).collect()
}

fn assign_unowned(
    pool: &TopicSet,
    mut assignment: PoolAssignment,
    unowned: Vec<PartitionId>,
    loads: &mut [usize],
) -> PoolAssignment {
    let mut by_load = members_by_load(pool, loads);
    for partition in unowned {
        let (load, slot) = by_load.pop_first().expect("a pool has members");
        assignment[slot].push(partition);
        loads[pool.members[slot]] += 1;
        by_load.insert((load + 1, slot));
    }
    assignment
}

/// Moves partitions from the most loaded members to the least. Returns how many.
fn balance(pool: &TopicSet, assignment: &mut PoolAssignment, loads: &mut [usize]) -> usize {
    let mut by_load = members_by_load(pool, loads);
    let mut moves = 0;
    while let (Some(&(least, to)), Some(&(most, from))) = (by_load.first(), by_load.last())
        && most > least + 1
    {
        by_load.pop_last();
        let Some(partition) = assignment[from].pop() else {
            continue;
        };
        by_load.pop_first();
        assignment[to].push(partition);
        loads[pool.members[from]] -= 1;
        loads[pool.members[to]] += 1;
        by_load.extend([(most - 1, from), (least + 1, to)]);
        moves += 1;
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Uuid;

    fn pool(topics: &[(u8, i32)], members: impl IntoIterator<Item = usize>) -> TopicSet {
        TopicSet {
            topics: topics.iter().map(|&(id, n)| (Uuid([id; 16]), n)).collect(),
            members: members.into_iter().collect(),
        }
    }

    fn assign(assignor: Assignor, previous: &[Partitions], pools: &[TopicSet]) -> Vec<Partitions> {
        let member = |target: &Partitions| Member {
            target: target.clone(),
            ..Member::default()
        };
        let members: Vec<_> = previous.iter().map(member).collect();
        let targets = assignor.assign(&members.iter().collect::<Vec<_>>(), pools);
        let mut given = 0;
        for pool in pools {
            for &(topic, count) in &pool.topics {
                for index in 0..count {
                    let has_it = |it: &&usize| targets[**it].contains(&(topic, index));
                    assert_eq!(pool.members.iter().filter(has_it).count(), 1);
                    given += 1;
                }
            }
        }
        assert_eq!(targets.iter().map(Partitions::len).sum::<usize>(), given);
        targets
    }

    #[test]
    fn uniform_is_even_and_moves_only_what_a_newcomer_takes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let topics: Vec<_> = (0..rng.u8(1..5)).map(|id| (id, rng.i32(1..30))).collect();
            let mut targets = Vec::new();
            for count in 1..12 {
                targets.push(Partitions::new());
                let next = assign(Assignor::Uniform, &targets, &[pool(&topics, 0..count)]);
                let sizes = || next.iter().map(Partitions::len);
                assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
                assert!((0..count - 1).all(|old| next[old].is_subset(&targets[old])));
                targets = next;
            }
        }
    }

    #[test]
    fn uniform_leaves_no_move_that_would_even_out_mixed_subscriptions() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut targets = vec![Partitions::new(); 6];
        for _ in 0..500 {
            let mut random_pool = |id| {
                let (count, first) = (rng.i32(1..20), rng.usize(..6));
                pool(
                    &[(id, count)],
                    (first..6).filter(|&it| it == first || rng.bool()),
                )
            };
            let pools: Vec<_> = (0..4).map(&mut random_pool).collect();
            targets = assign(Assignor::Uniform, &targets, &pools);
            for pool in &pools {
                let least = pool
                    .members
                    .iter()
                    .map(|&it| targets[it].len())
                    .min()
                    .unwrap();
                let holds_some =
                    |target: &&Partitions| target.iter().any(|it| it.0 == pool.topics[0].0);
                assert!(
                    targets
                        .iter()
                        .filter(holds_some)
                        .all(|it| it.len() <= least + 1)
                );
            }
        }
    }

    #[test]
    fn range_splits_equal_topics_alike() {
        let none = vec![Partitions::new(); 3];
        let targets = assign(
            Assignor::Range,
            &none,
            &[pool(&[(1, 4), (2, 4), (3, 1)], 0..3)],
        );
        let numbers = |target: &Partitions| target.iter().map(|it| it.1).collect::<Vec<_>>();
        let numbers: Vec<_> = targets.iter().map(numbers).collect();
        assert_eq!(numbers, [vec![0, 1, 0, 1, 0], vec![2, 2], vec![3, 3]]);
    }
}
