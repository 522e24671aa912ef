//! A member of a share group (KIP-932). It has no thread: it sends its heartbeats as it polls.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::client::routing::CoordinatorType;
use crate::client::{Client, Dialer, Error, Offsets, Options, Partition, Result};
use crate::config::HostPort;
use crate::wire::batch::{Record, read_visible};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Records, Uuid};

const WAIT_MS: i32 = 100;
const FETCH_BYTES_MAX: i32 = 16 << 20;
const DECOMPRESSED_BYTES_MAX: usize = 256 << 20;
/// Kafka's first answer has no assignment.
const UNASSIGNED_INTERVAL: Duration = Duration::from_millis(250);
const ACCEPT: i8 = 1;
const CLOSE_EPOCH: i32 = -1;

type PartitionId = (Uuid, i32);

/// The records that one fetch has acquired in one partition.
pub struct Delivery {
    pub topic: String,
    pub partition: i32,
    pub acquired: Vec<AcquiredRecords>,
    topic_id: Uuid,
    node: i32,
    batches: Bytes,
}

impl Delivery {
    /// The batches also have records that others hold, which are skipped.
    pub fn for_each(&self, mut visit: impl FnMut(&Record<'_>)) -> Result<()> {
        let (mut ranges, end) = (
            &self.acquired[..],
            self.acquired
                .last()
                .map_or(0, |it| it.last_offset.saturating_add(1)),
        );
        let deliver = |record: &Record<'_>| {
            ranges = &ranges[ranges.partition_point(|it| it.last_offset < record.offset.0)..];
            if ranges
                .first()
                .is_some_and(|it| it.first_offset <= record.offset.0)
            {
                visit(record);
            }
            ControlFlow::Continue(())
        };
        read_visible(
            &self.batches,
            Vec::new(),
            &mut (0..end),
            DECOMPRESSED_BYTES_MAX,
            deliver,
        )
        .map_err(|cause| Error::BadReply(format!("{}-{}: {cause}", self.topic, self.partition)))
    }
}

#[derive(Default)]
pub struct Polled {
    pub deliveries: Vec<Delivery>,
    /// By partition index, the offsets whose acceptance the broker has now stored.
    pub confirmed: Vec<(i32, Range<i64>)>,
    /// How many accepted records may come again.
    pub unconfirmed_count: u64,
}

#[derive(Default)]
struct Session {
    epoch: i32,
    /// Those that the leader has been told of, and those that it is to serve.
    sent: BTreeSet<PartitionId>,
    wanted: BTreeSet<PartitionId>,
    accepted: BTreeMap<PartitionId, Vec<AcknowledgementBatch>>,
}

pub struct ShareConsumer {
    pub(crate) client: Client,
    heartbeat: ShareGroupHeartbeatRequest,
    topics: Vec<String>,
    next_heartbeat: Instant,
    assignment: Vec<ConsumerGroupHeartbeatTopicPartitions>,
    names: BTreeMap<Uuid, String>,
    has_routes: bool,
    sessions: BTreeMap<i32, Session>,
    last_node: i32,
}

impl Polled {
    fn note(&mut self, index: i32, batches: Vec<AcknowledgementBatch>, is_confirmed: bool) {
        for offsets in batches.iter().map(|it| it.first_offset..it.last_offset + 1) {
            match is_confirmed {
                true => self.confirmed.push((index, offsets)),
                false => self.unconfirmed_count += (offsets.end - offsets.start) as u64,
            }
        }
    }
}

fn topics_of(
    ids: impl Iterator<Item = PartitionId>,
    accepted: &BTreeMap<PartitionId, Vec<AcknowledgementBatch>>,
) -> Vec<ShareTopic> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for id in BTreeSet::from_iter(ids.chain(accepted.keys().copied())) {
        topics.entry(id.0).or_default().push(ShareTopicPartition {
            partition_index: id.1,
            acknowledgement_batches: accepted.get(&id).cloned().unwrap_or_default(),
        });
    }
    topics
        .into_iter()
        .map(|(topic_id, partitions)| ShareTopic {
            topic_id,
            partitions,
        })
        .collect()
}

impl ShareConsumer {
    /// Nothing is sent yet. A failure is retried for `timeout`.
    pub fn connect(
        bootstrap: Vec<HostPort>,
        (dialer, timeout): (Dialer, Duration),
        group: &str,
        topics: Vec<String>,
    ) -> Self {
        Self::new(
            Client::new(Options {
                bootstrap,
                dialer,
                timeout,
                stop: Default::default(),
            }),
            group,
            topics,
        )
    }

