//! Counters, gauges and histograms. Each shard counts in its own thread, without atomics;
//! a scrape collects one [`Sample`] from each.

mod activity;
pub(crate) mod clients;
mod exposition;
pub(crate) mod history;
mod stages;
pub(crate) mod traffic;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use activity::{ReplicaSample, activity};
pub(crate) use exposition::{GroupLag, NodeMetrics, TopicMetrics, render};
pub(crate) use stages::{Stage, produce_latencies, time, time_request};

use crate::wire::{Message, Request};

macro_rules! metrics {
    ($kind:ident { $($variant:ident = $name:literal: $help:literal,)* }) => {
        #[derive(Clone, Copy)]
        pub(crate) enum $kind { $($variant),* }

        impl $kind {
            /// Name and help text, in the order of the variants.
            const ALL: &[(&str, &str)] = &[$(($name, $help)),*];
        }
    };
}

metrics!(Counter {
    Requests = "requests": "Kafka requests read",
    HttpRequests = "http_requests": "HTTP requests read",
    ConnectionsAccepted = "connections_accepted": "Connections accepted on Kafka listeners, before they are passed to a shard",
    ConnectionsClosedOnError =  "connection_errors": "Connections closed for a bad request, a stall or a limit",
    AuthenticationFailures = "authentication_failures": "Wrong passwords, and nodes that could not prove that they belong",
    AuthorizationFailures = "authorization_failures": "Operations that no ACL allowed",
    ThrottledRequests = "throttled_requests": "Requests after which a client had to pause for its quota",
    AppendedBytes = "appended_bytes": "Bytes of record batches appended",
    AppendedRecords = "appended_records": "Records appended",
    JournalWrites = "journal_writes": "Group commits to the journal",
    JournalSharedWrites = "journal_shared_writes": "Times another shard's journal write took this shard's appends along",
    JournalBytes =  "journal_bytes": "Bytes written to the journal",
    SegmentWrites = "segment_writes": "Direct writes to segments",
    SegmentBytes = "segment_bytes": "Bytes written to segments",
    SegmentSyncs = "segment_syncs": "Syncs of segments",
    SegmentsDeleted = "segments_deleted": "Segments removed by retention or DeleteRecords",
    Compactions = "compactions": "Compaction passes completed",
    Checkpoints = "checkpoints": "Checkpoints written",
    FetchBytes = "fetch_bytes": "Record bytes in Fetch replies",
    FetchSplicedBytes = "fetch_spliced_bytes": "Record bytes spliced to sockets",
    FetchCopiedBytes = "fetch_copied_bytes": "Reply bytes copied because the client read too slowly",
    FetchColdReadBytes = "fetch_cold_read_bytes": "Bytes read from segments for clients",
    FetchSessionsEvicted = "fetch_sessions_evicted": "Idle fetch sessions ended to make room for others",
    OffsetCommits = "offset_commits": "Offsets committed, one for each partition",
    Rebalances = "rebalances": "New generations of classic groups, and new assignments of consumer groups",
    ShareRecordsDelivered = "share_records_delivered": "Records handed to members of share groups, each time",
    ShareRecordsRedelivered = "share_records_redelivered": "Those of them that had been handed out before",
    ShareRecordsAccepted = "share_records_accepted": "Records that members of share groups accepted",
    ShareRecordsReleased = "share_records_released": "Records that members of share groups released",
    ShareRecordsRejected = "share_records_rejected": "Records that members of share groups rejected",
    ShareLocksExpired = "share_locks_expired": "Records whose member did not acknowledge them in time",
    ShareDeadLetters = "share_dead_letters": "Records written to dead-letter topics",
    ShareInvalidDelays = "share_invalid_delays": "Records delivered at once because their ringmill-deliver-at is not a time",
    TransactionsCommitted = "transactions_committed": "Transactions committed, with all their markers written",
    TransactionsAborted = "transactions_aborted": "Transactions aborted, by their producers, by successors or by timeout",
    ReplicatedBytes = "replicated_bytes": "Record bytes sent to followers",
    LeaderElections = "leader_elections": "Times a partition here became the leader",
    IsrShrinks = "isr_shrinks": "Replicas that left an ISR, as counted by the controller",
    IsrExpands = "isr_expands": "Replicas that joined an ISR, as counted by the controller",
    ReplicaTruncations = "replica_truncations": "Times a follower cut records that its leader lacked",
    ReplicaTruncationsRefused = "replica_truncations_refused": "Times a follower kept committed records that its leader lacked",
    ReplicaResets = "replica_resets": "Times a follower began anew at its leader's start",
    PartitionWork = "partition_work": "What balancing evens out: bytes appended, and 4,096 for each append or read",
    PartitionsMoved = "partitions_moved": "Partitions taken over from a busier shard",
    ConnectionsMoved = "connections_moved": "Connections taken over from another shard",
    RemoteRequests = "remote_requests": "Calls to object storage",
    RemoteErrors = "remote_errors": "Calls to object storage that failed, or found an object missing or damaged",
    RemoteUploadedBytes = "remote_uploaded_bytes": "Bytes of records and indexes uploaded",
    RemoteReadBytes = "remote_read_bytes": "Bytes of records and indexes read from object storage",
    RemoteObjectsDeleted = "remote_objects_deleted": "Objects deleted because no restore point needs them",
    LogLinesDropped = "log_lines_dropped": "Lines left out of the log by its rate limit",
    MeshMessages = "mesh_messages": "Messages sent to other shards",
    MeshBatches = "mesh_batches": "Batches that those messages went in",
    Allocations = "allocations": "Heap allocations",
    SystemCalls = "system_calls": "System calls to receive, to send and to enter the ring",
    Parks = "parks": "Times the shard had no work, and waited in the kernel for a wake-up",
    Stalls =  "stalls": "Times the shard had work and made no progress for half a second",
});

