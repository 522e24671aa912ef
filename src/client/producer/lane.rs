//! One partition's batches, from the first record to the acknowledgement. No I/O.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::wire::ErrorCode;
use crate::wire::batch::BatchBuilder;

/// Brokers recognise a repeat of a producer's last five batches.
pub(super) const IN_FLIGHT_MAX: usize = 5;

/// After one of these, the batch may be in the log all the same.
const INCONCLUSIVE: [ErrorCode; 7] = [
    ErrorCode::NONE,
    ErrorCode::DUPLICATE_SEQUENCE_NUMBER,
    ErrorCode::UNKNOWN_SERVER_ERROR,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

struct Sealed {
    bytes: Bytes,
    /// The line of each record.
    lines: Vec<u64>,
    /// How often it was sent and not plainly refused.
    chances: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome<'a> {
    Stored(usize),
    /// The first failure since the lane was rewound, with the batch's lines.
    Failed(&'a [u64]),
    /// It follows a failure, and will be sent again.
    Void,
}

#[derive(Default)]
pub(super) struct Lane {
    pub(super) leader: Option<i32>,
    pub(super) open: Option<(BatchBuilder, Vec<u64>)>,
    pub(super) next_sequence: i32,
    unacknowledged: VecDeque<Sealed>,
    /// How many of those have been sent, and how many of these answered.
    sent: usize,
    answered: usize,
    /// A broker takes any sequence from a producer that it does not know, so a second batch could
    /// overtake a first that fails.
    is_known: bool,
}

impl Lane {
    /// Returns the batch's size before compression.
    pub(super) fn seal(&mut self) -> usize {
        let Some((builder, lines)) = self.open.take() else {
            return 0;
        };
        let size = builder.size();
        self.next_sequence = self.next_sequence.wrapping_add(lines.len() as i32) & i32::MAX;
        self.unacknowledged.push_back(Sealed {
            bytes: builder.finish(),
            lines,
            chances: 0,
        });
        size
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent < self.unacknowledged.len()
    }

    /// The next batch, if it may be sent now.
    pub(super) fn ready(&self) -> Option<&Bytes> {
        let window = if self.is_known { IN_FLIGHT_MAX } else { 1 };
        let next = self.unacknowledged.get(self.sent)?;
        (self.sent < window).then_some(&next.bytes)
    }

    pub(super) fn note_sent(&mut self) {
        self.unacknowledged[self.sent].chances += 1;
        self.sent += 1;
    }

    /// Takes the answer for the oldest batch that has none.
    pub(super) fn answer(&mut self, code: ErrorCode) -> Outcome<'_> {
        let is_stored = [ErrorCode::NONE, ErrorCode::DUPLICATE_SEQUENCE_NUMBER].contains(&code);
        if is_stored
            && self.answered == 0
            && let Some(batch) = self.unacknowledged.pop_front()
        {
            (self.sent, self.is_known) = (self.sent - 1, true);
            return Outcome::Stored(batch.lines.len());
        }
        let batch = &mut self.unacknowledged[self.answered];
        batch.chances -= u32::from(!INCONCLUSIVE.contains(&code));
        self.answered += 1;
        match self.answered {
            1 => Outcome::Failed(&batch.lines),
            _ => Outcome::Void,
        }
    }

    /// Everything unacknowledged is to be sent again, to a leader yet to be found.
    pub(super) fn rewind(&mut self) {
        (self.sent, self.answered, self.leader, self.is_known) = (0, 0, None, false);
    }

    /// How many unacknowledged records may be in the log.
    pub(super) fn in_doubt(&self) -> usize {
        let sent = self.unacknowledged.iter().filter(|it| it.chances > 0);
        sent.map(|it| it.lines.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::batch::Compression;

    fn lane_of(batches: u64) -> Lane {
        let mut lane = Lane::default();
        for line in 1..=batches {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(0, None, Some(b"value"), &[]);
            lane.open = Some((builder, vec![line]));
            lane.seal();
        }
        lane
    }

    fn send_all(lane: &mut Lane) -> usize {
        std::iter::from_fn(|| lane.ready().is_some().then(|| lane.note_sent())).count()
    }

    #[test]
    fn the_first_batch_goes_alone_and_a_failure_voids_those_behind_it() {
        let mut lane = lane_of(9);
        assert_eq!(send_all(&mut lane), 1);
        assert_eq!(lane.answer(ErrorCode::NONE), Outcome::Stored(1));
        assert_eq!(send_all(&mut lane), IN_FLIGHT_MAX);
        let timed_out = lane.answer(ErrorCode::REQUEST_TIMED_OUT);
        assert_eq!(timed_out, Outcome::Failed(&[2]));
        assert_eq!(lane.answer(ErrorCode::NONE), Outcome::Void);
        let refused = lane.answer(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(refused, Outcome::Void);
        assert_eq!(lane.in_doubt(), 4);

        lane.rewind();
        assert_eq!(send_all(&mut lane), 1);
        let repeated = lane.answer(ErrorCode::DUPLICATE_SEQUENCE_NUMBER);
        assert_eq!(repeated, Outcome::Stored(1));
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut lane = Lane {
            next_sequence: i32::MAX,
            open: Some((BatchBuilder::new(Compression::None), vec![1, 2])),
            ..Lane::default()
        };
        lane.seal();
        assert_eq!(lane.next_sequence, 1);
    }
}
