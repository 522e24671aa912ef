//! Listing, describing and deleting consumer groups, and managing their offsets.

use std::collections::BTreeMap;

use super::routing::CoordinatorType;
use super::{Client, Error, Offsets, Partition, Result, by_topic, only};
use crate::admin::{self, ClassicMember};
use crate::wire::ErrorCode;
use crate::wire::described::Group;
use crate::wire::messages::*;

pub(crate) fn partitions_of(topic: &str, indexes: &[i32]) -> impl Iterator<Item = Partition> {
    indexes.iter().map(|&index| Partition::new(topic, index))
}

pub(super) fn check(
    group: &str,
    verb: &str,
    code: ErrorCode,
    message: Option<String>,
) -> Result<()> {
    match code {
        ErrorCode::GROUP_ID_NOT_FOUND => Err(Error::Missing(format!("group {group:?}"))),
        _ => Error::check(code, message, || format!("{verb} group {group:?}")),
    }
}

impl Client {
    /// Every group with its coordinator, sorted by name.
    pub(crate) fn groups(&mut self) -> Result<Vec<(i32, ListedGroup)>> {
        let mut groups = self.call_all_nodes(|it, node| {
            let reply = it.call_node(node, &ListGroupsRequest::default())?;
            Error::check(reply.error_code, None, || {
                format!("list the groups of node {node}")
            })?;
            Ok(reply.groups)
        })?;
        groups.sort_by(|a, b| a.1.group_id.cmp(&b.1.group_id));
        Ok(groups)
    }

    pub(crate) fn group(&mut self, name: &str) -> Result<Group> {
        self.retrying(|it| {
            let coordinator = it.coordinator(CoordinatorType::Group, name)?;
            match it.consumer_group(name, coordinator) {
                Err(Error::Missing(_) | Error::Unsupported(_)) => {}
                Err(error) if error.code() == Some(ErrorCode::UNSUPPORTED_VERSION) => {}
                other => return other,
            }
            match it.classic_group(name, coordinator) {
                Err(missing @ Error::Missing(_)) => match it.share_group(name, coordinator) {
                    Err(Error::Unsupported(_)) => Err(missing),
                    Err(error) if error.code() == Some(ErrorCode::UNSUPPORTED_VERSION) => {
                        Err(missing)
                    }
                    other => other,
                },
                other => other,
            }
        })
    }

    fn consumer_group(&mut self, name: &str, coordinator: i32) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest {
            group_ids: vec![name.to_owned()],
            ..Default::default()
        };
        let group = only(self.call_node(coordinator, &request)?.groups)?;
        check(
            name,
            "describe",
            group.error_code,
            group.error_message.clone(),
        )?;
        Ok(Group::of_consumers(group, coordinator))
    }

    fn classic_group(&mut self, name: &str, coordinator: i32) -> Result<Group> {
        let request = DescribeGroupsRequest {
            groups: vec![name.to_owned()],
            ..Default::default()
        };
        let group = only(self.call_node(coordinator, &request)?.groups)?;
        // Before version 6 this is how an unknown group is reported.
        let code = match (group.error_code, &*group.group_state) {
            (ErrorCode::NONE, "Dead") => ErrorCode::GROUP_ID_NOT_FOUND,
            (code, _) => code,
        };
        check(name, "describe", code, group.error_message.clone())?;
        Ok(Group::of_classic(group, coordinator))
    }

    /// `None` from a broker that does not tell, as Kafka does not.
    pub(crate) fn group_progress(&mut self, group: &str) -> Option<DescribeGroupProgressResponse> {
        let request = DescribeGroupProgressRequest {
            group_id: group.to_owned(),
        };
        self.call_coordinator(CoordinatorType::Group, group, &request)
            .ok()
            .filter(|it| it.error_code == ErrorCode::NONE)
    }

    /// How old the record at each offset is, in milliseconds, where its leader tells.
    pub(crate) fn record_ages(&mut self, positions: Offsets) -> Offsets {
        let (mut topics, mut by_leader) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, offset) in positions {
            let topic = topics
                .entry(partition.topic.clone())
                .or_insert_with(|| self.fetch_topic(&partition.topic, false));
            if let Ok(topic) = topic
                && let Ok(node) = topic.leader(partition.index)
            {
                by_leader.entry(node).or_default().push((partition, offset));
            }
        }
        let ages = by_leader.into_iter().flat_map(|(node, positions)| {
            let response = self.call_node(node, &admin::list_record_ages(&positions));
            admin::listed_ages(positions, response.unwrap_or_default())
        });
        ages.map(|((partition, _), age)| (partition, age)).collect()
    }

    /// With `require_stable`, it waits for offsets that a transaction is committing (KIP-447).
    pub(crate) fn committed(&mut self, group: &str, require_stable: bool) -> Result<Offsets> {
        let request = admin::offset_fetch(group, require_stable);
        self.retrying(|it| {
            let reply = it.call_coordinator(CoordinatorType::Group, group, &request)?;
            let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
            for code in std::iter::once(reply.error_code).chain(partitions.map(|it| it.error_code))
            {
                check(group, "read the offsets of", code, None)?;
            }
            Ok(admin::committed_offsets(&reply))
        })
    }

    /// Commits for a group that has no members.
    pub(crate) fn commit(&mut self, group: &str, offsets: &Offsets) -> Result<()> {
        self.commit_as(&ClassicMember::new(group), offsets)
    }

    pub(super) fn commit_as(&mut self, member: &ClassicMember, offsets: &Offsets) -> Result<()> {
        let offsets = offsets.iter().map(|(it, &offset)| (it, (it.index, offset)));
        let request = member.commit(by_topic(offsets, admin::commit_topic));
        let group = &member.group;
        self.retrying(|it| {
            let topics = it
                .call_coordinator(CoordinatorType::Group, group, &request)?
                .topics;
            let what = || format!("commit the offsets of group {group:?}");
            (topics.iter().flat_map(|topic| &topic.partitions))
                .try_for_each(|it| Error::check(it.error_code, None, what))
        })
    }

    pub(crate) fn delete_group(&mut self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest {
            groups_names: vec![group.to_owned()],
        };
        self.retrying(|it| {
            let result = only(
                it.call_coordinator(CoordinatorType::Group, group, &request)?
                    .results,
            )?;
            check(group, "delete", result.error_code, None)
        })
    }

    pub(crate) fn delete_offsets(&mut self, group: &str, partitions: &[Partition]) -> Result<()> {
        let to_delete = partitions.iter().map(|it| {
            let partition_index = it.index;
            (it, OffsetDeleteRequestPartition { partition_index })
        });
        let request = OffsetDeleteRequest {
            group_id: group.to_owned(),
            topics: by_topic(to_delete, |name, partitions| OffsetDeleteRequestTopic {
                name,
                partitions,
            }),
        };
        self.retrying(|it| {
            let reply = it.call_coordinator(CoordinatorType::Group, group, &request)?;
            let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
            (partitions.map(|it| it.error_code).chain([reply.error_code]))
                .try_for_each(|code| check(group, "delete offsets of", code, None))
        })
    }
}
