//! Where time goes: one histogram for each API, and one for each stage of a Produce request.

use std::cell::RefCell;
use std::time::Instant;

use crate::wire::Request;
use crate::wire::messages::{FIRST_EXTENSION_KEY, ProduceRequest};

/// More than Kafka has. The APIs that it does not have follow them.
const KAFKA_KEYS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// From reading its length until its batches have arrived and are checked.
    Socket,
    /// Until the partition's shard takes it up. This and the next two follow its slowest append.
    Mesh,
    /// Until the append is durable.
    Disk,
    /// Until the ISR has it too. Counts only appends that wait for replication.
    Replication,
    /// Until the reply is written to the socket.
    Reply,
}

/// In the order of the variants.
pub(super) const STAGE_NAMES: [&str; 5] = ["socket", "mesh", "disk", "replication", "reply"];

/// Bucket `n` ends at 2^n µs. The last has no end.
pub(super) const BUCKETS: usize = 25;

#[derive(Clone, Copy, Debug)]
pub(super) struct Histogram {
    pub(super) counts: [u64; BUCKETS],
    pub(super) sum_nanos: u64,
}

impl Histogram {
    pub(super) const EMPTY: Self = Self {
        counts: [0; BUCKETS],
        sum_nanos: 0,
    };

    fn record(&mut self, start: Instant, end: Instant) {
        let nanos = end.saturating_duration_since(start).as_nanos() as u64;
        self.counts[bucket_of(nanos)] += 1;
        self.sum_nanos = self.sum_nanos.wrapping_add(nanos);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.counts = std::array::from_fn(|bucket| self.counts[bucket] + other.counts[bucket]);
        self.sum_nanos = self.sum_nanos.wrapping_add(other.sum_nanos);
    }
}

pub(super) type Stages = [Histogram; STAGE_NAMES.len()];

thread_local! {
    static STAGES: RefCell<Stages> = const { RefCell::new([Histogram::EMPTY; _]) };
    /// By API key. The name is empty for one that was never used.
    static REQUESTS: RefCell<Vec<(&'static str, Histogram)>> = const { RefCell::new(Vec::new()) };
}

fn bucket_of(nanos: u64) -> usize {
    let power = nanos.div_ceil(1000).next_power_of_two().trailing_zeros();
    (power as usize).min(BUCKETS - 1)
}

/// Returns `end`, where the next stage starts.
pub(crate) fn time(stage: Stage, start: Instant, end: Instant) -> Instant {
    STAGES.with_borrow_mut(|stages| stages[stage as usize].record(start, end));
    end
}

pub(crate) fn time_request<R: Request>(start: Instant, end: Instant) {
    REQUESTS.with_borrow_mut(|requests| {
        let key = match R::KEY - FIRST_EXTENSION_KEY {
            ..0 => R::KEY as usize,
            number => KAFKA_KEYS + number as usize,
        };
        if requests.len() <= key {
            requests.resize(key + 1, ("", Histogram::EMPTY));
        }
        requests[key].0 = R::NAME;
        requests[key].1.record(start, end);
    });
}

pub(super) fn requests_of_this_shard() -> Vec<(&'static str, Histogram)> {
    REQUESTS.with_borrow(|all| {
        all.iter()
            .filter(|(name, _)| !name.is_empty())
            .copied()
            .collect()
    })
}

/// Of this shard's Produce requests.
pub(crate) fn produce_latencies() -> [u64; BUCKETS] {
    REQUESTS.with_borrow(|all| {
        all.get(ProduceRequest::KEY as usize)
            .map_or(Histogram::EMPTY, |it| it.1)
            .counts
    })
}

pub(super) fn of_this_shard() -> Stages {
    STAGES.with_borrow(|stages| *stages)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bucket_includes_its_upper_bound() {
        let nanos = [0, 1_000, 1_001, 2_000, 2_001, 1_024_000, u64::MAX];
        assert_eq!(nanos.map(super::bucket_of), [0, 0, 1, 1, 2, 10, 24]);
    }
}
