//! Lets any thread wake a task on one shard. Only a parked shard needs the kernel for that: one that is
//! running looks at its notifiers between rounds of tasks.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use rustix::event::{EventfdFlags, eventfd};

use crate::io::Event;
use crate::io::driver::{self, Watch};

const RUNNING: u8 = 0;
const NOTIFIED: u8 = 1;
const PARKED: u8 = 2;

thread_local! {
    static SERVED: RefCell<Vec<Rc<Served>>> = const { RefCell::new(Vec::new()) };
}

#[repr(align(128))]
pub(crate) struct Notifier {
    state: AtomicU8,
    eventfd: OwnedFd,
    /// A simulated shard has no driver to poll the eventfd with.
    #[cfg(test)]
    simulated_eventfd: tokio::sync::Notify,
}

struct Served {
    notifier: Arc<Notifier>,
    is_due: Cell<bool>,
    became_due: Event,
}

impl Notifier {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            state: AtomicU8::new(RUNNING),
            eventfd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            #[cfg(test)]
            simulated_eventfd: Default::default(),
        }))
    }

    /// Returns whether the shard must be woken.
    fn set(&self) -> bool {
        #[cfg(test)]
        self.simulated_eventfd.notify_one();
        self.state.swap(NOTIFIED, SeqCst) == PARKED
    }

    pub(crate) fn notify(&self) {
        if self.set() {
            // Each write is an edge for the poll, so the counter is never read back.
            rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()).expect("the counter has 64 bits");
        }
    }

    /// For a shard, and a notifier that is never dropped. With io_uring, one system call wakes any
    /// number.
    pub(crate) fn notify_through_driver(&self) {
        if self.set() {
            driver::signal(self.eventfd.as_raw_fd());
        }
    }

    /// Calls `work` after each notification, for ever. One call may stand for several.
    pub(crate) async fn serve(self: &Arc<Self>, mut work: impl FnMut()) {
        #[cfg(test)]
        while let Some(host) = crate::io::sim::current() {
            self.simulated_eventfd.notified().await;
            host.delay().await;
            work();
        }
        let _ends_the_wait = loop {
            match Watch::new(self.eventfd.as_raw_fd(), libc::POLLIN) {
                Ok(watch) => break watch,
                // The user's other processes may have used up fs.epoll.max_user_watches.
                Err(error) => tracing::error!(%error, "cannot watch an eventfd"),
            }
            crate::io::sleep(std::time::Duration::from_secs(1)).await;
        };

        let served = Rc::new(Served {
            notifier: self.clone(),
            is_due: Cell::new(false),
            became_due: Event::default(),
        });
        SERVED.with_borrow_mut(|all| all.push(served.clone()));
        loop {
            served.became_due.until(|| served.is_due.take()).await;
            work();
        }
    }
}

/// Wakes the tasks that have been notified. False if there are none.
pub(super) fn wake_notified() -> bool {
    SERVED.with_borrow(|all| {
        let mut is_any = false;
        for served in all {
            let state = &served.notifier.state;
            if state.load(SeqCst) == NOTIFIED {
                // A swap, so that the task sees what any later notifier wrote too.
                state.swap(RUNNING, SeqCst);
                served.is_due.set(true);
                served.became_due.notify();
                is_any = true;
            }
        }
        is_any
    })
}

/// Runs `wait`, which a notification then ends. Does nothing if there has been one already.
pub(super) fn park(wait: impl FnOnce()) {
    let change = |from, to| {
        let change_one = |it: &Rc<Served>| {
            (it.notifier.state.compare_exchange(from, to, SeqCst, SeqCst)).is_ok()
        };
        SERVED.with_borrow(|all| all.iter().filter(|it| !change_one(it)).count() == 0)
    };
    if change(RUNNING, PARKED) {
        wait();
    }
    change(PARKED, RUNNING);
}
