//! Replication between nodes. Each shard has one connection to each other node, on which its
//! leaders push records and their followers' acknowledgements come back.

mod receiver;
mod sender;
mod throttle;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) use receiver::receive_replication;
pub(crate) use throttle::Throttles;

use self::receiver::ReplicationReceiver;
use self::sender::ReplicationSender;
use super::{Shard, ShardId};
use crate::codec::codec;
use crate::controller::ClusterMember;
use crate::io::{sleep, spawn};
use crate::replica::ReplicateResponse;
use crate::wire::BrokerId;

/// The most requests, or responses, that go in one message.
const ITEMS_MAX: usize = 4096;

/// What a follower's node sends. A leader's sends a list of requests, and then their batches.
/// Both also send an empty message at every tick, so a node that is slow is not taken for silent.
struct ReplicateResponses {
    broker_epoch: u64,
    /// Of its metadata.
    version: u64,
    responses: Vec<ReplicateResponse>,
}

codec! {
    struct ReplicateResponses { broker_epoch, version, responses }
}

#[derive(Default)]
pub(crate) struct Replication {
    /// By the node that they lead to.
    senders: RefCell<BTreeMap<BrokerId, Rc<ReplicationSender>>>,
    receivers: RefCell<BTreeMap<u64, Rc<ReplicationReceiver>>>,
    receivers_opened: Cell<u64>,
}

impl Replication {
    pub(crate) fn start(shard: &Rc<Shard>) {
        spawn(tick_periodically(shard.clone()));
        spawn(receiver::collect_acks(shard.clone()));
        spawn(announce_alter_partitions(shard.clone()));
    }

    /// Connects to the nodes that a new view adds.
    pub(super) fn update(&self, shard: &Rc<Shard>) {
        for &node in shard.view().image.brokers.keys() {
            if node != shard.node_id() && !self.senders.borrow().contains_key(&node) {
                let sender = ReplicationSender::start(shard, node);
                self.senders.borrow_mut().insert(node, sender);
            }
        }
        self.ping_leaders();
    }

    pub(super) fn send_acks(&self, receiver: u64, responses: Vec<ReplicateResponse>) {
        if let Some(receiver) = self.receivers.borrow().get(&receiver) {
            receiver.add(responses);
        }
    }

    fn ping_leaders(&self) {
        (self.receivers.borrow().values()).for_each(|receiver| receiver.ping());
    }
}

/// Leaders count ticks to tell when a follower has lagged for too long, and must leave the ISR.
async fn tick_periodically(shard: Rc<Shard>) {
    let senders = &shard.replication.senders;
    loop {
        if senders.borrow().is_empty() {
            shard.replicas.context().to_tick.take();
            shard.metadata.until(|| !senders.borrow().is_empty()).await;
        }
        sleep(shard.timing().tick()).await;
        senders.borrow().values().for_each(|it| it.tick(&shard));
        shard.replication.ping_leaders();
        shard.replicas.tick().await;
        // A replica that was elected while it truncated its log begins to lead with no new metadata.
        shard.coordinators.update();
    }
}

/// Has the next heartbeat go at once when a replica wants something of the controller.
async fn announce_alter_partitions(shard: Rc<Shard>) {
    let context = shard.replicas.context();
    loop {
        context
            .alter_partition_due
            .until(|| context.has_new_alter_partition.take())
            .await;
        let wake = |member: &Rc<ClusterMember>| member.wake();
        shard.mesh.tell(ShardId::FIRST, 0, wake).await;
    }
}
