//! Messages between shards: in order for each pair, and sent in one batch per
//! destination and turn.
//!
//! A call spends credit, counted in bytes, which comes back once the other
//! shard has taken the call. Without credit the caller waits, and so does its
//! socket. A reply needs none, since each call has at most one; so two full
//! shards cannot deadlock.

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_util::future::join_all;

use super::{Node, Shard, ShardId};
use crate::io::{Budget, Event, Mailbox, spawn};
use crate::metrics::{self, Counter};

/// What a call costs besides its payload.
const CALL_BYTES: usize = 256;

type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

thread_local! {
    /// Lets a [`Reply`] find its way back from wherever it is sent or dropped.
    static MESH: OnceCell<Rc<Mesh>> = const { OnceCell::new() };
}

struct Batch {
    from: ShardId,
    messages: Vec<Message>,
    credit_spent: usize,
    credit_returned: usize,
}

pub(crate) struct Inbox(Mailbox<Batch>);

impl Inbox {
    pub(super) fn new() -> std::io::Result<Self> {
        Mailbox::new().map(Self)
    }

    /// Runs `action` on the shard, from a thread that is none.
    pub(crate) fn interrupt(&self, action: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        self.0.send(Batch {
            from: ShardId::FIRST,
            messages: vec![Box::new(action)],
            credit_spent: 0,
            credit_returned: 0,
        });
    }
}

struct Link {
    credit: Rc<Budget>,
    outbox: RefCell<Vec<Message>>,
    credit_spent: Cell<usize>,
    credit_owed: Cell<usize>,
    is_due: Cell<bool>,
}

pub(super) struct Mesh {
    id: ShardId,
    links: Vec<Link>,
    due: RefCell<Vec<ShardId>>,
    work: Event,
}

impl Mesh {
    pub(super) fn start(id: ShardId, node: Arc<Node>) -> Rc<Self> {
        let link = |_| Link {
            credit: Budget::new(node.limits.mesh_bytes),
            outbox: RefCell::default(),
            credit_spent: Cell::new(0),
            credit_owed: Cell::new(0),
            is_due: Cell::new(false),
        };
        let mesh = Rc::new(Self {
            id,
            links: node.shard_ids().map(link).collect(),
            due: RefCell::default(),
            work: Event::default(),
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

    /// Runs after the tasks that were runnable with the first message, so their messages go together.
    async fn send_batches(self: Rc<Self>, node: Arc<Node>) {
        loop {
            self.work.until(|| !self.due.borrow().is_empty()).await;
            for to in self.due.borrow_mut().drain(..) {
                let link = &self.links[to.index()];
                link.is_due.set(false);
                let messages = link.outbox.take();
                metrics::add(Counter::MeshMessages, messages.len());
                metrics::add(Counter::MeshBatches, 1);
                let (credit_spent, credit_returned) =
                    (link.credit_spent.take(), link.credit_owed.take());
                node.shards[to.index()].inbox.0.send(Batch {
                    from: self.id,
                    messages,
                    credit_spent,
                    credit_returned,
                });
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

    fn post(&self, to: ShardId, message: Message) {
        self.links[to.index()].outbox.borrow_mut().push(message);
        self.mark_due(to);
    }

    fn receive(&self, batch: Batch, shard: &Rc<Shard>) {
        let link = &self.links[batch.from.index()];
        link.credit.give_back(batch.credit_returned);
        link.credit_owed.update(|owed| owed + batch.credit_spent);
        // Credit usually rides on replies. It goes alone only when the sender may be running out.
        if link.credit_owed.get() > link.credit.capacity() / 4 {
            self.mark_due(batch.from);
        }
        batch
            .messages
            .into_iter()
            .for_each(|message| message(shard));
    }
}

/// The way back to a caller. It may be carried to any shard.
pub(crate) struct Reply<T: Send + 'static> {
    to: ShardId,
    sender: Option<oneshot::Sender<Option<T>>>,
}

impl<T: Send + 'static> Reply<T> {
    pub(crate) fn send(mut self, value: T) {
        self.deliver(Some(value));
    }

    /// Whether the caller has stopped waiting.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.sender
            .as_ref()
            .is_none_or(oneshot::Sender::is_canceled)
    }

    /// The caller's waker may only be used on the caller's thread.
    fn deliver(&mut self, value: Option<T>) {
        let Some(sender) = self.sender.take().filter(|sender| !sender.is_canceled()) else {
            return;
        };
        MESH.with(|mesh| match mesh.get().filter(|mesh| mesh.id != self.to) {
            Some(mesh) => mesh.post(self.to, Box::new(move |_| drop(sender.send(value)))),
            None => drop(sender.send(value)),
        });
    }
}

impl<T: Send + 'static> Drop for Reply<T> {
    fn drop(&mut self) {
        self.deliver(None);
    }
}

/// Resolves to `None` if the [`Reply`] was dropped unsent.
pub(crate) struct Answer<T>(oneshot::Receiver<Option<T>>);

impl<T> Future for Answer<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|delivered| delivered.ok().flatten())
    }
}

