//! Each request that acts on a group: its checks, and the protocol that serves it.

use bytes::Bytes;

use super::classic::{Join, refused_join, refused_sync};
use super::consumer::check_heartbeat;
use super::context::Client;
use super::coordinator::GroupCoordinator;
use super::identity::MemberClaim;
use super::migration;
use super::offsets::Offsets;
use super::state::Membership;
use crate::config::Settings;
use crate::controller::ApiError;
use crate::coordinator::{Env, Responder};
use crate::metrics::{self, Counter};
use crate::replica::ProducerEpoch;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const PROTOCOLS_MAX: usize = 64;
/// Each offset is stored with its group and topic, so a small request could write far more.
const COMMIT_BYTES_MAX: usize = 8 << 20;
const FIRST_COMMIT_VERSION_WITH_NOT_FOUND: i16 = 9;

fn check_id(group_id: &str) -> Result<(), ErrorCode> {
    match group_id {
        "" => Err(ErrorCode::INVALID_GROUP_ID),
        _ => Ok(()),
    }
}

fn check_join(request: &JoinGroupRequest, settings: &Settings) -> Result<(), ErrorCode> {
    check_id(&request.group_id)?;
    let sessions = settings.group_session_timeout_min.as_millis()
        ..=settings.group_session_timeout_max.as_millis();
    if !u128::try_from(request.session_timeout_ms).is_ok_and(|it| sessions.contains(&it)) {
        return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
    }
    if request.protocol_type.is_empty() || !(1..=PROTOCOLS_MAX).contains(&request.protocols.len()) {
        return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    }
    let bytes_max = settings.group_member_metadata_bytes_max;
    if request
        .protocols
        .iter()
        .any(|it| it.metadata.len() > bytes_max)
    {
        tracing::warn!(
            group = request.group_id,
            "refusing a subscription of over {bytes_max} bytes (group.member.metadata.max.bytes)"
        );
        return Err(ErrorCode::MESSAGE_TOO_LARGE);
    }
    Ok(())
}

fn check_commit(request: &OffsetCommitRequest) -> Result<MemberClaim<'_>, ErrorCode> {
    let key_bytes = |topic: &OffsetCommitRequestTopic| {
        topic.partitions.len() * (request.group_id.len() + topic.name.len())
    };
    if request.topics.iter().map(key_bytes).sum::<usize>() > COMMIT_BYTES_MAX {
        return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
    }
    Ok(MemberClaim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    })
}

impl GroupCoordinator {
    pub(crate) fn join(
        &mut self,
        env: &Env,
        (mut request, version): (JoinGroupRequest, i16),
        client: Client,
        responder: Responder<JoinGroupResponse>,
    ) {
        let checked = check_join(&request, env.settings);
        let id = std::mem::take(&mut request.group_id);
        self.with_group(env, &id, |group, context| {
            let member_id = request.member_id.clone();
            if let Err(code) = checked {
                return context.reply(responder, refused_join(code, &member_id));
            }
            if request.rebalance_timeout_ms < 0 {
                request.rebalance_timeout_ms = request.session_timeout_ms;
            }
            // Copies, so that the request's buffer is not kept.
            for protocol in &mut request.protocols {
                protocol.metadata = Bytes::copy_from_slice(&protocol.metadata);
            }
            if matches!(&group.membership, Membership::ConsumerGroup(it) if it.members.is_empty()) {
                group.erase_membership(context);
            }
            let join = Join {
                request,
                version,
                client,
            };
            match &mut group.membership {
                Membership::ClassicGroup(group) => group.join(context, join, responder),
                Membership::ShareGroup(_) => context.reply(
                    responder,
                    refused_join(ErrorCode::INCONSISTENT_GROUP_PROTOCOL, &member_id),
                ),
                Membership::ConsumerGroup(group) => {
                    let joined = group.classic_join(context, join);
                    let response = joined.unwrap_or_else(|code| refused_join(code, &member_id));
                    context.reply(responder, response);
                }
            }
        });
    }

