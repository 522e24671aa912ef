//! ListGroups, DescribeGroups and ConsumerGroupDescribe.

use std::collections::BTreeSet;

use super::classic::{ClassicGroup, ClassicGroupState};
use super::consumer::Member;
use super::coordinator::GroupCoordinator;
use super::partitions::{Partitions, by_topic};
use super::state::Membership;
use crate::coordinator::Env;
use crate::metadata::Image;
use crate::wire::embedded;
use crate::wire::messages::*;

/// Limited because a group's id is copied for each of its offsets.
const LISTED_ID_BYTES_MAX: usize = 255;
const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

fn state_name(group: &ClassicGroup) -> &'static str {
    match group.state {
        ClassicGroupState::Empty => "Empty",
        ClassicGroupState::PreparingRebalance { .. } => "PreparingRebalance",
        ClassicGroupState::CompletingRebalance => "CompletingRebalance",
        ClassicGroupState::Stable => "Stable",
    }
}

impl GroupCoordinator {
    pub(crate) fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| {
            let (protocol_type, state, kind) = match &group.membership {
                Membership::ClassicGroup(it) => (&it.protocol_type[..], state_name(it), "classic"),
                Membership::ShareGroup(it) => ("share", it.state_name(), "share"),
                Membership::ConsumerGroup(it) => {
                    (embedded::PROTOCOL_TYPE, it.state_name(), "consumer")
                }
            };
            ListedGroup {
                group_id: id.to_string(),
                protocol_type: protocol_type.to_owned(),
                group_state: state.to_owned(),
                group_type: kind.to_owned(),
            }
        })
    }

    pub(crate) fn describe_progress(
        &self,
        group_id: &str,
        Env { now_ms, image, .. }: &Env,
    ) -> Option<DescribeGroupProgressResponse> {
        let group = self.groups.get(group_id)?;
        let since_ms = match &group.membership {
            Membership::ClassicGroup(it) => it.since_ms,
            Membership::ConsumerGroup(it) => it.since_ms,
            Membership::ShareGroup(it) => it.since_ms,
        };
        let (at_ms, last_rebalance_reason) = group.last_rebalance.clone().unzip();
        Some(DescribeGroupProgressResponse {
            consume_rate: group.offsets.rate.at(*now_ms) + group.share_states.rate.at(*now_ms),
            share_partitions: group
                .share_states
                .started()
                .filter_map(|(id, it)| {
                    Some(SharePartitionProgress {
                        topic: image.topics.get(&id.topic)?.name.clone(),
                        partition_index: id.partition,
                        in_flight: it.in_flight_count(),
                        delayed: it.delayed_count(),
                        redeliveries: it.redeliveries as i64,
                    })
                })
                .collect(),
            last_rebalance_ms: at_ms.or((since_ms > 0).then_some(since_ms)).unwrap_or(-1),
            last_rebalance_reason,
            commits: group.offsets.commit_times(),
            ..Default::default()
        })
    }

    /// Adds whole groups while `found` is shorter than `count_max`. A partition that a member owns and
    /// has never committed is at 0.
    pub(crate) fn list_positions(
        &self,
        image: &Image,
        found: &mut Vec<(String, (String, i32), i64)>,
        count_max: usize,
    ) {
        for (id, group) in &self.groups {
            if found.len() < count_max && id.len() <= LISTED_ID_BYTES_MAX {
                let owned = |(topic, index, offset): (&str, _, _)| {
                    (id.to_string(), (topic.to_owned(), index), offset)
                };
                found.extend(group.offsets.all().map(owned));
                found.extend(group.share_states.started().filter_map(|(id, it)| {
                    Some(owned((
                        &image.topics.get(&id.topic)?.name,
                        id.partition,
                        it.position(),
                    )))
                }));
                let assigned: BTreeSet<_> = match &group.membership {
                    Membership::ShareGroup(_) => continue,
                    Membership::ClassicGroup(it) => {
                        let members = it
                            .members
                            .values()
                            .filter(|_| it.protocol_type == embedded::PROTOCOL_TYPE);
                        let topics = members.flat_map(|it| embedded::assigned(&it.assignment));
                        let known = topics
                            .filter_map(|it| Some((image.topic_named(&it.topic)?, it.partitions)));
                        known
                            .flat_map(|(topic, indexes)| {
                                indexes
                                    .into_iter()
                                    .filter(|it| topic.has_partition(*it))
                                    .map(|it| (&topic.name[..], it))
                            })
                            .collect()
                    }
                    Membership::ConsumerGroup(it) => {
                        let topics = it
                            .members
                            .values()
                            .flat_map(|it| by_topic(&it.current.assigned));
                        let known = topics.filter_map(|it| {
                            Some((image.topics.get(&it.topic_id)?, it.partitions))
                        });
                        known
                            .flat_map(|(topic, indexes)| {
                                indexes.into_iter().map(|it| (&topic.name[..], it))
                            })
                            .collect()
                    }
                };
                let uncommitted = assigned
                    .into_iter()
                    .filter(|(topic, index)| group.offsets.get(topic, *index).is_none());
                found.extend(uncommitted.map(|(topic, index)| owned((topic, index, 0))));
            }
        }
    }

    /// `None` if there is no classic group of that id.
    pub(crate) fn describe_classic(&self, group_id: &str) -> Option<DescribedGroup> {
        let Membership::ClassicGroup(group) = &self.groups.get(group_id)?.membership else {
            return None;
        };
        // During a rebalance the protocol and the assignment are not settled.
        let is_stable = group.state == ClassicGroupState::Stable;
        let members = group.members.iter().map(|(id, member)| {
            let settled = is_stable.then(|| (group.metadata_of(member), member.assignment.clone()));
            let (member_metadata, member_assignment) = settled.unwrap_or_default();
            DescribedGroupMember {
                member_id: id.clone(),
                group_instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                member_metadata,
                member_assignment,
            }
        });
        Some(DescribedGroup {
            group_id: group_id.to_owned(),
            group_state: state_name(group).to_owned(),
            protocol_type: group.protocol_type.clone(),
            protocol_data: (group.protocol.clone().filter(|_| is_stable)).unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        })
    }

    /// `None` if there is no consumer group of that id.
    pub(crate) fn describe_consumers(
        &self,
        group_id: &str,
        image: &Image,
    ) -> Option<ConsumerGroupDescribedGroup> {
        let Membership::ConsumerGroup(group) = &self.groups.get(group_id)?.membership else {
            return None;
        };
        Some(ConsumerGroupDescribedGroup {
            group_id: group_id.to_owned(),
            group_state: group.state_name().to_owned(),
            group_epoch: group.epoch,
            assignment_epoch: group.target_epoch,
            assignor_name: group.assignor().name().to_owned(),
            members: (group.members.iter())
                .map(|(id, member)| describe_member(id, member, image))
                .collect(),
            ..Default::default()
        })
    }
}

fn describe_member(id: &str, member: &Member, image: &Image) -> ConsumerGroupDescribeMember {
    let metadata = member.metadata.clone();
    ConsumerGroupDescribeMember {
        member_id: id.to_owned(),
        instance_id: metadata.instance_id,
        rack_id: metadata.rack_id,
        member_epoch: member.current.epoch,
        client_id: metadata.client_id,
        client_host: metadata.client_host,
        subscribed_topic_names: metadata.topic_names,
        subscribed_topic_regex: metadata.topic_regex,
        assignment: describe_partitions(&member.current.assigned, image),
        target_assignment: describe_partitions(&member.target, image),
        member_type: metadata.classic.map_or(CONSUMER_MEMBER, |_| CLASSIC_MEMBER),
    }
}

fn describe_partitions(partitions: &Partitions, image: &Image) -> ConsumerGroupDescribeAssignment {
    let topics = by_topic(partitions).into_iter().filter_map(|topic| {
        Some(ConsumerGroupDescribeTopicPartitions {
            topic_id: topic.topic_id,
            topic_name: image.topics.get(&topic.topic_id)?.name.clone(),
            partitions: topic.partitions,
        })
    });
    ConsumerGroupDescribeAssignment {
        topic_partitions: topics.collect(),
    }
}
