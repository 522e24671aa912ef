//! The coordinators that one shard runs, of every kind.

mod calls;
mod groups;
mod markers;
mod transactions;
pub(crate) mod txn_rpc;

use std::any::Any;
use std::rc::{Rc, Weak};
use std::sync::Arc;

pub(crate) use calls::CoordinatorRoute;

use super::{Memory, Mesh, MetadataCache, Node, ProducerIdManager, ReplicaManager, Shard};
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::txn::TxnCoordinator;
use crate::coordinator::{
    AnyRuntime, CoordinatorContext, CoordinatorRuntime, CoordinatorSlice, StateMachine,
};
use crate::io::{Host, spawn};
use crate::log::LogId;
use crate::metadata::Image;
use crate::metrics::Sample;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::wire::ErrorCode;

pub(crate) struct Coordinators {
    pub(crate) producer_ids: ProducerIdManager,
    context: Rc<CoordinatorContext>,
    metadata: Rc<MetadataCache>,
    replicas: Rc<ReplicaManager>,
    runtimes: Vec<Box<dyn AnyRuntime>>,
}

impl Coordinators {
    pub(super) fn new(
        shard: Weak<Shard>,
        (node, memory): (&Node, &Memory),
        host: Rc<dyn Host>,
        mesh: Rc<Mesh>,
        metadata: Rc<MetadataCache>,
        replicas: Rc<ReplicaManager>,
    ) -> Rc<Self> {
        let log_manager = replicas.log_manager().clone();
        let context = CoordinatorContext::new(node.settings.clone(), log_manager, host);
        let write_markers = move |slice, decision| {
            let shard = shard.upgrade().expect("a shard outlives its tasks");
            spawn(markers::finish_transaction(shard, slice, decision));
        };
        let runtimes: Vec<Box<dyn AnyRuntime>> = vec![
            Box::new(CoordinatorRuntime::<GroupCoordinator>::new(
                &context,
                memory.groups.clone(),
                |_, none| match none {},
            )),
            Box::new(CoordinatorRuntime::<TxnCoordinator>::new(
                &context,
                memory.transactions.clone(),
                write_markers,
            )),
        ];
        Rc::new(Self {
            producer_ids: ProducerIdManager::new(mesh),
            context,
            metadata,
            replicas,
            runtimes,
        })
    }

    fn runtime<M: StateMachine>(&self) -> &CoordinatorRuntime<M> {
        let found = (self.runtimes.iter()).find_map(|it| (&**it as &dyn Any).downcast_ref());
        found.expect("`new` lists every kind")
    }

    pub(super) fn slices<M: StateMachine>(&self) -> Vec<Rc<CoordinatorSlice<M>>> {
        self.runtime::<M>().slices()
    }

    /// Keeps one slice for each partition that the shard leads, and none from an earlier epoch.
    pub(crate) fn update(&self) {
        if self.replicas.is_closing() {
            return;
        }
        let view = self.metadata.view();
        for runtime in &self.runtimes {
            runtime.unload_resigned();
            let topic = view.named(runtime.topic());
            for (id, registration) in topic
                .iter()
                .flat_map(|it| it.owned_by(self.replicas.shard()))
            {
                if let Ok(replica) = self.replicas.get(id)
                    && let Some(epoch) = replica.leader_epoch_if_leader()
                {
                    // A replica leads before its shard has the image that elected it, and the last
                    // coordinator may have known of topics that an older image lacks.
                    let has_image = epoch == registration.leader_epoch;
                    #[cfg(test)]
                    let has_image = has_image || is_planted(Bug::DecideOnOldImage);
                    if has_image {
                        runtime.start(id.partition, epoch, replica);
                    }
                }
            }
        }
    }

    pub(super) fn set_image(&self, image: &Arc<Image>) {
        let before = self.context.replace_image(image.clone());
        if (image.topics_changed_since(&before)).any(|id| !image.topics.contains_key(&id)) {
            self.runtimes
                .iter()
                .for_each(|it| it.forget_deleted_topics());
        }
        self.update();
    }

    /// Ends the slices' writing, before the logs close.
    pub(crate) fn stop(&self) {
        self.runtimes.iter().for_each(|it| it.stop_all());
    }

    pub(super) fn add_gauges(&self, sample: &mut Sample) {
        self.runtimes.iter().for_each(|it| it.add_gauges(sample));
    }

    fn loaded_slice<M: StateMachine>(
        &self,
        id: LogId,
    ) -> Result<Rc<CoordinatorSlice<M>>, ErrorCode> {
        let replica = self.replicas.get(id).ok();
        (replica.and_then(|it| it.leader_epoch_if_leader())).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let find = || self.runtime::<M>().slice(id.partition);
        // The caller's shard may have heard of the topic before this one.
        let started = || {
            self.update();
            find()
        };
        let slice = (find().or_else(started)).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
        slice.read(|_| ()).map(|()| slice)
    }
}
