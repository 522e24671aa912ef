//! A shard's executor, with the driver polled from its root task. It is glommio's with io_uring.
//! glommio cannot start without that, so the epoll driver has `async-executor`'s.
//!
//! Tasks run first in, first out. The root task yields to them; when a whole
//! round passes in which none ran, the shard is idle and waits in the driver.
//! So every task must come from [`spawn`] or [`background`], and be woken from this thread.

use std::cell::{Cell, OnceCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use async_executor::LocalExecutor;
use futures_util::FutureExt;
use glommio::{LocalExecutorBuilder, Placement, TaskQueueHandle};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{background, notifier, timer};
use crate::config::Driver;
use crate::io::Liveness;
use crate::io::driver::{self, Wait};
use crate::metrics::{self, Counter};

/// How many rounds of tasks may run before the driver is polled for completions.
const ROUNDS_PER_POLL_MAX: u32 = 4;

thread_local! {
    static POLLS: Cell<u64> = const { Cell::new(0) };
    static WITHOUT_GLOMMIO: OnceCell<&'static LocalExecutor<'static>> = const { OnceCell::new() };
}

/// `None` on a shard that glommio runs.
pub(super) fn plain_executor() -> Option<&'static LocalExecutor<'static>> {
    WITHOUT_GLOMMIO.with(|it| it.get().copied())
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
    if let Some(executor) = plain_executor() {
        return executor.spawn(counted).detach();
    }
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

pub(crate) struct ShardThread<'a> {
    pub(crate) driver: Driver,
    /// The CPU to pin it to.
    pub(crate) cpu: Option<usize>,
    /// Stays open until the shard's last write has ended, even after a kill.
    pub(crate) fence: BorrowedFd<'a>,
    pub(crate) liveness: Arc<Liveness>,
    pub(crate) spin_limit: Duration,
}

impl ShardThread<'_> {
    /// Makes the calling thread a shard, calls `start` there, and runs the tasks that it spawns
    /// until the process ends. Returns only if one of the first two fails.
    pub(crate) fn run(
        self,
        start: impl FnOnce() -> io::Result<()> + 'static,
    ) -> io::Result<Infallible> {
        let root = run_root_task(self.liveness, self.spin_limit, start);
        if self.driver == Driver::IoUring {
            // glommio's own rings carry no data, so they are as small as it allows.
            let executor =
                LocalExecutorBuilder::new(self.cpu.map_or(Placement::Unbound, Placement::Fixed))
                    .io_memory(0)
                    .ring_depth(16)
                    .preempt_timer(Duration::from_secs(1))
                    .make()
                    .map_err(|error| io::Error::other(error.to_string()))?;
            driver::start(self.driver, self.cpu, self.fence)?;
            return executor.run(root);
        }
        if let Some(cpu) = self.cpu {
            let mut cpus = CpuSet::new();
            cpus.set(cpu);
            sched_setaffinity(None, &cpus)?;
        }
        driver::start(self.driver, self.cpu, self.fence)?;
        let executor = WITHOUT_GLOMMIO.with(|it| *it.get_or_init(|| Box::leak(Box::default())));
        let root = executor.spawn(root);
        while !root.is_finished() {
            executor.try_tick();
        }
        root.now_or_never().expect("it has finished")
    }
}

async fn run_root_task(
    liveness: Arc<Liveness>,
    spin_limit: Duration,
    start: impl FnOnce() -> io::Result<()>,
) -> io::Result<Infallible> {
    liveness.attach(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    start()?;
    loop {
        liveness.record_progress();
        if !run_tasks().await {
            driver::poll(Wait::No);
        } else if !spin(spin_limit) {
            let wait = timer::time_to_next().map_or(Wait::Forever, Wait::AtMost);
            notifier::park(|| {
                metrics::add(Counter::Parks, 1);
                liveness.while_idle(|| driver::poll(wait));
            });
        }
        timer::fire_due();
    }
}

/// Runs tasks until they have something for the kernel. True if none is left runnable.
async fn run_tasks() -> bool {
    for _ in 0..ROUNDS_PER_POLL_MAX {
        // Signals wait for one more round. If that is idle, they go with the call that parks.
        let (polls_before, had_signals) = (POLLS.get(), driver::queued().0);
        notifier::wake_notified();
        yield_now().await;
        if background::offer_turn(POLLS.get() == polls_before).await {
            break;
        }
        if POLLS.get() == polls_before {
            return true;
        }
        if had_signals || driver::queued().1 {
            break;
        }
    }
    false
}

/// Polls the driver for at most `limit`. True if there is work.
fn spin(limit: Duration) -> bool {
    if limit.is_zero() {
        return false;
    }
    let end = Instant::now() + timer::time_to_next().map_or(limit, |next| next.min(limit));
    while !driver::poll(Wait::No) && !notifier::wake_notified() {
        if Instant::now() >= end {
            return false;
        }
        // The kernel's helpers for writes and syncs need this same core.
        std::thread::yield_now();
    }
    true
}
