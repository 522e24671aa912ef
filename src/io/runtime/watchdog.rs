//! Wakes a shard that has work and makes no progress, and reports stalls.
//!
//! glommio can park with runnable tasks if its preemption timer fires just
//! before they would run. A wake from another thread gets it going again.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

const STALL_REPORTED_AFTER: Duration = Duration::from_millis(500);

/// One shard's progress counters, on a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Liveness {
    iterations: AtomicU64,
    working: AtomicBool,
    stalls: AtomicU64,
    waker: OnceLock<Waker>,
}

impl Liveness {
    pub(crate) fn stalls(&self) -> u64 {
        self.stalls.load(Relaxed)
    }

    /// Runs a wait that does not count as a stall, however long it takes.
    pub(in crate::io) fn while_idle<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.working.store(false, Relaxed);
        let outcome = wait();
        self.record_progress();
        self.working.store(true, Relaxed);
        outcome
    }

    pub(in crate::io) fn record_progress(&self) {
        self.iterations
            .store(self.iterations.load(Relaxed) + 1, Relaxed);
    }

    pub(in crate::io) fn attach(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
        self.working.store(true, Relaxed);
    }
}

struct Watched {
    liveness: Arc<Liveness>,
    iterations_seen: u64,
    stuck_since: Option<Instant>,
    reported: bool,
}

pub(crate) struct Watchdog {
    shards: Vec<Watched>,
}

impl Watchdog {
    /// How often [`Watchdog::check`] should be called, unless it says otherwise.
    pub(crate) const PERIOD: Duration = Duration::from_millis(20);
    const IDLE_PERIOD: Duration = Duration::from_millis(100);
    /// Timers and heartbeats alone cause fewer event loop iterations than this between two checks.
    const IDLE_ITERATIONS_MAX: u64 = 40;

    pub(crate) fn new(livenesses: impl Iterator<Item = Arc<Liveness>>) -> Self {
        let watch = |liveness| Watched {
            liveness,
            iterations_seen: 0,
            stuck_since: None,
            reported: false,
        };
        Self {
            shards: livenesses.map(watch).collect(),
        }
    }

    /// Returns when to check next.
    pub(crate) fn check(&mut self, now: Instant) -> Duration {
        let is_idle = self.shards.iter().all(
            |Watched {
                 liveness,
                 iterations_seen,
                 ..
             }| {
                !liveness.working.load(Relaxed)
                    && liveness.iterations.load(Relaxed) - iterations_seen
                        < Self::IDLE_ITERATIONS_MAX
            },
        );
        for (shard, watched) in self.shards.iter_mut().enumerate() {
            let liveness = &watched.liveness;
            let iterations = liveness.iterations.load(Relaxed);
            if std::mem::replace(&mut watched.iterations_seen, iterations) != iterations
                || !liveness.working.load(Relaxed)
            {
                watched.stuck_since = None;
                watched.reported = false;
                continue;
            }
            if let Some(waker) = liveness.waker.get() {
                waker.wake_by_ref();
            }
            let stuck_for = now - *watched.stuck_since.get_or_insert(now);
            if stuck_for >= STALL_REPORTED_AFTER && !std::mem::replace(&mut watched.reported, true)
            {
                liveness.stalls.fetch_add(1, Relaxed);
                tracing::warn!(shard, ?stuck_for, "shard has work but makes no progress");
            }
        }
        if is_idle {
            Self::IDLE_PERIOD
        } else {
            Self::PERIOD
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Wake;

    use super::*;

    struct Wakes(AtomicU64);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn only_a_stuck_shard_is_woken_and_reported_once() {
        let (liveness, wakes) = (
            Arc::<Liveness>::default(),
            Arc::new(Wakes(AtomicU64::new(0))),
        );
        let mut watchdog = Watchdog::new([liveness.clone()].into_iter());
        let at = {
            let start = Instant::now();
            move |seconds| start + Duration::from_secs(seconds)
        };
        liveness.attach(wakes.clone().into());
        liveness.while_idle(|| (0..3).for_each(|second| _ = watchdog.check(at(second))));
        watchdog.check(at(3));
        assert_eq!((wakes.0.load(Relaxed), liveness.stalls()), (0, 0));
        (4..8).for_each(|second| _ = watchdog.check(at(second)));
        assert_eq!((wakes.0.load(Relaxed), liveness.stalls()), (4, 1));
    }
}
