//! The shard's own io_uring, for direct I/O from our memory and for socket readiness.
//!
//! Entries queue up while tasks run; the executor submits them together.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::{EventfdFlags, eventfd};

use super::{Call, Operation, Operations, Readiness, Wait, finish};
use crate::metrics::{self, Counter};

const SUBMISSIONS: u32 = 256;
/// Completions beyond this wait in the kernel; none is lost.
const COMPLETIONS: u32 = 2048;
const NO_OPERATION: u64 = u64::MAX;
/// Marks the write to an eventfd, whose descriptor is in the low bits.
const SIGNAL: u64 = 1 << 62;

pub(super) struct Ring {
    uring: IoUring,
    /// Something other than a signal waits to be submitted.
    has_operations_queued: bool,
}

/// Tries the newest features that the ring needs, since vendors add them to older kernels.
pub(in crate::io) fn probe() -> io::Result<()> {
    let (mut uring, ready) = (IoUring::new(2)?, eventfd(1, EventfdFlags::CLOEXEC)?);
    uring.submitter().register_files(&[ready.as_raw_fd()])?;
    let poll = opcode::PollAdd::new(Fd(ready.as_raw_fd()), libc::POLLIN as u32).multi(true);
    // SAFETY: a poll refers to no memory.
    unsafe { uring.submission().push(&poll.build()) }.map_err(io::Error::other)?;
    uring.submit_and_wait(1)?;
    let has_multishot_poll = uring.completion().any(|it| it.result() >= 0);
    match has_multishot_poll && uring.params().is_feature_ext_arg() {
        true => Ok(()),
        false => Err(io::Error::other(
            "the kernel has no multishot poll, which came with Linux 5.13",
        )),
    }
}

fn poll_entry(key: usize, readiness: &Readiness) -> squeue::Entry {
    let poll = opcode::PollAdd::new(Fd(readiness.fd), readiness.events as u32).multi(true);
    poll.build().user_data(key as u64)
}

impl Ring {
    pub(super) fn new(cpu: Option<usize>, fence: BorrowedFd<'_>) -> io::Result<Self> {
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
        if let Some(cpu) = cpu {
            // SAFETY: an all-zero `cpu_set_t` is empty, and `CPU_SET` checks its index.
            let cpus = unsafe {
                let mut cpus: libc::cpu_set_t = std::mem::zeroed();
                libc::CPU_SET(cpu, &mut cpus);
                cpus
            };
            // The kernel's helper threads work for this shard, so they use its core. Kernels
            // before 5.14 let them run anywhere.
            let _ = uring.submitter().register_iowq_aff(&cpus);
        }
        uring.submitter().register_files(&[fence.as_raw_fd()])?;
        Ok(Self {
            uring,
            has_operations_queued: false,
        })
    }

    pub(super) fn queued(&mut self) -> (bool, bool) {
        (
            !self.uring.submission().is_empty(),
            self.has_operations_queued,
        )
    }

    pub(super) fn signal(&mut self, eventfd: RawFd) {
        static ONE: [u8; 8] = 1u64.to_ne_bytes();
        let flags = match self.uring.params().is_feature_skip_cqe_on_success() {
            true => squeue::Flags::SKIP_SUCCESS,
            false => squeue::Flags::empty(),
        };
        let write = opcode::Write::new(Fd(eventfd), ONE.as_ptr(), ONE.len() as u32).build();
        self.push_entry(&write.flags(flags).user_data(SIGNAL | eventfd as u64));
    }

    pub(super) fn submit(&mut self, key: usize, call: Call, is_retry: bool) {
        // A kernel worker may wait for what the first try found busy.
        let flags = if is_retry {
            squeue::Flags::ASYNC
        } else {
            squeue::Flags::empty()
        };
        self.push(&call.entry().flags(flags).user_data(key as u64));
    }

    pub(super) fn watch(&mut self, key: usize, readiness: &Readiness) {
        self.push(&poll_entry(key, readiness));
    }

    /// The key is free once the poll's last completion has come.
    pub(super) fn unwatch(&mut self, key: usize) {
        self.push(
            &opcode::AsyncCancel::new(key as u64)
                .build()
                .user_data(NO_OPERATION),
        );
    }

    pub(super) fn poll(&mut self, wait: &Wait, operations: &mut Operations) -> bool {
        if !matches!(wait, Wait::No) || self.needs_kernel() {
            self.enter(wait);
        }
        let has_completions = !self.uring.completion().is_empty();
        loop {
            let Some(completion) = self.uring.completion().next() else {
                return has_completions;
            };
            match completion.user_data() {
                NO_OPERATION => {}
                // As when the kernel was short of memory.
                key @ SIGNAL.. if completion.result() < 0 => {
                    self.signal((key - SIGNAL) as RawFd);
                    self.has_operations_queued = true;
                }
                SIGNAL.. => {}
                _ => self.complete(&completion, operations),
            }
        }
    }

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
        // SAFETY: `driver::run` makes its caller keep an entry's memory alive. Polls refer to none, and
        // signals to a static.
        while unsafe { self.uring.submission().push(entry) }.is_err() {
            self.enter(&Wait::No);
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry, operations: &mut Operations) {
        let key = completion.user_data() as usize;
        let Operation::Watching(readiness) = &operations[key] else {
            return finish(operations, key, completion.result());
        };
        readiness.update(completion.result());
        if cqueue::more(completion.flags()) {
        } else if readiness.watched.get() {
            // The kernel ends a multishot poll when the completion queue overflows.
            self.watch(key, readiness);
        } else {
            operations.remove(key);
        }
    }
}
