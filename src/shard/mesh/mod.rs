//! Carries each [`Message`] between shards: in order for each pair, and in batches. A batch
//! grows until the other shard takes it.
//!
//! A call spends credit, counted in bytes, which comes back once the other
//! shard has taken the call. Without credit the caller waits, and so does its
//! socket. A reply needs none, since each call has at most one; so two full
//! shards cannot deadlock.

mod appends;
mod inbox;
mod message;
mod reply;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

pub(super) use appends::{AppendCaller, remove_and_trim};
pub(crate) use appends::{AppendResults, AppendTimes};
use futures_util::future::join_all;
pub(crate) use inbox::Inbox;
pub(super) use message::Message;
pub(crate) use message::Recipient;
pub(crate) use reply::{Answer, Reply};

use self::appends::SentAppends;
use self::inbox::Batch;
use super::{Node, Shard, ShardId};
use crate::controller::ClusterMember;
use crate::io::{Budget, Event, spawn};
use crate::metrics::{self, Counter};

/// What a call costs besides its payload.
const CALL_BYTES: usize = 256;

thread_local! {
    /// Lets a [`Reply`] find its way back from wherever it is sent or dropped.
    static MESH: OnceCell<Rc<Mesh>> = const { OnceCell::new() };
}

struct Link {
    credit: Rc<Budget>,
    outbox: RefCell<Batch>,
    is_due: Cell<bool>,
}

pub(crate) struct Mesh {
    id: ShardId,
    shard: Weak<Shard>,
    /// Where [`Message::Controller`] goes. The node sets it on the shard that it runs on.
    member: OnceCell<Rc<ClusterMember>>,
    links: Vec<Link>,
    due: RefCell<Vec<ShardId>>,
    work: Event,
    sent_appends: SentAppends,
}

impl Mesh {
    pub(super) fn start(id: ShardId, shard: Weak<Shard>, node: Arc<Node>) -> Rc<Self> {
        let link = |_| Link {
            credit: Budget::new(node.limits.mesh_bytes),
            outbox: RefCell::default(),
            is_due: Cell::new(false),
        };
        let mesh = Rc::new(Self {
            id,
            shard,
            member: OnceCell::new(),
            links: node.shard_ids().map(link).collect(),
            due: RefCell::default(),
            work: Event::default(),
            sent_appends: SentAppends::default(),
        });
        spawn(mesh.clone().send_batches(node));
        // Simulated shards share a thread, so their replies need no way back.
        #[cfg(test)]
        if crate::io::sim::current().is_some() {
            return mesh;
        }
        MESH.with(|own| assert!(own.set(mesh.clone()).is_ok(), "a thread runs one shard"));
        mesh
    }

    pub(super) async fn serve(&self, shard: &Rc<Shard>) {
        let inbox = &shard.node.shards[self.id.index()].inbox;
        inbox
            .serve(shard, |from, batch| self.receive(from, batch, shard))
            .await;
    }

    pub(crate) fn attach(&self, member: Rc<ClusterMember>) {
        assert!(self.member.set(member).is_ok(), "a node opens once");
    }

    pub(super) fn shard(&self) -> Rc<Shard> {
        self.shard.upgrade().expect("a shard outlives its tasks")
    }

    /// Runs after the tasks that were runnable with the first message, so their messages go together.
    async fn send_batches(self: Rc<Self>, node: Arc<Node>) {
        loop {
            self.work.until(|| !self.due.borrow().is_empty()).await;
            for to in self.due.borrow_mut().drain(..) {
                let link = &self.links[to.index()];
                link.is_due.set(false);
                let batch = &mut link.outbox.borrow_mut();
                metrics::add(Counter::MeshMessages, batch.messages.len());
                let own = (self.id, &node.shards[self.id.index()].inbox);
                let is_new = node.shards[to.index()].inbox.send(own, batch);
                metrics::add(Counter::MeshBatches, is_new.into());
            }
        }
    }

    pub(super) fn waiting_count(&self) -> usize {
        self.links.iter().map(|it| it.credit.waiting_count()).sum()
    }

    fn mark_due(&self, to: ShardId) {
        if !self.links[to.index()].is_due.replace(true) {
            self.due.borrow_mut().push(to);
            self.work.notify();
        }
    }

