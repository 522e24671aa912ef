//! A member of a classic group, with the range assignor that other clients offer by default.
//! A group on the consumer protocol takes it too (KIP-848).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::client::groups::assigned;
use crate::client::routing::{Key, millis};
use crate::client::{Client, Error, Offsets, Partition, Result};
use crate::wire::embedded::{Assignment, NamedPartitions, PROTOCOL_TYPE, Subscription};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request, Versioned};

const ASSIGNOR: &str = "range";
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A join waits for the slowest member, and other clients allow themselves five minutes.
const JOIN_WAIT: Duration = Duration::from_secs(310);

/// Each of these says to join again.
const OUTDATED: [ErrorCode; 4] = [
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::MEMBER_ID_REQUIRED,
];

fn is_outdated(error: &Error) -> bool {
    error.code().is_some_and(|code| OUTDATED.contains(&code))
}

pub(crate) struct Member {
    group: String,
    topic: String,
    id: String,
    generation: i32,
    /// A thread of their own keeps the member alive while its output is blocked. It ends at the
    /// first refusal, or when the sender is dropped.
    heartbeats: Option<(mpsc::SyncSender<()>, JoinHandle<()>)>,
}

impl Member {
    pub(crate) fn new(group: &str, topic: &str) -> Self {
        Self {
            group: group.to_owned(),
            topic: topic.to_owned(),
            id: String::new(),
            generation: -1,
            heartbeats: None,
        }
    }

    pub(crate) fn must_join(&self) -> bool {
        (self.heartbeats.as_ref()).is_none_or(|(_, thread)| thread.is_finished())
    }

    /// Returns the partitions that it is given.
    pub(crate) fn join(&mut self, client: &mut Client) -> Result<Vec<Partition>> {
        self.heartbeats = None;
        let mut partitions = client.retrying(|client| {
            loop {
                match self.try_join(client) {
                    Err(error) if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) => {
                        if std::mem::take(&mut self.id).is_empty() {
                            return Err(error);
                        }
                    }
                    Err(error) if is_outdated(&error) && !client.is_stopping() => {}
                    other => return other,
                }
            }
        })?;
        self.start_heartbeats(client.fork());
        partitions.retain(|it| it.topic == self.topic);
        Ok(partitions)
    }

    fn call<R: Request>(&self, client: &mut Client, request: &R) -> Result<R::Response> {
        let coordinator = client.coordinator(Key::Group, &self.group)?;
        client.call_node_within(coordinator, request, JOIN_WAIT)
    }

    fn try_join(&mut self, client: &mut Client) -> Result<Vec<Partition>> {
        let subscription = Subscription {
            topics: vec![self.topic.clone()],
            ..Default::default()
        };
        let request = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: millis(SESSION_TIMEOUT),
            rebalance_timeout_ms: millis(REBALANCE_TIMEOUT),
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols: vec![JoinGroupRequestProtocol {
                name: ASSIGNOR.to_owned(),
                metadata: subscription.to_bytes(0),
            }],
            ..Default::default()
        };
        let joined = self.call(client, &request)?;
        if [ErrorCode::NONE, ErrorCode::MEMBER_ID_REQUIRED].contains(&joined.error_code) {
            (self.id, self.generation) = (joined.member_id, joined.generation_id);
        }
        let what = || format!("join group {:?}", self.group);
        Error::check(joined.error_code, None, what)?;
        let request = SyncGroupRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name: joined.protocol_name,
            // Only the leader is told of the members.
            assignments: assign(client, joined.members)?,
        };
        let synced = self.call(client, &request)?;
        Error::check(synced.error_code, None, what).map(|()| assigned(&synced.assignment))
    }

    fn start_heartbeats(&mut self, mut client: Client) {
        let request = HeartbeatRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
        };
        let beat = move |client: &mut Client| {
            let reply = client.call_coordinator(Key::Group, &request.group_id, &request)?;
            Error::check(reply.error_code, None, || "stay in the group".into())
        };
        let (alive, ended) = mpsc::sync_channel(0);
        let thread = thread::spawn(move || {
            while ended.recv_timeout(HEARTBEAT_PERIOD) == Err(RecvTimeoutError::Timeout)
                && client.retrying(&beat).is_ok()
            {}
        });
        self.heartbeats = Some((alive, thread));
    }

    /// False if the group has gone on without this member, so that nothing was committed.
    pub(crate) fn commit(&mut self, client: &mut Client, offsets: &Offsets) -> Result<bool> {
        match client.commit_as(&self.group, &self.id, self.generation, offsets) {
            Err(error) if is_outdated(&error) => {
                self.heartbeats = None;
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    /// If this fails, the group drops the member when its session ends.
    pub(crate) fn leave(self, client: &mut Client) {
        let request = LeaveGroupRequest {
            group_id: self.group.clone(),
            member_id: self.id.clone(),
            members: vec![MemberIdentity {
                member_id: self.id.clone(),
                ..Default::default()
            }],
        };
        if !self.id.is_empty() {
            let _ = client.call_coordinator(Key::Group, &self.group, &request);
        }
    }
}

/// Deals each topic's partitions out in runs, among the members that subscribe to it.
fn assign(
    client: &mut Client,
    members: Vec<JoinGroupResponseMember>,
) -> Result<Vec<SyncGroupRequestAssignment>> {
    let mut readers = BTreeMap::<String, BTreeSet<&str>>::new();
    let mut shares = BTreeMap::<&str, Assignment>::new();
    for member in &members {
        shares.entry(&member.member_id).or_default();
        let parsed = Subscription::parse(&member.metadata, crate::wire::embedded::ELEMENTS_MAX);
        for topic in parsed.unwrap_or_default().1.topics {
            readers.entry(topic).or_default().insert(&member.member_id);
        }
    }
    for (topic, readers) in readers {
        let count = match client.look_up(&topic, false) {
            Ok(found) => found.partitions.len(),
            Err(error) if error.is_transient() => return Err(error),
            // Another member may subscribe to a topic that is not there.
            Err(_) => 0,
        };
        let bound = |place: usize| (count * place).div_ceil(readers.len()) as i32;
        for (place, reader) in readers.iter().enumerate() {
            let (topic, partitions) = (topic.clone(), (bound(place)..bound(place + 1)).collect());
            let share = &mut shares.entry(reader).or_default().assigned_partitions;
            share.push(NamedPartitions { topic, partitions });
        }
    }
    let encoded = |(member, share): (&str, Assignment)| SyncGroupRequestAssignment {
        member_id: member.to_owned(),
        assignment: share.to_bytes(0),
    };
    Ok(shares.into_iter().map(encoded).collect())
}
