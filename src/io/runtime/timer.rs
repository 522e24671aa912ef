//! The clock, and timers that bound the executor's wait on the ring.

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
}

pub(crate) fn now() -> Instant {
    #[cfg(test)]
    if let Some(host) = crate::io::sim::current() {
        return host.now();
    }
    Instant::now()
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
    let key = None;
    Sleep { duration, key }.await;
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

struct Sleep {
    duration: Duration,
    key: Option<Key>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        TIMERS.with_borrow_mut(|timers| {
            if let Some(key) = self.key {
                let Some(waker) = timers.get_mut(&key) else {
                    return Poll::Ready(());
                };
                waker.clone_from(cx.waker());
            } else {
                let key = (Instant::now() + self.duration, TIMERS_MADE.get());
                TIMERS_MADE.set(key.1 + 1);
                timers.insert(key, cx.waker().clone());
                self.key = Some(key);
            }
            Poll::Pending
        })
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let _ = TIMERS.try_with(|timers| timers.borrow_mut().remove(&key));
        }
    }
}
