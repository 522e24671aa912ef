//! Users and ACLs.

use super::{Client, Error, Result, only};
use crate::auth::scram::{Hash, ITERATIONS, new_salt};
use crate::wire::ErrorCode;
use crate::wire::messages::*;

impl Client {
    pub(crate) fn users(&mut self) -> Result<Vec<DescribedUser>> {
        self.retrying(|it| {
            let reply = it.call_any(&DescribeUserScramCredentialsRequest::default())?;
            Error::check(reply.error_code, reply.error_message, || {
                "list the users".into()
            })?;
            Ok(reply.results)
        })
    }

    fn alter_user(&mut self, request: &AlterUserScramCredentialsRequest, what: &str) -> Result<()> {
        self.retrying(|it| {
            let result = only(it.call_controller(request)?.results)?;
            Error::check(result.error_code, result.error_message, || what.to_owned())
        })
    }

    /// Sets both SCRAM mechanisms in separate requests, since Kafka accepts one change per user in
    /// each.
    pub(crate) fn set_password(&mut self, user: &str, password: &[u8]) -> Result<()> {
        Hash::ALL.iter().try_for_each(|hash| {
            let (salt, iterations) = (new_salt(), *ITERATIONS.start());
            let upsertions = vec![ScramCredentialUpsertion {
                name: user.to_owned(),
                mechanism: *hash as i8,
                iterations: iterations as i32,
                salted_password: hash.salted(password, &salt, iterations).into(),
                salt: salt.into(),
            }];
            let request = AlterUserScramCredentialsRequest {
                upsertions,
                ..Default::default()
            };
            self.alter_user(&request, &format!("set the password of {user:?}"))
        })
    }

    pub(crate) fn delete_user(&mut self, user: &str) -> Result<()> {
        let mut outcome = Err(Error::Missing(format!("the user {user:?}")));
        for hash in Hash::ALL {
            let deletions = vec![ScramCredentialDeletion {
                name: user.to_owned(),
                mechanism: *hash as i8,
            }];
            let request = AlterUserScramCredentialsRequest {
                deletions,
                ..Default::default()
            };
            match self.alter_user(&request, &format!("delete {user:?}")) {
                Err(error) if error.code() == Some(ErrorCode::RESOURCE_NOT_FOUND) => {}
                deleted => outcome = Ok(deleted?),
            }
        }
        outcome
    }

    pub(crate) fn acls(&mut self, filter: &AclFilter) -> Result<Vec<AclCreation>> {
        let resources = self.retrying(|it| {
            let reply = it.call_any(filter)?;
            Error::check(reply.error_code, reply.error_message, || {
                "list the ACLs".into()
            })?;
            Ok(reply.resources)
        })?;
        let flat = resources.into_iter().flat_map(|resource| {
            resource.acls.into_iter().map(move |acl| AclCreation {
                resource_type: resource.resource_type,
                resource_name: resource.resource_name.clone(),
                resource_pattern_type: resource.pattern_type,
                principal: acl.principal,
                host: acl.host,
                operation: acl.operation,
                permission_type: acl.permission_type,
            })
        });
        Ok(flat.collect())
    }

    pub(crate) fn create_acls(&mut self, creations: Vec<AclCreation>) -> Result<()> {
        let request = CreateAclsRequest { creations };
        self.retrying(|it| {
            (it.call_controller(&request)?.results.into_iter()).try_for_each(|result| {
                Error::check(result.error_code, result.error_message, || {
                    "add an ACL".into()
                })
            })
        })
    }

    /// Returns how many ACLs were deleted.
    pub(crate) fn delete_acls(&mut self, acls: Vec<AclCreation>) -> Result<usize> {
        let exactly = |acl: AclCreation| AclFilter {
            resource_type_filter: acl.resource_type,
            resource_name_filter: Some(acl.resource_name),
            pattern_type_filter: acl.resource_pattern_type,
            principal_filter: Some(acl.principal),
            host_filter: Some(acl.host),
            operation: acl.operation,
            permission_type: acl.permission_type,
        };
        let request = DeleteAclsRequest {
            filters: acls.into_iter().map(exactly).collect(),
        };
        self.retrying(|it| {
            let (what, mut count) = (|| "delete an ACL".into(), 0);
            for result in it.call_controller(&request)?.filter_results {
                Error::check(result.error_code, result.error_message, what)?;
                for acl in result.matching_acls {
                    Error::check(acl.error_code, acl.error_message, what)?;
                    count += 1;
                }
            }
            Ok(count)
        })
    }
}
