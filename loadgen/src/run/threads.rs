//! What a run's threads share, and running them side by side. Each has its own producers, consumers
//! and histograms.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use super::clock::Nanos;
use crate::error::{Error, Result};

pub struct Threads {
    pub count: usize,
    /// One for each thread that has finished a stage, over all stages.
    pub stages_finished: AtomicUsize,
    /// When a signal ends the load. `Nanos::MAX` until then.
    pub load_end: AtomicU64,
    /// Records acknowledged and consumed, for the progress line.
    pub totals: [AtomicU64; 2],
    has_failed: AtomicBool,
}

impl Threads {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            stages_finished: AtomicUsize::new(0),
            load_end: AtomicU64::new(Nanos::MAX),
            totals: Default::default(),
            has_failed: AtomicBool::new(false),
        }
    }

    /// Fails once another thread has.
    pub fn check(&self) -> Result<()> {
        (!self.has_failed.load(SeqCst))
            .then_some(())
            .ok_or(Error::Interrupted)
    }

    /// Runs `work` on each state, in a thread of its own. The error is that of the first to fail.
    pub fn run<S: Send, T: Send>(
        &self,
        states: &mut [S],
        work: impl Fn(&mut S) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        // Whether the error is the first.
        let attempt =
            |state: &mut S| work(state).map_err(|it| (!self.has_failed.swap(true, SeqCst), it));
        let (first, others) = states.split_first_mut().expect("there is a thread");
        let mut outcomes = std::thread::scope(|scope| {
            let others = Vec::from_iter(others.iter_mut().map(|it| scope.spawn(|| attempt(it))));
            let joined = others
                .into_iter()
                .map(|it| it.join().expect("it does not panic"));
            Vec::from_iter([attempt(first)].into_iter().chain(joined))
        });
        outcomes.sort_by_key(|it| !matches!(it, Err((true, _))));
        outcomes
            .into_iter()
            .map(|it| it.map_err(|(_, error)| error))
            .collect()
    }
}
