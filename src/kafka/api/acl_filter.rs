//! What the handlers of the ACL APIs share.

use super::invalid_request;
use crate::auth::USER_PREFIX;
use crate::auth::acl::{Acl, Kind, Operation, Pattern, Permission};
use crate::controller::ApiError;
use crate::shard::Shard;
use crate::wire::ErrorCode;
use crate::wire::messages::AclFilter;

const UNKNOWN: i8 = 0;
const ANY: i8 = 1;
/// Every pattern that covers the filter's name.
const MATCH: i8 = 2;

/// ACLs that nothing enforces would only look like protection.
pub(super) fn check_enforced(shard: &Shard) -> Result<(), ApiError> {
    let message = "ACLs need a broker that runs with --auth sasl.";
    (shard.settings().needs_login.then_some(()))
        .ok_or_else(|| ApiError::new(ErrorCode::SECURITY_DISABLED, message))
}

fn fits<T: PartialEq>(code: i8, decode: fn(i8) -> Option<T>, value: T) -> bool {
    code == ANY || decode(code) == Some(value)
}

pub(super) fn matcher(filter: &AclFilter) -> Result<impl Fn(&Acl) -> bool, ApiError> {
    let (kind, pattern) = (filter.resource_type_filter, filter.pattern_type_filter);
    if [kind, pattern, filter.operation, filter.permission_type].contains(&UNKNOWN) {
        return Err(invalid_request("A filter has a field that is UNKNOWN."));
    }
    Ok(move |acl: &Acl| {
        let is_named = |name: &String| match pattern {
            MATCH => acl.covers(name),
            _ => acl.name == *name,
        };
        let is_user = |it: &String| it.strip_prefix(USER_PREFIX) == Some(&acl.user);
        fits(kind, Kind::from_code, acl.kind)
            && (pattern == MATCH || fits(pattern, Pattern::from_code, acl.pattern))
            && filter.resource_name_filter.as_ref().is_none_or(is_named)
            && filter.principal_filter.as_ref().is_none_or(is_user)
            && (filter.host_filter.as_ref()).is_none_or(|host| *host == acl.grant.host)
            && fits(filter.operation, Operation::from_code, acl.grant.operation)
            && fits(
                filter.permission_type,
                Permission::from_code,
                acl.grant.permission,
            )
    })
}
