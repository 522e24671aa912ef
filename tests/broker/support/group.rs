//! Members of groups, one request at a time.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::request::topic_name;
use super::{Client, Code, Topic, outcome, unique_name};

pub const SESSION_MS: i32 = 30_000;
/// The newest that names topics; later ones are not in Kafka 4.1.
pub const OFFSETS_VERSION: i16 = 9;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// Committed offsets, by topic and partition.
pub type Offsets = BTreeMap<(String, i32), i64>;

impl Client {
    /// A new group's id, once its coordinator answers.
    pub fn new_group(&mut self) -> GroupId {
        let group = GroupId(unique_name().into());
        self.await_coordinator(&group);
        group
    }

    pub fn await_coordinator(&mut self, group: &GroupId) {
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
        super::wait_until("the coordinator is ready", || {
            self.call(&find).coordinators[0].error_code == 0 && self.try_offsets(group).is_ok()
        });
    }

    pub fn try_offsets(&mut self, group: &GroupId) -> Result<Offsets, Code> {
        let asked =
            (OffsetFetchRequestGroup::default().with_group_id(group.clone())).with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![asked]);
        let found = self.call_at(OFFSETS_VERSION, &request).groups.remove(0);
        let offsets = found.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| {
                (
                    (topic.name.to_string(), it.partition_index),
                    it.committed_offset,
                )
            })
        });
        outcome(found.error_code, offsets.collect())
    }

    pub fn offsets(&mut self, group: &GroupId) -> Offsets {
        self.try_offsets(group).unwrap()
    }

    /// The first partition's outcome.
    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), Code> {
        let response = self.call_at(OFFSETS_VERSION, request);
        outcome(response.topics[0].partitions[0].error_code, ())
    }

    pub fn delete_group(&mut self, group: &GroupId) -> Result<(), Code> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        outcome(self.call(&request).results[0].error_code, ())
    }

    /// Its type and state.
    pub fn listed(&mut self, group: &GroupId) -> Option<(String, String)> {
        let groups = self.call(&ListGroupsRequest::default()).groups;
        let found = groups.into_iter().find(|it| it.group_id == *group)?;
        Some((found.group_type.to_string(), found.group_state.to_string()))
    }

    pub fn await_state(&mut self, group: &GroupId, kind: &str, state: &str) {
        let expected = Some((kind.to_owned(), state.to_owned()));
        super::wait_until(state, || self.listed(group) == expected);
    }
}

/// From outside the group, as an operator's tool commits.
pub fn commit(group: &GroupId, topic: &Topic, partition: i32, offset: i64) -> OffsetCommitRequest {
    let partition = (OffsetCommitRequestPartition::default().with_partition_index(partition))
        .with_committed_offset(offset);
    let topic = (OffsetCommitRequestTopic::default().with_name(topic_name(&topic.name)))
        .with_partitions(vec![partition]);
    (OffsetCommitRequest::default().with_group_id(group.clone())).with_topics(vec![topic])
}

pub fn embedded(message: &impl Encodable) -> Bytes {
    let mut bytes = 3i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 3).unwrap();
    bytes.into()
}

pub struct ClassicMember {
    pub client: Client,
    /// Its `member_id` is kept up to date.
    pub join: JoinGroupRequest,
    pub generation: i32,
}

impl ClassicMember {
    pub fn new(client: Client, group: &GroupId, topic: &Topic) -> Self {
        let subscription =
            ConsumerProtocolSubscription::default().with_topics(vec![text(&topic.name)]);
        let protocol = (JoinGroupRequestProtocol::default().with_name("range".into()))
            .with_metadata(embedded(&subscription));
        let join = (JoinGroupRequest::default().with_group_id(group.clone()))
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        Self {
            client,
            join,
            generation: -1,
        }
    }

    pub fn id(&self) -> StrBytes {
        self.join.member_id.clone()
    }

    /// Gets an id if it needs one, and sends the join that may have to wait.
    pub fn start_join(&mut self) {
        if self.id().is_empty() && self.join.group_instance_id.is_none() {
            let response = self.client.call(&self.join);
            assert_eq!(
                outcome(response.error_code, ()),
                Err(Code::MemberIdRequired)
            );
            self.join.member_id = response.member_id;
        }
        self.client.send(&self.join);
    }

    pub fn finish_join(&mut self) -> Result<JoinGroupResponse, Code> {
        let response = self.client.receive::<JoinGroupRequest>();
        let response = outcome(response.error_code, response)?;
        (self.join.member_id, self.generation) =
            (response.member_id.clone(), response.generation_id);
        Ok(response)
    }

