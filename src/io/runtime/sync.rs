//! Waiting within one shard. Nothing here is `Send`, and nothing locks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Runs both futures until one ends; `first` wins a tie.
pub(crate) fn race<T>(
    first: impl Future<Output = T>,
    second: impl Future<Output = T>,
) -> impl Future<Output = T> {
    Race { first, second }
}

pin_project_lite::pin_project! {
    /// An `async fn` would hold each future twice, and nested races would double that again.
    struct Race<A, B> {
        #[pin]
        second: B,
        #[pin]
        first: A,
    }
}

impl<A: Future, B: Future<Output = A::Output>> Future for Race<A, B> {
    type Output = A::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<A::Output> {
        let both = self.project();
        match both.first.poll(cx) {
            Poll::Pending => both.second.poll(cx),
            ready => ready,
        }
    }
}

/// Tells waiters to look at their condition again.
#[derive(Default)]
pub(crate) struct Event {
    waiters: RefCell<Vec<Waker>>,
}

impl Event {
    pub(crate) fn notify(&self) {
        let mut waiters = self.waiters.borrow_mut();
        if !waiters.is_empty() {
            waiters.drain(..).for_each(Waker::wake);
        }
    }

    pub(crate) fn register(&self, waker: &Waker) {
        let mut waiters = self.waiters.borrow_mut();
        if !waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }

    pub(crate) async fn until(&self, mut condition: impl FnMut() -> bool) {
        poll_fn(|cx| {
            if condition() {
                return Poll::Ready(());
            }
            self.register(cx.waker());
            Poll::Pending
        })
        .await;
    }
}
