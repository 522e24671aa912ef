//! Measures clients against their quotas. Shards share each meter, and lock only to look it up.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::quota::{QuotaType, ResolvedQuota};

/// An idle client may burst by this much of its quota.
const BURST_US: i64 = 1_000_000;
/// Kafka's window for `controller_mutation_rate`, so that the same requests pass.
const MUTATION_BURST_US: i64 = 11_000_000;
/// Below clients' request timeouts. Any remaining debt throttles later requests.
const THROTTLE_MAX: Duration = Duration::from_secs(20);
const DEBT_US_MAX: i64 = 3_600_000_000;
/// Beyond this many meters, clients with the same rate share one.
const METERS_MAX: usize = 10_000;

pub(crate) struct Meter {
    pub(crate) per_second: u64,
    burst_us: i64,
    created: Instant,
    /// When the quota will have covered all that was charged so far, counted from `created`.
    paid_at_us: AtomicI64,
}

impl Meter {
    fn new(per_second: u64, burst_us: i64, created: Instant) -> Self {
        Self {
            per_second,
            burst_us,
            created,
            paid_at_us: AtomicI64::new(-burst_us),
        }
    }

    pub(crate) fn of_rate(per_second: u64, created: Instant) -> Self {
        Self::new(per_second, BURST_US, created)
    }

    fn cost_us(&self, amount: u64) -> i64 {
        let cost = (u128::from(amount) * 1_000_000).div_ceil(self.per_second.max(1).into());
        cost.min(DEBT_US_MAX as u128) as i64
    }

    /// Returns the throttle time.
    pub(crate) fn charge(&self, amount: u64, now: Instant) -> Duration {
        let now_us = now.saturating_duration_since(self.created).as_micros() as i64;
        let cost_us = self.cost_us(amount);
        let after =
            |before: i64| (before.max(now_us - self.burst_us) + cost_us).min(now_us + DEBT_US_MAX);
        let owed_us = after(self.paid_at_us.update(Relaxed, Relaxed, after)) - now_us;
        Duration::from_micros(owed_us.max(0) as u64).min(THROTTLE_MAX)
    }

    /// For what was charged and then not done.
    pub(crate) fn refund(&self, amount: u64) {
        self.paid_at_us.fetch_sub(self.cost_us(amount), Relaxed);
    }
}

/// The meters, by a keyed hash of their quota, since names can be long.
#[derive(Default)]
pub(super) struct Meters(Mutex<HashMap<u64, Arc<Meter>>>, RandomState);

impl Meters {
    pub(super) fn find(&self, quota: &ResolvedQuota<'_>, now: Instant) -> Arc<Meter> {
        let mut meters = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut key = self.1.hash_one(quota);
        if meters.len() >= METERS_MAX && !meters.contains_key(&key) {
            meters.retain(|_, it| Arc::strong_count(it) > 1 || !it.charge(0, now).is_zero());
            if meters.len() >= METERS_MAX {
                key = self.1.hash_one((quota.kind, quota.rate));
            }
        }
        let burst_us = if quota.kind == QuotaType::ControllerMutation {
            MUTATION_BURST_US
        } else {
            BURST_US
        };
        let new = || Arc::new(Meter::new(quota.rate, burst_us, now));
        meters.entry(key).or_insert_with(new).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_pauses_as_told_gets_its_rate_and_one_burst() {
        let (mut rng, start) = (fastrand::Rng::with_seed(1), Instant::now());
        let (meter, mut now, mut total) = (Meter::of_rate(100_000, start), start, 0);
        for bytes in (0..1000).map(|_| rng.u64(1..50_000)) {
            total += bytes;
            now += meter.charge(bytes, now);
        }
        let earned = (now - start).as_secs_f64() * 100_000.0;
        assert!((total as f64 - earned - 100_000.0).abs() < 200.0);

        now += Duration::from_secs(600);
        assert_eq!(meter.charge(100_000, now), Duration::ZERO);
        assert_eq!(meter.charge(50_000, now), Duration::from_millis(500));
        assert_eq!(meter.charge(1 << 30, now), THROTTLE_MAX);
    }
}
