//! Runs one share partition: loads it, reads ahead for it, keeps its time, and stores its changes.
//!
//! Changes made while one state is being committed share the next. If a write fails for good, the
//! state in memory is ahead of the stored one, so it is dropped.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ShareCall;
use crate::codec::Codec;
use crate::config::{AutoOffsetReset, GroupConfig};
use crate::coordinator::group::ShareLease;
use crate::coordinator::share::{Holder, SavedState, Scan, ShareConfig, SharePartition, Time};
use crate::io::{Event, now, now_ms, race, sleep, spawn, timeout, yield_now};
use crate::log::LogId;
use crate::replica::{Isolation, Replica, Watcher};
use crate::shard::Shard;
use crate::shard::mesh::Reply;
use crate::shard::replicas::ParkedFetch;
use crate::wire::{ErrorCode, LeaderEpoch};

const SCAN_BYTES: usize = 256 << 10;
/// One that no member has used for this long is unloaded, once it has no lock or dead letter.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// A fetch that was woken may have filled up elsewhere, so others are woken this much later.
const WAKE_AGAIN_AFTER: Duration = Duration::from_millis(5);
/// A call is retried for this many times `node.timeout.ms`, which covers a coordinator's failover.
const RETRY_TIMEOUTS: u32 = 3;

/// Gets `()` once the changes so far are committed, and is dropped if they may not be.
pub(super) type Confirmation = Reply<()>;

pub(super) struct SharePartitionLeader {
    pub(super) shard: Rc<Shard>,
    pub(super) group: Arc<str>,
    pub(super) id: LogId,
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) config: RefCell<Rc<GroupConfig>>,
    config_version: Cell<u64>,
    /// `None` while it loads, and after its end.
    state: RefCell<Option<SharePartition>>,
    /// Why it has ended, or why its log cannot be read.
    pub(super) error: Cell<Option<ErrorCode>>,
    to_confirm: RefCell<Vec<Confirmation>>,
    /// The memory for parked requests bounds it.
    parked: RefCell<VecDeque<(Holder, Rc<ParkedFetch>)>>,
    last_used: Cell<Instant>,
    is_due: Cell<bool>,
    is_watching: Cell<bool>,
    pub(super) changed: Event,
}

impl Watcher for SharePartitionLeader {
    fn fire(&self) {
        self.is_watching.set(false);
        self.wake();
    }

    fn is_over(&self) -> bool {
        !self.is_watching.get()
    }
}

fn time() -> Time {
    Time {
        now: now(),
        now_ms: now_ms(),
    }
}

impl SharePartitionLeader {
    pub(super) fn start(
        shard: Rc<Shard>,
        group: Arc<str>,
        id: LogId,
        leader_epoch: LeaderEpoch,
    ) -> Rc<Self> {
        let image = shard.view().image.clone();
        let leader = Rc::new(Self {
            config: RefCell::new(Rc::new(image.group_config(shard.settings(), &group))),
            config_version: Cell::new(image.version),
            shard,
            group,
            id,
            leader_epoch,
            state: RefCell::default(),
            error: Cell::default(),
            to_confirm: RefCell::default(),
            parked: RefCell::default(),
            last_used: Cell::new(now()),
            is_due: Cell::new(false),
            is_watching: Cell::new(false),
            changed: Event::default(),
        });
        spawn(leader.clone().run());
        leader
    }