    /// For a reply, or a call that has spent its credit.
    pub(super) fn post(&self, to: ShardId, message: Message) {
        self.links[to.index()]
            .outbox
            .borrow_mut()
            .messages
            .push(message);
        self.mark_due(to);
    }

    fn receive(&self, from: ShardId, batch: &mut Batch, shard: &Rc<Shard>) {
        let link = &self.links[from.index()];
        link.credit
            .give_back(std::mem::take(&mut batch.credit_returned));
        link.outbox.borrow_mut().credit_returned += std::mem::take(&mut batch.credit_spent);
        // Credit usually rides on replies. It goes alone only when the sender may be running out.
        if link.outbox.borrow().credit_returned > link.credit.capacity() / 4 {
            self.mark_due(from);
        }
        batch.messages.drain(..).for_each(|it| it.deliver(shard));
    }

    /// For a call that holds `bytes` of memory, and is posted without a further wait.
    pub(super) async fn spend_credit(&self, to: ShardId, bytes: usize) {
        let link = &self.links[to.index()];
        // No call takes more than half, so credit that waits for a reply to carry it never blocks one.
        let cost = (CALL_BYTES + bytes).min(link.credit.capacity() / 2);
        let spent = link.credit.take(cost).await.keep();
        link.outbox.borrow_mut().credit_spent += spent;
    }

    /// Delivers `message` at once if `to` is this shard, else after all that was sent there before.
    /// `bytes` is the memory that it holds.
    pub(super) async fn send(&self, to: ShardId, bytes: usize, message: Message) {
        if to == self.id {
            return message.deliver(&self.shard());
        }
        self.spend_credit(to, bytes).await;
        self.post(to, message);
    }

    /// Sends the message that `build` makes, and waits for its reply.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        to: ShardId,
        bytes: usize,
        build: impl FnOnce(Reply<T>) -> Message,
    ) -> T {
        let (reply, answer) = self.reply_channel();
        self.send(to, bytes, build(reply)).await;
        answer.await.expect("every call is answered")
    }

    /// Runs `action` on one component of shard `to`, in order with all other messages.
    pub(crate) async fn tell<R: Recipient>(
        &self,
        to: ShardId,
        bytes: usize,
        action: impl FnOnce(&Rc<R>) + Send + 'static,
    ) {
        match to == self.id {
            true => action(R::of(&self.shard())),
            false => self.send(to, bytes, R::message(Box::new(action))).await,
        }
    }

    /// Runs `work` on one component of shard `to`, and waits for its result.
    pub(crate) async fn ask<R: Recipient, T: Send + 'static>(
        &self,
        to: ShardId,
        bytes: usize,
        work: impl AsyncFnOnce(Rc<R>) -> T + Send + 'static,
    ) -> T {
        if to == self.id {
            let recipient = R::of(&self.shard()).clone();
            return work(recipient).await;
        }
        let start = |reply: Reply<T>| {
            R::message(Box::new(move |recipient| {
                let recipient = recipient.clone();
                spawn(async move { reply.send(work(recipient).await) });
            }))
        };
        self.call(to, bytes, start).await
    }

    /// Runs `work` on every shard at once. The results are in shard order.
    pub(crate) async fn ask_all<R: Recipient, T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<R>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let shards = (0..self.links.len() as u16).map(ShardId);
        join_all(shards.map(|to| self.ask(to, 0, work.clone()))).await
    }
}

/// Items sorted by the shard that they are for, each shard's in their first order.
pub(super) struct ByShard<T>(pub(super) Vec<(ShardId, Vec<T>)>);

impl<T> FromIterator<(ShardId, T)> for ByShard<T> {
    fn from_iter<I: IntoIterator<Item = (ShardId, T)>>(items: I) -> Self {
        let (mut groups, items) = (Vec::<(ShardId, Vec<T>)>::new(), items.into_iter());
        let usual_len = items.size_hint().1.unwrap_or(1).min(8);
        for (shard, item) in items {
            match groups.binary_search_by_key(&shard, |group| group.0) {
                Ok(found) => groups[found].1.push(item),
                Err(place) => {
                    let mut first = Vec::with_capacity(usual_len);
                    first.push(item);
                    groups.insert(place, (shard, first));
                }
            }
        }
        Self(groups)
    }
}
