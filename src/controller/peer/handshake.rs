//! The first message in each direction: the sender's identity and its supported versions.
//!
//! The magic bytes and the two version numbers never move. Nodes with no version in common do not
//! connect. The oldest version that a node supports is its cluster's metadata version.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use crate::codec::{Codec, codec};
use crate::config::{HostPort, Timing};
use crate::controller::raft::{EntryId, LeaderId, MemberId, node_of};
use crate::io::{Host, Link, Part, explain_handshake_error, timeout};
use crate::metadata::{Broker, MetadataVersion};
use crate::wire::{BrokerId, Uuid};

const MARK: &[u8] = b"RMpr";
const BYTES_MAX: usize = 4 << 10;

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    /// Only exchanges handshakes.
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
    /// For one client of the HTTP or text protocol.
    Forwarding,
    /// For this shard's calls about transactions. From metadata version 2.
    Transactions {
        shard: u16,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Handshake {
    /// `None` from a node that belongs to no cluster yet.
    pub(crate) cluster: Option<Uuid>,
    pub(crate) member: MemberId,
    pub(crate) purpose: Purpose,
    /// A node of version 1 sends neither this nor the fields below.
    pub(crate) incarnation_id: Option<u64>,
    /// Sent with introductions and calls, which can precede the broker's registration.
    pub(crate) directory: Option<Directory>,
    /// Only in an answer.
    pub(crate) rejection: Option<Rejection>,
}

/// The state of a node's data directory, and the node's address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Directory {
    pub(super) broker_epoch: Option<u64>,
    /// `None` once the process is registered.
    pub(super) registration_id: Option<u64>,
    pub(super) vote: Option<LeaderId>,
    pub(super) last_entry: Option<EntryId>,
    /// This and `was_active` say how the previous process ended. If it was not active, the cluster
    /// kept running without it.
    pub(in crate::controller) stopped_cleanly: bool,
    pub(super) was_active: bool,
    /// The files were copied since the last registration, so they may be of any age.
    pub(super) is_copy: bool,
    pub(super) is_sole_voter: bool,
    pub(super) address: Option<HostPort>,
    /// Checksums of the addresses, to keep the handshake short.
    pub(super) seeds: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    /// The node has registered since its directory was last used.
    StaleEpoch,
    /// The node's directory lacks Raft entries that it has acknowledged.
    LostEntries,
    /// The node has a different address and different seeds, so it belongs to a clone of the
    /// cluster.
    OtherSeeds,
}

codec! {
    enum Purpose { 1 => Introduction { seeds }, 2 => Calls { from }, 3 => Replication { shard }, 4 => Forwarding, 5 => Transactions { shard } }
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
    /// The connection was refused, so the node's process is not running.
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
    pub(crate) fn node(&self) -> BrokerId {
        node_of(self.member)
    }

    pub(super) fn is_copy(&self) -> bool {
        self.directory.as_ref().is_some_and(|it| it.is_copy)
    }

    /// Whether the connection may be used after the handshake.
    pub(crate) fn admits(&self, other: &Self) -> bool {
        other.belongs_to(self.cluster)
    }

    /// False if either side has no cluster yet.
    pub(super) fn belongs_to(&self, cluster: Option<Uuid>) -> bool {
        cluster.is_some() && self.cluster == cluster
    }

    /// Whether the sender is the incarnation that registered as `broker`.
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
                "it supports versions {oldest} to {newest} of the cluster's protocol, and this node \
                 {own_oldest} to {own_newest}; upgrade one release at a time"
            )));
        }
        Self::get(input).map_err(|_| foreign())
    }
}

/// Connects and exchanges handshakes. Only an introduction succeeds with another cluster's node.
pub(crate) async fn dial(
    host: &dyn Host,
    address: &HostPort,
    (own, version): (&Handshake, MetadataVersion),
    timing: Timing,
) -> Result<(Box<dyn Link>, Handshake), DialError> {
    let attempt = async {
        let link = host.connect(address.host.clone(), address.port).await?;
        own.send(&*link, version).await?;
        let other = Handshake::decode(
            &link
                .receive(BYTES_MAX)
                .await
                .map_err(explain_handshake_error)?,
            version,
        )?;
        match own.admits(&other) || matches!(own.purpose, Purpose::Introduction { .. }) {
            true => Ok((link, other)),
            false => Err(DialError::OtherCluster),
        }
    };
    (timeout(timing.round_trip_max(), attempt).await).unwrap_or(Err(DialError::Silent))
}

/// Replies to a caller's handshake with the result of `answer`. Returns the caller's handshake and
/// the reply.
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
