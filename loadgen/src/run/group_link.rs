//! One consumer's requests to its group's coordinator: it joins, sends heartbeats and commits.
//! It speaks the classic protocol, which every broker has.

use bytes::Bytes;
use ringmill::admin;
use ringmill::wire::embedded::{Assignment, NamedPartitions};
use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, Request, Versioned};

use super::clock::{MILLISECOND, Nanos};
use super::subscription::Subscription;
use crate::client::{Connection, Versions, decode_reply};
use crate::error::{Error, Result};

const SESSION_TIMEOUT_MS: i32 = 45_000;
const REBALANCE_TIMEOUT_MS: i32 = 10_000;
/// Heartbeats and commits alternate, so each is sent once a second.
const STEP_INTERVAL: Nanos = 500 * MILLISECOND;
const PROTOCOL: &str = "roundrobin";
const ASSIGNMENT_ELEMENTS_MAX: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Join,
    Sync,
    Heartbeat,
    Commit,
}

const LAST_COMMIT_VERSION_BY_NAME: i16 = 9;

/// Where a group is coordinated.
pub struct GroupRoute {
    pub address: String,
    /// The API version for each [`Step`].
    versions: [i16; 4],
}

impl GroupRoute {
    pub fn to(address: &str, versions: &Versions) -> Result<Self> {
        Ok(Self {
            address: address.to_owned(),
            versions: [
                versions.newest::<JoinGroupRequest>(i16::MAX)?,
                versions.newest::<SyncGroupRequest>(i16::MAX)?,
                versions.newest::<HeartbeatRequest>(i16::MAX)?,
                versions.newest::<OffsetCommitRequest>(LAST_COMMIT_VERSION_BY_NAME)?,
            ],
        })
    }
}

pub struct GroupLink {
    pub subscription: usize,
    pub consumer: usize,
    topic: String,
    versions: [i16; 4],
    step: Step,
    /// `None` while the step's request is in flight.
    pub due: Option<Nanos>,
    /// Metadata now names another broker as the coordinator.
    pub is_replaced: bool,
    correlation_id: i32,
    joined: JoinGroupResponse,
}

impl GroupLink {
    pub fn new(subscription: usize, consumer: usize, topic: &str, route: &GroupRoute) -> Self {
        Self {
            subscription,
            consumer,
            topic: topic.to_owned(),
            versions: route.versions,
            step: Step::Join,
            due: Some(0),
            is_replaced: false,
            correlation_id: 0,
            joined: JoinGroupResponse::default(),
        }
    }

    pub fn send(
        &mut self,
        connection: &mut Connection,
        group: &mut Subscription,
        now: Nanos,
    ) -> Result<()> {
        if self.due.take_if(|due| *due <= now).is_none() {
            return connection.flush();
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let (id, version) = (self.correlation_id, self.versions[self.step as usize]);
        let member = &group.members[self.consumer].state;
        match self.step {
            Step::Join => {
                let request = member.join(
                    std::slice::from_ref(&self.topic),
                    PROTOCOL,
                    SESSION_TIMEOUT_MS,
                    REBALANCE_TIMEOUT_MS,
                );
                group.release(self.consumer);
                connection.queue(id, version, &request);
            }
            Step::Sync => {
                let assignments = self.assign_round_robin(group.positions.len());
                connection.queue(
                    id,
                    version,
                    &member.sync(Some(PROTOCOL.to_owned()), assignments),
                );
            }
            Step::Heartbeat => connection.queue(id, version, &member.heartbeat()),
            Step::Commit => {
                let offsets = ((0..).zip(&group.positions))
                    .filter(|(_, it)| it.reader == Some(self.consumer))
                    .map(|(partition, it)| (partition, it.offset));
                let topic = admin::commit_topic(self.topic.clone(), offsets);
                connection.queue(id, version, &member.commit(vec![topic]));
            }
        }
        connection.flush()
    }

    /// Empty unless this member is the group leader.
    fn assign_round_robin(&self, partitions: usize) -> impl Iterator<Item = (&str, Assignment)> {
        let members = &self.joined.members;
        (0..).zip(members).map(move |(first, member)| {
            let assignment = Assignment {
                assigned_partitions: vec![NamedPartitions {
                    topic: self.topic.clone(),
                    partitions: (first..partitions as i32).step_by(members.len()).collect(),
                }],
                user_data: None,
            };
            (member.member_id.as_str(), assignment)
        })
    }

    fn decode<R: Request>(&self, frame: Bytes) -> Result<R::Response> {
        let version = self.versions[self.step as usize];
        Ok(decode_reply::<R>(frame, version, self.correlation_id)?)
    }

    pub fn on_reply(&mut self, frame: Bytes, group: &mut Subscription, now: Nanos) -> Result<()> {
        let (code, next, due) = match self.step {
            Step::Join => {
                // A copy, since the reply is kept and the connection wants its buffer back.
                self.joined = self.decode::<JoinGroupRequest>(Bytes::copy_from_slice(&frame))?;
                group.members[self.consumer].state.on_join(&self.joined);
                (self.joined.error_code, Step::Sync, now)
            }
            Step::Sync => {
                let reply = self.decode::<SyncGroupRequest>(frame)?;
                if reply.error_code == ErrorCode::NONE {
                    self.apply_assignment(&reply.assignment, group)?;
                }
                (reply.error_code, Step::Heartbeat, now + STEP_INTERVAL)
            }
            Step::Heartbeat => (
                self.decode::<HeartbeatRequest>(frame)?.error_code,
                Step::Commit,
                now + STEP_INTERVAL,
            ),
            Step::Commit => {
                let reply = self.decode::<OffsetCommitRequest>(frame)?;
                let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
                let error = partitions
                    .map(|it| it.error_code)
                    .find(|it| *it != ErrorCode::NONE);
                (
                    error.unwrap_or_default(),
                    Step::Heartbeat,
                    now + STEP_INTERVAL,
                )
            }
        };
        (self.step, self.due) = match code {
            ErrorCode::NONE => (next, Some(due)),
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND => {
                group.members[self.consumer].state.id.clear();
                (Step::Join, Some(now))
            }
            _ if admin::requires_rejoin(code) => (Step::Join, Some(now)),
            _ => return Error::check(code, &None, || "serve a consumer group".into()),
        };
        Ok(())
    }

    fn apply_assignment(&self, assignment: &Bytes, group: &mut Subscription) -> Result<()> {
        group.members[self.consumer].generation = Some(self.joined.generation_id);
        if assignment.is_empty() {
            return Ok(());
        }
        let (_, assignment) =
            Assignment::parse(assignment, ASSIGNMENT_ELEMENTS_MAX).map_err(Error::bad_reply)?;
        for partition in assignment
            .assigned_partitions
            .iter()
            .flat_map(|it| &it.partitions)
        {
            if let Some(position) = group.positions.get_mut(*partition as usize) {
                position.reader = Some(self.consumer);
            }
        }
        Ok(())
    }
}
