//! Admin requests, forwarded to the controller. A call returns once every local shard sees its
//! outcome.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_channel::oneshot;

use crate::codec::Codec;
use crate::config::{Alteration, Resource};
use crate::controller::protocol::{Admin, Declined, Request};
use crate::controller::{
    ApiError, Change, ClusterMember, Goal, Move, Quorum, ReassignmentRequest, RemoteCommit,
    SecurityChange,
};
use crate::io::{now, now_ms, race, sleep, spawn, timeout};
use crate::log::remote::RemoteMetadata;
use crate::metadata::record::Record;
use crate::metadata::{Image, Topic};
use crate::rpc::RpcError;
use crate::wire::{BrokerId, ErrorCode, ProducerId};

fn timed_out(message: &str) -> ApiError {
    ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message)
}

fn for_each<T: Clone>(
    count: usize,
    outcomes: Result<Vec<Result<T, ApiError>>, ApiError>,
) -> Vec<Result<T, ApiError>> {
    let mut outcomes = outcomes.unwrap_or_else(|refusal| vec![Err(refusal); count]);
    outcomes.resize(count, Err(timed_out("The controller gave no answer.")));
    outcomes
}

impl ClusterMember {
    async fn administer<T: Codec>(self: &Rc<Self>, request: Admin) -> Result<T, ApiError> {
        let _permit = self.admin_permits.take(1).await;
        self.forward(request).await
    }

