//! A queue that any thread fills and one shard drains. Senders bound it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

use crate::io::driver::ring::Watch;
use crate::io::yield_now;

/// Letters handled before other tasks get a turn.
const LETTERS_PER_TURN_MAX: usize = 64;

pub(crate) struct Mailbox<T> {
    letters: SegQueue<T>,
    /// The receiver waits for the bell; senders ring it only then.
    waiting: AtomicBool,
    eventfd: OwnedFd,
    /// A simulated shard has no ring to hear the bell with.
    #[cfg(test)]
    simulated_bell: tokio::sync::Notify,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> io::Result<Self> {
        let eventfd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self {
            letters: SegQueue::new(),
            waiting: AtomicBool::new(false),
            eventfd,
            #[cfg(test)]
            simulated_bell: Default::default(),
        })
    }

    pub(crate) fn send(&self, letter: T) {
        self.letters.push(letter);
        #[cfg(test)]
        self.simulated_bell.notify_one();
        fence(SeqCst);
        if self.waiting.swap(false, SeqCst) {
            // Each write is an edge for the poll, so the counter is never read back.
            rustix::io::write(&self.eventfd, &1u64.to_ne_bytes()).expect("the counter has 64 bits");
        }
    }

    /// Hands each letter to `receive`, in order, for ever.
    pub(crate) async fn serve(&self, mut receive: impl FnMut(T)) {
        #[cfg(test)]
        while let Some(host) = crate::io::sim::current() {
            self.simulated_bell.notified().await;
            host.delay().await;
            std::iter::from_fn(|| self.letters.pop()).for_each(&mut receive);
        }
        let eventfd = Watch::new(self.eventfd.as_raw_fd(), libc::POLLIN);
        loop {
            let letters = std::iter::from_fn(|| self.letters.pop());
            letters.take(LETTERS_PER_TURN_MAX).for_each(&mut receive);
            eventfd.readable.set(false);
            self.waiting.store(true, SeqCst);
            fence(SeqCst);
            if self.letters.is_empty() {
                eventfd.read_side.until(|| eventfd.readable.get()).await;
            } else {
                yield_now().await;
            }
        }
    }
}
