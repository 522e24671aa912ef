//! Finding the active controller, and calling it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::codec::Codec;
use crate::config::HostPort;
use crate::controller::protocol::{Declined, Request};
use crate::controller::{ApiError, ClusterMember};
use crate::io::{race, sleep};
use crate::rpc::RpcError;

/// No controller answered.
pub(super) struct ControllerNotFound {
    /// A majority of the voters are unreachable, or follow a controller that is.
    pub(super) may_exist: bool,
}

impl ClusterMember {
    /// Sends an idempotent request to the likely controller, and then to every node that could be
    /// the controller.
    pub(super) async fn call_controller<T: Codec>(
        self: &Rc<Self>,
        request: &Request,
    ) -> Result<Result<T, ApiError>, ControllerNotFound> {
        let (request, limit) = (Bytes::from(request.encoded()), self.timing.round_trip_max());
        let (likely, known) = (self.likely_controller(), self.controller_id());
        let replaced = async {
            self.until_controller_is_not(known).await;
            Err(RpcError::Unanswered)
        };
        match race(self.call_node(likely.as_ref(), &request, limit), replaced).await {
            Ok(Ok(reply)) => return Ok(Ok(reply)),
            Ok(Err(Declined::Refused(refusal))) => return Ok(Err(refusal)),
            _ => {}
        }
        let (voters, others) = self.controller.with_metrics(|metrics| {
            let stored = &metrics.membership_config;
            let others = stored.voter_ids().filter(|id| *id != metrics.id);
            let others = others.filter_map(|id| self.controller.peers.address_of(id));
            (stored.voter_ids().count(), BTreeSet::from_iter(others))
        });
        let mut addresses = others.clone();
        addresses.extend(
            self.settings
                .seeds
                .iter()
                .cloned()
                .chain(self.likely_controller()),
        );
        let request = &request;
        let call = async |address| (address, self.call_node(Some(address), request, limit).await);
        let (mut replies, mut elsewhere) =
            (FuturesUnordered::from_iter(addresses.iter().map(call)), 0);
        while let Some((address, reply)) = replies.next().await {
            match reply {
                Ok(Ok(reply)) => return Ok(Ok(reply)),
                Ok(Err(Declined::Refused(refusal))) => return Ok(Err(refusal)),
                Ok(Err(Declined::NotController(None))) | Err(RpcError::Absent) => {}
                _ => elsewhere += usize::from(others.contains(address)),
            }
        }
        let may_exist = elsewhere > voters / 2;
        Err(ControllerNotFound { may_exist })
    }

    /// Backs off before a retry. Returns early if the controller changes or becomes active here.
    pub(super) async fn pause(&self) {
        let state = || (self.controller_id(), self.controller.is_active());
        let before = state();
        let changed = self.controller.raft_changed.until(|| state() != before);
        race(changed, sleep(self.timing.retry_pause())).await;
    }

    /// Where to look for the controller first. `None` is this node.
    pub(super) fn likely_controller(&self) -> Option<HostPort> {
        let is_own = self.controller_id() == Some(self.broker.id);
        let peers = &self.controller.peers;
        let hint = || peers.hint.borrow().clone().filter(|_| !is_own);
        self.controller.other_leader().or_else(hint)
    }

    /// Calls the node at `address`, or this node if that is `None`.
    pub(super) async fn call_node<T: Codec>(
        self: &Rc<Self>,
        address: Option<&HostPort>,
        request: &Bytes,
        limit: Duration,
    ) -> Result<Result<T, Declined>, RpcError> {
        let Some(address) = address else {
            let reply = self
                .clone()
                .answer(Request::get(&mut &request[..]).ok())
                .await;
            let reply = reply.and_then(|reply| Codec::get(&mut &reply[..]).ok());
            return reply.ok_or(RpcError::Unanswered);
        };
        let reply = (self.controller.peers.call(address, request.clone(), limit)).await?;
        match &reply {
            Err(Declined::NotController(None)) => {}
            // The hint refers to the process that this one has replaced.
            Err(Declined::NotController(other))
                if *other == self.controller.peers.own_address() => {}
            Err(Declined::NotController(other)) => {
                self.controller.peers.hint.borrow_mut().clone_from(other)
            }
            _ => *self.controller.peers.hint.borrow_mut() = Some(address.clone()),
        }
        Ok(reply)
    }
}
