//! The members of share groups. Each has a thread, since each waits for its own work.

mod ledger;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringmill::client::ShareConsumer;

use self::ledger::{Ledger, Tagged};
use super::Interrupt;
use super::batches::Batches;
use super::clock::{Clock, MILLISECOND, Nanos};
use super::run_state::RunState;
use super::verifier::ReadSource;
use crate::client::{Cluster, dialer};
use crate::error::{Error, Result};
use crate::report::{Findings, ShareCounts};
use crate::workload::Workload;

/// The default `max.poll.records` of Kafka's clients.
const RECORDS_AT_ONCE: i32 = 500;
const PAUSE: Duration = Duration::from_millis(20);

struct Shared {
    run_state: RunState,
    /// One for each group.
    ledgers: Vec<Ledger>,
    counts: ShareCounts,
    failure: Option<Error>,
}

pub struct ShareGroups<'a> {
    workload: &'a Workload,
    clusters: Vec<Cluster>,
    run_id: u32,
    timeout: Duration,
    clock: Clock,
    batches: Batches,
    shared: Mutex<Shared>,
    /// Of each member, or 0 while it has no partitions.
    epochs: Vec<AtomicI32>,
    is_over: AtomicBool,
}

impl<'a> ShareGroups<'a> {
    /// Creates the groups, each starting at the `ends` of its topic.
    pub fn create(
        workload: &'a Workload,
        (clusters, ends): (Vec<Cluster>, &[Vec<i64>]),
        (run_id, timeout): (u32, Duration),
        run_state: RunState,
    ) -> Result<Self> {
        let (readings, is_ordered) = (
            workload.readings(),
            workload
                .group_config
                .iter()
                .any(|(name, value)| name == "share.ordering" && value.eq_ignore_ascii_case("key")),
        );
        let ledger = |index: usize| {
            Ledger::new(
                ReadSource {
                    topic: index / readings,
                    partition: 0,
                    subscription: index % readings,
                },
                &ends[index / readings],
                workload.consumers as usize,
                is_ordered,
            )
        };
        let ledgers = Vec::from_iter((0..ends.len() * readings).map(ledger));
        let groups = Self {
            epochs: Vec::from_iter(
                (0..ledgers.len() * workload.consumers as usize).map(|_| AtomicI32::new(0)),
            ),
            clock: run_state.clock,
            batches: run_state.batches.clone(),
            shared: Mutex::new(Shared {
                run_state,
                ledgers,
                counts: ShareCounts::default(),
                failure: None,
            }),
            is_over: AtomicBool::new(false),
            workload,
            clusters,
            run_id,
            timeout,
        };
        for group in 0..ends.len() * readings {
            groups
                .consumer(group)?
                .create_group(&workload.group_config, &ends[group / readings])
                .inspect_err(|_| groups.remove(group + 1))?;
        }
        Ok(groups)
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().expect("no thread panics")
    }

    fn consumer(&self, group: usize) -> Result<ShareConsumer> {
        let cluster = &self.clusters[group / self.workload.readings()];
        let addresses = cluster.addresses().iter().map(|it| {
            it.parse()
                .map_err(|_| Error::Settings(format!("{it:?} is not HOST:PORT")))
        });
        let name = format!("loadgen-{:08x}-{group}", self.run_id);
        Ok(ShareConsumer::connect(
            addresses.collect::<Result<_>>()?,
            (dialer(), self.timeout),
            &name,
            vec![cluster.topic().to_owned()],
        ))
    }

    fn remove(&self, count: usize) {
        if let Err(error) =
            (0..count).try_for_each(|group| Result::Ok(self.consumer(group)?.delete_group()?))
        {
            eprintln!(
                "warning: share groups named loadgen-{:08x}-* are left behind: {error}",
                self.run_id
            );
        }
    }

    /// Runs `load` while the members consume, and then removes the groups.
    pub fn beside<T>(&self, interrupt: &Interrupt, load: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = std::thread::scope(|scope| {
            let start = |member| {
                let work = move || {
                    self.consume(member)
                        .unwrap_or_else(|error| self.lock().failure = Some(error))
                };
                std::thread::Builder::new()
                    .spawn_scoped(scope, work)
                    .map(drop)
                    .map_err(Error::EventLoop)
            };
            let outcome = (0..self.epochs.len())
                .try_for_each(start)
                .and_then(|()| self.join(interrupt))
                .and_then(|()| load());
            self.is_over.store(true, SeqCst);
            outcome
        });
        self.remove(self.epochs.len() / self.workload.consumers as usize);
        outcome
    }

