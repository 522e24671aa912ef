//! What a partition's replicas tell each other, and the controller.
//!
//! Any of it may be lost, late or repeated. A leader starts a new *session* with each order but
//! an append, and a follower obeys only the newest session of the current leader epoch.

use crate::codec::codec;
use crate::log::LogId;

/// From a leader to a follower.
#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: i32,
    pub(crate) session: u64,
    pub(crate) action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// For a replica that knows of this revision. One that does not may be about to learn that it
    /// was moved away before it was moved back, and to delete its log.
    Probe { revision: u32, start: i64 },
    /// The leader's records of `epoch` and before end at `end` (KIP-101, KIP-279).
    Cut { epoch: i32, end: i64 },
    /// Begin anew at `start`, knowing the leader's producers.
    Reset { start: i64, producers: Vec<u8> },
    /// The batches travel after the orders. There may be none.
    Append {
        offset: i64,
        bytes: u32,
        marks: Marks,
    },
}

/// Offsets that a leader decides for all replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub(crate) high_watermark: i64,
    pub(crate) last_stable: i64,
    pub(crate) start: i64,
    /// Every replica has compacted this far, so none can miss a tombstone that goes from below it.
    pub(crate) compacted_everywhere: i64,
}

/// From a follower to its leader.
#[derive(Debug)]
pub(crate) struct Echo {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: i32,
    pub(crate) session: u64,
    pub(crate) standing: Standing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Standing {
    Holds(Extent),
    /// It has yet to hear of this epoch or this partition.
    Behind,
    /// It knows that this leader has been replaced.
    Ahead,
    /// An append did not fit its log.
    OutOfStep,
    /// Its log is damaged, or cannot be cut that far. Only a reset helps.
    Unfit,
    /// Its disk has failed or is full, or it will not give up committed records.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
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
pub(crate) enum Report {
    /// Each member comes with the run of its node that the leader has seen (KIP-903).
    InSync {
        revision: u32,
        members: Vec<(i32, u64)>,
    },
    /// It can take no more records, and has lost none.
    Failed,
    Damaged,
    /// For an election in which no replica is known to have everything.
    Candidate {
        leader_epoch: i32,
        extent: Extent,
    },
    /// An operator has given up some of its records. Since metadata version 2, like the next.
    Shortened,
    /// It has committed records that this epoch's leader lacks.
    LeaderIsShort {
        leader_epoch: i32,
    },
}

codec! {
    struct Order { id, leader_epoch, session, action }
    enum Action {
        1 => Probe { revision, start },
        2 => Cut { epoch, end },
        3 => Reset { start, producers },
        4 => Append { offset, bytes, marks },
    }
    struct Marks { high_watermark, last_stable, start, compacted_everywhere }
    struct Echo { id, leader_epoch, session, standing }
    enum Standing { 1 => Holds(extent), 2 => Behind, 3 => Ahead, 4 => OutOfStep, 5 => Unfit, 6 => Failed }
    struct Extent { last_epoch, start, end, durable, high_watermark, compacted, compacted_everywhere }
    enum Report {
        1 => InSync { revision, members },
        2 => Failed,
        3 => Damaged,
        4 => Candidate { leader_epoch, extent },
        5 => Shortened,
        6 => LeaderIsShort { leader_epoch },
    }
}

impl Order {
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

    pub(crate) fn echo(&self, standing: Standing) -> Echo {
        Echo {
            id: self.id,
            leader_epoch: self.leader_epoch,
            session: self.session,
            standing,
        }
    }
}
