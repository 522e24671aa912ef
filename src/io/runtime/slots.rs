//! A queue of length one for each sender, without locks. A sender that finds its last item still
//! there takes it back and adds to it. So a slot is never full, and a busy receiver gets large items.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

const WORD_BITS: usize = u64::BITS as usize;

const _: () = assert!(AtomicCell::<Option<Box<u8>>>::is_lock_free());

pub(crate) struct Slots<T> {
    slots: Vec<CachePadded<AtomicCell<Option<Box<T>>>>>,
    /// A bit for each slot that may hold an item, so that a receiver need not look at them all.
    filled: Vec<CachePadded<AtomicU64>>,
}

impl<T> Slots<T> {
    pub(crate) fn new(senders: usize) -> Self {
        Self {
            slots: (0..senders).map(|_| Default::default()).collect(),
            filled: Vec::from_iter((0..senders.div_ceil(WORD_BITS)).map(|_| Default::default())),
        }
    }

    /// A sender calls this before each [`Slots::put`].
    pub(crate) fn take_back(&self, sender: usize) -> Option<Box<T>> {
        self.slots[sender].take()
    }

    pub(crate) fn put(&self, sender: usize, item: Box<T>) {
        let earlier = self.slots[sender].swap(Some(item));
        assert!(earlier.is_none(), "a slot has one sender");
        self.filled[sender / WORD_BITS].fetch_or(1 << (sender % WORD_BITS), SeqCst);
    }

    /// Takes each item that was put before this call and is still there, with its sender.
    pub(crate) fn drain(&self, mut receive: impl FnMut(usize, Box<T>)) {
        for (word, filled) in self.filled.iter().enumerate() {
            let mut bits = filled.swap(0, SeqCst);
            while bits != 0 {
                let sender = word * WORD_BITS + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if let Some(item) = self.slots[sender].take() {
                    receive(sender, item);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_senders_numbers_arrive_once_and_in_order() {
        const SENDERS: [usize; 3] = [0, 63, 129];
        const COUNT: u32 = 50_000;
        let (slots, mut received) = (&Slots::<Vec<u32>>::new(130), vec![Vec::new(); 130]);
        std::thread::scope(|scope| {
            let threads = SENDERS.map(|sender| {
                scope.spawn(move || {
                    for number in 0..COUNT {
                        let mut numbers = slots.take_back(sender).unwrap_or_default();
                        numbers.push(number);
                        slots.put(sender, numbers);
                    }
                })
            });
            let mut is_over = false;
            while !is_over {
                is_over = threads.iter().all(|thread| thread.is_finished());
                slots.drain(|sender, numbers| received[sender].extend(*numbers));
            }
        });
        for sender in SENDERS {
            assert!(received[sender].iter().copied().eq(0..COUNT));
        }
    }
}
