//! Consumer groups: their members, committed offsets and lag.

use futures_util::future::join_all;

use super::{Error, Gateway, Kind, Result, only};
use crate::admin::{self, ClassicMember, Offsets, Partition};
use crate::kafka::local::LocalRequest;
use crate::wire::described::Group;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

impl Gateway {
    /// Returns the coordinator's node id, and its response.
    pub(super) async fn call_coordinator<R: LocalRequest>(
        &self,
        group: &str,
        version: i16,
        request: &R,
    ) -> Result<(BrokerId, R::Response)> {
        if !(1..=i16::MAX as usize).contains(&group.len()) {
            return Err(Error::invalid("a group's name has 1 to 32767 bytes"));
        }
        let find = FindCoordinatorRequest {
            key: group.to_owned(),
            ..Default::default()
        };
        let found = self.call(self.own_node(), 3, &find).await?;
        Error::check(found.error_code, found.error_message, || {
            "find the group's coordinator".into()
        })?;
        Ok((
            BrokerId(found.node_id),
            self.call(BrokerId(found.node_id), version, request).await?,
        ))
    }

    /// Every group with its coordinator, sorted by name.
    pub(crate) async fn groups(&self) -> Result<Vec<(BrokerId, ListedGroup)>> {
        let list = async |node: BrokerId| {
            let reply = self.call(node, 5, &ListGroupsRequest::default()).await?;
            Error::check(reply.error_code, None, || {
                format!("list the groups of node {node}")
            })?;
            Ok(reply.groups.into_iter().map(move |group| (node, group)))
        };
        let lists = self.retry_idempotent(async || {
            let nodes = Vec::from_iter(self.shard.view().image.brokers.keys().copied());
            let listed = nodes.into_iter().filter(|node| self.shard.is_listed(*node));
            join_all(listed.map(list))
                .await
                .into_iter()
                .collect::<Result<Vec<_>>>()
        });
        let mut groups = Vec::from_iter(lists.await?.into_iter().flatten());
        groups.sort_by(|(_, a), (_, b)| a.group_id.cmp(&b.group_id));
        Ok(groups)
    }

    pub(crate) async fn group(&self, name: &str) -> Result<Group> {
        let described = self.retry_idempotent(async || match self.consumer_group(name).await {
            Err(Error {
                kind: Kind::Missing,
                ..
            }) => match self.classic_group(name).await {
                Err(Error {
                    kind: Kind::Missing,
                    ..
                }) => self.share_group(name).await,
                other => other,
            },
            other => other,
        });
        described.await.map_err(|error| match error.kind {
            Kind::Missing => Error::new(Kind::Missing, "there is no such group"),
            _ => error,
        })
    }

    async fn consumer_group(&self, name: &str) -> Result<Group> {
        let request = ConsumerGroupDescribeRequest {
            group_ids: vec![name.to_owned()],
            ..Default::default()
        };
        let (coordinator, reply) = self.call_coordinator(name, 1, &request).await?;
        let found = only(reply.groups)?;
        Error::check(found.error_code, found.error_message.clone(), || {
            "describe the group".into()
        })?;
        Ok(Group::of_consumers(found, coordinator.0))
    }

    async fn classic_group(&self, name: &str) -> Result<Group> {
        let request = DescribeGroupsRequest {
            groups: vec![name.to_owned()],
            ..Default::default()
        };
        let (coordinator, reply) = self.call_coordinator(name, 6, &request).await?;
        let found = only(reply.groups)?;
        Error::check(found.error_code, found.error_message.clone(), || {
            "describe the group".into()
        })?;
        Ok(Group::of_classic(found, coordinator.0))
    }

    pub(crate) async fn committed(&self, group: &str) -> Result<Offsets> {
        let request = admin::offset_fetch(group, false);
        self.retry_idempotent(async || {
            let (_, reply) = self.call_coordinator(group, 7, &request).await?;
            Error::check(reply.error_code, None, || "read the group's offsets".into())?;
            Ok(admin::committed_offsets(&reply))
        })
        .await
    }

    pub(crate) async fn commit(
        &self,
        group: &str,
        Partition { topic, index }: &Partition,
        offset: i64,
    ) -> Result<()> {
        let end = self.bounds(topic, *index..index.saturating_add(1)).await?;
        let end = only(end)?.high_watermark;
        if !(0..=end).contains(&offset) {
            return Err(Error::invalid(format!(
                "offset {offset} is not between 0 and the high watermark, {end}"
            )));
        }
        let topics = vec![admin::commit_topic(topic.clone(), [(*index, offset)])];
        self.commit_without_joining(&ClassicMember::new(group).commit(topics))
            .await
    }

    /// `request` has one topic.
    pub(super) async fn commit_without_joining(&self, request: &OffsetCommitRequest) -> Result<()> {
        self.retry_idempotent(async || {
            let (_, reply) = self.call_coordinator(&request.group_id, 9, request).await?;
            let mut codes = only(reply.topics)?
                .partitions
                .into_iter()
                .map(|it| it.error_code);
            match codes.find(|it| *it != ErrorCode::NONE).unwrap_or_default() {
                ErrorCode::UNKNOWN_MEMBER_ID => Err(Error::new(
                    Kind::Conflict,
                    "the group has live members, and only they may commit",
                )),
                code => Error::check(code, None, || "commit the offset".into()),
            }
        })
        .await
    }
}
