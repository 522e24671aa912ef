//! When a producer's records are meant to be sent.
//!
//! At a fixed rate the times follow from arithmetic alone, whatever the broker does. A stall
//! therefore shows in the latency of every record it delays, and a backlog takes no memory.

use super::clock::{Nanos, SECOND};

/// The run's records are evenly spaced and assigned to the producers round-robin.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub origin: Nanos,
    pub records_per_s: u64,
    pub producers: u64,
    pub producer: u64,
}

impl Schedule {
    pub fn time_of(&self, record: u64) -> Nanos {
        let index = record * self.producers + self.producer;
        let rate = self.records_per_s;
        (index / rate)
            .saturating_mul(SECOND)
            .saturating_add(self.origin + index % rate * SECOND / rate)
    }

    /// How many records have a time earlier than `time`.
    pub fn count_before(&self, time: Nanos) -> u64 {
        let (rate, time) = (self.records_per_s, time.saturating_sub(self.origin));
        let count = time / SECOND * rate + (time % SECOND * rate).div_ceil(SECOND);
        count.saturating_sub(self.producer).div_ceil(self.producers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_and_the_times_agree() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let producers = rng.u64(1..100);
            let rate_max = 10_u64.pow(rng.u32(..10));
            let schedule = Schedule {
                origin: rng.u64(..SECOND),
                records_per_s: rng.u64(1..=rate_max),
                producers,
                producer: rng.u64(..producers),
            };
            let time = rng.u64(..1_000_000 * SECOND) >> rng.u32(..50);
            let count = schedule.count_before(time);
            assert!(schedule.time_of(count) >= time);
            assert!(count == 0 || schedule.time_of(count - 1) < time);
        }
    }

    #[test]
    fn the_producers_add_up_to_the_rate() {
        let count = |producer| {
            Schedule {
                origin: 0,
                records_per_s: 1000,
                producers: 7,
                producer,
            }
            .count_before(3 * SECOND)
        };
        assert_eq!((0..7).map(count).sum::<u64>(), 3000);
    }
}
