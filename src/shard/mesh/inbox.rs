//! What other threads use to reach one shard.

use std::rc::Rc;
use std::sync::Arc;

use crossbeam_queue::{ArrayQueue, SegQueue};

use super::Message;
use crate::io::{Notifier, Slots};
use crate::shard::{Shard, ShardId};

/// The batches that a shard keeps for one round to all shards have room for this many messages.
const MESSAGES_KEPT_MAX: usize = 2048;
/// For each other shard, one batch may be in its slot while it works through another.
const BATCHES_PER_SHARD: usize = 2;

#[derive(Default)]
pub(super) struct Batch {
    pub(super) messages: Vec<Message>,
    pub(super) credit_spent: usize,
    pub(super) credit_returned: usize,
}

pub(crate) struct Inbox {
    notifier: Arc<Notifier>,
    batches: Slots<Batch>,
    interrupts: SegQueue<Message>,
    /// This shard's own batches, back from the shards that have emptied them.
    spares: ArrayQueue<Box<Batch>>,
    messages_kept: usize,
}

impl Inbox {
    pub(in crate::shard) fn new(shards: usize) -> std::io::Result<Self> {
        Ok(Self {
            notifier: Notifier::new()?,
            batches: Slots::new(shards),
            interrupts: SegQueue::new(),
            spares: ArrayQueue::new(BATCHES_PER_SHARD * shards),
            messages_kept: MESSAGES_KEPT_MAX / shards,
        })
    }

    /// Runs `action` on the shard, from a thread that is none.
    pub(crate) fn interrupt(&self, action: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        self.interrupts.push(Message::Shard(Box::new(action)));
        self.notifier.notify();
    }

    /// Empties `batch`. False if it joined an earlier one, which the shard has yet to take.
    pub(super) fn send(&self, (from, own): (ShardId, &Self), batch: &mut Batch) -> bool {
        let earlier = self.batches.take_back(from.index());
        let is_new = earlier.is_none();
        let mut sent = earlier.or_else(|| own.spares.pop()).unwrap_or_default();
        match is_new {
            true => std::mem::swap(&mut sent.messages, &mut batch.messages),
            false => sent.messages.append(&mut batch.messages),
        }
        batch.messages.shrink_to(self.messages_kept);
        sent.credit_spent += std::mem::take(&mut batch.credit_spent);
        sent.credit_returned += std::mem::take(&mut batch.credit_returned);
        self.batches.put(from.index(), sent);
        self.notifier.notify_through_driver();
        is_new
    }

    /// Passes each batch to `receive`, which empties it, for ever.
    pub(super) async fn serve(&self, shard: &Rc<Shard>, receive: impl Fn(ShardId, &mut Batch)) {
        let drain = || {
            self.batches.drain(|from, mut batch| {
                receive(ShardId(from as u16), &mut batch);
                batch.messages.shrink_to(self.messages_kept);
                drop(shard.node.shards[from].inbox.spares.push(batch));
            });
            std::iter::from_fn(|| self.interrupts.pop()).for_each(|it| it.deliver(shard));
        };
        self.notifier.serve(drain).await;
    }
}
