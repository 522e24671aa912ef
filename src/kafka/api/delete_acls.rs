//! DeleteAcls v1-3. An ACL that several filters match is listed under the first.

use super::acl_filter::{check_enforced, matcher};
use super::error_of;
use crate::auth::USER_PREFIX;
use crate::controller::SecurityChange;
use crate::io::yield_now;
use crate::kafka::context::Context;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DeleteAclsRequest,
    _: i16,
) -> DeleteAclsResponse {
    let shard = context.shard;
    let mut remaining = Vec::from_iter(shard.view().image.security.acls.iter());
    let mut matched = Vec::new();
    for filter in &request.filters {
        let matcher = check_enforced(shard).and_then(|()| matcher(filter));
        matched.push(matcher.map(|it| Vec::from_iter(remaining.extract_if(.., |acl| it(acl)))));
        yield_now().await;
    }
    let removals = matched.iter().flatten().flatten();
    let removals = removals.map(|acl| Ok(SecurityChange::RemoveAcl(acl.clone())));
    let mut outcomes = shard
        .change_security(removals.collect(), false)
        .await
        .into_iter();
    let mut response = DeleteAclsResponse::default();
    for acls in matched {
        let (error_code, error_message) = error_of(&acls);
        let listed = (acls.into_iter().flatten().zip(&mut outcomes)).map(|(acl, outcome)| {
            let (error_code, error_message) = error_of(&outcome);
            DeleteAclsMatchingAcl {
                error_code,
                error_message,
                resource_type: acl.kind as i8,
                resource_name: acl.name,
                pattern_type: acl.pattern as i8,
                principal: [USER_PREFIX, &acl.user].concat(),
                host: acl.grant.host,
                operation: acl.grant.operation as i8,
                permission_type: acl.grant.permission as i8,
            }
        });
        response.filter_results.push(DeleteAclsFilterResult {
            error_code,
            error_message,
            matching_acls: listed.collect(),
        });
    }
    response
}
