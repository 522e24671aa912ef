//! How far the consumers have come, at even intervals of the measurement.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const SAMPLES_MAX: u32 = 600;

/// Totals since the run began.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    /// Since the end of the warm-up.
    pub second: f64,
    pub consumed: u64,
    /// Reads that are due and not yet made. One thread's can be negative.
    pub backlog: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timeline(pub Vec<Sample>);

impl Timeline {
    /// Fills in the samples that are due at `elapsed`, in a measurement of this `duration`.
    pub fn advance(&mut self, (elapsed, duration): (Duration, Duration), consumed: u64, due: u64) {
        let interval = (duration / SAMPLES_MAX).max(Duration::from_secs(1));
        while let at = interval * self.0.len() as u32
            && at <= elapsed.min(duration)
        {
            self.0.push(Sample {
                second: at.as_secs_f64(),
                consumed,
                backlog: due as i64 - consumed as i64,
            });
        }
    }

    /// Adds a simultaneous one, for as long as both lasted.
    pub fn absorb(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        for (sum, more) in self.0.iter_mut().zip(&other.0) {
            sum.consumed = sum.consumed.saturating_add(more.consumed);
            sum.backlog = sum.backlog.saturating_add(more.backlog);
        }
    }
}
