//! openraft's network, as calls between nodes.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};

use super::formats::{AppendResponse, EntryId, RaftVoteRequest, Snapshot, Vote};
use super::{Applied, MemberId, Raft, Types};
use crate::codec::{Codec, codec};
use crate::config::{HostPort, Timing};
use crate::controller::peer::Peers;
use crate::controller::protocol::Request;
use crate::io::race;
use crate::metadata::Image;

pub(in crate::controller) enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    Vote(RaftVoteRequest),
    PreVote(RaftVoteRequest),
    Snapshot(Vote, Snapshot),
    Transfer(TransferLeaderRequest<Types>),
}

codec! {
    enum RaftCall {
        1 => Append(request),
        2 => Vote(request),
        3 => PreVote(request),
        4 => Snapshot(vote, snapshot),
        5 => Transfer(request),
    }
}

fn last_of(request: &AppendEntriesRequest<Types>) -> Option<EntryId> {
    (request.entries.last().map(|entry| entry.log_id)).or(request.prev_log_id)
}

impl RaftCall {
    /// Whether the call is from a leader whose log lacks entries that are committed here. That
    /// takes one voter whose disk was rolled back, and another that was down meanwhile.
    pub(in crate::controller) fn contradicts(&self, applied: &Applied) -> bool {
        let (vote, entries) = match self {
            Self::Append(request) => {
                let entries = request.entries.iter().map(|entry| entry.log_id);
                (
                    request.vote,
                    Vec::from_iter(request.prev_log_id.into_iter().chain(entries)),
                )
            }
            Self::Snapshot(vote, snapshot) => (*vote, Vec::from_iter(snapshot.meta.last_log_id)),
            Self::Vote(_) | Self::PreVote(_) | Self::Transfer(_) => return false,
        };
        Some(vote.leader_id) >= applied.file.position().0
            && entries.into_iter().any(|it| applied.contradicts(it))
    }
}

/// The encoded reply; `None` if this member has stopped, or withholds its vote.
pub(in crate::controller) async fn answer(
    raft: &Raft,
    peers: &Peers,
    call: RaftCall,
) -> Option<Vec<u8>> {
    let own = || raft.metrics().borrow_watched().vote;
    Some(match call {
        RaftCall::Append(request) => {
            let last = last_of(&request);
            match raft.append_entries(request).await.ok()? {
                Ok(matching) if matching == last => AppendResponse::Success,
                Ok(matching) => AppendResponse::PartialSuccess(matching),
                Err(AppendError::Conflict { .. }) => AppendResponse::Conflict,
                Err(AppendError::HigherVote(vote)) => AppendResponse::HigherVote(vote),
            }
            .encoded()
        }
        RaftCall::Vote(it) | RaftCall::PreVote(it) if !peers.may_lead(it.last_log_id) => {
            return None;
        }
        RaftCall::Vote(it) => raft.vote(it.request(own())).await.ok()?.encoded(),
        RaftCall::PreVote(it) => raft.pre_vote(it.request(own())).await.ok()?.encoded(),
        RaftCall::Snapshot(vote, snapshot) => {
            let installed = raft.install_full_snapshot(vote, snapshot).await;
            installed.ok()?.vote.encoded()
        }
        RaftCall::Transfer(request) => {
            raft.handle_transfer_leader(request).await.ok()?.ok()?;
            Vec::new()
        }
    })
}

#[derive(Clone)]
pub(super) struct Network {
    pub(super) peers: Rc<Peers>,
    pub(super) timing: Timing,
}

pub(super) struct Client {
    network: Network,
    member: MemberId,
    address: Option<HostPort>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, member: MemberId, address: &Option<HostPort>) -> Client {
        Client {
            network: self.clone(),
            member,
            address: address.clone(),
        }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

impl Client {
    fn check_may_lead(&self, request: &VoteRequest<Types>) -> Result<(), Unreachable<Types>> {
        let may_lead = self.network.peers.may_lead(request.last_log_id);
        (may_lead.then_some(())).ok_or_else(|| unreachable("another voter's log is longer"))
    }

    async fn call_within<T: Codec>(
        &self,
        limit: Duration,
        call: RaftCall,
    ) -> Result<T, Unreachable<Types>> {
        // openraft keeps a client when its member's address changes.
        let address = (self.network.peers.address_of(self.member)).or(self.address.clone());
        let address = &address.ok_or_else(|| unreachable("it has no address"))?;
        let request = Request::Raft(self.member, call).encoded().into();
        let reply = self.network.peers.call(address, request, limit).await;
        reply.map_err(|failure| unreachable(format!("{failure:?}")))
    }

    async fn call<T: Codec>(&self, call: RaftCall) -> Result<T, RPCError<Types>> {
        Ok(self.call_within(self.network.timing.timeout, call).await?)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (previous, last) = (request.prev_log_id, last_of(&request));
        let (peers, leader) = (&self.network.peers, request.vote.leader_id);
        let had = peers.acknowledged_by(self.member, leader);
        let has = |last| {
            peers.note_acknowledged(self.member, leader, last);
            Ok(last)
        };
        Ok(match self.call(RaftCall::Append(request)).await? {
            AppendResponse::Success => has(last),
            AppendResponse::PartialSuccess(matching) => has(matching),
            // openraft assumes that no log gets shorter.
            AppendResponse::Conflict if previous <= had => {
                return Err(unreachable("it has lost entries").into());
            }
            AppendResponse::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
            AppendResponse::Conflict => {
                let log_id = previous.ok_or_else(|| unreachable("nothing can conflict"))?;
                Err(AppendError::Conflict { log_id, hint: None })
            }
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_may_lead(&request)?;
        self.call(RaftCall::Vote(request.into())).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.check_may_lead(&request)?;
        self.call(RaftCall::PreVote(request.into())).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = self.call_within(option.hard_ttl(), RaftCall::Snapshot(vote, snapshot));
        race(async { Ok(SnapshotResponse::new(call.await?)) }, async {
            Err(cancel.await.into())
        })
        .await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::Transfer(request)).await.map(Ok)
    }
}
