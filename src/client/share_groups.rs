//! Describing share groups, and managing their start offsets and settings.

use super::groups::check;
use super::routing::CoordinatorType;
use super::{Client, Error, Offsets, Result, only};
use crate::admin::{self, ShareOffsets};
use crate::wire::described::Group;
use crate::wire::messages::*;

const GROUP_RESOURCE: i8 = 32;

impl Client {
    pub(super) fn share_group(&mut self, name: &str, coordinator: i32) -> Result<Group> {
        let request = ShareGroupDescribeRequest {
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
        Ok(Group::of_share(group, coordinator))
    }

    pub(crate) fn share_offsets(&mut self, group: &str) -> Result<ShareOffsets> {
        let request = admin::describe_share_offsets([group]);
        self.retrying(|it| {
            let found = only(
                it.call_coordinator(CoordinatorType::Group, group, &request)?
                    .groups,
            )?;
            check(group, "read the offsets of", found.error_code, None)
                .map(|()| ShareOffsets::of(&found))
        })
    }

    pub(crate) fn alter_share_offsets(&mut self, group: &str, offsets: &Offsets) -> Result<()> {
        let request = admin::alter_share_offsets(group, offsets);
        self.retrying(|it| {
            let reply = it.call_coordinator(CoordinatorType::Group, group, &request)?;
            check(
                group,
                "set the offsets of",
                admin::share_alteration_error(&reply),
                None,
            )
        })
    }

    pub(crate) fn delete_share_offsets(&mut self, group: &str, topic: &str) -> Result<()> {
        let request = DeleteShareGroupOffsetsRequest {
            group_id: group.to_owned(),
            topics: vec![DeleteShareOffsetsTopic {
                topic_name: topic.to_owned(),
            }],
        };
        let reply = self.retrying(|it| {
            let reply = it.call_coordinator(CoordinatorType::Group, group, &request)?;
            check(group, "delete offsets of", reply.error_code, None).map(|()| reply)
        })?;
        let result = only(reply.responses)?;
        check(
            group,
            "delete offsets of",
            result.error_code,
            result.error_message,
        )
    }

    pub(super) fn replace_group_settings(
        &mut self,
        group: &str,
        settings: &[(String, String)],
    ) -> Result<()> {
        let configs = settings.iter().map(|(name, value)| AlterableConfig {
            name: name.clone(),
            value: Some(value.clone()),
        });
        let resource = AlterConfigsResource {
            resource_type: GROUP_RESOURCE,
            resource_name: group.to_owned(),
            configs: configs.collect(),
        };
        let request = AlterConfigsRequest {
            resources: vec![resource],
            validate_only: false,
        };
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.responses)?;
            Error::check(result.error_code, result.error_message, || {
                format!("alter group {group:?}")
            })
        })
    }

    /// `None` returns a setting to its default.
    pub(crate) fn configure_group(&mut self, group: &str, edits: super::ConfigEdits) -> Result<()> {
        let mut request = admin::alter_topic_configs(&[(group.to_owned(), edits)], false);
        request.resources[0].resource_type = GROUP_RESOURCE;
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.responses)?;
            Error::check(result.error_code, result.error_message, || {
                format!("alter group {group:?}")
            })
        })
    }

    pub(crate) fn group_settings(
        &mut self,
        group: &str,
    ) -> Result<Vec<DescribeConfigsResourceResult>> {
        let resource = DescribeConfigsResource {
            resource_type: GROUP_RESOURCE,
            resource_name: group.to_owned(),
            configuration_keys: None,
        };
        let request = DescribeConfigsRequest {
            resources: vec![resource],
            ..Default::default()
        };
        self.retrying(|it| {
            let result = only(it.call_controller(&request)?.results)?;
            Error::check(result.error_code, result.error_message, || {
                format!("read the settings of group {group:?}")
            })
            .map(|()| result.configs)
        })
    }
}
