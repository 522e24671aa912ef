//! A group on the classic protocol, in which the members compute the assignment.
//!
//! A record is written only when a rebalance completes or the group becomes empty.

mod join;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;

use super::context::OperationContext;
use super::identity::{MemberClaim, check_instance_id, error_code_of, leaving_member_id};
use super::record::GroupRecord;
use crate::coordinator::Responder;
use crate::wire::embedded::{self, Subscription};
use crate::wire::messages::*;
use crate::wire::stored::{ClassicGroupValue, ClassicMemberValue};
use crate::wire::{ErrorCode, Versioned};
pub(crate) use join::refused_join;
pub(super) use join::{Join, check_protocols};
pub(crate) use sync::refused_sync;

pub(super) type Protocol = JoinGroupRequestProtocol;

pub(super) const MEMBER_BYTES: usize = 1024;
const PROTOCOL_BYTES: usize = 128;
/// The limit on array elements in a subscription or assignment that the broker parses.
pub(super) const EMBEDDED_ELEMENTS_MAX: usize = 200_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum ClassicGroupState {
    #[default]
    Empty,
    /// Waiting for the members to join.
    PreparingRebalance {
        deadline: Instant,
        /// A group that was empty waits for more members (`group.initial.rebalance.delay.ms`).
        initial_delay_until: Option<Instant>,
    },
    /// Waiting for the leader's assignment.
    CompletingRebalance,
    Stable,
}

#[derive(Default)]
pub(super) struct Member {
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) client_host: String,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) session_timeout_ms: i32,
    /// In order of preference. Never empty.
    pub(super) protocols: Vec<Protocol>,
    pub(super) assignment: Bytes,
    joining: Option<Responder<JoinGroupResponse>>,
    syncing: Option<Responder<SyncGroupResponse>>,
    /// When the session times out. `None` until the first tick after loading.
    expires: Option<Instant>,
    sync_deadline: Option<Instant>,
}

pub(super) fn protocols_size(protocols: &[Protocol]) -> usize {
    let size_in_memory = |it: &Protocol| PROTOCOL_BYTES + it.name.len() + it.metadata.len();
    protocols.iter().map(size_in_memory).sum()
}

impl Member {
    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        let found = self.protocols.iter().find(|it| it.name == protocol);
        found.map(|it| &it.metadata)
    }

    fn renew_session(&mut self, context: &mut OperationContext) {
        self.expires = Some(context.wake_after_ms(self.session_timeout_ms));
    }

    /// Answers the member's waiting JoinGroup and SyncGroup with `code`.
    fn fail_waiting_requests(&mut self, context: &mut OperationContext, id: &str, code: ErrorCode) {
        if let Some(responder) = self.joining.take() {
            context.reply(responder, refused_join(code, id));
        }
        if let Some(responder) = self.syncing.take() {
            context.reply(responder, refused_sync(code));
        }
    }

    fn size_in_memory(&self) -> usize {
        MEMBER_BYTES
            + 2 * self.instance_id.as_ref().map_or(0, String::len)
            + self.client_id.len()
            + protocols_size(&self.protocols)
            + self.assignment.len()
    }
}

#[derive(Default)]
pub(super) struct ClassicGroup {
    pub(super) state: ClassicGroupState,
    pub(super) generation: i32,
    /// Empty if the group has only ever been used for its offsets.
    pub(super) protocol_type: String,
    pub(super) protocol: Option<String>,
    leader: Option<String>,
    /// When the last rebalance ended.
    pub(super) since_ms: i64,
    pub(super) members: BTreeMap<String, Member>,
    /// The ids of static members, by instance id.
    instances: BTreeMap<String, String>,
    /// Member ids issued with MEMBER_ID_REQUIRED, and when each expires.
    pending_members: BTreeMap<String, Instant>,
    pub(super) is_recorded: bool,
}

impl ClassicGroup {
    /// With members and no leader, the group rebalances at its first tick.
    pub(super) fn restore(value: ClassicGroupValue) -> Self {
        let mut group = Self {
            generation: value.generation,
            protocol_type: value.protocol_type,
            protocol: value.protocol,
            leader: value.leader,
            since_ms: value.since_ms,
            is_recorded: true,
            ..Self::default()
        };
        for stored in value.members {
            let member = Member {
                instance_id: stored.instance_id,
                client_id: stored.client_id,
                client_host: stored.client_host,
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                session_timeout_ms: stored.session_timeout_ms,
                protocols: vec![Protocol {
                    name: group.protocol.clone().unwrap_or_default(),
                    metadata: Bytes::copy_from_slice(&stored.subscription),
                }],
                assignment: Bytes::copy_from_slice(&stored.assignment),
                ..Member::default()
            };
            group.insert(stored.member_id, member);
            group.state = ClassicGroupState::Stable;
        }
        group
    }

    fn record(&mut self, context: &mut OperationContext) {
        let members = self.members.iter().map(|(id, member)| ClassicMemberValue {
            member_id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: self.metadata_of(member),
            assignment: member.assignment.clone(),
        });
        context
            .entries
            .push(GroupRecord::ClassicGroup(Some(ClassicGroupValue {
                protocol_type: self.protocol_type.clone(),
                generation: self.generation,
                protocol: self.protocol.clone(),
                leader: self.leader.clone(),
                since_ms: self.since_ms,
                members: members.collect(),
            })));
        self.is_recorded = true;
    }