impl Shard {
    pub(super) async fn serve_mesh(self: Rc<Self>) {
        self.node.shards[self.id.index()]
            .inbox
            .0
            .serve(|batch| self.mesh.receive(batch, &self))
            .await;
    }

    pub(super) fn reply_channel<T: Send>(&self) -> (Reply<T>, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        (
            Reply {
                to: self.id,
                sender: Some(sender),
            },
            Answer(receiver),
        )
    }

    /// Runs `action` on shard `to`: at once if that is this one, else after all that was sent there before.
    pub(crate) async fn tell(
        self: &Rc<Self>,
        to: ShardId,
        bytes: usize,
        action: impl FnOnce(&Rc<Self>) + Send + 'static,
    ) {
        if to == self.id {
            return action(self);
        }
        let link = &self.mesh.links[to.index()];
        // No call takes more than half, so credit held back for a ride never blocks one.
        let spent = link
            .credit
            .take((CALL_BYTES + bytes).min(link.credit.capacity() / 2))
            .await
            .keep();
        link.credit_spent.update(|credit| credit + spent);
        self.mesh.post(to, Box::new(action));
    }

    /// Runs `work` on shard `to` and waits for its result.
    pub(crate) async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        to: ShardId,
        bytes: usize,
        work: impl AsyncFnOnce(Rc<Self>) -> T + Send + 'static,
    ) -> T {
        if to == self.id {
            return work(self.clone()).await;
        }
        let (reply, answer) = self.reply_channel();
        let start = move |shard: &Rc<Self>| {
            let shard = shard.clone();
            spawn(async move { reply.send(work(shard).await) });
        };
        self.tell(to, bytes, start).await;
        answer.await.expect("tasks run to their end")
    }

    /// Runs `work` on every shard at once. The results are in shard order.
    pub(super) async fn on_all<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(Rc<Self>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        join_all(
            self.node
                .shard_ids()
                .map(|to| self.ask(to, 0, work.clone())),
        )
        .await
    }
}

/// Items sorted by the shard that they are for, each shard's in their first order.
pub(super) struct ByShard<T>(pub(super) Vec<(ShardId, Vec<T>)>);

impl<T> FromIterator<(ShardId, T)> for ByShard<T> {
    fn from_iter<I: IntoIterator<Item = (ShardId, T)>>(items: I) -> Self {
        let mut groups: Vec<(ShardId, Vec<T>)> = Vec::new();
        for (shard, item) in items {
            match groups.binary_search_by_key(&shard, |group| group.0) {
                Ok(found) => groups[found].1.push(item),
                Err(place) => groups.insert(place, (shard, vec![item])),
            }
        }
        Self(groups)
    }
}
