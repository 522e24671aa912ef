//! DescribeAcls, CreateAcls and DeleteAcls.

use crate::wire::ErrorCode;

api! {
    DescribeAcls, key 29, versions 1..=3, flexible 2;
    DescribeAclsRequest => DescribeAclsResponse
}

api! {
    CreateAcls, key 30, versions 1..=3, flexible 2;
    CreateAclsRequest => CreateAclsResponse
}

api! {
    DeleteAcls, key 31, versions 1..=3, flexible 2;
    DeleteAclsRequest => DeleteAclsResponse
}

/// A whole DescribeAcls request is one.
pub type AclFilter = DescribeAclsRequest;

messages! {
    struct DescribeAclsRequest {
        resource_type_filter: i8 [0..],
        resource_name_filter: Option<String> [0.., null 0..],
        pattern_type_filter: i8 [1..] = 3,
        principal_filter: Option<String> [0.., null 0..],
        host_filter: Option<String> [0.., null 0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    struct DescribeAclsResponse {
        throttle_time_ms: i32 [0..],
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        resources: Vec<DescribeAclsResource> [0..],
    }

    struct DescribeAclsResource {
        resource_type: i8 [0..],
        resource_name: String [0..],
        pattern_type: i8 [1..] = 3,
        acls: Vec<AclDescription> [0..],
    }

    struct AclDescription {
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    struct CreateAclsRequest {
        creations: Vec<AclCreation> [0..],
    }

    struct AclCreation {
        resource_type: i8 [0..],
        resource_name: String [0..],
        resource_pattern_type: i8 [1..] = 3,
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }

    struct CreateAclsResponse {
        throttle_time_ms: i32 [0..],
        results: Vec<AclCreationResult> [0..],
    }

    struct AclCreationResult {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
    }

    struct DeleteAclsRequest {
        filters: Vec<AclFilter> [0..],
    }

    struct DeleteAclsResponse {
        throttle_time_ms: i32 [0..],
        filter_results: Vec<DeleteAclsFilterResult> [0..],
    }

    struct DeleteAclsFilterResult {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        matching_acls: Vec<DeleteAclsMatchingAcl> [0..],
    }

    struct DeleteAclsMatchingAcl {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        resource_type: i8 [0..],
        resource_name: String [0..],
        pattern_type: i8 [1..] = 3,
        principal: String [0..],
        host: String [0..],
        operation: i8 [0..],
        permission_type: i8 [0..],
    }
}
