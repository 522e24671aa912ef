//! Keeps a producer's second batch from overtaking a first that was refused, or lost with a leader.
//!
//! A log that has never seen the producer cannot tell that case from a producer whose state has
//! expired. So for a while it refuses such a batch once. Clients retry their oldest batch first: if
//! the same batch comes back, none preceded it.

use std::collections::BTreeMap;

use super::throttled::ThrottledProducers;
use crate::wire::ProducerId;

/// By default, no common client waits longer for an answer before it sends a batch again.
const GUARD_MS: i64 = 30_000;
/// Further producers are refused until the guard expires.
const REMEMBERED_MAX: usize = 64;

#[derive(Default)]
pub(in crate::replica) struct UnknownProducerGuard {
    until_ms: i64,
    /// Each producer's lowest sequence that was refused.
    refused: BTreeMap<ProducerId, i32>,
    /// Producers that wait for room, which can take far longer than the guard lasts.
    pub(in crate::replica) throttled: ThrottledProducers,
}

impl UnknownProducerGuard {
    /// Turns the guard on, since a batch may just have been refused or lost.
    pub(in crate::replica) fn begin(&mut self, now_ms: i64) {
        self.until_ms = now_ms + GUARD_MS;
        self.refused.clear();
    }

    pub(in crate::replica) fn is_on(&mut self, now_ms: i64) -> bool {
        if now_ms >= self.until_ms {
            self.refused.clear();
        }
        now_ms < self.until_ms
    }

    /// For an unknown producer's batch that is not its first.
    pub(in crate::replica) fn admits(&mut self, producer: ProducerId, sequence: i32) -> bool {
        match self.refused.get(&producer).copied() {
            Some(lowest) if lowest == sequence => return self.refused.remove(&producer).is_some(),
            Some(lowest) if lowest < sequence => {}
            None if self.refused.len() == REMEMBERED_MAX => {}
            _ => drop(self.refused.insert(producer, sequence)),
        }
        false
    }
}
