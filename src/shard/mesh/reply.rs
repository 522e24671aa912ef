//! The way back from one shard to a caller on another.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;

use super::{MESH, Mesh, Message};
use crate::shard::ShardId;

impl Mesh {
    pub(crate) fn reply_channel<T: Send>(&self) -> (Reply<T>, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        let reply = Reply {
            to: self.id,
            sender: Some(sender),
        };
        (reply, Answer(receiver))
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
            Some(mesh) => {
                let deliver = Box::new(move || drop(sender.send(value)));
                mesh.post(self.to, Message::Reply(deliver));
            }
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
