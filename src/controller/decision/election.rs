//! Leader election and the ISR, given which brokers are up. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::metadata::{Broker, BrokerState};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::{LogOffsets, PartitionRegistration};
use crate::wire::{BrokerId, LeaderEpoch};

/// An absent replica may have written in leader epochs that the metadata lost along with a disk.
/// The count is random, since that replica's election may have skipped epochs too.
const EPOCHS_SKIPPED_MIN: i32 = 100;
const EPOCHS_SKIPPED_SPREAD: u64 = 1 << 14;
/// No epochs are skipped above this, so that they never run out.
const EPOCH_SKIPPING_MAX: LeaderEpoch = LeaderEpoch(1 << 30);

pub(super) struct Election<'a> {
    pub(super) brokers: &'a BTreeMap<BrokerId, Broker>,
    /// `None` means a majority of the replicas.
    pub(super) min_isr: Option<usize>,
    pub(super) allows_unclean: bool,
    /// Whether the metadata version has room for a partition's tagged fields.
    pub(super) has_tagged_fields: bool,
    /// The offsets that a replica has reported since the partition lost its leader.
    pub(super) log_offsets_on: &'a dyn Fn(BrokerId) -> Option<LogOffsets>,
}

fn remove(nodes: &mut Vec<BrokerId>, node: BrokerId) -> bool {
    let before = nodes.len();
    nodes.retain(|other| *other != node);
    nodes.len() < before
}

/// Moves `node` from the ISR to the ELR. It has every committed record, and the next
/// [`Election::reconcile`] decides whether it stays eligible.
pub(super) fn shrink_isr(registration: &mut PartitionRegistration, node: BrokerId) {
    if remove(&mut registration.isr, node) {
        registration.elr.push(node);
    }
}

pub(super) fn expand_isr(registration: &mut PartitionRegistration, node: BrokerId) {
    clear_replica_state(registration, node);
    registration.isr.push(node);
}

/// For a replica whose process ended without a clean stop.
pub(super) fn mark_restarted(registration: &mut PartitionRegistration, node: BrokerId) {
    if remove(&mut registration.isr, node) | remove(&mut registration.elr, node) {
        registration.restarted.push(node);
    }
}

/// For a replica that may have lost records.
pub(super) fn move_to_last_known_elr(registration: &mut PartitionRegistration, node: BrokerId) {
    mark_restarted(registration, node);
    if remove(&mut registration.restarted, node) {
        registration.last_known_elr.push(node);
    }
}

/// For a replica that has lost its whole log, or has been removed.
pub(super) fn clear_replica_state(registration: &mut PartitionRegistration, node: BrokerId) {
    move_to_last_known_elr(registration, node);
    remove(&mut registration.last_known_elr, node);
    remove(&mut registration.offline, node);
    registration.replaced.remove(&node);
}

/// For a broker that has registered without the directory of broker epoch `gone`. Its current
/// directory was last used in broker epoch `present`, and may be one that went missing earlier.
pub(super) fn mark_directory_replaced(
    registration: &mut PartitionRegistration,
    node: BrokerId,
    gone: u64,
    present: Option<u64>,
) {
    let missing = registration.replaced.get(&node).copied();
    let missing = missing.or(registration.is_complete(node).then_some(gone));
    clear_replica_state(registration, node);
    match missing {
        Some(_) if missing == present => registration.restarted.push(node),
        Some(epoch) => drop(registration.replaced.insert(node, epoch)),
        None => {}
    }
}

/// For a replica that has committed records which the leader lacks. Forces an election that
/// compares all logs.
pub(super) fn force_log_comparison(registration: &mut PartitionRegistration, node: BrokerId) {
    for other in registration.replicas.clone() {
        move_to_last_known_elr(registration, other);
    }
    clear_replica_state(registration, node);
    registration.restarted.push(node);
}

pub(super) fn set_replicas(registration: &mut PartitionRegistration, replicas: Vec<BrokerId>) {
    for node in std::mem::replace(&mut registration.replicas, replicas) {
        if !registration.replicas.contains(&node) {
            clear_replica_state(registration, node);
        }
    }
}