    pub fn join(&mut self) -> Result<JoinGroupResponse, Code> {
        self.start_join();
        self.finish_join()
    }

    pub fn sync_request(&self, assignments: &[(StrBytes, Bytes)]) -> SyncGroupRequest {
        let assign = |(id, bytes): &(StrBytes, Bytes)| {
            (SyncGroupRequestAssignment::default().with_member_id(id.clone()))
                .with_assignment(bytes.clone())
        };
        (SyncGroupRequest::default().with_group_id(self.join.group_id.clone()))
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_protocol_type(Some(self.join.protocol_type.clone()))
            .with_protocol_name(Some(self.join.protocols[0].name.clone()))
            .with_assignments(assignments.iter().map(assign).collect())
    }

    pub fn sync(&mut self, assignments: &[(StrBytes, Bytes)]) -> Result<Bytes, Code> {
        let response = self.client.call(&self.sync_request(assignments));
        outcome(response.error_code, response.assignment)
    }

    /// Makes a stable group of itself alone.
    pub fn found(mut self, assignment: impl Into<Bytes>) -> Self {
        self.join().unwrap();
        self.sync(&[(self.id(), assignment.into())]).unwrap();
        self
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        (HeartbeatRequest::default().with_group_id(self.join.group_id.clone()))
            .with_generation_id(self.generation)
            .with_member_id(self.id())
            .with_group_instance_id(self.join.group_instance_id.clone())
    }

    pub fn heartbeat(&mut self) -> Result<(), Code> {
        outcome(self.client.call(&self.heartbeat_request()).error_code, ())
    }

    pub fn await_rebalance(&mut self) {
        super::wait_until("a rebalance starts", || {
            self.heartbeat() == Err(Code::RebalanceInProgress)
        });
    }

    pub fn commit(&mut self, topic: &Topic, offset: i64) -> Result<(), Code> {
        let request = (commit(&self.join.group_id, topic, 0, offset).with_member_id(self.id()))
            .with_generation_id_or_member_epoch(self.generation)
            .with_group_instance_id(self.join.group_instance_id.clone());
        self.client.commit(&request)
    }

    pub fn leave(&mut self) -> Result<(), Code> {
        let request = LeaveGroupRequest::default().with_group_id(self.join.group_id.clone());
        outcome(
            self.client
                .call_at(2, &request.with_member_id(self.id()))
                .error_code,
            (),
        )
    }
}

/// On the protocol of KIP-848. It says everything in every heartbeat.
pub struct Consumer {
    pub request: ConsumerGroupHeartbeatRequest,
    pub assigned: Vec<(uuid::Uuid, i32)>,
}

impl Consumer {
    pub fn new(group: &GroupId, topic: &Topic) -> Self {
        let request = (ConsumerGroupHeartbeatRequest::default().with_group_id(group.clone()))
            .with_member_id(unique_name().into())
            .with_rebalance_timeout_ms(SESSION_MS)
            .with_subscribed_topic_names(Some(vec![topic_name(&topic.name)]))
            .with_topic_partitions(Some(Vec::new()));
        Self {
            request,
            assigned: Vec::new(),
        }
    }

    /// Leaves what it claims to own as it is.
    pub fn heartbeat(&mut self, client: &mut Client) -> Result<(), Code> {
        let response = client.call(&self.request);
        self.request.member_epoch = outcome(response.error_code, response.member_epoch)?;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.assigned = (topics
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index))))
            .collect();
            self.assigned.sort_unstable();
        }
        Ok(())
    }

    /// From the next heartbeat on, claims to own just what it is assigned.
    pub fn comply(&mut self) {
        let owned = self.assigned.chunk_by(|a, b| a.0 == b.0).map(|topic| {
            let partitions = topic.iter().map(|it| it.1).collect();
            (TopicPartitions::default().with_topic_id(topic[0].0)).with_partitions(partitions)
        });
        self.request.topic_partitions = Some(owned.collect());
    }

    /// Goes on with heartbeats until it is assigned `count` partitions, and leaves them unclaimed.
    pub fn await_assigned(&mut self, client: &mut Client, count: usize) {
        super::wait_until("the assignment comes", || {
            self.heartbeat(client).unwrap();
            self.assigned.len() == count
        });
    }

    pub fn settle(&mut self, client: &mut Client, count: usize) {
        self.await_assigned(client, count);
        self.comply();
        self.heartbeat(client).unwrap();
    }

    /// -1 is for good; -2 is for a time.
    pub fn leave(&mut self, client: &mut Client, epoch: i32) {
        self.request.member_epoch = epoch;
        self.heartbeat(client).unwrap();
    }
}
