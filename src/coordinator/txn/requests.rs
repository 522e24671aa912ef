//! What producers ask of their coordinator. A request that is declined changes nothing, except that
//! a new producer first has the old one's transaction aborted.

use super::state::{Phase, Transaction};
use super::{Partitions, TxnCoordinator};
use crate::codec::codec;
use crate::coordinator::Env;
use crate::replica::{ProducerEpoch, VerificationToken};
use crate::wire::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Declined {
    Refused(ErrorCode),
    /// The same request can go on once the last transaction has ended.
    Ending,
    /// It can go on once the coordinator has an unused producer id.
    NeedsProducerId,
}

const FENCED: Declined = Declined::Refused(ErrorCode::PRODUCER_FENCED);
const WRONG_STATE: Declined = Declined::Refused(ErrorCode::INVALID_TXN_STATE);
const UNKNOWN: Declined = Declined::Refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING);

/// Partitions for a producer's transaction.
pub(crate) struct AddPartitionsToTxn {
    pub(crate) producer: ProducerEpoch,
    pub(crate) partitions: Partitions,
    /// They must be in it already.
    pub(crate) only_checks: bool,
    pub(crate) raises_epochs: bool,
    /// Of the metadata that has their topics.
    pub(crate) metadata_version: u64,
}

codec! {
    struct AddPartitionsToTxn { producer, partitions, only_checks, raises_epochs, metadata_version }
}

impl TxnCoordinator {
    /// InitProducerId. A producer that says who it `was` asks for a new epoch for itself (KIP-360).
    pub(crate) fn init(
        &mut self,
        env: &Env,
        id: &str,
        timeout_ms: i32,
        was: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch, Declined> {
        if !(1..=env.settings.transaction_timeout_max_ms).contains(&timeout_ms) {
            return Err(Declined::Refused(ErrorCode::INVALID_TRANSACTION_TIMEOUT));
        }
        let Some(known) = self.by_id.get(id) else {
            // Half is left for the partitions of transactions under way.
            self.check_room(
                id,
                Transaction::default().weight(id),
                self.budget.capacity() / 2,
            )?;
            let producer = self.fresh_producer()?;
            self.edit(env, id, |it| {
                (it.producer, it.timeout_ms) = (producer, timeout_ms)
            });
            return Ok(producer);
        };
        let is_repeat = was.is_some() && was == known.predecessor;
        match known.phase {
            _ if !is_repeat && was.is_some_and(|was| was != known.producer) => return Err(FENCED),
            // Its successor has begun a transaction.
            Phase::Open if is_repeat => return Err(FENCED),
            Phase::Open => {
                self.edit(env, id, |it| it.fence(was.is_some()));
                return Err(Declined::Ending);
            }
            Phase::Ending { .. } => return Err(Declined::Ending),
            Phase::Empty | Phase::Ended { .. } => {}
        }
        let next = match is_repeat {
            true => self.usable(known.producer)?,
            false => self.successor(known.producer)?,
        };
        self.edit(env, id, |it| {
            (it.producer, it.predecessor, it.timeout_ms) = (next, was, timeout_ms);
            (it.phase, it.started_ms) = (Phase::Empty, -1);
        });
        Ok(next)
    }

    /// The stamp lets the partitions admit the producer.
    pub(crate) fn add_partitions(
        &mut self,
        env: &Env,
        id: &str,
        asked: &AddPartitionsToTxn,
    ) -> Result<VerificationToken, Declined> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        check_producer(known, asked.producer)?;
        if matches!(known.phase, Phase::Ending { .. }) {
            return Err(Declined::Ending);
        }
        let new = (asked.partitions.iter())
            .filter(|(name, index)| !known.partitions.contains(name, *index));
        let new = Partitions::from_iter(new);
        // A topic that it has may have been made anew, and its marker must go to the new one.
        let is_outdated =
            known.phase == Phase::Open && known.metadata_version < asked.metadata_version;
        if !new.is_empty() || is_outdated {
            if asked.only_checks && !new.is_empty() {
                return Err(Declined::Refused(ErrorCode::TRANSACTION_ABORTABLE));
            }
            self.check_room(id, new.weight(), self.budget.capacity())?;
            self.edit(env, id, |it| {
                if std::mem::replace(&mut it.phase, Phase::Open) != Phase::Open {
                    it.started_ms = env.now_ms;
                }
                it.partitions.extend(new.iter());
                it.metadata_version = it.metadata_version.max(asked.metadata_version);
                it.raises_epochs = asked.raises_epochs;
            });
        }
        Ok(self.token())
    }

