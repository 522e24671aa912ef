//! Requests to the controller and between nodes. The comment on each request describes its reply.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::raft::{MemberId, RaftCall};
use crate::auth::acl::Acl;
use crate::auth::quota::{Entity, QuotaType};
use crate::auth::scram::{Credential, Hash};
use crate::codec::codec;
use crate::config::{Alteration, Edit, HostPort, Overrides, Resource};
use crate::log::LogId;
use crate::metadata::{Broker, MetadataVersion};
use crate::replica::{AlterPartition, RemoteChange};
use crate::wire::messages::{
    GOAL_DRAIN, GOAL_REBALANCE, GOAL_RESIZE, GOAL_UNCORDON, PlanReassignmentsRequest, PlannedMove,
};
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, ProducerId, Uuid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiError {
    pub(crate) code: ErrorCode,
    pub(crate) message: String,
}

impl ApiError {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// Refuses what a node of the first release could not read.
pub(crate) fn require_v2(version: MetadataVersion) -> Result<(), ApiError> {
    let message = "This works only once every node has been upgraded.";
    (version >= MetadataVersion::V2)
        .then_some(())
        .ok_or(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, message))
}

/// Every reply is a `Result` with this error.
#[derive(Debug)]
pub(super) enum Declined {
    /// Nothing was done. Holds the controller's address, if known.
    NotController(Option<HostPort>),
    Refused(ApiError),
}

pub(super) enum Request {
    /// openraft's reply. A node refuses a call that is addressed to its former directory.
    Raft(MemberId, RaftCall),
    /// `Result<u64, Option<u64>>`: the broker epoch, or else what `replaces` should have been.
    Register(RegistrationRequest),
    /// An empty reply.
    Heartbeat(Heartbeat),
    /// The image version that includes the outcome, and the outcome.
    Admin(Admin),
    /// Any node accepts this, and passes the opaque body to its shards.
    ForShards(Vec<u8>),
}

pub(super) struct RegistrationRequest {
    pub(super) broker: Broker,
    /// The broker epoch to replace. It keeps a dead process's late request from replacing a live
    /// one.
    pub(super) replaces: Option<u64>,
    /// The topics that may have lost acknowledged records on this broker. `None` means any.
    pub(super) lost: Option<Vec<Uuid>>,
    /// The latest version that the broker supports.
    pub(super) metadata_version: MetadataVersion,
    /// This and `registration_id` come from the superblock, and show whether the directory is
    /// current.
    pub(super) previous_epoch: Option<u64>,
    pub(super) registration_id: Option<u64>,
    pub(super) stopped_cleanly: bool,
    /// From the broker's own copy of the metadata, which may have entries that other disks have
    /// lost.
    pub(super) next_producer_id: ProducerId,
    /// The directory was copied without a clean stop, so its logs may be short whatever its broker
    /// epoch.
    pub(super) is_copy_of_running: bool,
    /// The directory was copied, with or without a clean stop.
    pub(super) is_copy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Recovering,
    Serving,
    ControlledShutdown,
}

