//! Members of a consumer group that speak the classic protocol, as during a rolling upgrade.
//!
//! A join is their heartbeat, a sync fetches their assignment, and REBALANCE_IN_PROGRESS tells
//! them that there is a step to take. None of them is ever the leader.

use bytes::Bytes;

use super::{Consumers, Member};
use crate::coordinator::group::assignment::Progress;
use crate::coordinator::group::classic::{
    EMBEDDED_ELEMENTS_MAX, Join, Protocol, check_protocols, refused_join,
};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::identity::{Claim, check_instance, code_of, leaving_id};
use crate::coordinator::group::partitions::{Partitions, by_name, from_names};
use crate::metadata::Image;
use crate::wire::embedded::{self, Assignment, Subscription};
use crate::wire::messages::*;
use crate::wire::stored::{ClassicTerms, MemberValue};
use crate::wire::{ErrorCode, Versioned};

/// The subscription in a member's favourite protocol, with its topics sorted.
pub(in crate::coordinator::group) fn subscription_of(
    protocols: &[Protocol],
) -> Option<Subscription> {
    let metadata = &protocols.first()?.metadata;
    let (_, mut subscription) = Subscription::parse(metadata, EMBEDDED_ELEMENTS_MAX).ok()?;
    subscription.topics.sort_unstable();
    subscription.topics.dedup();
    Some(subscription)
}

/// In the version of the member's own subscription.
pub(in crate::coordinator::group) fn assignment_for(
    terms: &ClassicTerms,
    partitions: &Partitions,
    image: &Image,
) -> Bytes {
    let version = terms
        .protocols
        .first()
        .and_then(|it| it.metadata.first_chunk());
    let version = version.map_or(0, |it| i16::from_be_bytes(*it));
    let assignment = Assignment {
        assigned_partitions: by_name(partitions, image),
        user_data: None,
    };
    assignment.to_bytes(version.clamp(0, embedded::LATEST_VERSION))
}

impl Consumers {
    pub(in crate::coordinator::group) fn classic_join(
        &mut self,
        context: &mut OperationContext,
        join: Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let request = &join.request;
        let instance = request.group_instance_id.as_deref();
        let id = match &request.member_id[..] {
            "" => join.new_member_id(context),
            given => check_instance(&self.instances, given, instance).map(|()| given.to_owned())?,
        };
        let old_id = (instance
            .and_then(|it| self.instances.get(it))
            .unwrap_or(&id))
        .clone();
        let others = (self.members.iter().filter(|(other, _)| **other != old_id))
            .filter_map(|(_, member)| Some(&member.about.classic.as_ref()?.protocols[..]));
        check_protocols(&request.protocols, others)?;
        let subscription = subscription_of(&request.protocols)
            .filter(|_| request.protocol_type == embedded::PROTOCOL_TYPE)
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        if join.needs_an_id_first() {
            return Ok(refused_join(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }

        let Join {
            request, client, ..
        } = join;
        let protocol_name = request.protocols[0].name.clone();
        let owned = from_names(&subscription.owned_partitions, context.env.image);
        let about = MemberValue {
            instance_id: request.group_instance_id,
            rack_id: subscription.rack_id,
            client_id: client.id,
            client_host: client.host,
            topic_names: subscription.topics,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            classic: Some(ClassicTerms {
                session_timeout_ms: request.session_timeout_ms,
                protocols: request.protocols,
            }),
            ..MemberValue::default()
        };
        self.check_room(context, &old_id, &about)?;
        if old_id != id {
            self.take_over(context, &old_id, &id);
        }
        self.advance(context, &id, Some(about), Some(&owned));
        let member = self.find(&id, None)?;
        member.act_by = None;
        member.hurry(context);
        Ok(JoinGroupResponse {
            generation_id: member.current.epoch,
            protocol_type: Some(request.protocol_type),
            protocol_name: Some(protocol_name),
            member_id: id,
            ..Default::default()
        })
    }

    fn find_classic(&mut self, who: &Claim) -> Result<&mut Member, ErrorCode> {
        let member = self.find(who.member_id, who.instance_id)?;
        if member.about.classic.is_none() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        member.check_epoch(who.generation).map(|()| member)
    }

    pub(in crate::coordinator::group) fn classic_sync(
        &mut self,
        context: &mut OperationContext,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let group_epoch = self.epoch;
        let member = self.find_classic(&Claim::from(request))?;
        let terms = member.about.classic.as_ref().expect("a classic member");
        let name = terms.protocols.first().map(|it| it.name.clone());
        if (request.protocol_type.as_ref()).is_some_and(|it| it != embedded::PROTOCOL_TYPE)
            || (request.protocol_name.is_some() && request.protocol_name != name)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // One that has partitions to give up must first learn which.
        if member.current.epoch != group_epoch && member.current.progress != Progress::Revoking {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = assignment_for(terms, &member.current.assigned, context.env.image);
        member.act_by = None;
        member.heard(context);
        Ok(SyncGroupResponse {
            protocol_type: Some(embedded::PROTOCOL_TYPE.to_owned()),
            protocol_name: name,
            assignment,
            ..Default::default()
        })
    }

    pub(in crate::coordinator::group) fn classic_heartbeat(
        &mut self,
        context: &mut OperationContext,
        who: &Claim,
    ) -> Result<(), ErrorCode> {
        self.find_classic(who)?.heard(context);
        let member = &self.members[who.member_id];
        let has_a_step = match member.current.progress {
            _ if member.current.epoch != self.epoch => true,
            Progress::Stable => false,
            Progress::Revoking => true,
            Progress::Awaiting => (member.target.difference(&member.current.assigned))
                .all(|partition| self.is_free_for(member, partition)),
        };
        if !has_a_step {
            return Ok(());
        }
        self.find_classic(who)?.hurry(context);
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// Also how an operator removes a static member of either protocol.
    pub(in crate::coordinator::group) fn classic_leave(
        &mut self,
        context: &mut OperationContext,
        leaving: &[MemberIdentity],
    ) -> Vec<ErrorCode> {
        let leave = |who| {
            let id = leaving_id(&self.instances, who)?;
            self.find(&id, None)?;
            self.remove(context, &id);
            Ok(())
        };
        leaving.iter().map(leave).map(code_of).collect()
    }
}
