//! The event loop of a run: load, then wait for the last replies, then read what is left.

use std::time::Duration;

use super::Interrupt;
use super::batches::Batches;
use super::clock::{self, Clock, MILLISECOND, Nanos, SECOND, Waiter, nanos};
use super::links::Links;
use super::tally::Tally;
use crate::client::{Cluster, Routes};
use crate::error::{Error, Result};
use crate::report::{Measurement, Report};
use crate::workload::Workload;

/// How often the loop looks up from the sockets.
const TICK: Nanos = 50 * MILLISECOND;
/// The pause between looks at the leaders while something is failing.
const REROUTE_PAUSE: Nanos = 200 * MILLISECOND;
/// How long an acknowledged record may stay invisible at the end before it counts as lost.
const VISIBILITY_GRACE: Nanos = 3 * SECOND;

pub struct Engine<'a> {
    cluster: &'a mut Cluster,
    workload: Workload,
    timeout: Duration,
    waiter: Waiter,
    links: Links,
    tally: Tally,
    reroute_after: Nanos,
    last_failure: Option<String>,
    /// Records acknowledged or read, and when that count last rose.
    progress: (u64, Nanos),
    failing_since: Option<Nanos>,
    /// When every write had its outcome.
    produced_at: Option<Nanos>,
    /// The time and CPU time at the first tick after the warm-up, and after the load.
    cpu_marks: [Option<(Nanos, Duration)>; 2],
}

impl<'a> Engine<'a> {
    pub fn new(
        cluster: &'a mut Cluster,
        workload: Workload,
        batches: Batches,
        start_offsets: &[i64],
        timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            cluster,
            timeout,
            waiter: Waiter::new().map_err(Error::EventLoop)?,
            links: Links::new(&workload, start_offsets),
            tally: Tally::new(&workload, batches, start_offsets.len())?,
            workload,
            reroute_after: 0,
            last_failure: None,
            progress: (0, 0),
            failing_since: None,
            produced_at: None,
            cpu_marks: [None; 2],
        })
    }

    pub fn run(mut self, routes: Routes, interrupt: &Interrupt) -> Result<Report> {
        self.links
            .follow(&routes, &self.workload, self.waiter.registry(), 0)?;
        // Connecting is not part of the load.
        self.tally.clock = Clock::start();
        let mut next_tick = 0;
        loop {
            let now = self.tally.clock.now();
            if now >= next_tick {
                interrupt.check()?;
                self.measure(now);
                if self.is_finished(now) {
                    return Ok(self.report(now));
                }
                self.watch_for_stalls(now)?;
                self.recover(now)?;
                let edges = [self.tally.measured.start, self.tally.measured.end];
                next_tick = edges
                    .into_iter()
                    .filter(|&edge| edge > now)
                    .fold(now + TICK, Nanos::min);
            }
            let deadline = self.links.serve(now, &mut self.tally)?.min(next_tick);
            let events = self
                .waiter
                .wait(self.tally.clock.now(), deadline)
                .map_err(Error::EventLoop)?;
            let now = self.tally.clock.now();
            events.for_each(|event| self.links.notice(event, now));
        }
    }

    fn measure(&mut self, now: Nanos) {
        let edges = [self.tally.measured.start, self.tally.measured.end];
        for (mark, edge) in self.cpu_marks.iter_mut().zip(edges) {
            if now >= edge {
                mark.get_or_insert_with(|| (now, clock::cpu_time()));
            }
        }
        let elapsed = self.tally.since_warmup(now);
        self.tally.produce.advance(elapsed);
        self.tally.end_to_end.advance(elapsed);
    }

    fn is_finished(&mut self, now: Nanos) -> bool {
        let counts = &self.tally.counts;
        if now < self.tally.measured.end
            || counts.sent > counts.acked + counts.failed
            || self
                .links
                .producers
                .iter()
                .any(|producer| producer.next_send(now, &self.tally).is_some())
        {
            return false;
        }
        let produced_at = *self.produced_at.get_or_insert(now);
        let all_at_end_since = |time| {
            self.links
                .positions
                .iter()
                .all(|at| at.at_end_since >= Some(time))
        };
        self.workload.consumers == 0
            || all_at_end_since(self.progress.1.max(produced_at) + VISIBILITY_GRACE)
            || (all_at_end_since(produced_at) && self.tally.ledger.findings().lost == 0)
    }

    fn watch_for_stalls(&mut self, now: Nanos) -> Result<()> {
        self.tally.ledger.check_size()?;
        let done = self.tally.counts.acked + self.tally.counts.consumed;
        if done > self.progress.0 {
            self.progress = (done, now);
            self.failing_since = None;
        }
        if let Some(error) = &self.tally.trouble {
            self.last_failure = Some(error.to_string());
            self.failing_since.get_or_insert(now);
        } else if now > self.reroute_after + SECOND {
            self.failing_since = None;
        }

        let too_long_ago = now.saturating_sub(nanos(self.timeout));
        let draining_since = self
            .produced_at
            .map(|time| time.max(self.progress.1) + VISIBILITY_GRACE);
        let cause = if let Some(address) = self.links.silent_since(too_long_ago) {
            format!("the broker at {} does not answer", address.escape_debug())
        } else if self.failing_since.is_some_and(|time| time < too_long_ago) {
            self.last_failure.take().unwrap_or_default()
        } else if draining_since.is_some_and(|time| time < too_long_ago) {
            "the consumers cannot reach the end of every partition".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Stalled {
            waited: self.timeout,
            cause,
        })
    }

    /// After a failure, looks up the leaders again. This blocks, which shows as latency.
    fn recover(&mut self, now: Nanos) -> Result<()> {
        if now < self.reroute_after || self.tally.trouble.take().is_none() {
            return Ok(());
        }
        let outcome = self.cluster.routes().and_then(|mut routes| {
            // Partitions added during the run take no part in it.
            for leader in &mut routes.leaders {
                leader
                    .partitions
                    .retain(|&partition| (partition as usize) < self.links.positions.len());
            }
            routes
                .leaders
                .retain(|leader| !leader.partitions.is_empty());
            self.links.follow(
                &routes,
                &self.workload,
                self.waiter.registry(),
                self.tally.clock.now(),
            )?;
            routes.missing.map_or(Ok(()), Err)
        });
        self.reroute_after = self.tally.clock.now() + REROUTE_PAUSE;
        outcome.or_else(|error| self.tally.tolerate(error))
    }

    fn report(self, now: Nanos) -> Report {
        let elapsed = self.tally.since_warmup(now);
        let Tally {
            clock,
            measured,
            ledger,
            mut counts,
            acked_while_measured,
            produce,
            end_to_end,
            ..
        } = self.tally;
        counts.unsent = self
            .links
            .producers
            .iter()
            .map(|producer| producer.backlog(measured.end))
            .sum();
        let [(from, cpu_from), (to, cpu_to)] = self.cpu_marks.map(Option::unwrap_or_default);
        Report::new(Measurement {
            topic: self.cluster.topic().to_owned(),
            started: clock.start_wall + self.workload.warmup,
            findings: (self.workload.consumers > 0).then(|| ledger.findings()),
            workload: self.workload,
            counts,
            acked_while_measured,
            cpu_cores: nanos(cpu_to - cpu_from) as f64 / (to - from).max(1) as f64,
            last_failure: self.last_failure,
            produce: produce.finish(elapsed),
            end_to_end: end_to_end.finish(elapsed),
        })
    }
}
