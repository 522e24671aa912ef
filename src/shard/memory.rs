//! How `--memory` is divided, and the limits that follow from it.
//!
//! Requests, replies, coordinators and compaction borrow from one pool for the node, so their
//! limits do not depend on the number of shards.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Settings, Timing};
use crate::io::{Budget, HUGE_PAGE, MemoryPool};
use crate::log::{DECOMPRESSED_BYTES_MAX, Options};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) const SHARD_BYTES_MIN: usize = 32 * MIB;
/// Code, stacks and the allocator's own needs.
const PROCESS_OVERHEAD_BYTES: usize = 8 * MIB;
const SHARD_OVERHEAD_BYTES: usize = 4 * MIB;
const MEMORY_PER_PARTITION: usize = 16 * KIB;
const MEMORY_PER_CONNECTION: usize = 32 * KIB;
/// What each usually takes. The two above leave room for the cases that take more.
const USUAL_REPLICA_BYTES: usize = 4 * KIB;
const USUAL_CONNECTION_BYTES: usize = 8 * KIB;
/// Of what a shard has to itself: its caches, its write buffers, and the floors in [`Memory`].
const SET_ASIDE_PERCENT: usize = 55;
/// Rings, pipes, the journal, the first listener, and files in use by one operation.
const DESCRIPTORS_PER_SHARD: usize = 48;
const OPEN_SEGMENTS_MAX: usize = 16_384;

/// Enough for the shards, the process, and a few connections and segments.
pub(crate) fn descriptors_min(shards: usize) -> usize {
    DESCRIPTORS_PER_SHARD * (shards + 2)
}

/// Each is for one shard, unless it says that it is for the node.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    /// For the node.
    pub(crate) memory_bytes: usize,
    pub(crate) log_options: Options,
    /// A hundredth of what a shard has to itself.
    pub(crate) percent_bytes: usize,
    /// For the node: what is left when the shards use all that is set aside for them.
    pub(crate) unreserved_bytes: usize,
    pub(crate) spliced_bytes: usize,
    /// On their way to one other shard.
    pub(crate) mesh_bytes: usize,
    /// For one new batch.
    pub(crate) decompressed_bytes: usize,
    /// The replicas that the node may hold.
    pub(crate) partitions: usize,
    /// For the keys of all the node's passes of compaction.
    pub(crate) offset_map_bytes: usize,
    /// The most that `max.connections` can allow on the node, and what sets that.
    pub(crate) connections_cap: (usize, &'static str),
    /// The descriptors that the node's segments may borrow while there is no connection.
    pub(crate) lendable_descriptors: usize,
    /// How long new metadata is kept from clients while its directories are created or removed.
    pub(crate) directory_wait: Duration,
}

