//! Fetches some partitions of a topic, with one request under way to each of their leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::client::connection::PendingReply;
use crate::client::routing::{Patience, millis, version_max};
use crate::client::{Client, Connection, Error, Isolation, Offsets, Partition, Position, Result};
use crate::log::BATCH_BYTES_MAX;
use crate::wire::batch::Record;
use crate::wire::batch::read_visible;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Records};

const BROKER_WAIT: Duration = Duration::from_millis(500);
/// How long a call of `poll` waits for a reply.
const POLL_WAIT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
const REPLY_BYTES: i32 = 16 << 20;
const PARTITION_BYTES: i32 = 4 << 20;

pub(crate) trait Sink {
    /// If it breaks, the record has not been taken.
    fn record(&mut self, partition: i32, record: &Record<'_>) -> ControlFlow<()>;
    /// The log does not have offset `from`, so reading goes on at `to`.
    fn jumped(&mut self, partition: &Partition, from: i64, to: i64);
}

struct Cursor {
    wanted: Range<i64>,
    leader: Option<i32>,
    /// Why its last fetch failed.
    trouble: Option<Error>,
}

struct Pending {
    connection: Connection,
    ticket: PendingReply,
    since: Instant,
}

pub(crate) struct Fetcher {
    topic: String,
    isolation: Isolation,
    cursors: BTreeMap<i32, Cursor>,
    idle: BTreeMap<i32, Connection>,
    pending: BTreeMap<i32, Pending>,
    patience: Option<Patience>,
    /// The partitions take turns at being first, which is served whatever the limit.
    turn: usize,
}

impl Fetcher {
    pub(crate) fn new(topic: &str, isolation: Isolation) -> Self {
        Self {
            topic: topic.to_owned(),
            isolation,
            cursors: BTreeMap::new(),
            idle: BTreeMap::new(),
            pending: BTreeMap::new(),
            patience: None,
            turn: 0,
        }
    }

    pub(crate) fn add(&mut self, partition: i32, wanted: Range<i64>) {
        let cursor = Cursor {
            wanted,
            leader: None,
            trouble: None,
        };
        self.cursors.insert(partition, cursor);
    }

    /// The offset to read next in each partition.
    pub(crate) fn positions(&self) -> Offsets {
        let partition = |index: &i32| Partition::new(&self.topic, *index);
        Offsets::from_iter((self.cursors.iter()).map(|(at, it)| (partition(at), it.wanted.start)))
    }

    /// How many offsets are still wanted.
    pub(crate) fn remaining(&self) -> u64 {
        let left = |it: &Cursor| it.wanted.end.saturating_sub(it.wanted.start).max(0) as u64;
        self.cursors.values().map(left).fold(0, u64::saturating_add)
    }

    /// Delivers what arrives within a moment.
    pub(crate) fn poll(&mut self, client: &mut Client, sink: &mut impl Sink) -> Result<()> {
        match self.cursors.values().find_map(|it| it.trouble.clone()) {
            None => self.patience = None,
            Some(error) => {
                client.back_off(self.patience.get_or_insert(client.patience()), error)?;
            }
        }
        self.route(client);
        let leaders = self.cursors.values().filter_map(|it| it.leader);
        for node in BTreeSet::from_iter(leaders) {
            if !self.pending.contains_key(&node) {
                (self.send(client, node)).unwrap_or_else(|error| self.lose(node, &error));
            }
        }
        for (node, is_ready) in self.wait() {
            let is_late = self.pending[&node].since.elapsed() > BROKER_WAIT + client.attempt();
            if is_ready || is_late {
                match self.receive(client, node, is_ready) {
                    Ok(answers) => {
                        (answers.into_iter()).try_for_each(|it| self.take(client, it, sink))?;
                    }
                    Err(error) => self.lose(node, &error),
                }
            }
        }
        Ok(())
    }

    fn route(&mut self, client: &mut Client) {
        let mut topic = None;
        for (&index, cursor) in &mut self.cursors {
            if cursor.leader.is_none() && !cursor.wanted.is_empty() {
                let topic = topic.get_or_insert_with(|| client.look_up(&self.topic, false));
                match (topic.as_ref().map_err(Error::clone)).and_then(|it| it.leader(index)) {
                    Ok(node) => cursor.leader = Some(node),
                    Err(error) => cursor.trouble = Some(error),
                }
            }
        }
    }