    /// The member's metadata for the selected protocol.
    pub(super) fn metadata_of(&self, member: &Member) -> Bytes {
        let chosen = self.protocol.as_ref().and_then(|it| member.metadata(it));
        chosen.cloned().unwrap_or_default()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty() && self.pending_members.is_empty()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        let members = self
            .members
            .values()
            .map(Member::size_in_memory)
            .sum::<usize>();
        self.protocol_type.len() + members + self.pending_members.len() * MEMBER_BYTES
    }

    /// `None` if the members are not consumers, or a subscription cannot be parsed.
    pub(super) fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            (self.protocol_type == embedded::PROTOCOL_TYPE).then_some(())?;
            let metadata = &member.protocols[0].metadata;
            let (_, subscription) = Subscription::parse(metadata, EMBEDDED_ELEMENTS_MAX).ok()?;
            topics.extend(subscription.topics);
        }
        Some(topics)
    }

    fn insert(&mut self, id: String, member: Member) {
        if let Some(instance) = &member.instance_id {
            self.instances.insert(instance.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    fn remove(
        &mut self,
        context: &mut OperationContext,
        id: &str,
        code: ErrorCode,
    ) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.fail_waiting_requests(context, id, code);
        if let Some(instance) = &member.instance_id {
            self.instances.remove(instance);
        }
        context.members_changed = true;
        Some(member)
    }

    /// Fails every waiting request, because the group is about to be replaced.
    pub(super) fn fail_all_waiting_requests(&mut self, context: &mut OperationContext) {
        for (id, member) in &mut self.members {
            member.fail_waiting_requests(context, id, ErrorCode::REBALANCE_IN_PROGRESS);
        }
    }

    fn find(&mut self, id: &str, instance: Option<&str>) -> Result<&mut Member, ErrorCode> {
        check_instance_id(&self.instances, id, instance)?;
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn find_current(&mut self, who: &MemberClaim) -> Result<&mut Member, ErrorCode> {
        let is_current = who.generation == self.generation;
        let member = self.find(who.member_id, who.instance_id)?;
        is_current
            .then_some(member)
            .ok_or(ErrorCode::ILLEGAL_GENERATION)
    }

    pub(super) fn heartbeat(
        &mut self,
        context: &mut OperationContext,
        who: &MemberClaim,
    ) -> Result<(), ErrorCode> {
        self.find_current(who)?.renew_session(context);
        match self.state {
            ClassicGroupState::PreparingRebalance { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    pub(super) fn check_commit(
        &mut self,
        context: &mut OperationContext,
        who: &MemberClaim,
    ) -> Result<(), ErrorCode> {
        if who.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.find_current(who)?.renew_session(context);
        match self.state {
            // The member has the new generation, but not yet its partitions.
            ClassicGroupState::CompletingRebalance => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    pub(super) fn leave(
        &mut self,
        context: &mut OperationContext,
        leaving: &[MemberIdentity],
    ) -> Vec<ErrorCode> {
        let count = self.members.len();
        let outcomes = leaving.iter().map(|who| {
            if self.pending_members.remove(&who.member_id).is_some() {
                return Ok(());
            }
            let id = leaving_member_id(&self.instances, who)?;
            let removed = self.remove(context, &id, ErrorCode::UNKNOWN_MEMBER_ID);
            removed.map(drop).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
        });
        let outcomes = outcomes.map(error_code_of).collect();
        context.members_changed = true;
        if let Some(who) = leaving.first().filter(|_| self.members.len() < count) {
            self.rebalance(
                context,
                format_args!(
                    "member {} left",
                    who.group_instance_id.as_ref().unwrap_or(&who.member_id)
                ),
            );
        }
        self.try_complete_join(context);
        outcomes
    }

    /// Removes members that have timed out, and schedules a wakeup for the other deadlines.
    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        self.pending_members
            .retain(|_, until| !context.is_past(*until));
        let mut overdue = Vec::new();
        for (id, member) in &mut self.members {
            // Its connection is busy with the waiting request, so it cannot send heartbeats.
            if member.joining.is_some() || member.syncing.is_some() {
                continue;
            }
            let expires =
                *(member.expires).get_or_insert(context.env.after_ms(member.session_timeout_ms));
            if context.is_past(expires)
                || member.sync_deadline.is_some_and(|by| context.is_past(by))
            {
                overdue.push(id.clone());
            }
        }
        for id in &overdue {
            tracing::info!(group = context.group_id, member = id, "a member timed out");
            self.remove(context, id, ErrorCode::UNKNOWN_MEMBER_ID);
        }
        if let Some(id) = overdue.first() {
            self.rebalance(context, format_args!("member {id} timed out"));
        } else if self.state == ClassicGroupState::Stable && self.leader.is_none() {
            self.rebalance(context, "the group had no leader");
        }
        self.try_complete_join(context);
    }
}
