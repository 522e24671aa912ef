//! The event loop of one thread. It keeps the links going, through failures, until a stage is over.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::clock::{MILLISECOND, Nanos, SECOND, Waiter, nanos};
use super::links::Links;
use super::progress::Progress;
use super::router::Router;
use super::run_state::RunState;
use super::threads::Threads;
use super::{Interrupt, Stage};
use crate::client::Cluster;
use crate::error::{Error, Result};
use crate::workload::Workload;

/// How often the loop does its periodic work.
const TICK: Nanos = 50 * MILLISECOND;
/// The tick while metadata polls are in flight.
const TICK_WHILE_POLLING: Nanos = 5 * MILLISECOND;
/// How long an acknowledged record may stay invisible at the end before it counts as lost.
const VISIBILITY_GRACE: Nanos = 3 * SECOND;

pub struct Engine<'a> {
    /// One for each topic.
    clusters: Vec<Cluster>,
    workload: &'a Workload,
    threads: &'a Threads,
    pub is_first: bool,
    stages_finished: usize,
    /// What it has added to the threads' totals.
    reported: [u64; 2],
    interrupt: &'a Interrupt,
    timeout: Duration,
    waiter: Waiter,
    pub links: Links,
    pub run_state: RunState,
    pub last_failure: Option<String>,
    progress_line: Progress,
    router: Router,
    /// Records acknowledged or read, and when that count last rose or the stage began.
    progress: (u64, Nanos),
    failing_since: Option<Nanos>,
    /// Whether anything was failing or recovering at the last tick.
    has_errors: bool,
}

