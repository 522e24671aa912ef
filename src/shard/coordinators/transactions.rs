//! Operations on transactions, from any shard.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::slice::CoordinatorSlice;
use super::txn_rpc::TxnRpc;
use super::{CoordinatorRuntime, Hosted};
use crate::config::Settings;
use crate::coordinator::txn::{AddPartitionsToTxn, Declined, Filter, Partitions, TxnCoordinator};
use crate::coordinator::{Env, StateMachine};
use crate::io::{now, spawn, timeout};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::replica::{ProducerEpoch, Replica, VerificationToken};
use crate::shard::{Route, Shard};
use crate::wire::ErrorCode;
use crate::wire::messages::ListedTransaction;

impl Hosted for TxnCoordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn slices(shard: &Shard) -> &CoordinatorRuntime<Self> {
        &shard.transactions
    }

    fn empty(shard: &Shard, leader_epoch: i32) -> Self {
        Self::new(shard.transactions.memory.clone(), leader_epoch)
    }

    fn expiry_interval(settings: &Settings) -> Duration {
        settings.transactional_id_check_interval
    }

    fn follow_up(&mut self, shard: &Rc<Shard>, slice: &Rc<CoordinatorSlice<Self>>) {
        for decision in self.take_decisions() {
            let finish = shard.clone().finish_transaction(slice.clone(), decision);
            self.held_replies().push(Box::new(|| spawn(finish)));
        }
    }
}

impl Shard {
    /// Returns once everything that `work` saw or changed is committed. Where Kafka has a client
    /// ask again because its last transaction is still ending, this waits a while for that.
    pub(crate) async fn ask_transactions<T: Send + 'static>(
        self: &Rc<Self>,
        transactional_id: &str,
        bytes: usize,
        work: impl Fn(&mut TxnCoordinator, &Env, &str) -> Result<T, Declined> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        if transactional_id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let route = self.slice_route(TRANSACTIONS_TOPIC, transactional_id)?;
        let id = transactional_id.to_owned();
        self.ask(route.shard, bytes, async move |owner| {
            let deadline = now() + owner.timing().round_trip_max();
            loop {
                let slice = owner.loaded_slice::<TxnCoordinator>(route.id)?;
                let (reply, answer) = owner.reply_channel();
                let mut is_answered = false;
                slice.change(&owner, |coordinator, env| {
                    match work(coordinator, env, &id) {
                        Err(Declined::Ending)
                            if now() < deadline
                                && let Some(waiting) = coordinator.waiting_for(&id) =>
                        {
                            waiting.push(Box::new(|| reply.send(Err(Declined::Ending))));
                        }
                        outcome => {
                            is_answered = true;
                            (coordinator.held_replies()).push(Box::new(|| reply.send(outcome)));
                        }
                    }
                });
                if !is_answered {
                    timeout(deadline.saturating_duration_since(now()), answer).await;
                    continue;
                }
                match answer.await.ok_or(ErrorCode::NOT_COORDINATOR)? {
                    Ok(value) => return Ok(value),
                    Err(Declined::Refused(code)) => return Err(code),
                    Err(Declined::Ending) => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
                    Err(Declined::NeedsProducerId) => {
                        let spare = owner.new_producer_id().await?;
                        slice.change(&owner, |coordinator, _| coordinator.supply(spare));
                    }
                }
            }
        })
        .await
    }

    /// For a coordinator on this node.
    pub(crate) async fn add_partitions(
        self: &Rc<Self>,
        transactional_id: &str,
        asked: AddPartitionsToTxn,
    ) -> Result<VerificationToken, ErrorCode> {
        let bytes = asked.partitions.len() * size_of::<Route>();
        let add_partitions =
            move |it: &mut TxnCoordinator, env: &Env, id: &str| it.add_partitions(env, id, &asked);
        self.ask_transactions(transactional_id, bytes, add_partitions)
            .await
    }

    /// Has each partition take the producer's transactional batches, if its coordinator agrees.
    /// With `enlists` they are added to the transaction; else they must be in it. A fault that may
    /// pass gives NOT_ENOUGH_REPLICAS, which every producer retries.
    pub(crate) async fn verify_transaction(
        self: &Rc<Self>,
        transactional_id: &str,
        producer: ProducerEpoch,
        adds_partitions: bool,
        routes: &[Route],
    ) -> Vec<Result<(), ErrorCode>> {
        let begin = async move |partition: &Replica, ()| partition.begin_verification(producer);
        let items = routes.iter().map(|route| Ok((*route, ())));
        let verifications = self.on_partitions(items.collect(), begin).await;
        let pending =
            (routes.iter().zip(&verifications)).filter_map(|(route, it)| Some((*route, it.ok()??)));
        let pending = Vec::from_iter(pending);
        let mut verdict = Ok(());
        if !pending.is_empty() {
            let ids = BTreeSet::from_iter(pending.iter().map(|(route, _)| route.id));
            let view = self.view();
            let named = ids.iter().filter_map(|id| {
                Some((&view.with_id(id.topic).ok()?.topic.name[..], id.partition))
            });
            let asked = AddPartitionsToTxn {
                producer,
                partitions: Partitions::from_iter(named),
                only_checks: !adds_partitions,
                raises_epochs: adds_partitions,
                metadata_version: view.image.version,
            };
            let word = match asked.partitions.len() == ids.len() {
                true => {
                    (self
                        .add_partitions_anywhere(transactional_id, asked)
                        .boxed_local())
                    .await
                }
                false => Err(ErrorCode::UNKNOWN_TOPIC_ID),
            };
            let admit = async move |partition: &Replica, verification| {
                match word {
                    Ok(token) => partition.complete_verification(producer, verification, token),
                    Err(_) => partition.note_refusal(),
                }
                Ok(())
            };
            self.on_partitions(pending.into_iter().map(Ok).collect(), admit)
                .await;
            verdict = word.map(drop).map_err(|code| match code {
                ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
                ErrorCode::CONCURRENT_TRANSACTIONS => ErrorCode::NOT_ENOUGH_REPLICAS,
                code if code.is_retriable() => ErrorCode::NOT_ENOUGH_REPLICAS,
                code => code,
            });
        }
        (verifications
            .into_iter()
            .map(|verification| verification?.map_or(Ok(()), |_| verdict)))
        .collect()
    }

    async fn add_partitions_anywhere(
        self: &Rc<Self>,
        id: &str,
        asked: AddPartitionsToTxn,
    ) -> Result<VerificationToken, ErrorCode> {
        let found = self.coordinator_of(TRANSACTIONS_TOPIC, id);
        match found.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)? {
            (_, node) if node == self.context.node => self.add_partitions(id, asked).await,
            (_, node) => {
                self.send_txn_rpc(node, TxnRpc::AddPartitions(id.to_owned(), asked))
                    .await?
            }
        }
    }

    pub(crate) async fn list_transactions(
        self: &Rc<Self>,
        filter: Filter,
    ) -> Result<Vec<ListedTransaction>, ErrorCode> {
        let filter = std::sync::Arc::new(filter);
        self.list_slices(move |it: &TxnCoordinator, env| it.list(env, &filter))
            .await
    }
}
