//! How `--memory` is divided, and the limits that follow from it.

use std::rc::Rc;

use crate::config::Settings;
use crate::io::{Budget, HUGE_PAGE};
use crate::log::Options;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) const SHARD_BYTES_MIN: usize = 32 * MIB;
/// Code, stacks and the allocator's own needs.
const PROCESS_OVERHEAD_BYTES: usize = 8 * MIB;
const SHARD_OVERHEAD_BYTES: usize = 4 * MIB;
const PARTITIONS_MAX: usize = 100_000;
const MEMORY_PER_PARTITION: usize = 16 * KIB;
const MEMORY_PER_CONNECTION: usize = 32 * KIB;
const MEMORY_PER_PRODUCER: usize = 400;
/// Rings, pipes, the journal, the first listener, and files in use by one operation.
const DESCRIPTORS_PER_SHARD: usize = 48;
const OPEN_SEGMENTS_MAX: usize = 16_384;

/// Enough for the shards, the process, and a few connections and segments.
pub(crate) fn descriptors_min(shards: usize) -> usize {
    DESCRIPTORS_PER_SHARD * (shards + 2)
}

/// Each is for one shard, except `memory_bytes` and the last three.
#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) memory_bytes: usize,
    pub(crate) log_options: Options,
    /// Bytes read from sockets before it is known which requests they are.
    pub(crate) receive_bytes: usize,
    pub(crate) requests_bytes: usize,
    /// Requests that wait for something to happen, such as long polls.
    pub(crate) parked_bytes: usize,
    /// Batches that had to be changed before they are stored.
    pub(crate) rewritten_bytes: usize,
    pub(crate) replies_bytes: usize,
    /// Bodies, lines and replies of the HTTP and text protocols.
    pub(crate) gateway_bytes: usize,
    pub(crate) spliced_bytes: usize,
    /// On their way to one other shard.
    pub(crate) mesh_bytes: usize,
    pub(crate) decompressed_bytes: usize,
    /// For the keys of one pass of compaction.
    pub(crate) offset_map_bytes: usize,
    /// Members and committed offsets.
    pub(crate) groups_bytes: usize,
    /// Transactional ids, and the lists of their partitions.
    pub(crate) transactions_bytes: usize,
    pub(crate) producers: usize,
    pub(crate) partitions: usize,
    pub(crate) connections: usize,
    /// The descriptors that segments may use while there is no connection.
    pub(crate) lendable_descriptors: usize,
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
        let connections = (settings.connections_max)
            .min(memory_bytes / MEMORY_PER_CONNECTION)
            .min(descriptors * 3 / 4)
            .max(1);
        let segment_files = descriptors.saturating_sub(connections);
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
            },
            receive_bytes: percent(1),
            requests_bytes: percent(14),
            parked_bytes: percent(2),
            rewritten_bytes: percent(3),
            replies_bytes: percent(9),
            gateway_bytes: percent(2).max(MIB),
            spliced_bytes: percent(9).max(2 * HUGE_PAGE),
            mesh_bytes: 8 * MIB,
            decompressed_bytes: (share / 8).min(64 * MIB),
            offset_map_bytes: percent(5),
            groups_bytes: percent(8),
            transactions_bytes: percent(3),
            producers: percent(4) / MEMORY_PER_PRODUCER,
            partitions: (memory_bytes / MEMORY_PER_PARTITION).min(PARTITIONS_MAX),
            connections,
            // A quarter stays free for a burst of connections, and for those that are not counted.
            lendable_descriptors: connections.saturating_sub(descriptors / 4),
        }
    }

    /// How many unused descriptors each shard's segments may borrow from connections.
    pub(super) fn descriptors_to_lend(&self, open_connections: usize, shards: usize) -> usize {
        (self.lendable_descriptors.saturating_sub(open_connections) / shards)
            .min(OPEN_SEGMENTS_MAX - self.log_options.open_files_max)
    }
}

/// The budgets that a shard's connections draw on. When one is empty, their sockets wait.
pub(crate) struct Memory {
    pub(crate) receive: Rc<Budget>,
    pub(crate) requests: Rc<Budget>,
    /// How much of `requests` may be promised to large frames that are still arriving.
    pub(crate) arriving_large: Rc<Budget>,
    /// The same for small ones. What the two leave is there for frames that arrive whole.
    pub(crate) arriving_small: Rc<Budget>,
    pub(crate) parked: Rc<Budget>,
    pub(crate) rewritten: Rc<Budget>,
    pub(crate) replies: Rc<Budget>,
    pub(crate) gateway: Rc<Budget>,
}

impl Memory {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            receive: Budget::new(limits.receive_bytes),
            requests: Budget::new(limits.requests_bytes),
            arriving_large: Budget::new(limits.requests_bytes / 4 * 3),
            arriving_small: Budget::new(limits.requests_bytes / 8),
            parked: Budget::new(limits.parked_bytes),
            rewritten: Budget::new(limits.rewritten_bytes),
            replies: Budget::new(limits.replies_bytes),
            gateway: Budget::new(limits.gateway_bytes),
        }
    }
}
