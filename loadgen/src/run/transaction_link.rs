//! One producer's requests to its transaction coordinator, one at a time.

use bytes::Bytes;
use ringmill::wire::ErrorCode;
use ringmill::wire::messages::{EndTxnRequest, InitProducerIdRequest};

use super::clock::Nanos;
use super::producer::{CONCURRENT_TXN_BACKOFF, Producer};
use super::run_state::RunState;
use super::transactor::TxnRequest;
use crate::client::{Connection, Versions, decode_reply};
use crate::error::{Error, Result};

/// The first version of EndTxn that returns the next epoch.
const END_VERSION: i16 = 5;

/// Where a transactional id is coordinated.
pub struct TransactionRoute {
    pub address: String,
    init_version: i16,
}

impl TransactionRoute {
    pub fn to(address: &str, versions: &Versions) -> Result<Self> {
        if versions.newest::<EndTxnRequest>(END_VERSION)? < END_VERSION {
            return Err(Error::NoCommonVersion("EndTxn"));
        }
        Ok(Self {
            address: address.to_owned(),
            init_version: versions.newest::<InitProducerIdRequest>(i16::MAX)?,
        })
    }
}

pub struct TransactionLink {
    pub producer: usize,
    init_version: i16,
    correlation_id: i32,
    in_flight: Option<TxnRequest>,
    not_before: Nanos,
    /// Metadata now names another broker as the coordinator.
    pub is_replaced: bool,
}

impl TransactionLink {
    pub fn new(producer: usize, route: &TransactionRoute) -> Self {
        Self {
            producer,
            init_version: route.init_version,
            correlation_id: 0,
            in_flight: None,
            not_before: 0,
            is_replaced: false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.in_flight.is_some()
    }

    /// When it next has a request to send, unless that depends on a reply.
    pub fn next_send(
        &self,
        producer: &Producer,
        now: Nanos,
        run_state: &RunState,
    ) -> Option<Nanos> {
        (!self.is_waiting() && producer.needs_coordinator(now, run_state))
            .then_some(self.not_before)
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        producer: &mut Producer,
        now: Nanos,
        run_state: &RunState,
    ) -> Result<()> {
        if (self.next_send(producer, now, run_state)).is_some_and(|at| at <= now)
            && let Some(transactor) = &mut producer.transactor
        {
            self.correlation_id = self.correlation_id.wrapping_add(1);
            match &*self.in_flight.insert(transactor.next_request()) {
                TxnRequest::Init(it) => {
                    connection.queue(self.correlation_id, self.init_version, it)
                }
                TxnRequest::End(it) => connection.queue(self.correlation_id, END_VERSION, it),
            }
        }
        connection.flush()
    }

    pub fn on_reply(
        &mut self,
        frame: Bytes,
        producer: &mut Producer,
        run_state: &mut RunState,
    ) -> Result<()> {
        let (request, transactor) = (self.in_flight.take().zip(producer.transactor.as_mut()))
            .ok_or_else(|| Error::bad_reply("nothing was asked"))?;
        let id = self.correlation_id;
        let (code, id_and_epoch) = match request {
            TxnRequest::Init(_) => {
                let it = decode_reply::<InitProducerIdRequest>(frame, self.init_version, id)?;
                (it.error_code, (it.producer_id, it.producer_epoch))
            }
            TxnRequest::End(_) => {
                let it = decode_reply::<EndTxnRequest>(frame, END_VERSION, id)?;
                (it.error_code, (it.producer_id, it.producer_epoch))
            }
        };
        if code == ErrorCode::CONCURRENT_TRANSACTIONS {
            self.not_before = run_state.clock.now() + CONCURRENT_TXN_BACKOFF;
            return Ok(());
        }
        transactor.on_response(code, id_and_epoch, run_state)
    }
}
