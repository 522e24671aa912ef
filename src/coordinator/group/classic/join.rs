//! JoinGroup: the first phase of a classic rebalance, which forms the next generation.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::{ClassicGroup, ClassicGroupState, MEMBER_BYTES, Member, Protocol, protocols_size};
use crate::coordinator::Responder;
use crate::coordinator::group::context::{Client, OperationContext};
use crate::metrics::{self, Counter};
use crate::wire::ErrorCode;
use crate::wire::messages::{JoinGroupRequest, JoinGroupResponse, JoinGroupResponseMember};

const FIRST_VERSION_REQUIRING_ID: i16 = 4;
const FIRST_VERSION_SKIPPING_ASSIGNMENT: i16 = 9;

pub(in crate::coordinator::group) struct Join {
    pub(in crate::coordinator::group) request: JoinGroupRequest,
    pub(in crate::coordinator::group) version: i16,
    pub(in crate::coordinator::group) client: Client,
}

impl Join {
    /// A new member rejoins with the id that it is given, so a lost response leaves no orphaned
    /// member (KIP-394).
    pub(in crate::coordinator::group) fn requires_known_member_id(&self) -> bool {
        self.request.member_id.is_empty()
            && self.request.group_instance_id.is_none()
            && self.version >= FIRST_VERSION_REQUIRING_ID
    }

    pub(in crate::coordinator::group) fn new_member_id(
        &self,
        context: &OperationContext,
    ) -> String {
        let instance = self.request.group_instance_id.as_ref();
        context
            .env
            .new_member_id(instance.unwrap_or(&self.client.id))
    }
}

pub(crate) fn refused_join(error_code: ErrorCode, member_id: &str) -> JoinGroupResponse {
    JoinGroupResponse {
        error_code,
        generation_id: -1,
        member_id: member_id.to_owned(),
        ..Default::default()
    }
}

/// One of the `offered` protocols must be supported by all the `others`.
pub(in crate::coordinator::group) fn check_protocols<'a>(
    offered: &[Protocol],
    others: impl Iterator<Item = &'a [Protocol]> + Clone,
) -> Result<(), ErrorCode> {
    let is_shared = |offer: &Protocol| {
        (others.clone()).all(|theirs| theirs.iter().any(|it| it.name == offer.name))
    };
    (offered.iter().any(is_shared))
        .then_some(())
        .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
}

/// How a join that passed its checks relates to the group.
enum JoinKind {
    New,
    Known,
    /// A static member has restarted. Holds its old member id.
    Replacing(String),
}

impl ClassicGroup {
    pub(in crate::coordinator::group) fn join(
        &mut self,
        context: &mut OperationContext,
        join: Join,
        responder: Responder<JoinGroupResponse>,
    ) {
        context.members_changed = true;
        let join_kind = match self.admit(context, &join) {
            Ok(join_kind) => join_kind,
            Err(code) => {
                return context.reply(responder, refused_join(code, &join.request.member_id));
            }
        };
        let id = match &join.request.member_id[..] {
            "" => join.new_member_id(context),
            given => given.to_owned(),
        };
        if join.requires_known_member_id() {
            context.reply(responder, refused_join(ErrorCode::MEMBER_ID_REQUIRED, &id));
            let until = context.wake_after_ms(join.request.session_timeout_ms);
            self.pending_members.insert(id, until);
            return;
        }
        let (version, old_leader, given_reason) = (
            join.version,
            self.leader.clone(),
            join.request.reason.clone(),
        );
        let has_changed = self.add_or_update_member(context, &id, &join_kind, join);
        let is_leader = self.leader.as_ref() == Some(&id);
        let keeps_generation = match (&join_kind, self.state) {
            (JoinKind::Known, ClassicGroupState::CompletingRebalance) => !has_changed,
            // The leader rejoins to trigger a rebalance when topic metadata changes.
            (JoinKind::Known, ClassicGroupState::Stable) => !has_changed && !is_leader,
            (JoinKind::Replacing(_), ClassicGroupState::Stable) => {
                self.select_protocol() == self.protocol
            }
            _ => false,
        };
        if !keeps_generation {
            let member = self.members.get_mut(&id).expect("just added");
            if let Some(earlier) = member.joining.replace(responder) {
                context.reply(earlier, refused_join(ErrorCode::REBALANCE_IN_PROGRESS, &id));
            }
            let what = match join_kind {
                JoinKind::New => "joined",
                JoinKind::Replacing(_) => "restarted",
                JoinKind::Known if has_changed => "changed its subscription or its partitions",
                JoinKind::Known => "asked for it",
            };
            let given = given_reason
                .filter(|it| !it.is_empty())
                .map_or(String::new(), |it| format!(": {it}"));
            self.rebalance(context, format_args!("member {id} {what}{given}"));
            return self.try_complete_join(context);
        }
        let mut response = self.joined(&id);
        if let JoinKind::Replacing(_) = join_kind {
            self.record(context);
            // A stable group would ignore the assignment that a leader goes on to compute.
            if version >= FIRST_VERSION_SKIPPING_ASSIGNMENT {
                response.skip_assignment = is_leader;
            } else {
                response.leader = old_leader.unwrap_or_default();
                response.members.clear();
            }
        }
        context.reply(responder, response);
    }

