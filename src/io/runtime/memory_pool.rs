//! Memory that all shards borrow from. It is only counters, so nothing locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

/// Loans are multiples of this, so that most requests touch no shared counter.
pub(super) const LOAN_BYTES: usize = 64 << 10;

/// The node has one pool, and each use of memory has a smaller one that draws on it.
pub(crate) struct MemoryPool {
    limit: usize,
    /// Signed, since a return can reach the parent before the loan that it follows.
    used: AtomicIsize,
    /// Set aside for one [`Reservation`].
    reserved: AtomicIsize,
    parent: Option<Arc<Self>>,
}

impl MemoryPool {
    pub(crate) fn new(limit: usize, parent: Option<&Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicIsize::new(0),
            reserved: AtomicIsize::new(0),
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

    /// Without its reservation. Negative if it is overdrawn.
    fn unused(&self) -> isize {
        self.lendable() - self.used.load(SeqCst)
    }

    /// For a borrower that holds the reservations of the first `reserved_levels` pools.
    fn room(&self, reserved_levels: usize) -> isize {
        let of_one = |(level, it): (usize, &Self)| {
            it.unused()
                - if level < reserved_levels {
                    0
                } else {
                    it.reserved.load(SeqCst)
                }
        };
        self.with_parents()
            .enumerate()
            .map(of_one)
            .min()
            .unwrap_or(0)
    }

    pub(super) fn available(&self) -> usize {
        self.room(0).max(0) as usize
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
        let (bytes, levels) = (bytes as isize, reservation.map_or(0, |it| it.levels));
        if self.room(levels) < bytes {
            return false;
        }
        self.adjust(bytes);
        let fits = self.room(levels) >= 0;
        if !fits {
            self.adjust(-bytes);
        }
        fits
    }
}

/// Keeps memory from other borrowers as it comes free, so that small loans cannot starve a large
/// one. A pool has one reservation at a time: two could each keep what the other needs.
pub(super) struct Reservation<'a> {
    pool: &'a MemoryPool,
    bytes: isize,
    /// How many of the pool and its parents it is held in.
    levels: usize,
}

impl<'a> Reservation<'a> {
    pub(super) fn new(pool: &'a MemoryPool, bytes: usize) -> Self {
        Self {
            pool,
            bytes: bytes as isize,
            levels: 0,
        }
    }

    /// It goes on to a parent only once the pool has room, so a long wait holds up no other use.
    pub(super) fn extend(&mut self) {
        for (level, pool) in self.pool.with_parents().enumerate() {
            if level == self.levels
                && (pool
                    .reserved
                    .compare_exchange(0, self.bytes, SeqCst, SeqCst))
                .is_ok()
            {
                self.levels += 1;
            }
            if level == self.levels || pool.unused() < self.bytes {
                break;
            }
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        (self.pool.with_parents().take(self.levels)).for_each(|it| it.reserved.store(0, SeqCst));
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
                let mut reservation = rng.bool().then(|| Reservation::new(&uses[which], bytes));
                reservation.iter_mut().for_each(Reservation::extend);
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
        let mut waiting = Reservation::new(&greedy, 7 * LOAN_BYTES);
        waiting.extend();
        assert_eq!((greedy.available(), other.available()), (0, 3 * LOAN_BYTES));
    }
}
