//! Decisions about nodes: registering them, and acting on their heartbeats and their silence. No I/O.

use super::draft::Draft;
use super::election::{
    add_to_isr, compare_all_logs, forget, mark_last_known, mark_restarted, move_to_elr, replace,
};
use crate::controller::Refusal;
use crate::controller::protocol::{RegistrationRequest, Stage};
use crate::log::LogId;
use crate::metadata::record::Record;
use crate::metadata::{Broker, BrokerState, MetadataVersion};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::{AlterPartition, NO_LEADER};
use crate::wire::ErrorCode;

/// While a node is down, deleted topics are remembered for it, up to this many.
const DELETED_MAX: usize = 100_000;

impl Draft<'_> {
    /// The new run, or else what the request should have said that it replaces.
    pub(in crate::controller) fn register(
        &mut self,
        request: RegistrationRequest,
        is_own: bool,
    ) -> Result<Result<u64, Option<u64>>, Refusal> {
        let (node, broker_epoch) = (request.broker.id, self.version());
        let old = self.image.brokers.get(&node).cloned();
        if let Some(old) = old
            .as_ref()
            .filter(|it| it.incarnation_id == request.broker.incarnation_id)
        {
            return Ok(Ok(old.broker_epoch));
        }
        if request.metadata_version < self.image.metadata_version {
            let message =
                format!("node {node} is of an older release than the cluster. Upgrade it");
            return Err(Refusal::new(ErrorCode::UNSUPPORTED_VERSION, message));
        }
        if !is_own {
            self.check_registration(&request.broker)?;
        }
        let on_record = old.as_ref().map(|old| old.broker_epoch);
        if request.replaces != on_record {
            return Ok(Err(on_record));
        }
        if old
            .as_ref()
            .is_some_and(|old| old.state != BrokerState::Fenced)
        {
            if !self.knows_who_is_alive() {
                let message = "the controller has yet to hear from every node";
                return Err(Refusal::new(ErrorCode::REQUEST_TIMED_OUT, message));
            }
            self.fence_the_dead();
        }
        self.record(Record::BrokerSet(Broker {
            broker_epoch,
            state: BrokerState::Fenced,
            since: broker_epoch,
            votes: old.as_ref().and_then(|old| old.votes),
            has_served: old.as_ref().is_some_and(|old| old.has_served),
            registration_id: request.registration_id.filter(|_| self.has_tagged_fields()),
            is_full: false,
            ..request.broker.clone()
        }));
        if request.next_producer_id > self.image.next_producer_id {
            let until = request.next_producer_id;
            self.record(Record::ProducerIdsTaken { until });
        }
        match old {
            Some(old) => self.judge_replicas(&old, &request),
            None => self.settle_all(),
        }
        Ok(Ok(broker_epoch))
    }

    /// Decides how far the replicas of a node that has started anew are believed.
    fn judge_replicas(&mut self, old: &Broker, request: &RegistrationRequest) {
        let (node, epoch, has_tagged_fields) =
            (old.id, request.previous_epoch, self.has_tagged_fields());
        let is_current = old.is_known_to(epoch, request.registration_id)
            || (!has_tagged_fields && old.directory_id == request.broker.directory_id);
        let is_clean = request.stopped_cleanly && epoch >= Some(old.broker_epoch);
        #[cfg(test)]
        let is_current = is_current || (is_planted(Bug::TrustOldCopy) && epoch.is_some());
        #[cfg(test)]
        let is_clean = is_clean
            || is_planted(Bug::TrustOneDisk)
            || (is_planted(Bug::TrustOldCopy) && request.stopped_cleanly);
        if !is_current {
            tracing::warn!(
                node,
                "a node is back with another directory than it last had. Replicas that may lack records \
                 are refilled, or stay without a leader if no other node has them"
            );
        }
        self.edit_all(|id, registration| {
            registration.offline.retain(|other| *other != node);
            let may_know = |it: &i32| {
                *it != node
                    && (registration.is_complete(*it) || registration.last_known_elr.contains(it))
            };
            let is_unverifiable =
                request.is_copy_of_running && !registration.replicas.iter().any(may_know);
            match (is_current, has_tagged_fields) {
                _ if is_unverifiable => replace(registration, node, old.broker_epoch, None),
                (false, false) => forget(registration, node),
                (false, true) => replace(registration, node, old.broker_epoch, epoch),
                (true, true) if !is_clean => mark_restarted(registration, node),
                (true, _) => {}
            }
            if (request.lost.as_ref()).is_none_or(|topics| topics.contains(&id.topic)) {
                mark_last_known(registration, node);
            }
        });
    }

    /// A new controller does not. If it took nodes that died together out of sync one by one, it
    /// would think that the last of them alone has every record.
    fn knows_who_is_alive(&self) -> bool {
        let is_known = |broker: &Broker| {
            let session = self.sessions.0.get(&broker.id);
            broker.state == BrokerState::Fenced
                || session.is_none_or(|it| it.is_confirmed || !it.is_alive())
        };
        self.image.brokers.values().all(is_known)
    }

    /// True if there were any. The caller settles the partitions.
    fn fence_the_dead(&mut self) -> bool {
        let is_dead =
            |it: &&Broker| it.state != BrokerState::Fenced && !self.sessions.is_alive(it.id);
        let dead = Vec::from_iter(self.image.brokers.values().filter(is_dead).cloned());
        for broker in &dead {
            self.record(Record::BrokerSet(Broker {
                state: BrokerState::Fenced,
                since: self.version(),
                ..broker.clone()
            }));
        }
        !dead.is_empty()
    }

    /// Once every node knows the latest. A node that is down holds it back.
    pub(in crate::controller) fn raise_metadata_version(&mut self) {
        let mut sessions = self.sessions.0.values();
        if self.image.metadata_version < MetadataVersion::LATEST
            && sessions.all(|it| it.heartbeat.metadata_version >= MetadataVersion::LATEST)
        {
            self.record(Record::MetadataVersionSet(MetadataVersion::LATEST));
        }
    }

    fn check_registration(&self, new: &Broker) -> Result<(), Refusal> {
        let node = new.id;
        if self.image.removed.get(&node) == Some(&new.directory_id) {
            let message = format!(
                "node {node} was removed from the cluster. To join anew, it needs an empty --data-dir"
            );
            return Err(Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message));
        }
        let alive = (self.image.brokers.values()).filter(|it| self.sessions.is_alive(it.id));
        for Broker {
            id,
            directory_id,
            address,
            peer_address,
            ..
        } in alive
        {
            let message = match (*id == node, *peer_address == new.peer_address) {
                // Its disk and its port are free, so the old process is dead.
                (true, true) if *directory_id == new.directory_id => continue,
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

    pub(in crate::controller) fn broker(&self, node: i32) -> Result<Broker, Refusal> {
        self.image.brokers.get(&node).cloned().ok_or_else(|| {
            let message = format!("The cluster has no node {node}.");
            Refusal::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message)
        })
    }

    pub(in crate::controller) fn set_voting(
        &mut self,
        node: i32,
        votes: bool,
    ) -> Result<(), Refusal> {
        let broker = self.broker(node)?;
        if broker.votes != Some(votes) {
            let votes = Some(votes);
            self.record(Record::BrokerSet(Broker { votes, ..broker }));
        }
        Ok(())
    }

    pub(in crate::controller) fn check_removable(&self, node: i32) -> Result<(), Refusal> {
        let partitions = self.image.partitions();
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
    pub(in crate::controller) fn review(&mut self, may_open: bool) {
        let sessions = self.sessions;
        // Damage comes first, since it must keep a returning node from being elected.
        for (&node, session) in sessions.0.iter().filter(|(_, it)| it.is_alive()) {
            for (id, report) in &session.heartbeat.reports {
                self.take_report(node, *id, report);
            }
        }
        let mut has_changed = self.knows_who_is_alive() && self.fence_the_dead();
        for (node, session) in sessions.0.iter().filter(|(_, it)| it.is_alive()) {
            let Some(broker) = self.image.brokers.get(node) else {
                continue;
            };
            let heartbeat = &session.heartbeat;
            let state = match (broker.state, heartbeat.stage) {
                (BrokerState::Active, Stage::Leaving) => BrokerState::Leaving,
                // It must have let go of all that it led.
                (BrokerState::Fenced, Stage::Serving)
                    if may_open && heartbeat.adopted >= broker.since =>
                {
                    BrokerState::Active
                }
                (state, _) => state,
            };
            let is_full = match heartbeat.count {
                0 => broker.is_full,
                _ => heartbeat.is_full && self.has_tagged_fields(),
            };
            if (state, is_full) != (broker.state, broker.is_full) {
                let is_same = state == broker.state;
                self.record(Record::BrokerSet(Broker {
                    state,
                    since: if is_same {
                        broker.since
                    } else {
                        self.version()
                    },
                    has_served: broker.has_served || !is_same,
                    is_full,
                    ..broker.clone()
                }));
                has_changed = true;
            }
        }
        self.raise_internal_replication();
        if has_changed {
            self.settle_all();
        }
        self.forget_deleted();
    }

    fn take_report(&mut self, node: i32, id: LogId, report: &AlterPartition) {
        let Some(registration) = self.image.partition(id) else {
            return;
        };
        match report {
            _ if !registration.replicas.contains(&node) => {}
            AlterPartition::Candidate { .. } => self.edit(id, |_| {}),
            AlterPartition::Shortened => {
                self.edit(id, |registration| mark_last_known(registration, node))
            }
            AlterPartition::LeaderIsShort { leader_epoch } => {
                if registration.leader_epoch == *leader_epoch && registration.leader != NO_LEADER {
                    self.edit(id, |registration| compare_all_logs(registration, node));
                }
            }
            AlterPartition::Failed | AlterPartition::Damaged => self.edit(id, |registration| {
                if *report == AlterPartition::Damaged {
                    mark_last_known(registration, node);
                }
                if !registration.offline.contains(&node) {
                    registration.offline.push(node);
                }
            }),
            AlterPartition::Isr {
                partition_epoch,
                members,
            } if (registration.leader, registration.partition_epoch)
                == (node, *partition_epoch) =>
            {
                let may_join = |(member, broker_epoch): &&(i32, u64)| {
                    let broker = self.image.brokers.get(member);
                    broker.is_some_and(|broker| {
                        broker.is_active() && broker.broker_epoch == *broker_epoch
                    }) && registration.replicas.contains(member)
                        && !registration.isr.contains(member)
                };
                let joining: Vec<_> = members.iter().filter(may_join).map(|it| it.0).collect();
                self.edit(id, |registration| {
                    for member in registration.isr.clone() {
                        if member != node && members.iter().all(|kept| kept.0 != member) {
                            move_to_elr(registration, member);
                        }
                    }
                    (joining.into_iter()).for_each(|member| add_to_isr(registration, member));
                    // Even a refusal is a new revision, which voids late copies of the proposal.
                    registration.partition_epoch = partition_epoch.wrapping_add(1);
                });
            }
            AlterPartition::Isr { .. } => {}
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
