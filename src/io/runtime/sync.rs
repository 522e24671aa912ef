//! Waiting within one shard. Nothing here is `Send`, and nothing locks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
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

/// A counting semaphore that serves waiters first in, first out.
pub(crate) struct Budget {
    capacity: usize,
    used: Cell<usize>,
    next_ticket: Cell<u64>,
    queue: RefCell<BTreeMap<u64, Waker>>,
    released: Event,
}

impl Budget {
    pub(crate) fn new(capacity: usize) -> Rc<Self> {
        Rc::new(Self {
            capacity,
            used: Cell::new(0),
            next_ticket: Cell::new(0),
            queue: RefCell::default(),
            released: Event::default(),
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn used(&self) -> usize {
        self.used.get()
    }

    pub(crate) fn has_waiters(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    pub(crate) fn waiting_count(&self) -> usize {
        self.queue.borrow().len()
    }

    pub(crate) fn is_overdrawn(&self) -> bool {
        self.used.get() > self.capacity
    }

    /// Work whose size is known only afterwards waits here first, so one piece at most overdraws.
    pub(crate) async fn until_not_overdrawn(&self) {
        self.released.until(|| !self.is_overdrawn()).await;
    }

    /// An amount above the capacity counts as all of it.
    pub(crate) fn try_take(self: &Rc<Self>, amount: usize) -> Option<Permit> {
        if amount == 0 || !self.has_waiters() {
            self.acquire(amount)
        } else {
            None
        }
    }

    pub(crate) async fn take(self: &Rc<Self>, amount: usize) -> Permit {
        if let Some(permit) = self.try_take(amount) {
            return permit;
        }
        let waiter = Waiter {
            budget: self,
            number: self.next_ticket.get(),
        };
        self.next_ticket.set(waiter.number + 1);
        poll_fn(|cx| {
            let mut queue = self.queue.borrow_mut();
            let is_first = queue
                .keys()
                .next()
                .is_none_or(|first| *first == waiter.number);
            if let Some(permit) = is_first.then(|| self.acquire(amount)).flatten() {
                return Poll::Ready(permit);
            }
            queue.insert(waiter.number, cx.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Returns an amount whose permit was [`Permit::keep`]-ed.
    pub(crate) fn give_back(&self, amount: usize) {
        self.used.set(self.used.get() - amount);
        if !self.is_overdrawn() {
            self.released.notify();
            self.wake_first();
        }
    }

    fn acquire(self: &Rc<Self>, amount: usize) -> Option<Permit> {
        let amount = amount.min(self.capacity);
        (amount == 0 || self.used.get() + amount <= self.capacity).then(|| {
            self.used.set(self.used.get() + amount);
            Permit {
                budget: self.clone(),
                amount,
            }
        })
    }

    fn wake_first(&self) {
        if let Some(first) = self.queue.borrow().values().next() {
            first.wake_by_ref();
        }
    }
}

/// A place in a budget's queue, given up on drop so that waiting can be cancelled.
struct Waiter<'a> {
    budget: &'a Budget,
    number: u64,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.budget.queue.borrow_mut().remove(&self.number);
        self.budget.wake_first();
    }
}

pub(crate) struct Permit {
    budget: Rc<Budget>,
    amount: usize,
}

impl Permit {
    /// Sets the amount to what is really in use. Growing may overdraw the budget, which holds up
    /// later takers.
    pub(crate) fn resize(&mut self, amount: usize) {
        self.budget.used.set(self.budget.used.get() + amount);
        self.budget
            .give_back(std::mem::replace(&mut self.amount, amount));
    }

    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn grow(&mut self, amount: usize) {
        self.resize(self.amount + amount);
    }

    /// Keeps the amount in use until [`Budget::give_back`].
    pub(crate) fn keep(mut self) -> usize {
        std::mem::take(&mut self.amount)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.budget.give_back(self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Context;

    use super::*;

    #[test]
    fn a_small_request_does_not_overtake_a_large_one() {
        let cx = &mut Context::from_waker(Waker::noop());
        let budget = Budget::new(10);
        let held = budget.try_take(6).unwrap();
        let mut large = Box::pin(budget.take(8));
        let mut small = Box::pin(budget.take(1));
        assert!(large.as_mut().poll(cx).is_pending());
        assert!(small.as_mut().poll(cx).is_pending());
        drop(held);
        assert!(small.as_mut().poll(cx).is_pending());
        let large = large.as_mut().poll(cx);
        let small = small.as_mut().poll(cx);
        assert!(large.is_ready() && small.is_ready());
        assert_eq!(budget.used(), 9);
    }

    #[test]
    fn a_cancelled_wait_leaves_the_queue() {
        let cx = &mut Context::from_waker(Waker::noop());
        let budget = Budget::new(10);
        let _held = budget.try_take(6).unwrap();
        let mut large = Box::pin(budget.take(8));
        assert!(large.as_mut().poll(cx).is_pending());
        assert!(budget.try_take(1).is_none());
        drop(large);
        assert!(budget.try_take(1).is_some());
    }
}
