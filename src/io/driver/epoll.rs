//! The driver for kernels and containers without io_uring.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::workers::Workers;
use super::{Operation, Operations, Readiness, Wait, finish};
use crate::metrics::{self, Counter};

const EVENTS_PER_POLL: usize = 1024;
/// The key of the timer and of the workers' eventfd, which only end the wait.
const NO_OPERATION: u64 = u64::MAX;
/// Two readings of one deadline differ by less.
const DEADLINE_ERROR: Duration = Duration::from_micros(5);

pub(super) struct Epoll {
    epoll: OwnedFd,
    events: Vec<Event>,
    /// epoll's own timeout is in whole milliseconds before Linux 5.11.
    timer: OwnedFd,
    timer_fires_at: Instant,
    pub(super) workers: Workers,
}

/// Each write is an edge, so the counter is never read back.
pub(super) fn signal(eventfd: RawFd) {
    // SAFETY: callers keep it open for as long as the process.
    let eventfd = unsafe { BorrowedFd::borrow_raw(eventfd) };
    rustix::io::write(eventfd, &1u64.to_ne_bytes()).expect("the counter has 64 bits");
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        let (epoll, workers) = (epoll::create(CreateFlags::CLOEXEC)?, Workers::new()?);
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for source in [&timer, &workers.completions.eventfd] {
            let key = EventData::new_u64(NO_OPERATION);
            epoll::add(&epoll, source, key, EventFlags::IN | EventFlags::ET)?;
        }
        Ok(Self {
            epoll,
            events: Vec::with_capacity(EVENTS_PER_POLL),
            timer,
            timer_fires_at: Instant::now(),
            workers,
        })
    }

    pub(super) fn watch(&self, key: usize, readiness: &Readiness) -> io::Result<()> {
        // epoll's flags have the values of poll's.
        let flags = EventFlags::from_bits_retain(readiness.events as u32) | EventFlags::ET;
        // SAFETY: a descriptor outlasts its watch.
        let source = unsafe { BorrowedFd::borrow_raw(readiness.fd) };
        Ok(epoll::add(
            &self.epoll,
            source,
            EventData::new_u64(key as u64),
            flags,
        )?)
    }

    pub(super) fn unwatch(&self, readiness: &Readiness) {
        // SAFETY: a descriptor outlasts its watch.
        let source = unsafe { BorrowedFd::borrow_raw(readiness.fd) };
        epoll::delete(&self.epoll, source).expect("it was watched");
    }

    /// A timer that fires earlier is left alone: that costs one more loop, not a call for each wait.
    fn set_timer(&mut self, duration: Duration) {
        let now = Instant::now();
        if self.timer_fires_at <= now || self.timer_fires_at > now + duration + DEADLINE_ERROR {
            metrics::add(Counter::SystemCalls, 1);
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: duration.try_into().expect("waits are capped"),
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
                .expect("the time is valid");
            self.timer_fires_at = now + duration;
        }
    }

    pub(super) fn poll(&mut self, wait: &Wait, operations: &mut Operations) -> bool {
        let timeout = match *wait {
            Wait::No | Wait::AtMost(Duration::ZERO) => Some(Timespec::default()),
            Wait::AtMost(duration) => {
                self.set_timer(duration);
                None
            }
            Wait::Forever => None,
        };
        metrics::add(Counter::SystemCalls, 1);
        self.events.clear();
        match epoll::wait(
            &self.epoll,
            spare_capacity(&mut self.events),
            timeout.as_ref(),
        ) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => panic!("epoll: {error}"),
        }
        for &Event { data, flags, .. } in &self.events {
            if let Some(Operation::Watching(readiness)) = operations.get(data.u64() as usize) {
                readiness.update(flags.bits() as i32);
            }
        }
        let mut has_events = !self.events.is_empty();
        while let Some((key, result)) = self.workers.next_finished() {
            finish(operations, key, result);
            has_events = true;
        }
        has_events
    }
}
