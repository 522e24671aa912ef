//! The members of a share group (KIP-932).
//!
//! Members own no partition, so there is nothing to revoke. Each one's assignment follows from the
//! subscriptions and the topics, and is not stored.

mod requests;
mod states;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::time::Instant;

pub(crate) use states::ShareLease;
pub(super) use states::{ShareStates, StoredShare};

use super::classic::MEMBER_BYTES;
use super::context::{Client, OperationContext};
use super::record::GroupRecord;
use crate::controller::ApiError;
use crate::metadata::{Image, Topic};
use crate::wire::ErrorCode;
use crate::wire::messages::*;
use crate::wire::stored::{EpochValue, ShareMemberValue};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const SUBSCRIPTION_BYTES: usize = 96;

struct Member {
    metadata: ShareMemberValue,
    /// The last that it was told.
    epoch: i32,
    /// `None` until the first tick after loading.
    expires: Option<Instant>,
}

#[derive(Default)]
pub(super) struct ShareGroup {
    epoch: i32,
    pub(super) since_ms: i64,
    topics_hash: i64,
    /// The image version that `topics_hash` was last checked against.
    checked_version: Option<u64>,
    members: BTreeMap<String, Member>,
    /// By topic, the ids of its members, sorted.
    subscribers: BTreeMap<String, Vec<String>>,
}

/// Each member covers an equal stretch of the partitions, and has all that its stretch touches.
fn stretch(rank: usize, members: usize, partitions: usize) -> Range<i32> {
    (rank * partitions / members) as i32..((rank + 1) * partitions).div_ceil(members) as i32
}

fn member_size(id: &str, metadata: &ShareMemberValue) -> usize {
    let topics = metadata
        .topic_names
        .iter()
        .map(|it| SUBSCRIPTION_BYTES + id.len() + 2 * it.len());
    MEMBER_BYTES
        + id.len()
        + metadata.client_id.len()
        + metadata.rack_id.as_ref().map_or(0, String::len)
        + topics.sum::<usize>()
}

impl ShareGroup {
    pub(super) fn apply(&mut self, entry: GroupRecord, at_ms: i64) {
        match entry {
            GroupRecord::ShareEpoch(Some(value)) => {
                (self.epoch, self.topics_hash, self.since_ms) =
                    (value.epoch, value.topics_hash, at_ms)
            }
            GroupRecord::ShareMember(id, metadata) => {
                for topic in self
                    .members
                    .remove(&id)
                    .into_iter()
                    .flat_map(|it| it.metadata.topic_names)
                {
                    let ids = self.subscribers.entry(topic.clone()).or_default();
                    ids.retain(|it| *it != id);
                    if ids.is_empty() {
                        self.subscribers.remove(&topic);
                    }
                }
                let Some(metadata) = metadata else { return };
                for topic in &metadata.topic_names {
                    let ids = self.subscribers.entry(topic.clone()).or_default();
                    ids.insert(ids.partition_point(|it| *it < id), id.clone());
                }
                self.members.insert(
                    id,
                    Member {
                        metadata: *metadata,
                        epoch: self.epoch,
                        expires: None,
                    },
                );
            }
            _ => {}
        }
    }

    fn write(&mut self, context: &mut OperationContext, entry: GroupRecord) {
        context.entries.push(entry.clone());
        context.members_changed = true;
        self.apply(entry, context.env.now_ms);
    }

    fn hash_topics(&self, image: &Image) -> i64 {
        let topics = self
            .subscribers
            .keys()
            .filter_map(|name| image.topic_named(name));
        BuildHasherDefault::<DefaultHasher>::new().hash_one(Vec::from_iter(
            topics.map(|it| (it.id.0, it.partitions.len())),
        )) as i64
    }

    fn bump_epoch(&mut self, context: &mut OperationContext) {
        let (epoch, topics_hash) = (
            self.epoch.checked_add(1).unwrap_or(1),
            self.hash_topics(context.env.image),
        );
        self.write(
            context,
            GroupRecord::ShareEpoch(Some(EpochValue { epoch, topics_hash })),
        );
    }

    fn remove(&mut self, context: &mut OperationContext, id: String, why: &str) {
        context.note_rebalance(format_args!("member {id} {why}"));
        self.write(context, GroupRecord::ShareMember(id, None));
        self.bump_epoch(context);
    }

