//! What nodes ask of the controller and of each other. The comment on each request gives its reply.

use std::collections::BTreeMap;

use super::raft::{MemberId, RaftCall};
use crate::auth::acl::Acl;
use crate::auth::quota::{Direction, Entity};
use crate::auth::scram::{Credential, Hash};
use crate::codec::codec;
use crate::config::{Alteration, Edit, HostPort, Overrides};
use crate::log::LogId;
use crate::metadata::{Broker, MetadataVersion};
use crate::replica::AlterPartition;
use crate::wire::{ErrorCode, Uuid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub(crate) code: ErrorCode,
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

/// Every reply is a `Result` with this error.
#[derive(Debug)]
pub(super) enum Declined {
    /// Nothing was done. It names the controller, if it knows of one.
    NotController(Option<HostPort>),
    Refused(Refusal),
}

pub(super) enum Request {
    /// As openraft has it. A node refuses one that is meant for its former disk.
    Raft(MemberId, RaftCall),
    /// `Result<u64, Option<u64>>`: the run, or else what `replaces` should have been.
    Register(RegistrationRequest),
    /// Nothing.
    Heartbeat(Heartbeat),
    /// The version that has the outcome, and the outcome.
    Admin(Admin),
    /// Any node takes it, and its shards know what it means.
    ForShards(Vec<u8>),
}

pub(super) struct RegistrationRequest {
    pub(super) broker: Broker,
    /// The run on record, which keeps a dead process's late request from replacing a live one.
    pub(super) replaces: Option<u64>,
    /// The topics of which it may have lost acknowledged records. `None` means any.
    pub(super) lost: Option<Vec<Uuid>>,
    /// The latest that it knows.
    pub(super) metadata_version: MetadataVersion,
    /// These two are its superblock's, and show whether its directory is the current one.
    pub(super) previous_epoch: Option<u64>,
    pub(super) registration_id: Option<u64>,
    pub(super) stopped_cleanly: bool,
    /// By its own copy of the metadata, which may outlast entries that other disks have lost.
    pub(super) next_producer_id: i64,
    /// Its directory was copied without a clean stop, so its logs may be short whatever its epoch.
    pub(super) is_copy_of_running: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Recovering,
    Serving,
    Leaving,
}

/// Each says everything anew, so only the one with the highest `count` matters.
#[derive(Clone, Debug, Default)]
pub(super) struct Heartbeat {
    pub(super) node: i32,
    pub(super) broker_epoch: u64,
    pub(super) count: u64,
    pub(super) stage: Stage,
    /// The version that all its shards have.
    pub(super) adopted: u64,
    /// It has no directory of a topic deleted up to this version.
    pub(super) cleaned: u64,
    pub(super) reports: BTreeMap<LogId, AlterPartition>,
    /// The latest that it knows.
    pub(super) metadata_version: MetadataVersion,
    pub(super) is_full: bool,
}

pub(super) enum Admin {
    /// For each change, the topic as it then is or last was, or a refusal.
    ChangeTopics {
        changes: Vec<Change>,
        validate_only: bool,
    },
    /// Nothing, or a refusal.
    AlterDefaults {
        broker: Option<i32>,
        alteration: Alteration,
        validate_only: bool,
    },
    /// The first id and the end.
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
    SetVoting { node: i32, votes: bool },
    /// The same.
    Unregister(i32),
    /// For each, nothing or a refusal.
    ChangeSecurity {
        changes: Vec<SecurityChange>,
        validate_only: bool,
    },
}

/// In the edits, `None` deletes.
pub(crate) enum SecurityChange {
    User(String, BTreeMap<Hash, Option<Credential>>),
    AddAcl(Acl),
    RemoveAcl(Acl),
    Quota(Entity, BTreeMap<Direction, Option<u64>>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    /// `None` takes the broker's default.
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// Each partition's replicas, in place of the two above.
    pub(crate) assignment: Option<Vec<Vec<i32>>>,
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
        assignment: Option<Vec<Vec<i32>>>,
    },
    Configure {
        name: String,
        alteration: Alteration,
    },
}

pub(crate) struct ReassignmentRequest {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// `None` cancels the move under way.
    pub(crate) replicas: Option<Vec<i32>>,
}

pub(crate) struct Quorum {
    pub(crate) leader: i32,
    pub(crate) term: u64,
    /// The number of committed entries.
    pub(crate) committed: u64,
    pub(crate) members: Vec<QuorumMember>,
}

pub(crate) struct QuorumMember {
    pub(crate) node: i32,
    pub(crate) directory: Uuid,
    pub(crate) address: Option<HostPort>,
    pub(crate) votes: bool,
    /// The number of entries that it is known to have.
    pub(crate) entries: u64,
    pub(crate) last_heard_ms: Option<i64>,
}

codec! {
    struct Refusal { code, message }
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
    enum Stage { 1 => Recovering, 2 => Serving, 3 => Leaving }
    struct Heartbeat { node, broker_epoch, count, stage, adopted, cleaned, reports } trailer {
        1 => metadata_version,
        2 => is_full,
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
    }
    enum SecurityChange {
        1 => User(name, edits),
        2 => AddAcl(acl),
        3 => RemoveAcl(acl),
        4 => Quota(entity, edits),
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
