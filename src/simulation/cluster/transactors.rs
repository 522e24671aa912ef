//! Transactional producers of both protocols. They commit, abort, vanish, fence each other, and
//! leave batches behind that arrive late.

use std::future::poll_fn;
use std::rc::Rc;

use super::clients::{presumed_leader, route};
use super::outcomes::{GROUP_PARTITION, Outcome, Outcomes, TOPIC, Written};
use super::{NODE_TIMEOUT, World};
use crate::coordinator::txn::{AddPartitionsToTxn, Partitions};
use crate::io::{now, sleep, spawn, timeout};
use crate::log::LogId;
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::replica::{Acks, ProducerEpoch};
use crate::shard::{Append, AppendResults, Shard};
use crate::wire::ErrorCode;
use crate::wire::batch::{Batch, BatchBuilder, Compression};
use crate::wire::messages::*;

const TIMEOUT_MS: i32 = 3 * NODE_TIMEOUT.as_millis() as i32;

/// Where a request must go.
#[derive(Clone)]
pub(super) enum Address {
    Leader(LogId),
    Coordinator(&'static str, String),
}

/// Asks once. An answer that does not come is REQUEST_TIMED_OUT, and the work may yet be done.
pub(super) async fn ask<T: 'static>(
    world: &World,
    address: &Address,
    work: impl AsyncFnOnce(Rc<Shard>) -> Result<T, ErrorCode> + 'static,
) -> Result<T, ErrorCode> {
    let call = async {
        let machine = match address.clone() {
            Address::Leader(id) => presumed_leader(world, id),
            Address::Coordinator(topic, key) => {
                let find = async move |it: Rc<Shard>| it.find_coordinator(topic, &key).await.ok();
                let node = world.any_machine().call(find).await??;
                world.machines.iter().find(|it| it.id == node)?.clone()
            }
        };
        machine.call(work).await
    };
    (timeout(NODE_TIMEOUT, call).await.flatten()).unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
}

#[derive(Clone)]
struct Transactor {
    world: Rc<World>,
    outcomes: Rc<Outcomes>,
    id: String,
    group: String,
    /// Whether it speaks KIP-890.
    uses_kip_890: bool,
    producer: ProducerEpoch,
    sequences: [i32; 2],
    /// A request may still be in flight. In the old protocol it could act on the next transaction.
    has_requests_in_flight: bool,
}

pub(super) fn start(world: &Rc<World>, outcomes: &Rc<Outcomes>) {
    for number in 0..world.pick(1..4) {
        world.busy_clients.update(|count| count + 1);
        let transactor = Transactor {
            world: world.clone(),
            outcomes: outcomes.clone(),
            // The third fights with the first for its id.
            id: format!("id{}", number % 2),
            group: format!("group{number}"),
            uses_kip_890: world.one_in(2),
            producer: ProducerEpoch::NONE,
            sequences: [0; 2],
            has_requests_in_flight: false,
        };
        spawn(transactor.run());
    }
}

impl Transactor {
    async fn run(mut self) {
        let world = self.world.clone();
        while !world.is_winding_down.get() {
            let mut is_usable = self.init().await.is_ok();
            while is_usable && !world.is_winding_down.get() {
                is_usable = self.transact().await.is_some()
                    && (self.uses_kip_890 || !self.has_requests_in_flight);
                sleep(world.some_time(NODE_TIMEOUT)).await;
            }
            sleep(world.some_time(4 * NODE_TIMEOUT)).await;
        }
        world.busy_clients.update(|count| count - 1);
    }

