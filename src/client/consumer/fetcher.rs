//! Fetches some partitions, with one request in flight to each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::client::connection::PendingReply;
use crate::client::routing::{Backoff, millis, version_max};
use crate::client::{Client, Connection, Error, Isolation, Offsets, Partition, Position, Result};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::wire::batch::Record;
use crate::wire::batch::read_visible;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Records};

const FETCH_MAX_WAIT: Duration = Duration::from_millis(500);
/// How long a call of `poll` waits for a reply.
const POLL_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
const REPLY_BYTES: i32 = 16 << 20;
const PARTITION_BYTES: i32 = 4 << 20;

pub(crate) trait Sink {
    /// Returns `Break` if it did not accept the record.
    fn record(&mut self, partition: &Partition, record: &Record<'_>) -> ControlFlow<()>;
    /// The log does not have offset `from`, so reading goes on at `to`.
    fn offset_reset(&mut self, partition: &Partition, from: i64, to: i64);
}

struct FetchState {
    wanted: Range<i64>,
    leader: Option<i32>,
    /// Why the partition's last fetch failed.
    last_error: Option<Error>,
}

struct InFlight {
    connection: Connection,
    pending_reply: PendingReply,
    since: Instant,
}

pub(crate) struct Fetcher {
    isolation: Isolation,
    states: BTreeMap<Partition, FetchState>,
    idle: BTreeMap<i32, Connection>,
    pending: BTreeMap<i32, InFlight>,
    backoff: Option<Backoff>,
    /// Rotates the partitions in a request, since only the first is served whatever the byte limit.
    rotation: usize,
}

impl Fetcher {
    pub(crate) fn new(isolation: Isolation) -> Self {
        Self {
            isolation,
            states: BTreeMap::new(),
            idle: BTreeMap::new(),
            pending: BTreeMap::new(),
            backoff: None,
            rotation: 0,
        }
    }

    pub(crate) fn add(&mut self, partition: Partition, wanted: Range<i64>) {
        let state = FetchState {
            wanted,
            leader: None,
            last_error: None,
        };
        self.states.insert(partition, state);
    }

    pub(crate) fn remove_topic(&mut self, name: &str) {
        self.states.retain(|it, _| it.topic != name);
    }

    /// The offset to read next in each partition.
    pub(crate) fn positions(&self) -> Offsets {
        Offsets::from_iter((self.states.iter()).map(|(at, it)| (at.clone(), it.wanted.start)))
    }

    /// How many offsets are still wanted.
    pub(crate) fn remaining(&self) -> u64 {
        let left = |it: &FetchState| it.wanted.end.saturating_sub(it.wanted.start).max(0) as u64;
        self.states.values().map(left).fold(0, u64::saturating_add)
    }

    /// Delivers the records that arrive within `POLL_TIMEOUT`.
    pub(crate) fn poll(&mut self, client: &mut Client, sink: &mut impl Sink) -> Result<()> {
        match self.states.values().find_map(|it| it.last_error.clone()) {
            None => self.backoff = None,
            Some(error) => {
                client.back_off(self.backoff.get_or_insert(client.backoff()), error)?;
            }
        }
        self.find_leaders(client);
        let leaders = self.states.values().filter_map(|it| it.leader);
        for node in BTreeSet::from_iter(leaders) {
            if !self.pending.contains_key(&node) {
                (self.send(client, node)).unwrap_or_else(|error| self.forget_leader(node, &error));
            }
        }
        for (node, is_ready) in self.wait() {
            let is_late =
                self.pending[&node].since.elapsed() > FETCH_MAX_WAIT + client.request_timeout();
            if is_ready || is_late {
                match self.receive(client, node, is_ready) {
                    Ok(answers) => {
                        (answers.into_iter()).try_for_each(|it| self.take(client, it, sink))?;
                    }
                    Err(error) => self.forget_leader(node, &error),
                }
            }
        }
        Ok(())
    }

    fn find_leaders(&mut self, client: &mut Client) {
        let mut topics = BTreeMap::new();
        for (partition, state) in &mut self.states {
            if state.leader.is_none() && !state.wanted.is_empty() {
                let topic = topics
                    .entry(&partition.topic)
                    .or_insert_with(|| client.fetch_topic(&partition.topic, false));
                match (topic.as_ref().map_err(Error::clone))
                    .and_then(|it| it.leader(partition.index))
                {
                    Ok(node) => state.leader = Some(node),
                    Err(error) => state.last_error = Some(error),
                }
            }
        }
    }

    fn forget_leader(&mut self, node: i32, error: &Error) {
        for state in self.states.values_mut() {
            if state.leader.take_if(|it| *it == node).is_some() && !state.wanted.is_empty() {
                state.last_error = Some(error.clone());
            }
        }
    }

