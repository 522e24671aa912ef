//! When a connection should move to another shard, and to which.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::shard::{ConnectionSlot, ShardId};

/// A connection's shard is reconsidered after this many appends and reads.
const REQUESTS_PER_DECISION: u32 = 256;
/// These three are in percent of a core.
const SATURATED: usize = 90;
const ROOM_UP_TO: usize = 80;
const UNDERUSED: usize = 50;
const ARRIVALS_MIN: usize = 4;

/// Finds the shard that most of a connection's traffic is for, by Boyer and Moore's vote.
#[derive(Clone, Copy, Default)]
pub(in crate::shard) struct Traffic {
    requests: u32,
    most_requested: u16,
    lead: u32,
}

impl Traffic {
    fn with(mut self, shard: ShardId) -> Self {
        if self.lead == 0 {
            self.most_requested = shard.0;
        }
        self.lead = self
            .lead
            .saturating_add_signed(if self.most_requested == shard.0 {
                1
            } else {
                -1
            });
        self.requests = self.requests.saturating_add(1);
        self
    }

    /// It has at least half of the requests, and one with three quarters is always found.
    fn most_requested(self) -> Option<usize> {
        (self.lead >= self.requests / 2).then_some(self.most_requested.into())
    }
}

/// What a shard tells the others in each round.
#[derive(Default)]
pub(in crate::shard) struct Utilization {
    busy: AtomicUsize,
    /// How many more connections it takes before their cost is known.
    arrivals: AtomicUsize,
}

impl Utilization {
    pub(super) fn update(&self, busy: usize, connections: usize) {
        self.busy.store(busy, Relaxed);
        self.arrivals
            .store(ARRIVALS_MIN.max(connections / 8), Relaxed);
    }
}

/// A connection joins its data, unless that would leave one core doing the work of several.
fn destination(
    busy: &[usize],
    own: usize,
    cost: usize,
    most_requested: Option<usize>,
) -> Option<usize> {
    let has_room = |to: usize| busy[to] + cost <= ROOM_UP_TO || busy[own] >= SATURATED;
    let idlest = (0..busy.len()).min_by_key(|at| busy[*at])?;
    let is_lopsided = |at: usize| busy[at] >= SATURATED && busy[idlest] < UNDERUSED;
    match most_requested {
        Some(to) if to != own && has_room(to) && !is_lopsided(to) => Some(to),
        // A connection that is all of the shard's work would only saturate the next.
        _ if most_requested == Some(own) || cost < busy[own] => is_lopsided(own).then_some(idlest),
        _ => None,
    }
}

impl ConnectionSlot {
    pub(crate) fn note_request_for(&self, shard: ShardId) {
        self.traffic.update(|traffic| traffic.with(shard));
    }

    /// Ask it between requests.
    pub(crate) fn better_shard(&self) -> Option<ShardId> {
        if self.traffic.get().requests < REQUESTS_PER_DECISION {
            return None;
        }
        let most_requested = self.traffic.take().most_requested();
        let (peers, own) = (&self.shard.node.shards, self.shard.id.index());
        let busy = Vec::from_iter(peers.iter().map(|it| it.utilization.busy.load(Relaxed)));
        let cost = busy[own] / self.shard.connections.count().max(1);
        let to = destination(&busy, own, cost, most_requested)?;
        let arrivals = &peers[to].utilization.arrivals;
        (arrivals.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))).ok()?;
        Some(ShardId(to as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_favourite_has_most_of_the_visits() {
        let mut rng = fastrand::Rng::with_seed(1);
        for share in 0..=100 {
            let mut requests =
                Vec::from_iter((0..100).map(|at| if at < share { 7 } else { rng.u16(0..3) }));
            rng.shuffle(&mut requests);
            let vote = |traffic: Traffic, at| traffic.with(ShardId(at));
            let most_requested = requests
                .into_iter()
                .fold(Traffic::default(), vote)
                .most_requested();
            assert!(share < 75 || most_requested == Some(7));
            assert!(share >= 50 || most_requested != Some(7));
        }
    }

    #[test]
    fn a_connection_joins_its_data_where_there_is_room() {
        for (busy, cost, most_requested, to) in [
            ([20, 20, 0], 10, Some(1), Some(1)),
            ([20, 20, 0], 10, Some(0), None),
            ([20, 20, 0], 10, None, None),
            ([60, 50, 0], 60, Some(1), None),
            ([95, 95, 95], 10, Some(1), Some(1)),
            ([95, 95, 10], 10, Some(1), Some(2)),
            ([95, 10, 20], 95, Some(0), Some(1)),
            ([95, 10, 20], 95, None, None),
        ] {
            assert_eq!(destination(&busy, 0, cost, most_requested), to, "{busy:?}");
        }
    }
}
