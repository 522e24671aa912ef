//! A leader's part in transactions: admitting their producers, and writing their markers.

use super::verifier::{TxnVerifier, VerificationToken};
use crate::codec::codec;
use crate::io::now_ms;
use crate::replica::{Acks, Replica};
use crate::wire::batch::{Batch, Marker};
use crate::wire::{ErrorCode, LeaderEpoch, ProducerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerEpoch {
    pub(crate) id: ProducerId,
    pub(crate) epoch: i16,
}

impl ProducerEpoch {
    /// What Kafka's messages and records hold before an id has been issued.
    pub(crate) const NONE: Self = Self {
        id: ProducerId(-1),
        epoch: -1,
    };
}

/// The leader's state when it began a verification with the coordinator.
#[derive(Clone, Copy)]
pub(crate) struct PendingVerification {
    leader_epoch: LeaderEpoch,
    round: u64,
}

/// Where a marker comes from and which leader it is for. An operator's marker has no origin.
#[derive(Clone, Copy)]
pub(crate) struct MarkerOrigin {
    pub(crate) token: VerificationToken,
    pub(crate) leader_epoch: LeaderEpoch,
}

codec! {
    struct ProducerEpoch { id, epoch }
    struct Marker { producer_id, producer_epoch, commits, coordinator_epoch as MinusOne }
}

impl Replica {
    fn with_verifier<T>(&self, work: impl FnOnce(&mut TxnVerifier) -> T) -> Result<T, ErrorCode> {
        (self.state.as_leader(|leader, _| work(&mut leader.verifier)))
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// `None` if the producer may write in its transaction already.
    pub(crate) fn begin_verification(
        &self,
        producer: ProducerEpoch,
    ) -> Result<Option<PendingVerification>, ErrorCode> {
        self.check_leader(None)?;
        self.state.producers.borrow().check_epoch(producer)?;
        let leader_epoch = self.state.leader_epoch();
        self.with_verifier(|verifier| {
            let round = verifier.round();
            (!verifier.admits(producer.id, producer.epoch)).then_some(PendingVerification {
                leader_epoch,
                round,
            })
        })
    }

    pub(crate) fn admits(&self, producer: ProducerEpoch) -> bool {
        self.with_verifier(|verifier| verifier.admits(producer.id, producer.epoch)) == Ok(true)
    }

    /// Records the coordinator's verification that the producer's transaction is open and includes
    /// this partition.
    pub(crate) fn complete_verification(
        &self,
        producer: ProducerEpoch,
        verification: PendingVerification,
        token: VerificationToken,
    ) {
        // A coordinator may not know yet that it has been replaced.
        let is_replaced =
            Some(token.0) < self.state.producers.borrow().coordinator_epoch(producer.id);
        if !is_replaced && verification.leader_epoch == self.state.leader_epoch() {
            let admit = |verifier: &mut TxnVerifier| {
                verifier.admit(producer.id, producer.epoch, token, verification.round)
            };
            // A replica that no longer leads refuses the batch.
            let _ = self.with_verifier(admit);
        }
    }

    /// Ends the producer's admission. True if the marker must now be appended, before anything else
    /// from that producer.
    pub(crate) fn accept_marker(
        &self,
        marker: &Marker,
        origin: Option<MarkerOrigin>,
    ) -> Result<bool, ErrorCode> {
        self.check_leader(origin.map(|it| it.leader_epoch))?;
        let (id, epoch) = (marker.producer_id, marker.producer_epoch);
        let producers = self.state.producers.borrow();
        producers.check_epoch(ProducerEpoch { id, epoch })?;
        if marker.coordinator_epoch < producers.coordinator_epoch(id) {
            return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
        }
        // For an unknown producer the marker ends nothing, and would only add an entry beyond the
        // limit on producers.
        let is_known = producers.knows(id) || self.state.transactions().open_since(id).is_some();
        let is_wanted = is_known || (origin.is_some() && producers.has_room());
        self.with_verifier(|verifier| {
            let is_wanted = is_wanted || verifier.admits_any_epoch_of(id);
            verifier.close(id, origin.map(|it| it.token)) && is_wanted
        })
    }

    /// Returns once the marker is committed.
    pub(crate) async fn write_marker(
        &self,
        marker: Marker,
        origin: Option<MarkerOrigin>,
        acks: Acks,
    ) -> Result<(), ErrorCode> {
        let batch = Batch::built(marker.to_batch(now_ms()));
        self.log_manager.wait_for_room(batch.bytes.len()).await;
        if self.accept_marker(&marker, origin)? {
            self.append(&batch, acks, now_ms())?;
        }
        self.until_committed(self.log_end_offset(), acks).await
    }
}