    pub(crate) fn new(client: Client, group: &str, topics: Vec<String>) -> Self {
        // Kafka takes a member's id for a UUID.
        let random = [0, 1].map(|half| RandomState::new().hash_one(half).to_be_bytes());
        let member_id = Uuid(std::array::from_fn(|at| random[at / 8][at % 8])).to_string();
        Self {
            heartbeat: ShareGroupHeartbeatRequest {
                group_id: group.to_owned(),
                member_id,
                ..Default::default()
            },
            client,
            topics,
            next_heartbeat: Instant::now(),
            assignment: Vec::new(),
            names: BTreeMap::new(),
            has_routes: false,
            sessions: BTreeMap::new(),
            last_node: 0,
        }
    }

    /// Replaces the group's settings, and has it start in its first topic at `offsets`.
    pub fn create_group(&mut self, settings: &[(String, String)], offsets: &[i64]) -> Result<()> {
        let offsets = Offsets::from_iter(
            (0..)
                .map(|index| Partition::new(&self.topics[0], index))
                .zip(offsets.iter().copied()),
        );
        self.client
            .alter_share_offsets(&self.heartbeat.group_id, &offsets)?;
        self.client
            .replace_group_settings(&self.heartbeat.group_id, settings)
    }

    pub fn delete_group(&mut self) -> Result<()> {
        self.client
            .replace_group_settings(&self.heartbeat.group_id, &[])?;
        self.client.delete_group(&self.heartbeat.group_id)
    }

    /// The member's epoch, once it has partitions.
    pub fn assigned_in(&self) -> Option<i32> {
        (!self.assignment.is_empty()).then_some(self.heartbeat.member_epoch)
    }

    /// Sends a heartbeat if one is due, or `at_once`.
    pub fn keep_alive(&mut self, at_once: bool) -> Result<()> {
        if !at_once && Instant::now() < self.next_heartbeat {
            return Ok(());
        }
        let request = &mut self.heartbeat;
        let reply = self.client.retrying(|client| {
            loop {
                request.subscribed_topic_names =
                    Some(self.topics.clone()).filter(|_| request.member_epoch == 0);
                let reply =
                    client.call_coordinator(CoordinatorType::Group, &request.group_id, request)?;
                let is_out = [ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::FENCED_MEMBER_EPOCH]
                    .contains(&reply.error_code);
                if !is_out || std::mem::take(&mut request.member_epoch) == 0 {
                    return Error::check(reply.error_code, reply.error_message.clone(), || {
                        format!("join share group {:?}", request.group_id)
                    })
                    .map(|()| reply);
                }
            }
        })?;
        request.member_epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            (self.assignment, self.has_routes) = (assignment.topic_partitions, false);
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        self.next_heartbeat = Instant::now()
            + if self.assignment.is_empty() {
                UNASSIGNED_INTERVAL
            } else {
                interval
            };
        Ok(())
    }

    fn find_leaders(&mut self) -> Result<()> {
        self.sessions.values_mut().for_each(|it| it.wanted.clear());
        self.has_routes = true;
        for name in &self.topics {
            let topic = self.client.topic(name)?;
            for &index in self
                .assignment
                .iter()
                .filter(|it| it.topic_id == topic.id)
                .flat_map(|it| &it.partitions)
            {
                match topic.leader(index) {
                    Ok(node) => {
                        _ = self
                            .sessions
                            .entry(node)
                            .or_default()
                            .wanted
                            .insert((topic.id, index))
                    }
                    Err(_) => self.has_routes = false,
                }
            }
            self.names.insert(topic.id, topic.name);
        }
        self.sessions
            .retain(|_, it| !it.wanted.is_empty() || !it.accepted.is_empty());
        Ok(())
    }

    /// Call it before the next poll. The next poll of that leader, or the close, tells it.
    pub fn accept(&mut self, delivery: Delivery) {
        let batches = delivery.acquired.iter().map(|it| AcknowledgementBatch {
            first_offset: it.first_offset,
            last_offset: it.last_offset,
            acknowledge_types: vec![ACCEPT],
        });
        self.sessions
            .entry(delivery.node)
            .or_default()
            .accepted
            .entry((delivery.topic_id, delivery.partition))
            .or_default()
            .extend(batches);
    }

