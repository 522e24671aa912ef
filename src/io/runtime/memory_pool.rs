//! Memory that all shards borrow from. It is only counters, so nothing locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::SeqCst};

/// Loans are multiples of this, so that most requests touch no shared counter.
pub(super) const LOAN_BYTES: usize = 64 << 10;

/// The node has one pool, and each use of memory has a smaller one that draws on it.
pub(crate) struct MemoryPool {
    limit: usize,
    /// Signed, since a return can reach the parent before the loan that it follows.
    used: AtomicIsize,
    /// Set aside for the one [`Reservation`].
    reserved: AtomicIsize,
    has_reservation: AtomicBool,
    parent: Option<Arc<Self>>,
}

impl MemoryPool {
    pub(crate) fn new(limit: usize, parent: Option<&Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicIsize::new(0),
            reserved: AtomicIsize::new(0),
            has_reservation: AtomicBool::new(false),
            parent: parent.cloned(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Rounded up, so that one borrower can have the whole limit.
    pub(super) fn lendable(&self) -> isize {
        self.limit.next_multiple_of(LOAN_BYTES) as isize
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(SeqCst).max(0) as usize
    }

    fn with_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |it| it.parent.as_deref())
    }

    fn root(&self) -> &Self {
        self.with_parents().last().unwrap_or(self)
    }

    /// Negative if a pool is overdrawn.
    fn room(&self, is_reserver: bool) -> isize {
        let of_one = |it: &Self| {
            let reserved = if is_reserver {
                0
            } else {
                it.reserved.load(SeqCst)
            };
            it.lendable() - it.used.load(SeqCst) - reserved
        };
        self.with_parents().map(of_one).min().unwrap_or(0)
    }

    pub(super) fn available(&self) -> usize {
        self.room(false).max(0) as usize
    }

    /// Borrows `bytes` even beyond the limit, or returns them if negative. The parent counts only
    /// what is within the limit, so that one overdrawn use cannot hold up the others.
    pub(super) fn adjust(&self, bytes: isize) {
        let before = self.used.fetch_add(bytes, SeqCst);
        if let Some(parent) = &self.parent {
            parent.adjust((before + bytes).min(self.lendable()) - before.min(self.lendable()));
        }
    }

    /// May fail while another shard's attempt is failing, so a caller that waits tries again.
    pub(super) fn try_borrow(&self, bytes: usize, reservation: Option<&Reservation<'_>>) -> bool {
        let (bytes, is_reserver) = (bytes as isize, reservation.is_some());
        if self.room(is_reserver) < bytes {
            return false;
        }
        self.adjust(bytes);
        let fits = self.room(is_reserver) >= 0;
        if !fits {
            self.adjust(-bytes);
        }
        fits
    }

    /// Keeps `bytes` from other borrowers as they come free, so that small loans cannot starve a
    /// large one. A node has one reservation at a time: two could each keep what the other needs.
    pub(super) fn try_reserve(&self, bytes: usize) -> Option<Reservation<'_>> {
        (!self.root().has_reservation.swap(true, SeqCst)).then(|| {
            self.set_reserved(bytes as isize);
            Reservation(self)
        })
    }

    fn set_reserved(&self, bytes: isize) {
        self.reserved.store(bytes, SeqCst);
        if let Some(parent) = &self.parent {
            parent.set_reserved(bytes);
        }
    }
}

pub(super) struct Reservation<'a>(&'a MemoryPool);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.set_reserved(0);
        self.0.root().has_reservation.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_never_hold_more_than_a_limit_and_return_it_all() {
        let node = MemoryPool::new(10 * LOAN_BYTES, None);
        let uses = [(); 2].map(|()| MemoryPool::new(7 * LOAN_BYTES, Some(&node)));
        let held = [(); 3].map(|()| AtomicIsize::new(0));
        let borrow = |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            for _ in 0..50_000 {
                let (which, count) = (rng.usize(0..2), rng.isize(1..5));
                let bytes = count as usize * LOAN_BYTES;
                let reservation = rng.bool().then(|| uses[which].try_reserve(bytes)).flatten();
                if uses[which].try_borrow(bytes, reservation.as_ref()) {
                    assert!(held[which].fetch_add(count, SeqCst) + count <= 7);
                    assert!(held[2].fetch_add(count, SeqCst) + count <= 10);
                    held[which].fetch_sub(count, SeqCst);
                    held[2].fetch_sub(count, SeqCst);
                    uses[which].adjust(-(bytes as isize));
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || borrow(seed)))));
        assert_eq!(node.used.load(SeqCst), 0);
        assert_eq!(uses[0].available(), 7 * LOAN_BYTES);
    }

    #[test]
    fn an_overdrawn_use_takes_only_its_limit_from_the_others() {
        let node = MemoryPool::new(10 * LOAN_BYTES, None);
        let [greedy, other] = [(); 2].map(|()| MemoryPool::new(7 * LOAN_BYTES, Some(&node)));
        greedy.adjust(100 * LOAN_BYTES as isize);
        assert_eq!((greedy.available(), other.available()), (0, 3 * LOAN_BYTES));
    }
}
