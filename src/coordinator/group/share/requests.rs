//! Each request that acts on a share group.

use std::collections::BTreeMap;

use super::{JOIN_EPOCH, LEAVE_EPOCH, ShareGroup, ShareLease};
use crate::controller::ApiError;
use crate::coordinator::Env;
use crate::coordinator::group::context::{Client, OperationContext};
use crate::coordinator::group::coordinator::GroupCoordinator;
use crate::coordinator::group::state::{Group, Membership};
use crate::coordinator::share::SavedState;
use crate::log::LogId;
use crate::metadata::{Image, MetadataVersion, Topic};
use crate::wire::messages::*;
use crate::wire::{ErrorCode, LeaderEpoch, Offset, Uuid};

/// Both are stored in keys, the group's with every write of a state.
const ID_BYTES_MAX: usize = 1024;

fn check_id(group_id: &str, image: &Image) -> Result<(), ApiError> {
    if !(1..=ID_BYTES_MAX).contains(&group_id.len()) {
        return Err(ApiError::new(
            ErrorCode::INVALID_GROUP_ID,
            format!("A share group's id has 1 to {ID_BYTES_MAX} bytes."),
        ));
    } else if image.metadata_version < MetadataVersion::V2 {
        return Err(ApiError::new(
            ErrorCode::COORDINATOR_NOT_AVAILABLE,
            "Share groups start once every node runs this release.",
        ));
    }
    Ok(())
}

impl Group {
    /// With `may_create`, a group that does not exist becomes one, which is dropped again unless it is written to.
    fn as_share_group(
        &mut self,
        group_id: &str,
        may_create: bool,
    ) -> Result<&mut ShareGroup, ApiError> {
        let is_vacant = self.is_vacant();
        if is_vacant && may_create {
            self.membership = Membership::ShareGroup(ShareGroup::default());
        }
        match &mut self.membership {
            Membership::ShareGroup(group) => Ok(group),
            _ if is_vacant => Err(ApiError::new(
                ErrorCode::GROUP_ID_NOT_FOUND,
                format!("Group {group_id} not found."),
            )),
            _ => Err(ApiError::new(
                ErrorCode::GROUP_ID_NOT_FOUND,
                format!("Group {group_id} is not a share group."),
            )),
        }
    }

    fn as_empty_share_group(
        &mut self,
        context: &OperationContext,
        may_create: bool,
    ) -> Result<&mut ShareGroup, ApiError> {
        check_id(context.group_id, context.env.image)?;
        Some(self.as_share_group(context.group_id, may_create)?)
            .filter(|it| !it.has_members())
            .ok_or_else(|| ApiError::new(ErrorCode::NON_EMPTY_GROUP, "The group has members."))
    }
}

impl ShareGroup {
    pub(in crate::coordinator::group) fn is_recorded(&self) -> bool {
        self.epoch > 0 || self.has_members()
    }
}

impl GroupCoordinator {
    pub(crate) fn share_heartbeat(
        &mut self,
        env: &Env,
        mut request: ShareGroupHeartbeatRequest,
        client: Client,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        let (is_joining, names) = (
            request.member_epoch == JOIN_EPOCH,
            request
                .subscribed_topic_names
                .as_deref()
                .unwrap_or_default(),
        );
        let checks = [
            (request.group_id.is_empty(), "GroupId can't be empty."),
            (request.member_id.is_empty(), "MemberId can't be empty."),
            (
                request.member_id.len() > ID_BYTES_MAX,
                "MemberId is longer than 1024 bytes.",
            ),
            (
                request
                    .rack_id
                    .as_ref()
                    .is_some_and(|it| it.trim().is_empty()),
                "RackId can't be empty.",
            ),
            (
                request.member_epoch < LEAVE_EPOCH,
                "MemberEpoch is below -1.",
            ),
            (
                is_joining && names.is_empty(),
                "Joining needs SubscribedTopicNames.",
            ),
            (
                names.iter().map(String::len).sum::<usize>()
                    > env.settings.group_member_metadata_bytes_max,
                "SubscribedTopicNames is larger than group.member.metadata.max.bytes.",
            ),
        ];
        if let Some((_, message)) = checks.into_iter().find(|it| it.0) {
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
        }
        let id = std::mem::take(&mut request.group_id);
        check_id(&id, env.image)?;
        self.with_group(env, &id, |group, context| {
            group
                .as_share_group(&id, is_joining)?
                .heartbeat(context, request, client)
        })
    }

