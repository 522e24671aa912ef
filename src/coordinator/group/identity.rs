//! Which member a request comes from, in either protocol.

use std::collections::BTreeMap;

use crate::wire::ErrorCode;
use crate::wire::messages::{MemberIdentity, SyncGroupRequest};

/// The member id, instance id and generation that a request carries.
pub(super) struct MemberClaim<'a> {
    pub(super) member_id: &'a str,
    pub(super) instance_id: Option<&'a str>,
    pub(super) generation: i32,
}

impl<'a> From<&'a SyncGroupRequest> for MemberClaim<'a> {
    fn from(request: &'a SyncGroupRequest) -> Self {
        Self {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        }
    }
}

/// `instances` maps instance ids to member ids.
pub(super) fn check_instance_id(
    instances: &BTreeMap<String, String>,
    member_id: &str,
    instance_id: Option<&str>,
) -> Result<(), ErrorCode> {
    match instance_id.map(|it| instances.get(it)) {
        Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        Some(Some(holder)) if holder != member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
        _ => Ok(()),
    }
}

/// An operator names a static member by its instance id alone.
pub(super) fn leaving_member_id(
    instances: &BTreeMap<String, String>,
    who: &MemberIdentity,
) -> Result<String, ErrorCode> {
    let instance = who.group_instance_id.as_deref();
    match instance.and_then(|it| instances.get(it)) {
        Some(holder) if who.member_id.is_empty() => Ok(holder.clone()),
        _ => check_instance_id(instances, &who.member_id, instance).map(|()| who.member_id.clone()),
    }
}

pub(super) fn error_code_of(outcome: Result<(), ErrorCode>) -> ErrorCode {
    outcome.err().unwrap_or_default()
}
