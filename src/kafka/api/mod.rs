//! One handler for each API. A handler translates; the work is the shard's.

mod acl_filter;
pub(super) mod add_offsets_to_txn;
pub(super) mod add_partitions_to_txn;
pub(super) mod add_raft_voter;
pub(super) mod alter_client_quotas;
pub(super) mod alter_configs;
pub(super) mod alter_partition_reassignments;
pub(super) mod alter_replica_log_dirs;
pub(super) mod alter_share_group_offsets;
pub(super) mod alter_user_scram_credentials;
pub(super) mod api_versions;
mod config_resource;
pub(super) mod consumer_group_describe;
pub(super) mod consumer_group_heartbeat;
pub(super) mod create_acls;
pub(super) mod create_partitions;
pub(super) mod create_topics;
pub(super) mod delete_acls;
pub(super) mod delete_groups;
pub(super) mod delete_records;
pub(super) mod delete_share_group_offsets;
pub(super) mod delete_topics;
pub(super) mod describe_acls;
pub(super) mod describe_client_quotas;
pub(super) mod describe_cluster;
pub(super) mod describe_configs;
pub(super) mod describe_group_progress;
pub(super) mod describe_groups;
pub(super) mod describe_log_dirs;
pub(super) mod describe_producers;
pub(super) mod describe_quorum;
pub(super) mod describe_remote_storage;
pub(super) mod describe_share_group_offsets;
pub(super) mod describe_topic_partitions;
pub(super) mod describe_traffic;
pub(super) mod describe_transactions;
pub(super) mod describe_user_scram_credentials;
pub(super) mod elect_leaders;
pub(super) mod end_txn;
pub(super) mod fetch;
pub(super) mod find_coordinator;
pub(super) mod get_telemetry_subscriptions;
mod group_calls;
pub(super) mod heartbeat;
pub(super) mod incremental_alter_configs;
pub(super) mod init_producer_id;
pub(super) mod join_group;
mod leaders;
pub(super) mod leave_group;
pub(super) mod list_config_resources;
pub(super) mod list_groups;
pub(super) mod list_offsets;
pub(super) mod list_partition_reassignments;
pub(super) mod list_record_ages;
pub(super) mod list_transactions;
pub(super) mod metadata;
pub(super) mod offset_commit;
pub(super) mod offset_delete;
pub(super) mod offset_fetch;
pub(super) mod offset_for_leader_epoch;
pub(super) mod plan_reassignments;
pub(super) mod produce;
mod produce_check;
mod produce_pool;
pub(super) mod push_telemetry;
pub(super) mod remove_raft_voter;
pub(super) mod sasl_authenticate;
pub(super) mod sasl_handshake;
pub(super) mod share_acknowledge;
pub(super) mod share_fetch;
pub(super) mod share_group_describe;
pub(super) mod share_group_heartbeat;
pub(super) mod sync_group;
mod topic_changes;
mod transaction_calls;
pub(super) mod txn_offset_commit;
pub(super) mod unregister_broker;
pub(super) mod update_features;
mod voter_change;
pub(super) mod write_txn_markers;

use crate::controller::ApiError;
use crate::controller::check_topic_name;
use crate::wire::ErrorCode;

/// Every operation on each kind of resource, as bits. The authorizer clears those that are not allowed.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

/// Clients from before KAFKA_STORAGE_ERROR would not retry it.
fn for_client(code: ErrorCode, knows_storage_error: bool) -> ErrorCode {
    if code == ErrorCode::KAFKA_STORAGE_ERROR && !knows_storage_error {
        ErrorCode::NOT_LEADER_OR_FOLLOWER
    } else {
        code
    }
}

fn error_of<T>(outcome: &Result<T, ApiError>) -> (ErrorCode, Option<String>) {
    let refusal = outcome.as_ref().err();
    (refusal.map(|it| (it.code, Some(it.message.clone())))).unwrap_or_default()
}

/// For a name that is copied for each of its partitions. One that no topic can have becomes empty.
fn bounded_name(name: &str) -> String {
    check_topic_name(name).map_or(String::new(), |()| name.to_owned())
}

fn invalid_request(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REQUEST, message)
}