metrics!(Gauge {
    Partitions = "partitions": "Partitions owned",
    PartitionsOffline = "partitions_offline": "Partitions that refuse appends because of damage or a disk error",
    PartitionsLed = "partitions_led": "Partitions that this node leads",
    PartitionsUnderReplicated = "partitions_under_replicated": "Partitions led that have a replica out of sync",
    PartitionsUnderMinIsr = "partitions_under_min_isr": "Partitions led that refuse acks=all for want of replicas",
    LogBytes = "log_bytes": "Bytes of record batches stored",
    RemoteLagBytes = "remote_lag_bytes": "Bytes of the tiered partitions led that are not uploaded yet",
    RemoteFailing = "remote_failing": "1 while object storage cannot be used, or no restore point can be made",
    DiskFull = "disk_full": "1 while writes are refused for want of disk space",
    Connections = "connections": "Open Kafka connections",
    FetchSessions = "fetch_sessions": "Open fetch sessions",
    Groups = "groups": "Groups coordinated",
    GroupMemoryBytes = "group_memory_bytes": "Memory counted for members and committed offsets",
    ShareRecordsInFlight = "share_records_in_flight": "Records that members of share groups hold",
    ShareDeadLettersWaiting = "share_dead_letters_waiting": "Records that wait to be written to a dead-letter topic",
    TransactionalIds = "transactional_ids": "Transactional ids coordinated",
    TransactionsOpen = "transactions_open": "Transactions that have begun and not yet ended",
    TailCacheBytes = "tail_cache_bytes": "Memory in the tail cache",
    RequestMemoryBytes = "request_memory_bytes": "Memory reserved for requests",
    ReplyMemoryBytes = "reply_memory_bytes": "Memory held by Fetch replies and sessions",
    SplicedHeldBytes = "spliced_held_bytes": "Record bytes that were spliced to sockets, which may still hold them",
    RequestsWaiting = "requests_waiting": "Requests that wait for memory",
    AppendsWaiting = "appends_waiting": "Batches that wait for room in the tail cache, and so for the disk",
    MeshWaiting = "mesh_waiting": "Calls that wait for another shard to take earlier ones",
    DiskOperations = "disk_operations": "Reads, writes and syncs in flight",
});

/// By API and error code.
type Errors = BTreeMap<(&'static str, i16), u64>;

thread_local! {
    static ERRORS: RefCell<Errors> = const { RefCell::new(Errors::new()) };
    static COUNTS: [Cell<u64>; Counter::ALL.len()] = const { [const { Cell::new(0) }; Counter::ALL.len()] };
}

pub(crate) fn add(counter: Counter, amount: usize) {
    COUNTS.with(|counts| counts[counter as usize].update(|count| count + amount as u64));
}

/// Counts the errors in a response, and returns how many it has.
pub(crate) fn count_errors<R: Request>(response: &R::Response) -> u64 {
    let mut count = 0;
    response.for_each_error(&mut |code| {
        count += 1;
        ERRORS.with_borrow_mut(|errors| *errors.entry((R::NAME, code.0)).or_default() += 1);
    });
    count
}

/// One shard's metrics at one moment.
pub(crate) struct Sample {
    counters: [u64; Counter::ALL.len()],
    gauges: [u64; Gauge::ALL.len()],
    stages: stages::Stages,
    /// By API.
    requests: Vec<(&'static str, stages::Histogram)>,
    errors: Errors,
    cpu_time: Duration,
}

impl Sample {
    pub(crate) fn of_this_shard(cpu_time: Duration) -> Self {
        Self {
            counters: COUNTS.with(|counts| counts.each_ref().map(Cell::get)),
            gauges: [0; _],
            stages: stages::of_this_shard(),
            requests: stages::requests_of_this_shard(),
            errors: ERRORS.with_borrow(Errors::clone),
            cpu_time,
        }
    }

    pub(crate) fn set_counter(&mut self, counter: Counter, value: u64) {
        self.counters[counter as usize] = value;
    }

    pub(crate) fn add_to_gauge(&mut self, gauge: Gauge, value: usize) {
        self.gauges[gauge as usize] += value as u64;
    }
}