    /// Fetches from the next leader in turn. A failure that may pass gives no records. Without
    /// `is_exact`, a batch is not divided for the sake of `records_max`.
    pub fn poll(&mut self, records_max: i32, is_exact: bool) -> Result<Polled> {
        self.keep_alive(false)?;
        if !self.has_routes {
            self.find_leaders()?;
        }
        let (mut polled, leaders) = (Polled::default(), self.sessions.len() as i32);
        let Some(&node) = self
            .sessions
            .keys()
            .find(|it| **it > self.last_node)
            .or(self.sessions.keys().next())
        else {
            std::thread::sleep(Duration::from_millis(WAIT_MS as u64));
            return Ok(polled);
        };
        let session = self.sessions.get_mut(&node).expect("just found");
        let mut accepted = std::mem::take(&mut session.accepted);
        // A partition that is acknowledged joins the session, unless it is forgotten too.
        let forgotten = session
            .sent
            .iter()
            .chain(accepted.keys())
            .filter(|it| !session.wanted.contains(it));
        let request = ShareFetchRequest {
            group_id: Some(self.heartbeat.group_id.clone()),
            member_id: Some(self.heartbeat.member_id.clone()),
            share_session_epoch: session.epoch,
            max_wait_ms: WAIT_MS / leaders,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            max_records: records_max,
            batch_size: records_max,
            share_acquire_mode: is_exact.into(),
            is_renew_ack: false,
            forgotten_topics_data: BTreeSet::from_iter(forgotten)
                .into_iter()
                .map(|it| ShareForgottenTopic {
                    topic_id: it.0,
                    partitions: vec![it.1],
                })
                .collect(),
            topics: topics_of(session.wanted.difference(&session.sent).copied(), &accepted),
        };
        let what = || format!("read as share group {:?}", self.heartbeat.group_id);
        let reply = self.client.call_node(node, &request).and_then(|it| {
            Error::check(it.error_code, it.error_message.clone(), what).map(|()| it)
        });
        (session.epoch, session.sent, self.last_node) = match reply {
            Ok(_) => (
                session.epoch.checked_add(1).unwrap_or(1),
                session.wanted.clone(),
                node,
            ),
            Err(_) => (0, BTreeSet::new(), node),
        };
        let mut failure = reply.as_ref().err().cloned();
        for (topic_id, data) in reply
            .into_iter()
            .flat_map(|it| it.responses)
            .flat_map(|topic| {
                topic
                    .partitions
                    .into_iter()
                    .map(move |it| (topic.topic_id, it))
            })
        {
            let partition = data.partition_index;
            polled.note(
                partition,
                accepted.remove(&(topic_id, partition)).unwrap_or_default(),
                data.acknowledge_error_code == ErrorCode::NONE,
            );
            failure = Error::check(data.error_code, data.error_message, what)
                .err()
                .or(failure);
            if let (Records::Inline(batches), Some(topic), [_, ..]) = (
                data.records,
                self.names.get(&topic_id),
                &data.acquired_records[..],
            ) {
                polled.deliveries.push(Delivery {
                    topic: topic.clone(),
                    partition,
                    acquired: data.acquired_records,
                    topic_id,
                    node,
                    batches,
                });
            }
        }
        accepted
            .into_iter()
            .for_each(|(id, batches)| polled.note(id.1, batches, false));
        self.has_routes &= failure.is_none() && !session.wanted.is_empty();
        match failure {
            Some(error) if !error.is_transient() => return Err(error),
            Some(_) if polled.deliveries.is_empty() => {
                std::thread::sleep(Duration::from_millis(WAIT_MS as u64))
            }
            _ => {}
        }
        Ok(polled)
    }

    /// Stores the last acceptances, releases the other records, and leaves the group.
    pub fn close(&mut self) -> Polled {
        let mut polled = Polled::default();
        for (node, session) in std::mem::take(&mut self.sessions)
            .into_iter()
            .filter(|it| it.1.epoch != 0)
        {
            let request = ShareAcknowledgeRequest {
                group_id: Some(self.heartbeat.group_id.clone()),
                member_id: Some(self.heartbeat.member_id.clone()),
                share_session_epoch: CLOSE_EPOCH,
                is_renew_ack: false,
                topics: topics_of(std::iter::empty(), &session.accepted),
            };
            let topics = self
                .client
                .call_node(node, &request)
                .map(|it| it.responses)
                .unwrap_or_default();
            let stored = topics.iter().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .filter(|it| it.error_code == ErrorCode::NONE)
                    .map(|it| (topic.topic_id, it.partition_index))
            });
            let stored = BTreeSet::from_iter(stored);
            session
                .accepted
                .into_iter()
                .for_each(|(id, batches)| polled.note(id.1, batches, stored.contains(&id)));
        }
        if self.heartbeat.member_epoch > 0 {
            // If this fails, the group drops the member when its session ends.
            (
                self.heartbeat.member_epoch,
                self.heartbeat.subscribed_topic_names,
            ) = (CLOSE_EPOCH, None);
            let _ = self.client.call_coordinator(
                CoordinatorType::Group,
                &self.heartbeat.group_id,
                &self.heartbeat,
            );
        }
        polled
    }
}
