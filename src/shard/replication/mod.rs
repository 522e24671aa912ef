//! Replication between nodes. Each shard has one connection to each other node, on which its
//! leaders push records and their followers' echoes come back.

mod receiver;
mod sender;
mod throttle;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) use throttle::Throttles;

use self::receiver::ReplicationReceiver;
use self::sender::ReplicationSender;
use super::{Shard, ShardId};
use crate::codec::codec;
use crate::io::{now, sleep, spawn};
use crate::log::LogId;
use crate::metadata::{Image, MetadataVersion};
use crate::replica::{AlterPartition, Replica, ReplicateResponse};

/// The most orders, or echoes, that go in one message.
const ITEMS_MAX: usize = 4096;

/// What a follower's node sends. A leader's sends a list of orders, and then their batches.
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
pub(super) struct Replication {
    /// By the node that they lead to.
    senders: RefCell<BTreeMap<i32, Rc<ReplicationSender>>>,
    receivers: RefCell<BTreeMap<u64, Rc<ReplicationReceiver>>>,
    receivers_opened: Cell<u64>,
    /// The logs are closing, so no more orders are taken.
    pub(super) is_stopped: Cell<bool>,
}

impl Shard {
    pub(super) fn start_replicating(self: &Rc<Self>) {
        spawn(self.clone().keep_time());
        spawn(self.clone().send_responses());
        spawn(self.clone().announce_reports());
    }

    fn for_each_partition(&self, visit: impl Fn(&Replica)) {
        (self.partitions.borrow().values()).for_each(|partition| visit(partition));
    }

    /// Lets the leaders know which nodes may join an in-sync set.
    pub(super) fn note_brokers(&self, image: &Image) {
        (self.context.knows_unclean_epochs).set(image.metadata_version >= MetadataVersion::V2);
        let mut has_changed = false;
        for broker in image.brokers.values() {
            let broker_epoch = broker.is_active().then_some(broker.broker_epoch);
            has_changed |= self
                .context
                .peer_queue(broker.id)
                .active_broker_epoch
                .replace(broker_epoch)
                != broker_epoch;
        }
        if has_changed {
            self.for_each_partition(Replica::reconsider);
        }
    }

    /// Follows a new view.
    pub(super) fn update_replication(self: &Rc<Self>) {
        for &node in self.view().image.brokers.keys() {
            if node != self.context.node && !self.replication.senders.borrow().contains_key(&node) {
                let sender = ReplicationSender::start(self, node);
                self.replication.senders.borrow_mut().insert(node, sender);
            }
        }
        self.ping_leaders();
    }

    fn ping_leaders(&self) {
        (self.replication.receivers.borrow().values()).for_each(|receiver| receiver.ping());
    }

    async fn keep_time(self: Rc<Self>) {
        let senders = &self.replication.senders;
        loop {
            self.view_changed
                .until(|| !senders.borrow().is_empty())
                .await;
            sleep(self.timing().tick()).await;
            senders
                .borrow()
                .values()
                .for_each(|sender| sender.tick(&self));
            self.ping_leaders();
            let now = now();
            self.for_each_partition(|partition| partition.tick(now));
            // A replica that was elected while it cut its log begins to lead with no word from outside.
            self.update_slices();
        }
    }

    /// After a change in who can be heard.
    pub(super) fn reconsider(self: &Rc<Self>) {
        self.for_each_partition(Replica::reconsider);
        self.update_slices();
    }

    async fn announce_reports(self: Rc<Self>) {
        let context = &self.context;
        loop {
            context
                .reported
                .until(|| context.has_new_report.take())
                .await;
            (self.tell(ShardId::FIRST, 0, |first| first.member().wake())).await;
        }
    }

    pub(super) fn reports(&self) -> Vec<(LogId, AlterPartition)> {
        let mut reports = Vec::new();
        self.context.reporting.borrow_mut().retain(|id| {
            let report = self.partition(*id).ok().and_then(|it| it.report());
            report.map(|report| reports.push((*id, report))).is_some()
        });
        reports
    }
}
