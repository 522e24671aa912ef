//! A transactional producer, one request at a time, and a reader of committed records.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::write_txn_markers_request::*;
use kafka_protocol::messages::*;

use super::request::{self, text, topic_name};
use super::{Batch, Client, Code, LATEST, Stored, Topic, outcome, unique_name, wait_until};

const TRANSACTION_KEY: i8 = 1;
const READ_COMMITTED: i8 = 1;

/// Repeats a request for as long as a client would.
pub fn insist<T>(mut ask: impl FnMut() -> Result<T, Code>) -> Result<T, Code> {
    use Code::*;
    let mut last = None;
    wait_until("the coordinator answers", || {
        !matches!(
            last.insert(ask()),
            Err(ConcurrentTransactions
                | CoordinatorLoadInProgress
                | CoordinatorNotAvailable
                | NotCoordinator
                | NotEnoughReplicas)
        )
    });
    last.unwrap()
}

#[derive(Clone)]
pub struct Transactor {
    pub id: TransactionalId,
    pub producer_id: ProducerId,
    pub epoch: i16,
    pub timeout_ms: i32,
    /// Whether it speaks KIP-890.
    pub is_new: bool,
    sequences: BTreeMap<(String, i32), i32>,
}

impl Transactor {
    /// Without a producer id yet.
    pub fn unknown(is_new: bool) -> Self {
        Self {
            id: TransactionalId(unique_name().into()),
            producer_id: ProducerId(-1),
            epoch: -1,
            timeout_ms: 60_000,
            is_new,
            sequences: BTreeMap::new(),
        }
    }

    pub fn new(client: &mut Client, is_new: bool) -> Self {
        let mut transactor = Self::unknown(is_new);
        transactor.init(client).unwrap();
        transactor
    }

    pub fn coordinator(&self, client: &mut Client) -> i32 {
        let find = (FindCoordinatorRequest::default().with_key_type(TRANSACTION_KEY))
            .with_coordinator_keys(vec![self.id.0.clone()]);
        let found = insist(|| {
            let found = client.call(&find).coordinators.remove(0);
            outcome(found.error_code, found.node_id.0)
        });
        found.unwrap()
    }

    /// As a new instance of the application.
    pub fn init(&mut self, client: &mut Client) -> Result<(), Code> {
        self.init_at(client, 5, false)
    }

    pub fn init_at(
        &mut self,
        client: &mut Client,
        version: i16,
        as_itself: bool,
    ) -> Result<(), Code> {
        self.coordinator(client);
        let mut request = (request::init_producer_id()
            .with_transactional_id(Some(self.id.clone())))
        .with_transaction_timeout_ms(self.timeout_ms);
        if as_itself {
            (request.producer_id, request.producer_epoch) = (self.producer_id, self.epoch);
        }
        (self.producer_id, self.epoch) = insist(|| {
            let given = client.call_at(version, &request);
            outcome(given.error_code, (given.producer_id, given.producer_epoch))
        })?;
        self.sequences.clear();
        Ok(())
    }

