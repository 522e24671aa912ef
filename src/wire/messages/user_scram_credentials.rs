//! DescribeUserScramCredentials and AlterUserScramCredentials (KIP-554).

use bytes::Bytes;

use crate::wire::ErrorCode;

api! {
    DescribeUserScramCredentials, key 50, versions 0..=0, flexible 0;
    DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse
}

api! {
    AlterUserScramCredentials, key 51, versions 0..=0, flexible 0;
    AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse
}

messages! {
    struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<UserName>> [0.., null 0..],
    }

    struct UserName {
        name: String [0..],
    }

    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        results: Vec<DescribedUser> [0..],
    }

    struct DescribedUser {
        user: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        credential_infos: Vec<CredentialInfo> [0..],
    }

    struct CredentialInfo {
        mechanism: i8 [0..],
        iterations: i32 [0..],
    }

    struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion> [0..],
        upsertions: Vec<ScramCredentialUpsertion> [0..],
    }

    struct ScramCredentialDeletion {
        name: String [0..],
        mechanism: i8 [0..],
    }

    struct ScramCredentialUpsertion {
        name: String [0..],
        mechanism: i8 [0..],
        iterations: i32 [0..],
        salt: Bytes [0..],
        salted_password: Bytes [0..],
    }

    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<AlteredUser> [0..],
    }

    struct AlteredUser {
        user: String [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }
}
