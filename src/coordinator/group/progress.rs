//! How fast a group's committed offsets advance. It is not stored.

/// The rate covers between one and two of these.
const SAMPLE_MS: i64 = 30_000;
/// A group that has committed within this time is taken to be going on as before.
const COMMIT_GAP_MS: i64 = 10_000;

/// A time, and how far all offsets had advanced by then.
type Sample = (i64, i64);

#[derive(Debug, Default)]
pub(super) struct ConsumeRate {
    latest: Sample,
    /// The earlier one first.
    samples: Option<[Sample; 2]>,
}

/// Two copies of a group's offsets are the same whatever their history.
impl PartialEq for ConsumeRate {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl ConsumeRate {
    /// `advance` is by how much one partition's offset rose.
    pub(super) fn note_commit(&mut self, at_ms: i64, advance: i64) {
        // A sample is taken between two commits, since one commit has many partitions.
        if at_ms > self.latest.0 && self.latest.0 > 0 {
            let samples = self.samples.get_or_insert([self.latest; 2]);
            if self.latest.0 - samples[1].0 >= SAMPLE_MS {
                *samples = [samples[1], self.latest];
            }
            if at_ms - self.latest.0 > 2 * SAMPLE_MS {
                *samples = [self.latest; 2];
            }
        }
        self.latest = (
            self.latest.0.max(at_ms),
            self.latest.1.wrapping_add(advance.max(0)),
        );
    }

    /// Records a second.
    pub(super) fn at(&self, now_ms: i64) -> f64 {
        let (silence, Some([(since, before), _])) = (now_ms - self.latest.0, self.samples) else {
            return 0.0;
        };
        let until = if silence > COMMIT_GAP_MS {
            now_ms
        } else {
            self.latest.0
        };
        match silence > 2 * SAMPLE_MS {
            true => 0.0,
            false => {
                self.latest.1.wrapping_sub(before) as f64 * 1000.0 / (until - since).max(1) as f64
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_commits_and_falls_to_nothing_without_them() {
        let (mut rate, mut now_ms) = (ConsumeRate::default(), 0);
        for per_second in [100, 700] {
            for _ in 0..20 {
                now_ms += 5000;
                (0..5).for_each(|_| rate.note_commit(now_ms, per_second));
            }
            assert_eq!(rate.at(now_ms + 3000), per_second as f64);
        }
        assert!(rate.at(now_ms + 40_000) < 500.0);
        assert_eq!(rate.at(now_ms + 61_000), 0.0);
    }
}