impl Limits {
    pub(crate) fn new(
        settings: &Settings,
        memory_bytes: usize,
        shards: usize,
        descriptors: usize,
    ) -> Self {
        // Each shard has a socket and an epoll instance for each listener.
        let for_listeners = 2 * shards * (settings.kafka_listeners().len() - 1);
        let descriptors =
            descriptors.saturating_sub(DESCRIPTORS_PER_SHARD * (shards + 1) + for_listeners);
        let connections_cap = (
            memory_bytes / MEMORY_PER_CONNECTION,
            "(all that --memory allows)",
        )
            .min((descriptors * 3 / 4, "(all that `ulimit -Hn` allows)"));

        // `max.connections` may be raised later, up to the cap.
        let reserved = connections_cap.0;
        let segment_files = descriptors.saturating_sub(reserved);
        let share = memory_bytes / shards;
        let usable = share - SHARD_OVERHEAD_BYTES - PROCESS_OVERHEAD_BYTES / shards;
        let percent = |percent: usize| usable / 100 * percent;
        let journal_bytes = settings.journal_bytes.unwrap_or((share / 2).min(256 * MIB));
        Self {
            memory_bytes,
            log_options: Options {
                chunk_bytes: HUGE_PAGE,
                tail_cache_bytes: percent(24)
                    .min(settings.tail_cache_bytes.unwrap_or(usize::MAX))
                    .max(3 * HUGE_PAGE),
                recent_bytes: 32 * MIB,
                cold_cache_bytes: percent(10).max(2 * HUGE_PAGE),
                gather_bytes: percent(4).clamp(HUGE_PAGE, 16 * MIB),
                in_place_bytes_min: 32 * KIB,
                segment_write_bytes: settings.segment_write_bytes,
                segment_write_depth: settings.segment_write_depth,
                journal_linger: settings.journal_linger,
                journal_bytes: journal_bytes as u64,
                journal_bypass_bytes: settings.journal_bypass_bytes,
                journal_share_bytes: settings.journal_share_bytes,
                journal_overlap_bytes_min: 32 * KIB,
                read_ahead_bytes: settings.read_ahead_bytes,
                compaction_io_bytes: 256 * KIB,
                index_interval_bytes: 128 << 10,
                open_files_max: (segment_files / shards).clamp(8, OPEN_SEGMENTS_MAX),
                checkpoint_bytes: (journal_bytes as u64 / 2).max(128 << 20),
                checkpoint_interval: settings.checkpoint_interval,
                sync_filesystem_logs_min: 64,
                incremental_checkpoint_bytes_min: MIB,
            },
            percent_bytes: percent(1),
            unreserved_bytes: shards * percent(100 - SET_ASIDE_PERCENT),
            spliced_bytes: percent(9).max(2 * HUGE_PAGE),
            mesh_bytes: 8 * MIB,
            decompressed_bytes: (memory_bytes / 8).min(DECOMPRESSED_BYTES_MAX),
            offset_map_bytes: memory_bytes / 100 * 12,
            partitions: memory_bytes / MEMORY_PER_PARTITION,
            connections_cap,
            directory_wait: Timing::of(settings).tick(),
            // A quarter stays free for a burst of connections, and for those that are not counted.
            lendable_descriptors: reserved.saturating_sub(descriptors / 4),
        }
    }

    /// How many unused descriptors each shard's segments may borrow from connections.
    pub(super) fn descriptors_to_lend(&self, open_connections: usize, shards: usize) -> usize {
        (self.lendable_descriptors.saturating_sub(open_connections) / shards)
            .min(OPEN_SEGMENTS_MAX - self.log_options.open_files_max)
    }
}

/// What all shards borrow from. Each use has a limit, and together they have a lower one.
pub(crate) struct Pools {
    node: Arc<MemoryPool>,
    requests: Arc<MemoryPool>,
    medium_requests: Arc<MemoryPool>,
    large_requests: Arc<MemoryPool>,
    parked: Arc<MemoryPool>,
    rewritten: Arc<MemoryPool>,
    replies: Arc<MemoryPool>,
    large_replies: Arc<MemoryPool>,
    fetch_sessions: Arc<MemoryPool>,
    gateway: Arc<MemoryPool>,
    offset_maps: Arc<MemoryPool>,
    groups: Arc<MemoryPool>,
    transactions: Arc<MemoryPool>,
    producers: Arc<MemoryPool>,
}

impl Pools {
    pub(crate) fn new(limits: &Limits) -> Self {
        let memory_bytes = limits.memory_bytes;
        let node = MemoryPool::new(memory_bytes / 100 * 52, None);
        let percent = |percent| MemoryPool::new(memory_bytes / 100 * percent, Some(&node));
        Self {
            // These may stay for ever. They leave room for any one of the others to reach its limit.
            groups: percent(8),
            transactions: percent(10),
            producers: percent(15),
            fetch_sessions: percent(3),
            parked: percent(2),

            requests: percent(14),
            medium_requests: percent(10),
            large_requests: percent(11),
            rewritten: percent(3),
            replies: percent(9),
            large_replies: percent(12),
            gateway: percent(4),
            offset_maps: MemoryPool::new(limits.offset_map_bytes, Some(&node)),
            node,
        }
    }

