//! The node's limit on the memory for producer state.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::io::{Budget, Permit};

const WARNING_INTERVAL_MS: i64 = 60 * 1000;

/// One for each shard.
pub(in crate::replica) struct ProducerQuota {
    memory: Rc<Budget>,
    /// On all shards.
    partitions: Arc<AtomicUsize>,
    last_warning_ms: Cell<i64>,
}

/// What one partition uses of it.
pub(super) struct Share {
    quota: Rc<ProducerQuota>,
    pub(super) memory: Permit,
}

impl ProducerQuota {
    pub(in crate::replica) fn new(memory: Rc<Budget>, partitions: Arc<AtomicUsize>) -> Rc<Self> {
        Rc::new(Self {
            memory,
            partitions,
            last_warning_ms: Cell::new(0),
        })
    }
}

impl Share {
    pub(super) fn new(quota: Rc<ProducerQuota>) -> Self {
        quota.partitions.fetch_add(1, Relaxed);
        let memory = quota.memory.try_take(0).expect("nothing is always there");
        Self { quota, memory }
    }

    /// A partition that is within its even share is never refused because of the others.
    pub(super) fn has_room(&self) -> bool {
        let ProducerQuota {
            memory, partitions, ..
        } = &*self.quota;
        memory.used_on_node() < memory.capacity()
            || self.memory.amount() <= memory.capacity() / partitions.load(Relaxed)
    }

    pub(super) fn warn(&self, now_ms: i64) {
        if (now_ms - self.quota.last_warning_ms.get()).abs() >= WARNING_INTERVAL_MS {
            self.quota.last_warning_ms.set(now_ms);
            tracing::warn!(
                limit_bytes = self.quota.memory.capacity(),
                "refusing new idempotent producers; raise --memory, or lower producer.id.expiration.ms"
            );
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.partitions.fetch_sub(1, Relaxed);
    }
}
