//! The APIs that are about groups.

use super::topics::DENIED as TOPIC_DENIED;
use super::{Access, Authorize, Authorized, amend, pass, refusal, whole};
use crate::auth::acl::Kind::{Group, Topic};
use crate::auth::acl::Operation::*;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const DENIED: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;

whole! {
    HeartbeatRequest => HeartbeatResponse: |it, access| access.check(Read, Group, &it.group_id);
    LeaveGroupRequest => LeaveGroupResponse: |it, access| access.check(Read, Group, &it.group_id);
    JoinGroupRequest => JoinGroupResponse: |it, access| access.check(Read, Group, &it.group_id);
    SyncGroupRequest => SyncGroupResponse: |it, access| access.check(Read, Group, &it.group_id);
    // The coordinator matches a pattern only against the topics that its member may see.
    ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse: |it, access| {
        let mut topics = it.subscribed_topic_names.iter().flatten();
        (access.check(Read, Group, &it.group_id))
            .and_then(|()| topics.try_for_each(|name| access.check(Describe, Topic, name)))
    };
}

/// Takes out the topics that may not be committed to, which is all if `outcome` is an error.
pub(super) fn refuse_commits<T>(
    access: Access<'_>,
    outcome: Result<(), ErrorCode>,
    topics: &mut Vec<T>,
    parts_of: fn(&T) -> (&String, Vec<i32>),
) -> Vec<OffsetCommitResponseTopic> {
    let mut refused = Vec::new();
    topics.retain(|topic| {
        let (name, indexes) = parts_of(topic);
        let Err(error_code) = outcome.and_then(|()| access.check(Read, Topic, name)) else {
            return true;
        };
        let partition = |partition_index| OffsetCommitResponsePartition {
            partition_index,
            error_code,
        };
        refused.push(OffsetCommitResponseTopic {
            name: name.clone(),
            partitions: indexes.into_iter().map(partition).collect(),
            ..Default::default()
        });
        false
    });
    refused
}

impl Authorize for OffsetCommitRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let outcome = access.check(Read, Group, &self.group_id);
        let topics = refuse_commits(access, outcome, &mut self.topics, |it| {
            (
                &it.name,
                it.partitions.iter().map(|it| it.partition_index).collect(),
            )
        });
        match self.topics.is_empty() {
            true => Err(OffsetCommitResponse {
                topics,
                ..Default::default()
            }),
            false => amend(|response: &mut OffsetCommitResponse, _| response.topics.extend(topics)),
        }
    }
}

/// A topic that was asked for by name is refused, and any other left out.
macro_rules! hide_offsets {
    ($access:expr, $topics:expr, $is_named:expr, $Replica:ident) => {
        $topics.retain_mut(|topic| {
            let is_shown = $access.shows(Topic, &topic.name);
            for it in topic.partitions.iter_mut().filter(|_| !is_shown) {
                *it = $Replica {
                    partition_index: it.partition_index,
                    committed_offset: -1,
                    ..refusal!($Replica)(TOPIC_DENIED)
                };
            }
            is_shown || $is_named
        })
    };
}

impl Authorize for OffsetFetchRequest {
    fn authorize(&mut self, access: Access<'_>, version: i16) -> Authorized<Self> {
        if version < 8 && access.check(Describe, Group, &self.group_id).is_err() {
            return Err(crate::kafka::api::offset_fetch::refused_whole(
                self, DENIED, version,
            ));
        }
        let denied = access.take_denied(&mut self.groups, (Describe, Group), |it| &it.group_id);
        let (is_named, mut named) = (self.topics.is_some(), std::collections::BTreeMap::new());
        for it in &self.groups {
            named
                .entry(it.group_id.clone())
                .or_insert(it.topics.is_some());
        }
        amend(move |response: &mut OffsetFetchResponse, access| {
            hide_offsets!(
                access,
                response.topics,
                is_named,
                OffsetFetchResponsePartition
            );
            for group in &mut response.groups {
                let is_named = named.get(&group.group_id) == Some(&true);
                hide_offsets!(
                    access,
                    group.topics,
                    is_named,
                    OffsetFetchResponsePartitions
                );
            }
            response
                .groups
                .extend(denied.into_iter().map(|it| OffsetFetchResponseGroup {
                    group_id: it.group_id,
                    ..refusal!(OffsetFetchResponseGroup)(DENIED)
                }));
        })
    }
}

impl Authorize for OffsetDeleteRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        (access.check(Delete, Group, &self.group_id)).map_err(refusal!(OffsetDeleteResponse))?;
        let denied = access.take_denied(&mut self.topics, (Read, Topic), |it| &it.name);
        let partition = |it: OffsetDeleteRequestPartition| OffsetDeleteResponsePartition {
            partition_index: it.partition_index,
            error_code: TOPIC_DENIED,
        };
        let refused = denied.into_iter().map(move |it| OffsetDeleteResponseTopic {
            name: it.name,
            partitions: it.partitions.into_iter().map(partition).collect(),
        });
        amend(|response: &mut OffsetDeleteResponse, _| response.topics.extend(refused))
    }
}

impl Authorize for DescribeGroupProgressRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        (access.check(Describe, Group, &self.group_id))
            .map_err(refusal!(DescribeGroupProgressResponse))?;
        amend(|response: &mut DescribeGroupProgressResponse, access| {
            response.commits.retain(|it| access.shows(Topic, &it.topic));
            response
                .share_partitions
                .retain(|it| access.shows(Topic, &it.topic));
        })
    }
}

impl Authorize for ListGroupsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let sees_all = access.allows_on_cluster(Describe);
        amend(move |response: &mut ListGroupsResponse, access| {
            (response.groups).retain(|it| sees_all || access.shows(Group, &it.group_id));
        })
    }
}

impl Authorize for DescribeGroupsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.groups, (Describe, Group), |it| it);
        amend(|response: &mut DescribeGroupsResponse, access| {
            for it in &mut response.groups {
                access.narrow(&mut it.authorized_operations, Group, &it.group_id);
            }
            response
                .groups
                .extend(denied.into_iter().map(|group_id| DescribedGroup {
                    group_id,
                    ..refusal!(DescribedGroup)(DENIED)
                }));
        })
    }
}

impl Authorize for ConsumerGroupDescribeRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.group_ids, (Describe, Group), |it| it);
        let refused = |group_id, code| ConsumerGroupDescribedGroup {
            group_id,
            ..refusal!(ConsumerGroupDescribedGroup)(code)
        };
        amend(
            move |response: &mut ConsumerGroupDescribeResponse, access| {
                for it in &mut response.groups {
                    access.narrow(&mut it.authorized_operations, Group, &it.group_id);
                    let assignments = it
                        .members
                        .iter()
                        .flat_map(|it| [&it.assignment, &it.target_assignment]);
                    if !(assignments.flat_map(|it| &it.topic_partitions))
                        .all(|it| access.shows(Topic, &it.topic_name))
                    {
                        *it = refused(it.group_id.clone(), TOPIC_DENIED);
                    }
                }
                (response.groups).extend(denied.into_iter().map(|id| refused(id, DENIED)));
            },
        )
    }
}

impl Authorize for DeleteGroupsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.groups_names, (Delete, Group), |it| it);
        let refused = denied.into_iter().map(|group_id| DeletableGroupResult {
            group_id,
            error_code: DENIED,
            error_message: None,
        });
        amend(|response: &mut DeleteGroupsResponse, _| response.results.extend(refused))
    }
}
