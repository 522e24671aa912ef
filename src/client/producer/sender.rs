//! Gets sealed batches to their leaders, several requests at a time.
//!
//! After any failure it takes the replies still to come, finds the leaders anew, and sends every
//! unacknowledged batch again. Sequence numbers let the broker drop the repeats.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::lane::{IN_FLIGHT_MAX, Lane, Outcome};
use crate::client::connection::PendingReply;
use crate::client::routing::{REPLY_GRACE, millis, version_max};
use crate::client::{Client, Connection, Error, Result};
use crate::wire::Records;
use crate::wire::messages::*;

const ACKS_ALL: i16 = -1;
/// Unless one batch is larger.
const REQUEST_BYTES_MAX: usize = 1 << 20;

struct Link {
    connection: Connection,
    /// Each request with its partitions, in rising order.
    in_flight: VecDeque<(PendingReply, Vec<usize>)>,
}

pub(super) struct Sender {
    pub(super) client: Client,
    topic: String,
    pub(super) lanes: Vec<Lane>,
    links: BTreeMap<i32, Link>,
    pub(super) stored: u64,
}

impl Sender {
    pub(super) fn new(client: Client, topic: String, partitions: usize) -> Self {
        Self {
            client,
            topic,
            lanes: Vec::from_iter((0..partitions).map(|_| Lane::default())),
            links: BTreeMap::new(),
            stored: 0,
        }
    }

    /// Returns once every sealed batch is sent or, with `until_stored`, acknowledged.
    pub(super) fn drive(&mut self, mut until_stored: bool) -> Result<()> {
        let mut patience = self.client.patience();
        while let Err(error) = self.advance(until_stored) {
            let worst = self.settle(error);
            self.client.back_off(&mut patience, worst)?;
            until_stored = true;
        }
        Ok(())
    }

    fn advance(&mut self, until_stored: bool) -> Result<()> {
        self.route()?;
        loop {
            while self.send_round()? {}
            let is_waiting = until_stored || self.lanes.iter().any(Lane::has_unsent);
            match self.busiest().filter(|_| is_waiting) {
                Some(node) => self.receive(node)?,
                None => return Ok(()),
            }
        }
    }

    /// Takes the outstanding replies, and returns the failure that says most.
    fn settle(&mut self, mut worst: Error) -> Error {
        while let Some(node) = self.busiest() {
            if let Err(error) = self.receive(node) {
                worst = std::cmp::min_by_key(worst, error, Error::is_transient);
            }
        }
        self.lanes.iter_mut().for_each(Lane::rewind);
        worst
    }

    fn busiest(&self) -> Option<i32> {
        let busy = (self.links.iter()).filter(|(_, link)| !link.in_flight.is_empty());
        (busy.max_by_key(|(_, link)| link.in_flight.len())).map(|(node, _)| *node)
    }

    fn route(&mut self) -> Result<()> {
        let is_lost = |lane: &Lane| lane.leader.is_none() && lane.has_unsent();
        if self.lanes.iter().any(is_lost) {
            let topic = self.client.look_up(&self.topic, false)?;
            // A lane that has a leader may have batches on their way there.
            for (index, lane) in (0..).zip(&mut self.lanes) {
                match topic.leader(index) {
                    Err(error) if is_lost(lane) => return Err(error),
                    found => lane.leader = lane.leader.or(found.ok()),
                }
            }
        }
        Ok(())
    }

    /// Sends one request to each leader that has batches ready and room. False if there is none.
    fn send_round(&mut self) -> Result<bool> {
        let mut requests = BTreeMap::<i32, (usize, Vec<usize>)>::new();
        for (index, lane) in self.lanes.iter().enumerate() {
            if let (Some(node), Some(batch)) = (lane.leader, lane.ready())
                && (self.links.get(&node)).is_none_or(|it| it.in_flight.len() < IN_FLIGHT_MAX)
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
            (self.send(node, partitions)).inspect_err(|_| drop(self.links.remove(&node)))?;
        }
        Ok(has_any)
    }

    fn send(&mut self, node: i32, partitions: Vec<usize>) -> Result<()> {
        let link = match self.links.entry(node) {
            Entry::Occupied(link) => link.into_mut(),
            Entry::Vacant(place) => place.insert(Link {
                connection: self.client.dial(node)?,
                in_flight: VecDeque::new(),
            }),
        };
        let ready = partitions.iter().filter_map(|&it| self.lanes[it].ready());
        let batches = Vec::from_iter(ready.cloned());
        let outlines = (partitions.iter().zip(&batches)).map(|(&index, batch)| PartitionOutline {
            index: index as i32,
            records: Records::Detached(batch.len()),
        });
        let wait = self.client.attempt();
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
        let versions = &link.connection.versions;
        let version = versions.newest::<ProduceOutline>(version_max::<ProduceOutline>())?;
        let ticket = link.connection.send(&request, version, &batches, wait)?;
        partitions.iter().for_each(|&it| self.lanes[it].note_sent());
        link.in_flight.push_back((ticket, partitions));
        Ok(())
    }

    /// Takes the oldest reply of a node that owes one.
    fn receive(&mut self, node: i32) -> Result<()> {
        let mut link = self.links.remove(&node).expect("the node has a link");
        let (ticket, partitions) = link.in_flight.pop_front().expect("it owes a reply");
        let wait = self.client.attempt() + REPLY_GRACE;
        let reply = link.connection.receive::<ProduceOutline>(ticket, wait)?;
        let mut answers = crate::client::only(reply.responses)?.partition_responses;
        answers.sort_by_key(|it| it.index);
        if !answers.iter().map(|it| it.index as usize).eq(partitions) {
            return Err(Error::BadReply("it is about other partitions".into()));
        }
        self.links.insert(node, link);

        let mut failures = Vec::new();
        for answer in answers {
            match self.lanes[answer.index as usize].answer(answer.error_code) {
                Outcome::Stored(records) => self.stored += records as u64,
                Outcome::Failed(lines) => failures.push(refusal(&self.topic, lines, answer)),
                Outcome::Void => {}
            }
        }
        (failures.into_iter().min_by_key(Error::is_transient)).map_or(Ok(()), Err)
    }
}

fn refusal(topic: &str, lines: &[u64], answer: PartitionProduceResponse) -> Error {
    let culprit = answer.record_errors.into_iter().next().unwrap_or_default();
    let line = lines.get(culprit.batch_index as usize).unwrap_or(&lines[0]);
    let message = culprit.batch_index_error_message.or(answer.error_message);
    let what = format!("store line {line} in {topic}-{}", answer.index);
    Error::refused(answer.error_code, message, what)
}
