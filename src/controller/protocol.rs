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
use crate::replica::AlterPartition;
use crate::wire::{BrokerId, ErrorCode, ProducerId, Uuid};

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
    }
    enum Stage { 1 => Recovering, 2 => Serving, 3 => ControlledShutdown }
    struct Heartbeat { node, broker_epoch, count, stage, applied_version, cleaned, alter_partitions } trailer {
        1 => metadata_version,
        2 => is_full, 3 => is_partial,
    }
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
    }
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
