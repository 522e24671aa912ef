//! The calling side of one connection: its queued requests, and those in flight.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io::{self, ErrorKind};

use bytes::Bytes;
use futures_channel::oneshot;

use super::{RpcError, frame, receive_frame};
use crate::config::Timing;
use crate::io::{Event, Link, race, sleep};

type Reply = Result<Bytes, RpcError>;

#[derive(Default)]
pub(super) struct RpcConnection {
    /// Bounded by the callers: each has one request outstanding, for a limited time.
    unsent: RefCell<VecDeque<(Bytes, oneshot::Sender<Reply>)>>,
    /// By correlation id.
    in_flight: RefCell<BTreeMap<u64, oneshot::Sender<Reply>>>,
    enqueued: Event,
    /// Ticks since the first request that was sent after the last reply.
    silent_ticks: Cell<Option<u32>>,
}

impl RpcConnection {
    pub(super) fn enqueue(&self, request: Bytes) -> oneshot::Receiver<Reply> {
        let (caller, reply) = oneshot::channel();
        self.unsent.borrow_mut().push_back((request, caller));
        self.enqueued.notify();
        reply
    }

    /// Carries calls over `link` until it fails or times out.
    pub(super) async fn run(&self, link: &dyn Link, timing: Timing) -> io::Result<Infallible> {
        let traffic = race(self.send_requests(link), self.receive_replies(link));
        race(traffic, self.time_out_if_silent(timing)).await
    }

    /// Calls in flight are left alone: they fail as unanswered when the connection is dropped.
    pub(super) fn fail_unsent(&self, error: RpcError) {
        for (_, caller) in self.unsent.take() {
            let _ = caller.send(Err(error));
        }
    }

    async fn send_requests(&self, link: &dyn Link) -> io::Result<Infallible> {
        let mut correlation_id = 0;
        loop {
            (self.enqueued.until(|| !self.unsent.borrow().is_empty())).await;
            let next = self.unsent.borrow_mut().pop_front();
            if let Some((request, caller)) = next.filter(|(_, caller)| !caller.is_canceled()) {
                correlation_id += 1;
                (self.in_flight.borrow_mut()).retain(|_, caller| !caller.is_canceled());
                self.in_flight.borrow_mut().insert(correlation_id, caller);
                self.silent_ticks.update(|ticks| ticks.or(Some(0)));
                link.send(frame(correlation_id, request)).await?;
            }
        }
    }

    async fn receive_replies(&self, link: &dyn Link) -> io::Result<Infallible> {
        loop {
            let (correlation_id, body) = receive_frame(link).await?;
            self.silent_ticks.set(None);
            if let Some(caller) = self.in_flight.borrow_mut().remove(&correlation_id) {
                let _ = caller.send(Ok(body));
            }
        }
    }

    /// After a network partition heals, a new connection works long before TCP would retransmit on
    /// the old one.
    async fn time_out_if_silent(&self, timing: Timing) -> io::Result<Infallible> {
        while self.silent_ticks.get() < Some(Timing::TICKS_PER_TIMEOUT) {
            sleep(timing.tick()).await;
            self.silent_ticks.update(|ticks| Some(ticks? + 1));
        }
        Err(ErrorKind::TimedOut.into())
    }
}
