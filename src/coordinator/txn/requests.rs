//! InitProducerId, AddPartitionsToTxn and EndTxn. A declined request changes nothing, except that a
//! new producer first has the old one's transaction aborted.

use super::state::{Transaction, TxnState};
use super::table::active_size;
use super::{Partitions, TxnCoordinator};
use crate::codec::codec;
use crate::coordinator::Env;
use crate::replica::{ProducerEpoch, VerificationToken};
use crate::wire::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TxnError {
    Refused(ErrorCode),
    /// The request can be retried once the last transaction has ended.
    PendingCompletion,
    /// The request can be retried once the coordinator has an unused producer id.
    NeedsProducerId,
}

const FENCED: TxnError = TxnError::Refused(ErrorCode::PRODUCER_FENCED);
const WRONG_STATE: TxnError = TxnError::Refused(ErrorCode::INVALID_TXN_STATE);
const UNKNOWN: TxnError = TxnError::Refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING);

/// Partitions for a producer's transaction.
pub(crate) struct AddPartitionsToTxn {
    pub(crate) producer: ProducerEpoch,
    pub(crate) partitions: Partitions,
    /// Only verifies that the partitions are already in the transaction (KIP-890).
    pub(crate) verify_only: bool,
    pub(crate) is_transaction_v2: bool,
    /// A version of the metadata that has the partitions' topics.
    pub(crate) metadata_version: u64,
}

codec! {
    struct AddPartitionsToTxn { producer, partitions, verify_only, is_transaction_v2, metadata_version }
}

impl TxnCoordinator {
    /// InitProducerId. With `was`, its current id and epoch, a producer asks for an epoch bump
    /// (KIP-360).
    pub(crate) fn init(
        &mut self,
        env: &Env,
        id: &str,
        timeout_ms: i32,
        was: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch, TxnError> {
        if !(1..=env.settings.transaction_timeout_max_ms).contains(&timeout_ms) {
            return Err(TxnError::Refused(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
        }
        let Some(known) = self.by_id.get(id) else {
            // An eighth of the memory is kept for the partitions of ongoing transactions.
            self.check_memory(
                id,
                active_size(id, &Transaction::default()),
                self.budget.capacity() / 8 * 7,
            )?;
            let producer = self.new_producer()?;
            self.edit(env, id, |it| {
                (it.producer, it.timeout_ms) = (producer, timeout_ms)
            });
            return Ok(producer);
        };
        let is_retry = was.is_some() && was == known.previous_producer;
        match known.state {
            _ if !is_retry && was.is_some_and(|was| was != known.producer) => return Err(FENCED),
            // The bumped epoch has already begun a transaction.
            TxnState::Ongoing if is_retry => return Err(FENCED),
            TxnState::Ongoing => {
                self.edit(env, id, |it| it.fence(was.is_some()));
                return Err(TxnError::PendingCompletion);
            }
            TxnState::Prepare { .. } => return Err(TxnError::PendingCompletion),
            TxnState::Empty | TxnState::Complete { .. } => {}
        }
        let next = match is_retry {
            true => self.usable(known.producer)?,
            false => self.next_epoch(known.producer)?,
        };
        self.edit(env, id, |it| {
            (it.producer, it.previous_producer, it.timeout_ms) = (next, was, timeout_ms);
            (it.state, it.started_ms) = (TxnState::Empty, -1);
        });
        Ok(next)
    }

    /// AddPartitionsToTxn. The verification token lets the partitions accept the producer's
    /// batches.
    pub(crate) fn add_partitions(
        &mut self,
        env: &Env,
        id: &str,
        asked: &AddPartitionsToTxn,
    ) -> Result<VerificationToken, TxnError> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        check_producer(&known, asked.producer)?;
        if matches!(known.state, TxnState::Prepare { .. }) {
            return Err(TxnError::PendingCompletion);
        }
        let new = (asked.partitions.iter())
            .filter(|(name, index)| !known.partitions.contains(name, *index));
        let new = Partitions::from_iter(new);
        // One of its topics may have been recreated, and the marker must go to the new one.
        let is_outdated =
            known.state == TxnState::Ongoing && known.metadata_version < asked.metadata_version;
        if !new.is_empty() || is_outdated {
            if asked.verify_only && !new.is_empty() {
                return Err(TxnError::Refused(ErrorCode::TRANSACTION_ABORTABLE));
            }
            self.check_memory(id, new.size_in_memory(), self.budget.capacity())?;
            self.edit(env, id, |it| {
                if std::mem::replace(&mut it.state, TxnState::Ongoing) != TxnState::Ongoing {
                    it.started_ms = env.now_ms;
                }
                it.partitions.extend(new.iter());
                it.metadata_version = it.metadata_version.max(asked.metadata_version);
                it.is_transaction_v2 = asked.is_transaction_v2;
            });
        }
        Ok(self.token())
    }

    /// EndTxn before KIP-890. A late retry of it can end the producer's next transaction.
    pub(crate) fn end(
        &mut self,
        env: &Env,
        id: &str,
        producer: ProducerEpoch,
        commits: bool,
    ) -> Result<ProducerEpoch, TxnError> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        check_producer(&known, producer)?;
        match known.state {
            TxnState::Ongoing => self.edit(env, id, |it| it.state = TxnState::Prepare { commits }),
            state => check_retry(state, commits)?,
        }
        Ok(producer)
    }

    /// EndTxn as of KIP-890. Returns the producer id and epoch for the next transaction.
    pub(crate) fn end_and_raise_epoch(
        &mut self,
        env: &Env,
        id: &str,
        producer: ProducerEpoch,
        commits: bool,
    ) -> Result<ProducerEpoch, TxnError> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        if known.previous_producer == Some(producer) {
            match known.state {
                TxnState::Empty | TxnState::Ongoing => return Err(FENCED),
                // The transaction timed out. Applications recover from this error, unlike
                // INVALID_TXN_STATE.
                TxnState::Prepare { commits: false } | TxnState::Complete { commits: false }
                    if commits =>
                {
                    return Err(FENCED);
                }
                state => check_retry(state, commits)?,
            }
        } else {
            check_producer(&known, producer)?;
            let state = match known.state {
                TxnState::Ongoing => TxnState::Prepare { commits },
                TxnState::Prepare { .. } => return Err(TxnError::PendingCompletion),
                _ if commits => return Err(WRONG_STATE),
                // A batch that would start the transaction may be in flight, and the new epoch
                // fences it.
                _ => TxnState::Complete { commits },
            };
            self.edit(env, id, |it| {
                it.bump_epoch(true);
                (it.state, it.is_transaction_v2) = (state, true);
            });
        }
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        let current = known.producer;
        if current.epoch == i16::MAX && !known.is_finished() {
            // The markers must have the old producer id.
            return Err(TxnError::PendingCompletion);
        }
        let next = self.usable(current)?;
        if next != current {
            self.edit(env, id, |it| it.producer = next);
        }
        Ok(next)
    }

