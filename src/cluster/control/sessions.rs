//! What the controller has lately heard from each node. It starts anew with each controller.

use std::collections::BTreeMap;

use crate::cluster::protocol::Heartbeat;
use crate::cluster::{Image, Timing};
use crate::log::LogId;
use crate::partition::{Extent, Report};

/// By then a node has missed a heartbeat.
const SUSPECT_TICKS: u32 = 2;

#[derive(Default)]
pub(super) struct Session {
    /// Empty until the first one comes.
    pub(super) heartbeat: Heartbeat,
    pub(super) silent_ticks: u32,
    /// Its process has answered this controller, and is not just taken to be alive.
    pub(super) is_confirmed: bool,
}

#[derive(Default)]
pub(super) struct Sessions(pub(super) BTreeMap<i32, Session>);

impl Session {
    pub(super) fn is_alive(&self) -> bool {
        self.silent_ticks <= Timing::TICKS_PER_TIMEOUT
    }

    /// Such a node is called, to see whether its process is still there.
    pub(super) fn is_in_doubt(&self) -> bool {
        !self.is_confirmed || self.silent_ticks > SUSPECT_TICKS
    }

    /// For a node whose process is known to be gone.
    pub(super) fn end(&mut self) {
        self.silent_ticks = Timing::TICKS_PER_TIMEOUT + 1;
    }
}

impl Sessions {
    /// Keeps one session for the current run of each broker.
    pub(super) fn follow(&mut self, image: &Image) {
        self.0.retain(|node, session| {
            (image.brokers.get(node)).is_some_and(|broker| broker.run == session.heartbeat.run)
        });
        for broker in image.brokers.values() {
            self.0.entry(broker.id).or_default().heartbeat.run = broker.run;
        }
    }

    pub(super) fn is_alive(&self, node: i32) -> bool {
        self.0.get(&node).is_none_or(Session::is_alive)
    }

    pub(super) fn extent_of(&self, id: LogId, in_epoch: i32, node: i32) -> Option<Extent> {
        match *self.0.get(&node)?.heartbeat.reports.get(&id)? {
            Report::Candidate {
                leader_epoch,
                extent,
            } if leader_epoch == in_epoch => Some(extent),
            _ => None,
        }
    }
}
