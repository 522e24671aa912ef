//! Finding the controller, and asking it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::codec::Codec;
use crate::config::HostPort;
use crate::controller::peer::Failure;
use crate::controller::protocol::{Declined, Request};
use crate::controller::{ClusterMember, Refusal};
use crate::io::{race, sleep};

/// No controller answered.
pub(in crate::controller) struct NotFound {
    /// A majority of the voters are silent, or follow a controller that is.
    pub(in crate::controller) may_exist: bool,
}

impl ClusterMember {
    /// For a request that may be repeated. It asks the likely controller, and then every node that
    /// could be one.
    pub(in crate::controller) async fn search<T: Codec>(
        self: &Rc<Self>,
        request: &Request,
    ) -> Result<Result<T, Refusal>, NotFound> {
        let (request, limit) = (Bytes::from(request.encoded()), self.timing.round_trip_max());
        let (likely, known) = (self.likely_controller(), self.controller_id());
        let replaced = async {
            self.until_controller_is_not(known).await;
            Err(Failure::Unanswered)
        };
        match race(self.ask(likely.as_ref(), &request, limit), replaced).await {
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
        let ask = async |address| (address, self.ask(Some(address), request, limit).await);
        let (mut replies, mut elsewhere) =
            (FuturesUnordered::from_iter(addresses.iter().map(ask)), 0);
        while let Some((address, reply)) = replies.next().await {
            match reply {
                Ok(Ok(reply)) => return Ok(Ok(reply)),
                Ok(Err(Declined::Refused(refusal))) => return Ok(Err(refusal)),
                Ok(Err(Declined::NotController(None))) | Err(Failure::Absent) => {}
                _ => elsewhere += usize::from(others.contains(address)),
            }
        }
        let may_exist = elsewhere > voters / 2;
        Err(NotFound { may_exist })
    }

    /// Waits a little, and less if the controller changes or this node takes office.
    pub(in crate::controller) async fn pause(&self) {
        let state = || (self.controller_id(), self.controller.is_active());
        let before = state();
        let changed = self.controller.raft_changed.until(|| state() != before);
        race(changed, sleep(self.timing.retry_pause())).await;
    }

    /// Where to look for the controller first. `None` is this node.
    pub(in crate::controller) fn likely_controller(&self) -> Option<HostPort> {
        let is_own = self.controller_id() == Some(self.broker.id);
        let peers = &self.controller.peers;
        let hint = || peers.hint.borrow().clone().filter(|_| !is_own);
        self.controller.other_leader().or_else(hint)
    }

    /// Asks the node at `address`, or with `None` this one.
    pub(in crate::controller) async fn ask<T: Codec>(
        self: &Rc<Self>,
        address: Option<&HostPort>,
        request: &Bytes,
        limit: Duration,
    ) -> Result<Result<T, Declined>, Failure> {
        let Some(address) = address else {
            let reply = self
                .clone()
                .answer(Request::get(&mut &request[..]).ok())
                .await;
            let reply = reply.and_then(|reply| Codec::get(&mut &reply[..]).ok());
            return reply.ok_or(Failure::Unanswered);
        };
        let reply = (self.controller.peers.call(address, request.clone(), limit)).await?;
        match &reply {
            Err(Declined::NotController(None)) => {}
            // It means the process that this one has replaced.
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
