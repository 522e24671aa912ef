//! Operations on transactions, from any shard.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use futures_channel::oneshot;
use futures_util::FutureExt;

use super::Coordinators;
use super::txn_rpc::{self, TxnRpc};
use crate::coordinator::txn::{AddPartitionsToTxn, Filter, Partitions, TxnCoordinator, TxnError};
use crate::coordinator::{Env, StateMachine};
use crate::io::{now, timeout};
use crate::log::LogId;
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::replica::{ProducerEpoch, Replica, VerificationToken};
use crate::shard::{Route, Shard};
use crate::wire::ErrorCode;
use crate::wire::messages::ListedTransaction;

/// Runs on the coordinator's shard. A request that finds the last transaction still ending waits
/// for that until `deadline`.
async fn run<T: 'static>(
    owner: &Coordinators,
    (partition, id): (LogId, String),
    deadline: Instant,
    work: impl Fn(&mut TxnCoordinator, &Env, &str) -> Result<T, TxnError>,
) -> Result<T, ErrorCode> {
    loop {
        let slice = owner.loaded_slice::<TxnCoordinator>(partition)?;
        let (reply, answer) = oneshot::channel();
        let mut is_answered = false;
        slice.change(|coordinator, env| match work(coordinator, env, &id) {
            Err(TxnError::PendingCompletion)
                if now() < deadline
                    && let Some(waiting) = coordinator.waiting_for(&id) =>
            {
                waiting.push(Box::new(|| {
                    _ = reply.send(Err(TxnError::PendingCompletion))
                }));
            }
            outcome => {
                is_answered = true;
                (coordinator.held_replies()).push(Box::new(|| _ = reply.send(outcome)));
            }
        });
        if !is_answered {
            timeout(deadline.saturating_duration_since(now()), answer).await;
            continue;
        }
        match answer.await.or(Err(ErrorCode::NOT_COORDINATOR))? {
            Ok(value) => return Ok(value),
            Err(TxnError::Refused(code)) => return Err(code),
            Err(TxnError::PendingCompletion) => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Err(TxnError::NeedsProducerId) => {
                let spare = owner.producer_ids.next().await?;
                slice.change(|coordinator, _| coordinator.set_next_producer_id(spare));
            }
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
        work: impl Fn(&mut TxnCoordinator, &Env, &str) -> Result<T, TxnError> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        if transactional_id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let route = self.slice_route(TRANSACTIONS_TOPIC, transactional_id)?;
        let id = transactional_id.to_owned();
        let wait_max = self.timing().round_trip_max();
        let call = async move |owner: Rc<Coordinators>| {
            run(&owner, (route.id, id), now() + wait_max, work).await
        };
        self.mesh.ask(route.shard, bytes, call).await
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
    /// With `adds_partitions` they are added to the transaction; else they must be in it. A fault that may
    /// pass gives NOT_ENOUGH_REPLICAS, which every producer retries.
    pub(crate) async fn verify_transaction(
        self: &Rc<Self>,
        transactional_id: &str,
        producer: ProducerEpoch,
        adds_partitions: bool,
        routes: &[Route],
    ) -> Vec<Result<(), ErrorCode>> {
        let begin = async move |replica: &Replica, ()| replica.begin_verification(producer);
        let items = routes.iter().map(|route| Ok((*route, ())));
        let verifications = self.on_replicas(items.collect(), begin).await;
        let pending =
            (routes.iter().zip(&verifications)).filter_map(|(route, it)| Some((*route, it.ok()??)));
        let pending = Vec::from_iter(pending);
        let mut outcome = Ok(());
        if !pending.is_empty() {
            let ids = BTreeSet::from_iter(pending.iter().map(|(route, _)| route.id));
            let view = self.view();
            let named = ids.iter().filter_map(|id| {
                Some((&view.with_id(id.topic).ok()?.topic.name[..], id.partition))
            });
            let asked = AddPartitionsToTxn {
                producer,
                partitions: Partitions::from_iter(named),
                verify_only: !adds_partitions,
                is_transaction_v2: adds_partitions,
                metadata_version: view.image.version,
            };
            let token = match asked.partitions.len() == ids.len() {
                true => {
                    (self
                        .add_partitions_anywhere(transactional_id, asked)
                        .boxed_local())
                    .await
                }
                false => Err(ErrorCode::UNKNOWN_TOPIC_ID),
            };
            let complete = async move |replica: &Replica, verification| {
                match token {
                    Ok(token) => replica.complete_verification(producer, verification, token),
                    Err(_) => replica.note_refusal(),
                }
                Ok(())
            };
            self.on_replicas(pending.into_iter().map(Ok).collect(), complete)
                .await;
            outcome = token.map(drop).map_err(|code| match code {
                ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
                ErrorCode::CONCURRENT_TRANSACTIONS => ErrorCode::NOT_ENOUGH_REPLICAS,
                code if code.is_retriable() => ErrorCode::NOT_ENOUGH_REPLICAS,
                code => code,
            });
        }
        (verifications
            .into_iter()
            .map(|verification| verification?.map_or(Ok(()), |_| outcome)))
        .collect()
    }

    async fn add_partitions_anywhere(
        self: &Rc<Self>,
        id: &str,
        asked: AddPartitionsToTxn,
    ) -> Result<VerificationToken, ErrorCode> {
        let found = self.coordinator_of(TRANSACTIONS_TOPIC, id);
        match found.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)? {
            (_, None) => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
            (_, Some(node)) if node == self.node_id() => self.add_partitions(id, asked).await,
            (_, Some(node)) => {
                txn_rpc::send(self, node, TxnRpc::AddPartitions(id.to_owned(), asked)).await?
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
