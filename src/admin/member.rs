//! A member of a classic consumer group: its identity, its requests, and the range assignor.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::embedded::{
    Assignment, ELEMENTS_MAX, NamedPartitions, PROTOCOL_TYPE, Subscription,
};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Versioned};

pub fn requires_rejoin(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::MEMBER_ID_REQUIRED
    )
}

#[derive(Clone)]
pub struct ClassicMember {
    pub group: String,
    /// Empty until the coordinator assigns one.
    pub id: String,
    pub generation: i32,
}

impl ClassicMember {
    /// Has not joined, so its commits are accepted only while the group is empty.
    pub fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            id: String::new(),
            generation: -1,
        }
    }

    pub fn join(
        &self,
        topics: &[String],
        assignor: &str,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32,
    ) -> JoinGroupRequest {
        let subscription = Subscription {
            topics: topics.to_vec(),
            ..Default::default()
        };
        JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms,
            rebalance_timeout_ms,
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols: vec![JoinGroupRequestProtocol {
                name: assignor.to_owned(),
                metadata: subscription.to_bytes(0),
            }],
            ..Default::default()
        }
    }

    pub fn on_join(&mut self, response: &JoinGroupResponse) {
        if let ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED = response.error_code {
            self.id.clone_from(&response.member_id);
            self.generation = response.generation_id;
        }
    }

    /// Only the group leader has `assignments`, by member id.
    pub fn sync<'a>(
        &self,
        protocol_name: Option<String>,
        assignments: impl IntoIterator<Item = (&'a str, Assignment)>,
    ) -> SyncGroupRequest {
        let encode = |(member_id, assignment): (&str, Assignment)| SyncGroupRequestAssignment {
            member_id: member_id.to_owned(),
            assignment: assignment.to_bytes(0),
        };
        SyncGroupRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
            protocol_type: Some(PROTOCOL_TYPE.to_owned()),
            protocol_name,
            assignments: assignments.into_iter().map(encode).collect(),
        }
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.id.clone(),
            group_instance_id: None,
        }
    }

    pub fn commit(&self, topics: Vec<OffsetCommitRequestTopic>) -> OffsetCommitRequest {
        OffsetCommitRequest {
            group_id: self.group.clone(),
            generation_id_or_member_epoch: self.generation,
            member_id: self.id.clone(),
            topics,
            ..Default::default()
        }
    }

    /// `None` if the member has no id, and so nothing to leave.
    pub fn leave(&self) -> Option<LeaveGroupRequest> {
        (!self.id.is_empty()).then(|| LeaveGroupRequest {
            group_id: self.group.clone(),
            member_id: self.id.clone(),
            members: vec![MemberIdentity {
                member_id: self.id.clone(),
                ..Default::default()
            }],
        })
    }
}

/// Splits each topic's partitions into contiguous ranges, one for each member that subscribes to it.
pub(crate) fn assign_ranges<E>(
    members: &[JoinGroupResponseMember],
    mut partition_count: impl FnMut(&str) -> Result<usize, E>,
) -> Result<BTreeMap<&str, Assignment>, E> {
    let mut subscribers = BTreeMap::<String, BTreeSet<&str>>::new();
    let mut assignments = BTreeMap::<&str, Assignment>::new();
    for member in members {
        assignments.entry(&member.member_id).or_default();
        let parsed = Subscription::parse(&member.metadata, ELEMENTS_MAX);
        for topic in parsed.unwrap_or_default().1.topics {
            subscribers
                .entry(topic)
                .or_default()
                .insert(&member.member_id);
        }
    }
    for (topic, subscribers) in subscribers {
        let count = partition_count(&topic)?;
        let bound = |index: usize| (count * index).div_ceil(subscribers.len()) as i32;
        for (index, member) in subscribers.iter().enumerate() {
            let (topic, partitions) = (topic.clone(), (bound(index)..bound(index + 1)).collect());
            let assigned = &mut assignments.entry(member).or_default().assigned_partitions;
            assigned.push(NamedPartitions { topic, partitions });
        }
    }
    Ok(assignments)
}
