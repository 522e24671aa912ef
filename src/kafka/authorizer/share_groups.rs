//! The APIs that are about share groups. A share session checks each topic as it comes to it.

use super::topics::DENIED as TOPIC_DENIED;
use super::{Access, Authorize, Authorized, amend, pass, refusal, whole};
use crate::auth::acl::Kind::{Group, Topic};
use crate::auth::acl::Operation::*;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const DENIED: ErrorCode = ErrorCode::GROUP_AUTHORIZATION_FAILED;

whole! {
    ShareFetchRequest => ShareFetchResponse: |it, access| access.check(Read, Group, it.group_id.as_deref().unwrap_or_default());
    ShareAcknowledgeRequest => ShareAcknowledgeResponse: |it, access| access.check(Read, Group, it.group_id.as_deref().unwrap_or_default());
    ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse: |it, access| {
        let mut topics = it.subscribed_topic_names.iter().flatten();
        (access.check(Read, Group, &it.group_id))
            .and_then(|()| topics.try_for_each(|name| access.check(Describe, Topic, name)))
    };
}

impl Authorize for ShareGroupDescribeRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.group_ids, (Describe, Group), |it| it);
        let refused = |group_id, code| ShareGroupDescribedGroup {
            group_id,
            ..refusal!(ShareGroupDescribedGroup)(code)
        };
        amend(move |response: &mut ShareGroupDescribeResponse, access| {
            for it in &mut response.groups {
                access.narrow(&mut it.authorized_operations, Group, &it.group_id);
                if !it
                    .members
                    .iter()
                    .flat_map(|it| &it.subscribed_topic_names)
                    .all(|it| access.shows(Topic, it))
                {
                    *it = refused(it.group_id.clone(), TOPIC_DENIED);
                }
            }
            response
                .groups
                .extend(denied.into_iter().map(|id| refused(id, DENIED)));
        })
    }
}

impl Authorize for DescribeShareGroupOffsetsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        let denied = access.take_denied(&mut self.groups, (Describe, Group), |it| &it.group_id);
        let mut named = std::collections::BTreeMap::new();
        for it in &self.groups {
            named
                .entry(it.group_id.clone())
                .or_insert(it.topics.is_some());
        }
        amend(
            move |response: &mut DescribeShareGroupOffsetsResponse, access| {
                for group in &mut response.groups {
                    // A topic that was asked for by name is refused, and any other left out.
                    group
                        .topics
                        .retain(|it| named[&group.group_id] || access.shows(Topic, &it.topic_name));
                    for topic in group
                        .topics
                        .iter_mut()
                        .filter(|it| !access.shows(Topic, &it.topic_name))
                    {
                        topic.topic_id = Default::default();
                        for it in &mut topic.partitions {
                            *it = ShareOffsetsPartition {
                                partition_index: it.partition_index,
                                start_offset: -1,
                                ..refusal!(ShareOffsetsPartition)(TOPIC_DENIED)
                            };
                        }
                    }
                }
                response
                    .groups
                    .extend(denied.into_iter().map(|it| ShareOffsetsGroup {
                        group_id: it.group_id,
                        ..refusal!(ShareOffsetsGroup)(DENIED)
                    }));
            },
        )
    }
}

impl Authorize for AlterShareGroupOffsetsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        access
            .check(Read, Group, &self.group_id)
            .map_err(refusal!(AlterShareGroupOffsetsResponse))?;
        let denied = access.take_denied(&mut self.topics, (Read, Topic), |it| &it.topic_name);
        let refused = denied.into_iter().map(|topic| AlteredShareOffsetsTopic {
            partitions: topic
                .partitions
                .iter()
                .map(|it| AlteredShareOffsetsPartition {
                    partition_index: it.partition_index,
                    ..refusal!(AlteredShareOffsetsPartition)(TOPIC_DENIED)
                })
                .collect(),
            topic_name: topic.topic_name,
            ..Default::default()
        });
        amend(|response: &mut AlterShareGroupOffsetsResponse, _| response.responses.extend(refused))
    }
}

impl Authorize for DeleteShareGroupOffsetsRequest {
    fn authorize(&mut self, access: Access<'_>, _: i16) -> Authorized<Self> {
        access
            .check(Delete, Group, &self.group_id)
            .map_err(refusal!(DeleteShareGroupOffsetsResponse))?;
        let denied = access.take_denied(&mut self.topics, (Read, Topic), |it| &it.topic_name);
        let refused = denied.into_iter().map(|it| DeletedShareOffsetsTopic {
            topic_name: it.topic_name,
            ..refusal!(DeletedShareOffsetsTopic)(TOPIC_DENIED)
        });
        amend(|response: &mut DeleteShareGroupOffsetsResponse, _| {
            response.responses.extend(refused)
        })
    }
}