    /// By how much the caches must shrink to keep the process within `--memory`.
    pub(super) fn shortfall(
        &self,
        limits: &Limits,
        (replicas, connections): (usize, usize),
    ) -> usize {
        (self.node.used() + replicas * USUAL_REPLICA_BYTES + connections * USUAL_CONNECTION_BYTES)
            .saturating_sub(limits.unreserved_bytes)
    }

    /// Each with its label in the metrics.
    pub(crate) fn named(&self) -> [(&'static str, &MemoryPool); 14] {
        [
            ("node", &self.node),
            ("requests", &self.requests),
            ("medium_requests", &self.medium_requests),
            ("large_requests", &self.large_requests),
            ("long_polls", &self.parked),
            ("rewritten_batches", &self.rewritten),
            ("replies", &self.replies),
            ("large_replies", &self.large_replies),
            ("fetch_sessions", &self.fetch_sessions),
            ("http", &self.gateway),
            ("offset_maps", &self.offset_maps),
            ("groups", &self.groups),
            ("transactions", &self.transactions),
            ("producers", &self.producers),
        ]
    }
}

/// The budgets of one shard. When one for connections is empty, their sockets wait.
pub(crate) struct Memory {
    /// Bytes read from sockets before it is known which requests they are.
    pub(crate) receive: Rc<Budget>,
    pub(crate) requests: Rc<Budget>,
    /// How much of `requests` may be promised to frames that are still arriving.
    pub(crate) arriving: Rc<Budget>,
    /// These two are apart, so that no request queues behind a much larger one that stalls.
    pub(crate) medium_requests: Rc<Budget>,
    pub(crate) large_requests: Rc<Budget>,
    /// Requests that wait for something to happen, such as long polls.
    pub(crate) parked: Rc<Budget>,
    /// Batches that had to be changed before they are stored.
    pub(crate) rewritten: Rc<Budget>,
    pub(crate) replies: Rc<Budget>,
    /// Those whose first batch is more than `replies` allows one fetch.
    pub(crate) large_replies: Rc<Budget>,
    pub(crate) fetch_sessions: Rc<Budget>,
    /// Bodies, lines and replies of the HTTP and text protocols.
    pub(crate) gateway: Rc<Budget>,
    /// The keys of one pass of compaction.
    pub(crate) offset_map: Rc<Budget>,
    /// Members and committed offsets.
    pub(crate) groups: Rc<Budget>,
    /// Transactional ids, and the lists of their partitions.
    pub(crate) transactions: Rc<Budget>,
    /// What partitions remember of idempotent producers.
    pub(crate) producers: Rc<Budget>,
}

impl Memory {
    pub(crate) fn for_requests(&self) -> impl Iterator<Item = &Rc<Budget>> {
        [&self.requests, &self.medium_requests, &self.large_requests].into_iter()
    }

    pub(super) fn new(limits: &Limits, pools: &Pools) -> Self {
        let percent = limits.percent_bytes;
        Self {
            receive: Budget::new(percent),
            requests: Budget::borrowing(2 * percent, &pools.requests),
            arriving: Budget::new(percent * 3 / 2),
            medium_requests: Budget::borrowing(percent, &pools.medium_requests),
            large_requests: Budget::borrowing(0, &pools.large_requests),
            parked: Budget::borrowing(percent / 4, &pools.parked),
            rewritten: Budget::borrowing(percent / 4, &pools.rewritten),
            replies: Budget::borrowing(2 * percent, &pools.replies),
            large_replies: Budget::borrowing(0, &pools.large_replies),
            fetch_sessions: Budget::borrowing(0, &pools.fetch_sessions),
            gateway: Budget::borrowing(percent / 4, &pools.gateway),
            offset_map: Budget::borrowing(percent / 4, &pools.offset_maps),
            groups: Budget::borrowing(0, &pools.groups),
            transactions: Budget::borrowing(0, &pools.transactions),
            producers: Budget::borrowing(0, &pools.producers),
        }
    }
}
