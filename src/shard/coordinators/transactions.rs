//! Operations on transactions, from any shard.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;

use super::slice::Slice;
use super::txn_rpc::Errand;
use super::{Hosted, Slices};
use crate::config::Settings;
use crate::coordinator::txn::{Coordinator, Declined, Enlistment, Filter, Partitions};
use crate::coordinator::{Env, Machine};
use crate::io::{now, spawn, timeout};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::replica::{Partition, ProducerEpoch, Stamp};
use crate::shard::{Route, Shard};
use crate::wire::ErrorCode;
use crate::wire::messages::ListedTransaction;

impl Hosted for Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn slices(shard: &Shard) -> &Slices<Self> {
        &shard.transactions
    }

    fn empty(shard: &Shard, leader_epoch: i32) -> Self {
        Self::new(shard.transactions.memory.clone(), leader_epoch)
    }

    fn expiry_interval(settings: &Settings) -> Duration {
        settings.transactional_id_check_interval
    }

    fn follow_up(&mut self, shard: &Rc<Shard>, slice: &Rc<Slice<Self>>) {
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
        work: impl Fn(&mut Coordinator, &Env, &str) -> Result<T, Declined> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        if transactional_id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let route = self.slice_route(TRANSACTIONS_TOPIC, transactional_id)?;
        let id = transactional_id.to_owned();
        self.ask(route.shard, bytes, async move |owner| {
            let deadline = now() + owner.timing().round_trip_max();
            loop {
                let slice = owner.loaded_slice::<Coordinator>(route.id)?;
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
    pub(crate) async fn enlist(
        self: &Rc<Self>,
        transactional_id: &str,
        asked: Enlistment,
    ) -> Result<Stamp, ErrorCode> {
        let bytes = asked.partitions.len() * size_of::<Route>();
        let enlist = move |it: &mut Coordinator, env: &Env, id: &str| it.enlist(env, id, &asked);
        self.ask_transactions(transactional_id, bytes, enlist).await
    }

    /// Has each partition take the producer's transactional batches, if its coordinator agrees.
    /// With `enlists` they are added to the transaction; else they must be in it. A fault that may
    /// pass gives NOT_ENOUGH_REPLICAS, which every producer retries.
    pub(crate) async fn admit_transaction(
        self: &Rc<Self>,
        transactional_id: &str,
        producer: ProducerEpoch,
        enlists: bool,
        routes: &[Route],
    ) -> Vec<Result<(), ErrorCode>> {
        let inquire = async move |partition: &Partition, ()| partition.inquiry_about(producer);
        let items = routes.iter().map(|route| Ok((*route, ())));
        let inquiries = self.on_partitions(items.collect(), inquire).await;
        let pending =
            (routes.iter().zip(&inquiries)).filter_map(|(route, it)| Some((*route, it.ok()??)));
        let pending = Vec::from_iter(pending);
        let mut verdict = Ok(());
        if !pending.is_empty() {
            let ids = BTreeSet::from_iter(pending.iter().map(|(route, _)| route.id));
            let view = self.view();
            let named = ids.iter().filter_map(|id| {
                Some((&view.with_id(id.topic).ok()?.topic.name[..], id.partition))
            });
            let asked = Enlistment {
                producer,
                partitions: Partitions::from_iter(named),
                only_checks: !enlists,
                raises_epochs: enlists,
                metadata_version: view.image.version,
            };
            let word = match asked.partitions.len() == ids.len() {
                true => (self.enlist_anywhere(transactional_id, asked).boxed_local()).await,
                false => Err(ErrorCode::UNKNOWN_TOPIC_ID),
            };
            let admit = async move |partition: &Partition, inquiry| {
                match word {
                    Ok(stamp) => partition.admit_producer(producer, inquiry, stamp),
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
        (inquiries
            .into_iter()
            .map(|inquiry| inquiry?.map_or(Ok(()), |_| verdict)))
        .collect()
    }

    async fn enlist_anywhere(
        self: &Rc<Self>,
        id: &str,
        asked: Enlistment,
    ) -> Result<Stamp, ErrorCode> {
        let found = self.coordinator_of(TRANSACTIONS_TOPIC, id);
        match found.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)? {
            (_, node) if node == self.around.node => self.enlist(id, asked).await,
            (_, node) => {
                self.send_errand(node, Errand::Enlist(id.to_owned(), asked))
                    .await?
            }
        }
    }

    pub(crate) async fn list_transactions(
        self: &Rc<Self>,
        filter: Filter,
    ) -> Result<Vec<ListedTransaction>, ErrorCode> {
        let filter = std::sync::Arc::new(filter);
        self.list_slices(move |it: &Coordinator, env| it.list(env, &filter))
            .await
    }
}
