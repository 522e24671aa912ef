//! Limits what one shard's tasks hold at once: memory, or permits to do something.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::memory_pool::{LOAN_BYTES, MemoryPool, Reservation};
use crate::io::{Event, race, sleep};

/// A shard that returns memory wakes no other, so one that waits for a loan looks this often.
const POOL_RECHECK: Duration = Duration::from_millis(2);

/// A counting semaphore that serves waiters first in, first out.
pub(crate) struct Budget {
    /// What it has without borrowing.
    floor: usize,
    pool: Option<Arc<MemoryPool>>,
    borrowed: Cell<usize>,
    used: Cell<usize>,
    next_ticket: Cell<u64>,
    queue: RefCell<BTreeMap<u64, Waker>>,
    released: Event,
}

impl Budget {
    pub(crate) fn new(capacity: usize) -> Rc<Self> {
        Self::with_pool(capacity, None)
    }

    /// Beyond `floor` bytes it borrows from `pool`.
    pub(crate) fn borrowing(floor: usize, pool: &Arc<MemoryPool>) -> Rc<Self> {
        Self::with_pool(floor, Some(pool.clone()))
    }

    fn with_pool(floor: usize, pool: Option<Arc<MemoryPool>>) -> Rc<Self> {
        Rc::new(Self {
            floor,
            pool,
            borrowed: Cell::new(0),
            used: Cell::new(0),
            next_ticket: Cell::new(0),
            queue: RefCell::default(),
            released: Event::default(),
        })
    }

    /// With a pool this leaves out the floor, so that it does not depend on the number of shards.
    pub(crate) fn capacity(&self) -> usize {
        self.pool.as_ref().map_or(self.floor, |pool| pool.limit())
    }

    pub(crate) fn used(&self) -> usize {
        self.used.get()
    }

    /// Includes what other shards have borrowed from the same pool.
    pub(crate) fn used_on_node(&self) -> usize {
        let by_others = |pool: &Arc<MemoryPool>| pool.used().saturating_sub(self.borrowed.get());
        self.used() + self.pool.as_ref().map_or(0, by_others)
    }

    pub(crate) fn available(&self) -> usize {
        let own = (self.floor + self.borrowed.get()).saturating_sub(self.used());
        own + self.pool.as_ref().map_or(0, |pool| pool.available())
    }

    pub(crate) fn has_waiters(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    pub(crate) fn waiting_count(&self) -> usize {
        self.queue.borrow().len()
    }

    pub(crate) fn is_overdrawn(&self) -> bool {
        self.used() > self.floor
            && (self.pool.as_ref()).is_none_or(|it| it.used() as isize > it.lendable())
    }

    /// Work whose size is known only afterwards waits here first, so one piece at most overdraws.
    pub(crate) async fn until_not_overdrawn(&self) {
        while self.is_overdrawn() {
            // Boxed, since every request's task would otherwise have room for it.
            Box::pin(self.until_or_recheck(|| !self.is_overdrawn())).await;
        }
    }

    async fn until_or_recheck(&self, condition: impl FnMut() -> bool) {
        let holds = self.released.until(condition);
        match self.pool {
            Some(_) => race(holds, sleep(POOL_RECHECK)).await,
            None => holds.await,
        }
    }

    /// An amount above the capacity counts as all of it.
    pub(crate) fn try_take(self: &Rc<Self>, amount: usize) -> Option<Permit> {
        if amount == 0 || !self.has_waiters() {
            self.acquire(amount, None)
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
            number: self.next_ticket.replace(self.next_ticket.get() + 1),
        };
        let permit = poll_fn(|cx| {
            let mut queue = self.queue.borrow_mut();
            queue.insert(waiter.number, cx.waker().clone());
            match (queue.keys().next() == Some(&waiter.number), &self.pool) {
                (false, _) => Poll::Pending,
                (true, Some(pool)) => Poll::Ready(Err(pool)),
                (true, None) => self
                    .acquire(amount, None)
                    .map_or(Poll::Pending, |it| Poll::Ready(Ok(it))),
            }
        });
        match permit.await {
            Ok(permit) => permit,
            Err(pool) => Box::pin(self.wait_for_loan(amount, pool)).await,
        }
    }

    /// For the first in the queue.
    async fn wait_for_loan(self: &Rc<Self>, amount: usize, pool: &MemoryPool) -> Permit {
        let mut permit = None;
        let mut reservation = Reservation::new(pool, amount.min(self.capacity()));
        loop {
            let has_permit = || {
                reservation.extend();
                permit = self.acquire(amount, Some(&reservation));
                permit.is_some()
            };
            self.until_or_recheck(has_permit).await;
            if let Some(permit) = permit {
                return permit;
            }
        }
    }

    /// Returns an amount whose permit was [`Permit::keep`]-ed.
    pub(crate) fn give_back(&self, amount: usize) {
        self.used.set(self.used.get() - amount);
        let loan = self.loan_for(self.used());
        if let Some(pool) = self.pool.as_ref().filter(|_| loan != self.borrowed.get()) {
            pool.adjust(loan as isize - self.borrowed.replace(loan) as isize);
        }
        if !self.is_overdrawn() {
            self.released.notify();
            self.wake_first();
        }
    }

    fn loan_for(&self, used: usize) -> usize {
        used.saturating_sub(self.floor).next_multiple_of(LOAN_BYTES)
    }

    fn acquire(
        self: &Rc<Self>,
        amount: usize,
        reservation: Option<&Reservation<'_>>,
    ) -> Option<Permit> {
        let amount = amount.min(self.capacity());
        let used = self.used() + amount;
        if amount > 0 && self.is_overdrawn() {
            return None;
        }
        if amount > 0 && used > self.floor + self.borrowed.get() {
            let (pool, loan) = (self.pool.as_ref()?, self.loan_for(used));
            if !pool.try_borrow(loan - self.borrowed.get(), reservation) {
                return None;
            }
            self.borrowed.set(loan);
        }
        self.used.set(used);
        Some(Permit {
            budget: self.clone(),
            amount,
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

    pub(crate) fn budget(&self) -> &Rc<Budget> {
        &self.budget
    }

    /// Moves the whole amount to a new permit.
    pub(crate) fn split_off(&mut self) -> Self {
        Self {
            budget: self.budget.clone(),
            amount: std::mem::take(&mut self.amount),
        }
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

    #[test]
    fn small_loans_to_one_shard_do_not_starve_a_large_one_to_another() {
        let host = crate::io::sim::SimHost::new(1, None);
        let work = async {
            let pool = MemoryPool::new(10 * LOAN_BYTES, None);
            let [busy, other] = [(); 2].map(|()| Budget::borrowing(LOAN_BYTES, &pool));
            let mut held = busy.take(6 * LOAN_BYTES).await;
            let churn = async {
                loop {
                    sleep(POOL_RECHECK).await;
                    // Without a reservation, the next loan would begin before the last one ends.
                    match busy.try_take(4 * LOAN_BYTES) {
                        Some(next) => held = next,
                        None => held.resize(0),
                    }
                }
            };
            let large = race(other.take(9 * LOAN_BYTES), churn).await;
            assert_eq!(pool.used(), 8 * LOAN_BYTES + busy.borrowed.get());
            drop(held);
            // The floor is there whatever others have borrowed.
            let _rest = other.take(2 * LOAN_BYTES).await;
            assert!(busy.try_take(LOAN_BYTES).is_some() && busy.try_take(LOAN_BYTES + 1).is_none());
            drop((large, _rest));
            assert_eq!(pool.used(), 0);
        };
        host.run(10_000, work).expect("the large loan is starved");
    }
}
