//! Which partitions should move. No I/O.

use std::cmp::Reverse;

use crate::log::LogId;
use crate::shard::ShardId;
use crate::shard::balance::Load;

pub(super) const MOVES_MAX: usize = 8;
/// In percent of the heavier shard's work.
const GAP_TOLERATED: u64 = 12;

impl Load {
    /// The partition that best halves the gap to a shard with `lighter`, if one narrows it clearly.
    fn best_to_give(&self, lighter: u64) -> Option<usize> {
        let gap = self.total - lighter;
        let helps = |work: u64| (gap / 50..=gap / 5 * 4).contains(&work);
        (0..self.movable.len())
            .filter(|at| gap > self.total / 100 * GAP_TOLERATED && helps(self.movable[*at].0))
            .min_by_key(|at| self.movable[*at].0.abs_diff(gap / 2))
    }
}

/// A shard with less than `floor` gives nothing away, and the `stuck` partitions stay.
pub(super) fn plan(mut loads: Vec<Load>, floor: u64, stuck: &[LogId]) -> Vec<(LogId, ShardId)> {
    for load in &mut loads {
        load.movable.retain(|(_, id)| !stuck.contains(id));
    }
    let next = || {
        let mut shards = Vec::from_iter(0..loads.len());
        shards.sort_by_key(|at| Reverse(loads[*at].total));
        let to = shards.pop()?;
        let (from, at) = (shards.into_iter())
            .take_while(|from| loads[*from].total >= floor)
            .find_map(|from| Some((from, loads[from].best_to_give(loads[to].total)?)))?;
        let (work, id) = loads[from].movable.swap_remove(at);
        loads[from].total -= work;
        loads[to].total += work;
        Some((id, ShardId(to as u16)))
    };
    std::iter::from_fn(next).take(MOVES_MAX).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Uuid;

    /// Follows the plans until there is none, and returns each shard's work and the count of moves.
    fn settle(works: &[u64], mut places: Vec<usize>, shards: usize) -> (Vec<u64>, usize) {
        for moved in 0..100 {
            let mut loads = vec![Load::default(); shards];
            for (partition, (work, at)) in (0..).zip(works.iter().zip(&places)) {
                let topic = Uuid::ZERO;
                loads[*at].total += work;
                loads[*at].movable.push((*work, LogId { topic, partition }));
            }
            let moves = plan(loads.clone(), 1000, &[]);
            if moves.is_empty() {
                return (loads.iter().map(|it| it.total).collect(), moved);
            }
            for (id, to) in moves {
                places[id.partition as usize] = to.index();
            }
        }
        panic!("partitions move for ever");
    }

    #[test]
    fn a_zipf_load_ends_within_a_fifth_from_any_start() {
        let mut rng = fastrand::Rng::with_seed(1);
        let works = Vec::from_iter((1..=200).map(|rank| 1_000_000 / rank));
        for shards in [2, 3, 4, 5].repeat(50) {
            let places = works.iter().map(|_| rng.usize(0..shards)).collect();
            let (totals, _) = settle(&works, places, shards);
            let (least, most) = (totals.iter().min().unwrap(), totals.iter().max().unwrap());
            assert!(least * 10 >= most * 8, "{totals:?}");
        }
    }

    #[test]
    fn another_moves_in_place_of_one_that_is_stuck() {
        let topic = Uuid::ZERO;
        let [hot, warm] = [0, 1].map(|partition| LogId { topic, partition });
        let busy = Load {
            total: 10_000,
            movable: vec![(5000, hot), (3000, warm)],
        };
        let moves = |stuck| plan(vec![busy.clone(), Load::default()], 1000, stuck);
        assert_eq!(moves(&[]), [(hot, ShardId(1))]);
        assert_eq!(moves(std::slice::from_ref(&hot)), [(warm, ShardId(1))]);
    }

    #[test]
    fn nothing_moves_without_a_gain() {
        let unmoved = |works: &[u64], places: &[usize]| settle(works, places.into(), 2).1 == 0;
        assert!(unmoved(&[9000], &[0]));
        assert!(unmoved(&[3000, 3000, 3100], &[0, 0, 1]));
        assert!(unmoved(&[400, 400], &[0, 0]));
        assert!(!unmoved(&[4000, 4000], &[0, 0]));
    }
}
