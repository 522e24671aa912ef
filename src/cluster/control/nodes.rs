//! Decisions about nodes: registering them, and acting on their heartbeats and their silence. No I/O.

use super::draft::Draft;
use super::elect::{admit, distrust, forget, retire};
use crate::cluster::protocol::{Registration, Stage};
use crate::cluster::record::Record;
use crate::cluster::{Broker, BrokerState, Refusal};
use crate::log::LogId;
use crate::partition::Report;
use crate::wire::ErrorCode;

/// While a node is down, deleted topics are remembered for it, up to this many.
const DELETED_MAX: usize = 100_000;

impl Draft<'_> {
    /// The new run, or else what the request should have said that it replaces.
    pub(super) fn register(
        &mut self,
        request: Registration,
        is_own: bool,
    ) -> Result<Result<u64, Option<u64>>, Refusal> {
        let (new, lost) = (request.broker, request.lost);
        let (node, run) = (new.id, self.version());
        let old = self.image.brokers.get(&node).cloned();
        if let Some(old) = old.as_ref().filter(|old| old.process == new.process) {
            return Ok(Ok(old.run));
        }
        if !is_own {
            self.check_welcome(&new)?;
        }
        let on_record = old.as_ref().map(|old| old.run);
        if request.replaces != on_record {
            return Ok(Err(on_record));
        }
        let is_wiped = old.as_ref().is_some_and(|old| old.disk != new.disk);
        if is_wiped {
            tracing::warn!(
                node,
                "a node is back without its data, and will be refilled"
            );
        }
        self.record(Record::BrokerSet(Broker {
            run,
            state: BrokerState::Fenced,
            since: run,
            votes: old.as_ref().and_then(|old| old.votes),
            has_served: old.as_ref().is_some_and(|old| old.has_served),
            ..new
        }));
        self.edit_all(|id, leadership| {
            leadership.offline.retain(|other| *other != node);
            if is_wiped {
                forget(leadership, node);
            } else if lost
                .as_ref()
                .is_none_or(|topics| topics.contains(&id.topic))
            {
                distrust(leadership, node);
            }
        });
        Ok(Ok(run))
    }

    fn check_welcome(&self, new: &Broker) -> Result<(), Refusal> {
        let node = new.id;
        if self.image.removed.get(&node) == Some(&new.disk) {
            let message = format!(
                "node {node} was removed from the cluster. To join anew, it needs an empty --data-dir"
            );
            return Err(Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message));
        }
        let alive = (self.image.brokers.values()).filter(|it| self.sessions.is_alive(it.id));
        for Broker {
            id,
            disk,
            address,
            peer_address,
            ..
        } in alive
        {
            let message = match (*id == node, *peer_address == new.peer_address) {
                // Its disk and its port are free, so the old process is dead.
                (true, true) if *disk == new.disk => continue,
                (false, false) => continue,
                (true, _) => format!(
                    "node {node} is already running, at {address}. Give this one another --node-id"
                ),
                (false, true) => format!(
                    "node {id} has the same cluster address. Give each node its own cluster.advertise"
                ),
            };
            // A new controller takes every node to be alive at first, which proves nothing.
            let is_heard = (self.sessions.0.get(id)).is_some_and(|it| it.heartbeat.count > 0);
            let code = match is_heard {
                true => ErrorCode::DUPLICATE_BROKER_REGISTRATION,
                false => ErrorCode::REQUEST_TIMED_OUT,
            };
            return Err(Refusal::new(code, message));
        }
        Ok(())
    }

    pub(super) fn broker(&self, node: i32) -> Result<Broker, Refusal> {
        self.image.brokers.get(&node).cloned().ok_or_else(|| {
            let message = format!("The cluster has no node {node}.");
            Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message)
        })
    }

    pub(super) fn set_voting(&mut self, node: i32, votes: bool) -> Result<(), Refusal> {
        let broker = self.broker(node)?;
        if broker.votes != Some(votes) {
            let votes = Some(votes);
            self.record(Record::BrokerSet(Broker { votes, ..broker }));
        }
        Ok(())
    }

    pub(super) fn check_removable(&self, node: i32) -> Result<(), Refusal> {
        let partitions = self.image.leaderships();
        match partitions
            .filter(|(_, it)| it.replicas.contains(&node))
            .count()
        {
            0 => self.broker(node).map(drop),
            held => Err(Refusal::new(
                ErrorCode::INVALID_REQUEST,
                format!("Node {node} has replicas of {held} partitions. Reassign them first."),
            )),
        }
    }

    /// Acts on all that the sessions say. With `may_open` false, no node becomes active.
    pub(super) fn review(&mut self, may_open: bool) {
        let sessions = self.sessions;
        // Damage comes first, since it must keep a returning node from being elected.
        for (&node, session) in sessions.0.iter().filter(|(_, it)| it.is_alive()) {
            for (id, report) in &session.heartbeat.reports {
                self.take_report(node, *id, report);
            }
        }
        let mut has_changed = false;
        for (node, session) in &sessions.0 {
            let Some(broker) = self.image.brokers.get(node) else {
                continue;
            };
            let heartbeat = &session.heartbeat;
            let state = match (broker.state, heartbeat.stage) {
                _ if !session.is_alive() => BrokerState::Fenced,
                (BrokerState::Active, Stage::Leaving) => BrokerState::Leaving,
                // It must have let go of all that it led.
                (BrokerState::Fenced, Stage::Serving)
                    if may_open && heartbeat.adopted >= broker.since =>
                {
                    BrokerState::Active
                }
                (state, _) => state,
            };
            if state != broker.state {
                let is_debut = !broker.has_served;
                self.record(Record::BrokerSet(Broker {
                    state,
                    since: self.version(),
                    has_served: true,
                    ..broker.clone()
                }));
                if is_debut {
                    self.spread_internal_topics_to(*node);
                }
                has_changed = true;
            }
        }
        if has_changed {
            self.settle_all();
        }
        self.forget_deleted();
    }

    fn take_report(&mut self, node: i32, id: LogId, report: &Report) {
        let Some(leadership) = self.image.leadership(id) else {
            return;
        };
        match report {
            _ if !leadership.replicas.contains(&node) => {}
            Report::Candidate { .. } => self.edit(id, |_| {}),
            Report::Failed | Report::Damaged => self.edit(id, |leadership| {
                if *report == Report::Damaged {
                    distrust(leadership, node);
                }
                if !leadership.offline.contains(&node) {
                    leadership.offline.push(node);
                }
            }),
            Report::InSync { revision, members }
                if (leadership.leader, leadership.revision) == (node, *revision) =>
            {
                let may_join = |(member, run): &&(i32, u64)| {
                    let broker = self.image.brokers.get(member);
                    broker.is_some_and(|broker| broker.is_active() && broker.run == *run)
                        && leadership.replicas.contains(member)
                        && !leadership.in_sync.contains(member)
                };
                let joining: Vec<_> = members.iter().filter(may_join).map(|it| it.0).collect();
                self.edit(id, |leadership| {
                    for member in leadership.in_sync.clone() {
                        if member != node && members.iter().all(|kept| kept.0 != member) {
                            retire(leadership, member);
                        }
                    }
                    (joining.into_iter()).for_each(|member| admit(leadership, member));
                    // Even a refusal is a new revision, which voids late copies of the proposal.
                    leadership.revision = revision.wrapping_add(1);
                });
            }
            Report::InSync { .. } => {}
        }
    }

    fn forget_deleted(&mut self) {
        let cleaned = self.sessions.0.values().map(|it| it.heartbeat.cleaned);
        let mut through = cleaned.min().unwrap_or(0);
        if self.image.deleted.len() > DELETED_MAX {
            through = through.max(self.image.deleted.values().copied().min().unwrap_or(0));
        }
        let gone = (self.image.deleted.iter()).filter(|(_, version)| **version <= through);
        for id in Vec::from_iter(gone.map(|(id, _)| *id)) {
            self.record(Record::TopicPurged(id));
        }
    }
}
