//! The metadata that one shard serves by. The node publishes each version to every shard.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::View;
use crate::io::Event;
use crate::wire::BrokerId;

/// The outer count is one shard's own, so requests touch no shared one.
pub(super) type LocalView = Rc<Arc<View>>;

#[derive(Default)]
pub(crate) struct MetadataCache {
    view: RefCell<LocalView>,
    changed: Event,
    controller_id: Cell<Option<BrokerId>>,
}

impl MetadataCache {
    pub(super) fn view(&self) -> LocalView {
        self.view.borrow().clone()
    }

    pub(super) fn set_view(&self, view: Arc<View>) {
        self.view.replace(Rc::new(view));
        self.changed.notify();
    }

    /// Tries `condition` now, and again with each new view.
    pub(super) async fn until(&self, condition: impl FnMut() -> bool) {
        self.changed.until(condition).await;
    }

    pub(super) fn controller_id(&self) -> Option<BrokerId> {
        self.controller_id.get()
    }

    pub(crate) fn set_controller_id(&self, id: Option<BrokerId>) {
        self.controller_id.set(id);
    }
}