    fn lose(&mut self, node: i32, error: &Error) {
        for cursor in self.cursors.values_mut() {
            if cursor.leader.take_if(|it| *it == node).is_some() && !cursor.wanted.is_empty() {
                cursor.trouble = Some(error.clone());
            }
        }
    }

    fn send(&mut self, client: &mut Client, node: i32) -> Result<()> {
        let led = self.cursors.iter();
        let led = led.filter(|(_, it)| it.leader == Some(node) && !it.wanted.is_empty());
        let mut partitions = Vec::from_iter(led.map(|(&partition, cursor)| FetchPartition {
            partition,
            fetch_offset: cursor.wanted.start,
            partition_max_bytes: PARTITION_BYTES,
            ..Default::default()
        }));
        let Some(first) = self.turn.checked_rem(partitions.len()) else {
            return Ok(());
        };
        partitions.rotate_left(first);
        self.turn += 1;
        let request = FetchRequest {
            max_wait_ms: millis(BROKER_WAIT),
            min_bytes: 1,
            max_bytes: REPLY_BYTES,
            isolation_level: self.isolation as i8,
            topics: vec![FetchTopic {
                topic: self.topic.clone(),
                partitions,
                ..Default::default()
            }],
            ..Default::default()
        };
        let mut connection = (self.idle.remove(&node)).map_or_else(|| client.dial(node), Ok)?;
        let version = (connection.versions).newest::<FetchRequest>(version_max::<FetchRequest>())?;
        let pending = Pending {
            ticket: connection.send(&request, version, &[], client.attempt())?,
            connection,
            since: Instant::now(),
        };
        self.pending.insert(node, pending);
        Ok(())
    }

    /// The nodes that owe a reply, and whether it has begun to arrive.
    fn wait(&self) -> Vec<(i32, bool)> {
        let sockets = (self.pending.values()).map(|it| PollFd::new(&it.connection, PollFlags::IN));
        let mut sockets = Vec::from_iter(sockets);
        // If this fails none is ready, and in the end they are late.
        let _ = poll(&mut sockets, Some(&POLL_WAIT));
        let ready = sockets.iter().map(|it| !it.revents().is_empty());
        self.pending.keys().copied().zip(ready).collect()
    }

    fn receive(
        &mut self,
        client: &Client,
        node: i32,
        is_ready: bool,
    ) -> Result<Vec<PartitionData>> {
        let mut pending = self.pending.remove(&node).expect("the node owes a reply");
        if !is_ready {
            return Err(pending.connection.lost(&ErrorKind::TimedOut.into()));
        }
        let reply =
            (pending.connection).receive::<FetchRequest>(pending.ticket, client.attempt())?;
        self.idle.insert(node, pending.connection);
        Error::check(reply.error_code, None, || format!("fetch from node {node}"))?;
        Ok((reply.responses.into_iter().flat_map(|it| it.partitions)).collect())
    }

    fn take(
        &mut self,
        client: &mut Client,
        data: PartitionData,
        sink: &mut impl Sink,
    ) -> Result<()> {
        let partition = Partition::new(&self.topic, data.partition_index);
        let (Some(cursor), Records::Inline(bytes)) =
            (self.cursors.get_mut(&partition.index), data.records)
        else {
            return Err(Error::BadReply(format!("{partition} was not asked for")));
        };
        cursor.trouble = None;
        match data.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => {
                let (from, these) = (cursor.wanted.start, std::slice::from_ref(&partition));
                let to = client.locate(these, Position::Offset(from), self.isolation)?[&partition];
                sink.jumped(&partition, from, to);
                // A log that has shrunk may never again reach the end that was wanted.
                let is_over = to < from && cursor.wanted.end < i64::MAX;
                cursor.wanted = to..if is_over { to } else { cursor.wanted.end };
                return Ok(());
            }
            code => {
                let error = Error::refused(code, None, format!("read {partition}"));
                (cursor.leader, cursor.trouble) = (None, Some(error));
                return Ok(());
            }
        }
        let aborted = data.aborted_transactions;
        let aborted = aborted.filter(|_| self.isolation == Isolation::Committed);
        let deliver = |record: &Record<'_>| sink.record(partition.index, record);
        read_visible(
            &bytes,
            aborted.unwrap_or_default(),
            &mut cursor.wanted,
            BATCH_BYTES_MAX,
            deliver,
        )
        .map_err(|cause| {
            let offset = cursor.wanted.start;
            Error::BadReply(format!("at offset {offset} of {partition}, {cause}"))
        })
    }
}
