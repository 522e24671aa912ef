//! Partition reassignment, and preferred and unclean leader election on request. No I/O.

use super::delta::MetadataDelta;
use super::election::{elect, set_replicas};
use super::internal_topics::replication_factor;
use super::placement::Room;
use crate::controller::{ApiError, ReassignmentRequest};
use crate::log::LogId;
use crate::metadata::Broker;
use crate::metadata::INTERNAL_TOPICS;
use crate::replica::{PartitionRegistration, Reassignment};
use crate::wire::{BrokerId, ErrorCode};

/// The replicas before any reassignment in progress.
fn original_replicas(registration: &PartitionRegistration) -> &Vec<BrokerId> {
    (registration.reassignment.as_ref())
        .map_or(&registration.replicas, |reassignment| &reassignment.from)
}

pub(super) fn start_reassignment(registration: &mut PartitionRegistration, to: Vec<BrokerId>) {
    let from = original_replicas(registration).clone();
    let leaving = from.iter().filter(|node| !to.contains(node));
    set_replicas(registration, to.iter().chain(leaving).copied().collect());
    registration.reassignment = Some(Reassignment {
        from,
        to,
        is_planned: false,
        throttle: 0,
    });
}

impl MetadataDelta<'_> {
    fn find_partition(
        &self,
        name: &str,
        partition: i32,
    ) -> Result<(LogId, &PartitionRegistration), ApiError> {
        let found = self.image.topic_named(name).and_then(|it| {
            let topic = it.id;
            Some((LogId { topic, partition }, it.partition(partition)?))
        });
        let message = "The topic or the partition does not exist.";
        found.ok_or_else(|| ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message))
    }

    pub(in crate::controller) fn reassign(
        &mut self,
        asked: ReassignmentRequest,
        may_resize: bool,
    ) -> Result<(), ApiError> {
        let (id, registration) = self.find_partition(&asked.topic, asked.partition)?;
        let invalid = |message| ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message);
        let from = original_replicas(registration);
        let is_cancellation = asked.replicas.is_none();
        let to = match asked.replicas {
            Some(to) => to,
            None if registration.reassignment.is_some() => from.clone(),
            None => {
                let message = "The partition is not being reassigned.";
                return Err(ApiError::new(
                    ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
                    message,
                ));
            }
        };
        if to.is_empty() || !self.are_distinct_brokers(&to) {
            return Err(invalid("A partition needs different brokers that exist."));
        }
        if !may_resize && to.len() != from.len() {
            let message = "That would change the replication factor.";
            return Err(ApiError::new(
                ErrorCode::INVALID_REPLICATION_FACTOR,
                message,
            ));
        }
        let added = to.iter().filter(|it| !registration.replicas.contains(it));
        let added = Vec::from_iter(added.copied());
        self.check_not_cordoned(&added)?;
        Room::of(&self.image).take(&added)?;
        let mut after = registration.clone();
        start_reassignment(&mut after, to);
        // The balancer would only start its own move again.
        after.is_pinned |=
            self.has_tagged_fields() && (!is_cancellation || registration.is_moving_by_plan());
        let has_complete_copy =
            |it: &PartitionRegistration| it.replicas.iter().any(|n| it.is_complete(*n));
        if has_complete_copy(registration) && !has_complete_copy(&after) {
            return Err(invalid(
                "That would drop the only replicas that have every record.",
            ));
        }
        self.edit(id, |registration| *registration = after);
        Ok(())
    }

    /// Gives the internal topics as many replicas as their settings ask for and the nodes allow,
    /// and each new node its share of their coordinators.
    pub(super) fn raise_internal_replication(&mut self) {
        let available = self.image.brokers.values().filter(|it| it.takes_replicas());
        let available = Vec::from_iter(available.map(|it| it.id));
        for name in INTERNAL_TOPICS {
            let wanted = replication_factor(name, self.settings).unwrap_or(0);
            let topic = self.image.topic_named(name).cloned();
            let partitions = topic.iter().flat_map(|it| it.partitions());
            for (id, registration) in partitions.filter(|(_, it)| it.target().len() < wanted) {
                let (mut to, rotation) = (registration.target().to_vec(), id.partition as usize);
                let mut spare = available.clone();
                spare.retain(|node| !to.contains(node));
                while to.len() < wanted && !spare.is_empty() {
                    let is_rack_mate = |node: &BrokerId| {
                        let rack =
                            |node: &BrokerId| self.image.brokers.get(node).map(|it| &it.rack);
                        to.iter().any(|other| rack(other) == rack(node))
                    };
                    let places = (rotation..rotation + spare.len()).map(|it| it % spare.len());
                    let best = places.min_by_key(|it| is_rack_mate(&spare[*it]));
                    to.insert(rotation % (to.len() + 1), spare.remove(best.unwrap_or(0)));
                }
                if to != registration.target() {
                    self.edit(id, |registration| start_reassignment(registration, to));
                }
            }
        }
    }

    /// The preferred leader, if it could take over.
    fn electable_preferred_leader(&self, registration: &PartitionRegistration) -> Option<BrokerId> {
        Some(registration.replicas[0]).filter(|node| {
            registration.isr.contains(node)
                && (self.image.brokers.get(node)).is_some_and(Broker::is_writable)
        })
    }

    pub(in crate::controller) fn elect_leader(
        &mut self,
        name: &str,
        partition: i32,
        unclean: bool,
    ) -> Result<(), ApiError> {
        let (id, registration) = self.find_partition(name, partition)?;
        let (code, message) = match (unclean, self.electable_preferred_leader(registration)) {
            (true, _) if registration.leader.is_some() => (
                ErrorCode::ELECTION_NOT_NEEDED,
                "The partition has a leader.",
            ),
            (true, _) => {
                self.edit_with(id, true, |_| {});
                if self.find_partition(name, partition)?.1.leader.is_some() {
                    return Ok(());
                }
                let message = "No replica is up, or one has not reported its log end offset yet.";
                (ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, message)
            }
            _ if registration.leader == Some(registration.replicas[0]) => (
                ErrorCode::ELECTION_NOT_NEEDED,
                "The preferred replica is already the leader.",
            ),
            (false, Some(node)) => {
                self.edit(id, |registration| elect(registration, node));
                return Ok(());
            }
            (false, None) => {
                let message = "The preferred leader is down, full or not in sync.";
                (ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, message)
            }
        };
        Err(ApiError::new(code, message))
    }

    /// Elects those that are on `nodes`.
    pub(in crate::controller) fn elect_preferred_leaders(&mut self, nodes: &[BrokerId]) {
        let writable = self
            .image
            .brokers
            .values()
            .filter(|it| it.is_writable() && nodes.contains(&it.id));
        let writable = Vec::from_iter(writable.map(|it| it.id));
        let is_due = move |it: &PartitionRegistration| {
            let node = it.replicas[0];
            it.leader != Some(node) && it.isr.contains(&node) && writable.contains(&node)
        };
        if self.image.partitions().any(|(_, it)| is_due(it)) {
            self.edit_all(move |_, registration| {
                if is_due(registration) {
                    elect(registration, registration.replicas[0]);
                }
            });
        }
    }
}