    pub fn add_request(&self, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = (AddPartitionsToTxnTopic::default().with_name(topic_name(&topic.name)))
            .with_partitions(partitions.into());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer_id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic])
    }

    pub fn add_at(
        &self,
        client: &mut Client,
        version: i16,
        topic: &Topic,
        partition: i32,
    ) -> Result<(), Code> {
        insist(|| {
            let results = (client.call_at(version, &self.add_request(topic, &[partition])))
                .results_by_topic_v3_and_below;
            outcome(results[0].results_by_partition[0].partition_error_code, ())
        })
    }

    /// One record, whose key is the part of `value` before any '='.
    pub fn produce_request(&self, topic: &Topic, partition: i32, value: &str) -> ProduceRequest {
        let sequence = self.sequences.get(&(topic.name.clone(), partition));
        let mut batch = Batch::of([value.to_owned().into()]).producer(
            self.producer_id.0,
            self.epoch,
            *sequence.unwrap_or(&0),
        );
        batch.records[0].transactional = true;
        batch.records[0].key = value.split('=').next().map(|key| key.to_owned().into());
        request::produce(topic, [(partition, batch.encode())])
            .with_transactional_id(Some(self.id.clone()))
    }

    pub fn write_at(
        &mut self,
        client: &mut Client,
        version: i16,
        topic: &Topic,
        partition: i32,
        value: &str,
    ) -> Result<i64, Code> {
        let offset = insist(|| {
            let response = client.call_at(version, &self.produce_request(topic, partition, value));
            let reply = &response.responses[0].partition_responses[0];
            outcome(reply.error_code, reply.base_offset)
        })?;
        *(self.sequences.entry((topic.name.clone(), partition))).or_default() += 1;
        Ok(offset)
    }

    pub fn write(
        &mut self,
        client: &mut Client,
        topic: &Topic,
        partition: i32,
        value: &str,
    ) -> Result<i64, Code> {
        if !self.is_new {
            self.add_at(client, 3, topic, partition)?;
        }
        self.write_at(
            client,
            if self.is_new { 13 } else { 11 },
            topic,
            partition,
            value,
        )
    }

    pub fn add_offsets_at(
        &self,
        client: &mut Client,
        version: i16,
        group: &GroupId,
    ) -> Result<(), Code> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone());
        insist(|| outcome(client.call_at(version, &request).error_code, ()))
    }

    /// For partition 0.
    pub fn offset_request(
        &self,
        group: &GroupId,
        topic: &Topic,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = (TxnOffsetCommitRequestTopic::default().with_name(topic_name(&topic.name)))
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic])
    }

    pub fn send_offset(
        &self,
        client: &mut Client,
        group: &GroupId,
        topic: &Topic,
        offset: i64,
    ) -> Result<(), Code> {
        if !self.is_new {
            self.add_offsets_at(client, 4, group)?;
        }
        client.commit_in_transaction(
            4 + i16::from(self.is_new),
            &self.offset_request(group, topic, offset),
        )
    }

    pub fn end_at(&mut self, client: &mut Client, version: i16, commits: bool) -> Result<(), Code> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_committed(commits);
        let next = insist(|| {
            let response = client.call_at(version, &request);
            outcome(
                response.error_code,
                (response.producer_id, response.producer_epoch),
            )
        })?;
        if version >= 5 {
            (self.producer_id, self.epoch) = next;
            self.sequences.clear();
        }
        Ok(())
    }

    pub fn end(&mut self, client: &mut Client, commits: bool) -> Result<(), Code> {
        self.end_at(client, 4 + i16::from(self.is_new), commits)
    }

    pub fn describe(
        &self,
        client: &mut Client,
    ) -> Result<describe_transactions_response::TransactionState, Code> {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        insist(|| {
            let state = client.call(&request).transaction_states.remove(0);
            outcome(state.error_code, state)
        })
    }

    pub fn await_state(&self, client: &mut Client, state: &str) {
        wait_until(state, || {
            self.describe(client).unwrap().transaction_state == text(state)
        });
    }

    /// As an operator's tool writes one, to partition 0.
    pub fn write_marker(
        &self,
        client: &mut Client,
        topic: &Topic,
        commits: bool,
        coordinator_epoch: i32,
    ) -> Result<(), Code> {
        let topic = (WritableTxnMarkerTopic::default().with_name(topic_name(&topic.name)))
            .with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_transaction_result(commits)
            .with_coordinator_epoch(coordinator_epoch)
            .with_topics(vec![topic]);
        let response = client.call(&WriteTxnMarkersRequest::default().with_markers(vec![marker]));
        outcome(response.markers[0].topics[0].partitions[0].error_code, ())
    }
}

impl Client {
    pub fn commit_in_transaction(
        &mut self,
        version: i16,
        request: &TxnOffsetCommitRequest,
    ) -> Result<(), Code> {
        insist(|| {
            outcome(
                self.call_at(version, request).topics[0].partitions[0].error_code,
                (),
            )
        })
    }

    /// Of partition 0, if no transaction may change it.
    pub fn stable_offset(&mut self, group: &GroupId, topic: &Topic) -> Result<i64, Code> {
        let topic = (offset_fetch_request::OffsetFetchRequestTopic::default()
            .with_name(topic_name(&topic.name)))
        .with_partition_indexes(vec![0]);
        let request = (OffsetFetchRequest::default().with_group_id(group.clone()))
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let response = self.call_at(7, &request);
        outcome(response.error_code, ())?;
        let found = &response.topics[0].partitions[0];
        outcome(found.error_code, found.committed_offset)
    }

    pub fn committed_offset_at(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let request =
            request::list_offsets(topic, partition, timestamp).with_isolation_level(READ_COMMITTED);
        let found = &self.call(&request).topics[0].partitions[0];
        outcome(found.error_code, found.offset).unwrap()
    }

    /// The values that an application would get, from `offset` to the last stable offset.
    pub fn read_committed(
        &mut self,
        topic: &Topic,
        partition: i32,
        mut offset: i64,
    ) -> Vec<String> {
        let mut values = Vec::new();
        loop {
            let request = request::fetch_limited(topic, [(partition, offset)], 20_000, 20_000);
            let reply = self
                .fetch_with(&request.with_isolation_level(READ_COMMITTED))
                .remove(0);
            let mut aborted = reply.aborted_transactions.clone().unwrap_or_default();
            let mut skipped = BTreeSet::new();
            for batch in Stored::in_reply(&reply).unwrap() {
                offset = batch.next_offset();
                assert!(offset <= reply.last_stable_offset);
                skipped.extend(
                    aborted
                        .extract_if(.., |it| it.first_offset < offset)
                        .map(|it| it.producer_id.0),
                );
                for record in batch.records() {
                    if record.control && record.key.as_deref() == Some(&[0; 4]) {
                        skipped.remove(&record.producer_id);
                    } else if !record.control && !skipped.contains(&record.producer_id) {
                        values.push(String::from_utf8(record.value.unwrap().into()).unwrap());
                    }
                }
            }
            if offset >= reply.last_stable_offset {
                return values;
            }
        }
    }

    /// The same from the log's start, once no transaction is open.
    pub fn read_settled(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        wait_until("every transaction has its marker", || {
            let end = self.offset_at(topic, partition, LATEST);
            end.is_ok_and(|(end, _)| self.committed_offset_at(topic, partition, LATEST) >= end)
        });
        let start = self.start_offset(topic, partition);
        self.read_committed(topic, partition, start)
    }
}
