//! The controller's request handlers: broker registration, heartbeats and admin requests.

use std::rc::Rc;

use openraft::Instant;

use super::Controller;
use crate::codec::Codec;
use crate::controller::decision::delta::MetadataDelta;
use crate::controller::protocol::{
    Admin, Declined, Heartbeat, Move, Quorum, QuorumMember, RegistrationRequest,
};
use crate::controller::raft::{Metrics, directory_of, node_of};
use crate::controller::{ApiError, random_id};
use crate::io::{now_ms, timeout};
use crate::metadata::record::Record;
use crate::wire::{BrokerId, ErrorCode};

const PRODUCER_ID_BLOCK: i64 = 1000;

fn describe(metrics: &Metrics) -> Quorum {
    let stored = &metrics.membership_config;
    let members = stored.nodes().map(|(id, address)| {
        let matched = (metrics.replication.as_ref()).and_then(|it| *it.get(id)?);
        let heard = (metrics.heartbeat.as_ref()).and_then(|it| *it.get(id)?);
        let silence = heard.map(|at| at.elapsed().as_millis() as i64);
        QuorumMember {
            node: node_of(*id),
            directory: directory_of(*id),
            address: address.clone(),
            votes: stored.voter_ids().any(|voter| voter == *id),
            entries: matched.map_or(0, |last| last.index + 1),
            last_heard_ms: ((*id == metrics.id).then_some(0).or(silence)).map(|ms| now_ms() - ms),
        }
    });
    Quorum {
        leader: node_of(metrics.id),
        term: metrics.current_term,
        committed: metrics.last_applied.map_or(0, |last| last.index + 1),
        members: members.collect(),
    }
}

impl Controller {
    pub(in crate::controller) async fn register_broker(
        self: &Rc<Self>,
        request: RegistrationRequest,
        is_own: bool,
    ) -> Result<Result<u64, Option<u64>>, Declined> {
        let (new, image) = (&request.broker, self.applied.image());
        // The new process has the old one's directory and port, so the old one is dead.
        if let Some(old) = image.brokers.get(&new.id)
            && (request.replaces == Some(old.broker_epoch)
                && old.incarnation_id != new.incarnation_id)
            && (is_own
                || (old.directory_id, &old.peer_address) == (new.directory_id, &new.peer_address))
            && let Some(session) = self.sessions.borrow_mut().0.get_mut(&old.id)
            && (session.heartbeat.broker_epoch == old.broker_epoch && !session.is_confirmed)
        {
            session.expire();
        }
        drop(image);
        let outcome = self
            .decide(|delta| delta.register_broker(request, is_own))
            .await?;
        outcome.map_err(Declined::Refused)
    }

    pub(in crate::controller) fn handle_heartbeat(
        &self,
        mut heartbeat: Heartbeat,
    ) -> Result<(), Declined> {
        self.check_active()?;
        let (image, node) = (self.applied.image(), heartbeat.node);
        let sessions = &mut *self.sessions.borrow_mut();
        sessions.sync_with(&image);
        let refuse = |code, message| Err(Declined::Refused(ApiError::new(code, message)));
        match sessions.0.get_mut(&node) {
            // A later controller has registered this broker.
            _ if heartbeat.broker_epoch > image.version => Err(Declined::NotController(None)),
            Some(session) if session.heartbeat.broker_epoch == heartbeat.broker_epoch => {
                if heartbeat.count > session.heartbeat.count {
                    if let Some(report) = heartbeat.load.take() {
                        self.reports.borrow_mut().take(node, report);
                    }
                    session.take(heartbeat);
                    self.wake();
                }
                Ok(())
            }
            Some(_) => refuse(
                ErrorCode::STALE_BROKER_EPOCH,
                format!("another process has registered as node {node}"),
            ),
            None => refuse(
                ErrorCode::BROKER_ID_NOT_REGISTERED,
                format!("node {node} has been removed from the cluster"),
            ),
        }
    }

    /// Returns the image version and the outcome, encoded.
    pub(in crate::controller) async fn administer(
        self: &Rc<Self>,
        request: Admin,
    ) -> Result<Vec<u8>, Declined> {
        let concerns_all_nodes =
            !matches!(request, Admin::TakeProducerIds | Admin::CommitRemote(_));
        // Planning takes long in a large cluster, and must not hold up other decisions.
        let plan = match &request {
            Admin::Plan { goal, .. } if self.is_active() => self.plan_goal(goal).await,
            Admin::Plan { .. } => return Err(Declined::NotController(self.other_leader())),
            _ => Ok(Vec::new()),
        };
        let decide = |delta: &mut MetadataDelta| {
            let outcome = self.decide_admin(delta, request, plan);
            (outcome, concerns_all_nodes && !delta.records.is_empty())
        };
        let (outcome, must_propagate) = self.decide(decide).await?;
        let version = self.applied.image().version;
        if must_propagate {
            // Wait until the active brokers have the change, so that a client can go straight to
            // any of them. The timeout keeps a slow broker from holding up the reply.
            let has_propagated = || {
                let (image, sessions) = (self.applied.image(), self.sessions.borrow());
                let mut active = image.brokers.values().filter(|it| it.is_active());
                active.all(|it| {
                    sessions
                        .0
                        .get(&it.id)
                        .is_none_or(|it| it.heartbeat.applied_version >= version)
                })
            };
            timeout(self.timing.timeout / 2, self.woken.until(has_propagated)).await;
        }
        Ok([version.encoded(), outcome].concat())
    }

