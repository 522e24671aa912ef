//! What a run asks of a cluster besides its topics: producer ids, groups and settings.

use std::collections::BTreeMap;

use ringmill::wire::ErrorCode;
use ringmill::wire::messages::*;

use super::admin::Admin;
use super::cluster::{Cluster, address, address_of, metadata_request, only};
use crate::error::{Error, Result};

const BROKER_RESOURCE: i8 = 4;

impl Cluster {
    /// The id and its epoch.
    pub fn new_producer_id(&mut self) -> Result<(i64, i16)> {
        let reply = self.controller()?.call(&InitProducerIdRequest::default())?;
        Error::check(reply.error_code, &None, || "give a producer id".into())?;
        Ok((reply.producer_id, reply.producer_epoch))
    }

    pub fn delete_group(
        &mut self,
        group: &str,
        members: impl Iterator<Item = String>,
    ) -> Result<()> {
        let mut coordinator = Admin::connect(&find_coordinator(&mut self.controller()?, group)?)?;
        for member_id in members.filter(|id| !id.is_empty()) {
            let who = MemberIdentity {
                member_id: member_id.clone(),
                ..Default::default()
            };
            coordinator.call(&LeaveGroupRequest {
                group_id: group.to_owned(),
                member_id,
                members: vec![who],
            })?;
        }
        let groups_names = vec![group.to_owned()];
        match only(
            coordinator
                .call(&DeleteGroupsRequest { groups_names })?
                .results,
        )?
        .error_code
        {
            ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
            code => Error::check(code, &None, || "delete a group".into()),
        }
    }

    /// Of one broker. It withholds those that are secret.
    pub fn broker_settings(&mut self) -> Result<BTreeMap<String, String>> {
        let brokers = self.metadata(&metadata_request(&[]))?.brokers;
        let broker = brokers.iter().min_by_key(|it| it.node_id);
        let broker = broker.ok_or_else(|| Error::bad_reply("it lists no broker"))?;
        let request = DescribeConfigsRequest {
            resources: vec![DescribeConfigsResource {
                resource_type: BROKER_RESOURCE,
                resource_name: broker.node_id.to_string(),
                configuration_keys: None,
            }],
            ..Default::default()
        };
        let configs = only(Admin::connect(&address_of(broker))?.call(&request)?.results)?.configs;
        Ok(configs
            .into_iter()
            .filter_map(|it| Some((it.name, it.value?)))
            .collect())
    }
}

/// Its address.
pub(super) fn find_coordinator(admin: &mut Admin, group: &str) -> Result<String> {
    let request = FindCoordinatorRequest {
        key: group.to_owned(),
        coordinator_keys: vec![group.to_owned()],
        ..Default::default()
    };
    let mut reply = admin.call(&request)?;
    let (code, message, address) = match reply.coordinators.pop() {
        Some(it) => (it.error_code, it.error_message, address(&it.host, it.port)),
        None => (
            reply.error_code,
            reply.error_message,
            address(&reply.host, reply.port),
        ),
    };
    Error::check(code, &message, || "name a group's coordinator".into())?;
    Ok(address)
}