    pub(super) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(super) fn state_name(&self) -> &'static str {
        if self.has_members() {
            "Stable"
        } else {
            "Empty"
        }
    }

    pub(super) fn size_in_memory(&self) -> usize {
        self.members
            .iter()
            .map(|(id, it)| member_size(id, &it.metadata))
            .sum()
    }

    fn assignment<'a>(
        &'a self,
        id: &'a String,
        image: &'a Image,
    ) -> impl Iterator<Item = (&'a Topic, Vec<i32>)> {
        self.members[id]
            .metadata
            .topic_names
            .iter()
            .filter_map(move |name| {
                let (topic, ids) = (image.topic_named(name)?, self.subscribers.get(name)?);
                Some((
                    &**topic,
                    stretch(
                        ids.binary_search(id).ok()?,
                        ids.len(),
                        topic.partitions.len(),
                    )
                    .collect(),
                ))
            })
    }

    fn heartbeat(
        &mut self,
        context: &mut OperationContext,
        request: ShareGroupHeartbeatRequest,
        client: Client,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        let (id, epoch, image) = (request.member_id, request.member_epoch, context.env.image);
        let old = self.members.get(&id).map(|it| &it.metadata);
        if epoch != JOIN_EPOCH && old.is_none() {
            return Err(ApiError::new(
                ErrorCode::UNKNOWN_MEMBER_ID,
                "The member is not in the group.",
            ));
        } else if epoch > self.epoch {
            return Err(ApiError::new(
                ErrorCode::FENCED_MEMBER_EPOCH,
                "The member's epoch is ahead of the group's. It must join again.",
            ));
        } else if epoch == LEAVE_EPOCH {
            self.remove(context, id.clone(), "left");
            return Ok(ShareGroupHeartbeatResponse {
                member_id: Some(id),
                member_epoch: epoch,
                ..Default::default()
            });
        }
        // A member sends every field when it may have missed a response.
        let is_full_request = request.subscribed_topic_names.is_some();
        if let Some(mut topic_names) = request.subscribed_topic_names {
            topic_names.sort_unstable();
            topic_names.dedup();
            let rack_id = request.rack_id.or_else(|| old?.rack_id.clone());
            let new = ShareMemberValue {
                rack_id,
                client_id: client.id,
                client_host: client.host,
                topic_names,
            };
            let is_full =
                old.is_none() && self.members.len() >= context.env.settings.share_group_size_max;
            if is_full
                || !context.admits_member(
                    old.map_or(0, |it| member_size(&id, it)),
                    member_size(&id, &new),
                )
            {
                let message = "The group has too many members (group.share.max.size), or the memory for groups is used up.";
                return Err(ApiError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
            }
            if old != Some(&new) {
                context.note_rebalance(format_args!(
                    "member {id} {}",
                    if old.is_none() {
                        "joined"
                    } else {
                        "changed its subscription"
                    }
                ));
                self.write(
                    context,
                    GroupRecord::ShareMember(id.clone(), Some(Box::new(new))),
                );
                self.bump_epoch(context);
            }
        }
        if self.checked_version.replace(image.version) != Some(image.version)
            && self.hash_topics(image) != self.topics_hash
        {
            context.note_rebalance("the subscribed topics changed");
            self.bump_epoch(context);
        }
        let config = context.config();
        let member = self
            .members
            .get_mut(&id)
            .expect("a join has a subscription");
        (member.epoch, member.expires) = (
            self.epoch,
            Some(context.wake_at(context.env.now + config.share_session_timeout)),
        );
        let topics = self.assignment(&id, image).map(|(topic, partitions)| {
            ConsumerGroupHeartbeatTopicPartitions {
                topic_id: topic.id,
                partitions,
            }
        });
        Ok(ShareGroupHeartbeatResponse {
            assignment: (is_full_request || epoch != self.epoch).then(|| {
                ConsumerGroupHeartbeatAssignment {
                    topic_partitions: topics.collect(),
                }
            }),
            member_epoch: self.epoch,
            heartbeat_interval_ms: config.share_heartbeat_interval.as_millis() as i32,
            member_id: Some(id.clone()),
            ..Default::default()
        })
    }

    /// Removes the members that have timed out, and schedules a wakeup for the others.
    pub(super) fn tick(&mut self, context: &mut OperationContext) {
        let (renewed, mut overdue) = (
            context.env.now + context.config().share_session_timeout,
            Vec::new(),
        );
        for (id, member) in &mut self.members {
            if context.is_past(*member.expires.get_or_insert(renewed)) {
                overdue.push(id.clone());
            }
        }
        for id in overdue {
            tracing::info!(group = context.group_id, member = id, "a member timed out");
            self.remove(context, id, "timed out");
        }
    }

    fn describe(&self, group_id: &str, image: &Image) -> ShareGroupDescribedGroup {
        let member = |(id, member): (&String, &Member)| {
            let topics = self.assignment(id, image).map(|(topic, partitions)| {
                ConsumerGroupDescribeTopicPartitions {
                    topic_id: topic.id,
                    topic_name: topic.name.clone(),
                    partitions,
                }
            });
            let ShareMemberValue {
                rack_id,
                client_id,
                client_host,
                topic_names,
            } = member.metadata.clone();
            ShareGroupDescribeMember {
                member_id: id.clone(),
                member_epoch: member.epoch,
                rack_id,
                client_id,
                client_host,
                subscribed_topic_names: topic_names,
                assignment: ConsumerGroupDescribeAssignment {
                    topic_partitions: topics.collect(),
                },
            }
        };
        ShareGroupDescribedGroup {
            group_id: group_id.to_owned(),
            group_state: self.state_name().to_owned(),
            group_epoch: self.epoch,
            assignment_epoch: self.epoch,
            assignor_name: "simple".to_owned(),
            members: self.members.iter().map(member).collect(),
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_member_has_a_partition_and_every_partition_about_as_many_members() {
        for (members, partitions) in
            (1..40).flat_map(|members| (1..40).map(move |it| (members, it)))
        {
            let mut counts = vec![0; partitions];
            for rank in 0..members {
                let own = super::stretch(rank, members, partitions);
                assert!(!own.is_empty());
                own.for_each(|it| counts[it as usize] += 1);
            }
            let least = members.div_ceil(partitions);
            assert!(
                counts.iter().all(|it| (least..=least + 1).contains(it)),
                "{members} on {partitions}"
            );
        }
    }
}
