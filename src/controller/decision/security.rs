//! Decisions about users, ACLs and quotas. No I/O.

use std::collections::BTreeMap;

use super::delta::MetadataDelta;
use crate::auth::{ACLS_MAX, QUOTAS_MAX, SecurityRecord, USERS_MAX};
use crate::controller::{ApiError, SecurityChange};
use crate::metadata::record::Record;
use crate::wire::ErrorCode;

fn edited<K: Ord + Clone, V: Clone>(
    before: Option<&BTreeMap<K, V>>,
    edits: BTreeMap<K, Option<V>>,
) -> BTreeMap<K, V> {
    let mut after = before.cloned().unwrap_or_default();
    after.retain(|key, _| !edits.contains_key(key));
    after.extend((edits.into_iter()).filter_map(|(key, value)| Some((key, value?))));
    after
}

fn check_room(is_new: bool, count: usize, limit: usize, what: &str) -> Result<(), ApiError> {
    (!is_new || count < limit).then_some(()).ok_or_else(|| {
        let message = format!("A cluster has at most {limit} {what}.");
        ApiError::new(ErrorCode::POLICY_VIOLATION, message)
    })
}

impl MetadataDelta<'_> {
    pub(in crate::controller) fn change_security(
        &mut self,
        change: SecurityChange,
    ) -> Result<(), ApiError> {
        let security = &self.image.security;
        let record = match change {
            SecurityChange::User(name, edits) => {
                let before = security.users.get(&name);
                let has = |hash| before.is_some_and(|it| it.contains_key(hash));
                if edits.iter().any(|(hash, new)| new.is_none() && !has(hash)) {
                    let message = "There is no such credential.";
                    return Err(ApiError::new(ErrorCode::RESOURCE_NOT_FOUND, message));
                }
                check_room(before.is_none(), security.users.len(), USERS_MAX, "users")?;
                SecurityRecord::User(name, edited(before, edits))
            }
            SecurityChange::AddAcl(acl) if security.acls.contains(&acl) => return Ok(()),
            SecurityChange::AddAcl(acl) => {
                check_room(true, security.acls.count(), ACLS_MAX, "ACLs")?;
                SecurityRecord::AclAdded(acl)
            }
            SecurityChange::RemoveAcl(acl) => SecurityRecord::AclRemoved(acl),
            SecurityChange::Quota(entity, edits) => {
                let before = security.quotas.get(&entity);
                let after = edited(before, edits);
                check_room(
                    before.is_none() && !after.is_empty(),
                    security.quota_count(),
                    QUOTAS_MAX,
                    "quotas",
                )?;
                SecurityRecord::Quota(entity, after)
            }
            SecurityChange::ConnectionQuota(address, rate) => {
                let is_new = rate.is_some() && !security.connection_quotas.contains_key(&address);
                check_room(is_new, security.quota_count(), QUOTAS_MAX, "quotas")?;
                SecurityRecord::ConnectionQuota(address, rate)
            }
        };
        self.record(Record::SecurityChanged(record));
        Ok(())
    }
}
