//! SyncGroup: the second phase of a classic rebalance, which distributes the leader's assignment.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{ClassicGroup, ClassicGroupState};
use crate::coordinator::Responder;
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::identity::MemberClaim;
use crate::wire::ErrorCode;
use crate::wire::messages::{SyncGroupRequest, SyncGroupResponse};

pub(crate) fn refused_sync(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse {
        error_code,
        ..Default::default()
    }
}

impl ClassicGroup {
    pub(in crate::coordinator::group) fn sync(
        &mut self,
        context: &mut OperationContext,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
    ) {
        if let Err(code) = self.check_sync(request) {
            return context.reply(responder, refused_sync(code));
        }
        let is_assigning = self.state == ClassicGroupState::CompletingRebalance
            && self.leader.as_ref() == Some(&request.member_id);
        if is_assigning && let Err(code) = self.assign(context, request) {
            context.reply(responder, refused_sync(code));
            self.rebalance(
                context,
                format_args!("the leader's assignment was refused with {code}"),
            );
            return self.try_complete_join(context);
        }
        let template = SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            ..Default::default()
        };
        let is_stable = self.state == ClassicGroupState::Stable;
        let send_assignment = |context: &mut OperationContext, member: &mut super::Member| {
            if let Some(responder) = member.syncing.take_if(|_| is_stable) {
                member.renew_session(context);
                let assignment = member.assignment.clone();
                let response = SyncGroupResponse {
                    assignment,
                    ..template.clone()
                };
                context.reply(responder, response);
            }
        };
        let member = (self.members.get_mut(&request.member_id)).expect("just checked");
        member.sync_deadline = None;
        if let Some(earlier) = member.syncing.replace(responder) {
            context.reply(earlier, refused_sync(ErrorCode::REBALANCE_IN_PROGRESS));
        }
        send_assignment(context, member);
        if is_assigning {
            self.members
                .values_mut()
                .for_each(|it| send_assignment(context, it));
        }
    }

    fn check_sync(&mut self, request: &SyncGroupRequest) -> Result<(), ErrorCode> {
        self.find_current(&MemberClaim::from(request))?;
        let (kind, name) = (&request.protocol_type, &request.protocol_name);
        if kind.as_ref().is_some_and(|it| *it != self.protocol_type)
            || (name.is_some() && *name != self.protocol)
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        match self.state {
            ClassicGroupState::PreparingRebalance { .. } => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    fn assign(
        &mut self,
        context: &mut OperationContext,
        request: &SyncGroupRequest,
    ) -> Result<(), ErrorCode> {
        let given: BTreeMap<_, _> = (request.assignments.iter())
            .filter(|it| self.members.contains_key(&it.member_id))
            .map(|it| (&it.member_id, &it.assignment[..]))
            .collect();
        let bytes_max = context.env.settings.group_member_metadata_bytes_max;
        if given.values().any(|it| it.len() > bytes_max) {
            tracing::warn!(
                group = context.group_id,
                "refusing an assignment of over {bytes_max} bytes (group.member.metadata.max.bytes)"
            );
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        let before = self.members.values().map(|it| it.assignment.len()).sum();
        if !context.admits_growth(before, given.values().map(|it| it.len()).sum()) {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        for (id, member) in &mut self.members {
            // A copy, so that the request's buffer is not kept.
            member.assignment = Bytes::copy_from_slice(given.get(id).copied().unwrap_or_default());
        }
        self.state = ClassicGroupState::Stable;
        context.members_changed = true;
        self.record(context);
        Ok(())
    }
}
