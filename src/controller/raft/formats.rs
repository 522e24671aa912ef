//! openraft's types in our own encoding, so that no release of it can change what is stored or sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest};
use openraft::raft::{VoteRequest, VoteResponse};
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, SnapshotOf};
use openraft::type_config::alias::{PayloadOf, StoredMembershipOf, VoteOf};

use super::{Membership, Types};
use crate::codec::encoding::Malformed;
use crate::codec::{Codec, codec};
use crate::metadata::Image;

pub(super) type Entry = EntryOf<Types>;
pub(crate) type EntryId = LogIdOf<Types>;
pub(crate) type LeaderId = LeaderIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;
pub(super) type Snapshot = SnapshotOf<Types, Arc<Image>>;

pub(super) enum AppendResponse {
    Success,
    PartialSuccess(Option<EntryId>),
    Conflict,
    HigherVote(Vote),
}

pub(in crate::controller) struct RaftVoteRequest {
    pub(super) vote: Vote,
    pub(super) last_log_id: Option<EntryId>,
    /// The previous term's leader asked for this election, so its lease does not delay it.
    is_transfer: bool,
}

impl From<VoteRequest<Types>> for RaftVoteRequest {
    fn from(request: VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote,
            last_log_id: request.last_log_id,
            is_transfer: request.leadership_transfer_from.is_some(),
        }
    }
}

impl RaftVoteRequest {
    /// For a voter whose vote is `own`.
    pub(super) fn request(self, own: Vote) -> VoteRequest<Types> {
        let is_next = self.vote.leader_id.term.checked_sub(1) == Some(own.leader_id.term);
        VoteRequest {
            leadership_transfer_from: (self.is_transfer && is_next).then_some(own),
            ..VoteRequest::new(self.vote, self.last_log_id)
        }
    }
}

codec! {
    struct LeaderId { term, node_id }
    struct EntryId { leader_id, index }
    struct Vote { leader_id, committed }
    enum PayloadOf<Types> { 1 => Blank, 2 => Normal(batch), 3 => Membership(membership) }
    struct Entry { log_id, payload }
    struct SnapshotMetaOf<Types> { last_log_id, last_membership }
    struct Snapshot { meta, snapshot }
    struct AppendEntriesRequest<Types> { vote, prev_log_id, entries, leader_commit }
    enum AppendResponse {
        1 => Success,
        2 => PartialSuccess(matching),
        3 => Conflict,
        4 => HigherVote(vote),
    }
    struct RaftVoteRequest { vote, last_log_id, is_transfer }
    struct VoteResponse<Types> { vote, vote_granted, last_log_id }
}

impl Codec for Membership {
    fn put(&self, out: &mut Vec<u8>) {
        self.get_joint_config().put(out);
        BTreeMap::from_iter(self.nodes().map(|(id, address)| (*id, address.clone()))).put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (voters, nodes): (Vec<_>, BTreeMap<_, _>) = Codec::get(input)?;
        if voters.is_empty() && nodes.is_empty() {
            return Ok(Self::default());
        }
        Self::new(voters, nodes).or(Err(Malformed("the quorum's members are inconsistent")))
    }
}

impl Codec for StoredMembershipOf<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        self.log_id().put(out);
        self.membership().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(Self::new(Codec::get(input)?, Codec::get(input)?))
    }
}

impl Codec for TransferLeaderRequest<Types> {
    fn put(&self, out: &mut Vec<u8>) {
        self.from_leader().put(out);
        self.to_node_id().put(out);
        self.last_log_id().copied().put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        let (from, to) = Codec::get(input)?;
        Ok(Self::new(from, to, Codec::get(input)?))
    }
}
