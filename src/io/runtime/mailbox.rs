//! A queue that any thread fills and one shard drains. Senders bound it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

use crate::io::driver::ring::Watch;
use crate::io::yield_now;

/// Messages handled before yielding to other tasks.
const MESSAGES_PER_YIELD_MAX: usize = 64;

pub(crate) struct Mailbox<T> {
    messages: SegQueue<T>,
    /// Set while the receiver waits on the eventfd. Senders write to it only then.
    waiting: AtomicBool,
    eventfd: OwnedFd,
    /// A simulated shard has no ring to poll the eventfd with.
    #[cfg(test)]
    simulated_eventfd: tokio::sync::Notify,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            messages: SegQueue::new(),
            waiting: AtomicBool::new(false),
            eventfd,
            #[cfg(test)]
            simulated_eventfd: Default::default(),
        })
    }

    pub(crate) fn send(&self, message: T) {
        self.messages.push(message);
        #[cfg(test)]
        self.simulated_eventfd.notify_one();
        fence(SeqCst);
        if self.waiting.swap(false, SeqCst) {
            // Each write is an edge for the poll, so the counter is never read back.
            rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()).expect("the counter has 64 bits");
        }
    }

    /// Hands each message to `receive`, in order, for ever.
    pub(crate) async fn serve(&self, mut receive: impl FnMut(T)) {
        #[cfg(test)]
        while let Some(host) = crate::io::sim::current() {
            self.simulated_eventfd.notified().await;
            host.delay().await;
            std::iter::from_fn(|| self.messages.pop()).for_each(&mut receive);
        }
        let eventfd = Watch::new(self.eventfd.as_raw_fd(), libc::POLLIN);
        loop {
            let messages = std::iter::from_fn(|| self.messages.pop());
            messages.take(MESSAGES_PER_YIELD_MAX).for_each(&mut receive);
            eventfd.readable.set(false);
            self.waiting.store(true, SeqCst);
            fence(SeqCst);
            if self.messages.is_empty() {
                eventfd.read_side.until(|| eventfd.readable.get()).await;
            } else {
                yield_now().await;
            }
        }
    }
}
