//! Who leads a partition and who is in sync, given which nodes are up. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::cluster::{Broker, BrokerState};
use crate::partition::{Extent, Leadership, NO_LEADER};

pub(super) struct Ballot<'a> {
    pub(super) brokers: &'a BTreeMap<i32, Broker>,
    /// `None` is a majority.
    pub(super) in_sync_min: Option<usize>,
    pub(super) allows_unclean: bool,
    /// What a node has reported since the partition lost its leader.
    pub(super) extent_on: &'a dyn Fn(i32) -> Option<Extent>,
}

fn remove(nodes: &mut Vec<i32>, node: i32) -> bool {
    let before = nodes.len();
    nodes.retain(|other| *other != node);
    nodes.len() < before
}

/// Takes `node` out of sync. It has all that is committed, and the next [`Ballot::settle`] knows
/// whether that stays so.
pub(super) fn retire(leadership: &mut Leadership, node: i32) {
    if remove(&mut leadership.in_sync, node) {
        leadership.eligible.push(node);
    }
}

pub(super) fn admit(leadership: &mut Leadership, node: i32) {
    forget(leadership, node);
    leadership.in_sync.push(node);
}

/// For a replica that may have lost some of what it had.
pub(super) fn distrust(leadership: &mut Leadership, node: i32) {
    if remove(&mut leadership.in_sync, node) | remove(&mut leadership.eligible, node) {
        leadership.last_known.push(node);
    }
}

/// For a replica that has lost everything, or is no more.
pub(super) fn forget(leadership: &mut Leadership, node: i32) {
    remove(&mut leadership.in_sync, node);
    remove(&mut leadership.eligible, node);
    remove(&mut leadership.last_known, node);
    remove(&mut leadership.offline, node);
}

pub(super) fn set_replicas(leadership: &mut Leadership, replicas: Vec<i32>) {
    for node in std::mem::replace(&mut leadership.replicas, replicas) {
        if !leadership.replicas.contains(&node) {
            forget(leadership, node);
        }
    }
}

pub(super) fn elect(leadership: &mut Leadership, node: i32) {
    leadership.leader = node;
    leadership.leader_epoch += 1;
}

