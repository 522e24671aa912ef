//! Reading batches for their offsets, keys and delays, before any of their records is handed out.

use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;

use super::saved::SavedStatus;
use super::spans::{Origin, Span, Status};
use super::{SharePartition, Time};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::metrics::{self, Counter};
use crate::wire::Offset;
use crate::wire::batch::{BatchHeader, Record, for_each_record};

pub(super) const DELIVER_AT_HEADER: &[u8] = b"ringmill-deliver-at";

/// The reasons to read the log. Each has its own position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scan {
    /// The records that were unsettled when the state was saved. It must end before anything else is done.
    Saved,
    /// The delayed records that are due next.
    Delayed,
    New,
}

/// Milliseconds since 1970. `Err` if the header is there and has no such number.
fn deliver_at(record: &Record<'_>) -> Option<Result<i64, ()>> {
    let (_, value) = record
        .headers()
        .filter(|(name, _)| *name == DELIVER_AT_HEADER)
        .last()?;
    let number = value.and_then(|it| str::from_utf8(it).ok()?.trim().parse().ok());
    Some(number.filter(|ms| *ms >= 0).ok_or(()))
}

/// The span that the next record may extend, with its first offset.
type OpenSpan = Option<(i64, Span)>;

impl SharePartition {
    /// Where to read from, if there is a need to.
    pub(crate) fn wanted(&self, scan: Scan) -> Option<Offset> {
        let offset = match scan {
            Scan::Saved => self.to_restore.front()?.offsets.start,
            Scan::Delayed => self.delays.wanted()?.start,
            // A record that is overdue must get its place in its key's order first.
            Scan::New if self.config.is_ordered && self.delays.wanted().is_some() => return None,
            Scan::New => (self.has_room() && self.spans.available_count < self.config.locks_max)
                .then_some(self.next_offset)?,
        };
        Some(Offset(offset))
    }