/// Each heartbeat carries the full state, so only the one with the highest `count` matters.
#[derive(Clone, Debug, Default)]
pub(super) struct Heartbeat {
    pub(super) node: BrokerId,
    pub(super) broker_epoch: u64,
    pub(super) count: u64,
    pub(super) stage: Stage,
    /// The image version that all of the broker's shards have.
    pub(super) applied_version: u64,
    /// The broker has no directory left of any topic deleted up to this version.
    pub(super) cleaned: u64,
    pub(super) alter_partitions: BTreeMap<LogId, AlterPartition>,
    /// The latest version that the broker supports.
    pub(super) metadata_version: MetadataVersion,
    pub(super) is_full: bool,
    /// `alter_partitions` has only some of the ISR changes and candidates. The others take turns.
    pub(super) is_partial: bool,
    /// Only once for each interval of the balancer.
    pub(super) load: Option<LoadReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LoadReport {
    pub(crate) disk: Option<DiskUse>,
    /// The largest and busiest of those that the node leads.
    pub(crate) partitions: BTreeMap<LogId, PartitionLoad>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DiskUse {
    pub(crate) used_bytes: u64,
    pub(crate) total_bytes: u64,
}

/// The rates are bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PartitionLoad {
    pub(crate) bytes: u64,
    pub(crate) produce_rate: u64,
    pub(crate) fetch_rate: u64,
}

/// What an operator asks the planner for.
#[derive(Clone)]
pub(crate) enum Goal {
    Rebalance {
        leaders_only: bool,
        /// Otherwise what was assigned by hand may move, and is left to the balancer from then on.
        keeps_assigned: bool,
    },
    Drain {
        node: BrokerId,
        may_shrink: bool,
    },
    /// Lets a drained node take replicas again.
    Uncordon(BrokerId),
    Resize {
        topic: String,
        replicas: u16,
    },
}

impl From<Move> for PlannedMove {
    fn from(
        Move {
            id,
            topic,
            from,
            to,
        }: Move,
    ) -> Self {
        Self {
            topic,
            partition_index: id.partition,
            from: BrokerId::list_to_wire(&from),
            to: BrokerId::list_to_wire(&to),
        }
    }
}

impl Goal {
    pub(crate) fn of(request: &PlanReassignmentsRequest) -> Option<Self> {
        let node = BrokerId(request.node_id);
        Some(match request.goal {
            GOAL_REBALANCE => Self::Rebalance {
                leaders_only: request.leaders_only,
                keeps_assigned: request.keeps_assigned,
            },
            GOAL_DRAIN => Self::Drain {
                node,
                may_shrink: request.may_shrink,
            },
            GOAL_UNCORDON => Self::Uncordon(node),
            GOAL_RESIZE => Self::Resize {
                topic: request.topic.clone(),
                replicas: request.replicas,
            },
            _ => return None,
        })
    }
}

pub(crate) struct Move {
    pub(crate) id: LogId,
    pub(crate) topic: String,
    pub(crate) from: Vec<BrokerId>,
    pub(crate) to: Vec<BrokerId>,
}

pub(super) enum Admin {
    /// For each change, the topic after it (or before its deletion), or a refusal.
    ChangeTopics {
        changes: Vec<Change>,
        validate_only: bool,
    },
    /// Nothing, or a refusal.
    AlterDefaults {
        broker: Option<BrokerId>,
        alteration: Alteration,
        validate_only: bool,
    },
    /// The first id and the end of the block.
    TakeProducerIds,
    /// For each, nothing or a refusal.
    Reassign {
        moves: Vec<ReassignmentRequest>,
        may_resize: bool,
    },
    /// For each, nothing or a refusal.
    Elect {
        partitions: Vec<(String, i32)>,
        unclean: bool,
    },
    /// A [`Quorum`].
    DescribeQuorum,
    /// Whether it is done, or a refusal. The caller asks until it is.
    SetVoting { node: BrokerId, votes: bool },
    /// As for `SetVoting`.
    Unregister(BrokerId),
    /// For each, nothing or a refusal.
    ChangeSecurity {
        changes: Vec<SecurityChange>,
        validate_only: bool,
    },
    /// Nothing, or a refusal.
    AlterResource {
        resource: Resource,
        alteration: Alteration,
        validate_only: bool,
    },
    /// The moves that have started, or a refusal.
    Plan {
        goal: Goal,
        /// Bytes a second, or 0 for none.
        throttle: u64,
        validate_only: bool,
    },
    /// For each, whether it took effect.
    CommitRemote(Vec<RemoteCommit>),
}

#[derive(Clone)]
pub(crate) struct RemoteCommit {
    pub(crate) id: LogId,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) change: RemoteChange,
}

