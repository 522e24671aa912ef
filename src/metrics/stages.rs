//! Where a Produce request's time goes, as one histogram for each stage.

use std::cell::RefCell;
use std::time::Instant;

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// From reading its length until its batches have arrived and are checked.
    Socket,
    /// Until a shard that owns some of its partitions takes it up.
    Mesh,
    /// Until that shard's appends are durable.
    Disk,
    /// Until the followers in sync have them too. Only appends that wait for that count.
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

pub(super) type Stages = [Histogram; STAGE_NAMES.len()];

thread_local! {
    static STAGES: RefCell<Stages> = const {
        RefCell::new([Histogram { counts: [0; BUCKETS], sum_nanos: 0 }; _])
    };
}

fn bucket_of(nanos: u64) -> usize {
    let power = nanos.div_ceil(1000).next_power_of_two().trailing_zeros();
    (power as usize).min(BUCKETS - 1)
}

/// Returns `end`, where the next stage starts.
pub(crate) fn time(stage: Stage, start: Instant, end: Instant) -> Instant {
    let nanos = end.saturating_duration_since(start).as_nanos() as u64;
    STAGES.with_borrow_mut(|stages| {
        let histogram = &mut stages[stage as usize];
        histogram.counts[bucket_of(nanos)] += 1;
        histogram.sum_nanos = histogram.sum_nanos.wrapping_add(nanos);
    });
    end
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
