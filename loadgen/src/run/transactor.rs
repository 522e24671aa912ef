//! One producer's transactions, one after another, by the protocol of KIP-890: a write adds its
//! partition, and each end brings a new epoch, in which sequences start at 0.

use std::collections::HashMap;
use std::ops::Range;

use ringmill::wire::batch::BatchHeader;
use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, ProducerId};

use super::clock::Nanos;
use super::run_state::RunState;
use super::verifier::{ABORTED_SEQUENCE_BASE, Outcome};
use crate::error::{Error, Result};
use crate::workload::{TRANSACTION_TIMEOUT_DEFAULT, Workload};

const TRANSACTIONAL_BIT: i16 = 0x10;

#[derive(Clone, Copy)]
enum Phase {
    /// The producer needs an epoch. InitProducerId also aborts any transaction left open.
    Starting,
    Writing,
    Ending {
        /// An earlier request may have taken effect.
        is_retry: bool,
    },
    /// A repeated commit was fenced, by a timeout or after the first took effect. An abort in the
    /// same epoch succeeds only in the former case.
    Probing {
        cause: ErrorCode,
    },
}

pub enum TxnRequest {
    Init(InitProducerIdRequest),
    End(EndTxnRequest),
}

pub struct Transactor {
    pub id: String,
    producer: u32,
    records_max: u64,
    abort_share: f64,
    timeout_ms: i32,
    id_and_epoch: (i64, i16),
    phase: Phase,
    /// This and the fields below describe the current transaction.
    pub number: u64,
    /// The transaction will be aborted on purpose.
    will_abort: bool,
    records: u64,
    /// The verifier's sequences in each partition.
    spans: HashMap<i32, Range<u64>>,
    /// When a write was last acknowledged, which is when a commit is due.
    pub written_at: Nanos,
}

/// These errors say that the epoch is stale, and not what became of its transaction.
fn is_stale_epoch(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::PRODUCER_FENCED
            | ErrorCode::INVALID_PRODUCER_EPOCH
            | ErrorCode::INVALID_PRODUCER_ID_MAPPING
    )
}

/// Whether the broker will take nothing more in this epoch.
pub fn is_fence(code: ErrorCode) -> bool {
    is_stale_epoch(code)
        || matches!(
            code,
            ErrorCode::INVALID_TXN_STATE | ErrorCode::TRANSACTION_ABORTABLE
        )
}

impl Transactor {
    /// `None` for a workload without transactions.
    pub fn new(run_id: u32, producer: u32, workload: &Workload) -> Option<Self> {
        let timeout = (workload.transaction_timeout).unwrap_or(TRANSACTION_TIMEOUT_DEFAULT);
        Some(Self {
            records_max: workload.transaction_records?.into(),
            id: format!("loadgen-{run_id:08x}-{producer}"),
            producer,
            abort_share: workload.abort_share.unwrap_or(0.0),
            timeout_ms: timeout.as_millis().max(1) as i32,
            id_and_epoch: (-1, -1),
            phase: Phase::Starting,
            number: 0,
            will_abort: false,
            records: 0,
            spans: HashMap::new(),
            written_at: 0,
        })
    }

    /// How many more records it takes now.
    pub fn room(&self) -> u64 {
        match self.phase {
            Phase::Writing => self.records_max - self.records,
            _ => 0,
        }
    }

    /// Whether it has an epoch, and nothing open.
    pub fn is_idle(&self) -> bool {
        self.room() == self.records_max
    }

    pub fn lacks_epoch(&self) -> bool {
        matches!(self.phase, Phase::Starting)
    }

    /// Allocates the verifier's sequences for `count` records, which must fit in `room`.
    pub fn add(&mut self, partition: i32, count: u64, run_state: &mut RunState) -> Range<u64> {
        if self.records == 0 {
            self.will_abort = fastrand::f64() < self.abort_share;
        }
        self.records += count;
        let start = match self.will_abort {
            true => self
                .spans
                .get(&partition)
                .map_or(ABORTED_SEQUENCE_BASE, |it| it.end),
            false => {
                run_state
                    .verifier()
                    .send(self.producer, partition, count)
                    .start
            }
        };
        self.spans.entry(partition).or_insert(start..start).end += count;
        start..start + count
    }

