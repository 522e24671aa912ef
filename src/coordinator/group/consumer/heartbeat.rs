//! ConsumerGroupHeartbeat, by which a member joins, stays and leaves.

use super::{Assignor, ConsumerGroup};
use crate::config::Settings;
use crate::controller::ApiError;
use crate::coordinator::group::assignment::CurrentAssignment;
use crate::coordinator::group::context::{Client, OperationContext};
use crate::coordinator::group::partitions::{Partitions, by_topic, from_topics};
use crate::coordinator::group::record::GroupRecord;
use crate::coordinator::pattern::Pattern;
use crate::wire::ErrorCode;
use crate::wire::messages::{
    ConsumerGroupHeartbeatAssignment, ConsumerGroupHeartbeatRequest as Request,
    ConsumerGroupHeartbeatResponse as Response,
};
use crate::wire::stored::MemberValue;

const JOIN_GROUP_EPOCH: i32 = 0;
const LEAVE_GROUP_EPOCH: i32 = -1;
/// A static member leaves temporarily, and keeps its assignment.
const LEAVE_GROUP_STATIC_EPOCH: i32 = -2;
const UNCHANGED_TIMEOUT: i32 = -1;

/// The checks that need no group state.
pub(in crate::coordinator::group) fn check_heartbeat(
    request: &Request,
    version: i16,
    settings: &Settings,
) -> Result<(), ApiError> {
    let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|it| it.trim().is_empty());
    let is_joining = request.member_epoch == JOIN_GROUP_EPOCH;
    let names = request.subscribed_topic_names.as_ref();
    let names_bytes: usize = names.into_iter().flatten().map(String::len).sum();
    let checks = [
        (request.group_id.is_empty(), "GroupId can't be empty."),
        (
            request.member_id.is_empty() && (version > 0 || !is_joining),
            "MemberId can't be empty.",
        ),
        (is_blank(&request.instance_id), "InstanceId can't be empty."),
        (is_blank(&request.rack_id), "RackId can't be empty."),
        (
            request.member_epoch < LEAVE_GROUP_STATIC_EPOCH,
            "MemberEpoch is below -2.",
        ),
        (
            request.member_epoch == LEAVE_GROUP_STATIC_EPOCH && request.instance_id.is_none(),
            "Leaving for a time needs an InstanceId.",
        ),
        (
            is_joining && request.rebalance_timeout_ms == UNCHANGED_TIMEOUT,
            "Joining needs a RebalanceTimeoutMs.",
        ),
        (
            is_joining
                && request
                    .topic_partitions
                    .as_ref()
                    .is_none_or(|it| !it.is_empty()),
            "Joining needs TopicPartitions to be an empty list.",
        ),
        (
            is_joining && names.is_none() && request.subscribed_topic_regex.is_none(),
            "Joining needs SubscribedTopicNames or SubscribedTopicRegex.",
        ),
        (
            names_bytes > settings.group_member_metadata_bytes_max,
            "SubscribedTopicNames is larger than group.member.metadata.max.bytes.",
        ),
    ];
    if let Some((_, message)) = checks.into_iter().find(|(has_failed, _)| *has_failed) {
        return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
    }
    if (request.server_assignor.as_ref()).is_some_and(|name| Assignor::named(name).is_none()) {
        let message = "The assignors are uniform and range.";
        return Err(ApiError::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message));
    }
    if let Some(Err(error)) = (request.subscribed_topic_regex.as_deref()).map(Pattern::new) {
        let message = format!("SubscribedTopicRegex is not a valid regular expression: {error}.");
        return Err(ApiError::new(
            ErrorCode::INVALID_REGULAR_EXPRESSION,
            message,
        ));
    }
    Ok(())
}

fn refusal_for(code: ErrorCode) -> ApiError {
    let message = match code {
        ErrorCode::UNKNOWN_MEMBER_ID => "The member is not in the group.",
        ErrorCode::FENCED_INSTANCE_ID => "Another member has this instance id now.",
        ErrorCode::UNRELEASED_INSTANCE_ID => "A member that has not left has this instance id.",
        ErrorCode::GROUP_MAX_SIZE_REACHED => {
            "The group has too many members (group.consumer.max.size) or patterns, or the memory \
             for groups is used up."
        }
        _ => "The member's epoch is out of date. It must give up its partitions and join again.",
    };
    ApiError::new(code, message)
}

