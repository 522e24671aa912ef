//! CreateAcls v1-3. Unlike Kafka, it refuses a host or a principal that could never match.

use std::net::IpAddr;

use super::acl_filter::check_enforced;
use super::{error_of, invalid_request};
use crate::auth::acl::{Acl, CLUSTER_NAME, EVERY, Grant, Kind, Operation, Pattern, Permission};
use crate::auth::{NAME_BYTES_MAX, USER_PREFIX};
use crate::controller::{ApiError, SecurityChange};
use crate::kafka::context::Context;
use crate::wire::messages::*;

fn parse(asked: AclCreation) -> Result<Acl, &'static str> {
    let user = (asked.principal.strip_prefix(USER_PREFIX)).ok_or("A principal is User:NAME.")?;
    let acl = Acl {
        user: user.to_owned(),
        kind: Kind::from_code(asked.resource_type)
            .ok_or("A resource is a topic, a group, a transactional id or the cluster.")?,
        pattern: Pattern::from_code(asked.resource_pattern_type)
            .ok_or("A pattern is literal or prefixed.")?,
        name: asked.resource_name,
        grant: Grant {
            host: asked.host,
            operation: Operation::from_code(asked.operation).ok_or("The operation is unknown.")?,
            permission: Permission::from_code(asked.permission_type)
                .ok_or("A permission is allow or deny.")?,
        },
    };
    if [&acl.user, &acl.name]
        .iter()
        .any(|it| !(1..=NAME_BYTES_MAX).contains(&it.len()))
    {
        Err("The names in an ACL have 1 to 512 bytes.")
    } else if acl.kind == Kind::Cluster && acl.name != CLUSTER_NAME {
        Err("The cluster's name is kafka-cluster.")
    } else if acl.grant.host != EVERY && acl.grant.host.parse::<IpAddr>().is_err() {
        Err("A host is an IP address, or *.")
    } else {
        Ok(acl)
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: CreateAclsRequest,
    _: i16,
) -> CreateAclsResponse {
    let change = |asked| -> Result<_, ApiError> {
        check_enforced(context.shard)?;
        Ok(SecurityChange::AddAcl(
            parse(asked).map_err(invalid_request)?,
        ))
    };
    let changes = request.creations.into_iter().map(change).collect();
    let outcomes = context.shard.change_security(changes, false).await;
    let results = outcomes.iter().map(error_of);
    CreateAclsResponse {
        results: Vec::from_iter(
            results.map(|(error_code, error_message)| AclCreationResult {
                error_code,
                error_message,
            }),
        ),
        ..Default::default()
    }
}