    fn admit(&mut self, context: &OperationContext, join: &Join) -> Result<JoinKind, ErrorCode> {
        let request = &join.request;
        let (id, instance) = (&request.member_id[..], request.group_instance_id.as_deref());
        let join_kind = match instance.and_then(|it| self.instances.get(it)) {
            Some(old_id) if id.is_empty() => JoinKind::Replacing(old_id.clone()),
            None if id.is_empty() || self.pending_members.contains_key(id) => JoinKind::New,
            _ => self.find(id, instance).map(|_| JoinKind::Known)?,
        };
        let own_id = match &join_kind {
            JoinKind::Replacing(old_id) => old_id,
            _ => id,
        };
        if !self.members.is_empty() && request.protocol_type != self.protocol_type {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let others = self.members.iter().filter(|(other, _)| *other != own_id);
        check_protocols(&request.protocols, others.map(|(_, it)| &it.protocols[..]))?;

        let own = self.members.get(own_id);
        let is_full = own.is_none() && self.members.len() >= context.env.settings.group_size_max;
        let before = own.map_or(0, |it| MEMBER_BYTES + protocols_size(&it.protocols));
        let after = MEMBER_BYTES + protocols_size(&request.protocols);
        if is_full || !context.admits_member(before, after) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(join_kind)
    }

    /// Returns whether the member's protocols changed.
    fn add_or_update_member(
        &mut self,
        context: &mut OperationContext,
        id: &str,
        join_kind: &JoinKind,
        join: Join,
    ) -> bool {
        let Join {
            request, client, ..
        } = join;
        let mut member = match join_kind {
            JoinKind::Known => self.members.remove(id).unwrap_or_default(),
            JoinKind::Replacing(old_id) => {
                if self.leader.as_ref() == Some(old_id) {
                    self.leader = Some(id.to_owned());
                }
                (self.remove(context, old_id, ErrorCode::FENCED_INSTANCE_ID)).unwrap_or_default()
            }
            JoinKind::New => {
                self.pending_members.remove(id);
                if let ClassicGroupState::PreparingRebalance {
                    initial_delay_until: Some(until),
                    ..
                } = &mut self.state
                {
                    *until = context.env.now + context.env.settings.group_initial_rebalance_delay;
                }
                Member {
                    instance_id: request.group_instance_id,
                    ..Member::default()
                }
            }
        };
        let has_changed = member.protocols != request.protocols;
        member.protocols = request.protocols;
        member.session_timeout_ms = request.session_timeout_ms;
        member.rebalance_timeout_ms = request.rebalance_timeout_ms;
        (member.client_id, member.client_host) = (client.id, client.host);
        member.renew_session(context);
        self.protocol_type = request.protocol_type;
        self.insert(id.to_owned(), member);
        has_changed
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        let timeouts = self.members.values().map(|it| it.rebalance_timeout_ms);
        timeouts.max().unwrap_or(0)
    }

    /// Starts a rebalance, unless one is already being prepared.
    pub(super) fn rebalance(&mut self, context: &mut OperationContext, reason: impl Display) {
        if let ClassicGroupState::PreparingRebalance { .. } = self.state {
            return;
        }
        context.note_rebalance(reason);
        for (id, member) in &mut self.members {
            member.sync_deadline = None;
            if member.syncing.is_some() {
                member.fail_waiting_requests(context, id, ErrorCode::REBALANCE_IN_PROGRESS);
                member.renew_session(context);
            }
        }
        let delay = context.env.settings.group_initial_rebalance_delay;
        self.state = ClassicGroupState::PreparingRebalance {
            deadline: context.env.after_ms(self.rebalance_timeout_ms()),
            initial_delay_until: (self.state == ClassicGroupState::Empty)
                .then(|| context.env.now + delay),
        };
    }

    pub(super) fn try_complete_join(&mut self, context: &mut OperationContext) {
        let ClassicGroupState::PreparingRebalance {
            deadline,
            initial_delay_until,
        } = self.state
        else {
            return;
        };
        let all_joined = match initial_delay_until {
            _ if self.members.is_empty() => true,
            Some(until) => context.is_past(until),
            None => {
                self.pending_members.is_empty()
                    && self.members.values().all(|it| it.joining.is_some())
            }
        };
        if all_joined || context.is_past(deadline) {
            self.complete_join(context);
        }
    }

    fn complete_join(&mut self, context: &mut OperationContext) {
        // A static member stays in the group until its session times out.
        let is_absent = |it: &Member| it.joining.is_none() && it.instance_id.is_none();
        self.members.retain(|_, member| !is_absent(member));
        context.members_changed = true;

        let has_joined =
            |id: &&String| self.members.get(*id).is_some_and(|it| it.joining.is_some());
        let mut candidates = self.leader.iter().chain(self.members.keys());
        self.leader = candidates.find(has_joined).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            let sessions = self.members.values().map(|it| it.session_timeout_ms);
            let wait_ms = sessions.fold(self.rebalance_timeout_ms(), i32::max);
            self.state = ClassicGroupState::PreparingRebalance {
                deadline: context.wake_after_ms(wait_ms),
                initial_delay_until: None,
            };
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.select_protocol();
        self.since_ms = context.env.now_ms;
        metrics::add(Counter::Rebalances, 1);
        tracing::debug!(
            group = context.group_id,
            generation = self.generation,
            members = self.members.len(),
            "a rebalance started a new generation"
        );
        if self.members.is_empty() {
            self.state = ClassicGroupState::Empty;
            return self.record(context);
        }
        self.state = ClassicGroupState::CompletingRebalance;
        let sync_deadline = context.wake_after_ms(self.rebalance_timeout_ms());
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            if let Some(responder) = member.joining.take() {
                member.renew_session(context);
                member.sync_deadline = Some(sync_deadline);
                waiting.push((id.clone(), responder));
            }
        }
        for (id, responder) in waiting {
            context.reply(responder, self.joined(&id));
        }
    }

    /// Each member votes for its preferred protocol among those that all members support.
    fn select_protocol(&self) -> Option<String> {
        let first = self.members.values().next()?;
        let is_shared = |name: &&str| self.members.values().all(|it| it.metadata(name).is_some());
        let names = first.protocols.iter().map(|it| &it.name[..]);
        let mut votes: BTreeMap<_, usize> = names.filter(is_shared).map(|it| (it, 0)).collect();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|it| &it.name[..]);
            let preferred = names.find(|name| votes.contains_key(name))?;
            *votes.entry(preferred).or_default() += 1;
        }
        let (winner, _) = votes.into_iter().max_by_key(|&(_, count)| count)?;
        Some(winner.to_owned())
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let leader = self.leader.clone().unwrap_or_default();
        let listed = |(id, member): (&String, &Member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: self.metadata_of(member),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            member_id: id.to_owned(),
            members: match leader == id {
                true => self.members.iter().map(listed).collect(),
                false => Vec::new(),
            },
            leader,
            ..Default::default()
        }
    }
}