impl<'a> Engine<'a> {
    pub fn new(
        clusters: Vec<Cluster>,
        workload: &'a Workload,
        (thread, threads): (usize, &'a Threads),
        (links, run_state): (Links, RunState),
        (timeout, interrupt): (Duration, &'a Interrupt),
    ) -> Result<Self> {
        let partitions = workload.partitions.unwrap_or(0) as usize;
        Ok(Self {
            router: Router::new(&clusters, partitions, &links),
            clusters,
            workload,
            threads,
            is_first: thread == 0,
            stages_finished: 0,
            reported: [0; 2],
            interrupt,
            timeout,
            waiter: Waiter::new().map_err(Error::EventLoop)?,
            links,
            run_state,
            last_failure: None,
            progress_line: Progress::new(workload.record_size, thread == 0),
            progress: (0, 0),
            failing_since: None,
            has_errors: true,
        })
    }

    pub fn drive(&mut self, stage: Stage) -> Result<()> {
        let began = self.run_state.clock.now();
        self.progress.1 = began;
        self.links.reset_timeouts(began);
        let mut stage_end = match stage {
            Stage::WarmingUp => self.run_state.measured.start,
            Stage::Measuring => self.run_state.measured.end,
            _ => Nanos::MAX,
        };
        let (mut next_tick, mut is_finished) = (0, false);
        loop {
            let now = self.run_state.clock.now();
            if now >= next_tick {
                self.interrupt.check()?;
                self.threads.check()?;
                if stage == Stage::Measuring {
                    stage_end = stage_end.min(self.signalled_end(now));
                    self.run_state.measured.end = stage_end;
                }
                self.run_state.advance(now);
                if !is_finished && self.is_over(stage, began, now) {
                    (is_finished, self.stages_finished) = (true, self.stages_finished + 1);
                    self.threads.stages_finished.fetch_add(1, SeqCst);
                }
                // Its consumers must go on until the other threads' producers have finished too.
                let finished_by_all =
                    self.threads.stages_finished.load(SeqCst) / self.threads.count;
                if now >= stage_end || (is_finished && finished_by_all >= self.stages_finished) {
                    return Ok(());
                }
                self.show_progress(stage, now);
                if !is_finished {
                    self.watch_for_stalls(stage, now)?;
                }
                self.recover(stage, now)?;
                let is_polling = now < self.router.next_poll;
                next_tick = stage_end.min(now + if is_polling { TICK_WHILE_POLLING } else { TICK });
            }
            let mut deadline = self.links.serve(now, &mut self.run_state)?.min(next_tick);
            if self.run_state.transient_error.is_some() && !self.has_errors {
                (deadline, next_tick) = (now, now);
            }
            let events = self.waiter.wait(self.run_state.clock.now(), deadline);
            let now = self.run_state.clock.now();
            (events.map_err(Error::EventLoop)?).for_each(|event| self.links.on_event(event, now));
        }
    }

    /// When a signal has the load end. Other threads need a tick to notice.
    fn signalled_end(&self, now: Nanos) -> Nanos {
        if self.interrupt.take_finish() {
            let delay = if self.threads.count > 1 { 2 * TICK } else { 0 };
            self.threads.load_end.fetch_min(now + delay, SeqCst);
        }
        self.threads.load_end.load(SeqCst).max(now + 1)
    }

    fn show_progress(&mut self, stage: Stage, now: Nanos) {
        let own = [self.run_state.counts.acked, self.run_state.counts.consumed];
        let totals = [0, 1].map(|at| {
            let more = own[at] - self.reported[at];
            self.threads.totals[at].fetch_add(more, SeqCst) + more
        });
        self.reported = own;
        self.progress_line.show(stage, now, totals, &self.run_state);
    }

    fn is_over(&self, stage: Stage, began: Nanos, now: Nanos) -> bool {
        let (links, counts) = (&self.links, &self.run_state.counts);
        let all_at_end_since = |time| {
            let mut positions = links.subscriptions.iter().flat_map(|it| it.own_positions());
            positions.all(|position| position.at_end_since >= Some(time))
        };
        match stage {
            Stage::WarmingUp | Stage::Measuring => false,
            _ if !links.transactors().all(|it| it.is_idle()) => false,
            Stage::Joining => {
                !self.has_errors && links.subscriptions.iter().all(|it| it.is_stable())
            }
            Stage::Filling | Stage::Finishing => {
                counts.sent == counts.acked + counts.failed
                    && (links.producers.iter())
                        .all(|it| it.next_send(now, &self.run_state).is_none())
            }
            Stage::Checking => {
                all_at_end_since(self.progress.1 + VISIBILITY_GRACE)
                    || (all_at_end_since(began)
                        && !self.run_state.verifier().findings().lacks_records())
            }
        }
    }

    fn watch_for_stalls(&mut self, stage: Stage, now: Nanos) -> Result<()> {
        self.run_state.verifier().check_size()?;
        let counts = &self.run_state.counts;
        let done =
            counts.acked + counts.consumed + counts.reread + self.run_state.aborted_batches_dropped;
        if done > self.progress.0 {
            self.progress = (done, now);
            self.failing_since = None;
        }
        if let Some(error) = &self.run_state.transient_error {
            self.last_failure = Some(error.to_string());
            self.failing_since.get_or_insert(now);
        } else if !self.has_errors && now > self.router.next_poll + SECOND {
            self.failing_since = None;
        }

        let cutoff = now.saturating_sub(nanos(self.timeout));
        let is_idle = self.progress.1 + VISIBILITY_GRACE < cutoff;
        let cause = if let Some(address) = self.links.unresponsive_since(cutoff) {
            format!("the broker at {} does not answer", address.escape_debug())
        } else if self.failing_since.is_some_and(|time| time < cutoff) {
            self.last_failure.take().unwrap_or_default()
        } else if is_idle
            && !matches!(stage, Stage::WarmingUp | Stage::Measuring)
            && let Some(stuck) = self.links.transactors().find(|it| !it.is_idle())
        {
            format!("a transaction of {} does not end", stuck.id)
        } else if is_idle && stage == Stage::Joining {
            "the consumer groups do not settle".to_owned()
        } else if is_idle && stage == Stage::Checking {
            let hint = match self.workload.is_transactional() {
                true => "; a transaction may be hanging",
                false => "",
            };
            format!("the consumers cannot reach the end of every partition{hint}")
        } else {
            return Ok(());
        };
        Err(Error::Stalled {
            waited: self.timeout,
            cause,
        })
    }

    fn recover(&mut self, stage: Stage, now: Nanos) -> Result<()> {
        let (links, run_state) = (&mut self.links, &mut self.run_state);
        let is_loading = matches!(stage, Stage::WarmingUp | Stage::Measuring);
        if is_loading && (self.has_errors || run_state.transient_error.is_some()) {
            let partitions = self.workload.partitions.unwrap_or(0) as usize;
            let blocked = links.blocked_partitions(self.clusters.len() * partitions, partitions);
            run_state.pauses.review(|partition| blocked[partition], now);
        } else {
            run_state.pauses.review(|_| false, now);
        }
        (self.router).reconcile((links, run_state), self.workload, self.waiter.registry())?;
        self.has_errors = self.router.is_recovering || run_state.transient_error.is_some();
        Ok(())
    }

    pub fn remove_groups(&mut self) {
        for subscription in &self.links.subscriptions {
            let members = subscription.members.iter().map(|it| &it.state);
            if let Some(group) = &subscription.group
                && let Err(error) = self.clusters[subscription.topic].delete_group(group, members)
            {
                eprintln!("warning: group {group:?} is left behind, with any after it: {error}");
                return;
            }
        }
    }
}
