//! Moving a partition's replicas or its leadership on purpose. No I/O.

use super::draft::Draft;
use super::election::{elect, set_replicas};
use super::internal_topics::replication_factor;
use crate::controller::{ReassignmentRequest, Refusal};
use crate::log::LogId;
use crate::metadata::Broker;
use crate::metadata::INTERNAL_TOPICS;
use crate::replica::{NO_LEADER, PartitionRegistration, Reassignment};
use crate::wire::ErrorCode;

/// The replicas before any move under way.
fn origin(registration: &PartitionRegistration) -> &Vec<i32> {
    (registration.reassignment.as_ref())
        .map_or(&registration.replicas, |reassignment| &reassignment.from)
}

fn begin_move(registration: &mut PartitionRegistration, to: Vec<i32>) {
    let from = origin(registration).clone();
    let leaving = from.iter().filter(|node| !to.contains(node));
    set_replicas(registration, to.iter().chain(leaving).copied().collect());
    registration.reassignment = Some(Reassignment { from, to });
}

impl Draft<'_> {
    fn find_partition(
        &self,
        name: &str,
        partition: i32,
    ) -> Result<(LogId, &PartitionRegistration), Refusal> {
        let found = self.image.topic_named(name).and_then(|it| {
            let topic = it.id;
            Some((LogId { topic, partition }, it.partition(partition)?))
        });
        let message = "The topic or the partition does not exist.";
        found.ok_or_else(|| Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message))
    }

    pub(in crate::controller) fn reassign(
        &mut self,
        asked: ReassignmentRequest,
        may_resize: bool,
    ) -> Result<(), Refusal> {
        let (id, registration) = self.find_partition(&asked.topic, asked.partition)?;
        let invalid = |message| Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message);
        let from = origin(registration);
        let to = match asked.replicas {
            Some(to) => to,
            None if registration.reassignment.is_some() => from.clone(),
            None => {
                let message = "The partition is not being reassigned.";
                return Err(Refusal::new(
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
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        let mut after = registration.clone();
        begin_move(&mut after, to);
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
    pub(in crate::controller) fn raise_internal_replication(&mut self) {
        let able = self.image.brokers.values().filter(|it| it.takes_records());
        let able = Vec::from_iter(able.map(|it| it.id));
        for name in INTERNAL_TOPICS {
            let wanted = replication_factor(name, self.settings).unwrap_or(0);
            let topic = self.image.topic_named(name).cloned();
            let partitions = topic.iter().flat_map(|it| it.partitions());
            for (id, registration) in partitions.filter(|(_, it)| it.target().len() < wanted) {
                let (mut to, turn) = (registration.target().to_vec(), id.partition as usize);
                let mut spare = able.clone();
                spare.retain(|node| !to.contains(node));
                while to.len() < wanted && !spare.is_empty() {
                    let is_rack_mate = |node: &i32| {
                        let rack = |node: &i32| self.image.brokers.get(node).map(|it| &it.rack);
                        to.iter().any(|other| rack(other) == rack(node))
                    };
                    let places = (turn..turn + spare.len()).map(|it| it % spare.len());
                    let best = places.min_by_key(|it| is_rack_mate(&spare[*it]));
                    to.insert(turn % (to.len() + 1), spare.remove(best.unwrap_or(0)));
                }
                if to != registration.target() {
                    self.edit(id, |registration| begin_move(registration, to));
                }
            }
        }
    }

    /// The preferred leader, if it could take over.
    fn fit_preferred(&self, registration: &PartitionRegistration) -> Option<i32> {
        Some(registration.replicas[0]).filter(|node| {
            registration.isr.contains(node)
                && (self.image.brokers.get(node)).is_some_and(Broker::takes_records)
        })
    }

    pub(in crate::controller) fn elect(
        &mut self,
        name: &str,
        partition: i32,
        unclean: bool,
    ) -> Result<(), Refusal> {
        let (id, registration) = self.find_partition(name, partition)?;
        let (code, message) = match (unclean, self.fit_preferred(registration)) {
            (true, _) if registration.leader != NO_LEADER => (
                ErrorCode::ELECTION_NOT_NEEDED,
                "The partition has a leader.",
            ),
            (true, _) => {
                self.edit_with(id, true, |_| {});
                if self.find_partition(name, partition)?.1.leader != NO_LEADER {
                    return Ok(());
                }
                let message = "No replica is up, or one has yet to tell what it holds.";
                (ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE, message)
            }
            _ if registration.leader == registration.replicas[0] => (
                ErrorCode::ELECTION_NOT_NEEDED,
                "The preferred leader leads.",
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
        Err(Refusal::new(code, message))
    }

    pub(in crate::controller) fn restore_preferred_leaders(&mut self) {
        let misled = self.image.partitions().filter_map(|(id, registration)| {
            let node = self.fit_preferred(registration)?;
            (node != registration.leader).then_some((id, node))
        });
        for (id, node) in Vec::from_iter(misled) {
            self.edit(id, |registration| elect(registration, node));
        }
    }
}