/// A null field means that the value is unchanged.
fn updated(mut metadata: MemberValue, request: Request, client: Client) -> MemberValue {
    if let Some(mut names) = request.subscribed_topic_names {
        names.sort_unstable();
        names.dedup();
        metadata.topic_names = names;
    }
    if let Some(pattern) = request.subscribed_topic_regex {
        metadata.topic_regex = Some(pattern).filter(|it| !it.is_empty());
    }
    if request.rebalance_timeout_ms != UNCHANGED_TIMEOUT {
        metadata.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
    MemberValue {
        instance_id: request.instance_id.or(metadata.instance_id),
        rack_id: request.rack_id.or(metadata.rack_id),
        assignor: request.server_assignor.or(metadata.assignor),
        client_id: client.id,
        client_host: client.host,
        restricted_user: client.restricted_user,
        classic: None,
        ..metadata
    }
}

impl ConsumerGroup {
    pub(in crate::coordinator::group) fn heartbeat(
        &mut self,
        context: &mut OperationContext,
        mut request: Request,
        client: Client,
    ) -> Result<Response, ApiError> {
        if request.member_id.is_empty() {
            request.member_id = context.env.new_member_id(&client.id);
        }
        match request.member_epoch {
            LEAVE_GROUP_EPOCH | LEAVE_GROUP_STATIC_EPOCH => self.leave(context, request),
            _ => self.join_or_heartbeat(context, request, client),
        }
        .map_err(refusal_for)
    }

    fn join_or_heartbeat(
        &mut self,
        context: &mut OperationContext,
        mut request: Request,
        client: Client,
    ) -> Result<Response, ErrorCode> {
        let id = std::mem::take(&mut request.member_id);
        let owned = request.topic_partitions.as_deref().map(from_topics);
        let old_id = self.resolve_member_id(&id, &request, owned.as_ref())?;
        let has_subscription =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let has_timeout = request.rebalance_timeout_ms != UNCHANGED_TIMEOUT;
        // A member sends every field when it may have missed a response.
        let is_full_request = has_subscription && has_timeout && owned.is_some();
        let has_updates = has_subscription
            || has_timeout
            || request.rack_id.is_some()
            || request.server_assignor.is_some();

        let mut metadata = None;
        if has_updates {
            let mut old =
                (self.members.get(&old_id)).map_or_else(Default::default, |it| it.metadata.clone());
            if request.member_epoch == JOIN_GROUP_EPOCH {
                // A join is complete in itself, so nothing is kept from the member's earlier
                // subscription.
                old = MemberValue {
                    instance_id: old.instance_id,
                    ..MemberValue::default()
                };
            }
            let new = metadata.insert(updated(old, request, client));
            self.check_capacity(context, &old_id, new)?;
        }
        if old_id != id {
            self.replace_static_member(context, &old_id, &id);
        }
        let has_changed = self.advance(context, &id, metadata, owned.as_ref());
        let current = &self.members[&id].current;
        Ok(Response {
            member_epoch: current.epoch,
            heartbeat_interval_ms: context.config().heartbeat_interval.as_millis() as i32,
            assignment: (is_full_request || has_changed).then(|| {
                ConsumerGroupHeartbeatAssignment {
                    topic_partitions: by_topic(&current.assigned),
                }
            }),
            member_id: Some(id),
            ..Default::default()
        })
    }

    /// The sender's id in the group. For a restarted static member, this is its old id.
    fn resolve_member_id(
        &mut self,
        id: &str,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<String, ErrorCode> {
        let instance = request.instance_id.as_deref();
        if request.member_epoch == JOIN_GROUP_EPOCH {
            let Some(old_id) = instance.and_then(|it| self.instances.get(it)) else {
                return Ok(id.to_owned());
            };
            let old = &self.members[old_id];
            let is_released =
                old.current.epoch == LEAVE_GROUP_STATIC_EPOCH || old.metadata.classic.is_some();
            return (old_id == id || (is_released && !self.members.contains_key(id)))
                .then(|| old_id.clone())
                .ok_or(ErrorCode::UNRELEASED_INSTANCE_ID);
        }
        let member = self.find(id, instance)?;
        if member.metadata.classic.is_some() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        let current = &member.current;
        // The response that bumped the member epoch may have been lost.
        let is_one_behind = request.member_epoch == current.previous_epoch
            && current.epoch != LEAVE_GROUP_STATIC_EPOCH
            && owned.is_some_and(|owned| owned.is_subset(&current.assigned));
        (request.member_epoch == current.epoch || is_one_behind)
            .then(|| id.to_owned())
            .ok_or(ErrorCode::FENCED_MEMBER_EPOCH)
    }

    fn leave(
        &mut self,
        context: &mut OperationContext,
        request: Request,
    ) -> Result<Response, ErrorCode> {
        let id = request.member_id;
        let member = self.find(&id, request.instance_id.as_deref())?;
        if request.member_epoch == LEAVE_GROUP_STATIC_EPOCH {
            member.rebalance_deadline = None;
            let current = CurrentAssignment {
                epoch: LEAVE_GROUP_STATIC_EPOCH,
                revoking: Partitions::new(),
                ..member.current.clone()
            };
            self.write(
                context,
                GroupRecord::CurrentAssignment(id.clone(), Some(current)),
            );
        } else {
            self.remove(context, &id);
        }
        Ok(Response {
            member_id: Some(id),
            member_epoch: request.member_epoch,
            ..Default::default()
        })
    }
}