    fn check(&self, interrupt: &Interrupt) -> Result<()> {
        std::thread::sleep(PAUSE);
        interrupt.check()?;
        self.lock().failure.take().map_or(Ok(()), Err)
    }

    fn join(&self, interrupt: &Interrupt) -> Result<()> {
        let began = Instant::now();
        let is_stable = |epochs: &[AtomicI32]| {
            epochs
                .iter()
                .all(|it| it.load(SeqCst) == epochs[0].load(SeqCst).max(1))
        };
        while !self
            .epochs
            .chunks(self.workload.consumers as usize)
            .all(is_stable)
        {
            self.check(interrupt)?;
            if began.elapsed() > self.timeout {
                return Err(Error::Stalled {
                    waited: self.timeout,
                    cause: "the share groups do not settle".to_owned(),
                });
            }
        }
        Ok(())
    }

    /// Gives the members the times of the load.
    pub fn schedule(&self, origin: Nanos) {
        self.lock().run_state.schedule(self.workload, origin);
    }

    fn consume(&self, member: usize) -> Result<()> {
        let (group, number) = (
            member / self.workload.consumers as usize,
            member % self.workload.consumers as usize,
        );
        let mut consumer = self.consumer(group)?;
        let mut work = || {
            while !self.is_over.load(SeqCst) {
                let start = self.lock().run_state.reading_start;
                if self.clock.now() < start {
                    consumer.keep_alive(start == Nanos::MAX)?;
                    self.epochs[member].store(consumer.assigned_in().unwrap_or(0), SeqCst);
                    std::thread::sleep(Duration::from_nanos(
                        start
                            .saturating_sub(self.clock.now())
                            .min(250 * MILLISECOND),
                    ));
                    continue;
                }
                self.poll(&mut consumer, group, number)?;
            }
            Ok(())
        };
        let outcome = work();
        consumer.close();
        outcome
    }

    fn poll(&self, consumer: &mut ShareConsumer, group: usize, number: usize) -> Result<()> {
        let asked_at = self.clock.now();
        self.lock().ledgers[group].note_fetch(number, asked_at);
        let polled = consumer.poll(RECORDS_AT_ONCE, false)?;
        let (now, mut records) = (self.clock.now(), Vec::new());
        for delivery in &polled.deliveries {
            delivery
                .for_each(|it| records.push(Tagged::new(delivery.partition, it, &self.batches)))?;
        }
        let is_loading = {
            let Shared {
                run_state,
                ledgers,
                counts,
                ..
            } = &mut *self.lock();
            run_state.advance(now);
            counts.redelivered += ledgers[group].deliver(&records, (asked_at, now), run_state);
            for (partition, offsets) in polled.confirmed {
                let count = (offsets.end - offsets.start) as u64;
                counts.accepted += count;
                counts.accepted_while_measured += if run_state.measured.contains(&now) {
                    count
                } else {
                    0
                };
                ledgers[group].confirm(partition, offsets, now);
            }
            counts.unconfirmed += polled.unconfirmed_count;
            now < run_state.measured.end
        };
        // What is left at the end is only checked.
        if is_loading && !self.workload.work.is_zero() {
            std::thread::sleep(self.workload.work * records.len() as u32);
        }
        polled
            .deliveries
            .into_iter()
            .for_each(|it| consumer.accept(it));
        Ok(())
    }

    /// Waits until every record has come, or none has for the timeout.
    pub fn check_records(&self, interrupt: &Interrupt, load_end: Nanos) -> Result<Findings> {
        self.lock().run_state.measured.end = load_end;
        let mut progress = (0, Instant::now());
        loop {
            self.check(interrupt)?;
            let Shared {
                run_state, ledgers, ..
            } = &mut *self.lock();
            if run_state.counts.consumed > progress.0 {
                progress = (run_state.counts.consumed, Instant::now());
            }
            let is_stalled = progress.1.elapsed() > self.timeout;
            ledgers
                .iter_mut()
                .for_each(|it| it.verify(&mut run_state.verifier(), is_stalled));
            let findings = run_state.verifier().findings();
            if is_stalled || !findings.lacks_records() {
                return Ok(ledgers.iter().fold(findings, |all, it| Findings {
                    duplicated: all.duplicated + it.duplicated,
                    reordered: all.reordered + it.reordered,
                    ..all
                }));
            }
        }
    }

    pub fn finish(self) -> (RunState, ShareCounts) {
        let shared = self.shared.into_inner().expect("no thread panics");
        (shared.run_state, shared.counts)
    }
}
