//! openraft, fitted to our executor, disk and connections.

mod channels;
mod file;
mod formats;
mod log;
mod machine;
mod network;
mod offline;
mod runtime;
#[cfg(test)]
mod tests;

use std::io;
use std::rc::Rc;
use std::sync::Arc;

pub(super) use crate::metadata::{MemberId, member_id};
pub(super) use file::{Identity, MetadataFile};
pub(super) use formats::{EntryId, LeaderId};
pub(super) use machine::Applied;
pub(super) use network::{RaftCall, answer};
pub(crate) use offline::StoredMetadata;
pub(super) use offline::sole_voter_file;
use openraft::{Config, SnapshotPolicy};

use super::peer::Peers;
use crate::config::{HostPort, Timing};
use crate::metadata::record::Batch;
use crate::wire::{BrokerId, Uuid};

pub(super) fn node_of(member: MemberId) -> BrokerId {
    BrokerId((member >> 32) as i32)
}

/// A member's directory id, as Kafka's tools show it.
pub(super) fn directory_of(member: MemberId) -> Uuid {
    Uuid((1 << 126 | u128::from(member)).to_be_bytes())
}

openraft::declare_raft_types!(
    /// The reply to a batch is whether it took effect.
    pub(crate) Types:
        D = Batch,
        R = bool,
        NodeId = MemberId,
        Node = Option<HostPort>,
        AsyncRuntime = runtime::Runtime,
);

pub(super) type Raft = openraft::Raft<Types, machine::StateMachine>;
pub(super) type Metrics = openraft::RaftMetrics<Types>;
pub(super) type Membership = openraft::Membership<MemberId, Option<HostPort>>;

const ENTRIES_PER_SNAPSHOT: u64 = if cfg!(test) { 8 } else { 512 };

pub(super) async fn start(
    id: MemberId,
    timing: Timing,
    applied: Rc<Applied>,
    peers: Rc<Peers>,
) -> io::Result<Raft> {
    let timeout_ms = timing.timeout.as_millis() as u64;
    let pause_ms = timing.retry_pause().as_millis();
    let backoff = format!("{pause_ms}ms {}ms ...{}ms", 2 * pause_ms, 4 * pause_ms);
    let config = Config {
        heartbeat_interval: timeout_ms / 16,
        // A follower first lets the leader's lease run out, which lasts as long as the maximum.
        election_timeout_min: timeout_ms / 5,
        election_timeout_max: timeout_ms * 2 / 5,
        install_snapshot_timeout: timeout_ms * 10,
        backoff: Some(backoff),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_PER_SNAPSHOT / 64,
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a restarted leader must learn it by an election.
        enable_leader_restore: Some(false),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let log = log::RaftLog(applied.file.clone());
    let network = network::Network { peers, timing };
    (Raft::new(id, config, network, log, machine::StateMachine(applied)).await)
        .map_err(io::Error::other)
}
