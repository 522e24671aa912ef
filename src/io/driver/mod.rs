//! How a shard waits for the kernel: in its own io_uring, or in epoll with threads for the disk.
//!
//! Both drivers make the same direct I/O calls, and report the same readiness.

mod call;
mod epoll;
pub(super) mod retry;
mod ring;
mod watch;
mod workers;

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

pub(super) use self::call::Call;
use self::epoll::Epoll;
use self::ring::Ring;
pub(super) use self::ring::probe as probe_ring;
use self::watch::Readiness;
pub(super) use self::watch::Watch;
use crate::config::Driver;

thread_local! {
    static REACTOR: RefCell<Option<Reactor>> = const { RefCell::new(None) };
}

struct Reactor {
    backend: Backend,
    operations: Operations,
}

enum Backend {
    Ring(Box<Ring>),
    Epoll(Box<Epoll>),
}

type Operations = Slab<Operation>;

enum Operation {
    Running(Option<Waker>),
    /// A count, or a negated error number.
    Done(i32),
    /// Its future was dropped; what the kernel may still touch waits here.
    Abandoned(#[expect(dead_code, reason = "held to be dropped")] Box<dyn Any>),
    Watching(Rc<Readiness>),
}

pub(super) enum Wait {
    No,
    AtMost(Duration),
    Forever,
}

fn with_reactor<T>(action: impl FnOnce(&mut Reactor) -> T) -> T {
    REACTOR.with_borrow_mut(|reactor| action(reactor.as_mut().expect("this thread is a shard")))
}

/// `fence` stays open until the shard's last write has ended, even after a kill.
pub(super) fn start(driver: Driver, cpu: Option<usize>, fence: BorrowedFd<'_>) -> io::Result<()> {
    let backend = match driver {
        Driver::IoUring => Backend::Ring(Box::new(Ring::new(cpu, fence)?)),
        // A process keeps its descriptors until each of its threads has left the kernel.
        Driver::Epoll => Backend::Epoll(Box::new(Epoll::new()?)),
    };
    REACTOR.set(Some(Reactor {
        backend,
        operations: Slab::new(),
    }));
    Ok(())
}

/// Whether anything waits for the next [`poll`], and whether some of that is more than a signal.
pub(super) fn queued() -> (bool, bool) {
    with_reactor(|reactor| match &mut reactor.backend {
        Backend::Ring(ring) => ring.queued(),
        Backend::Epoll(_) => (false, false),
    })
}

/// Adds one to an eventfd, by the next [`poll`]. It must stay open for as long as the process.
pub(super) fn signal(eventfd: RawFd) {
    with_reactor(|reactor| match &mut reactor.backend {
        Backend::Ring(ring) => ring.signal(eventfd),
        Backend::Epoll(_) => epoll::signal(eventfd),
    });
}

/// Reads, writes and syncs; not the watches on sockets.
pub(crate) fn operations_in_flight() -> usize {
    let is_running = |it: &(_, &Operation)| matches!(it.1, Operation::Running(_));
    with_reactor(|reactor| reactor.operations.iter().filter(is_running).count())
}

/// Submits what is queued, waits for an event if asked, and wakes the tasks concerned.
/// True if there was any event.
pub(super) fn poll(wait: Wait) -> bool {
    with_reactor(
        |Reactor {
             backend,
             operations,
         }| match backend {
            Backend::Ring(ring) => ring.poll(&wait, operations),
            Backend::Epoll(epoll) => epoll.poll(&wait, operations),
        },
    )
}

fn finish(operations: &mut Operations, key: usize, result: i32) {
    match std::mem::replace(&mut operations[key], Operation::Done(result)) {
        Operation::Running(waker) => waker.into_iter().for_each(Waker::wake),
        Operation::Abandoned(_) => drop(operations.remove(key)),
        Operation::Done(_) | Operation::Watching(_) => unreachable!("a call finishes once"),
    }
}

/// Makes one call and hands `resources` back with its result. Unless it is a retry, the ring first
/// tries it without blocking.
///
/// # Safety
/// All memory and descriptors that `call` names must stay valid for as long as
/// `resources` lives, wherever it is moved.
pub(super) unsafe fn run<T: Unpin + 'static>(
    call: Call,
    is_retry: bool,
    resources: T,
) -> Running<T> {
    with_reactor(|reactor| {
        let key = reactor.operations.insert(Operation::Running(None));
        match &mut reactor.backend {
            Backend::Ring(ring) => ring.submit(key, call, is_retry),
            Backend::Epoll(epoll) => epoll.workers.submit(key, call),
        }
        Running {
            key,
            resources: Some(resources),
        }
    })
}

pub(super) struct Running<T: 'static> {
    key: usize,
    resources: Option<T>,
}

impl<T: Unpin> Future for Running<T> {
    type Output = (io::Result<usize>, T);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        with_reactor(|reactor| {
            let Operation::Done(result) = reactor.operations[self.key] else {
                reactor.operations[self.key] = Operation::Running(Some(cx.waker().clone()));
                return Poll::Pending;
            };
            reactor.operations.remove(self.key);
            let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
            Poll::Ready((
                result,
                self.resources.take().expect("not polled after its end"),
            ))
        })
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else {
            return;
        };
        with_reactor(|reactor| match reactor.operations[self.key] {
            Operation::Done(_) => drop(reactor.operations.remove(self.key)),
            _ => reactor.operations[self.key] = Operation::Abandoned(Box::new(resources)),
        });
    }
}
