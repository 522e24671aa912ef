//! What a partition's replicas tell each other, and the controller.
//!
//! Any of it may be lost, late or repeated. A leader starts a new *session* with each order but
//! an append, and a follower obeys only the newest session of the current leader epoch.

use crate::codec::codec;
use crate::log::LogId;

/// From a leader to a follower.
#[derive(Debug)]
pub(crate) struct ReplicateRequest {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: i32,
    pub(crate) session: u64,
    pub(crate) action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// For a replica that knows of this revision. One that does not may be about to learn that it
    /// was moved away before it was moved back, and to delete its log.
    Probe { partition_epoch: u32, start: i64 },
    /// The leader's records of `epoch` and before end at `end` (KIP-101, KIP-279).
    Truncate { epoch: i32, end: i64 },
    /// Begin anew at `start`, knowing the leader's producers.
    Reset { start: i64, producers: Vec<u8> },
    /// The batches travel after the orders. There may be none.
    Append {
        offset: i64,
        bytes: u32,
        watermarks: Watermarks,
    },
}

/// Offsets that a leader decides for all replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watermarks {
    pub(crate) high_watermark: i64,
    pub(crate) last_stable: i64,
    pub(crate) start: i64,
    /// Every replica has compacted this far, so none can miss a tombstone that goes from below it.
    pub(crate) compacted_everywhere: i64,
}

/// From a follower to its leader.
#[derive(Debug)]
pub(crate) struct ReplicateResponse {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: i32,
    pub(crate) session: u64,
    pub(crate) status: FollowerStatus,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum FollowerStatus {
    Following(LogOffsets),
    /// It has yet to hear of this epoch or this partition.
    UnknownLeaderEpoch,
    /// It knows that this leader has been replaced.
    FencedLeaderEpoch,
    /// An append did not fit its log.
    OffsetMismatch,
    /// Its log is damaged, or cannot be cut that far. Only a reset helps.
    NeedsReset,
    /// Its disk has failed or is full, or it will not give up committed records.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogOffsets {
    /// That of the last record, if there is one.
    pub(crate) last_epoch: Option<i32>,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) durable: i64,
    pub(crate) high_watermark: i64,
    pub(crate) compacted: i64,
    /// The last such mark that it was told.
    pub(crate) compacted_everywhere: i64,
}

/// From a replica to the controller, again and again until the metadata answers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AlterPartition {
    /// Each member comes with the run of its node that the leader has seen (KIP-903).
    Isr {
        partition_epoch: u32,
        members: Vec<(i32, u64)>,
    },
    /// It can take no more records, and has lost none.
    Failed,
    Damaged,
    /// For an election in which no replica is known to have everything.
    Candidate {
        leader_epoch: i32,
        log_offsets: LogOffsets,
    },
    /// An operator has given up some of its records. Since metadata version 2, like the next.
    Shortened,
    /// It has committed records that this epoch's leader lacks.
    LeaderIsShort {
        leader_epoch: i32,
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
        5 => Shortened,
        6 => LeaderIsShort { leader_epoch },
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
