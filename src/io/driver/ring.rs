//! The shard's own io_uring, for direct I/O from our memory and for socket readiness.
//!
//! Entries queue up while tasks run; the executor submits them together.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use slab::Slab;

use crate::io::Event;
use crate::metrics::{self, Counter};

const SUBMISSIONS: u32 = 256;
/// Completions beyond this wait in the kernel; none is lost.
const COMPLETIONS: u32 = 2048;
const NO_OPERATION: u64 = u64::MAX;
/// Marks the write to an eventfd, whose descriptor is in the low bits.
const SIGNAL: u64 = 1 << 62;

thread_local! {
    static RING: RefCell<Option<Ring>> = const { RefCell::new(None) };
}

struct Ring {
    uring: IoUring,
    operations: Slab<Operation>,
    /// Something other than a signal waits to be submitted.
    has_operations_queued: bool,
}

enum Operation {
    Running(Option<Waker>),
    Done(i32),
    /// Its future was dropped; what the kernel may still touch waits here.
    Abandoned(#[expect(dead_code, reason = "held to be dropped")] Box<dyn Any>),
    Watching(Rc<Readiness>),
}

fn with_ring<T>(action: impl FnOnce(&mut Ring) -> T) -> T {
    RING.with_borrow_mut(|ring| action(ring.as_mut().expect("this thread is a shard")))
}

pub(in crate::io) fn start(cpu: usize, fence: BorrowedFd<'_>) -> io::Result<()> {
    let mut plain = IoUring::builder();
    plain.setup_cqsize(COMPLETIONS);
    // Completions then never interrupt the shard. Kernels before 6.1 refuse it.
    let deferred = plain
        .clone()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_taskrun_flag()
        .build(SUBMISSIONS);
    let uring = deferred.or_else(|_| plain.build(SUBMISSIONS))?;
    // SAFETY: an all-zero `cpu_set_t` is empty, and `CPU_SET` checks its index.
    let cpus = unsafe {
        let mut cpus: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut cpus);
        cpus
    };
    // The kernel's helper threads work for this shard, so they use its core.
    uring.submitter().register_iowq_aff(&cpus)?;
    uring.submitter().register_files(&[fence.as_raw_fd()])?;
    RING.set(Some(Ring {
        uring,
        operations: Slab::new(),
        has_operations_queued: false,
    }));
    Ok(())
}

pub(in crate::io) fn has_submissions() -> bool {
    with_ring(|ring| !ring.uring.submission().is_empty())
}

pub(in crate::io) fn has_operations_queued() -> bool {
    with_ring(|ring| ring.has_operations_queued)
}

/// Adds one to an eventfd with the next submission. It must stay open for as long as the process.
pub(in crate::io) fn signal(eventfd: RawFd) {
    with_ring(|ring| ring.push_entry(&signal_entry(eventfd)));
}

fn signal_entry(eventfd: RawFd) -> squeue::Entry {
    static ONE: [u8; 8] = 1u64.to_ne_bytes();
    let write = opcode::Write::new(Fd(eventfd), ONE.as_ptr(), ONE.len() as u32).build();
    write
        .flags(squeue::Flags::SKIP_SUCCESS)
        .user_data(SIGNAL | eventfd as u64)
}

/// Reads, writes and syncs; not the watches on sockets.
pub(crate) fn operations_in_flight() -> usize {
    let is_running = |it: &(_, &Operation)| matches!(it.1, Operation::Running(_));
    with_ring(|ring| ring.operations.iter().filter(is_running).count())
}

pub(in crate::io) enum Wait {
    No,
    AtMost(Duration),
    Forever,
}

/// Submits what is queued, waits for a completion if asked, and wakes the tasks concerned.
/// True if anything completed.
pub(in crate::io) fn poll_ring(wait: Wait) -> bool {
    with_ring(|ring| {
        if !matches!(wait, Wait::No) || ring.needs_kernel() {
            ring.enter(&wait);
        }

        let has_completions = !ring.uring.completion().is_empty();
        ring.reap();
        has_completions
    })
}

impl Ring {
    /// Whether there is anything to submit, or a completion that only a system call brings in.
    fn needs_kernel(&mut self) -> bool {
        let submissions = self.uring.submission();
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    fn enter(&mut self, wait: &Wait) {
        metrics::add(Counter::SystemCalls, 1);
        self.has_operations_queued = false;
        let queued = self.uring.submission().len() as u32;
        let submitter = self.uring.submitter();
        let result = match wait {
            // SAFETY: no argument is passed.
            Wait::No => unsafe {
                submitter.enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None)
            },
            Wait::AtMost(duration) => {
                let limit = Timespec::from(*duration);
                submitter.submit_with_args(1, &SubmitArgs::new().timespec(&limit))
            }
            Wait::Forever => submitter.submit_and_wait(1),
        };
        if let Err(error) = result {
            let transient = [
                libc::ETIME,
                libc::EINTR,
                libc::EBUSY,
                libc::EAGAIN,
                libc::ENOMEM,
            ];
            assert!(
                transient.contains(&error.raw_os_error().unwrap_or(0)),
                "io_uring: {error}"
            );
        }
    }

