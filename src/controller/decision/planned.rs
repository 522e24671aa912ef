//! Starting and correcting the reassignments that the planner has chosen. No I/O.
//!
//! A plan is made on an earlier image, so each move is checked again here.

use super::delta::MetadataDelta;
use super::internal_topics::replication_factor;
use super::placement::Room;
use super::reassignment::start_reassignment;
use crate::controller::ApiError;
use crate::controller::protocol::{Goal, Move};
use crate::log::LogId;
use crate::metadata::Broker;
use crate::metadata::record::Record;
use crate::replica::PartitionRegistration;
use crate::wire::{BrokerId, ErrorCode};

impl MetadataDelta<'_> {
    /// False if the move no longer fits. A `throttle` of 0 is none.
    fn start_planned(
        &mut self,
        id: LogId,
        (from, to): (&[BrokerId], &[BrokerId]),
        throttle: u64,
    ) -> bool {
        let Some(before) = self
            .image
            .partition(id)
            .filter(|it| it.target() == from && it.leader.is_some())
        else {
            return false;
        };
        let added = Vec::from_iter(
            to.iter()
                .copied()
                .filter(|it| !before.replicas.contains(it)),
        );
        let are_open = added.iter().all(|it| {
            self.image
                .brokers
                .get(it)
                .is_some_and(Broker::takes_replicas)
        });
        let mut after = before.clone();
        start_reassignment(&mut after, to.to_vec());
        // A replica that an earlier move was adding goes at once, and not when others have caught up.
        let mut dropped = before
            .replicas
            .iter()
            .filter(|it| !after.replicas.contains(it));
        let drops_records =
            dropped.any(|it| before.is_complete(*it) || before.last_known_elr.contains(it));
        #[cfg(test)]
        if crate::planted::is_planted(crate::planted::Bug::MoveWithoutCopying) {
            super::election::set_replicas(&mut after, to.to_vec());
            (after.isr, after.reassignment) = (to.to_vec(), None);
        }
        if !are_open || drops_records || Room::of(&self.image).take(&added).is_err() {
            return false;
        }
        if let Some(reassignment) = &mut after.reassignment {
            (reassignment.is_planned, reassignment.throttle) = (true, throttle);
        }
        self.edit(id, |registration| *registration = after);
        true
    }

    /// Keeps in `moves` those that have started.
    pub(in crate::controller) fn start_balancing(&mut self, moves: &mut Vec<Move>) {
        moves.retain(|it| {
            let before = self.image.partition(it.id).filter(|it| !it.is_pinned);
            let throttle = before.map(|it| it.reassignment.as_ref().map_or(0, |it| it.throttle));
            throttle.is_some_and(|throttle| self.start_planned(it.id, (&it.from, &it.to), throttle))
        });
    }

    /// Returns the moves that have started.
    pub(in crate::controller) fn start_goal(
        &mut self,
        goal: &Goal,
        mut moves: Vec<Move>,
        throttle: u64,
    ) -> Result<Vec<Move>, ApiError> {
        match goal {
            Goal::Drain { node, .. } => self.set_cordoned(*node, true)?,
            Goal::Uncordon(node) => self.set_cordoned(*node, false)?,
            Goal::Rebalance {
                leaders_only: false,
                keeps_assigned: false,
            } => {
                self.edit_all(|_, it| {
                    it.is_pinned &= it.reassignment.is_some() && !it.is_moving_by_plan()
                });
            }
            Goal::Resize { topic, replicas }
                if replication_factor(topic, self.settings) > Some((*replicas).into()) =>
            {
                let message = format!(
                    "{topic} is internal, and has as many replicas as the broker's settings say."
                );
                return Err(ApiError::new(
                    ErrorCode::INVALID_REPLICATION_FACTOR,
                    message,
                ));
            }
            Goal::Rebalance { .. } | Goal::Resize { .. } => {}
        }
        moves.retain(|it| self.start_planned(it.id, (&it.from, &it.to), throttle));
        Ok(moves)
    }

    fn set_cordoned(&mut self, node: BrokerId, is_cordoned: bool) -> Result<(), ApiError> {
        let broker = self.broker(node)?;
        if broker.is_cordoned != is_cordoned {
            self.record(Record::BrokerSet(Broker {
                is_cordoned,
                ..broker
            }));
        }
        Ok(())
    }

    /// Gives up the replicas that planned moves are adding on nodes that cannot finish them. Returns
    /// how many partitions that concerns.
    pub(in crate::controller) fn abandon_moves_to(&mut self, nodes: &[BrokerId]) -> usize {
        let corrected = |(id, it): (LogId, &PartitionRegistration)| {
            let moving = it.reassignment.as_ref().filter(|it| it.is_planned)?;
            let mut leaving = moving.from.iter().filter(|node| !moving.to.contains(node));
            let is_stuck = |node: &BrokerId| {
                nodes.contains(node) && it.is_adding(*node) && !it.isr.contains(node)
            };
            let to = moving.to.iter().filter_map(|node| {
                if is_stuck(node) {
                    leaving.next()
                } else {
                    Some(node)
                }
            });
            let to = Vec::from_iter(to.copied());
            (to != moving.to && !to.is_empty()).then(|| (id, moving.clone(), to))
        };
        let mut stuck = Vec::from_iter(self.image.partitions().filter_map(corrected));
        stuck.retain(|(id, moving, to)| self.start_planned(*id, (&moving.to, to), moving.throttle));
        stuck.len()
    }
}
