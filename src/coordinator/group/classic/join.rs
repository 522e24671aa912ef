//! The first half of a classic rebalance: gathering the members into a new generation.

use std::collections::BTreeMap;

use super::{Classic, MEMBER_BYTES, Member, Phase, Protocol, protocols_weight};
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
    /// A new member asks again with the id that it is given, so a lost reply leaves no ghost.
    pub(in crate::coordinator::group) fn needs_an_id_first(&self) -> bool {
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

/// One of `offered` must be known to each of the `others`.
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
enum Joiner {
    New,
    Known,
    /// A static member has restarted. This was its id.
    Replacing(String),
}

impl Classic {
    pub(in crate::coordinator::group) fn join(
        &mut self,
        context: &mut OperationContext,
        join: Join,
        responder: Responder<JoinGroupResponse>,
    ) {
        context.members_changed = true;
        let joiner = match self.admit(context, &join) {
            Ok(joiner) => joiner,
            Err(code) => {
                return context.reply(responder, refused_join(code, &join.request.member_id));
            }
        };
        let id = match &join.request.member_id[..] {
            "" => join.new_member_id(context),
            given => given.to_owned(),
        };
        if join.needs_an_id_first() {
            context.reply(responder, refused_join(ErrorCode::MEMBER_ID_REQUIRED, &id));
            let until = context.wake_after_ms(join.request.session_timeout_ms);
            self.promised.insert(id, until);
            return;
        }
        let (version, old_leader) = (join.version, self.leader.clone());
        let has_changed = self.enrol(context, &id, &joiner, join);
        let is_leader = self.leader.as_ref() == Some(&id);
        let keeps_generation = match (&joiner, self.phase) {
            (Joiner::Known, Phase::Completing) => !has_changed,
            // A leader joins again to have a change of topics acted on.
            (Joiner::Known, Phase::Stable) => !has_changed && !is_leader,
            (Joiner::Replacing(_), Phase::Stable) => self.elect_protocol() == self.protocol,
            _ => false,
        };
        if !keeps_generation {
            let member = self.members.get_mut(&id).expect("just enrolled");
            if let Some(earlier) = member.joining.replace(responder) {
                context.reply(earlier, refused_join(ErrorCode::REBALANCE_IN_PROGRESS, &id));
            }
            self.rebalance(context);
            return self.try_complete_join(context);
        }
        let mut response = self.joined(&id);
        if let Joiner::Replacing(_) = joiner {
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

    fn admit(&mut self, context: &OperationContext, join: &Join) -> Result<Joiner, ErrorCode> {
        let request = &join.request;
        let (id, instance) = (&request.member_id[..], request.group_instance_id.as_deref());
        let joiner = match instance.and_then(|it| self.instances.get(it)) {
            Some(old_id) if id.is_empty() => Joiner::Replacing(old_id.clone()),
            None if id.is_empty() || self.promised.contains_key(id) => Joiner::New,
            _ => self.find(id, instance).map(|_| Joiner::Known)?,
        };
        let own_id = match &joiner {
            Joiner::Replacing(old_id) => old_id,
            _ => id,
        };
        if !self.members.is_empty() && request.protocol_type != self.protocol_type {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let others = self.members.iter().filter(|(other, _)| *other != own_id);
        check_protocols(&request.protocols, others.map(|(_, it)| &it.protocols[..]))?;

        let own = self.members.get(own_id);
        let is_full = own.is_none() && self.members.len() >= context.env.settings.group_size_max;
        let before = own.map_or(0, |it| MEMBER_BYTES + protocols_weight(&it.protocols));
        let after = MEMBER_BYTES + protocols_weight(&request.protocols);
        if is_full || !context.admits_member(before, after) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        Ok(joiner)
    }

    /// Adds or updates the member. True if its protocols are not what they were.
    fn enrol(
        &mut self,
        context: &mut OperationContext,
        id: &str,
        joiner: &Joiner,
        join: Join,
    ) -> bool {
        let Join {
            request, client, ..
        } = join;
        let mut member = match joiner {
            Joiner::Known => self.members.remove(id).unwrap_or_default(),
            Joiner::Replacing(old_id) => {
                if self.leader.as_ref() == Some(old_id) {
                    self.leader = Some(id.to_owned());
                }
                (self.remove(context, old_id, ErrorCode::FENCED_INSTANCE_ID)).unwrap_or_default()
            }
            Joiner::New => {
                self.promised.remove(id);
                if let Phase::Preparing {
                    gather_until: Some(until),
                    ..
                } = &mut self.phase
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
        member.heard(context);
        self.protocol_type = request.protocol_type;
        self.insert(id.to_owned(), member);
        has_changed
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        let timeouts = self.members.values().map(|it| it.rebalance_timeout_ms);
        timeouts.max().unwrap_or(0)
    }

    /// Starts one, unless one is being prepared.
    pub(super) fn rebalance(&mut self, context: &mut OperationContext) {
        if let Phase::Preparing { .. } = self.phase {
            return;
        }
        for (id, member) in &mut self.members {
            member.sync_by = None;
            if member.syncing.is_some() {
                member.dismiss(context, id, ErrorCode::REBALANCE_IN_PROGRESS);
                member.heard(context);
            }
        }
        let delay = context.env.settings.group_initial_rebalance_delay;
        self.phase = Phase::Preparing {
            deadline: context.env.after_ms(self.rebalance_timeout_ms()),
            gather_until: (self.phase == Phase::Empty).then(|| context.env.now + delay),
        };
    }

    pub(super) fn try_complete_join(&mut self, context: &mut OperationContext) {
        let Phase::Preparing {
            deadline,
            gather_until,
        } = self.phase
        else {
            return;
        };
        let is_gathered = match gather_until {
            _ if self.members.is_empty() => true,
            Some(until) => context.is_past(until),
            None => {
                self.promised.is_empty() && self.members.values().all(|it| it.joining.is_some())
            }
        };
        if is_gathered || context.is_past(deadline) {
            self.complete_join(context);
        }
    }

    fn complete_join(&mut self, context: &mut OperationContext) {
        // A static member keeps its place until its session ends.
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
            self.phase = Phase::Preparing {
                deadline: context.wake_after_ms(wait_ms),
                gather_until: None,
            };
            return;
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        self.since_ms = context.env.now_ms;
        metrics::add(Counter::Rebalances, 1);
        tracing::debug!(
            group = context.group_id,
            generation = self.generation,
            members = self.members.len(),
            "a new generation"
        );
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            return self.record(context);
        }
        self.phase = Phase::Completing;
        let sync_by = context.wake_after_ms(self.rebalance_timeout_ms());
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            if let Some(responder) = member.joining.take() {
                member.heard(context);
                member.sync_by = Some(sync_by);
                waiting.push((id.clone(), responder));
            }
        }
        for (id, responder) in waiting {
            context.reply(responder, self.joined(&id));
        }
    }

    /// Each member votes for its favourite among those that all have.
    fn elect_protocol(&self) -> Option<String> {
        let first = self.members.values().next()?;
        let is_shared = |name: &&str| self.members.values().all(|it| it.metadata(name).is_some());
        let names = first.protocols.iter().map(|it| &it.name[..]);
        let mut votes: BTreeMap<_, usize> = names.filter(is_shared).map(|it| (it, 0)).collect();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|it| &it.name[..]);
            let favourite = names.find(|name| votes.contains_key(name))?;
            *votes.entry(favourite).or_default() += 1;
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
