//! Share groups: their members, start offsets and lag.

use super::{Error, Gateway, Kind, Result, only};
use crate::admin::{self, Offsets, ShareOffsets};
use crate::wire::described::Group;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode};

impl Gateway {
    pub(super) async fn share_group(&self, name: &str) -> Result<Group> {
        // A node of the first release would close the connection.
        if self.shard.view().image.metadata_version < crate::metadata::MetadataVersion::V2 {
            return Err(Error::new(Kind::Missing, "there is no such group"));
        }
        let request = ShareGroupDescribeRequest {
            group_ids: vec![name.to_owned()],
            ..Default::default()
        };
        let (coordinator, reply) = self.call_coordinator(name, 1, &request).await?;
        let found = only(reply.groups)?;
        Error::check(found.error_code, found.error_message.clone(), || {
            "describe the group".into()
        })?;
        Ok(Group::of_share(found, coordinator.0))
    }

    pub(crate) async fn share_offsets(&self, group: &str) -> Result<ShareOffsets> {
        let request = admin::describe_share_offsets([group]);
        self.retry_idempotent(async || {
            let found = only(self.call_coordinator(group, 1, &request).await?.1.groups)?;
            Error::check(found.error_code, None, || "read the group's offsets".into())
                .map(|()| ShareOffsets::of(&found))
        })
        .await
    }

    pub(crate) async fn is_share_group(&self, name: &str) -> bool {
        self.unrestricted(self.group(name))
            .await
            .is_ok_and(|it| it.is_share())
    }

    pub(super) async fn alter_share_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let request = admin::alter_share_offsets(group, offsets);
        self.retry_idempotent(async || {
            match admin::share_alteration_error(&self.call_coordinator(group, 0, &request).await?.1)
            {
                ErrorCode::NON_EMPTY_GROUP => {
                    Err(Error::new(Kind::Conflict, "the group has live members"))
                }
                code => Error::check(code, None, || "set the group's offsets".into()),
            }
        })
        .await
    }

    /// Each with the offsets that a consumer group of the same lag would have committed.
    pub(super) async fn share_groups_on(
        &self,
        node: BrokerId,
        group_ids: Vec<String>,
    ) -> Option<Vec<(Group, Offsets)>> {
        if group_ids.is_empty() {
            return Some(Vec::new());
        }
        let offsets = self
            .ask(
                node,
                1,
                &admin::describe_share_offsets(group_ids.iter().map(|it| &it[..])),
            )
            .await?
            .groups;
        let described = self
            .ask(
                node,
                1,
                &ShareGroupDescribeRequest {
                    group_ids,
                    ..Default::default()
                },
            )
            .await?
            .groups;
        let mut all = Vec::new();
        for (group, offsets) in described
            .into_iter()
            .zip(offsets)
            .filter(|it| [it.0.error_code, it.1.error_code] == [ErrorCode::NONE; 2])
        {
            let ShareOffsets { mut starts, lags } = ShareOffsets::of(&offsets);
            let bounds = self
                .known_bounds(&Vec::from_iter(lags.keys().cloned()))
                .await;
            starts.extend(
                lags.into_iter().filter_map(|(it, lag)| {
                    Some((it.clone(), bounds.get(&it)?.high_watermark - lag))
                }),
            );
            all.push((Group::of_share(group, node.0), starts));
        }
        Some(all)
    }
}
