//! A leader's part in transactions: admitting their producers, and writing their markers.

use super::verifier::{Gate, Stamp};
use crate::codec::codec;
use crate::io::now_ms;
use crate::replica::{Acks, Partition};
use crate::wire::ErrorCode;
use crate::wire::batch::{Batch, Marker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerEpoch {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// How a leader stood when it found that it must ask a coordinator.
#[derive(Clone, Copy)]
pub(crate) struct Inquiry {
    leader_epoch: i32,
    round: u64,
}

/// Where a marker comes from and which leader it is for. An operator's has none.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch {
    pub(crate) stamp: Stamp,
    pub(crate) leader_epoch: i32,
}

codec! {
    struct ProducerEpoch { id, epoch }
    struct Marker { producer_id, producer_epoch, commits, coordinator_epoch }
}

impl Partition {
    fn with_gate<T>(&self, work: impl FnOnce(&mut Gate) -> T) -> Result<T, ErrorCode> {
        (self.ledger.as_leader(|leader, _| work(&mut leader.gate)))
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// `None` if the producer may write in its transaction already.
    pub(crate) fn inquiry_about(
        &self,
        producer: ProducerEpoch,
    ) -> Result<Option<Inquiry>, ErrorCode> {
        self.check_leader(-1)?;
        self.ledger.producers.borrow().check_epoch(producer)?;
        let leader_epoch = self.ledger.leader_epoch();
        self.with_gate(|gate| {
            let round = gate.round();
            (!gate.admits(producer.id, producer.epoch)).then_some(Inquiry {
                leader_epoch,
                round,
            })
        })
    }

    pub(crate) fn admits(&self, producer: ProducerEpoch) -> bool {
        self.with_gate(|gate| gate.admits(producer.id, producer.epoch)) == Ok(true)
    }

    /// Takes a coordinator's word that the producer's transaction is open and has this partition.
    pub(crate) fn admit_producer(&self, producer: ProducerEpoch, inquiry: Inquiry, stamp: Stamp) {
        // A coordinator may not know yet that it has been replaced.
        let is_replaced = stamp.0
            < self
                .ledger
                .producers
                .borrow()
                .coordinator_epoch(producer.id);
        if !is_replaced && inquiry.leader_epoch == self.ledger.leader_epoch() {
            let admit =
                |gate: &mut Gate| gate.admit(producer.id, producer.epoch, stamp, inquiry.round);
            // A replica that no longer leads refuses the batch.
            let _ = self.with_gate(admit);
        }
    }

    /// Ends the producer's admission. True if the marker must now be appended, before anything else
    /// from that producer.
    pub(crate) fn accept_marker(
        &self,
        marker: &Marker,
        dispatch: Option<Dispatch>,
    ) -> Result<bool, ErrorCode> {
        self.check_leader(dispatch.map_or(-1, |it| it.leader_epoch))?;
        let (id, epoch) = (marker.producer_id, marker.producer_epoch);
        let producers = self.ledger.producers.borrow();
        producers.check_epoch(ProducerEpoch { id, epoch })?;
        if marker.coordinator_epoch < producers.coordinator_epoch(id) {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        }
        // For a stranger it ends nothing, and would only make an entry beyond the limit on producers.
        let is_known = producers.knows(id) || self.ledger.transactions().open_since(id).is_some();
        let is_wanted = is_known || (dispatch.is_some() && producers.has_room());
        self.with_gate(|gate| {
            let is_wanted = is_wanted || gate.admits_any_epoch_of(id);
            gate.close(id, dispatch.map(|it| it.stamp)) && is_wanted
        })
    }

    /// Returns once the marker is committed.
    pub(crate) async fn write_marker(
        &self,
        marker: Marker,
        dispatch: Option<Dispatch>,
        acks: Acks,
    ) -> Result<(), ErrorCode> {
        let batch = Batch::built(marker.to_batch(now_ms()));
        self.store.wait_for_room(batch.bytes.len()).await;
        if self.accept_marker(&marker, dispatch)? {
            self.append(&batch, acks, now_ms())?;
        }
        self.until_committed(self.next_offset(), acks).await
    }
}
