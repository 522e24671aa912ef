//! Everything that one shard sends to another, and who handles it.

use std::rc::Rc;

use bytes::Bytes;

use super::Reply;
use super::appends::{AppendCaller, AppendOutcome, AppendTimes};
use crate::controller::ClusterMember;
use crate::io::spawn;
use crate::log::{LogId, SharedEntries};
use crate::replica::{ReceiverId, ReplicateRequest, ReplicateResponse};
use crate::shard::fetch::{Outcome, PartitionFetch, PartitionRead};
use crate::shard::{Append, Coordinators, ReplicaManager, Shard};

/// An operation on one component of a shard. It holds its own [`Reply`], if it has a result.
pub(crate) type Operation<R> = Box<dyn FnOnce(&Rc<R>) + Send>;

/// Items and results are paired with their places in the caller's request.
pub(crate) enum Message {
    /// One batch of a Produce request.
    Append {
        append: Append,
        caller: AppendCaller,
    },
    /// The reply to a [`Message::Append`], once the batch is committed or has failed.
    Appended {
        key: u32,
        outcome: AppendOutcome,
        times: AppendTimes,
    },
    /// Returns a shard's journal entries, which another shard has written or could not write.
    JournalWritten(Box<SharedEntries>),
    /// A Fetch request's partitions on this shard, served from the tail cache up to `budget` bytes.
    /// With `changed` the fetch parks, and that is sent when one of the partitions changes.
    Fetch {
        fetches: Vec<(usize, PartitionFetch)>,
        budget: usize,
        changed: Option<Reply<()>>,
        reply: Reply<Vec<(usize, Outcome)>>,
    },
    /// What a [`Message::Fetch`] left over, since it needs the disk or a smaller limit.
    Read {
        reads: Vec<(usize, PartitionRead)>,
        reply: Reply<Vec<(usize, Outcome)>>,
    },
    /// Parks a fetch session on its partitions. Each reply is sent when its partition changes.
    Watch(Vec<(LogId, Reply<()>)>),
    /// From leaders on another node, for followers on this shard. The reply comes when the records
    /// are in the tail cache, and has only the refusals.
    Replicate {
        requests: Vec<(ReplicateRequest, Bytes)>,
        receiver: ReceiverId,
        reply: Reply<Vec<ReplicateResponse>>,
    },
    /// Followers' acknowledgements, for the shard that has the connection to their leaders.
    ReplicationAcks {
        receiver: u64,
        responses: Vec<ReplicateResponse>,
    },
    /// A request to a group or transaction coordinator.
    Coordinator(Operation<Coordinators>),
    /// Any other request to replicas, such as ListOffsets or DeleteRecords.
    Replicas(Operation<ReplicaManager>),
    /// A request to the controller. Only the first shard is sent these.
    Controller(Operation<ClusterMember>),
    /// Work that spans components: starting and stopping, new metadata, moves, metrics, and
    /// transaction markers.
    Shard(Operation<Shard>),
    /// Wakes a caller with its result.
    Reply(Box<dyn FnOnce() + Send>),
}

impl Message {
    pub(super) fn deliver(self, shard: &Rc<Shard>) {
        let replicas = &shard.replicas;
        match self {
            Self::Append { append, caller } => replicas.append(append, caller),
            Self::Appended {
                key,
                outcome,
                times,
            } => shard.mesh.sent_appends.complete(key, outcome, times),
            Self::JournalWritten(entries) => replicas.log_manager().on_shared_write(entries),
            Self::Fetch {
                fetches,
                budget,
                changed,
                reply,
            } => {
                reply.send(
                    replicas
                        .fetch(fetches.into_iter(), budget, changed)
                        .collect(),
                );
            }
            Self::Read { reads, reply } => {
                let replicas = replicas.clone();
                spawn(async move { reply.send(replicas.read(reads).await) });
            }
            Self::Watch(watchers) => replicas.watch(watchers),
            Self::Replicate {
                requests,
                receiver,
                reply,
            } => {
                let replicas = replicas.clone();
                spawn(async move { reply.send(replicas.replicate(requests, receiver).await) });
            }
            Self::ReplicationAcks {
                receiver,
                responses,
            } => {
                shard.replication.send_acks(receiver, responses);
            }
            Self::Coordinator(operation) => operation(Coordinators::of(shard)),
            Self::Replicas(operation) => operation(replicas),
            Self::Controller(operation) => operation(ClusterMember::of(shard)),
            Self::Shard(operation) => operation(shard),
            Self::Reply(wake) => wake(),
        }
    }
}

/// A component that takes [`Operation`]s.
pub(crate) trait Recipient: Sized + 'static {
    fn of(shard: &Rc<Shard>) -> &Rc<Self>;
    fn message(operation: Operation<Self>) -> Message;
}

impl Recipient for Coordinators {
    fn of(shard: &Rc<Shard>) -> &Rc<Self> {
        &shard.coordinators
    }

    fn message(operation: Operation<Self>) -> Message {
        Message::Coordinator(operation)
    }
}

impl Recipient for ReplicaManager {
    fn of(shard: &Rc<Shard>) -> &Rc<Self> {
        &shard.replicas
    }

    fn message(operation: Operation<Self>) -> Message {
        Message::Replicas(operation)
    }
}

impl Recipient for ClusterMember {
    fn of(shard: &Rc<Shard>) -> &Rc<Self> {
        shard.mesh.member.get().expect("the node is open")
    }

    fn message(operation: Operation<Self>) -> Message {
        Message::Controller(operation)
    }
}

impl Recipient for Shard {
    fn of(shard: &Rc<Shard>) -> &Rc<Self> {
        shard
    }

    fn message(operation: Operation<Self>) -> Message {
        Message::Shard(operation)
    }
}
