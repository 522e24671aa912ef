//! The metadata of one transactional id, and its record in `__transaction_state`.

use bytes::Bytes;

use super::Partitions;
use crate::coordinator::Unreadable;
use crate::replica::ProducerEpoch;
use crate::wire::batch::Record;
use crate::wire::stored::{TransactionKey, TransactionValue};
use crate::wire::{ProducerId, Versioned};

/// Kafka's transaction version for KIP-890.
const TRANSACTION_V2: i16 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum TxnState {
    #[default]
    Empty,
    Ongoing,
    /// PrepareCommit or PrepareAbort: the markers are yet to be written.
    Prepare {
        commits: bool,
    },
    Complete {
        commits: bool,
    },
}

impl TxnState {
    /// Each state with Kafka's name for it, in the order of Kafka's state ids.
    pub(super) const ALL: [(Self, &str); 6] = [
        (Self::Empty, "Empty"),
        (Self::Ongoing, "Ongoing"),
        (Self::Prepare { commits: true }, "PrepareCommit"),
        (Self::Prepare { commits: false }, "PrepareAbort"),
        (Self::Complete { commits: true }, "CompleteCommit"),
        (Self::Complete { commits: false }, "CompleteAbort"),
    ];

    pub(super) fn number(self) -> usize {
        Self::ALL.iter().take_while(|(it, _)| *it != self).count()
    }

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self.number()].1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Transaction {
    /// No producer is given the last epoch, which is kept for markers.
    pub(super) producer: ProducerEpoch,
    /// The producer id and epoch before the last bump, if a request may still be retried with them.
    pub(super) previous_producer: Option<ProducerEpoch>,
    pub(super) state: TxnState,
    pub(super) partitions: Partitions,
    pub(super) metadata_version: u64,
    /// Whether its client speaks KIP-890, and has a new epoch for each transaction.
    pub(super) is_transaction_v2: bool,
    pub(super) timeout_ms: i32,
    pub(super) started_ms: i64,
    pub(super) updated_ms: i64,
}

impl Default for Transaction {
    fn default() -> Self {
        Self {
            producer: ProducerEpoch::NONE,
            previous_producer: None,
            state: TxnState::Empty,
            partitions: Partitions::default(),
            metadata_version: 0,
            is_transaction_v2: false,
            timeout_ms: 0,
            started_ms: -1,
            updated_ms: -1,
        }
    }
}

impl Transaction {
    pub(super) fn is_finished(&self) -> bool {
        matches!(self.state, TxnState::Empty | TxnState::Complete { .. })
    }

    pub(super) fn deadline_ms(&self) -> Option<i64> {
        (self.state == TxnState::Ongoing)
            .then(|| self.started_ms.saturating_add(self.timeout_ms.into()))
    }

    pub(super) fn bump_epoch(&mut self, allows_retry: bool) {
        self.previous_producer = allows_retry.then_some(self.producer);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
    }

    /// Aborts the transaction in a new epoch, so that its partitions refuse the old producer.
    pub(super) fn fence(&mut self, allows_retry: bool) {
        self.bump_epoch(allows_retry);
        self.state = TxnState::Prepare { commits: false };
    }
}

/// The key and the value. `None` gives a tombstone.
pub(super) fn write(id: &str, transaction: Option<&Transaction>) -> (Bytes, Option<Bytes>) {
    let value = transaction.map(|it| TransactionValue {
        producer_id: it.producer.id.0,
        producer_epoch: it.producer.epoch,
        timeout_ms: it.timeout_ms,
        status: it.state.number() as i8,
        partitions: (it.state != TxnState::Empty).then(|| it.partitions.by_topic()),
        updated_ms: it.updated_ms,
        started_ms: it.started_ms,
        previous_producer_id: ProducerId::to_wire(it.previous_producer.map(|it| it.id)),
        client_version: if it.is_transaction_v2 {
            TRANSACTION_V2
        } else {
            0
        },
        previous_epoch: it.previous_producer.map_or(-1, |it| it.epoch),
        metadata_version: it.metadata_version as i64,
    });
    let key = TransactionKey { id: id.to_owned() };
    (key.to_bytes(0), value.map(|value| value.to_bytes(1)))
}

pub(super) fn read(record: &Record<'_>) -> Result<(String, Option<Transaction>), Unreadable> {
    let key = Bytes::copy_from_slice(record.key.unwrap_or_default());
    let (kind, TransactionKey { id }) = TransactionKey::parse(&key, 0)?;
    if kind != 0 {
        return Err(Unreadable::Kind(kind));
    }
    let Some(value) = record.value else {
        return Ok((id, None));
    };
    let (_, value) = TransactionValue::parse(&Bytes::copy_from_slice(value), usize::MAX)?;
    let state = TxnState::ALL.get(value.status as usize);
    let topics = value.partitions.iter().flatten();
    let transaction = Transaction {
        producer: ProducerEpoch {
            id: ProducerId(value.producer_id),
            epoch: value.producer_epoch,
        },
        previous_producer: ProducerId::from_wire(value.previous_producer_id).map(|id| {
            ProducerEpoch {
                id,
                epoch: value.previous_epoch,
            }
        }),
        state: state.ok_or(Unreadable::Kind(value.status.into()))?.0,
        partitions: (topics
            .flat_map(|it| it.partitions.iter().map(|index| (&it.topic[..], *index))))
        .collect(),
        metadata_version: value.metadata_version as u64,
        is_transaction_v2: value.client_version >= TRANSACTION_V2,
        timeout_ms: value.timeout_ms,
        started_ms: value.started_ms,
        updated_ms: value.updated_ms,
    };
    Ok((id, Some(transaction)))
}
