//! Sends sealed batches to their leaders, several requests at a time.
//!
//! After any failure the sender drains the requests in flight, looks the leaders up again, and
//! resends every unacknowledged batch. Sequence numbers let the broker drop the duplicates.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::queue::{IN_FLIGHT_MAX, Outcome, PartitionQueue};
use crate::client::connection::PendingReply;
use crate::client::routing::{RESPONSE_GRACE, millis, version_max};
use crate::client::{Client, Connection, Error, Result};
use crate::wire::Records;
use crate::wire::messages::*;

const ACKS_ALL: i16 = -1;
/// A request is larger only if its single batch is.
const REQUEST_BYTES_MAX: usize = 1 << 20;

struct NodeConnection {
    connection: Connection,
    /// Each request with its partitions, in rising order.
    in_flight: VecDeque<(PendingReply, Vec<usize>)>,
}

pub(super) struct Sender {
    pub(super) client: Client,
    topic: String,
    pub(super) queues: Vec<PartitionQueue>,
    connections: BTreeMap<i32, NodeConnection>,
    pub(super) stored: u64,
}

impl Sender {
    pub(super) fn new(client: Client, topic: String, partitions: usize) -> Self {
        Self {
            client,
            topic,
            queues: Vec::from_iter((0..partitions).map(|_| PartitionQueue::default())),
            connections: BTreeMap::new(),
            stored: 0,
        }
    }

    /// Returns once every sealed batch is sent or, with `until_stored`, acknowledged.
    pub(super) fn drive(&mut self, mut until_stored: bool) -> Result<()> {
        let mut backoff = self.client.backoff();
        while let Err(error) = self.advance(until_stored) {
            let worst = self.drain_in_flight(error);
            self.client.back_off(&mut backoff, worst)?;
            until_stored = true;
        }
        Ok(())
    }

    fn advance(&mut self, until_stored: bool) -> Result<()> {
        self.find_leaders()?;
        loop {
            while self.send_round()? {}
            let is_waiting = until_stored || self.queues.iter().any(PartitionQueue::has_unsent);
            match self.busiest().filter(|_| is_waiting) {
                Some(node) => self.receive(node)?,
                None => return Ok(()),
            }
        }
    }

    /// Receives the outstanding responses, and returns the worst error: a permanent one, if any.
    fn drain_in_flight(&mut self, mut worst: Error) -> Error {
        while let Some(node) = self.busiest() {
            if let Err(error) = self.receive(node) {
                worst = std::cmp::min_by_key(worst, error, Error::is_transient);
            }
        }
        self.queues.iter_mut().for_each(PartitionQueue::rewind);
        worst
    }

    fn busiest(&self) -> Option<i32> {
        let busy = (self.connections.iter())
            .filter(|(_, node_connection)| !node_connection.in_flight.is_empty());
        (busy.max_by_key(|(_, node_connection)| node_connection.in_flight.len()))
            .map(|(node, _)| *node)
    }

    fn find_leaders(&mut self) -> Result<()> {
        let needs_leader = |queue: &PartitionQueue| queue.leader.is_none() && queue.has_unsent();
        if self.queues.iter().any(needs_leader) {
            let topic = self.client.fetch_topic(&self.topic, false)?;
            // A queue keeps its leader, since it may have batches in flight there.
            for (index, queue) in (0..).zip(&mut self.queues) {
                match topic.leader(index) {
                    Err(error) if needs_leader(queue) => return Err(error),
                    found => queue.leader = queue.leader.or(found.ok()),
                }
            }
        }
        Ok(())
    }

    /// Sends one request to each leader that has batches ready and room. False if there is none.
    fn send_round(&mut self) -> Result<bool> {
        let mut requests = BTreeMap::<i32, (usize, Vec<usize>)>::new();
        for (index, queue) in self.queues.iter().enumerate() {
            if let (Some(node), Some(batch)) = (queue.leader, queue.ready())
                && (self.connections.get(&node)).is_none_or(|it| it.in_flight.len() < IN_FLIGHT_MAX)
            {
                let (bytes, partitions) = requests.entry(node).or_default();
                if partitions.is_empty() || *bytes + batch.len() <= REQUEST_BYTES_MAX {
                    *bytes += batch.len();
                    partitions.push(index);
                }
            }
        }
        let has_any = !requests.is_empty();
        for (node, (_, partitions)) in requests {
            (self.send(node, partitions)).inspect_err(|_| drop(self.connections.remove(&node)))?;
        }
        Ok(has_any)
    }

    fn send(&mut self, node: i32, partitions: Vec<usize>) -> Result<()> {
        let node_connection = match self.connections.entry(node) {
            Entry::Occupied(node_connection) => node_connection.into_mut(),
            Entry::Vacant(entry) => entry.insert(NodeConnection {
                connection: self.client.dial(node)?,
                in_flight: VecDeque::new(),
            }),
        };
        let ready = partitions.iter().filter_map(|&it| self.queues[it].ready());
        let batches = Vec::from_iter(ready.cloned());
        let outlines = (partitions.iter().zip(&batches)).map(|(&index, batch)| PartitionOutline {
            index: index as i32,
            records: Records::Detached(batch.len()),
        });
        let wait = self.client.request_timeout();
        let request = ProduceOutline {
            transactional_id: None,
            acks: ACKS_ALL,
            timeout_ms: millis(wait),
            topic_data: vec![TopicOutline {
                name: self.topic.clone(),
                partition_data: outlines.collect(),
                ..Default::default()
            }],
        };
        let versions = &node_connection.connection.versions;
        let version = versions.newest::<ProduceOutline>(version_max::<ProduceOutline>())?;
        let pending_reply = node_connection
            .connection
            .send(&request, version, &batches, wait)?;
        partitions
            .iter()
            .for_each(|&it| self.queues[it].note_sent());
        node_connection
            .in_flight
            .push_back((pending_reply, partitions));
        Ok(())
    }

    /// Receives the oldest response from a node that has requests in flight.
    fn receive(&mut self, node: i32) -> Result<()> {
        let mut node_connection = self
            .connections
            .remove(&node)
            .expect("the node has a connection");
        let (pending_reply, partitions) = node_connection
            .in_flight
            .pop_front()
            .expect("a request is in flight");
        let wait = self.client.request_timeout() + RESPONSE_GRACE;
        let reply = node_connection
            .connection
            .receive::<ProduceOutline>(pending_reply, wait)?;
        let mut results = crate::client::only(reply.responses)?.partition_responses;
        results.sort_by_key(|it| it.index);
        if !results.iter().map(|it| it.index as usize).eq(partitions) {
            return Err(Error::BadReply("it is about other partitions".into()));
        }
        self.connections.insert(node, node_connection);

        let mut failures = Vec::new();
        for result in results {
            match self.queues[result.index as usize].on_response(result.error_code) {
                Outcome::Stored(records) => self.stored += records as u64,
                Outcome::Failed(lines) => failures.push(produce_error(&self.topic, lines, result)),
                Outcome::Ignored => {}
            }
        }
        (failures.into_iter().min_by_key(Error::is_transient)).map_or(Ok(()), Err)
    }
}

fn produce_error(topic: &str, lines: &[u64], result: PartitionProduceResponse) -> Error {
    let record_error = result.record_errors.into_iter().next().unwrap_or_default();
    let line = lines
        .get(record_error.batch_index as usize)
        .unwrap_or(&lines[0]);
    let message = record_error
        .batch_index_error_message
        .or(result.error_message);
    let what = format!("store line {line} in {topic}-{}", result.index);
    Error::refused(result.error_code, message, what)
}