    pub(crate) fn sync(
        &mut self,
        env: &Env,
        request: &SyncGroupRequest,
        responder: Responder<SyncGroupResponse>,
    ) {
        self.with_group(env, &request.group_id, |group, context| {
            match (check_id(&request.group_id), &mut group.membership) {
                (Err(code), _) => context.reply(responder, refused_sync(code)),
                (_, Membership::ShareGroup(_)) => {
                    context.reply(responder, refused_sync(ErrorCode::UNKNOWN_MEMBER_ID))
                }
                (_, Membership::ClassicGroup(group)) => group.sync(context, request, responder),
                (_, Membership::ConsumerGroup(group)) => {
                    let response = group.classic_sync(context, request);
                    context.reply(responder, response.unwrap_or_else(refused_sync));
                }
            }
        });
    }

    pub(crate) fn heartbeat(
        &mut self,
        env: &Env,
        request: &HeartbeatRequest,
    ) -> Result<(), ErrorCode> {
        check_id(&request.group_id)?;
        let who = MemberClaim {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        };
        self.with_group(env, &request.group_id, |group, context| {
            match &mut group.membership {
                Membership::ClassicGroup(group) => group.heartbeat(context, &who),
                Membership::ConsumerGroup(group) => group.classic_heartbeat(context, &who),
                Membership::ShareGroup(_) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            }
        })
    }

    /// Returns each member's error code.
    pub(crate) fn leave(
        &mut self,
        env: &Env,
        group_id: &str,
        leaving: &[MemberIdentity],
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        check_id(group_id)?;
        Ok(self.with_group(env, group_id, |group, context| {
            match &mut group.membership {
                Membership::ClassicGroup(group) => group.leave(context, leaving),
                Membership::ConsumerGroup(group) => group.classic_leave(context, leaving),
                Membership::ShareGroup(_) => vec![ErrorCode::UNKNOWN_MEMBER_ID; leaving.len()],
            }
        }))
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        env: &Env,
        (mut request, version): (ConsumerGroupHeartbeatRequest, i16),
        client: Client,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        check_heartbeat(&request, version, env.settings)?;
        let id = std::mem::take(&mut request.group_id);
        self.with_group(env, &id, |group, context| {
            let is_vacant = group.is_vacant();
            let classic = match &mut group.membership {
                Membership::ConsumerGroup(group) => {
                    return group.heartbeat(context, request, client);
                }
                Membership::ShareGroup(_) => {
                    return Err(ApiError::new(
                        ErrorCode::GROUP_ID_NOT_FOUND,
                        "The group is a share group.",
                    ));
                }
                Membership::ClassicGroup(classic) if request.member_epoch == 0 => classic,
                Membership::ClassicGroup(_) if is_vacant && request.member_epoch > 0 => {
                    let message = "The group does not exist.";
                    return Err(ApiError::new(ErrorCode::GROUP_ID_NOT_FOUND, message));
                }
                Membership::ClassicGroup(_) => {
                    let message = "The member is not in the group.";
                    return Err(ApiError::new(ErrorCode::UNKNOWN_MEMBER_ID, message));
                }
            };
            let mut upgraded = migration::upgrade(classic, context).map_err(|why| {
                let message = format!("The group is a classic one, and must stay so: {why}.");
                ApiError::new(ErrorCode::GROUP_ID_NOT_FOUND, message)
            })?;
            let response = upgraded.heartbeat(context, request, client);
            group.membership = match upgraded.members.is_empty() {
                true => Membership::default(),
                false => Membership::ConsumerGroup(upgraded),
            };
            context.members_changed = true;
            response
        })
    }

    /// Returns each partition's error code, in the request's order. The commit becomes durable in
    /// `CoordinatorSlice::write`, which holds the reply back until then.
    pub(crate) fn commit(
        &mut self,
        env: &Env,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let who = check_commit(request)?;
        self.with_group(env, &request.group_id, |group, context| {
            if group.is_vacant() && who.generation >= 0 {
                return Err(match version {
                    FIRST_COMMIT_VERSION_WITH_NOT_FOUND.. => ErrorCode::GROUP_ID_NOT_FOUND,
                    _ => ErrorCode::ILLEGAL_GENERATION,
                });
            }
            match &mut group.membership {
                Membership::ClassicGroup(group) => group.check_commit(context, &who)?,
                Membership::ConsumerGroup(group) => group.check_commit(&who, version)?,
                Membership::ShareGroup(_) => return Err(ErrorCode::GROUP_ID_NOT_FOUND),
            }
            let outcomes = group.offsets.commit(context, request);
            metrics::add(Counter::OffsetCommits, context.entries.len());
            Ok(outcomes)
        })
    }

