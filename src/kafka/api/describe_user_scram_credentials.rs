//! DescribeUserScramCredentials v0. The admin of `--admin-user` is not stored, and so not listed.

use std::collections::BTreeSet;

use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeUserScramCredentialsRequest,
    _: i16,
) -> DescribeUserScramCredentialsResponse {
    let users = &context.shard.view().image.security.users;
    let mut names = BTreeSet::from_iter(request.users.iter().flatten().map(|it| &it.name));
    if names.is_empty() {
        names.extend(users.keys());
    }
    let describe = |name: &String| {
        let stored = users.get(name);
        let infos = stored
            .into_iter()
            .flatten()
            .map(|(hash, it)| CredentialInfo {
                mechanism: *hash as i8,
                iterations: it.iterations as i32,
            });
        DescribedUser {
            user: name.clone(),
            error_code: stored.map_or(ErrorCode::RESOURCE_NOT_FOUND, |_| ErrorCode::NONE),
            error_message: stored.is_none().then(|| "There is no such user.".into()),
            credential_infos: infos.collect(),
        }
    };
    DescribeUserScramCredentialsResponse {
        results: names.into_iter().map(describe).collect(),
        ..Default::default()
    }
}