/// In the edits, `None` deletes.
pub(crate) enum SecurityChange {
    User(String, BTreeMap<Hash, Option<Credential>>),
    AddAcl(Acl),
    RemoveAcl(Acl),
    Quota(Entity, BTreeMap<QuotaType, Option<u64>>),
    ConnectionQuota(Option<IpAddr>, Option<u64>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    /// `None` takes the broker's default.
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// Each partition's replicas, in place of the two above.
    pub(crate) assignment: Option<Vec<Vec<BrokerId>>>,
    pub(crate) overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicKey {
    Name(String),
    Id(Uuid),
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Create(NewTopic),
    Delete(TopicKey),
    /// `assignment` covers only the new partitions.
    Grow {
        name: String,
        partitions: i32,
        assignment: Option<Vec<Vec<BrokerId>>>,
    },
    Configure {
        name: String,
        alteration: Alteration,
    },
}

pub(crate) struct ReassignmentRequest {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// `None` cancels the reassignment in progress.
    pub(crate) replicas: Option<Vec<BrokerId>>,
}

pub(crate) struct Quorum {
    pub(crate) leader: BrokerId,
    pub(crate) term: u64,
    /// The number of committed entries.
    pub(crate) committed: u64,
    pub(crate) members: Vec<QuorumMember>,
}

pub(crate) struct QuorumMember {
    pub(crate) node: BrokerId,
    pub(crate) directory: Uuid,
    pub(crate) address: Option<HostPort>,
    pub(crate) votes: bool,
    /// The number of entries that the member is known to have.
    pub(crate) entries: u64,
    pub(crate) last_heard_ms: Option<i64>,
}

codec! {
    struct ApiError { code, message }
    enum Declined { 1 => NotController(address), 2 => Refused(refusal) }
    enum Request { 1 => Raft(to, call), 2 => Register(it), 3 => Heartbeat(it), 4 => Admin(it), 5 => ForShards(it) }
    struct RegistrationRequest { broker, replaces, lost } trailer {
        1 => metadata_version,
        2 => previous_epoch,
        3 => registration_id,
        4 => stopped_cleanly,
        5 => next_producer_id,
        6 => is_copy_of_running,
        7 => is_copy,
    }
    enum Stage { 1 => Recovering, 2 => Serving, 3 => ControlledShutdown }
    struct Heartbeat { node, broker_epoch, count, stage, applied_version, cleaned, alter_partitions } trailer {
        1 => metadata_version,
        2 => is_full, 3 => is_partial, 4 => load,
    }
    struct LoadReport { disk, partitions }
    struct DiskUse { used_bytes, total_bytes }
    struct PartitionLoad { bytes, produce_rate, fetch_rate }
    enum Goal {
        1 => Rebalance { leaders_only, keeps_assigned }, 2 => Drain { node, may_shrink },
        3 => Uncordon(node), 4 => Resize { topic, replicas },
    }
    struct Move { id, topic, from, to }
    enum Admin {
        1 => ChangeTopics { changes, validate_only },
        2 => AlterDefaults { broker, alteration, validate_only },
        3 => TakeProducerIds,
        4 => Reassign { moves, may_resize },
        5 => Elect { partitions, unclean },
        6 => DescribeQuorum,
        7 => SetVoting { node, votes },
        8 => Unregister(node),
        9 => ChangeSecurity { changes, validate_only },
        10 => AlterResource { resource, alteration, validate_only },
        11 => Plan { goal, throttle, validate_only },
        12 => CommitRemote(commits),
    }
    struct RemoteCommit { id, leader_epoch, change }
    enum SecurityChange {
        1 => User(name, edits),
        2 => AddAcl(acl),
        3 => RemoveAcl(acl),
        4 => Quota(entity, edits),
        5 => ConnectionQuota(address, rate),
    }
    struct NewTopic { name, partitions, replication_factor, assignment, overrides }
    enum TopicKey { 1 => Name(name), 2 => Id(id) }
    enum Change {
        1 => Create(new),
        2 => Delete(key),
        3 => Grow { name, partitions, assignment },
        4 => Configure { name, alteration },
    }
    struct Alteration { replaces_all, edits }
    enum Edit { 1 => Set(text), 2 => Delete, 3 => Append(text), 4 => Subtract(text) }
    struct ReassignmentRequest { topic, partition, replicas }
    struct Quorum { leader, term, committed, members }
    struct QuorumMember { node, directory, address, votes, entries, last_heard_ms }
}
