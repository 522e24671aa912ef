//! Runs the coordinator of one partition of `__consumer_offsets`: loads it, keeps its time, and
//! commits its changes before its answers leave.
//!
//! Changes made while one round is being committed share the next. If a round fails, the groups
//! in memory are ahead of the log, so they are dropped and loaded again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Shard;
use crate::group::{Batches, Change, Coordinator, Env, Outbox, Unreadable};
use crate::io::{Event, now, now_ms, sleep, spawn, timeout, yield_now};
use crate::partition::{Acknowledge, Acks, Partition};
use crate::wire::ErrorCode;
use crate::wire::batch::{Batch, BatchError, BatchHeader, Unpacked};

const READ_BYTES: usize = 256 << 10;
const CHANGE_SPLIT_BYTES_MAX: usize = 8 << 20;
/// The default of Kafka's `offsets.commit.timeout.ms`.
const COMMIT_WAIT_MAX: Duration = Duration::from_secs(5);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("its log gives {0}")]
    Log(ErrorCode),
    #[error("a batch is unreadable: {0}")]
    Batch(#[from] BatchError),
    #[error("the record at offset {0} is unreadable: {1}")]
    Record(i64, Unreadable),
}

pub(super) struct Slice {
    number: i32,
    leader_epoch: i32,
    partition: Rc<Partition>,
    /// The error is what requests get meanwhile.
    coordinator: RefCell<Result<Coordinator, ErrorCode>>,
    is_writing: Cell<bool>,
    is_stopped: Cell<bool>,
    /// The outcome of the last append of the round.
    committed: Cell<Option<Result<(), ErrorCode>>>,
    stirred: Event,
}

impl Acknowledge for Slice {
    fn settle(&self, _: usize, outcome: Result<(), ErrorCode>) {
        self.committed.set(Some(outcome));
        self.stirred.notify();
    }
}

impl Slice {
    pub(super) fn start(
        shard: &Rc<Shard>,
        number: i32,
        leader_epoch: i32,
        partition: Rc<Partition>,
    ) -> Rc<Self> {
        // The first member of a new cluster should not have to ask twice.
        let coordinator = match partition.next_offset() == 0 && partition.is_writable() {
            true => Ok(Coordinator::new(shard.groups.memory.clone())),
            false => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        };
        let slice = Rc::new(Self {
            number,
            leader_epoch,
            partition,
            coordinator: RefCell::new(coordinator),
            is_writing: Cell::new(false),
            is_stopped: Cell::new(false),
            committed: Cell::new(None),
            stirred: Event::default(),
        });
        spawn(slice.clone().run(shard.clone()));
        slice
    }

    pub(super) fn is_current(&self) -> bool {
        self.partition.leads_in() == Some(self.leader_epoch)
    }

    pub(super) fn stop(&self) {
        self.is_stopped.set(true);
        self.unload();
    }

