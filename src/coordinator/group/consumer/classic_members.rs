//! Members of a consumer group that speak the classic protocol, as during a rolling upgrade.
//!
//! JoinGroup acts as their ConsumerGroupHeartbeat, SyncGroup fetches their assignment, and
//! REBALANCE_IN_PROGRESS tells them to rejoin and reconcile. None of them is ever the leader.

use bytes::Bytes;

use super::{ConsumerGroup, Member};
use crate::coordinator::group::assignment::MemberState;
use crate::coordinator::group::classic::{
    EMBEDDED_ELEMENTS_MAX, Join, Protocol, check_protocols, refused_join,
};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::identity::{
    MemberClaim, check_instance_id, error_code_of, leaving_member_id,
};
use crate::coordinator::group::partitions::{Partitions, by_name, from_names};
use crate::metadata::Image;
use crate::wire::embedded::{self, Assignment, Subscription};
use crate::wire::messages::*;
use crate::wire::stored::{ClassicMemberMetadata, MemberValue};
use crate::wire::{ErrorCode, Versioned};

/// The subscription in a member's preferred protocol, with its topics sorted.
pub(in crate::coordinator::group) fn subscription_of(
    protocols: &[Protocol],
) -> Option<Subscription> {
    let metadata = &protocols.first()?.metadata;
    let (_, mut subscription) = Subscription::parse(metadata, EMBEDDED_ELEMENTS_MAX).ok()?;
    subscription.topics.sort_unstable();
    subscription.topics.dedup();
    Some(subscription)
}

/// Encodes the assignment in the version of the member's own subscription.
pub(in crate::coordinator::group) fn assignment_for(
    classic_metadata: &ClassicMemberMetadata,
    partitions: &Partitions,
    image: &Image,
) -> Bytes {
    let version = classic_metadata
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

impl ConsumerGroup {
    pub(in crate::coordinator::group) fn classic_join(
        &mut self,
        context: &mut OperationContext,
        join: Join,
    ) -> Result<JoinGroupResponse, ErrorCode> {
        let request = &join.request;
        let instance = request.group_instance_id.as_deref();
        let id = match &request.member_id[..] {
            "" => join.new_member_id(context),
            given => {
                check_instance_id(&self.instances, given, instance).map(|()| given.to_owned())?
            }
        };
        let old_id = (instance
            .and_then(|it| self.instances.get(it))
            .unwrap_or(&id))
        .clone();
        let others = (self.members.iter().filter(|(other, _)| **other != old_id))
            .filter_map(|(_, member)| Some(&member.metadata.classic.as_ref()?.protocols[..]));
        check_protocols(&request.protocols, others)?;
        let subscription = subscription_of(&request.protocols)
            .filter(|_| request.protocol_type == embedded::PROTOCOL_TYPE)
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        if join.requires_known_member_id() {
            return Ok(refused_join(ErrorCode::MEMBER_ID_REQUIRED, &id));
        }

        let Join {
            request, client, ..
        } = join;
        let protocol_name = request.protocols[0].name.clone();
        let owned = from_names(&subscription.owned_partitions, context.env.image);
        let metadata = MemberValue {
            instance_id: request.group_instance_id,
            rack_id: subscription.rack_id,
            client_id: client.id,
            client_host: client.host,
            topic_names: subscription.topics,
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: request.session_timeout_ms,
                protocols: request.protocols,
            }),
            ..MemberValue::default()
        };
        self.check_capacity(context, &old_id, &metadata)?;
        if old_id != id {
            self.replace_static_member(context, &old_id, &id);
        }
        self.advance(context, &id, Some(metadata), Some(&owned));
        let member = self.find(&id, None)?;
        member.rebalance_deadline = None;
        member.start_rebalance_timeout(context);
        Ok(JoinGroupResponse {
            generation_id: member.current.epoch,
            protocol_type: Some(request.protocol_type),
            protocol_name: Some(protocol_name),
            member_id: id,
            ..Default::default()
        })
    }

    fn find_classic(&mut self, who: &MemberClaim) -> Result<&mut Member, ErrorCode> {
        let member = self.find(who.member_id, who.instance_id)?;
        if member.metadata.classic.is_none() {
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
        let member = self.find_classic(&MemberClaim::from(request))?;
        let classic_metadata = member.metadata.classic.as_ref().expect("a classic member");
        let name = classic_metadata.protocols.first().map(|it| it.name.clone());
        if (request.protocol_type.as_ref()).is_some_and(|it| it != embedded::PROTOCOL_TYPE)
            || (request.protocol_name.is_some() && request.protocol_name != name)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        // A member with partitions to revoke must first learn which they are.
        if member.current.epoch != group_epoch
            && member.current.state != MemberState::UnrevokedPartitions
        {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assignment = assignment_for(
            classic_metadata,
            &member.current.assigned,
            context.env.image,
        );
        member.rebalance_deadline = None;
        member.renew_session(context);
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
        who: &MemberClaim,
    ) -> Result<(), ErrorCode> {
        self.find_classic(who)?.renew_session(context);
        let member = &self.members[who.member_id];
        let must_rejoin = match member.current.state {
            _ if member.current.epoch != self.epoch => true,
            MemberState::Stable => false,
            MemberState::UnrevokedPartitions => true,
            MemberState::UnreleasedPartitions => {
                (member.target.difference(&member.current.assigned))
                    .all(|partition| self.is_free_for(member, partition))
            }
        };
        if !must_rejoin {
            return Ok(());
        }
        self.find_classic(who)?.start_rebalance_timeout(context);
        Err(ErrorCode::REBALANCE_IN_PROGRESS)
    }

    /// Also how an operator removes a static member of either protocol.
    pub(in crate::coordinator::group) fn classic_leave(
        &mut self,
        context: &mut OperationContext,
        leaving: &[MemberIdentity],
    ) -> Vec<ErrorCode> {
        let leave = |who| {
            let id = leaving_member_id(&self.instances, who)?;
            self.find(&id, None)?;
            self.remove(context, &id);
            Ok(())
        };
        leaving.iter().map(leave).map(error_code_of).collect()
    }
}
