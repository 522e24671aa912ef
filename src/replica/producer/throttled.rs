//! The producers that a leader has refused at the limit on producers, and where each must resume.
//!
//! There can be any number of them, so neighbours merge into ranges of ids, from which only
//! sequence 0 is accepted. That is where a new producer resumes anyway. One whose state had expired
//! is refused until its client gives the batch up and starts a new epoch.

use crate::wire::ProducerId;
use crate::wire::batch::BatchHeader;

const RANGES_MAX: usize = 64;

struct Range {
    first_id: ProducerId,
    last_id: ProducerId,
    /// For a single producer, the epoch and sequence of its earliest batch that was refused.
    earliest: Option<(i16, i32)>,
    refused_ms: i64,
}

impl Range {
    /// Whether a batch that was refused may come before this one.
    fn precedes(&self, header: &BatchHeader) -> bool {
        match self.earliest {
            Some((epoch, sequence)) if epoch == header.producer_epoch => {
                // Sequences wrap, so the shorter distance decides.
                let ahead = header.base_sequence.wrapping_sub(sequence) & i32::MAX;
                (1..=i32::MAX / 2).contains(&ahead) || (sequence == 0 && ahead > 0)
            }
            _ => header.base_sequence > 0,
        }
    }
}

#[derive(Default)]
pub(in crate::replica) struct ThrottledProducers {
    /// Sorted and disjoint.
    ranges: Vec<Range>,
}

impl ThrottledProducers {
    /// For a batch of a producer that the log does not know. A refusal is remembered.
    pub(in crate::replica) fn admits(
        &mut self,
        id: ProducerId,
        header: &BatchHeader,
        has_room: bool,
        now_ms: i64,
    ) -> bool {
        let place = (header.producer_epoch, header.base_sequence);
        let at = self.ranges.partition_point(|it| it.last_id < id);
        let Some(range) = self.ranges.get_mut(at).filter(|it| it.first_id <= id) else {
            if !has_room {
                let range = Range {
                    first_id: id,
                    last_id: id,
                    earliest: Some(place),
                    refused_ms: now_ms,
                };
                self.insert(at, range);
            }
            return has_room;
        };
        let is_next = !range.precedes(header);
        if is_next && has_room {
            if range.earliest.is_some() {
                self.ranges.remove(at);
            }
            return true;
        }
        range.refused_ms = now_ms;
        if is_next {
            range.earliest = range.earliest.map(|_| place);
        }
        false
    }

    /// Merging the nearest two takes in the fewest producers that were never refused.
    fn insert(&mut self, at: usize, range: Range) {
        let ranges = &mut self.ranges;
        ranges.insert(at, range);
        if ranges.len() >= RANGES_MAX
            && let Some(at) =
                (1..ranges.len()).min_by_key(|&at| ranges[at].first_id.0 - ranges[at - 1].last_id.0)
        {
            let upper = ranges.remove(at);
            let lower = &mut ranges[at - 1];
            (lower.last_id, lower.earliest) = (upper.last_id, None);
            lower.refused_ms = lower.refused_ms.max(upper.refused_ms);
        }
    }

    pub(in crate::replica) fn expire(&mut self, since_ms: i64) {
        self.ranges.retain(|it| it.refused_ms >= since_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    impl ThrottledProducers {
        fn admits_batch(
            &mut self,
            (id, producer_epoch, base_sequence): (i64, i16, i32),
            has_room: bool,
            now_ms: i64,
        ) -> bool {
            let header = BatchHeader {
                producer_epoch,
                base_sequence,
                ..BatchHeader::EMPTY
            };
            self.admits(ProducerId(id), &header, has_room, now_ms)
        }
    }

    #[test]
    fn no_number_of_producers_and_no_wait_lets_a_later_batch_overtake() {
        for seed in 0..20 {
            let (mut rng, mut throttled) = (
                fastrand::Rng::with_seed(seed),
                ThrottledProducers::default(),
            );
            let mut refused = Vec::from_iter((0..1000).map(|_| {
                let sequence = if rng.bool() { 0 } else { rng.i32(1..1000) };
                (rng.i64(0..=i64::MAX), sequence)
            }));
            for &(id, sequence) in &refused {
                assert!(!throttled.admits_batch((id, 0, sequence), false, 0));
                assert!(throttled.ranges.len() < RANGES_MAX);
            }
            rng.shuffle(&mut refused);
            throttled.expire(0);
            for (id, sequence) in refused {
                let mut admits = |epoch, at| throttled.admits_batch((id, epoch, at), true, HOUR_MS);
                assert!(
                    !admits(0, sequence + 1) && !admits(0, sequence + 1),
                    "seed {seed}"
                );
                assert!(admits(i16::from(sequence > 0), 0), "seed {seed}");
            }
        }
    }

    #[test]
    fn an_expired_producer_resumes_where_it_was_refused_despite_a_flood() {
        let mut throttled = ThrottledProducers::default();
        assert!(!throttled.admits_batch((7, 0, i32::MAX), false, 0));
        assert!(!throttled.admits_batch((7, 0, 0), false, 0));
        (5000..9000).for_each(|id| assert!(!throttled.admits_batch((id, 0, 0), false, 0)));
        assert!(!throttled.admits_batch((7, 0, 0), true, 0));
        assert!(throttled.admits_batch((7, 0, i32::MAX), true, 0));
        assert!(
            throttled.admits_batch((8, 0, 500), true, 0),
            "it was never refused"
        );

        assert!(!throttled.admits_batch((6000, 0, 500), true, 0));
        throttled.expire(1);
        assert!(throttled.admits_batch((6000, 0, 500), true, HOUR_MS));
    }
}