pub(super) fn elect(registration: &mut PartitionRegistration, node: BrokerId) {
    registration.leader = Some(node);
    registration.leader_epoch = registration.leader_epoch.after(1);
}

impl Election<'_> {
    fn state(&self, registration: &PartitionRegistration, node: BrokerId) -> BrokerState {
        let broker = (self.brokers.get(&node)).filter(|_| !registration.offline.contains(&node));
        broker.map_or(BrokerState::Fenced, |broker| broker.state)
    }

    fn active<'a>(
        &'a self,
        registration: &'a PartitionRegistration,
    ) -> impl Iterator<Item = BrokerId> + 'a {
        let replicas = registration.replicas.iter().copied();
        replicas.filter(|node| self.state(registration, *node) == BrokerState::Active)
    }

    fn is_full(&self, node: BrokerId) -> bool {
        #[cfg(test)]
        if is_planted(Bug::LeadWhenFull) {
            return false;
        }
        self.brokers.get(&node).is_some_and(|broker| broker.is_full)
    }

    /// The active ISR members, those with free disk space first.
    fn isr_candidates(&self, registration: &PartitionRegistration) -> Vec<BrokerId> {
        let candidates = (self.active(registration)).filter(|node| registration.isr.contains(node));
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_key(|node| self.is_full(*node));
        candidates
    }

    /// As in Kafka, the minimum is capped at the number of replicas.
    fn effective_min_isr(&self, replicas: &[BrokerId]) -> usize {
        (self.min_isr.unwrap_or(replicas.len() / 2 + 1)).min(replicas.len())
    }

    /// Brings the leader, ISR and ELR in line with the brokers' states. True if that took an
    /// unclean leader election.
    pub(super) fn reconcile(&self, registration: &mut PartitionRegistration) -> bool {
        for node in registration.isr.clone() {
            if self.state(registration, node) == BrokerState::Fenced {
                shrink_isr(registration, node);
            }
        }
        self.maybe_complete_reassignment(registration);
        let serving =
            (registration.reassignment.as_ref()).map_or(&registration.replicas, |it| &it.from);
        registration.min_isr = self.effective_min_isr(serving) as u16;

        registration
            .leader
            .take_if(|leader| !registration.isr.contains(leader));
        let was_unclean = self.maybe_elect_leader(registration);
        self.shrink_isr_for_controlled_shutdown(registration);

        if registration.leader.is_some() {
            // Offline replicas are about to be reset and copied from the leader.
            (registration.last_known_elr).retain(|node| !registration.offline.contains(node));
        }
        if registration.has_min_isr() {
            // The high watermark can now advance without these replicas, so none stays eligible.
            registration.elr.clear();
            registration.restarted.clear();
            registration.last_known_elr.clear();
            registration.replaced.clear();
        }
        was_unclean
    }

    /// Replaces a leader that is missing, in controlled shutdown or out of disk space. True for an
    /// unclean leader election.
    fn maybe_elect_leader(&self, registration: &mut PartitionRegistration) -> bool {
        let mut was_unclean = false;
        let is_active =
            |leader: &BrokerId| self.state(registration, *leader) == BrokerState::Active;
        let active_leader = registration.leader.filter(is_active);
        if active_leader.is_none() {
            match (
                self.isr_candidates(registration).first(),
                registration.isr.first(),
            ) {
                (Some(&node), _) => elect(registration, node),
                // A broker in controlled shutdown stays the leader until another can take over.
                _ if registration.leader.is_some() => {}
                (None, Some(&leaving)) => elect(registration, leaving),
                (None, None) => was_unclean = self.elect_from_elr_or_unclean(registration),
            }
        } else if active_leader.is_some_and(|leader| self.is_full(leader)) {
            let candidates = self.isr_candidates(registration);
            // A full follower drops out of the ISR, so the others must be enough for the minimum.
            let last_needed = candidates.get(usize::from(registration.min_isr).saturating_sub(1));
            if last_needed.is_some_and(|node| !self.is_full(*node)) {
                elect(registration, candidates[0]);
            }
        }
        was_unclean
    }

    fn maybe_complete_reassignment(&self, registration: &mut PartitionRegistration) {
        let Some(reassignment) = &registration.reassignment else {
            return;
        };
        let is_in_isr = |node: &&BrokerId| registration.isr.contains(node);
        let mut added = reassignment
            .to
            .iter()
            .filter(|node| !reassignment.from.contains(node));
        let removes_none = reassignment
            .from
            .iter()
            .all(|node| reassignment.to.contains(node));
        let enough_stay = reassignment.to.iter().filter(is_in_isr).count()
            >= self.effective_min_isr(&reassignment.to);
        if added.all(|node| is_in_isr(&node)) && (removes_none || enough_stay) {
            let (target, is_planned) = (reassignment.to.clone(), reassignment.is_planned);
            registration.reassignment = None;
            set_replicas(registration, target);
            // A plan spreads leaders too.
            let preferred = registration.replicas[0];
            if is_planned
                && registration.leader != Some(preferred)
                && self.isr_candidates(registration).first() == Some(&preferred)
            {
                elect(registration, preferred);
            }
        }
    }

    /// A follower in controlled shutdown stays in the ISR while the minimum needs it and another
    /// replica is catching up.
    fn shrink_isr_for_controlled_shutdown(&self, registration: &mut PartitionRegistration) {
        for node in registration.isr.clone() {
            let is_needed = registration.isr.len() <= registration.min_isr.into()
                && (self.active(registration)).any(|other| !registration.isr.contains(&other));
            if self.state(registration, node) == BrokerState::Leaving
                && Some(node) != registration.leader
                && !is_needed
            {
                shrink_isr(registration, node);
            }
        }
    }

    fn is_back(&self, registration: &PartitionRegistration, node: BrokerId) -> bool {
        self.state(registration, node) == BrokerState::Active
    }

    /// Whether the restarted replicas that are back have every committed record between them, even
    /// if one disk has lost some. That takes reports from two disks, or from every replica that
    /// could have the records.
    fn has_enough_candidates(&self, registration: &PartitionRegistration) -> bool {
        let (restarted, last_known_elr) = (&registration.restarted, &registration.last_known_elr);
        let is_back = |node: &&BrokerId| self.is_back(registration, **node);
        let is_damaged = |node: &&BrokerId| registration.offline.contains(node);
        let intact = restarted.iter().filter(is_back).count();
        let lossy = last_known_elr
            .iter()
            .filter(|it| is_back(it) || is_damaged(it));
        let (reported, all) = (
            intact + lossy.count(),
            restarted.len() + last_known_elr.len(),
        );
        let is_everyone = reported == all && registration.elr.is_empty();
        intact > 0 && (reported + registration.replaced.len() > 1 || is_everyone)
    }

    /// The replica with the highest leader epoch and then the longest log, once all have reported.
    fn most_complete(&self, nodes: &[BrokerId]) -> Option<BrokerId> {
        if let [only] = nodes {
            return Some(*only);
        }
        let logs = nodes
            .iter()
            .map(|node| Some(((self.log_offsets_on)(*node)?, *node)));
        let logs: Vec<_> = logs.collect::<Option<_>>()?;
        // A log that retention has emptied has no epoch, but all before its start was committed.
        let committed = logs.iter().map(|(log, _)| log.start).max();
        let logs = logs.iter().filter(|(log, _)| Some(log.end) >= committed);
        let longest = logs.min_by_key(|(log, _)| Reverse((log.last_epoch, log.end)));
        longest.map(|(_, node)| *node)
    }

    /// Elects a leader when the ISR is empty. True if the new leader may lack committed records.
    fn elect_from_elr_or_unclean(&self, registration: &mut PartitionRegistration) -> bool {
        let active = Vec::from_iter(self.active(registration));
        let (restarted, last_known_elr) = (&registration.restarted, &registration.last_known_elr);
        let elr = active.iter().find(|it| registration.elr.contains(it));
        #[cfg(test)]
        let elr = elr.or(active
            .first()
            .filter(|_| is_planted(Bug::LeadWithoutData) && registration.replicas.len() == 1));
        let is_clean = elr.is_some() || self.has_enough_candidates(registration);
        let is_best_possible = (registration.elr.is_empty() && restarted.is_empty())
            && !last_known_elr.is_empty()
            && last_known_elr.iter().all(|node| active.contains(node));
        let winner = match elr {
            Some(node) => Some(*node),
            // Only candidates count: another replica's higher epoch may be from uncommitted
            // records.
            None if is_clean => {
                let is_candidate =
                    |it: &&BrokerId| restarted.contains(it) || last_known_elr.contains(it);
                self.most_complete(&Vec::from_iter(active.iter().filter(is_candidate).copied()))
            }
            None if is_best_possible || self.allows_unclean => self.most_complete(&active),
            None => None,
        };
        let Some(node) = winner else {
            return false;
        };
        if !is_clean {
            registration.elr.clear();
            registration.restarted.clear();
            registration.replaced.clear();
            // Until others catch up, the last known ELR is the best fallback if the new leader's
            // disk is lost.
            registration.last_known_elr.retain(|_| is_best_possible);
        }
        if active.len() < registration.replicas.len()
            && registration.leader_epoch < EPOCH_SKIPPING_MAX
        {
            let random = self.brokers[&node].incarnation_id % EPOCHS_SKIPPED_SPREAD;
            let skipped = EPOCHS_SKIPPED_MIN + random as i32;
            registration.leader_epoch = registration.leader_epoch.after(skipped);
        }
        expand_isr(registration, node);
        elect(registration, node);
        if !is_clean && self.has_tagged_fields {
            registration.unclean_epoch = registration.leader_epoch;
        }
        !is_clean && !is_best_possible
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Offset;
    use BrokerState::{Active, Fenced, Leaving};

    const NO_LEADER: i32 = -1;

    fn ids(ids: &[i32]) -> Vec<BrokerId> {
        BrokerId::list_from_wire(ids)
    }

    /// Node 2 has the highest epoch, and node 3 the most records.
    fn reconcile(
        it: &mut PartitionRegistration,
        states: [BrokerState; 3],
        unclean: bool,
    ) -> (i32, Vec<i32>) {
        let logs = [(Some(1), 0, 10), (Some(2), 0, 5), (Some(1), 0, 20)];
        reconcile_with(it, states, unclean, logs)
    }

    /// For nodes 1 to 3. A log is its last epoch, its start and its end.
    fn reconcile_with(
        registration: &mut PartitionRegistration,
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
        let log_offsets_on = |node: BrokerId| {
            let (last_epoch, start, end) = logs[node.0 as usize - 1];
            Some(LogOffsets {
                last_epoch: last_epoch.map(LeaderEpoch),
                start: Offset(start),
                end: Offset(end),
                durable: Offset(end),
                high_watermark: Offset::ZERO,
                compacted: Offset::ZERO,
                compacted_everywhere: Offset::ZERO,
            })
        };
        let election = Election {
            brokers: &(1..).map(BrokerId).zip(states).map(broker).collect(),
            min_isr: None,
            allows_unclean: unclean,
            has_tagged_fields: true,
            log_offsets_on: &log_offsets_on,
        };
        election.reconcile(registration);
        (
            BrokerId::to_wire(registration.leader),
            BrokerId::list_to_wire(&registration.isr),
        )
    }

    fn full_isr() -> PartitionRegistration {
        PartitionRegistration::new(ids(&[1, 2, 3]), ids(&[1, 2, 3]))
    }

    #[test]
    fn only_a_replica_with_every_committed_record_is_elected() {
        let it = &mut full_isr();
        assert_eq!(
            reconcile(it, [Fenced, Active, Active], false),
            (2, vec![2, 3])
        );
        assert_eq!(reconcile(it, [Fenced, Active, Fenced], false), (2, vec![2]));
        assert_eq!(
            reconcile(it, [Active, Fenced, Fenced], false),
            (NO_LEADER, vec![])
        );
        assert_eq!(
            reconcile(&mut it.clone(), [Active, Fenced, Fenced], true),
            (1, vec![1])
        );
        assert_eq!(reconcile(it, [Active, Fenced, Active], false), (3, vec![3]));
        assert_eq!(
            (it.leader_epoch, &it.elr),
            (LeaderEpoch(2 + EPOCHS_SKIPPED_MIN), &ids(&[2]))
        );
    }

    #[test]
    fn when_all_lost_power_the_last_in_sync_are_awaited_and_the_highest_epoch_wins() {
        let it = &mut full_isr();
        (1..=3).for_each(|node| move_to_last_known_elr(it, BrokerId(node)));
        assert_eq!(
            reconcile(it, [Active, Fenced, Active], false),
            (NO_LEADER, vec![])
        );
        let emptied = [(Some(0), 0, 10), (Some(0), 0, 10), (None, 90, 90)];
        assert_eq!(
            reconcile_with(&mut it.clone(), [Active; 3], false, emptied).0,
            3
        );
        assert_eq!(reconcile(it, [Active; 3], false), (2, vec![2]));
        clear_replica_state(it, BrokerId(2));
        assert_eq!(reconcile(it, [Active, Fenced, Active], false), (3, vec![3]));
    }

    #[test]
    fn after_a_crash_no_single_disk_decides() {
        let it = &mut full_isr();
        (1..=3).for_each(|node| mark_restarted(it, BrokerId(node)));
        assert_eq!(reconcile(it, [Active, Fenced, Fenced], false).0, NO_LEADER);
        let unclean = &mut it.clone();
        assert_eq!(reconcile(unclean, [Active, Fenced, Fenced], true).0, 1);
        assert_eq!(unclean.unclean_epoch, unclean.leader_epoch);
        assert_eq!(reconcile(&mut it.clone(), [Active; 3], false).0, 2);
        assert_eq!(reconcile(it, [Active, Fenced, Active], false), (3, vec![3]));
        assert_eq!(
            (it.unclean_epoch, &it.restarted),
            (LeaderEpoch(0), &ids(&[1, 2]))
        );
    }

    #[test]
    fn a_replica_that_was_out_of_sync_is_no_candidate_whatever_its_epoch() {
        let it = &mut PartitionRegistration::new(ids(&[1, 2, 3]), ids(&[1, 3]));
        [1, 3]
            .into_iter()
            .for_each(|node| mark_restarted(it, BrokerId(node)));
        assert_eq!(reconcile(it, [Active, Active, Fenced], false).0, NO_LEADER);
        assert_eq!(reconcile(it, [Active; 3], false).0, 3);
    }

    #[test]
    fn a_sole_replica_leads_again_only_with_its_own_directory() {
        let it = &mut PartitionRegistration::new(ids(&[1]), ids(&[1]));
        for (gone, present, leader) in [
            (5, None, NO_LEADER),
            (8, Some(4), NO_LEADER),
            (9, Some(5), 1),
        ] {
            mark_directory_replaced(it, BrokerId(1), gone, present);
            assert_eq!(reconcile(it, [Active; 3], false).0, leader);
        }
        assert_eq!(it.unclean_epoch, LeaderEpoch(0));
        mark_directory_replaced(it, BrokerId(1), 12, None);
        assert_eq!(
            (reconcile(it, [Active; 3], true).0, it.unclean_epoch),
            (1, LeaderEpoch(2))
        );
    }

    #[test]
    fn controlled_shutdown_waits_for_a_returning_replica() {
        let it = &mut PartitionRegistration::new(ids(&[1, 2, 3]), ids(&[1, 2]));
        assert_eq!(
            reconcile(it, [Leaving, Active, Active], false),
            (2, vec![1, 2])
        );
        assert_eq!(
            reconcile(&mut it.clone(), [Leaving, Active, Fenced], false),
            (2, vec![2])
        );
        expand_isr(it, BrokerId(3));
        assert_eq!(
            reconcile(it, [Leaving, Active, Active], false),
            (2, vec![2, 3])
        );
    }
}
