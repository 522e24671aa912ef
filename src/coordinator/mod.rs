//! The coordinators of groups and of transactions, and the runtime that they share.
//!
//! Each is a [`StateMachine`] for one partition of an internal topic, with no I/O and no clock. An
//! operation changes it at once and leaves batches to be appended to that partition. No answer may
//! be sent before they are committed. Replaying the partition gives the state back.

pub(crate) mod group;
pub(crate) mod pattern;
mod runtime;
pub(crate) mod share;
mod slice;
pub(crate) mod txn;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub(crate) use runtime::{AnyRuntime, CoordinatorContext, CoordinatorRuntime};
pub(crate) use slice::CoordinatorSlice;

use crate::config::Settings;
use crate::io::Budget;
use crate::metadata::Image;
use crate::metrics::Gauge;
use crate::wire::batch::{BatchError, Unpacked};
use crate::wire::{DecodeError, LeaderEpoch};

/// The partition that holds a group or a transactional id, as Kafka and its tools compute it.
pub(crate) fn partition_of(key: &str, partitions: usize) -> i32 {
    let java_hash = (key.encode_utf16()).fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    java_hash.checked_abs().unwrap_or(0) % partitions as i32
}

/// The world outside a coordinator, at one moment.
pub(crate) struct Env<'a> {
    pub(crate) now: Instant,
    pub(crate) now_ms: i64,
    pub(crate) settings: &'a Settings,
    pub(crate) image: &'a Arc<Image>,
    pub(crate) random: &'a dyn Fn() -> u64,
}

/// Takes the answer to a request, which may come later.
pub(crate) type Responder<T> = Box<dyn FnOnce(T)>;

/// What must not happen before the changes made so far are committed.
pub(crate) type HeldReply = Box<dyn FnOnce()>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("{0}")]
    Batch(#[from] BatchError),
    #[error("a record is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("a record's kind, {0}, is unknown")]
    Kind(i16),
    #[error("a share partition's state is malformed: {0}")]
    ShareState(#[from] crate::codec::encoding::Malformed),
}

/// One kind of coordinator. A new kind implements this, and is listed in `Coordinators::new`.
pub(crate) trait StateMachine: Sized + 'static {
    /// The internal topic that stores the state.
    const TOPIC: &str;
    /// The metric that shows how much of the budget is in use, if there is one.
    const MEMORY_GAUGE: Option<Gauge> = None;
    /// Work outside the coordinator, which starts once the change that caused it is committed.
    type Effect;

    /// All coordinators of this kind on one shard share `budget`.
    fn new(budget: Rc<Budget>, leader_epoch: LeaderEpoch) -> Self;
    /// How often [`StateMachine::expire`] is called.
    fn expiry_interval(settings: &Settings) -> Duration;
    /// Each value is added to those of the shard's other coordinators.
    fn gauges(&self) -> Vec<(Gauge, usize)>;
    /// Called when the metadata has lost a topic.
    fn forget_deleted_topics(&mut self, _: &Env) {}
    fn take_effects(&mut self) -> Vec<Self::Effect> {
        Vec::new()
    }
    /// Takes in the partition's next batch, which starts `bytes`. [`StateMachine::resume`] follows the last.
    fn replay(&mut self, batch: &Unpacked<'_>, bytes: &[u8]) -> Result<(), Unreadable>;
    fn resume(&mut self, env: &Env);
    fn next_wakeup(&self) -> Option<Instant>;
    fn tick(&mut self, env: &Env);
    /// Removes what has been unused for too long.
    fn expire(&mut self, env: &Env);
    fn has_changes(&self) -> bool;
    /// The batches are built one at a time, so that only one is in memory.
    fn take_changes(&mut self, now_ms: i64) -> Box<dyn Iterator<Item = Bytes>>;
    fn held_replies(&mut self) -> &mut Vec<HeldReply>;
}
