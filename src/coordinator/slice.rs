//! Runs the coordinator of one partition of an internal topic: loads it, keeps its time, and
//! commits its changes before its answers leave.
//!
//! Changes made while one round is being committed share the next. If a round fails, the state
//! in memory is ahead of the log, so it is dropped and loaded again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use tracing::Instrument;

use super::runtime::Shared;
use super::{Env, StateMachine, Unreadable};
use crate::config::Timing;
use crate::io::{Event, now, now_ms, sleep, spawn, timeout, yield_now};
use crate::replica::{Acks, Isolation, Replica};
use crate::wire::batch::{Batch, Unpacked};
use crate::wire::{ErrorCode, LeaderEpoch, Offset};

const READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("its log gives {0}")]
    Log(ErrorCode),
    #[error("the batch at offset {0} is unreadable: {1}")]
    Batch(Offset, Unreadable),
}

pub(crate) struct CoordinatorSlice<M: StateMachine> {
    shared: Rc<Shared<M>>,
    partition: i32,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) replica: Rc<Replica>,
    /// The error is what requests get meanwhile.
    state: RefCell<Result<M, ErrorCode>>,
    is_writing: Cell<bool>,
    is_stopped: Cell<bool>,
    changed: Event,
}

impl<M: StateMachine> CoordinatorSlice<M> {
    pub(super) fn start(
        shared: Rc<Shared<M>>,
        partition: i32,
        leader_epoch: LeaderEpoch,
        replica: Rc<Replica>,
    ) -> Rc<Self> {
        // The first client of a new cluster should not have to ask twice.
        let state = match replica.log_end_offset() == Offset::ZERO && replica.is_writable() {
            true => Ok(M::new(shared.memory.clone(), leader_epoch)),
            false => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        };
        let slice = Rc::new(Self {
            shared,
            partition,
            leader_epoch,
            replica,
            state: RefCell::new(state),
            is_writing: Cell::new(false),
            is_stopped: Cell::new(false),
            changed: Event::default(),
        });
        let span = tracing::error_span!("coordinator", topic = M::TOPIC, partition);
        spawn(slice.clone().run().instrument(span));
        slice
    }

    pub(crate) fn is_current(&self) -> bool {
        self.replica.leader_epoch_if_leader() == Some(self.leader_epoch)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.set(true);
        self.unload();
    }