    /// As [`GroupCoordinator::commit`], in a transaction. A producer need not say which member it works
    /// for, but if it does, that one must be current (KIP-447).
    pub(crate) fn commit_pending(
        &mut self,
        env: &Env,
        request: &OffsetCommitRequest,
        producer: ProducerEpoch,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        let who = check_commit(request)?;
        self.with_group(env, &request.group_id, |group, context| {
            let is_named =
                who.generation >= 0 || !who.member_id.is_empty() || who.instance_id.is_some();
            let is_vacant = group.is_vacant();
            let checked = match &mut group.membership {
                Membership::ShareGroup(_) => Err(ErrorCode::GROUP_ID_NOT_FOUND),
                _ if !is_named => Ok(()),
                _ if is_vacant && who.generation >= 0 => Err(ErrorCode::ILLEGAL_GENERATION),
                Membership::ClassicGroup(group) => group.check_commit(context, &who),
                Membership::ConsumerGroup(group) => group.check_commit(&who, i16::MAX),
            };
            match checked {
                // Producers handle neither of these errors.
                Ok(()) | Err(ErrorCode::REBALANCE_IN_PROGRESS) => {}
                Err(ErrorCode::STALE_MEMBER_EPOCH) => return Err(ErrorCode::ILLEGAL_GENERATION),
                Err(code) => return Err(code),
            }
            context.producer = Some(producer);
            let outcomes = group.offsets.commit(context, request);
            metrics::add(Counter::OffsetCommits, context.entries.len());
            Ok(outcomes)
        })
    }

    pub(crate) fn fetch_offsets(
        &self,
        request: OffsetFetchRequestGroup,
        only_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let Some(group) = self.groups.get(&request.group_id[..]) else {
            return Ok(Offsets::default().fetch(request.topics, only_stable));
        };
        if let Membership::ConsumerGroup(group) = &group.membership {
            let member_id = request.member_id.as_deref().unwrap_or_default();
            group.check_fetch(member_id, request.member_epoch)?;
        }
        Ok(group.offsets.fetch(request.topics, only_stable))
    }

    pub(crate) fn delete_offsets(
        &mut self,
        env: &Env,
        request: &OffsetDeleteRequest,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        check_id(&request.group_id)?;
        self.with_group(env, &request.group_id, |group, context| {
            if group.is_vacant() {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            let wanted = (group.subscribed_topics(env.image)).ok_or(ErrorCode::NON_EMPTY_GROUP)?;
            let mut delete = |name: &String, partition_index| {
                let topic = env.image.topic_named(name);
                let error_code = if !topic.is_some_and(|it| it.has_partition(partition_index)) {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                } else if wanted.contains(name) {
                    ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
                } else {
                    group.offsets.delete(context, name, partition_index);
                    ErrorCode::NONE
                };
                OffsetDeleteResponsePartition {
                    partition_index,
                    error_code,
                }
            };
            let topics = request
                .topics
                .iter()
                .map(|topic| OffsetDeleteResponseTopic {
                    name: topic.name.clone(),
                    partitions: (topic.partitions.iter())
                        .map(|it| delete(&topic.name, it.partition_index))
                        .collect(),
                });
            Ok(topics.collect())
        })
    }

    pub(crate) fn delete_group(&mut self, env: &Env, group_id: &str) -> Result<(), ErrorCode> {
        self.with_group(env, group_id, |group, context| {
            if group.is_vacant() {
                return Err(ErrorCode::GROUP_ID_NOT_FOUND);
            }
            if group.has_members() {
                return Err(ErrorCode::NON_EMPTY_GROUP);
            }
            group.offsets.delete_if(context, |_, _| true);
            group.erase_membership(context);
            Ok(())
        })
    }
}
