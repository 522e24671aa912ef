//! The first message in each direction: who is speaking, and in which versions.
//!
//! Its mark and the two version numbers never change their place. Nodes that share no version
//! do not talk, and others use the highest that they share.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;

use crate::cluster::Timing;
use crate::cluster::raft::{MemberId, node_of};
use crate::config::HostPort;
use crate::io::{Host, Link, Part, hung_up, timeout};
use crate::log::codec::{Codec, codec};
use crate::wire::Uuid;

const MARK: &[u8] = b"RMpr";
const VERSIONS: RangeInclusive<u16> = 1..=1;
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
pub(crate) struct Greeting {
    /// `None` from a node that belongs to no cluster yet.
    pub(crate) cluster: Option<Uuid>,
    pub(crate) member: MemberId,
    pub(crate) purpose: Purpose,
}

codec! {
    enum Purpose { 1 => Introduction { seeds }, 2 => Calls { from }, 3 => Replication { shard }, 4 => Forwarding }
    struct Greeting { cluster, member, purpose }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    /// So its process is not running.
    #[error("nothing listens there")]
    Refused,
    #[error("it does not answer")]
    Silent,
    #[error("it belongs to another cluster, or to none yet")]
    Stranger,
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

impl Greeting {
    pub(crate) fn node(&self) -> i32 {
        node_of(self.member)
    }

    /// Whether the connection goes on after the greetings.
    pub(crate) fn admits(&self, other: &Self) -> bool {
        self.cluster.is_some() && self.cluster == other.cluster
    }

    async fn send(&self, link: &dyn Link) -> io::Result<()> {
        let mut bytes = MARK.to_vec();
        (*VERSIONS.start(), *VERSIONS.end()).put(&mut bytes);
        self.put(&mut bytes);
        link.send(vec![Part::Heap(bytes.into())]).await
    }

    pub(in crate::cluster) fn decode(bytes: &[u8]) -> io::Result<Self> {
        let foreign = || io::Error::other("that is not a ringmill node's cluster port");
        let input = &mut bytes.strip_prefix(MARK).ok_or_else(foreign)?;
        let (oldest, newest) = <(u16, u16)>::get(input).map_err(|_| foreign())?;
        if oldest > *VERSIONS.end() || newest < *VERSIONS.start() {
            return Err(io::Error::other(format!(
                "it speaks versions {oldest} to {newest} of the cluster's protocol, and this node {} \
                 to {}; upgrade one release at a time",
                VERSIONS.start(),
                VERSIONS.end()
            )));
        }
        Self::get(input).map_err(|_| foreign())
    }
}

/// Connects and exchanges greetings. Only an introduction succeeds with another cluster's node.
pub(crate) async fn dial(
    host: &dyn Host,
    address: &HostPort,
    own: &Greeting,
    timing: Timing,
) -> Result<(Box<dyn Link>, Greeting), DialError> {
    let attempt = async {
        let link = host.connect(address.host.clone(), address.port).await?;
        own.send(&*link).await?;
        let other = Greeting::decode(&link.receive(BYTES_MAX).await.map_err(hung_up)?)?;
        match own.admits(&other) || matches!(own.purpose, Purpose::Introduction { .. }) {
            true => Ok((link, other)),
            false => Err(DialError::Stranger),
        }
    };
    (timeout(timing.round_trip_max(), attempt).await).unwrap_or(Err(DialError::Silent))
}

/// Answers a caller's greeting.
pub(crate) async fn greet(link: &dyn Link, own: &Greeting, timing: Timing) -> io::Result<Greeting> {
    let received = timeout(timing.timeout, link.receive(BYTES_MAX)).await;
    let other = Greeting::decode(&received.ok_or(ErrorKind::TimedOut)??);
    // Even a caller of another version is answered, so that it can tell its operator why.
    own.send(link).await?;
    other
}