    /// Retries until the answer is final.
    async fn retry<T: 'static>(
        &mut self,
        address: Address,
        work: impl AsyncFnOnce(Rc<Shard>) -> Result<T, ErrorCode> + Clone + 'static,
    ) -> Result<T, ErrorCode> {
        loop {
            match ask(&self.world, &address, work.clone()).await {
                Err(code) if code.is_retriable() || code == ErrorCode::CONCURRENT_TRANSACTIONS => {
                    self.has_requests_in_flight |= code == ErrorCode::REQUEST_TIMED_OUT;
                    sleep(self.world.some_time(NODE_TIMEOUT / 2)).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn coordinator(&self) -> Address {
        Address::Coordinator(TRANSACTIONS_TOPIC, self.id.clone())
    }

    async fn init(&mut self) -> Result<(), ErrorCode> {
        let id = self.id.clone();
        let init = async move |shard: Rc<Shard>| {
            (shard.ask_transactions(&id, 0, |it, env, id| it.init(env, id, TIMEOUT_MS, None))).await
        };
        self.producer = self.retry(self.coordinator(), init).await?;
        (self.sequences, self.has_requests_in_flight) = ([0; 2], false);
        Ok(())
    }

    /// `None` if the producer must initialize again.
    async fn transact(&mut self) -> Option<()> {
        let world = self.world.clone();
        let number = self.outcomes.begin(&self.group);
        for count in 0..world.pick(1..4) {
            let (index, record, batch) = self.next_batch(number, count == 0);
            self.add_partitions(TOPIC, index as i32).await.ok()?;
            let (id, write) = (self.outcomes.partitions[index], self.write(index, batch));
            let written = self.retry(Address::Leader(id), write).await;
            assert_ne!(written, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
            self.outcomes
                .note_written(number, (index, written.ok()?), record);
        }
        self.commit_offset(number as i64).await.ok()?;
        let commits = !world.one_in(3);
        if !commits && world.one_in(2) {
            self.leave_a_batch_behind(number).await;
        }
        (!world.one_in(10)).then_some(())?;
        self.outcomes.set(
            number,
            if commits {
                Outcome::Unknown
            } else {
                Outcome::Aborted
            },
        );
        let (id, producer, uses_kip_890) = (self.id.clone(), self.producer, self.uses_kip_890);
        let end = async move |shard: Rc<Shard>| {
            let ended = shard.ask_transactions(&id, 0, move |it, env, id| match uses_kip_890 {
                true => it.end_and_raise_epoch(env, id, producer, commits),
                false => it.end(env, id, producer, commits),
            });
            ended.await
        };
        self.producer = self.retry(self.coordinator(), end).await.ok()?;
        if commits {
            self.outcomes.set(number, Outcome::Committed);
        }
        if self.uses_kip_890 {
            self.sequences = [0; 2];
        }
        Some(())
    }

    /// A transaction's first record has a key of its own, so compaction leaves a trace of it.
    fn next_batch(&mut self, transaction: usize, is_first: bool) -> (usize, Written, Batch) {
        let (world, index) = (&self.world, self.world.pick(0..2));
        let record = Written {
            transaction,
            key: if is_first {
                10 + transaction
            } else {
                world.pick(0..4)
            } as u32,
            is_tombstone: !is_first && world.one_in(4),
        };
        let ProducerEpoch { id, epoch } = self.producer;
        let mut batch = BatchBuilder::new(Compression::None)
            .producer(id, epoch, self.sequences[index])
            .transactional();
        let value = (!record.is_tombstone).then_some(&[1; 200][..]);
        batch.push(
            transaction as i64,
            Some(&record.key.to_be_bytes()),
            value,
            &[],
        );
        self.sequences[index] += 1;
        (index, record, Batch::built(batch.finish()))
    }

    async fn add_partitions(&mut self, topic: &'static str, index: i32) -> Result<(), ErrorCode> {
        let (id, producer) = (self.id.clone(), self.producer);
        let metadata_version = self.world.image().version;
        let add_partitions = async move |shard: Rc<Shard>| {
            let asked = AddPartitionsToTxn {
                producer,
                partitions: Partitions::from_iter([(topic, index)]),
                verify_only: false,
                is_transaction_v2: false,
                metadata_version,
            };
            shard.add_partitions(&id, asked).await.map(drop)
        };
        match self.uses_kip_890 {
            true => Ok(()),
            false => self.retry(self.coordinator(), add_partitions).await,
        }
    }

    fn write(
        &self,
        index: usize,
        batch: Batch,
    ) -> impl AsyncFnOnce(Rc<Shard>) -> Result<i64, ErrorCode> + Clone + use<> {
        let (id, producer, uses_kip_890) = (self.id.clone(), self.producer, self.uses_kip_890);
        let (partition, world) = (self.outcomes.partitions[index], self.world.clone());
        async move |shard: Rc<Shard>| {
            let (route, acks) = (
                route(&shard, partition)?,
                Acks::All(now() + NODE_TIMEOUT / 2),
            );
            shard
                .verify_transaction(&id, producer, uses_kip_890, &[route])
                .await
                .remove(0)?;
            let append = Append {
                tag: (0, 0),
                route,
                batch,
                acks,
            };
            let (results, mut result) = (AppendResults::default(), None);
            shard.append(&mut vec![append], &results).await;
            poll_fn(|cx| results.poll_drain(cx, |_, outcome| result = Some(outcome))).await;
            let result = result.unwrap();
            // A real client would not have gone back to an earlier epoch's leader.
            let epoch_in = |image: &Image| image.partition(partition).map(|it| it.leader_epoch);
            if result.err() == Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
                && epoch_in(&shard.view().image) < epoch_in(&world.image())
            {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            result.map(|it| it.base_offset.0)
        }
    }

    async fn leave_a_batch_behind(&mut self, transaction: usize) {
        let (index, _, batch) = self.next_batch(transaction, false);
        let _ = self.add_partitions(TOPIC, index as i32).await;
        let (world, write) = (self.world.clone(), self.write(index, batch));
        let address = Address::Leader(self.outcomes.partitions[index]);
        self.has_requests_in_flight = true;
        world.busy_clients.update(|count| count + 1);
        spawn(async move {
            sleep(world.some_time(NODE_TIMEOUT / 4)).await;
            let _ = ask(&world, &address, write).await;
            world.busy_clients.update(|count| count - 1);
        });
    }

    async fn commit_offset(&mut self, committed_offset: i64) -> Result<(), ErrorCode> {
        let address = Address::Coordinator(OFFSETS_TOPIC, self.group.clone());
        self.add_partitions(OFFSETS_TOPIC, GROUP_PARTITION).await?;
        let partitions = vec![OffsetCommitRequestPartition {
            committed_offset,
            ..Default::default()
        }];
        let request = OffsetCommitRequest {
            group_id: self.group.clone(),
            topics: vec![OffsetCommitRequestTopic {
                name: TOPIC.into(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        let (id, producer, uses_kip_890) = (self.id.clone(), self.producer, self.uses_kip_890);
        let commit = async move |shard: Rc<Shard>| match shard
            .commit_in_transaction((&id, producer), uses_kip_890, request, 0)
            .await?[0]
        {
            ErrorCode::NONE => Ok(()),
            code => Err(code),
        };
        self.retry(address, commit).await
    }
}
