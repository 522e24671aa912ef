//! A member of a classic group, with the range assignor that other clients offer by default. Groups
//! on the consumer protocol accept classic members too (KIP-848).

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::admin::{self, ClassicMember};
use crate::client::routing::{CoordinatorType, millis};
use crate::client::{Client, Error, Offsets, Partition, Result, partitions_of};
use crate::wire::{ErrorCode, Request, embedded};

const ASSIGNOR: &str = "range";
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A join waits for the slowest member, and other clients allow themselves five minutes.
const JOIN_TIMEOUT: Duration = Duration::from_secs(310);

fn requires_rejoin(error: &Error) -> bool {
    error.code().is_some_and(admin::requires_rejoin)
}

pub(crate) struct Member {
    state: ClassicMember,
    pub(crate) topics: Vec<String>,
    /// Heartbeats have their own thread, so the member stays alive while its output is blocked. The
    /// thread ends at the first error, or when the sender is dropped.
    heartbeats: Option<(mpsc::SyncSender<()>, JoinHandle<()>)>,
}

impl Member {
    pub(crate) fn new(group: &str) -> Self {
        Self {
            state: ClassicMember::new(group),
            topics: Vec::new(),
            heartbeats: None,
        }
    }

    pub(crate) fn must_join(&self) -> bool {
        (self.heartbeats.as_ref()).is_none_or(|(_, thread)| thread.is_finished())
    }

    /// Returns the assigned partitions.
    pub(crate) fn join(&mut self, client: &mut Client) -> Result<Vec<Partition>> {
        self.heartbeats = None;
        let partitions = client.retrying(|client| {
            loop {
                match self.try_join(client) {
                    Err(error) if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) => {
                        if std::mem::take(&mut self.state.id).is_empty() {
                            return Err(error);
                        }
                    }
                    Err(error) if requires_rejoin(&error) && !client.is_stopping() => {}
                    other => return other,
                }
            }
        })?;
        self.start_heartbeats(client.fork());
        Ok(partitions)
    }

    fn call<R: Request>(&self, client: &mut Client, request: &R) -> Result<R::Response> {
        let coordinator = client.coordinator(CoordinatorType::Group, &self.state.group)?;
        client.call_node_within(coordinator, request, JOIN_TIMEOUT)
    }

    fn try_join(&mut self, client: &mut Client) -> Result<Vec<Partition>> {
        let (session_ms, rebalance_ms) = (millis(SESSION_TIMEOUT), millis(REBALANCE_TIMEOUT));
        let request = self
            .state
            .join(&self.topics, ASSIGNOR, session_ms, rebalance_ms);
        let joined = self.call(client, &request)?;
        self.state.on_join(&joined);
        let what = || format!("join group {:?}", self.state.group);
        Error::check(joined.error_code, None, what)?;
        // Only the group leader is sent the members.
        let assignments = admin::assign_ranges(&joined.members, |topic| {
            match client.fetch_topic(topic, false) {
                Ok(found) => Ok(found.partitions.len()),
                Err(error) if error.is_transient() => Err(error),
                // Another member may subscribe to a topic that does not exist.
                Err(_) => Ok(0),
            }
        })?;
        let request = self.state.sync(joined.protocol_name, assignments);
        let synced = self.call(client, &request)?;
        Error::check(synced.error_code, None, what)?;
        let topics = embedded::assigned(&synced.assignment);
        let own = topics.iter().filter(|it| self.topics.contains(&it.topic));
        Ok(Vec::from_iter(
            own.flat_map(|it| partitions_of(&it.topic, &it.partitions)),
        ))
    }

    fn start_heartbeats(&mut self, mut client: Client) {
        let request = self.state.heartbeat();
        let heartbeat = move |client: &mut Client| {
            let reply =
                client.call_coordinator(CoordinatorType::Group, &request.group_id, &request)?;
            Error::check(reply.error_code, None, || "stay in the group".into())
        };
        let (alive, ended) = mpsc::sync_channel(0);
        let thread = thread::spawn(move || {
            while ended.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
                && client.retrying(&heartbeat).is_ok()
            {}
        });
        self.heartbeats = Some((alive, thread));
    }

    /// Returns false, with nothing committed, if the group has rebalanced without this member.
    pub(crate) fn commit(&mut self, client: &mut Client, offsets: &Offsets) -> Result<bool> {
        match client.commit_as(&self.state, offsets) {
            Err(error) if requires_rejoin(&error) => {
                self.heartbeats = None;
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }

    /// If this fails, the group drops the member when its session ends.
    pub(crate) fn leave(self, client: &mut Client) {
        if let Some(request) = self.state.leave() {
            let _ = client.call_coordinator(CoordinatorType::Group, &self.state.group, &request);
        }
    }
}
