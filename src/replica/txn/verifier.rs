//! Which producers a leader accepts transactional batches from (KIP-890). No I/O.
//!
//! A batch appended after its transaction's marker would hold the last stable offset back for ever.
//! So the coordinator must verify that the transaction is open and includes this partition, and the
//! marker revokes that verification. Either may arrive late; their [`VerificationToken`]s show
//! which the coordinator issued last. A new leader starts with no verifications, and both are valid
//! only in the leader epoch that they were issued for.

use std::collections::BTreeMap;

use crate::codec::codec;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::wire::{LeaderEpoch, ProducerId};

/// A pending verification expires once markers for one to two times this many producers have
/// overtaken it.
const ENDS_PER_ROUND: usize = 512;

/// A coordinator's leader epoch, and then a count that rises with each transaction it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VerificationToken(pub(crate) LeaderEpoch, pub(crate) u64);

codec! {
    struct VerificationToken { 0, 1 }
}

#[derive(Default)]
pub(in crate::replica) struct TxnVerifier {
    /// By producer, its epoch and verification token. A marker is certain to remove each entry.
    admitted: BTreeMap<ProducerId, (i16, VerificationToken)>,
    /// By producer, its last marker: in this round and in the one before.
    ends: [BTreeMap<ProducerId, VerificationToken>; 2],
    round: u64,
}

impl TxnVerifier {
    pub(in crate::replica) fn admits(&self, producer_id: ProducerId, epoch: i16) -> bool {
        #[cfg(test)]
        if is_planted(Bug::WriteUnverified) {
            return true;
        }
        (self.admitted.get(&producer_id)).is_some_and(|(admitted, _)| *admitted == epoch)
    }

    pub(in crate::replica) fn admits_any_epoch_of(&self, producer_id: ProducerId) -> bool {
        self.admitted.contains_key(&producer_id)
    }

    fn has_ended_since(&self, producer_id: ProducerId, token: VerificationToken) -> bool {
        (self.ends.iter()).any(|ends| ends.get(&producer_id) > Some(&token))
    }

    /// Read this before asking the coordinator.
    pub(in crate::replica) fn round(&self) -> u64 {
        self.round
    }

    pub(in crate::replica) fn admit(
        &mut self,
        producer_id: ProducerId,
        epoch: i16,
        token: VerificationToken,
        asked_in: u64,
    ) {
        if !self.has_ended_since(producer_id, token) && self.round <= asked_in + 1 {
            let verified = self.admitted.entry(producer_id).or_insert((epoch, token));
            if verified.1 <= token {
                *verified = (epoch, token);
            }
        }
    }

    /// False for a repeat of an earlier transaction's marker, which must not end the present one.
    /// An operator's marker has no token.
    pub(in crate::replica) fn close(
        &mut self,
        producer_id: ProducerId,
        token: Option<VerificationToken>,
    ) -> bool {
        if let Some(token) = token {
            if (self.admitted.get(&producer_id)).is_some_and(|(_, verified)| *verified >= token)
                || self.has_ended_since(producer_id, token)
            {
                return false;
            }
            if self.ends[0].len() == ENDS_PER_ROUND {
                self.ends = [BTreeMap::new(), std::mem::take(&mut self.ends[0])];
                self.round += 1;
            }
            self.ends[0].insert(producer_id, token);
        }
        self.admitted.remove(&producer_id);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCER: ProducerId = ProducerId(i64::MAX);

    fn token(epoch: i32, number: u64) -> VerificationToken {
        VerificationToken(LeaderEpoch(epoch), number)
    }

    #[test]
    fn a_late_verification_opens_nothing_and_a_late_marker_ends_nothing() {
        for others in [0, ENDS_PER_ROUND - 1, ENDS_PER_ROUND, 3 * ENDS_PER_ROUND] {
            let mut verifier = TxnVerifier::default();
            assert!(verifier.close(PRODUCER, Some(token(1, 5))));
            (0..others as i64)
                .for_each(|other| _ = verifier.close(ProducerId(other), Some(token(1, 6))));
            verifier.admit(PRODUCER, 0, token(1, 4), 0);
            assert!(!verifier.admits(PRODUCER, 0), "after {others} others");

            verifier.admit(PRODUCER, 0, token(1, 5), verifier.round());
            assert!(verifier.admits(PRODUCER, 0) && !verifier.admits(PRODUCER, 1));
            assert!(!verifier.close(PRODUCER, Some(token(1, 5))) && verifier.admits(PRODUCER, 0));
            assert!(verifier.close(PRODUCER, Some(token(2, 0))) && !verifier.admits(PRODUCER, 0));
            // That marker may have failed to be appended. Only its own repeat may follow.
            assert!(
                !verifier.close(PRODUCER, Some(token(1, 5)))
                    && verifier.close(PRODUCER, Some(token(2, 0)))
            );
        }
    }
}
