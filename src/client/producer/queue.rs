//! One partition's batches, from the first record to the acknowledgement. No I/O.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::wire::ErrorCode;
use crate::wire::batch::BatchBuilder;

/// Brokers detect duplicates among a producer's last five batches.
pub(super) const IN_FLIGHT_MAX: usize = 5;

/// After one of these codes, the batch may be in the log.
const MAY_HAVE_APPENDED: [ErrorCode; 7] = [
    ErrorCode::NONE,
    ErrorCode::DUPLICATE_SEQUENCE_NUMBER,
    ErrorCode::UNKNOWN_SERVER_ERROR,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

struct SealedBatch {
    bytes: Bytes,
    /// The input line number of each record.
    lines: Vec<u64>,
    /// How many times the batch was sent and not definitely rejected.
    possible_appends: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome<'a> {
    Stored(usize),
    /// The first failure since the queue was rewound, with the batch's line numbers.
    Failed(&'a [u64]),
    /// The batch follows a failed one, and will be sent again.
    Ignored,
}

#[derive(Default)]
pub(super) struct PartitionQueue {
    pub(super) leader: Option<i32>,
    pub(super) open: Option<(BatchBuilder, Vec<u64>)>,
    pub(super) next_sequence: i32,
    unacknowledged: VecDeque<SealedBatch>,
    /// How many unacknowledged batches have been sent, and how many of those have a response.
    sent: usize,
    answered: usize,
    /// A broker accepts any sequence from an unknown producer, so a second batch could overtake a
    /// first that fails.
    is_producer_known: bool,
}

impl PartitionQueue {
    /// Returns the batch's size before compression.
    pub(super) fn seal(&mut self) -> usize {
        let Some((builder, lines)) = self.open.take() else {
            return 0;
        };
        let size = builder.size();
        self.next_sequence = self.next_sequence.wrapping_add(lines.len() as i32) & i32::MAX;
        self.unacknowledged.push_back(SealedBatch {
            bytes: builder.finish(),
            lines,
            possible_appends: 0,
        });
        size
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent < self.unacknowledged.len()
    }

    /// The next batch, if it may be sent now.
    pub(super) fn ready(&self) -> Option<&Bytes> {
        let window = if self.is_producer_known {
            IN_FLIGHT_MAX
        } else {
            1
        };
        let next = self.unacknowledged.get(self.sent)?;
        (self.sent < window).then_some(&next.bytes)
    }

    pub(super) fn note_sent(&mut self) {
        self.unacknowledged[self.sent].possible_appends += 1;
        self.sent += 1;
    }

    /// Applies the response for the oldest batch in flight.
    pub(super) fn on_response(&mut self, code: ErrorCode) -> Outcome<'_> {
        let is_stored = [ErrorCode::NONE, ErrorCode::DUPLICATE_SEQUENCE_NUMBER].contains(&code);
        if is_stored
            && self.answered == 0
            && let Some(batch) = self.unacknowledged.pop_front()
        {
            (self.sent, self.is_producer_known) = (self.sent - 1, true);
            return Outcome::Stored(batch.lines.len());
        }
        let batch = &mut self.unacknowledged[self.answered];
        batch.possible_appends -= u32::from(!MAY_HAVE_APPENDED.contains(&code));
        self.answered += 1;
        match self.answered {
            1 => Outcome::Failed(&batch.lines),
            _ => Outcome::Ignored,
        }
    }

    /// Marks every unacknowledged batch for a retry, and forgets the leader.
    pub(super) fn rewind(&mut self) {
        (
            self.sent,
            self.answered,
            self.leader,
            self.is_producer_known,
        ) = (0, 0, None, false);
    }

    /// How many unacknowledged records may be in the log.
    pub(super) fn in_doubt(&self) -> usize {
        let sent = self
            .unacknowledged
            .iter()
            .filter(|it| it.possible_appends > 0);
        sent.map(|it| it.lines.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::batch::Compression;

    fn queue_of(batches: u64) -> PartitionQueue {
        let mut queue = PartitionQueue::default();
        for line in 1..=batches {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.push(0, None, Some(b"value"), &[]);
            queue.open = Some((builder, vec![line]));
            queue.seal();
        }
        queue
    }

    fn send_all(queue: &mut PartitionQueue) -> usize {
        std::iter::from_fn(|| queue.ready().is_some().then(|| queue.note_sent())).count()
    }

    #[test]
    fn the_first_batch_goes_alone_and_a_failure_voids_those_behind_it() {
        let mut queue = queue_of(9);
        assert_eq!(send_all(&mut queue), 1);
        assert_eq!(queue.on_response(ErrorCode::NONE), Outcome::Stored(1));
        assert_eq!(send_all(&mut queue), IN_FLIGHT_MAX);
        let timed_out = queue.on_response(ErrorCode::REQUEST_TIMED_OUT);
        assert_eq!(timed_out, Outcome::Failed(&[2]));
        assert_eq!(queue.on_response(ErrorCode::NONE), Outcome::Ignored);
        let refused = queue.on_response(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(refused, Outcome::Ignored);
        assert_eq!(queue.in_doubt(), 4);

        queue.rewind();
        assert_eq!(send_all(&mut queue), 1);
        let repeated = queue.on_response(ErrorCode::DUPLICATE_SEQUENCE_NUMBER);
        assert_eq!(repeated, Outcome::Stored(1));
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut queue = PartitionQueue {
            next_sequence: i32::MAX,
            open: Some((BatchBuilder::new(Compression::None), vec![1, 2])),
            ..PartitionQueue::default()
        };
        queue.seal();
        assert_eq!(queue.next_sequence, 1);
    }
}