    pub(crate) fn describe_share_group(
        &self,
        group_id: &str,
        image: &Image,
    ) -> Option<ShareGroupDescribedGroup> {
        match &self.groups.get(group_id)?.membership {
            Membership::ShareGroup(group) => Some(group.describe(group_id, image)),
            _ => None,
        }
    }

    /// For a partition's leader. It fences whoever loaded the state before.
    pub(crate) fn load_share_state(
        &mut self,
        env: &Env,
        group_id: &str,
        id: LogId,
        leader_epoch: LeaderEpoch,
    ) -> Result<ShareLease, ErrorCode> {
        self.with_group(env, group_id, |group, context| {
            let members = group
                .as_share_group(group_id, false)
                .map_err(|it| it.code)?;
            let count = |topic: &Topic| {
                Some(
                    members
                        .subscribers
                        .get(&topic.name)?
                        .len()
                        .div_ceil(topic.partitions.len()) as u32,
                )
            };
            let member_count = env
                .image
                .topics
                .get(&id.topic)
                .and_then(|it| count(it))
                .unwrap_or(0);
            Ok(ShareLease {
                member_count,
                ..group.share_states.load(context, id, leader_epoch)?
            })
        })
    }

    /// `write` is the token of the load, and the number of this write.
    pub(crate) fn write_share_state(
        &mut self,
        env: &Env,
        group_id: &str,
        id: LogId,
        write: (u64, u64),
        state: SavedState,
    ) -> Result<(), ErrorCode> {
        self.with_group(env, group_id, |group, context| {
            group.share_states.write(context, id, write, state)
        })
    }

    /// By partition, the start offset and [`SavedState::position`], and the last leader's epoch.
    pub(crate) fn share_offsets(
        &self,
        group_id: &str,
    ) -> BTreeMap<LogId, (i64, i64, Option<LeaderEpoch>)> {
        let states = self
            .groups
            .get(group_id)
            .into_iter()
            .flat_map(|it| it.share_states.started());
        states
            .map(|(id, it)| (id, (it.start_offset(), it.position(), it.leader_epoch)))
            .collect()
    }

    /// Returns each partition's outcome.
    pub(crate) fn alter_share_offsets(
        &mut self,
        env: &Env,
        group_id: &str,
        offsets: Vec<Result<(LogId, Offset), ErrorCode>>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ApiError> {
        self.with_group(env, group_id, |group, context| {
            group.as_empty_share_group(context, true)?;
            let outcomes =
                Vec::from_iter(offsets.into_iter().map(|it| {
                    it.and_then(|(id, start)| group.share_states.reset(context, id, start))
                }));
            if outcomes.iter().any(Result::is_ok) {
                group.as_share_group(group_id, false)?.bump_epoch(context);
            }
            Ok(outcomes)
        })
    }

    /// Returns whether each topic had any.
    pub(crate) fn delete_share_offsets(
        &mut self,
        env: &Env,
        group_id: &str,
        topics: &[Uuid],
    ) -> Result<Vec<bool>, ApiError> {
        self.with_group(env, group_id, |group, context| {
            group.as_empty_share_group(context, false)?;
            let mut started = std::collections::BTreeSet::from_iter(
                group.share_states.started().map(|it| it.0.topic),
            );
            let chosen = std::collections::BTreeSet::from_iter(topics);
            group
                .share_states
                .delete_if(context, |it| chosen.contains(&it));
            Ok(topics.iter().map(|it| started.remove(it)).collect())
        })
    }
}