impl Ballot<'_> {
    fn state(&self, leadership: &Leadership, node: i32) -> BrokerState {
        let broker = (self.brokers.get(&node)).filter(|_| !leadership.offline.contains(&node));
        broker.map_or(BrokerState::Fenced, |broker| broker.state)
    }

    fn active<'a>(&'a self, leadership: &'a Leadership) -> impl Iterator<Item = i32> + 'a {
        let replicas = leadership.replicas.iter().copied();
        replicas.filter(|node| self.state(leadership, *node) == BrokerState::Active)
    }

    /// As in Kafka, no more are asked for than there are replicas.
    fn minimum_of(&self, replicas: &[i32]) -> usize {
        (self.in_sync_min.unwrap_or(replicas.len() / 2 + 1)).min(replicas.len())
    }

    /// Makes a leadership obey every rule. True if that took an unclean election.
    pub(super) fn settle(&self, leadership: &mut Leadership) -> bool {
        for node in leadership.in_sync.clone() {
            if self.state(leadership, node) == BrokerState::Fenced {
                retire(leadership, node);
            }
        }
        self.finish_move(leadership);
        let serving = (leadership.moving.as_ref()).map_or(&leadership.replicas, |it| &it.from);
        leadership.in_sync_min = self.minimum_of(serving) as u16;

        if !leadership.in_sync.contains(&leadership.leader) {
            leadership.leader = NO_LEADER;
        }
        let mut was_unclean = false;
        if self.state(leadership, leadership.leader) != BrokerState::Active {
            let fit = (self.active(leadership)).find(|node| leadership.in_sync.contains(node));
            match (fit, leadership.in_sync.first()) {
                (Some(node), _) => elect(leadership, node),
                // A node that is leaving leads for as long as no other can.
                _ if leadership.leader != NO_LEADER => {}
                (None, Some(&leaving)) => elect(leadership, leaving),
                (None, None) => was_unclean = self.elect_from_outside(leadership),
            }
        }
        self.release_leaving(leadership);

        if leadership.leader != NO_LEADER {
            // They are about to be copied anew.
            (leadership.last_known).retain(|node| !leadership.offline.contains(node));
        }
        if leadership.has_enough_in_sync() {
            // The high watermark moves on without them.
            leadership.eligible.clear();
            leadership.last_known.clear();
        }
        was_unclean
    }

    fn finish_move(&self, leadership: &mut Leadership) {
        let Some(moving) = &leadership.moving else {
            return;
        };
        let is_in_sync = |node: &&i32| leadership.in_sync.contains(node);
        let mut added = moving.to.iter().filter(|node| !moving.from.contains(node));
        let removes_none = moving.from.iter().all(|node| moving.to.contains(node));
        let enough_stay =
            moving.to.iter().filter(is_in_sync).count() >= self.minimum_of(&moving.to);
        if added.all(|node| is_in_sync(&node)) && (removes_none || enough_stay) {
            let target = moving.to.clone();
            leadership.moving = None;
            set_replicas(leadership, target);
        }
    }

    /// A leaving follower stays while writes need it and another replica is on its way back.
    fn release_leaving(&self, leadership: &mut Leadership) {
        for node in leadership.in_sync.clone() {
            let is_needed = leadership.in_sync.len() <= leadership.in_sync_min.into()
                && (self.active(leadership)).any(|other| !leadership.in_sync.contains(&other));
            if self.state(leadership, node) == BrokerState::Leaving
                && node != leadership.leader
                && !is_needed
            {
                retire(leadership, node);
            }
        }
    }

    /// With no replica in sync. True if the one elected may lack committed records.
    fn elect_from_outside(&self, leadership: &mut Leadership) -> bool {
        let is_sole = leadership.replicas.len() == 1;
        let eligible =
            (self.active(leadership)).find(|it| is_sole || leadership.eligible.contains(it));
        if let Some(node) = eligible {
            admit(leadership, node);
            elect(leadership, node);
            return false;
        }
        let is_back = |node: &i32| self.state(leadership, *node) == BrokerState::Active;
        let is_best_possible = leadership.eligible.is_empty()
            && !leadership.last_known.is_empty()
            && leadership.last_known.iter().all(is_back);
        let logs: Option<Vec<_>> = (self.active(leadership))
            .map(|node| Some(((self.extent_on)(node)?, node)))
            .collect();
        let logs = logs.unwrap_or_default();
        // A log that retention has emptied has no epoch, but all before its start was committed.
        let committed = logs.iter().map(|(log, _)| log.start).max();
        let logs = logs
            .into_iter()
            .filter(|(log, _)| Some(log.end) >= committed);
        let longest = logs.min_by_key(|(log, _)| Reverse((log.last_epoch, log.end)));
        let Some((_, node)) = longest.filter(|_| is_best_possible || self.allows_unclean) else {
            return false;
        };
        leadership.eligible.clear();
        // Until others have caught up, they are the best that is left if this one's disk is lost.
        leadership.last_known.retain(|_| is_best_possible);
        admit(leadership, node);
        elect(leadership, node);
        !is_best_possible
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use BrokerState::{Active, Fenced, Leaving};

    /// Node 2 has the highest epoch, and node 3 the most records.
    fn settle(it: &mut Leadership, states: [BrokerState; 3], unclean: bool) -> (i32, Vec<i32>) {
        let logs = [(Some(1), 0, 10), (Some(2), 0, 5), (Some(1), 0, 20)];
        settle_with(it, states, unclean, logs)
    }

    /// For nodes 1 to 3. A log is its last epoch, its start and its end.
    fn settle_with(
        leadership: &mut Leadership,
        states: [BrokerState; 3],
        unclean: bool,
        logs: [(Option<i32>, i64, i64); 3],
    ) -> (i32, Vec<i32>) {
        let broker = |(id, state)| {
            let broker = Broker {
                id,
                state,
                ..Broker::default()
            };
            (id, broker)
        };
        let extent_on = |node| {
            let (last_epoch, start, end) = logs[node as usize - 1];
            Some(Extent {
                last_epoch,
                start,
                end,
                durable: end,
                high_watermark: 0,
                compacted: 0,
                compacted_everywhere: 0,
            })
        };
        let ballot = Ballot {
            brokers: &(1..).zip(states).map(broker).collect(),
            in_sync_min: None,
            allows_unclean: unclean,
            extent_on: &extent_on,
        };
        ballot.settle(leadership);
        (leadership.leader, leadership.in_sync.clone())
    }

    fn all_in_sync() -> Leadership {
        Leadership::new(vec![1, 2, 3], vec![1, 2, 3])
    }

    #[test]
    fn only_a_replica_with_every_committed_record_is_elected() {
        let it = &mut all_in_sync();
        assert_eq!(settle(it, [Fenced, Active, Active], false), (2, vec![2, 3]));
        assert_eq!(settle(it, [Fenced, Active, Fenced], false), (2, vec![2]));
        assert_eq!(
            settle(it, [Active, Fenced, Fenced], false),
            (NO_LEADER, vec![])
        );
        assert_eq!(
            settle(&mut it.clone(), [Active, Fenced, Fenced], true),
            (1, vec![1])
        );
        assert_eq!(settle(it, [Active, Fenced, Active], false), (3, vec![3]));
        assert_eq!((it.leader_epoch, &it.eligible), (2, &vec![2]));
    }

    #[test]
    fn when_all_lost_power_the_last_in_sync_are_awaited_and_the_highest_epoch_wins() {
        let it = &mut all_in_sync();
        (1..=3).for_each(|node| distrust(it, node));
        assert_eq!(
            settle(it, [Active, Fenced, Active], false),
            (NO_LEADER, vec![])
        );
        let emptied = [(Some(0), 0, 10), (Some(0), 0, 10), (None, 90, 90)];
        assert_eq!(
            settle_with(&mut it.clone(), [Active; 3], false, emptied).0,
            3
        );
        assert_eq!(settle(it, [Active; 3], false), (2, vec![2]));
        forget(it, 2);
        assert_eq!(settle(it, [Active, Fenced, Active], false), (3, vec![3]));
    }

    #[test]
    fn a_leaving_node_waits_for_a_returning_one() {
        let it = &mut Leadership::new(vec![1, 2, 3], vec![1, 2]);
        assert_eq!(
            settle(it, [Leaving, Active, Active], false),
            (2, vec![1, 2])
        );
        assert_eq!(
            settle(&mut it.clone(), [Leaving, Active, Fenced], false),
            (2, vec![2])
        );
        admit(it, 3);
        assert_eq!(
            settle(it, [Leaving, Active, Active], false),
            (2, vec![2, 3])
        );
    }
}
