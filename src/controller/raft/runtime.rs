//! openraft's tasks, clock and randomness, from [`crate::io`].

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use openraft::AsyncRuntime;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::channels::{Channels, Lock};
use crate::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(std::time::Instant);

impl openraft::Instant for Moment {
    fn now() -> Self {
        Self(io::now())
    }

    fn checked_add(&self, duration: Duration) -> Option<Self> {
        self.0.checked_add(duration).map(Self)
    }

    fn checked_sub(&self, duration: Duration) -> Option<Self> {
        self.0.checked_sub(duration).map(Self)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - duration)
    }
}

impl SubAssign<Duration> for Moment {
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}

#[derive(Debug)]
pub(crate) struct Runtime;

/// A future with a time limit. It has a name because openraft asks for one that borrows.
pub(crate) struct Limited<F> {
    work: std::pin::Pin<Box<F>>,
    limit: LocalBoxFuture<'static, ()>,
}

impl<F: Future> Future for Limited<F> {
    type Output = Result<F::Output, &'static str>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        match self.work.as_mut().poll(cx) {
            std::task::Poll::Pending => self.limit.poll_unpin(cx).map(|()| Err("timed out")),
            done => done.map(Ok),
        }
    }
}

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::Canceled;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = LocalBoxFuture<'static, ()>;
    type Instant = Moment;
    type TimeoutError = &'static str;
    type Timeout<R, F: Future<Output = R>> = Limited<F>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = Channels;
    type Watch = Channels;
    type Oneshot = Channels;
    type Mutex<T: 'static> = Lock<T>;

    fn spawn<F: Future<Output: 'static> + 'static>(task: F) -> Self::JoinHandle<F::Output> {
        let (done, handle) = oneshot::channel();
        io::spawn(async move { drop(done.send(task.await)) });
        handle
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Self::sleep_until(Moment(io::now() + duration))
    }

    fn sleep_until(deadline: Moment) -> Self::Sleep {
        Box::pin(async move { io::sleep(deadline - Moment(io::now())).await })
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, work: F) -> Limited<F> {
        Self::timeout_at(Moment(io::now() + duration), work)
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Moment, work: F) -> Limited<F> {
        Limited {
            work: Box::pin(work),
            limit: Self::sleep_until(deadline),
        }
    }

    /// A panic ends the process.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(u64::from_ne_bytes(io::system::random_bytes()))
    }

    fn new(_: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, _: F) -> T {
        unreachable!("only openraft's own tests block, and a shard never does")
    }
}
