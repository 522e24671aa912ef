//! What the controller has lately heard from each node. It starts anew with each controller.

use std::collections::BTreeMap;

use crate::config::Timing;
use crate::controller::protocol::Heartbeat;
use crate::log::LogId;
use crate::metadata::Image;
use crate::replica::{AlterPartition, LogOffsets};

/// By then a node has missed a heartbeat.
const SUSPECT_TICKS: u32 = 2;

#[derive(Default)]
pub(in crate::controller) struct Session {
    /// Empty until the first one comes.
    pub(in crate::controller) heartbeat: Heartbeat,
    pub(in crate::controller) silent_ticks: u32,
    /// Its process has answered this controller, and is not just taken to be alive.
    pub(in crate::controller) is_confirmed: bool,
}

#[derive(Default)]
pub(in crate::controller) struct Sessions(pub(in crate::controller) BTreeMap<i32, Session>);

impl Session {
    pub(in crate::controller) fn is_alive(&self) -> bool {
        self.silent_ticks <= Timing::TICKS_PER_TIMEOUT
    }

    /// Such a node is called, to see whether its process is still there.
    pub(in crate::controller) fn is_in_doubt(&self) -> bool {
        !self.is_confirmed || self.silent_ticks > SUSPECT_TICKS
    }

    /// For a node whose process is known to be gone.
    pub(in crate::controller) fn end(&mut self) {
        self.silent_ticks = Timing::TICKS_PER_TIMEOUT + 1;
    }
}

impl Sessions {
    /// Keeps one session for the current run of each broker.
    pub(in crate::controller) fn follow(&mut self, image: &Image) {
        self.0.retain(|node, session| {
            (image.brokers.get(node))
                .is_some_and(|broker| broker.broker_epoch == session.heartbeat.broker_epoch)
        });
        for broker in image.brokers.values() {
            self.0.entry(broker.id).or_default().heartbeat.broker_epoch = broker.broker_epoch;
        }
    }

    pub(in crate::controller) fn is_alive(&self, node: i32) -> bool {
        self.0.get(&node).is_none_or(Session::is_alive)
    }

    pub(in crate::controller) fn log_offsets_of(
        &self,
        id: LogId,
        in_epoch: i32,
        node: i32,
    ) -> Option<LogOffsets> {
        match *self.0.get(&node)?.heartbeat.reports.get(&id)? {
            AlterPartition::Candidate {
                leader_epoch,
                log_offsets,
            } if leader_epoch == in_epoch => Some(log_offsets),
            _ => None,
        }
    }
}
