//! Who leads a partition and who is in sync, given which nodes are up. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::metadata::{Broker, BrokerState};
use crate::replica::{Extent, Leadership, NO_LEADER};
#[cfg(test)]
use crate::simulation::{Bug, is_planted};

/// A replica that is away may have written in epochs that the metadata lost along with a disk.
/// The count is random, since its own election may have skipped some too.
const EPOCHS_SKIPPED_MIN: i32 = 100;
const EPOCHS_SKIPPED_SPREAD: u64 = 1 << 14;
/// No epochs are skipped above this, so that they never run out.
const EPOCH_SKIPPING_MAX: i32 = 1 << 30;

pub(in crate::controller) struct Ballot<'a> {
    pub(in crate::controller) brokers: &'a BTreeMap<i32, Broker>,
    /// `None` is a majority.
    pub(in crate::controller) in_sync_min: Option<usize>,
    pub(in crate::controller) allows_unclean: bool,
    /// Whether the metadata version has room for a partition's tagged fields.
    pub(in crate::controller) has_tags: bool,
    /// What a node has reported since the partition lost its leader.
    pub(in crate::controller) extent_on: &'a dyn Fn(i32) -> Option<Extent>,
}

fn remove(nodes: &mut Vec<i32>, node: i32) -> bool {
    let before = nodes.len();
    nodes.retain(|other| *other != node);
    nodes.len() < before
}

/// Takes `node` out of sync. It has all that is committed, and the next [`Ballot::settle`] knows
/// whether that stays so.
pub(in crate::controller) fn retire(leadership: &mut Leadership, node: i32) {
    if remove(&mut leadership.in_sync, node) {
        leadership.eligible.push(node);
    }
}

pub(in crate::controller) fn admit(leadership: &mut Leadership, node: i32) {
    forget(leadership, node);
    leadership.in_sync.push(node);
}

/// For a replica whose process ended without a clean stop.
pub(in crate::controller) fn doubt(leadership: &mut Leadership, node: i32) {
    if remove(&mut leadership.in_sync, node) | remove(&mut leadership.eligible, node) {
        leadership.restarted.push(node);
    }
}

/// For a replica that may have lost some of what it had.
pub(in crate::controller) fn distrust(leadership: &mut Leadership, node: i32) {
    doubt(leadership, node);
    if remove(&mut leadership.restarted, node) {
        leadership.last_known.push(node);
    }
}

/// For a replica that has lost everything, or is no more.
pub(in crate::controller) fn forget(leadership: &mut Leadership, node: i32) {
    distrust(leadership, node);
    remove(&mut leadership.last_known, node);
    remove(&mut leadership.offline, node);
    leadership.replaced.remove(&node);
}

/// For a node that is back with another directory than the one of broker epoch `gone`. That which
/// it has now was last used in `present`, and may be one that went missing before.
pub(in crate::controller) fn replace(
    leadership: &mut Leadership,
    node: i32,
    gone: u64,
    present: Option<u64>,
) {
    let missing = leadership.replaced.get(&node).copied();
    let missing = missing.or(leadership.is_complete(node).then_some(gone));
    forget(leadership, node);
    match missing {
        Some(_) if missing == present => leadership.restarted.push(node),
        Some(epoch) => drop(leadership.replaced.insert(node, epoch)),
        None => {}
    }
}

/// For a replica that has committed records which the leader lacks. All logs are compared anew.
pub(in crate::controller) fn contest(leadership: &mut Leadership, node: i32) {
    for other in leadership.replicas.clone() {
        distrust(leadership, other);
    }
    forget(leadership, node);
    leadership.restarted.push(node);
}

pub(in crate::controller) fn set_replicas(leadership: &mut Leadership, replicas: Vec<i32>) {
    for node in std::mem::replace(&mut leadership.replicas, replicas) {
        if !leadership.replicas.contains(&node) {
            forget(leadership, node);
        }
    }
}

