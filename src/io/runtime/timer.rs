//! The clock, and timers that bound the executor's wait in the driver.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;

use crate::io::race;

/// Longer waits are capped at this, so that a deadline cannot overflow.
const WAIT_MAX: Duration = Duration::from_hours(24 * 365 * 30);

type Key = (Instant, u64);

thread_local! {
    static TIMERS: RefCell<BTreeMap<Key, Waker>> = const { RefCell::new(BTreeMap::new()) };
    static TIMERS_MADE: Cell<u64> = const { Cell::new(0) };
    /// The last readings of the two clocks, since the running task was last polled.
    static COARSE: Cell<Option<Instant>> = const { Cell::new(None) };
    static COARSE_MS: Cell<Option<i64>> = const { Cell::new(None) };
}

pub(crate) fn now() -> Instant {
    #[cfg(test)]
    if let Some(host) = crate::io::sim::current() {
        return host.now();
    }
    let now = Instant::now();
    COARSE.set(Some(now));
    now
}

/// Like [`now`], but may be as old as the running task's last wait.
pub(crate) fn coarse_now() -> Instant {
    #[cfg(test)]
    if crate::io::sim::current().is_some() {
        return now();
    }
    COARSE.get().unwrap_or_else(now)
}

/// Like [`now_ms`], but may be as old as the running task's last wait.
pub(crate) fn coarse_now_ms() -> i64 {
    #[cfg(test)]
    if crate::io::sim::current().is_some() {
        return now_ms();
    }
    let now_ms = COARSE_MS.get().unwrap_or_else(now_ms);
    COARSE_MS.set(Some(now_ms));
    now_ms
}

pub(super) fn expire_coarse_time() {
    COARSE.set(None);
    COARSE_MS.set(None);
}

/// Wall-clock time since the Unix epoch.
pub(crate) fn now_ms() -> i64 {
    #[cfg(test)]
    if let Some(host) = crate::io::sim::current() {
        return crate::io::Host::now_ms(&host);
    }
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as i64)
}

/// Waits for `duration` from the first poll.
pub(crate) async fn sleep(duration: Duration) {
    let duration = duration.min(WAIT_MAX);
    #[cfg(test)]
    if let Some(host) = crate::io::sim::current() {
        return crate::io::Host::sleep(&host, duration).await;
    }
    let timer = Timer::default();
    Sleep { duration, timer }.await;
}

pub(crate) fn timeout<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    race(work.map(Some), sleep(limit).map(|()| None))
}

pub(in crate::io) fn time_to_next() -> Option<Duration> {
    let next = TIMERS.with_borrow(|timers| timers.keys().next().map(|key| key.0))?;
    Some(next.saturating_duration_since(Instant::now()))
}

pub(in crate::io) fn fire_due() {
    let now = Instant::now();
    TIMERS.with_borrow_mut(|timers| {
        while let Some(due) = timers.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
        }
    });
}

fn register(deadline: Instant, waker: &Waker) -> Key {
    let key = (deadline, TIMERS_MADE.get());
    TIMERS_MADE.set(key.1 + 1);
    TIMERS.with_borrow_mut(|timers| timers.insert(key, waker.clone()));
    key
}

/// For one task's many waits that mostly end before their deadline. It stays registered between
/// them, and is moved only when it has fired early. The simulation has none.
#[derive(Default)]
pub(crate) struct Timer(Option<Key>);

impl Timer {
    /// As [`timeout`].
    pub(crate) fn timeout<T>(
        &mut self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        let deadline = coarse_now() + limit.min(WAIT_MAX);
        let expired = std::future::poll_fn(move |cx| {
            let now = coarse_now();
            if now >= deadline {
                return Poll::Ready(None);
            }
            if !self.0.is_some_and(|(at, _)| now < at && at <= deadline) {
                *self = Self(Some(register(deadline, cx.waker())));
            }
            Poll::Pending
        });
        race(work.map(Some), expired)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.0 {
            let _ = TIMERS.try_with(|timers| timers.borrow_mut().remove(&key));
        }
    }
}

struct Sleep {
    duration: Duration,
    timer: Timer,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(key) = self.timer.0 else {
            self.timer.0 = Some(register(Instant::now() + self.duration, cx.waker()));
            return Poll::Pending;
        };
        TIMERS.with_borrow_mut(|timers| {
            timers.get_mut(&key).map_or(Poll::Ready(()), |waker| {
                waker.clone_from(cx.waker());
                Poll::Pending
            })
        })
    }
}