    fn new_producer(&mut self) -> Result<ProducerEpoch, TxnError> {
        let id = self
            .spare_producer_id
            .take()
            .ok_or(TxnError::NeedsProducerId)?;
        Ok(ProducerEpoch { id, epoch: 0 })
    }

    /// `producer`, or a new one if its epochs have run out.
    fn usable(&mut self, producer: ProducerEpoch) -> Result<ProducerEpoch, TxnError> {
        match producer.epoch {
            i16::MAX => self.new_producer(),
            _ => Ok(producer),
        }
    }

    fn next_epoch(&mut self, producer: ProducerEpoch) -> Result<ProducerEpoch, TxnError> {
        let epoch = producer.epoch.saturating_add(1);
        self.usable(ProducerEpoch { epoch, ..producer })
    }

    fn check_memory(&self, id: &str, bytes: usize, limit: usize) -> Result<(), TxnError> {
        if self.budget.used_on_node() + bytes <= limit {
            return Ok(());
        }
        tracing::warn!(
            transactional_id = id,
            "refusing a producer: the memory for transactions is used up (--memory)"
        );
        Err(TxnError::Refused(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }
}

fn check_producer(known: &Transaction, producer: ProducerEpoch) -> Result<(), TxnError> {
    match producer {
        _ if producer == known.producer && producer.epoch < i16::MAX => Ok(()),
        _ if producer.id == known.producer.id || Some(producer) == known.previous_producer => {
            Err(FENCED)
        }
        _ => Err(UNKNOWN),
    }
}

/// Whether an EndTxn repeats the one that led to `state`.
fn check_retry(state: TxnState, commits: bool) -> Result<(), TxnError> {
    match state {
        _ if state == (TxnState::Complete { commits }) => Ok(()),
        _ if state == (TxnState::Prepare { commits }) => Err(TxnError::PendingCompletion),
        _ => Err(WRONG_STATE),
    }
}
