//! The APIs that Kafka does not have. Their keys are far above Kafka's, and other clients ignore them.

use crate::wire::ErrorCode;

pub const FIRST_EXTENSION_KEY: i16 = 21_000;

// What PlanReassignments is to achieve.
pub const GOAL_REBALANCE: i8 = 0;
pub const GOAL_DRAIN: i8 = 1;
pub const GOAL_UNCORDON: i8 = 2;
pub const GOAL_RESIZE: i8 = 3;

api! {
    PlanReassignments, key 21_000, versions 0..=0, flexible 0;
    PlanReassignmentsRequest => PlanReassignmentsResponse
}

api! {
    DescribeTraffic, key 21_001, versions 0..=0, flexible 0;
    DescribeTrafficRequest => DescribeTrafficResponse
}

api! {
    DescribeGroupProgress, key 21_002, versions 0..=0, flexible 0;
    DescribeGroupProgressRequest => DescribeGroupProgressResponse
}

api! {
    ListRecordAges, key 21_003, versions 0..=0, flexible 0;
    ListRecordAgesRequest => ListRecordAgesResponse
}

api! {
    DescribeRemoteStorage, key 21_004, versions 0..=0, flexible 0;
    DescribeRemoteStorageRequest => DescribeRemoteStorageResponse
}

messages! {
    struct DescribeRemoteStorageRequest {
        /// The topic whose partitions to describe.
        topic: Option<String> [0.., null 0..],
    }

    struct DescribeRemoteStorageResponse {
        error_code: ErrorCode [0..],
        /// These two are the node's own, and the rest the cluster's.
        url: Option<String> [0.., null 0..],
        trouble: Option<String> [0.., null 0..],
        size_bytes: i64 [0..],
        last_point_age_ms: i64 [0..] = -1,
        /// What is still read from the store of the cluster that this one was restored from.
        origin_bytes: i64 [0..],
        origin_url: Option<String> [0.., null 0..],
        origin_kept_until_ms: i64 [0..] = -1,
        uncovered_topics: Vec<String> [0..],
        partitions: Vec<RemotePartition> [0..],
    }

    struct RemotePartition {
        partition_index: i32 [0..],
        end_offset: i64 [0..],
        size_bytes: i64 [0..],
    }

    struct PlanReassignmentsRequest {
        goal: i8 [0..],
        leaders_only: bool [0..],
        keeps_assigned: bool [0..],
        node_id: i32 [0..],
        may_shrink: bool [0..],
        topic: String [0..],
        replicas: u16 [0..],
        /// Bytes a second from each node, or 0 for none.
        throttle: i64 [0..],
        validate_only: bool [0..],
    }

    struct PlanReassignmentsResponse {
        error_code: ErrorCode [0..],
        error_message: Option<String> [0.., null 0..],
        moves: Vec<PlannedMove> [0..],
    }

    struct PlannedMove {
        topic: String [0..],
        partition_index: i32 [0..],
        from: Vec<i32> [0..],
        to: Vec<i32> [0..],
    }

    struct DescribeTrafficRequest {
        /// Of each kind, the busiest.
        rows_max: u16 [0..],
        connections_max: u16 [0..],
    }

    /// One node's counts over the last `window_ms`.
    struct DescribeTrafficResponse {
        error_code: ErrorCode [0..],
        window_ms: i64 [0..],
        total: TrafficRow [0..],
        topics: Vec<TrafficRow> [0..],
        partitions: Vec<TrafficRow> [0..],
        clients: Vec<TrafficRow> [0..],
        users: Vec<TrafficRow> [0..],
        connection_count: i32 [0..],
        connections: Vec<DescribedConnection> [0..],
    }

    struct TrafficRow {
        /// A topic or a client id.
        name: String [0..],
        user: String [0..],
        partition_index: i32 [0..],
        produced_bytes: i64 [0..],
        produced_records: i64 [0..],
        fetched_bytes: i64 [0..],
        requests: i64 [0..],
        errors: i64 [0..],
        throttled_ms: i64 [0..],
    }

    struct DescribedConnection {
        address: String [0..],
        software: String [0..],
        opened_ms: i64 [0..],
        /// Since it was opened.
        traffic: TrafficRow [0..],
    }

    struct DescribeGroupProgressRequest {
        group_id: String [0..],
    }

    struct DescribeGroupProgressResponse {
        error_code: ErrorCode [0..],
        /// Records a second, by the recent commits.
        consume_rate: f64 [0..],
        last_rebalance_ms: i64 [0..] = -1,
        last_rebalance_reason: Option<String> [0.., null 0..],
        commits: Vec<CommitTime> [0..],
        share_partitions: Vec<SharePartitionProgress> [0..],
    }

    struct SharePartitionProgress {
        topic: String [0..],
        partition_index: i32 [0..],
        in_flight: i64 [0..],
        delayed: i64 [0..],
        /// Since the group began to read the partition, or was reset.
        redeliveries: i64 [0..],
    }

    struct CommitTime {
        topic: String [0..],
        partition_index: i32 [0..],
        commit_ms: i64 [0..],
    }

    struct ListRecordAgesRequest {
        positions: Vec<RecordPosition> [0..],
    }

    struct RecordPosition {
        topic: String [0..],
        partition_index: i32 [0..],
        offset: i64 [0..],
    }

    /// In the order of the request.
    struct ListRecordAgesResponse {
        ages: Vec<RecordAge> [0..],
    }

    struct RecordAge {
        error_code: ErrorCode [0..],
        /// Of the first record from the offset on. 0 if there is none, and -1 if it has no time.
        age_ms: i64 [0..] = -1,
    }
}