    fn decide_admin(
        &self,
        delta: &mut MetadataDelta,
        request: Admin,
        plan: Result<Vec<Move>, ApiError>,
    ) -> Vec<u8> {
        match request {
            Admin::ChangeTopics {
                changes,
                validate_only,
            } => {
                let outcomes = changes.into_iter().map(|it| delta.change(it, random_id()));
                let outcomes = Vec::from_iter(outcomes).encoded();
                delta.discard_if(validate_only);
                outcomes
            }
            Admin::AlterDefaults {
                broker,
                alteration,
                validate_only,
            } => {
                let outcome = delta.alter_defaults(broker, &alteration).encoded();
                delta.discard_if(validate_only);
                outcome
            }
            Admin::ChangeSecurity {
                changes,
                validate_only,
            } => {
                let outcomes =
                    Vec::from_iter(changes.into_iter().map(|it| delta.change_security(it)));
                delta.discard_if(validate_only);
                outcomes.encoded()
            }
            Admin::AlterResource {
                resource,
                alteration,
                validate_only,
            } => {
                let outcome = delta.alter_resource(resource, &alteration).encoded();
                delta.discard_if(validate_only);
                outcome
            }
            Admin::TakeProducerIds => {
                let first = delta.image.next_producer_id;
                let until = first.after(PRODUCER_ID_BLOCK);
                delta.record(Record::ProducerIdsTaken { until });
                (first, until).encoded()
            }
            Admin::Reassign { moves, may_resize } => {
                Vec::from_iter(moves.into_iter().map(|it| delta.reassign(it, may_resize))).encoded()
            }
            Admin::Elect {
                partitions,
                unclean,
            } => {
                let elect =
                    |(name, index): &(String, i32)| delta.elect_leader(name, *index, unclean);
                Vec::from_iter(partitions.iter().map(elect)).encoded()
            }
            Admin::Plan {
                goal,
                throttle,
                validate_only,
            } => {
                let outcome = plan.and_then(|moves| delta.start_goal(&goal, moves, throttle));
                delta.discard_if(validate_only);
                outcome.encoded()
            }
            Admin::CommitRemote(commits) => {
                Vec::from_iter(commits.into_iter().map(|it| delta.commit_remote(it))).encoded()
            }
            Admin::DescribeQuorum => self.with_metrics(describe).encoded(),
            Admin::SetVoting { node, votes } => self.set_voting(delta, node, votes).encoded(),
            Admin::Unregister(node) => self.unregister(delta, node).encoded(),
        }
    }

    /// True once the quorum's membership matches the request.
    fn set_voting(
        &self,
        delta: &mut MetadataDelta,
        node: BrokerId,
        votes: bool,
    ) -> Result<bool, ApiError> {
        let is_voter = self.with_metrics(|metrics| {
            let mut voters = metrics.committed_membership_config.voter_ids();
            voters.any(|voter| node_of(voter) == node)
        });
        let broker = delta.broker(node)?;
        let has_successor = (delta.image.brokers.values())
            .any(|other| other.id != node && other.is_active() && other.votes != Some(false));
        let fault = if votes && !broker.is_active() {
            format!("Node {node} is not running, so it cannot become a voter.")
        } else if !votes && is_voter && !has_successor {
            format!("No running node could vote in place of node {node}.")
        } else {
            delta.set_voting(node, votes)?;
            // A leader that is no longer a voter keeps leading for a moment.
            return Ok(is_voter == votes && (votes || node != self.settings.node_id));
        };
        Err(ApiError::new(ErrorCode::INVALID_REQUEST, fault))
    }

    /// Removes the node from the voters first, since a node stops as soon as it is unregistered.
    fn unregister(&self, delta: &mut MetadataDelta, node: BrokerId) -> Result<bool, ApiError> {
        // The client retries if the node that it asked was the one that stopped.
        if delta.image.removed.contains_key(&node) {
            return Ok(true);
        }
        delta.check_removable(node)?;
        let is_done = self.set_voting(delta, node, false)?;
        if is_done {
            let directory_id = delta.broker(node)?.directory_id;
            delta.record(Record::BrokerRemoved { node, directory_id });
        }
        Ok(is_done)
    }
}
