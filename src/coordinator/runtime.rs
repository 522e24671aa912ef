//! All of one shard's coordinators of one kind: a slice for each partition that the shard leads.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::lock::Mutex;

use super::{CoordinatorSlice, Env, StateMachine};
use crate::config::Settings;
use crate::io::{Budget, Host, now, now_ms};
use crate::log::LogManager;
use crate::metadata::Image;
use crate::metrics::Sample;
use crate::replica::Replica;
use crate::wire::LeaderEpoch;

/// What the coordinators use of their shard.
pub(crate) struct CoordinatorContext {
    pub(super) settings: Arc<Settings>,
    pub(super) log_manager: Rc<LogManager>,
    host: Rc<dyn Host>,
    image: RefCell<Arc<Image>>,
}

impl CoordinatorContext {
    pub(crate) fn new(
        settings: Arc<Settings>,
        log_manager: Rc<LogManager>,
        host: Rc<dyn Host>,
    ) -> Rc<Self> {
        Rc::new(Self {
            settings,
            log_manager,
            host,
            image: RefCell::default(),
        })
    }

    /// Returns the image before.
    pub(crate) fn replace_image(&self, image: Arc<Image>) -> Arc<Image> {
        self.image.replace(image)
    }

    pub(crate) fn with_env<T>(&self, work: impl FnOnce(&Env) -> T) -> T {
        let image = self.image.borrow();
        work(&Env {
            now: now(),
            now_ms: now_ms(),
            settings: &self.settings,
            image: &image,
            random: &|| self.host.random(),
        })
    }
}

type StartEffect<M> = Box<dyn Fn(Rc<CoordinatorSlice<M>>, <M as StateMachine>::Effect)>;

/// What the slices of one kind share.
pub(super) struct Shared<M: StateMachine> {
    pub(super) context: Rc<CoordinatorContext>,
    pub(super) memory: Rc<Budget>,
    /// Slices load one at a time, which bounds the memory for reading.
    pub(super) loading: Mutex<()>,
    pub(super) start_effect: StartEffect<M>,
}

pub(crate) struct CoordinatorRuntime<M: StateMachine> {
    shared: Rc<Shared<M>>,
    by_partition: RefCell<BTreeMap<i32, Rc<CoordinatorSlice<M>>>>,
}

impl<M: StateMachine> CoordinatorRuntime<M> {
    pub(crate) fn new(
        context: &Rc<CoordinatorContext>,
        memory: Rc<Budget>,
        start_effect: impl Fn(Rc<CoordinatorSlice<M>>, M::Effect) + 'static,
    ) -> Self {
        let shared = Shared {
            context: context.clone(),
            memory,
            loading: Mutex::new(()),
            start_effect: Box::new(start_effect),
        };
        Self {
            shared: Rc::new(shared),
            by_partition: RefCell::default(),
        }
    }

    pub(crate) fn slice(&self, partition: i32) -> Option<Rc<CoordinatorSlice<M>>> {
        self.by_partition.borrow().get(&partition).cloned()
    }

    pub(crate) fn slices(&self) -> Vec<Rc<CoordinatorSlice<M>>> {
        self.by_partition.borrow().values().cloned().collect()
    }
}

/// What a shard does with every [`CoordinatorRuntime`], whatever its kind.
pub(crate) trait AnyRuntime: Any {
    fn topic(&self) -> &'static str;
    /// Stops the slices whose replicas no longer lead in their epochs.
    fn unload_resigned(&self);
    /// Does nothing if the partition has a slice.
    fn start(&self, partition: i32, leader_epoch: LeaderEpoch, replica: Rc<Replica>);
    fn stop_all(&self);
    fn forget_deleted_topics(&self);
    fn add_gauges(&self, sample: &mut Sample);
}

impl<M: StateMachine> AnyRuntime for CoordinatorRuntime<M> {
    fn topic(&self) -> &'static str {
        M::TOPIC
    }

    fn unload_resigned(&self) {
        let mut slices = self.by_partition.borrow_mut();
        (slices.extract_if(.., |_, slice| !slice.is_current())).for_each(|(_, slice)| slice.stop());
    }

    fn start(&self, partition: i32, leader_epoch: LeaderEpoch, replica: Rc<Replica>) {
        let start =
            || CoordinatorSlice::start(self.shared.clone(), partition, leader_epoch, replica);
        self.by_partition
            .borrow_mut()
            .entry(partition)
            .or_insert_with(start);
    }

    fn stop_all(&self) {
        self.slices().iter().for_each(|slice| slice.stop());
    }

    fn forget_deleted_topics(&self) {
        (self.slices().iter()).for_each(|slice| slice.change(M::forget_deleted_topics));
    }

    fn add_gauges(&self, sample: &mut Sample) {
        let slices = self.slices();
        let own = slices
            .iter()
            .flat_map(|it| it.read(M::gauges).unwrap_or_default());
        for (gauge, value) in own.chain(M::MEMORY_GAUGE.map(|it| (it, self.shared.memory.used()))) {
            sample.add_to_gauge(gauge, value);
        }
    }
}
