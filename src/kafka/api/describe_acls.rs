//! DescribeAcls v1-3.

use std::collections::BTreeMap;

use super::acl_filter::{check_enforced, matcher};
use super::error_of;
use crate::auth::USER_PREFIX;
use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeAclsRequest,
    _: i16,
) -> DescribeAclsResponse {
    let matcher = check_enforced(context.shard).and_then(|()| matcher(&request));
    let (error_code, error_message) = error_of(&matcher);
    let (view, mut by_resource) = (context.shard.view(), BTreeMap::<_, Vec<_>>::new());
    let all = view.image.security.acls.iter();
    for acl in all.filter(|acl| matcher.as_ref().is_ok_and(|matches| matches(acl))) {
        let resource = by_resource.entry((acl.kind, acl.pattern, acl.name));
        resource.or_default().push(AclDescription {
            principal: [USER_PREFIX, &acl.user].concat(),
            host: acl.grant.host,
            operation: acl.grant.operation as i8,
            permission_type: acl.grant.permission as i8,
        });
    }
    let resources = by_resource
        .into_iter()
        .map(|((kind, pattern, name), acls)| DescribeAclsResource {
            resource_type: kind as i8,
            resource_name: name,
            pattern_type: pattern as i8,
            acls,
        });
    DescribeAclsResponse {
        error_code,
        error_message,
        resources: resources.collect(),
        ..Default::default()
    }
}