    /// EndTxn before KIP-890. A late repeat of it can end the producer's next transaction.
    pub(crate) fn end(
        &mut self,
        env: &Env,
        id: &str,
        producer: ProducerEpoch,
        commits: bool,
    ) -> Result<ProducerEpoch, Declined> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        check_producer(known, producer)?;
        match known.phase {
            Phase::Open => self.edit(env, id, |it| it.phase = Phase::Ending { commits }),
            phase => check_repeat(phase, commits)?,
        }
        Ok(producer)
    }

    /// EndTxn as of KIP-890. Returns who the producer is in its next transaction.
    pub(crate) fn end_and_raise_epoch(
        &mut self,
        env: &Env,
        id: &str,
        producer: ProducerEpoch,
        commits: bool,
    ) -> Result<ProducerEpoch, Declined> {
        let known = self.by_id.get(id).ok_or(UNKNOWN)?;
        if known.predecessor == Some(producer) {
            match known.phase {
                Phase::Empty | Phase::Open => return Err(FENCED),
                // It timed out. Unlike the wrong state, this is an error that applications recover from.
                Phase::Ending { commits: false } | Phase::Ended { commits: false } if commits => {
                    return Err(FENCED);
                }
                phase => check_repeat(phase, commits)?,
            }
        } else {
            check_producer(known, producer)?;
            let phase = match known.phase {
                Phase::Open => Phase::Ending { commits },
                Phase::Ending { .. } => return Err(Declined::Ending),
                _ if commits => return Err(WRONG_STATE),
                // A batch that would have opened it may be on its way, and the new epoch stops that.
                _ => Phase::Ended { commits },
            };
            self.edit(env, id, |it| {
                it.raise_epoch(true);
                (it.phase, it.raises_epochs) = (phase, true);
            });
        }
        let known = &self.by_id[id];
        let current = known.producer;
        if current.epoch == i16::MAX && !known.is_at_rest() {
            // The markers must have the old id.
            return Err(Declined::Ending);
        }
        let next = self.usable(current)?;
        if next != current {
            self.edit(env, id, |it| it.producer = next);
        }
        Ok(next)
    }

    fn fresh_producer(&mut self) -> Result<ProducerEpoch, Declined> {
        let id = self
            .spare_producer_id
            .take()
            .ok_or(Declined::NeedsProducerId)?;
        Ok(ProducerEpoch { id, epoch: 0 })
    }

    /// `producer`, or a new one if its epochs have run out.
    fn usable(&mut self, producer: ProducerEpoch) -> Result<ProducerEpoch, Declined> {
        match producer.epoch {
            i16::MAX => self.fresh_producer(),
            _ => Ok(producer),
        }
    }

    fn successor(&mut self, producer: ProducerEpoch) -> Result<ProducerEpoch, Declined> {
        let epoch = producer.epoch.saturating_add(1);
        self.usable(ProducerEpoch { epoch, ..producer })
    }

    fn check_room(&self, id: &str, bytes: usize, limit: usize) -> Result<(), Declined> {
        if self.budget.used() + bytes <= limit {
            return Ok(());
        }
        tracing::warn!(
            transactional_id = id,
            "refusing a producer: the memory for transactions is used up (--memory)"
        );
        Err(Declined::Refused(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }
}

fn check_producer(known: &Transaction, producer: ProducerEpoch) -> Result<(), Declined> {
    match producer {
        _ if producer == known.producer && producer.epoch < i16::MAX => Ok(()),
        _ if producer.id == known.producer.id || Some(producer) == known.predecessor => Err(FENCED),
        _ => Err(UNKNOWN),
    }
}

/// Whether an EndTxn repeats the one that led to `phase`.
fn check_repeat(phase: Phase, commits: bool) -> Result<(), Declined> {
    match phase {
        _ if phase == (Phase::Ended { commits }) => Ok(()),
        _ if phase == (Phase::Ending { commits }) => Err(Declined::Ending),
        _ => Err(WRONG_STATE),
    }
}
