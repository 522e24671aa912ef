//! Broker sessions: the last heartbeat from each broker. A new controller starts with fresh ones.

use std::collections::BTreeMap;

use crate::config::Timing;
use crate::controller::protocol::Heartbeat;
use crate::log::LogId;
use crate::metadata::Image;
use crate::replica::{AlterPartition, LogOffsets};
use crate::wire::{BrokerId, LeaderEpoch};

/// After this many ticks a broker has missed a heartbeat.
const SUSPECT_TICKS: u32 = 2;

#[derive(Default)]
pub(in crate::controller) struct Session {
    /// Empty until the first heartbeat arrives.
    pub(in crate::controller) heartbeat: Heartbeat,
    pub(in crate::controller) silent_ticks: u32,
    /// The broker has answered this controller, and is not merely assumed to be alive.
    pub(in crate::controller) is_confirmed: bool,
    /// For partitions without a leader. They add up over partial heartbeats.
    candidates: BTreeMap<LogId, (LeaderEpoch, LogOffsets)>,
}

#[derive(Default)]
pub(in crate::controller) struct Sessions(pub(in crate::controller) BTreeMap<BrokerId, Session>);

impl Session {
    pub(in crate::controller) fn take(&mut self, heartbeat: Heartbeat) {
        if !heartbeat.is_partial {
            self.candidates.clear();
        }
        for (id, request) in &heartbeat.alter_partitions {
            match *request {
                AlterPartition::Candidate {
                    leader_epoch,
                    log_offsets,
                } => self.candidates.insert(*id, (leader_epoch, log_offsets)),
                _ => self.candidates.remove(id),
            };
        }
        (self.heartbeat, self.silent_ticks, self.is_confirmed) = (heartbeat, 0, true);
    }

    pub(in crate::controller) fn is_alive(&self) -> bool {
        self.silent_ticks <= Timing::TICKS_PER_TIMEOUT
    }

    /// Whether to call the broker, to see if its process is still running.
    pub(in crate::controller) fn needs_probe(&self) -> bool {
        !self.is_confirmed || self.silent_ticks > SUSPECT_TICKS
    }

    /// For a node whose process is known to be gone.
    pub(in crate::controller) fn expire(&mut self) {
        self.silent_ticks = Timing::TICKS_PER_TIMEOUT + 1;
    }
}

impl Sessions {
    /// Keeps one session for the current broker epoch of each broker.
    pub(in crate::controller) fn sync_with(&mut self, image: &Image) {
        self.0.retain(|node, session| {
            (image.brokers.get(node))
                .is_some_and(|broker| broker.broker_epoch == session.heartbeat.broker_epoch)
        });
        for broker in image.brokers.values() {
            self.0.entry(broker.id).or_default().heartbeat.broker_epoch = broker.broker_epoch;
        }
    }

    pub(in crate::controller) fn is_alive(&self, node: BrokerId) -> bool {
        self.0.get(&node).is_none_or(Session::is_alive)
    }

    pub(super) fn log_offsets_of(
        &self,
        id: LogId,
        in_epoch: LeaderEpoch,
        node: BrokerId,
    ) -> Option<LogOffsets> {
        let (leader_epoch, log_offsets) = *self.0.get(&node)?.candidates.get(&id)?;
        (leader_epoch == in_epoch).then_some(log_offsets)
    }
}
