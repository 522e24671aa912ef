//! Time within a run, and waiting for sockets with a deadline finer than epoll's millisecond.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

/// Nanoseconds since the run began.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MILLISECOND;

const TIMER: Token = Token(usize::MAX);

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
    pub start_wall: SystemTime,
    start_unix_ms: i64,
}

impl Clock {
    pub fn start() -> Self {
        let start_wall = SystemTime::now();
        let since_epoch = start_wall
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            start: Instant::now(),
            start_wall,
            start_unix_ms: since_epoch.as_millis() as i64,
        }
    }

    pub fn now(&self) -> Nanos {
        nanos(self.start.elapsed())
    }

    pub fn unix_ms(&self, time: Nanos) -> i64 {
        self.start_unix_ms + (time / MILLISECOND) as i64
    }
}

/// User and system time of this thread.
pub fn cpu_time() -> Duration {
    time::clock_gettime(time::ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

pub struct Waiter {
    poll: Poll,
    events: Events,
    timer: OwnedFd,
    armed_for: Nanos,
}

impl Waiter {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry()
            .register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(1024),
            timer,
            armed_for: 0,
        })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Returns the sockets' events once there are some, a signal arrives or `deadline` passes.
    pub fn wait(
        &mut self,
        now: Nanos,
        deadline: Nanos,
    ) -> io::Result<impl Iterator<Item = &mio::event::Event>> {
        if deadline > now && deadline != self.armed_for {
            let delay = deadline - now;
            let it_value = Timespec {
                tv_sec: (delay / SECOND) as _,
                tv_nsec: (delay % SECOND) as _,
            };
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value,
            };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.armed_for = deadline;
        }
        match self.poll.poll(
            &mut self.events,
            (deadline <= now).then_some(Duration::ZERO),
        ) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(self.events.iter().filter(|event| event.token() != TIMER)),
        }
    }
}