    /// Fills in the producer fields for a batch of the current transaction.
    pub fn fill_header(&self, header: &mut BatchHeader, partition: i32, first_sequence: u64) {
        header.attributes |= TRANSACTIONAL_BIT;
        let (id, epoch) = self.id_and_epoch;
        (header.producer_id, header.producer_epoch) = (ProducerId::from_wire(id), epoch);
        header.base_sequence = (first_sequence - self.spans[&partition].start) as i32;
    }

    /// Whether the coordinator is needed. Call this and the methods below only while no write is
    /// pending.
    pub fn has_request(&self, has_more_records: impl FnOnce() -> bool) -> bool {
        self.room() == 0 || (self.records > 0 && !has_more_records())
    }

    /// Returns the same request until it has been answered.
    pub fn next_request(&mut self) -> TxnRequest {
        let committed = match self.phase {
            Phase::Starting => {
                return TxnRequest::Init(InitProducerIdRequest {
                    transactional_id: Some(self.id.clone()),
                    transaction_timeout_ms: self.timeout_ms,
                    ..Default::default()
                });
            }
            Phase::Probing { .. } => false,
            Phase::Writing | Phase::Ending { .. } => {
                let is_retry = matches!(self.phase, Phase::Ending { .. });
                self.phase = Phase::Ending { is_retry };
                !self.will_abort
            }
        };
        TxnRequest::End(EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: self.id_and_epoch.0,
            producer_epoch: self.id_and_epoch.1,
            committed,
        })
    }

    /// After an error, the request is sent again.
    pub fn on_response(
        &mut self,
        code: ErrorCode,
        id_and_epoch: (i64, i16),
        run_state: &mut RunState,
    ) -> Result<()> {
        let check = |action: &str| Error::check(code, &None, || action.to_owned());
        match self.phase {
            Phase::Starting => {
                check("start a transactional producer")?;
                return self.begin(id_and_epoch);
            }
            Phase::Probing { cause } if is_fence(code) => {
                self.give_up(cause, Outcome::Unknown, run_state);
            }
            Phase::Probing { cause } => {
                check("abort a transaction")?;
                self.give_up(cause, Outcome::Failed, run_state);
            }
            Phase::Ending { is_retry: true } if is_stale_epoch(code) && !self.will_abort => {
                self.phase = Phase::Probing { cause: code };
            }
            _ if is_fence(code) => self.give_up(code, Outcome::Failed, run_state),
            _ => {
                check("end a transaction")?;
                let outcome = match self.will_abort {
                    true => Outcome::Aborted,
                    false => Outcome::Committed,
                };
                self.close(outcome, run_state);
                return self.begin(id_and_epoch);
            }
        }
        Ok(())
    }

    fn begin(&mut self, id_and_epoch: (i64, i16)) -> Result<()> {
        if id_and_epoch.0 < 0 || id_and_epoch.1 < 0 || id_and_epoch == self.id_and_epoch {
            return Err(Error::bad_reply("it gives a transaction no new epoch"));
        }
        (self.id_and_epoch, self.phase) = (id_and_epoch, Phase::Writing);
        Ok(())
    }

    /// Ends the transaction after the producer was fenced.
    pub fn give_up(&mut self, code: ErrorCode, outcome: Outcome, run_state: &mut RunState) {
        run_state.last_fence = Some(code);
        self.close(outcome, run_state);
        self.phase = Phase::Starting;
    }

    fn close(&mut self, outcome: Outcome, run_state: &mut RunState) {
        let records = std::mem::take(&mut self.records);
        let spans = self.spans.drain().filter(|_| !self.will_abort);
        (run_state.verifier()).close((self.producer, self.number), records, spans, outcome);
        run_state.end_transaction(outcome, records, self.written_at);
        self.number += 1;
    }
}
