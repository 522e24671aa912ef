//! Stands in for the mesh between the log managers of a simulated node.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use futures_util::future::LocalBoxFuture;

use crate::io::Host;
use crate::io::sim::SimHost;
use crate::log::{CheckpointRequest, LogError, LogManager, OtherShards, SharedEntries};

pub(super) struct Mesh {
    host: SimHost,
    log_managers: RefCell<Vec<Weak<LogManager>>>,
}

impl Mesh {
    pub(super) fn new(host: SimHost) -> Rc<Self> {
        let log_managers = RefCell::default();
        Rc::new(Self { host, log_managers })
    }

    pub(super) fn connect(&self, log_managers: &[Rc<LogManager>]) {
        (self.log_managers).replace(log_managers.iter().map(Rc::downgrade).collect());
    }

    fn shard(&self, shard: usize) -> Rc<LogManager> {
        self.log_managers.borrow()[shard].upgrade().unwrap()
    }
}

impl OtherShards for Mesh {
    fn return_entries(&self, to: usize, entries: Box<SharedEntries>) {
        let (delay, log_manager) = (self.host.delay(), self.shard(to));
        self.host.spawn(Box::pin(async move {
            delay.await;
            log_manager.on_shared_write(entries);
        }));
    }

    fn checkpoint(
        &self,
        shard: usize,
        request: CheckpointRequest,
    ) -> LocalBoxFuture<'_, Result<(), LogError>> {
        Box::pin(async move {
            self.host.delay().await;
            self.shard(shard).checkpoint_for(request).await
        })
    }
}
