//! Tasks, timers and waiting on one shard, and the threads that help it.

pub(super) mod background;
pub(super) mod blocking;
pub(super) mod budget;
pub(super) mod executor;
pub(super) mod memory_pool;
pub(super) mod notifier;
pub(super) mod slots;
pub(super) mod sync;
pub(super) mod timer;
pub(super) mod watchdog;