pub(in crate::controller) fn elect(leadership: &mut Leadership, node: i32) {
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

    fn is_full(&self, node: i32) -> bool {
        #[cfg(test)]
        if is_planted(Bug::LeadWhenFull) {
            return false;
        }
        self.brokers.get(&node).is_some_and(|broker| broker.is_full)
    }

    /// The active replicas in sync, those with room on their disks first.
    fn fit(&self, leadership: &Leadership) -> Vec<i32> {
        let fit = (self.active(leadership)).filter(|node| leadership.in_sync.contains(node));
        let mut fit = Vec::from_iter(fit);
        fit.sort_by_key(|node| self.is_full(*node));
        fit
    }

    /// As in Kafka, no more are asked for than there are replicas.
    fn minimum_of(&self, replicas: &[i32]) -> usize {
        (self.in_sync_min.unwrap_or(replicas.len() / 2 + 1)).min(replicas.len())
    }

    /// Makes a leadership obey every rule. True if that took an unclean election.
    pub(in crate::controller) fn settle(&self, leadership: &mut Leadership) -> bool {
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
            match (self.fit(leadership).first(), leadership.in_sync.first()) {
                (Some(&node), _) => elect(leadership, node),
                // A node that is leaving leads for as long as no other can.
                _ if leadership.leader != NO_LEADER => {}
                (None, Some(&leaving)) => elect(leadership, leaving),
                (None, None) => was_unclean = self.elect_from_outside(leadership),
            }
        } else if self.is_full(leadership.leader) {
            let fit = self.fit(leadership);
            // A full follower drops out of sync, so the others must be enough.
            let last_needed = fit.get(usize::from(leadership.in_sync_min).saturating_sub(1));
            if last_needed.is_some_and(|node| !self.is_full(*node)) {
                elect(leadership, fit[0]);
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
            leadership.restarted.clear();
            leadership.last_known.clear();
            leadership.replaced.clear();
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

    fn is_back(&self, leadership: &Leadership, node: i32) -> bool {
        self.state(leadership, node) == BrokerState::Active
    }

    /// Whether the restarted replicas that are back have every committed record between them,
    /// even if one disk has lost some. That takes the word of two disks, or of all that could know.
    fn has_enough_candidates(&self, leadership: &Leadership) -> bool {
        let (restarted, last_known) = (&leadership.restarted, &leadership.last_known);
        let is_back = |node: &&i32| self.is_back(leadership, **node);
        let is_damaged = |node: &&i32| leadership.offline.contains(node);
        let sound = restarted.iter().filter(is_back).count();
        let lossy = last_known.iter().filter(|it| is_back(it) || is_damaged(it));
        let (heard, all) = (sound + lossy.count(), restarted.len() + last_known.len());
        let is_everyone = heard == all && leadership.eligible.is_empty();
        sound > 0 && (heard + leadership.replaced.len() > 1 || is_everyone)
    }

    /// The one with the highest leader epoch and then the longest log, once all have told theirs.
    fn most_complete(&self, nodes: &[i32]) -> Option<i32> {
        if let [only] = nodes {
            return Some(*only);
        }
        let logs = nodes
            .iter()
            .map(|node| Some(((self.extent_on)(*node)?, *node)));
        let logs: Vec<_> = logs.collect::<Option<_>>()?;
        // A log that retention has emptied has no epoch, but all before its start was committed.
        let committed = logs.iter().map(|(log, _)| log.start).max();
        let logs = logs.iter().filter(|(log, _)| Some(log.end) >= committed);
        let longest = logs.min_by_key(|(log, _)| Reverse((log.last_epoch, log.end)));
        longest.map(|(_, node)| *node)
    }

    /// With no replica in sync. True if the one elected may lack committed records.
    fn elect_from_outside(&self, leadership: &mut Leadership) -> bool {
        let active = Vec::from_iter(self.active(leadership));
        let (restarted, last_known) = (&leadership.restarted, &leadership.last_known);
        let eligible = active.iter().find(|it| leadership.eligible.contains(it));
        #[cfg(test)]
        let eligible = eligible.or(active
            .first()
            .filter(|_| is_planted(Bug::LeadWithoutData) && leadership.replicas.len() == 1));
        let is_clean = eligible.is_some() || self.has_enough_candidates(leadership);
        let is_best_possible = (leadership.eligible.is_empty() && restarted.is_empty())
            && !last_known.is_empty()
            && last_known.iter().all(|node| active.contains(node));
        let winner = match eligible {
            Some(node) => Some(*node),
            // Another replica's higher epoch may be that of records which were never committed.
            None if is_clean => {
                let is_candidate = |it: &&i32| restarted.contains(it) || last_known.contains(it);
                self.most_complete(&Vec::from_iter(active.iter().filter(is_candidate).copied()))
            }
            None if is_best_possible || self.allows_unclean => self.most_complete(&active),
            None => None,
        };
        let Some(node) = winner else {
            return false;
        };
        if !is_clean {
            leadership.eligible.clear();
            leadership.restarted.clear();
            leadership.replaced.clear();
            // Until others have caught up, they are the best that is left if this one's disk is lost.
            leadership.last_known.retain(|_| is_best_possible);
        }
        if active.len() < leadership.replicas.len() && leadership.leader_epoch < EPOCH_SKIPPING_MAX
        {
            let random = self.brokers[&node].process % EPOCHS_SKIPPED_SPREAD;
            leadership.leader_epoch += EPOCHS_SKIPPED_MIN + random as i32;
        }
        admit(leadership, node);
        elect(leadership, node);
        if !is_clean && self.has_tags {
            leadership.unclean_epoch = leadership.leader_epoch;
        }
        !is_clean && !is_best_possible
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
            has_tags: true,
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
        assert_eq!(
            (it.leader_epoch, &it.eligible),
            (2 + EPOCHS_SKIPPED_MIN, &vec![2])
        );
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
    fn after_a_crash_no_single_disk_decides() {
        let it = &mut all_in_sync();
        (1..=3).for_each(|node| doubt(it, node));
        assert_eq!(settle(it, [Active, Fenced, Fenced], false).0, NO_LEADER);
        let unclean = &mut it.clone();
        assert_eq!(settle(unclean, [Active, Fenced, Fenced], true).0, 1);
        assert_eq!(unclean.unclean_epoch, unclean.leader_epoch);
        assert_eq!(settle(&mut it.clone(), [Active; 3], false).0, 2);
        assert_eq!(settle(it, [Active, Fenced, Active], false), (3, vec![3]));
        assert_eq!((it.unclean_epoch, &it.restarted), (0, &vec![1, 2]));
    }

    #[test]
    fn a_replica_that_was_out_of_sync_is_no_candidate_whatever_its_epoch() {
        let it = &mut Leadership::new(vec![1, 2, 3], vec![1, 3]);
        [1, 3].into_iter().for_each(|node| doubt(it, node));
        assert_eq!(settle(it, [Active, Active, Fenced], false).0, NO_LEADER);
        assert_eq!(settle(it, [Active; 3], false).0, 3);
    }

    #[test]
    fn a_sole_replica_leads_again_only_with_its_own_directory() {
        let it = &mut Leadership::new(vec![1], vec![1]);
        for (gone, present, leader) in [
            (5, None, NO_LEADER),
            (8, Some(4), NO_LEADER),
            (9, Some(5), 1),
        ] {
            replace(it, 1, gone, present);
            assert_eq!(settle(it, [Active; 3], false).0, leader);
        }
        assert_eq!(it.unclean_epoch, 0);
        replace(it, 1, 12, None);
        assert_eq!((settle(it, [Active; 3], true).0, it.unclean_epoch), (1, 2));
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
