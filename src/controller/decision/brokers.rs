//! Broker registration, fencing and unfencing, controlled shutdown, and AlterPartition. No I/O.

use std::collections::BTreeSet;

use super::delta::MetadataDelta;
use super::election::{
    clear_replica_state, expand_isr, force_log_comparison, mark_directory_replaced, mark_restarted,
    move_to_last_known_elr, shrink_isr,
};
use crate::controller::ApiError;
use crate::controller::protocol::{RegistrationRequest, Stage};
use crate::log::LogId;
use crate::metadata::record::Record;
use crate::metadata::{Broker, BrokerState, MetadataVersion};
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::AlterPartition;
use crate::wire::{BrokerId, ErrorCode};

/// While a node is down, deleted topics are remembered for it, up to this many.
const DELETED_MAX: usize = 100_000;

impl MetadataDelta<'_> {
    /// Returns the new broker epoch, or else the value that `replaces` should have had.
    pub(in crate::controller) fn register_broker(
        &mut self,
        request: RegistrationRequest,
        is_own: bool,
    ) -> Result<Result<u64, Option<u64>>, ApiError> {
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
            return Err(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, message));
        }
        if !is_own {
            self.check_registration(&request.broker)?;
        }
        let registered = old.as_ref().map(|old| old.broker_epoch);
        if request.replaces != registered {
            return Ok(Err(registered));
        }
        if old
            .as_ref()
            .is_some_and(|old| old.state != BrokerState::Fenced)
        {
            if !self.is_liveness_known() {
                let message = "the controller has yet to hear from every node";
                return Err(ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message));
            }
            self.fence_expired_brokers();
        }
        self.record(Record::BrokerSet(Broker {
            broker_epoch,
            state: BrokerState::Fenced,
            since: broker_epoch,
            votes: old.as_ref().and_then(|old| old.votes),
            has_served: old.as_ref().is_some_and(|old| old.has_served),
            registration_id: request.registration_id.filter(|_| self.has_tagged_fields()),
            is_full: false,
            is_cordoned: old.as_ref().is_some_and(|old| old.is_cordoned),
            ..request.broker.clone()
        }));
        if request.next_producer_id > self.image.next_producer_id {
            let until = request.next_producer_id;
            self.record(Record::ProducerIdsTaken { until });
        }
        let has_moved = |old| request.broker.has_moved_from(old);
        if request.is_copy || old.as_ref().is_none_or(has_moved) {
            self.note_move(node);
        }
        match old {
            Some(old) => self.handle_broker_restart(&old, &request),
            None => self.reconcile_all(),
        }
        Ok(Ok(broker_epoch))
    }

    /// Decides how far the replicas of a restarted broker can be trusted.
    fn handle_broker_restart(&mut self, old: &Broker, request: &RegistrationRequest) {
        let (node, epoch, has_tagged_fields) =
            (old.id, request.previous_epoch, self.has_tagged_fields());
        let is_current = old.matches_directory(epoch, request.registration_id)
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
                node = node.0,
                "a node has registered with a different data directory. Its replicas that may lack records \
                 are copied from their leaders, or stay without a leader if no other node has them"
            );
        }
        let (broker_epoch, is_copy_of_running) = (old.broker_epoch, request.is_copy_of_running);
        let lost = request.lost.clone().map(BTreeSet::from_iter);
        self.edit_all(move |id, registration| {
            registration.offline.retain(|other| *other != node);
            let may_know = |it: &BrokerId| {
                *it != node
                    && (registration.is_complete(*it) || registration.last_known_elr.contains(it))
            };
            let is_unverifiable = is_copy_of_running && !registration.replicas.iter().any(may_know);
            match (is_current, has_tagged_fields) {
                _ if is_unverifiable => {
                    mark_directory_replaced(registration, node, broker_epoch, None)
                }
                (false, false) => clear_replica_state(registration, node),
                (false, true) => mark_directory_replaced(registration, node, broker_epoch, epoch),
                (true, true) if !is_clean => mark_restarted(registration, node),
                (true, _) => {}
            }
            if lost
                .as_ref()
                .is_none_or(|topics| topics.contains(&id.topic))
            {
                move_to_last_known_elr(registration, node);
            }
        });
    }

    /// False on a new controller until each broker has answered or timed out. If it fenced brokers
    /// that died together one by one, it would conclude that only the last of them has every
    /// record.
    fn is_liveness_known(&self) -> bool {
        let is_known = |broker: &Broker| {
            let session = self.sessions.0.get(&broker.id);
            broker.state == BrokerState::Fenced
                || session.is_none_or(|it| it.is_confirmed || !it.is_alive())
        };
        self.image.brokers.values().all(is_known)
    }

    /// Fences the brokers whose sessions have expired. True if there were any; the caller then
    /// reconciles the partitions.
    fn fence_expired_brokers(&mut self) -> bool {
        let is_expired =
            |it: &&Broker| it.state != BrokerState::Fenced && !self.sessions.is_alive(it.id);
        let expired = Vec::from_iter(self.image.brokers.values().filter(is_expired).cloned());
        for broker in &expired {
            self.record(Record::BrokerSet(Broker {
                state: BrokerState::Fenced,
                since: self.version(),
                ..broker.clone()
            }));
        }
        !expired.is_empty()
    }

    /// Raises the version once every node supports the latest. A node that is down holds it back.
    pub(in crate::controller) fn raise_metadata_version(&mut self) {
        let mut sessions = self.sessions.0.values();
        if self.image.metadata_version < MetadataVersion::LATEST
            && sessions.all(|it| it.heartbeat.metadata_version >= MetadataVersion::LATEST)
        {
            self.record(Record::MetadataVersionSet(MetadataVersion::LATEST));
            // The first version does not tell which replicas an operator chose.
            let nodes = self.image.brokers.len();
            self.edit_all(move |_, it| it.is_pinned = it.target().len() < nodes);
        }
    }

    fn check_registration(&self, new: &Broker) -> Result<(), ApiError> {
        let node = new.id;
        if self.image.removed.get(&node) == Some(&new.directory_id) {
            let message = format!(
                "node {node} was removed from the cluster. To join again, it needs an empty --data-dir"
            );
            return Err(ApiError::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message));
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
                // The new process has the old one's directory and port, so the old one is dead.
                (true, true) if *directory_id == new.directory_id => continue,
                (false, false) => continue,
                (true, _) => format!(
                    "node {node} is already running, at {address}. Give this one another --node-id"
                ),
                (false, true) => format!(
                    "node {id} has the same cluster address. Give each node its own cluster.advertise"
                ),
            };
            // A new controller assumes that every broker is alive, so only a heartbeat proves a
            // duplicate.
            let has_heartbeat = (self.sessions.0.get(id)).is_some_and(|it| it.heartbeat.count > 0);
            let code = match has_heartbeat {
                true => ErrorCode::DUPLICATE_BROKER_REGISTRATION,
                false => ErrorCode::REQUEST_TIMED_OUT,
            };
            return Err(ApiError::new(code, message));
        }
        Ok(())
    }

    pub(in crate::controller) fn broker(&self, node: BrokerId) -> Result<Broker, ApiError> {
        self.image.brokers.get(&node).cloned().ok_or_else(|| {
            let message = format!("The cluster has no node {node}.");
            ApiError::new(ErrorCode::BROKER_ID_NOT_REGISTERED, message)
        })
    }

    pub(in crate::controller) fn set_voting(
        &mut self,
        node: BrokerId,
        votes: bool,
    ) -> Result<(), ApiError> {
        let broker = self.broker(node)?;
        if broker.votes != Some(votes) {
            let votes = Some(votes);
            self.record(Record::BrokerSet(Broker { votes, ..broker }));
        }
        Ok(())
    }

    pub(in crate::controller) fn check_removable(&self, node: BrokerId) -> Result<(), ApiError> {
        match self.image.replicas_on(node) {
            0 => self.broker(node).map(drop),
            held => Err(ApiError::new(
                ErrorCode::INVALID_REQUEST,
                format!("Node {node} has replicas of {held} partitions. Reassign them first."),
            )),
        }
    }

    /// Acts on the heartbeats: applies AlterPartition requests, fences and unfences brokers, and
    /// starts controlled shutdowns. With `may_unfence` false, no broker becomes active.
    pub(in crate::controller) fn process_sessions(&mut self, may_unfence: bool) {
        let sessions = self.sessions;
        // AlterPartition comes first: reported damage must keep a returning broker from being
        // elected.
        for (&node, session) in sessions.0.iter().filter(|(_, it)| it.is_alive()) {
            for (id, request) in &session.heartbeat.alter_partitions {
                self.handle_alter_partition(node, *id, request);
            }
        }
        let mut has_changed = self.is_liveness_known() && self.fence_expired_brokers();
        for (node, session) in sessions.0.iter().filter(|(_, it)| it.is_alive()) {
            let Some(broker) = self.image.brokers.get(node) else {
                continue;
            };
            let heartbeat = &session.heartbeat;
            let state = match (broker.state, heartbeat.stage) {
                (BrokerState::Active, Stage::ControlledShutdown) => BrokerState::Leaving,
                // Unfence only once the broker has seen its fencing, and so has resigned as leader.
                (BrokerState::Fenced, Stage::Serving)
                    if may_unfence && heartbeat.applied_version >= broker.since =>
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
            self.reconcile_all();
        }
        self.purge_deleted_topics();
    }

    fn handle_alter_partition(&mut self, node: BrokerId, id: LogId, request: &AlterPartition) {
        let Some(registration) = self.image.partition(id) else {
            return;
        };
        match request {
            _ if !registration.replicas.contains(&node) => {}
            AlterPartition::Candidate { .. } => self.edit(id, |_| {}),
            AlterPartition::LossAccepted => self.edit(id, |registration| {
                move_to_last_known_elr(registration, node)
            }),
            AlterPartition::LeaderLacksCommitted { leader_epoch } => {
                if registration.leader_epoch == *leader_epoch && registration.leader.is_some() {
                    self.edit(id, |registration| force_log_comparison(registration, node));
                }
            }
            AlterPartition::Failed | AlterPartition::Damaged => self.edit(id, |registration| {
                if *request == AlterPartition::Damaged {
                    move_to_last_known_elr(registration, node);
                }
                if !registration.offline.contains(&node) {
                    registration.offline.push(node);
                }
            }),
            AlterPartition::Isr {
                partition_epoch,
                members,
            } if (registration.leader, registration.partition_epoch)
                == (Some(node), *partition_epoch) =>
            {
                let may_join = |(member, broker_epoch): &&(BrokerId, u64)| {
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
                            shrink_isr(registration, member);
                        }
                    }
                    (joining.into_iter()).for_each(|member| expand_isr(registration, member));
                    // Even a refusal bumps the partition epoch, which invalidates late copies of
                    // the request.
                    registration.partition_epoch = partition_epoch.wrapping_add(1);
                });
            }
            AlterPartition::Isr { .. } => {}
        }
    }

    fn purge_deleted_topics(&mut self) {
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