    fn push(&mut self, entry: &squeue::Entry) {
        self.push_entry(entry);
        self.has_operations_queued = true;
    }

    fn push_entry(&mut self, entry: &squeue::Entry) {
        // SAFETY: `run` makes its caller keep an entry's memory alive. Polls refer to none, and
        // signals to a static.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.enter(&Wait::No);
        }
    }

    fn reap(&mut self) {
        loop {
            let Some(completion) = self.uring.completion().next() else {
                return;
            };
            match completion.user_data() {
                NO_OPERATION => {}
                // Only a signal that failed completes, as when the kernel was short of memory.
                key @ SIGNAL.. => self.push(&signal_entry((key - SIGNAL) as RawFd)),
                _ => self.complete(&completion),
            }
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry) {
        let key = completion.user_data() as usize;
        match &mut self.operations[key] {
            Operation::Running(waker) => {
                if let Some(waker) = waker.take() {
                    waker.wake();
                }
                self.operations[key] = Operation::Done(completion.result());
            }
            Operation::Done(_) => unreachable!("an operation completes once"),
            Operation::Abandoned(_) => drop(self.operations.remove(key)),
            Operation::Watching(readiness) => {
                readiness.update(completion.result());
                if cqueue::more(completion.flags()) {
                } else if readiness.watched.get() {
                    // The kernel ends a multishot poll when the completion queue overflows.
                    let entry = readiness.poll_entry(key);
                    self.push(&entry);
                } else {
                    self.operations.remove(key);
                }
            }
        }
    }
}

/// Runs one operation and hands `resources` back with its result.
///
/// # Safety
/// All memory and descriptors that `entry` names must stay valid for as long as
/// `resources` lives, wherever it is moved.
pub(in crate::io) unsafe fn run<T: Unpin + 'static>(
    entry: squeue::Entry,
    resources: T,
) -> Running<T> {
    with_ring(|ring| {
        let key = ring.operations.insert(Operation::Running(None));
        ring.push(&entry.user_data(key as u64));
        Running {
            key,
            resources: Some(resources),
        }
    })
}

pub(in crate::io) struct Running<T: 'static> {
    key: usize,
    resources: Option<T>,
}

impl<T: Unpin> Future for Running<T> {
    type Output = (io::Result<usize>, T);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        with_ring(|ring| {
            let Operation::Done(result) = ring.operations[self.key] else {
                ring.operations[self.key] = Operation::Running(Some(cx.waker().clone()));
                return Poll::Pending;
            };
            ring.operations.remove(self.key);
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
        with_ring(|ring| match ring.operations[self.key] {
            Operation::Done(_) => drop(ring.operations.remove(self.key)),
            _ => ring.operations[self.key] = Operation::Abandoned(Box::new(resources)),
        });
    }
}

/// Edge-triggered readiness: the ring sets a flag, and whoever then finds the
/// descriptor drained or full clears it.
pub(in crate::io) struct Readiness {
    fd: RawFd,
    events: i16,
    watched: Cell<bool>,
    pub(in crate::io) readable: Cell<bool>,
    pub(in crate::io) writable: Cell<bool>,
    /// The peer will send no more. This never clears.
    pub(in crate::io) ended: Cell<bool>,
    pub(in crate::io) read_side: Event,
    pub(in crate::io) write_side: Event,
}

impl Readiness {
    fn poll_entry(&self, key: usize) -> squeue::Entry {
        let poll = opcode::PollAdd::new(Fd(self.fd), self.events as u32).multi(true);
        poll.build().user_data(key as u64)
    }

    fn update(&self, result: i32) {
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

/// Keeps a descriptor's [`Readiness`] current until dropped.
pub(in crate::io) struct Watch {
    key: usize,
    readiness: Rc<Readiness>,
}

impl Watch {
    pub(in crate::io) fn new(fd: RawFd, events: i16) -> Self {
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
        with_ring(|ring| {
            let key = ring
                .operations
                .insert(Operation::Watching(readiness.clone()));
            ring.push(&readiness.poll_entry(key));
            Self { key, readiness }
        })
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
        let cancel = opcode::AsyncCancel::new(self.key as u64);
        with_ring(|ring| ring.push(&cancel.build().user_data(NO_OPERATION)));
    }
}
