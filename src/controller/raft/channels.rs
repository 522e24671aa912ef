//! openraft's channels, as those of `tokio::sync`, which need no tokio runtime.

use std::rc::Rc;

use openraft::async_runtime::{self as rt, watch::RecvError};
use tokio::sync::{mpsc, oneshot, watch};

use crate::io::Event;

pub(crate) struct Channels;

/// One end of a channel, wrapped so that it may have openraft's traits.
#[derive(Clone)]
pub(crate) struct End<T>(T);

impl rt::Mpsc for Channels {
    type Sender<T> = End<mpsc::Sender<T>>;
    type Receiver<T> = End<mpsc::Receiver<T>>;
    type WeakSender<T> = End<mpsc::WeakSender<T>>;

    fn channel<T>(capacity: usize) -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = mpsc::channel(capacity);
        (End(sender), End(receiver))
    }
}

impl<T> rt::MpscSender<Channels, T> for End<mpsc::Sender<T>> {
    async fn send(&self, message: T) -> Result<(), rt::SendError<T>> {
        (self.0.send(message).await).map_err(|unsent| rt::SendError(unsent.0))
    }

    fn downgrade(&self) -> End<mpsc::WeakSender<T>> {
        End(self.0.downgrade())
    }
}

impl<T> rt::MpscWeakSender<Channels, T> for End<mpsc::WeakSender<T>> {
    fn upgrade(&self) -> Option<End<mpsc::Sender<T>>> {
        self.0.upgrade().map(End)
    }
}

impl<T> rt::MpscReceiver<T> for End<mpsc::Receiver<T>> {
    async fn recv(&mut self) -> Option<T> {
        self.0.recv().await
    }

    fn try_recv(&mut self) -> Result<T, rt::TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            mpsc::error::TryRecvError::Empty => rt::TryRecvError::Empty,
            mpsc::error::TryRecvError::Disconnected => rt::TryRecvError::Disconnected,
        })
    }
}

/// tokio wakes a watch's receivers in a random order, which no seed of the simulation would repeat.
#[derive(Clone)]
pub(crate) struct WatchEnd<T>(T, Rc<Event>);

impl<T> Drop for WatchEnd<T> {
    fn drop(&mut self) {
        self.1.notify();
    }
}

impl rt::Watch for Channels {
    type Sender<T> = WatchEnd<watch::Sender<T>>;
    type Receiver<T> = WatchEnd<watch::Receiver<T>>;
    type Ref<'a, T: 'a> = watch::Ref<'a, T>;

    fn channel<T>(first: T) -> (Self::Sender<T>, Self::Receiver<T>) {
        let ((sender, receiver), changed) = (watch::channel(first), Rc::<Event>::default());
        (
            WatchEnd(sender, changed.clone()),
            WatchEnd(receiver, changed),
        )
    }
}

impl<T> rt::WatchSender<Channels, T> for WatchEnd<watch::Sender<T>> {
    fn send(&self, value: T) -> Result<(), rt::watch::SendError<T>> {
        self.1.notify();
        (self.0.send(value)).map_err(|unsent| rt::watch::SendError(unsent.0))
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let is_modified = self.0.send_if_modified(modify);
        if is_modified {
            self.1.notify();
        }
        is_modified
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn subscribe(&self) -> WatchEnd<watch::Receiver<T>> {
        WatchEnd(self.0.subscribe(), self.1.clone())
    }
}

impl<T> rt::WatchReceiver<Channels, T> for WatchEnd<watch::Receiver<T>> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        self.1.until(|| self.0.has_changed().unwrap_or(true)).await;
        self.0.changed().await.or(Err(RecvError(())))
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        self.0.borrow_and_update()
    }
}

impl rt::Oneshot for Channels {
    type Sender<T> = End<oneshot::Sender<T>>;
    type Receiver<T> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::error::RecvError;

    fn channel<T>() -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (End(sender), receiver)
    }
}

impl<T> rt::OneshotSender<T> for End<oneshot::Sender<T>> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

pub(crate) struct Lock<T>(tokio::sync::Mutex<T>);

impl<T: 'static> rt::Mutex<T> for Lock<T> {
    type Guard<'a> = tokio::sync::MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Self(value.into())
    }

    async fn lock(&self) -> Self::Guard<'_> {
        self.0.lock().await
    }
}
