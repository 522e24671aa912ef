//! What members say of the records that they hold.

use std::ops::Range;
use std::time::Instant;

use super::spans::Status;
use super::{Cause, Holder, SharePartition};
use crate::controller::ApiError;
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;

/// Kafka's acknowledge types. The discriminants are the wire values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The member found no record at the offset.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl Verdict {
    pub(crate) fn from_wire(code: i8) -> Option<Self> {
        [
            Self::Gap,
            Self::Accept,
            Self::Release,
            Self::Reject,
            Self::Renew,
        ]
        .into_iter()
        .find(|it| *it as i8 == code)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Acknowledgement {
    pub(crate) offsets: Range<i64>,
    pub(crate) verdict: Verdict,
}

impl SharePartition {
    /// All take effect, or none. Their offsets are not negative, and rise.
    pub(crate) fn acknowledge(
        &mut self,
        holder: Holder,
        all: &[Acknowledgement],
        now: Instant,
    ) -> Result<(), ApiError> {
        let refusal = |message| Err(ApiError::new(ErrorCode::INVALID_RECORD_STATE, message));
        // As in Kafka, what is said of records before the start offset is ignored.
        let start = self.spans.iter().next().map_or(self.next_offset, |it| it.0);
        let mut changes = Vec::new();
        for Acknowledgement { offsets, verdict } in all.iter().filter(|it| it.offsets.end > start) {
            if *verdict == Verdict::Renew && !self.config.allows_renewal {
                return refusal(
                    "The group does not allow renewals (share.renew.acknowledge.enable).",
                );
            }
            let (offsets, mut held) = (offsets.start.max(start)..offsets.end, 0);
            for first in self.spans.isolate(offsets.clone()) {
                if self.spans.holder_of(first) != Some(holder) {
                    return refusal(
                        "The member does not hold the record. Its lock may have expired.",
                    );
                }
                held += self.spans.get(first).end - first;
                changes.push((first, *verdict));
            }
            if held < offsets.end - offsets.start && *verdict != Verdict::Gap {
                return refusal("The record is settled already, or was never delivered.");
            }
        }
        for (first, verdict) in changes {
            let (span, until) = (self.spans.get(first), now + self.config.lock_duration);
            let (status, counter) = match verdict {
                Verdict::Gap => (None, None),
                Verdict::Accept => (None, Some(Counter::ShareRecordsAccepted)),
                Verdict::Release => (
                    self.config.after_failure(span.delivery_count, now),
                    Some(Counter::ShareRecordsReleased),
                ),
                Verdict::Reject => (
                    self.config.given_up(Cause::Rejected),
                    Some(Counter::ShareRecordsRejected),
                ),
                Verdict::Renew => (Some(Status::Acquired { holder, until }), None),
            };
            counter.inspect(|it| metrics::add(*it, (span.end - first) as usize));
            self.spans.change(first, status);
            self.has_changes = true;
        }
        Ok(())
    }

    /// The member's session has ended.
    pub(crate) fn release_all(&mut self, holder: Holder, now: Instant) {
        if self.spans.held_count(holder) > 0 {
            let held = self
                .spans
                .iter()
                .filter(|(first, _)| self.spans.holder_of(*first) == Some(holder));
            for (first, count) in
                Vec::from_iter(held.map(|(first, span)| (first, span.delivery_count)))
            {
                self.spans
                    .change(first, self.config.after_failure(count, now));
            }
            self.has_changes = true;
        }
        self.spans.forget_holder(holder);
    }
}
