//! Whether a socket can be read or written.

use std::cell::Cell;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;

use super::{Backend, Operation, Reactor, with_reactor};
use crate::io::Event;

/// Edge-triggered readiness: the driver sets a flag, and whoever then finds the
/// descriptor drained or full clears it.
pub(in crate::io) struct Readiness {
    pub(super) fd: RawFd,
    pub(super) events: i16,
    pub(super) watched: Cell<bool>,
    pub(in crate::io) readable: Cell<bool>,
    pub(in crate::io) writable: Cell<bool>,
    /// The peer will send no more. This never clears.
    pub(in crate::io) ended: Cell<bool>,
    pub(in crate::io) read_side: Event,
    pub(in crate::io) write_side: Event,
}

impl Readiness {
    pub(super) fn update(&self, result: i32) {
        // After an error both sides try their system call, which tells them more.
        let events = if result < 0 {
            libc::POLLIN | libc::POLLOUT
        } else {
            result as i16
        };
        let failed = libc::POLLERR | libc::POLLHUP;
        if events & (libc::POLLRDHUP | failed) != 0 {
            self.ended.set(true);
        }
        if events & (libc::POLLIN | libc::POLLRDHUP | failed) != 0 {
            self.readable.set(true);
            self.read_side.notify();
        }
        if events & (libc::POLLOUT | failed) != 0 {
            self.writable.set(true);
            self.write_side.notify();
        }
    }
}

/// Keeps a descriptor's [`Readiness`] current until dropped. The descriptor must outlast it.
pub(in crate::io) struct Watch {
    key: usize,
    readiness: Rc<Readiness>,
}

impl Watch {
    pub(in crate::io) fn new(fd: RawFd, events: i16) -> io::Result<Self> {
        let readiness = Rc::new(Readiness {
            fd,
            events,
            watched: Cell::new(true),
            readable: Cell::new(true),
            writable: Cell::new(true),
            ended: Cell::new(false),
            read_side: Event::default(),
            write_side: Event::default(),
        });
        with_reactor(
            |Reactor {
                 backend,
                 operations,
             }| {
                let slot = operations.vacant_entry();
                let key = slot.key();
                match backend {
                    Backend::Ring(ring) => ring.watch(key, &readiness),
                    Backend::Epoll(epoll) => epoll.watch(key, &readiness)?,
                }
                slot.insert(Operation::Watching(readiness.clone()));
                Ok(Self { key, readiness })
            },
        )
    }
}

impl std::ops::Deref for Watch {
    type Target = Readiness;

    fn deref(&self) -> &Readiness {
        &self.readiness
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.readiness.watched.set(false);
        with_reactor(
            |Reactor {
                 backend,
                 operations,
             }| match backend {
                Backend::Ring(ring) => ring.unwatch(self.key),
                Backend::Epoll(epoll) => {
                    epoll.unwatch(&self.readiness);
                    operations.remove(self.key);
                }
            },
        );
    }
}
