//! The messages between a partition's replicas, and from them to the controller.
//!
//! Any message may be lost, late or repeated. Every request but an append starts a new *session*,
//! and a follower accepts only the newest session of the current leader epoch.

use crate::codec::codec;
use crate::log::LogId;
use crate::wire::{BrokerId, LeaderEpoch, Offset};

/// From a leader to a follower.
#[derive(Debug)]
pub(crate) struct ReplicateRequest {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) session: u64,
    pub(crate) action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Valid only for a replica that has this partition epoch. One that is behind may yet learn
    /// that it was reassigned away before it was reassigned back, and delete its log.
    Probe { partition_epoch: u32, start: Offset },
    /// The leader's records of `epoch` and before end at `end` (KIP-101, KIP-279).
    Truncate { epoch: LeaderEpoch, end: Offset },
    /// Discard the log and restart it at `start`, with the leader's producer state.
    Reset { start: Offset, producers: Vec<u8> },
    /// The batches follow the requests in the message. There may be none.
    Append {
        offset: Offset,
        bytes: u32,
        watermarks: Watermarks,
    },
}

/// Offsets that a leader decides for all replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watermarks {
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable: Offset,
    pub(crate) start: Offset,
    /// Every replica has compacted this far, so none can miss a tombstone that is removed below it.
    pub(crate) compacted_everywhere: Offset,
}

/// From a follower to its leader.
#[derive(Debug)]
pub(crate) struct ReplicateResponse {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) session: u64,
    pub(crate) status: FollowerStatus,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FollowerStatus {
    Following(LogOffsets),
    /// The follower does not know this leader epoch or this partition yet.
    UnknownLeaderEpoch,
    /// The follower knows that this leader has been replaced.
    FencedLeaderEpoch,
    /// An append did not continue the follower's log.
    OffsetMismatch,
    /// The follower's log is damaged, or cannot be truncated that far. Only a reset helps.
    NeedsReset,
    /// The follower's disk has failed or is full, or it refuses to truncate committed records.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogOffsets {
    /// The leader epoch of the last record, if there is one.
    pub(crate) last_epoch: Option<LeaderEpoch>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) durable: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) compacted: Offset,
    /// The last [`Watermarks::compacted_everywhere`] that the replica received.
    pub(crate) compacted_everywhere: Offset,
}

/// From a replica to the controller, repeated in every heartbeat until the metadata reflects it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AlterPartition {
    /// Shrinks or expands the ISR. Each member has the broker epoch that the leader has seen
    /// (KIP-903).
    Isr {
        partition_epoch: u32,
        members: Vec<(BrokerId, u64)>,
    },
    /// The replica can store no more records, but has lost none.
    Failed,
    Damaged,
    /// For an election in which no replica is known to have everything.
    Candidate {
        leader_epoch: LeaderEpoch,
        log_offsets: LogOffsets,
    },
    /// An operator has accepted the loss of some records. This variant and the next need metadata
    /// version 2.
    LossAccepted,
    /// The replica has committed records that this epoch's leader lacks.
    LeaderLacksCommitted {
        leader_epoch: LeaderEpoch,
    },
}

codec! {
    struct ReplicateRequest { id, leader_epoch, session, action }
    enum Action {
        1 => Probe { partition_epoch, start },
        2 => Truncate { epoch, end },
        3 => Reset { start, producers },
        4 => Append { offset, bytes, watermarks },
    }
    struct Watermarks { high_watermark, last_stable, start, compacted_everywhere }
    struct ReplicateResponse { id, leader_epoch, session, status }
    enum FollowerStatus { 1 => Following(log_offsets), 2 => UnknownLeaderEpoch, 3 => FencedLeaderEpoch, 4 => OffsetMismatch, 5 => NeedsReset, 6 => Failed }
    struct LogOffsets { last_epoch, start, end, durable, high_watermark, compacted, compacted_everywhere }
    enum AlterPartition {
        1 => Isr { partition_epoch, members },
        2 => Failed,
        3 => Damaged,
        4 => Candidate { leader_epoch, log_offsets },
        5 => LossAccepted,
        6 => LeaderLacksCommitted { leader_epoch },
    }
}

impl ReplicateRequest {
    pub(crate) fn record_bytes(&self) -> usize {
        match self.action {
            Action::Append { bytes, .. } => bytes as usize,
            _ => 0,
        }
    }

    /// Its size, apart from the fixed fields.
    pub(crate) fn bulk_bytes(&self) -> usize {
        match &self.action {
            Action::Reset { producers, .. } => producers.len(),
            _ => self.record_bytes(),
        }
    }

    pub(crate) fn response(&self, status: FollowerStatus) -> ReplicateResponse {
        ReplicateResponse {
            id: self.id,
            leader_epoch: self.leader_epoch,
            session: self.session,
            status,
        }
    }
}