    /// A request that has been sent by the `deadline` goes on after it.
    async fn administer_by<T: Codec + 'static>(
        self: &Rc<Self>,
        request: Admin,
        deadline: Instant,
    ) -> Result<T, ApiError> {
        let answered = async {
            let permit = self.admin_permits.take(1).await;
            let ((done, outcome), this) = (oneshot::channel(), self.clone());
            spawn(async move {
                _ = done.send(this.forward(request).await);
                drop(permit);
            });
            outcome.await.ok()
        };
        let outcome = timeout(deadline.saturating_duration_since(now()), answered).await;
        let message = "The request's timeout has passed. The change may yet take effect.";
        outcome.flatten().unwrap_or_else(|| Err(timed_out(message)))
    }

    async fn forward<T: Codec>(self: &Rc<Self>, request: Admin) -> Result<T, ApiError> {
        let (request, request_timeout) = (
            Bytes::from(Request::Admin(request).encoded()),
            self.timing.request_timeout(),
        );
        let (began, no_quorum) = (
            now(),
            "There is no controller: most voters must be running, with their data.",
        );
        let (version, outcome) = loop {
            let likely = self.likely_controller();
            let contact_lost = async {
                while likely.is_none() || now() < self.last_contact.get() + request_timeout {
                    sleep(self.timing.tick()).await;
                }
                Err(RpcError::Unanswered)
            };
            match race(
                self.call_node(likely.as_ref(), &request, 3 * request_timeout),
                contact_lost,
            )
            .await
            {
                Ok(Ok(reply)) => break reply,
                Ok(Err(Declined::Refused(refusal))) => return Err(refusal),
                Err(RpcError::Unanswered) => {
                    let message = "The controller gave no answer. The change may yet take effect.";
                    return Err(timed_out(message));
                }
                _ if now() > began.min(self.last_contact.get()) + request_timeout / 2 => {
                    return Err(timed_out(no_quorum));
                }
                _ => self.pause().await,
            }
        };
        // Without a controller the new image may never reach this node, but the change is
        // committed.
        let contact_lost = async {
            while self.image().version >= version
                || now() < self.last_contact.get() + request_timeout
            {
                sleep(self.timing.tick()).await;
            }
        };
        race(self.until_adopted(version), contact_lost).await;
        Ok(outcome)
    }

    /// Each change sees the effect of those before it. An outcome is the topic after the change, or
    /// before its deletion.
    pub(crate) async fn change_topics(
        self: &Rc<Self>,
        changes: Vec<Change>,
        validate_only: bool,
        deadline: Option<Instant>,
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        let count = changes.len();
        let request = Admin::ChangeTopics {
            changes,
            validate_only,
        };
        let outcomes = match deadline {
            Some(deadline) => self.administer_by(request, deadline).await,
            None => self.administer(request).await,
        };
        for_each(count, outcomes)
    }

    pub(crate) async fn change_security(
        self: &Rc<Self>,
        changes: Vec<SecurityChange>,
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        let count = changes.len();
        let request = Admin::ChangeSecurity {
            changes,
            validate_only,
        };
        for_each(count, self.administer(request).await)
    }

    /// Alters the topic defaults of one broker, or with `None` of the cluster.
    pub(crate) async fn alter_defaults(
        self: &Rc<Self>,
        broker: Option<BrokerId>,
        alteration: Alteration,
        validate_only: bool,
    ) -> Result<(), ApiError> {
        let request = Admin::AlterDefaults {
            broker,
            alteration,
            validate_only,
        };
        self.administer(request).await?
    }

    pub(crate) async fn alter_resource(
        self: &Rc<Self>,
        resource: Resource,
        alteration: Alteration,
        validate_only: bool,
    ) -> Result<(), ApiError> {
        crate::controller::require_v2(self.image().metadata_version)?;
        self.administer(Admin::AlterResource {
            resource,
            alteration,
            validate_only,
        })
        .await?
    }

    /// Allocates a block of producer ids that is never given out again.
    pub(crate) async fn take_producer_ids(self: &Rc<Self>) -> Result<Range<ProducerId>, ApiError> {
        let (first, end) = self.administer(Admin::TakeProducerIds).await?;
        Ok(first..end)
    }

    pub(crate) async fn reassign(
        self: &Rc<Self>,
        moves: Vec<ReassignmentRequest>,
        may_resize: bool,
    ) -> Vec<Result<(), ApiError>> {
        let count = moves.len();
        for_each(
            count,
            self.administer(Admin::Reassign { moves, may_resize }).await,
        )
    }

    /// Plans the moves that `goal` takes, and starts them.
    pub(crate) async fn plan(
        self: &Rc<Self>,
        goal: Goal,
        throttle: u64,
        validate_only: bool,
    ) -> Result<Vec<Move>, ApiError> {
        crate::controller::require_v2(self.image().metadata_version)?;
        self.administer(Admin::Plan {
            goal,
            throttle,
            validate_only,
        })
        .await?
    }

    pub(crate) async fn elect(
        self: &Rc<Self>,
        partitions: Vec<(String, i32)>,
        unclean: bool,
    ) -> Vec<Result<(), ApiError>> {
        let count = partitions.len();
        let request = Admin::Elect {
            partitions,
            unclean,
        };
        for_each(count, self.administer(request).await)
    }

    pub(crate) async fn commit_remote(
        self: &Rc<Self>,
        commits: Vec<RemoteCommit>,
    ) -> Result<Vec<bool>, ApiError> {
        self.administer(Admin::CommitRemote(commits)).await
    }

    /// Only on the active controller. It commits even if `edit` changes nothing, so the image that
    /// it returns was the newest at some moment during the call.
    pub(crate) async fn edit_remote_metadata(
        &self,
        edit: impl FnOnce(&mut RemoteMetadata, i64),
    ) -> Result<Arc<Image>, String> {
        let decision = self.controller.decide(|delta| {
            let mut metadata = delta.image.remote.clone();
            edit(Arc::make_mut(&mut metadata), now_ms());
            delta.record(Record::RemoteStorageSet(metadata));
            delta.image.clone()
        });
        decision.await.map_err(|declined| match declined {
            Declined::Refused(refusal) => refusal.message,
            Declined::NotController(_) => "this node is no longer the controller".to_owned(),
        })
    }

    pub(crate) async fn describe_quorum(self: &Rc<Self>) -> Result<Quorum, ApiError> {
        self.administer(Admin::DescribeQuorum).await
    }

    async fn until_done(self: &Rc<Self>, request: impl Fn() -> Admin) -> Result<(), ApiError> {
        let deadline = now() + self.timing.request_timeout();
        while now() < deadline {
            match self.administer::<Result<bool, ApiError>>(request()).await {
                Ok(Ok(true)) => return Ok(()),
                Ok(Err(refusal)) => return Err(refusal),
                // The change of voters may itself replace the controller.
                Ok(Ok(false)) | Err(_) => self.pause().await,
            }
        }
        Err(timed_out(
            "The voters change once most of the new ones are running.",
        ))
    }

    pub(crate) async fn set_voting(
        self: &Rc<Self>,
        node: BrokerId,
        votes: bool,
    ) -> Result<(), ApiError> {
        self.until_done(|| Admin::SetVoting { node, votes }).await
    }

    pub(crate) async fn unregister(self: &Rc<Self>, node: BrokerId) -> Result<(), ApiError> {
        self.until_done(|| Admin::Unregister(node)).await
    }
}