    fn send(&mut self, client: &mut Client, node: i32) -> Result<()> {
        let led = self.states.iter();
        let led = led.filter(|(_, it)| it.leader == Some(node) && !it.wanted.is_empty());
        let mut partitions = Vec::from_iter(led.map(|(partition, state)| {
            (
                &partition.topic,
                FetchPartition {
                    partition: partition.index,
                    fetch_offset: state.wanted.start,
                    partition_max_bytes: PARTITION_BYTES,
                    ..Default::default()
                },
            )
        }));
        let Some(first) = self.rotation.checked_rem(partitions.len()) else {
            return Ok(());
        };
        partitions.rotate_left(first);
        self.rotation += 1;
        let request =
            FetchRequest {
                max_wait_ms: millis(FETCH_MAX_WAIT),
                min_bytes: 1,
                max_bytes: REPLY_BYTES,
                isolation_level: self.isolation as i8,
                topics: Vec::from_iter(partitions.chunk_by(|a, b| a.0 == b.0).map(|same| {
                    FetchTopic {
                        topic: same[0].0.clone(),
                        partitions: same.iter().map(|it| it.1.clone()).collect(),
                        ..Default::default()
                    }
                })),
                ..Default::default()
            };
        let mut connection = (self.idle.remove(&node)).map_or_else(|| client.dial(node), Ok)?;
        let version = (connection.versions).newest::<FetchRequest>(version_max::<FetchRequest>())?;
        let pending = InFlight {
            pending_reply: connection.send(&request, version, &[], client.request_timeout())?,
            connection,
            since: Instant::now(),
        };
        self.pending.insert(node, pending);
        Ok(())
    }

    /// Each node with a request in flight, and whether its response has begun to arrive.
    fn wait(&self) -> Vec<(i32, bool)> {
        let sockets = (self.pending.values()).map(|it| PollFd::new(&it.connection, PollFlags::IN));
        let mut sockets = Vec::from_iter(sockets);
        // If `poll` fails, no socket is ready, and the requests time out in the end.
        let _ = poll(&mut sockets, Some(&POLL_TIMEOUT));
        let ready = sockets.iter().map(|it| !it.revents().is_empty());
        self.pending.keys().copied().zip(ready).collect()
    }

    fn receive(
        &mut self,
        client: &Client,
        node: i32,
        is_ready: bool,
    ) -> Result<Vec<(Partition, PartitionData)>> {
        let mut pending = self.pending.remove(&node).expect("a fetch is in flight");
        if !is_ready {
            return Err(pending.connection.lost(&ErrorKind::TimedOut.into()));
        }
        let reply = (pending.connection)
            .receive::<FetchRequest>(pending.pending_reply, client.request_timeout())?;
        self.idle.insert(node, pending.connection);
        Error::check(reply.error_code, None, || format!("fetch from node {node}"))?;
        let answers = reply.responses.into_iter().flat_map(|topic| {
            topic
                .partitions
                .into_iter()
                .map(move |it| (Partition::new(&topic.topic, it.partition_index), it))
        });
        Ok(answers.collect())
    }

    fn take(
        &mut self,
        client: &mut Client,
        (partition, data): (Partition, PartitionData),
        sink: &mut impl Sink,
    ) -> Result<()> {
        let (Some(state), Records::Inline(bytes)) = (self.states.get_mut(&partition), data.records)
        else {
            // Its topic was removed while the request was under way.
            return Ok(());
        };
        state.last_error = None;
        match data.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => {
                let (from, partitions) = (state.wanted.start, std::slice::from_ref(&partition));
                let to =
                    client.resolve_offsets(partitions, Position::Offset(from), self.isolation)?
                        [&partition];
                sink.offset_reset(&partition, from, to);
                // A log that has shrunk may never again reach the end that was wanted.
                let is_past_end = to < from && state.wanted.end < i64::MAX;
                state.wanted = to..if is_past_end { to } else { state.wanted.end };
                return Ok(());
            }
            code => {
                let error = Error::refused(code, None, format!("read {partition}"));
                (state.leader, state.last_error) = (None, Some(error));
                return Ok(());
            }
        }
        let aborted = data.aborted_transactions;
        let aborted = aborted.filter(|_| self.isolation == Isolation::Committed);
        let deliver = |record: &Record<'_>| sink.record(&partition, record);
        read_visible(
            &bytes,
            aborted.unwrap_or_default(),
            &mut state.wanted,
            STORED_DECOMPRESSED_BYTES_MAX,
            deliver,
        )
        .map_err(|cause| {
            let offset = state.wanted.start;
            Error::BadReply(format!("at offset {offset} of {partition}, {cause}"))
        })
    }
}
