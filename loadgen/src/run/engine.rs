//! The event loop of a run. It keeps the links going, through failures, until a stage is over.

use std::time::Duration;

use super::clock::{MILLISECOND, Nanos, SECOND, Waiter, nanos};
use super::group_link::GroupRoute;
use super::links::Links;
use super::progress::Progress;
use super::tally::Tally;
use super::{Interrupt, Stage};
use crate::client::Cluster;
use crate::error::{Error, Result};
use crate::workload::Workload;

/// How often the loop looks up from the sockets.
const TICK: Nanos = 50 * MILLISECOND;
/// The pause between looks at the leaders while something is failing.
const REROUTE_PAUSE: Nanos = 200 * MILLISECOND;
/// A leader that is silent for this long may have been replaced.
const SILENCE_MAX: Nanos = 5 * SECOND;
/// How long an acknowledged record may stay invisible at the end before it counts as lost.
const VISIBILITY_GRACE: Nanos = 3 * SECOND;

pub struct Engine<'a> {
    /// One for each topic.
    clusters: &'a mut [Cluster],
    workload: &'a Workload,
    interrupt: &'a Interrupt,
    timeout: Duration,
    waiter: Waiter,
    pub links: Links,
    pub tally: Tally,
    pub last_failure: Option<String>,
    progress_line: Progress,
    reroute_after: Nanos,
    /// Records acknowledged or read, and when that count last rose or the stage began.
    progress: (u64, Nanos),
    failing_since: Option<Nanos>,
}

impl<'a> Engine<'a> {
    pub fn new(
        clusters: &'a mut [Cluster],
        workload: &'a Workload,
        (links, tally): (Links, Tally),
        (timeout, interrupt): (Duration, &'a Interrupt),
    ) -> Result<Self> {
        let mut engine = Self {
            clusters,
            workload,
            interrupt,
            timeout,
            waiter: Waiter::new().map_err(Error::EventLoop)?,
            links,
            tally,
            last_failure: None,
            progress_line: Progress::new(workload.record_size),
            reroute_after: 0,
            progress: (0, 0),
            failing_since: None,
        };
        match engine.route() {
            // Such as a coordinator that has yet to be made.
            Err(error @ Error::Refused { .. }) => engine.tally.tolerate(error)?,
            outcome => outcome?,
        }
        Ok(engine)
    }

    pub fn drive(&mut self, stage: Stage) -> Result<()> {
        let began = self.tally.clock.now();
        self.progress.1 = began;
        self.links.forgive_silence(began);
        let edge = match stage {
            Stage::WarmingUp => self.tally.measured.start,
            Stage::Measuring => self.tally.measured.end,
            _ => Nanos::MAX,
        };
        let mut next_tick = 0;
        loop {
            let now = self.tally.clock.now();
            if now >= next_tick {
                self.interrupt.check()?;
                self.tally.advance(now);
                if now >= edge || self.is_over(stage, began, now) {
                    return Ok(());
                }
                self.progress_line.show(stage, now, &self.tally);
                self.watch_for_stalls(stage, now)?;
                self.recover(now)?;
                next_tick = edge.min(now + TICK);
            }
            let deadline = self.links.serve(now, &mut self.tally)?.min(next_tick);
            let events = self.waiter.wait(self.tally.clock.now(), deadline);
            let now = self.tally.clock.now();
            (events.map_err(Error::EventLoop)?).for_each(|event| self.links.notice(event, now));
        }
    }

    fn is_over(&self, stage: Stage, began: Nanos, now: Nanos) -> bool {
        let (links, counts) = (&self.links, &self.tally.counts);
        let all_at_end_since = |time| {
            let mut positions = links.subscriptions.iter().flat_map(|it| &it.positions);
            positions.all(|position| position.at_end_since >= Some(time))
        };
        match stage {
            Stage::Joining => links.subscriptions.iter().all(|it| it.is_settled()),
            Stage::WarmingUp | Stage::Measuring => false,
            Stage::Filling | Stage::Finishing => {
                counts.sent == counts.acked + counts.failed
                    && (links.producers.iter()).all(|it| it.next_send(now, &self.tally).is_none())
            }
            Stage::Checking => {
                all_at_end_since(self.progress.1 + VISIBILITY_GRACE)
                    || (all_at_end_since(began) && self.tally.ledger.findings().lost == 0)
            }
        }
    }

    fn watch_for_stalls(&mut self, stage: Stage, now: Nanos) -> Result<()> {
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
        let is_idle = self.progress.1 + VISIBILITY_GRACE < too_long_ago;
        let cause = if let Some(address) = self.links.silent_since(too_long_ago) {
            format!("the broker at {} does not answer", address.escape_debug())
        } else if self.failing_since.is_some_and(|time| time < too_long_ago) {
            self.last_failure.take().unwrap_or_default()
        } else if is_idle && stage == Stage::Joining {
            "the consumer groups do not settle".to_owned()
        } else if is_idle && stage == Stage::Checking {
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
        let long_ago = now.saturating_sub(SILENCE_MAX);
        let is_silent =
            self.reroute_after < long_ago && self.links.silent_since(long_ago).is_some();
        if now < self.reroute_after || (self.tally.trouble.take().is_none() && !is_silent) {
            return Ok(());
        }
        let outcome = self.route();
        self.links.close_deserted(long_ago, &mut self.tally);
        self.reroute_after = self.tally.clock.now() + REROUTE_PAUSE;
        outcome.or_else(|error| self.tally.tolerate(error))
    }

    fn route(&mut self) -> Result<()> {
        let (registry, clock) = (self.waiter.registry(), &self.tally.clock);
        let mut missing = None;
        for (topic, cluster) in self.clusters.iter_mut().enumerate() {
            let mut routes = cluster.routes()?;
            // Partitions added during the run take no part in it.
            for leader in &mut routes.leaders {
                (leader.partitions).retain(|&it| Some(it) < self.workload.partitions);
            }
            routes.partition_count = routes
                .partition_count
                .min(self.workload.partitions.unwrap_or(0) as usize);
            routes
                .leaders
                .retain(|leader| !leader.partitions.is_empty());
            (self.links).follow((topic, &routes), self.workload, registry, clock.now())?;
            let of_topic = self
                .links
                .subscriptions
                .iter_mut()
                .filter(|it| it.topic == topic);
            for subscription in of_topic.filter(|it| it.is_out_of_range && routes.missing.is_none())
            {
                let vanished =
                    subscription.move_into(&routes.start_offsets()?, &routes.end_offsets()?);
                self.tally.ledger.count_vanished(vanished);
            }
            missing = missing.or(routes.missing);
        }
        for index in 0..self.links.subscriptions.len() {
            let subscription = &self.links.subscriptions[index];
            if let Some(group) = &subscription.group {
                let cluster = &mut self.clusters[subscription.topic];
                let route = GroupRoute::to(&cluster.coordinator(group)?)?;
                (self.links).follow_group(
                    (index, cluster.topic()),
                    &route,
                    registry,
                    clock.now(),
                )?;
            }
        }
        missing.map_or(Ok(()), Err)
    }

    pub fn remove_groups(&mut self) {
        for subscription in &self.links.subscriptions {
            let members = subscription.members.iter().map(|it| it.id.clone());
            if let Some(group) = &subscription.group
                && let Err(error) = self.clusters[subscription.topic].delete_group(group, members)
            {
                eprintln!("warning: group {group:?} is left behind, with any after it: {error}");
                return;
            }
        }
    }
}