    pub(super) fn wake(&self) {
        self.is_due.set(true);
        self.changed.notify();
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&SharePartition) -> T) -> Option<T> {
        self.state.borrow().as_ref().map(work)
    }

    /// For a member's request. `None` unless the state is loaded.
    pub(super) fn change<T>(&self, work: impl FnOnce(&mut SharePartition) -> T) -> Option<T> {
        self.last_used.set(now());
        self.wake();
        self.refresh_config().ok()?;
        self.state.borrow_mut().as_mut().map(work)
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut SharePartition) -> T) -> Result<T, ErrorCode> {
        self.state
            .borrow_mut()
            .as_mut()
            .map(work)
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    pub(super) fn confirm(&self, confirmation: Confirmation) {
        #[cfg(test)]
        if crate::planted::is_planted(crate::planted::Bug::ConfirmBeforeStoring) {
            return confirmation.send(());
        }
        if self.state.borrow().is_some() {
            self.to_confirm.borrow_mut().push(confirmation);
        }
    }

    pub(super) fn park(&self, holder: Holder, fetch: Rc<ParkedFetch>) {
        let parked = &mut *self.parked.borrow_mut();
        if parked.len() == parked.capacity() {
            parked.retain(|it| !it.1.is_over());
        }
        parked.push_back((holder, fetch));
    }

    /// It is not kept, since a replica that is in use cannot move to another shard.
    pub(super) fn replica(&self) -> Result<Rc<Replica>, ErrorCode> {
        let replica = self
            .shard
            .replicas
            .get(self.id)
            .ok()
            .filter(|it| it.leader_epoch_if_leader() == Some(self.leader_epoch));
        replica
            .filter(|_| !self.shard.replicas.is_closing())
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    fn isolation(&self) -> Isolation {
        Isolation::of_level(self.config.borrow().share_reads_committed.into())
    }

    fn is_memory_short(&self) -> bool {
        let budget = &self.shard.memory.groups;
        budget.used_on_node() > budget.capacity() / 2
    }

    /// Fails if the records must be read again under the new settings.
    fn refresh_config(&self) -> Result<(), ErrorCode> {
        let image = &self.shard.view().image;
        if self.config_version.get() != image.version {
            let (old, new) = (
                self.config.borrow().clone(),
                image.group_config(self.shard.settings(), &self.group),
            );
            if (old.share_ordering, old.share_reads_committed)
                != (new.share_ordering, new.share_reads_committed)
            {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            let _ = self.with_state(|it| it.config = ShareConfig::of(&new, self.is_memory_short()));
            self.config.replace(Rc::new(new));
            self.config_version.set(image.version);
        }
        Ok(())
    }

    async fn run(self: Rc<Self>) {
        let loaded = self.load().await;
        let Err(code) = match loaded {
            Ok(token) => {
                race(
                    self.store(token),
                    race(self.maintain(), self.send_dead_letters()),
                )
                .await
            }
            Err(code) => Err(code),
        };
        tracing::debug!(group = &*self.group, id = ?self.id, %code, "unloading a share partition");
        // Clients know few errors here, and look for the leader again after this one.
        let is_told = [
            ErrorCode::GROUP_ID_NOT_FOUND,
            ErrorCode::KAFKA_STORAGE_ERROR,
        ]
        .contains(&code);
        self.error.set(Some(if is_told {
            code
        } else {
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        }));
        drop((self.state.take(), self.to_confirm.take()));
        self.is_watching.set(false);
        self.changed.notify();
        self.parked.take().into_iter().for_each(|it| it.1.fire());
        if loaded.is_err() {
            // Long enough for the fetches that were woken to see the error.
            sleep(self.shard.timing().retry_pause()).await;
        }
        self.shard
            .share_partitions
            .0
            .borrow_mut()
            .remove(&(self.id, self.group.clone()));
    }

    async fn call_coordinator<T: Codec + Send + 'static>(
        &self,
        call: ShareCall,
    ) -> Result<T, ErrorCode> {
        let (shard, timing) = (&self.shard, self.shard.timing());
        let attempts = async {
            loop {
                match shard
                    .share_call(shard.share_coordinator(&self.group), call.clone())
                    .await
                {
                    Err(code) if code.is_retriable() && code != ErrorCode::FENCED_LEADER_EPOCH => {
                        drop(self.replica()?)
                    }
                    outcome => return outcome,
                }
                sleep(timing.retry_pause()).await;
            }
        };
        timeout(timing.timeout * RETRY_TIMEOUTS, attempts)
            .await
            .unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    /// Returns the token for its writes.
    async fn load(&self) -> Result<u64, ErrorCode> {
        let (group, id, leader_epoch) = (self.group.to_string(), self.id, self.leader_epoch);
        self.replica()?.check_high_watermark_is_known()?;
        let lease: ShareLease = self
            .call_coordinator(ShareCall::Load {
                group,
                id,
                leader_epoch,
            })
            .await?;
        let (replica, config) = (self.replica()?, self.config.borrow().clone());
        let saved = match (lease.state, config.share_offset_reset) {
            (Some(saved), _) => saved,
            (None, reset) if lease.was_added || reset == AutoOffsetReset::Earliest => {
                SavedState::starting_at(replica.log_start_offset())
            }
            (None, AutoOffsetReset::ByDuration(age)) => {
                let (end, since) = (
                    replica.high_watermark(),
                    now_ms().saturating_sub_unsigned(age.as_millis() as u64),
                );
                SavedState::starting_at(
                    replica
                        .by_time(since.max(0), Isolation::Uncommitted)
                        .await?
                        .map_or(end, |it| it.offset),
                )
            }
            (None, _) => SavedState::starting_at(replica.high_watermark()),
        };
        let end = match saved
            .leader_epoch
            .and_then(|it| Some((it, replica.end_of_epoch(it)?)))
        {
            Some((epoch, (found, end))) if found == epoch => end,
            // This log has none of that leader's records.
            Some((_, (_, end))) => end.min(saved.epoch_start),
            None => replica.log_end_offset(),
        };
        let epoch_start = replica
            .epoch_start()
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        drop(replica);
        let state = RefCell::new(Some(SharePartition::restore(
            ShareConfig::of(&config, self.is_memory_short()),
            saved,
            (leader_epoch, epoch_start),
            end,
        )));
        while state
            .borrow()
            .as_ref()
            .is_some_and(|it| it.wanted(Scan::Saved).is_some())
        {
            match self.scan(&state, Scan::Saved).await? {
                true => yield_now().await,
                false => sleep(self.shard.timing().retry_pause()).await,
            }
        }
        self.state.swap(&state);
        self.config_version.set(0);
        self.changed.notify();
        self.with_state(|it| it.expect_members(lease.member_count as usize, now()))?;
        Ok(lease.token)
    }

    /// One read. False if it brought nothing.
    async fn scan(
        &self,
        state: &RefCell<Option<SharePartition>>,
        scan: Scan,
    ) -> Result<bool, ErrorCode> {
        let (replica, isolation) = (
            self.replica()?,
            if scan == Scan::Saved {
                Isolation::Uncommitted
            } else {
                self.isolation()
            },
        );
        let wanted = || {
            let mut state = state.borrow_mut();
            state.as_mut()?.trim(replica.log_start_offset());
            state.as_ref()?.wanted(scan)
        };
        let Some(offset) = wanted().filter(|it| *it < replica.readable_end(isolation)) else {
            return Ok(false);
        };
        let read = match replica
            .read_isolated(offset, SCAN_BYTES, true, isolation)
            .await
        {
            // Retention has come between, or a refill has gone on to another region.
            _ if wanted() != Some(offset) => return Ok(true),
            read => read?,
        };
        let (time, state) = (time(), &mut *state.borrow_mut());
        read.records.for_each_batch(|header, batch| {
            let is_aborted = header.is_transactional()
                && read.aborted.iter().any(|it| {
                    Some(it.producer_id) == header.producer_id
                        && (it.first_offset..it.marker_offset).contains(&header.base_offset)
                });
            state
                .as_mut()
                .is_some_and(|it| it.scan(scan, header, Some(batch).filter(|_| !is_aborted), time))
        });
        Ok(read.records.bytes > 0)
    }

    /// Wakes as many fetches as can be served, oldest first. True if records are left for others.
    fn wake_fetches(&self, state: &SharePartition) -> bool {
        let (mut left, parked) = (state.acquirable_count(), &mut *self.parked.borrow_mut());
        let mut at = 0;
        while let Some((holder, fetch)) = parked.get(at) {
            match state.allowance(*holder) {
                _ if fetch.is_over() => {}
                _ if left == 0 => return state.acquirable_count() > 0,
                0 => {
                    at += 1;
                    continue;
                }
                allowance => left = left.saturating_sub(allowance),
            }
            parked.remove(at).inspect(|it| it.1.fire());
        }
        false
    }

    async fn maintain(self: &Rc<Self>) -> Result<Infallible, ErrorCode> {
        let mut memory = self
            .shard
            .memory
            .groups
            .try_take(0)
            .expect("an empty permit is always available");
        loop {
            self.is_due.set(false);
            self.refresh_config()?;
            if !self.is_watching.replace(true) {
                self.replica()?.watch(self.clone());
            }
            self.with_state(|it| {
                it.config = ShareConfig::of(&self.config.borrow(), self.is_memory_short());
                it.tick(time());
                self.wake_fetches(it)
            })?;
            let read = async {
                Ok(self.scan(&self.state, Scan::Delayed).await?
                    | self.scan(&self.state, Scan::New).await?)
            }
            .await;
            self.error.set(read.err());
            let (replica, time) = (self.replica()?, time());
            let (pause, is_idle) = self.with_state(|it| {
                it.tick(time);
                memory.resize(it.size_in_memory());
                // A read from object storage can return nothing, and go on by itself.
                let awaits_read = read.is_ok()
                    && [Scan::Delayed, Scan::New]
                        .into_iter()
                        .filter_map(|scan| it.wanted(scan))
                        .any(|from| from < replica.readable_end(self.isolation()));
                let usual = if self.wake_fetches(it) || awaits_read {
                    WAKE_AGAIN_AFTER
                } else {
                    self.shard.timing().timeout
                };
                let pause = it.next_wakeup(time).map_or(usual, |at| {
                    usual.min(at.saturating_duration_since(time.now))
                });
                (
                    pause,
                    it.in_flight_count() == 0 && !it.has_changes() && it.dead_letters(1).is_empty(),
                )
            })?;
            drop(replica);
            if is_idle
                && time.now > self.last_used.get() + IDLE_MAX
                && self.parked.borrow().iter().all(|it| it.1.is_over())
            {
                return Err(ErrorCode::SHARE_SESSION_NOT_FOUND);
            }
            self.changed.notify();
            match read {
                Ok(true) => yield_now().await,
                Ok(false) => _ = timeout(pause, self.changed.until(|| self.is_due.get())).await,
                Err(_) => sleep(self.shard.timing().retry_pause()).await,
            }
        }
    }

    /// Where an acknowledgement becomes durable. It also proves that no other leader has taken over.
    async fn store(&self, token: u64) -> Result<Infallible, ErrorCode> {
        let mut sequence = 0;
        loop {
            self.changed
                .until(|| {
                    self.read(SharePartition::has_changes) == Some(true)
                        || !self.to_confirm.borrow().is_empty()
                })
                .await;
            let (state, confirmations) = (
                self.with_state(SharePartition::save)?,
                self.to_confirm.take(),
            );
            sequence += 1;
            self.call_coordinator::<()>(ShareCall::Write {
                group: self.group.to_string(),
                id: self.id,
                token,
                sequence,
                state,
            })
            .await?;
            confirmations.into_iter().for_each(|it| it.send(()));
        }
    }
}
