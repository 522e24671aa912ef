//! ConsumerGroupHeartbeat, by which a member joins, stays and leaves.

use super::{Assignor, Consumers};
use crate::config::Settings;
use crate::controller::Refusal;
use crate::coordinator::group::assignment::Current;
use crate::coordinator::group::context::{Client, OperationContext};
use crate::coordinator::group::partitions::{Partitions, by_topic, from_topics};
use crate::coordinator::group::record::Entry;
use crate::coordinator::pattern::Pattern;
use crate::wire::ErrorCode;
use crate::wire::messages::{
    ConsumerGroupHeartbeatAssignment, ConsumerGroupHeartbeatRequest as Request,
    ConsumerGroupHeartbeatResponse as Response,
};
use crate::wire::stored::MemberValue;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that will be back. Its partitions wait for it.
const AWAY: i32 = -2;
const UNCHANGED_TIMEOUT: i32 = -1;

/// What can be checked without the group.
pub(in crate::coordinator::group) fn check_heartbeat(
    request: &Request,
    version: i16,
    settings: &Settings,
) -> Result<(), Refusal> {
    let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|it| it.trim().is_empty());
    let is_joining = request.member_epoch == JOINING;
    let names = request.subscribed_topic_names.as_ref();
    let names_bytes: usize = names.into_iter().flatten().map(String::len).sum();
    let faults = [
        (request.group_id.is_empty(), "GroupId can't be empty."),
        (
            request.member_id.is_empty() && (version > 0 || !is_joining),
            "MemberId can't be empty.",
        ),
        (is_blank(&request.instance_id), "InstanceId can't be empty."),
        (is_blank(&request.rack_id), "RackId can't be empty."),
        (request.member_epoch < AWAY, "MemberEpoch is below -2."),
        (
            request.member_epoch == AWAY && request.instance_id.is_none(),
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
    if let Some((_, message)) = faults.into_iter().find(|(is_so, _)| *is_so) {
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
    }
    if (request.server_assignor.as_ref()).is_some_and(|name| Assignor::named(name).is_none()) {
        let message = "The assignors are uniform and range.";
        return Err(Refusal::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message));
    }
    if let Some(Err(error)) = (request.subscribed_topic_regex.as_deref()).map(Pattern::new) {
        let message = format!("SubscribedTopicRegex is not a valid regular expression: {error}.");
        return Err(Refusal::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message));
    }
    Ok(())
}

fn explained(code: ErrorCode) -> Refusal {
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
    Refusal::new(code, message)
}

/// A null field means "as before".
fn updated(mut about: MemberValue, request: Request, client: Client) -> MemberValue {
    if let Some(mut names) = request.subscribed_topic_names {
        names.sort_unstable();
        names.dedup();
        about.topic_names = names;
    }
    if let Some(pattern) = request.subscribed_topic_regex {
        about.topic_regex = Some(pattern).filter(|it| !it.is_empty());
    }
    if request.rebalance_timeout_ms != UNCHANGED_TIMEOUT {
        about.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
    MemberValue {
        instance_id: request.instance_id.or(about.instance_id),
        rack_id: request.rack_id.or(about.rack_id),
        assignor: request.server_assignor.or(about.assignor),
        client_id: client.id,
        client_host: client.host,
        restricted_user: client.restricted_user,
        classic: None,
        ..about
    }
}

impl Consumers {
    pub(in crate::coordinator::group) fn heartbeat(
        &mut self,
        context: &mut OperationContext,
        mut request: Request,
        client: Client,
    ) -> Result<Response, Refusal> {
        if request.member_id.is_empty() {
            request.member_id = context.env.new_member_id(&client.id);
        }
        match request.member_epoch {
            LEAVING | AWAY => self.leave(context, request),
            _ => self.stay(context, request, client),
        }
        .map_err(explained)
    }

    fn stay(
        &mut self,
        context: &mut OperationContext,
        mut request: Request,
        client: Client,
    ) -> Result<Response, ErrorCode> {
        let id = std::mem::take(&mut request.member_id);
        let owned = request.topic_partitions.as_deref().map(from_topics);
        let old_id = self.identify(&id, &request, owned.as_ref())?;
        let has_subscription =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let has_timeout = request.rebalance_timeout_ms != UNCHANGED_TIMEOUT;
        // A member says everything when it may have missed a reply.
        let is_full = has_subscription && has_timeout && owned.is_some();
        let has_news = has_subscription
            || has_timeout
            || request.rack_id.is_some()
            || request.server_assignor.is_some();

        let mut about = None;
        if has_news {
            let mut old =
                (self.members.get(&old_id)).map_or_else(Default::default, |it| it.about.clone());
            if request.member_epoch == JOINING {
                // It says all that it wants, which may be less than its earlier self did.
                old = MemberValue {
                    instance_id: old.instance_id,
                    ..MemberValue::default()
                };
            }
            let new = about.insert(updated(old, request, client));
            self.check_room(context, &old_id, new)?;
        }
        if old_id != id {
            self.take_over(context, &old_id, &id);
        }
        let has_changed = self.advance(context, &id, about, owned.as_ref());
        let current = &self.members[&id].current;
        Ok(Response {
            member_epoch: current.epoch,
            heartbeat_interval_ms: context.env.settings.consumer_heartbeat_interval.as_millis()
                as i32,
            assignment: (is_full || has_changed).then(|| ConsumerGroupHeartbeatAssignment {
                topic_partitions: by_topic(&current.assigned),
            }),
            member_id: Some(id),
            ..Default::default()
        })
    }

    /// The id that the group knows the sender by, which for a restarted static member is another.
    fn identify(
        &mut self,
        id: &str,
        request: &Request,
        owned: Option<&Partitions>,
    ) -> Result<String, ErrorCode> {
        let instance = request.instance_id.as_deref();
        if request.member_epoch == JOINING {
            let Some(old_id) = instance.and_then(|it| self.instances.get(it)) else {
                return Ok(id.to_owned());
            };
            let old = &self.members[old_id];
            let is_released = old.current.epoch == AWAY || old.about.classic.is_some();
            return (old_id == id || (is_released && !self.members.contains_key(id)))
                .then(|| old_id.clone())
                .ok_or(ErrorCode::UNRELEASED_INSTANCE_ID);
        }
        let member = self.find(id, instance)?;
        if member.about.classic.is_some() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        }
        let current = &member.current;
        // The reply that raised its epoch may have been lost.
        let is_one_behind = request.member_epoch == current.previous_epoch
            && current.epoch != AWAY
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
        if request.member_epoch == AWAY {
            member.act_by = None;
            let current = Current {
                epoch: AWAY,
                revoking: Partitions::new(),
                ..member.current.clone()
            };
            self.write(context, Entry::Current(id.clone(), Some(current)));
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