    fn unload(&self) {
        drop((self.state).replace(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)));
        self.changed.notify();
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&M) -> T) -> Result<T, ErrorCode> {
        self.state.borrow().as_ref().map(work).map_err(|code| *code)
    }

    /// Does nothing unless the coordinator is loaded.
    pub(crate) fn change(self: &Rc<Self>, work: impl FnOnce(&mut M, &Env)) {
        let Ok(state) = &mut *self.state.borrow_mut() else {
            return;
        };
        let wakeup = state.next_wakeup();
        self.shared.context.with_env(|env| work(state, env));
        for effect in state.take_effects() {
            let (shared, slice) = (self.shared.clone(), self.clone());
            (state.held_replies()).push(Box::new(move || (shared.start_effect)(slice, effect)));
        }
        let has_changes = state.has_changes();
        if !has_changes && !self.is_writing.get() {
            state.held_replies().drain(..).for_each(|send| send());
        }
        if has_changes || state.next_wakeup() != wakeup {
            self.changed.notify();
        }
    }

    async fn run(self: Rc<Self>) {
        let mut last_reported = String::new();
        loop {
            let outcome = async {
                if self.read(|_| ()).is_err() {
                    self.load().await?;
                }
                self.serve().await.map_err(Failure::Log)
            };
            let Err(failure) = outcome.await;
            self.unload();
            if self.is_stopped.get() {
                return;
            }
            let cause = failure.to_string();
            if cause != last_reported && self.is_current() {
                let (topic, partition) = (M::TOPIC, self.partition);
                tracing::warn!(topic, partition, "a coordinator is out of service: {cause}");
                last_reported = cause;
            }
            sleep(Timing::of(&self.shared.context.settings).timeout / 2).await;
        }
    }

    async fn load(self: &Rc<Self>) -> Result<(), Failure> {
        let replica = &self.replica;
        if !replica.is_writable() {
            return Err(Failure::Log(ErrorCode::KAFKA_STORAGE_ERROR));
        }
        // All that is in a leader's log will be committed, so the state must include it.
        (self.until_committed(replica.log_end_offset()).await).map_err(Failure::Log)?;
        let _only_one = self.shared.loading.lock().await;
        let mut state = M::new(self.shared.memory.clone(), self.leader_epoch);
        let mut offset = replica.log_start_offset();
        while offset < replica.high_watermark() {
            let read = replica.read(offset, READ_BYTES, true, Isolation::Uncommitted);
            let records = read.await.map_err(Failure::Log)?;
            replay(&mut state, &records.to_vec(), offset)?;
            offset = offset.max(records.next_offset);
            yield_now().await;
        }
        if !self.is_stopped.get() {
            *self.state.borrow_mut() = Ok(state);
            self.change(M::resume);
        }
        Ok(())
    }

    async fn serve(self: &Rc<Self>) -> Result<std::convert::Infallible, ErrorCode> {
        let expiry_interval = M::expiry_interval(&self.shared.context.settings);
        let mut next_expiry = now() + expiry_interval;
        loop {
            let wakeup = self.read(M::next_wakeup)?;
            let has_work = || match &mut *self.state.borrow_mut() {
                Ok(it) => {
                    it.has_changes() || !it.held_replies().is_empty() || it.next_wakeup() != wakeup
                }
                Err(_) => true,
            };
            let pause = (wakeup.map_or(next_expiry, |at| at.min(next_expiry)))
                .saturating_duration_since(now());
            timeout(pause, self.changed.until(has_work)).await;

            self.change(|state, env| {
                state.tick(env);
                if next_expiry <= env.now {
                    state.expire(env);
                    next_expiry = env.now + expiry_interval;
                }
            });
            let (batches, replies) = match &mut *self.state.borrow_mut() {
                Ok(it) => (it.take_changes(now_ms()), std::mem::take(it.held_replies())),
                Err(code) => return Err(*code),
            };
            self.is_writing.set(true);
            let written = self.write(batches).await;
            self.is_writing.set(false);
            written?;
            replies.into_iter().for_each(|send| send());
        }
    }

    /// Where an offset commit, or any other change, becomes durable: its batches are appended to the
    /// replica and committed in the ISR. Even on failure, it waits for all that it appended.
    async fn write(&self, batches: impl Iterator<Item = Bytes>) -> Result<(), ErrorCode> {
        let (mut end, mut outcome) = (None, Ok(()));
        for bytes in batches {
            match self.append(bytes).await {
                Ok(next_offset) => end = Some(next_offset),
                Err(code) => {
                    outcome = Err(code);
                    break;
                }
            }
        }
        if let Some(end) = end {
            self.until_committed(end).await?;
        }
        outcome
    }

    /// A failure unloads the state, which adds to any overload. So this waits until a slow follower
    /// has had time to leave the ISR.
    async fn until_committed(&self, offset: Offset) -> Result<(), ErrorCode> {
        let acks = Acks::All(now() + 2 * self.shared.context.settings.replica_lag_max);
        self.replica.until_committed(offset, acks).await
    }

    async fn append(&self, bytes: Bytes) -> Result<Offset, ErrorCode> {
        self.shared
            .context
            .log_manager
            .wait_for_room(bytes.len())
            .await;
        if self.is_stopped.get() || !self.is_current() {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let appended = (self.replica).append(&Batch::built(bytes), Acks::All(now()), now_ms())?;
        Ok(appended.next_offset)
    }
}

fn replay(
    state: &mut impl StateMachine,
    mut batches: &[u8],
    mut offset: Offset,
) -> Result<(), Failure> {
    while !batches.is_empty() {
        // A coordinator compresses nothing.
        let batch =
            Unpacked::new(batches, 0).map_err(|cause| Failure::Batch(offset, cause.into()))?;
        (state.replay(&batch, batches)).map_err(|cause| Failure::Batch(offset, cause))?;
        (offset, batches) = (batch.header.next_offset(), &batches[batch.header.size..]);
    }
    Ok(())
}
