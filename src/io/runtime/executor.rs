//! One pinned glommio executor, with our ring driven from its root task.
//!
//! Tasks run first in, first out. The root task yields to them; when a whole
//! round passes in which none ran, the shard is idle and waits in the ring.
//! So every task must come from [`spawn`] or [`background`], and be woken from this thread.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::BorrowedFd;
use std::task::Poll;
use std::time::{Duration, Instant};

use glommio::{LocalExecutorBuilder, Placement, TaskQueueHandle};

use super::{background, notifier, timer};
use crate::io::Liveness;
use crate::io::driver::ring::{self, Wait};
use crate::metrics::{self, Counter};

/// How many rounds of tasks may run before the ring is polled for completions.
const ROUNDS_PER_POLL_MAX: u32 = 4;

thread_local! {
    static POLLS: Cell<u64> = const { Cell::new(0) };
}

/// Starts a task after those that are runnable now.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    let mut task = Box::pin(task);
    #[cfg(test)]
    if let Some(host) = crate::io::sim::current() {
        return crate::io::Host::spawn(&host, task);
    }
    let counted = poll_fn(move |cx| {
        POLLS.set(POLLS.get() + 1);
        timer::expire_coarse_time();
        task.as_mut().poll(cx)
    });
    let queued = glommio::spawn_local_into(counted, TaskQueueHandle::default());
    queued.expect("the default queue exists").detach();
}

/// Lets every other runnable task run once.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Pins the calling thread to `cpu`, calls `start` there, and runs the tasks that
/// it spawns until the process ends. Returns only if one of the first two fails.
///
/// `fence` stays open until the shard's last write has ended, even after a kill.
pub(crate) fn run_pinned(
    cpu: usize,
    fence: BorrowedFd<'_>,
    liveness: &Liveness,
    spin_limit: Duration,
    start: impl FnOnce() -> io::Result<()>,
) -> io::Result<Infallible> {
    // glommio's own rings carry no data, so they are as small as it allows.
    let executor = LocalExecutorBuilder::new(Placement::Fixed(cpu))
        .io_memory(0)
        .ring_depth(16)
        .preempt_timer(Duration::from_secs(1))
        .make()
        .map_err(|error| io::Error::other(error.to_string()))?;
    ring::start(cpu, fence)?;
    executor.run(async {
        liveness.attach(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        start()?;
        loop {
            liveness.record_progress();
            if !run_tasks().await {
                ring::poll_ring(Wait::No);
            } else if !spin(spin_limit) {
                let wait = timer::time_to_next().map_or(Wait::Forever, Wait::AtMost);
                notifier::park(|| {
                    metrics::add(Counter::Parks, 1);
                    liveness.while_idle(|| ring::poll_ring(wait));
                });
            }
            timer::fire_due();
        }
    })
}

/// Runs tasks until they have something for the kernel. True if none is left runnable.
async fn run_tasks() -> bool {
    for _ in 0..ROUNDS_PER_POLL_MAX {
        // Signals wait for one more round. If that is idle, they go with the call that parks.
        let (polls_before, had_signals) = (POLLS.get(), ring::has_submissions());
        notifier::wake_notified();
        yield_now().await;
        if background::offer_turn().await {
            break;
        }
        if POLLS.get() == polls_before {
            return true;
        }
        if had_signals || ring::has_operations_queued() {
            break;
        }
    }
    false
}

/// Polls the ring for at most `limit`. True if there is work.
fn spin(limit: Duration) -> bool {
    if limit.is_zero() {
        return false;
    }
    let end = Instant::now() + timer::time_to_next().map_or(limit, |next| next.min(limit));
    while !ring::poll_ring(Wait::No) && !notifier::wake_notified() {
        if Instant::now() >= end {
            return false;
        }
        // The kernel's helpers for writes and syncs need this same core.
        std::thread::yield_now();
    }
    true
}
