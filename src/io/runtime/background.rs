//! Tasks that no client waits for. They run in a glommio task queue with a small share of the core.
//!
//! glommio counts the root task's sleep in the ring as work of the default queue, so after a sleep
//! it would let this queue run for long. The root task therefore passes each wake on, and a
//! background task gets at most one poll in a round.
//!
//! The epoll driver's executor has no shares, so there the root task holds wakes back instead.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use glommio::{Latency, Shares, TaskQueueHandle};

use super::executor::{plain_executor, yield_now};

const DEFAULT_QUEUE_SHARES: usize = 1000;
const SHARES: usize = 100;

thread_local! {
    static QUEUE: TaskQueueHandle = create_queue();
    static TASKS: RefCell<Vec<Arc<Task>>> = const { RefCell::new(Vec::new()) };
    /// When other tasks will have had their share, after the last poll of one of these.
    static NEXT_TURN: Cell<Instant> = Cell::new(Instant::now());

}

struct Task {
    is_runnable: AtomicBool,
    /// The executor's waker, from the first poll on.
    waker: OnceLock<Waker>,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.is_runnable.store(true, Relaxed);
    }
}

fn create_queue() -> TaskQueueHandle {
    let shares = Shares::Static(SHARES);
    glommio::executor().create_task_queue(shares, Latency::NotImportant, "background")
}

/// Starts a task that lasts as long as the shard.
pub(crate) fn spawn_background(work: impl Future<Output = Infallible> + 'static) {
    #[cfg(test)]
    if crate::io::sim::current().is_some() {
        return crate::io::spawn(async { match work.await {} });
    }
    let task = Arc::new(Task {
        is_runnable: AtomicBool::new(true),
        waker: OnceLock::new(),
    });
    TASKS.with_borrow_mut(|tasks| tasks.push(task.clone()));
    let (mut work, waker) = (Box::pin(work), Waker::from(task.clone()));
    let polled = poll_fn(move |cx| {
        task.waker.get_or_init(|| cx.waker().clone());
        task.is_runnable.store(false, Relaxed);
        super::timer::expire_coarse_time();
        let began = Instant::now();
        let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
        NEXT_TURN.set(began + began.elapsed() * (1 + DEFAULT_QUEUE_SHARES / SHARES) as u32);
        poll
    });
    if let Some(executor) = plain_executor() {
        return executor.spawn(polled).detach();
    }

    let queued = glommio::spawn_local_into(polled, QUEUE.with(|queue| *queue));
    queued.expect("the background queue exists").detach();
}

/// Lets the runnable tasks run, if their share allows. False if none is offered a turn.
pub(super) async fn offer_turn(is_otherwise_idle: bool) -> bool {
    let mut is_any_runnable = false;
    let has_share =
        || plain_executor().is_none() || is_otherwise_idle || Instant::now() >= NEXT_TURN.get();

    TASKS.with_borrow(|tasks| {
        for task in tasks
            .iter()
            .filter(|task| task.is_runnable.load(Relaxed) && has_share())
        {
            is_any_runnable = true;
            if let Some(waker) = task.waker.get() {
                waker.wake_by_ref();
            }
        }
    });
    match plain_executor() {
        _ if !is_any_runnable => {}
        Some(_) => yield_now().await,
        None => glommio::executor().yield_task_queue_now().await,
    }
    is_any_runnable
}