    fn unload(&self) {
        drop((self.coordinator).replace(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)));
        self.stirred.notify();
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Coordinator) -> T) -> Result<T, ErrorCode> {
        self.coordinator
            .borrow()
            .as_ref()
            .map(work)
            .map_err(|code| *code)
    }

    /// Does nothing unless the groups are loaded.
    pub(super) fn change(&self, shard: &Shard, work: impl FnOnce(&mut Coordinator, &Env)) {
        let Ok(coordinator) = &mut *self.coordinator.borrow_mut() else {
            return;
        };
        let wakeup = coordinator.next_wakeup();
        shard.with_group_env(|env| work(coordinator, env));
        let has_changes = !coordinator.outbox.changes.is_empty();
        if !has_changes && !self.is_writing.get() {
            coordinator.outbox.replies.drain(..).for_each(|send| send());
        }
        if has_changes || coordinator.next_wakeup() != wakeup {
            self.stirred.notify();
        }
    }

    async fn run(self: Rc<Self>, shard: Rc<Shard>) {
        let mut last_reported = String::new();
        loop {
            let outcome = async {
                if self.read(|_| ()).is_err() {
                    self.load(&shard).await?;
                }
                self.serve(&shard).await.map_err(Failure::Log)
            };
            let Err(failure) = outcome.await;
            self.unload();
            if self.is_stopped.get() || !self.is_current() {
                return;
            }
            let cause = failure.to_string();
            if cause != last_reported {
                let partition = self.number;
                tracing::error!(
                    partition,
                    "a slice of the groups is out of service: {cause}"
                );
                last_reported = cause;
            }
            sleep(RELOAD_PAUSE).await;
        }
    }

    async fn load(self: &Rc<Self>, shard: &Shard) -> Result<(), Failure> {
        if !self.partition.is_writable() {
            return Err(Failure::Log(ErrorCode::KAFKA_STORAGE_ERROR));
        }
        // All that is in a leader's log will be committed, so the groups must include it.
        (self.until_committed(self.partition.next_offset()).await).map_err(Failure::Log)?;
        let _only_one = shard.groups.loading.lock().await;
        let mut coordinator = Coordinator::new(shard.groups.memory.clone());
        let mut offset = self.partition.start_offset();
        while offset < self.partition.high_watermark() {
            let read = self.partition.read(offset, READ_BYTES, true).await;
            let slices = read.map_err(Failure::Log)?.slices;
            let bytes = slices.iter().map(|it| &it[..]).collect::<Vec<_>>().concat();
            let Some(next_offset) = replay(&mut coordinator, &bytes)? else {
                break;
            };
            offset = next_offset;
            yield_now().await;
        }
        if !self.is_stopped.get() {
            shard.with_group_env(|env| coordinator.resume(env));
            *self.coordinator.borrow_mut() = Ok(coordinator);
        }
        Ok(())
    }

    async fn serve(self: &Rc<Self>, shard: &Shard) -> Result<std::convert::Infallible, ErrorCode> {
        let expiry_interval = shard.settings().offsets_retention_check_interval;
        let mut next_expiry = Instant::now() + expiry_interval;
        loop {
            let wakeup = self.read(Coordinator::next_wakeup)?;
            let has_work = |it: &Coordinator| {
                let Outbox { changes, replies } = &it.outbox;
                !changes.is_empty() || !replies.is_empty() || it.next_wakeup() != wakeup
            };
            let pause = (wakeup.map_or(next_expiry, |at| at.min(next_expiry)))
                .saturating_duration_since(Instant::now());
            timeout(
                pause,
                self.stirred.until(|| self.read(has_work).unwrap_or(true)),
            )
            .await;

            let mut round = Outbox::default();
            self.change(shard, |coordinator, env| {
                coordinator.tick(env);
                if next_expiry <= env.now {
                    coordinator.expire(env);
                    next_expiry = env.now + expiry_interval;
                }
                round = std::mem::take(&mut coordinator.outbox);
            });
            self.is_writing.set(true);
            let written = self.write(shard, round.changes).await;
            self.is_writing.set(false);
            written?;
            round.replies.into_iter().for_each(|send| send());
        }
    }

    /// Even on failure, it waits for all that it appended.
    async fn write(self: &Rc<Self>, shard: &Shard, changes: Vec<Change>) -> Result<(), ErrorCode> {
        let split_bytes = shard.groups.memory.capacity().min(CHANGE_SPLIT_BYTES_MAX);
        let (mut end, mut outcome) = (None, Ok(()));
        for bytes in Batches::new(changes, split_bytes) {
            match self.append(shard, bytes).await {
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

    async fn until_committed(self: &Rc<Self>, offset: i64) -> Result<(), ErrorCode> {
        let acks = Acks::All(now() + COMMIT_WAIT_MAX);
        self.partition.when_committed(offset, acks, self.clone(), 0);
        self.stirred.until(|| self.committed.get().is_some()).await;
        self.committed.take().unwrap_or(Ok(()))
    }

    async fn append(&self, shard: &Shard, bytes: Bytes) -> Result<i64, ErrorCode> {
        shard.store.wait_for_room(bytes.len()).await;
        if self.is_stopped.get() || !self.is_current() {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let header = BatchHeader::parse(&bytes).expect("a batch that was just built");
        let appended =
            self.partition
                .append(&Batch { header, bytes }, Acks::All(now()), now_ms())?;
        Ok(appended.next_offset)
    }
}

/// Returns the offset after the batches, if there are any.
fn replay(coordinator: &mut Coordinator, mut batches: &[u8]) -> Result<Option<i64>, Failure> {
    let mut next_offset = None;
    while !batches.is_empty() {
        // The coordinator compresses nothing.
        let batch = Unpacked::new(batches, 0)?;
        for record in batch.records() {
            let record = record?;
            (coordinator.replay(&record)).map_err(|cause| Failure::Record(record.offset, cause))?;
        }
        next_offset = Some(batch.header.next_offset());
        batches = &batches[batch.header.size..];
    }
    Ok(next_offset)
}