    /// Takes the next batch of a read from [`Self::wanted`]. `batch` is `None` if its records are
    /// not for this group to see. False once the rest of that read is of no use.
    pub(crate) fn scan(
        &mut self,
        scan: Scan,
        header: &BatchHeader,
        batch: Option<&[u8]>,
        time: Time,
    ) -> bool {
        let (Some(Offset(from)), end) = (self.wanted(scan), header.next_offset().0) else {
            return false;
        };
        if scan == Scan::New {
            self.take_due(time);
        }
        let region = self.delays.wanted().filter(|_| scan == Scan::Delayed);
        let (mut next, mut open, mut is_full) = (from.max(header.base_offset.0), None, false);
        let unsettled_before = self.spans.unsettled_count;
        let mut visit = |this: &mut Self, offset: i64, record: Option<&Record<'_>>| {
            let key = record
                .and_then(|it| it.key)
                .filter(|_| this.config.is_ordered)
                .map(|key| {
                    let mut hasher = DefaultHasher::new();
                    hasher.write(key);
                    hasher.finish()
                });
            let origin = Origin {
                batch_offset: header.base_offset.0,
                batch_bytes: header.size,
                key,
            };
            let due = record.filter(|_| scan != Scan::Saved).and_then(deliver_at);
            match (scan, due) {
                (Scan::Saved, _) => this.restore_record(&mut open, offset, origin, time),
                (Scan::Delayed, Some(Ok(ms)))
                    if region.as_ref().is_some_and(|it| it.contains(&offset)) =>
                {
                    this.delays
                        .remember((ms, offset), origin, this.config.soonest_max)
                }
                (Scan::Delayed, _) => {}
                (Scan::New, _)
                    if this.spans.unsettled_count
                        + open.map_or(0, |(first, it)| (it.end - first) as usize)
                        >= this.config.unsettled_max =>
                {
                    (this.next_offset, is_full) = (offset, true);
                    return ControlFlow::Break(());
                }
                (Scan::New, Some(Ok(ms)))
                    if this
                        .delays
                        .hold((ms, offset), origin, this.config.soonest_max) =>
                {
                    this.has_changes = true;
                    this.take_due(time);
                }
                (Scan::New, due) => {
                    metrics::add(Counter::ShareInvalidDelays, (due == Some(Err(()))).into());
                    this.extend(&mut open, offset, (0, Status::Available), origin);
                }
            }
            ControlFlow::Continue(())
        };
        if let Some(batch) = batch.filter(|_| header.record_count > 0 && !header.is_control()) {
            let read = for_each_record(header, batch, STORED_DECOMPRESSED_BYTES_MAX, |record| {
                if record.offset.0 < next {
                    return ControlFlow::Continue(());
                }
                next = record.offset.0 + 1;
                visit(self, record.offset.0, Some(record))
            });
            if read.is_err() {
                // Its consumers will say what is wrong with it. Skipping it would hide that.
                let _ = (next..end).try_for_each(|offset| visit(self, offset, None));
            }
        }
        open.inspect(|(first, span)| self.spans.add(*first, *span));
        match scan {
            Scan::Saved => self.skip_saved_before(end),
            Scan::Delayed => self.delays.advance(end),
            Scan::New if is_full => return false,
            Scan::New => {
                self.next_offset = from.max(end);
                // Offsets without a record for the group are no part of its lag.
                self.has_changes |= (self.spans.unsettled_count - unsettled_before) as i64
                    != self.next_offset - from;
            }
        }
        // A refill goes from region to region, in any direction.
        scan != Scan::Delayed || self.wanted(scan) == Some(Offset(from.max(end)))
    }

    fn extend(
        &mut self,
        open: &mut OpenSpan,
        offset: i64,
        (delivery_count, status): (u16, Status),
        origin: Origin,
    ) {
        if let Some((_, span)) = open
            && (span.end, span.delivery_count, span.status, span.origin)
                == (offset, delivery_count, status, origin)
        {
            return span.end += 1;
        }
        open.take()
            .inspect(|(first, span)| self.spans.add(*first, *span));
        let span = Span {
            end: offset + 1,
            delivery_count,
            status,
            origin,
        };
        match origin.key {
            Some(_) => self.spans.add(offset, span),
            None => *open = Some((offset, span)),
        }
    }

    fn restore_record(
        &mut self,
        open: &mut OpenSpan,
        offset: i64,
        origin: Origin,
        Time { now, .. }: Time,
    ) {
        self.skip_saved_before(offset);
        let Some(saved) = self
            .to_restore
            .front()
            .filter(|it| it.offsets.start == offset)
        else {
            return;
        };
        let status = match saved.status {
            // The limit may have been lowered since, which is no reason to skip a delivery.
            SavedStatus::Available => self
                .config
                .after_failure(
                    saved.delivery_count.min(self.config.delivery_count_max - 1),
                    now,
                )
                .unwrap_or(Status::Available),
            SavedStatus::Acquired(holder) => Status::Acquired {
                holder,
                until: now + self.config.lock_duration,
            },
            SavedStatus::Archiving(cause) => Status::Archiving(cause),
        };
        self.extend(open, offset, (saved.delivery_count, status), origin);
    }

    pub(super) fn skip_saved_before(&mut self, offset: i64) {
        while self
            .to_restore
            .pop_front_if(|it| it.offsets.end <= offset)
            .is_some()
        {}
        if let Some(first) = self.to_restore.front_mut() {
            first.offsets.start = first.offsets.start.max(offset);
        }
    }

    pub(super) fn take_due(&mut self, time: Time) {
        while self.has_room()
            && let Some((offset, origin)) = self.delays.take_due(time.now_ms)
        {
            self.spans.add(
                offset,
                Span {
                    end: offset + 1,
                    delivery_count: 0,
                    status: Status::Available,
                    origin,
                },
            );
            self.has_changes = true;
        }
    }
}
