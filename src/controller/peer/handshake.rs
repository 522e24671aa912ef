//! The first message in each direction: who is speaking, and in which versions.
//!
//! Its mark and the two version numbers never change their place. Nodes that share no version
//! do not talk. The oldest that a node speaks is its cluster's metadata version.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use crate::codec::{Codec, codec};
use crate::config::{HostPort, Timing};
use crate::controller::raft::{EntryId, LeaderId, MemberId, node_of};
use crate::io::{Host, Link, Part, hung_up, timeout};
use crate::metadata::{Broker, MetadataVersion};
use crate::wire::Uuid;

const MARK: &[u8] = b"RMpr";
const BYTES_MAX: usize = 4 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// The greetings are all that is wanted.
    Introduction {
        seeds: Vec<HostPort>,
    },
    Calls {
        from: Option<HostPort>,
    },
    /// From the leaders on this shard.
    Replication {
        shard: u16,
    },
    /// For one client of the HTTP or text door.
    Forwarding,
}

#[derive(Clone, Debug)]
pub(crate) struct Handshake {
    /// `None` from a node that belongs to no cluster yet.
    pub(crate) cluster: Option<Uuid>,
    pub(crate) member: MemberId,
    pub(crate) purpose: Purpose,
    /// Kafka's incarnation id. A node of version 1 sends none, nor any of the rest.
    pub(crate) incarnation_id: Option<u64>,
    /// For an introduction and for calls, which come before the process is registered.
    pub(crate) directory: Option<Directory>,
    /// Only in an answer.
    pub(crate) rejection: Option<Rejection>,
}

/// How a node's directory stands, and where the node is.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directory {
    pub(in crate::controller) broker_epoch: Option<u64>,
    /// `None` once the process is registered.
    pub(in crate::controller) registration_id: Option<u64>,
    pub(in crate::controller) vote: Option<LeaderId>,
    pub(in crate::controller) last_entry: Option<EntryId>,
    /// These two say how its last process ended. If it was not active, the cluster went on without it.
    pub(in crate::controller) stopped_cleanly: bool,
    pub(in crate::controller) was_active: bool,
    /// Its files were copied since it last registered, so it may be of any age.
    pub(in crate::controller) is_copy: bool,
    pub(in crate::controller) is_sole_voter: bool,
    pub(in crate::controller) address: Option<HostPort>,
    /// Checksums, which keep the greeting short.
    pub(in crate::controller) seeds: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// The node has registered since its directory was last used.
    StaleEpoch,
    /// Its directory lacks entries that it has acknowledged.
    LostEntries,
    /// It has another address and other seeds, so it is part of a copy of the cluster.
    OtherSeeds,
}

codec! {
    enum Purpose { 1 => Introduction { seeds }, 2 => Calls { from }, 3 => Replication { shard }, 4 => Forwarding }
    struct Handshake { cluster, member, purpose } trailer { 1 => incarnation_id, 2 => directory, 3 => rejection }
    struct Directory { stopped_cleanly, was_active, address, seeds } trailer {
        1 => broker_epoch,
        2 => registration_id,
        3 => vote,
        4 => last_entry,
        5 => is_copy,
        6 => is_sole_voter,
    }
    enum Rejection { 1 => StaleEpoch, 2 => LostEntries, 3 => OtherSeeds }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    /// So its process is not running.
    #[error("nothing listens there")]
    Refused,
    #[error("it does not answer")]
    Silent,
    #[error("it belongs to another cluster, or to none yet")]
    OtherCluster,
    #[error("{0}")]
    Other(io::Error),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            _ => Self::Other(error),
        }
    }
}

impl Handshake {
    pub(crate) fn node(&self) -> i32 {
        node_of(self.member)
    }

    pub(in crate::controller) fn is_copy(&self) -> bool {
        self.directory.as_ref().is_some_and(|it| it.is_copy)
    }

    /// Whether the connection goes on after the greetings.
    pub(crate) fn admits(&self, other: &Self) -> bool {
        self.cluster.is_some() && self.cluster == other.cluster
    }

    /// Whether this is the process that `broker` is the registration of.
    pub(crate) fn is_from(&self, broker: &Broker) -> bool {
        self.member == broker.member()
            && self
                .incarnation_id
                .is_none_or(|it| it == broker.incarnation_id)
    }

    async fn send(&self, link: &dyn Link, oldest: MetadataVersion) -> io::Result<()> {
        let mut bytes = MARK.to_vec();
        (oldest, MetadataVersion::LATEST).put(&mut bytes);
        self.put(&mut bytes);
        link.send(vec![Part::Heap(bytes.into())]).await
    }

    pub(in crate::controller) fn decode(
        bytes: &[u8],
        own_oldest: MetadataVersion,
    ) -> io::Result<Self> {
        let foreign = || io::Error::other("that is not a ringmill node's cluster port");
        let input = &mut bytes.strip_prefix(MARK).ok_or_else(foreign)?;
        let (oldest, newest) = <(u16, u16)>::get(input).map_err(|_| foreign())?;
        let (own_oldest, own_newest) = (own_oldest.0, MetadataVersion::LATEST.0);
        if oldest > own_newest || newest < own_oldest {
            return Err(io::Error::other(format!(
                "it speaks versions {oldest} to {newest} of the cluster's protocol, and this node \
                 {own_oldest} to {own_newest}; upgrade one release at a time"
            )));
        }
        Self::get(input).map_err(|_| foreign())
    }
}

/// Connects and exchanges greetings. Only an introduction succeeds with another cluster's node.
pub(crate) async fn dial(
    host: &dyn Host,
    address: &HostPort,
    (own, version): (&Handshake, MetadataVersion),
    timing: Timing,
) -> Result<(Box<dyn Link>, Handshake), DialError> {
    let attempt = async {
        let link = host.connect(address.host.clone(), address.port).await?;
        own.send(&*link, version).await?;
        let other = Handshake::decode(&link.receive(BYTES_MAX).await.map_err(hung_up)?, version)?;
        match own.admits(&other) || matches!(own.purpose, Purpose::Introduction { .. }) {
            true => Ok((link, other)),
            false => Err(DialError::OtherCluster),
        }
    };
    (timeout(timing.round_trip_max(), attempt).await).unwrap_or(Err(DialError::Silent))
}

/// Answers a caller's greeting with what `answer` makes of it. Returns both.
pub(super) async fn answer_handshake(
    link: &dyn Link,
    (version, timing): (MetadataVersion, Timing),
    answer: impl FnOnce(Option<&Handshake>) -> Handshake,
) -> io::Result<(Handshake, Handshake)> {
    let received = timeout(timing.timeout, link.receive(BYTES_MAX)).await;
    let other = Handshake::decode(&received.ok_or(ErrorKind::TimedOut)??, version);
    // Even a caller of another version is answered, so that it can tell its operator why.
    let own = answer(other.as_ref().ok());
    own.send(link, version).await?;
    Ok((other?, own))
}
