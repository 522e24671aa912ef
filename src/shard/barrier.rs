//! Holds back operations on a partition while it moves between shards.
//!
//! They wait on the shard that they start from, before they are sent. So a connection's appends
//! stay in order, and nothing reaches a shard that the partition has left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;

use super::{MetadataCache, Route};
use crate::io::Event;
use crate::log::LogId;

/// For each step of a move that clients wait through. A partition that is not ready by then stays.
pub(crate) const PAUSE_MAX: Duration = Duration::from_millis(100);

/// Held by an operation for as long as its routes must stay true.
#[derive(Clone, Default)]
pub(crate) struct RouteGuard(Rc<Period>);

/// Shared by the operations that began between two calls of [`MigrationBarrier::earlier_ended`].
#[derive(Default)]
struct Period {
    /// A period lasts at least as long as those before it.
    next: Cell<Option<RouteGuard>>,
    on_drop: Cell<Option<oneshot::Sender<()>>>,
}

impl Drop for Period {
    /// In a loop, since a hung disk can make the chain too long for the stack.
    fn drop(&mut self) {
        let mut next = self.next.take();
        while let Some(period) = next.and_then(|it| Rc::into_inner(it.0)) {
            next = period.next.take();
        }
    }
}

#[derive(Default)]
pub(crate) struct MigrationBarrier {
    moving: Cell<Option<LogId>>,
    changed: Event,
    current: RefCell<RouteGuard>,
}

impl MigrationBarrier {
    pub(crate) fn hold_back(&self, id: Option<LogId>) {
        self.moving.set(id);
        self.changed.notify();
    }

    /// Waits for every [`RouteGuard`] that has been given out so far.
    pub(crate) async fn earlier_ended(&self) {
        let (on_drop, dropped) = oneshot::channel();
        let RouteGuard(period) = self.current.take();
        period.next.set(Some(self.current.borrow().clone()));
        period.on_drop.set(Some(on_drop));
        drop(period);
        let _ = dropped.await;
    }

    /// Waits until none of the items' partitions is moving, and brings their routes up to date.
    pub(crate) async fn enter<T>(
        &self,
        metadata: &MetadataCache,
        items: &mut [T],
        route_of: fn(&mut T) -> Option<&mut Route>,
    ) -> RouteGuard {
        while let Some(id) = self.moving.get()
            && items.iter_mut().filter_map(route_of).any(|it| it.id == id)
        {
            (self.changed.until(|| self.moving.get() != Some(id))).await;
        }
        let view = metadata.view();
        for route in items.iter_mut().filter_map(route_of) {
            *route = view.route_of(route.id).unwrap_or(*route);
        }
        self.current.borrow().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_wait_covers_guards_that_an_abandoned_one_left_and_no_later_ones() {
        let barrier = MigrationBarrier::default();
        let oldest = barrier.current.borrow().clone();
        assert!((0..100_000).all(|_| barrier.earlier_ended().now_or_never().is_none()));
        let mut wait = Box::pin(barrier.earlier_ended());
        assert!((&mut wait).now_or_never().is_none());
        let _later = barrier.current.borrow().clone();
        drop(oldest);
        assert!(wait.now_or_never().is_some());
    }
}
