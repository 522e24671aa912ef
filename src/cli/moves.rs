//! Starts the reassignments that a command asks for, and waits for them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::failure::{Failure, Outcome};
use super::output::{Progress, counted, say, size};
use crate::client::{Client, Moving, Partition};
use crate::config::parse_size;
use crate::wire::messages::{OngoingPartitionReassignment, PlanReassignmentsRequest, PlannedMove};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a broker's metadata may lag behind a reassignment that the controller has completed.
pub(super) const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Clone, Copy, Default)]
pub(super) struct MoveFlags {
    /// Start the reassignments, and return without waiting for them
    #[arg(long)]
    pub(super) no_wait: bool,
    /// The bytes a second that each node may send, such as 50MiB [default: moves yield to clients]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    throttle: Option<i64>,
}

fn rate(text: &str) -> Result<i64, &'static str> {
    let bytes =
        parse_size(text.trim().trim_end_matches("/s")).and_then(|it| i64::try_from(it).ok());
    bytes
        .filter(|it| *it >= 1024)
        .ok_or("expected a size such as 50MiB, and at least 1KiB")
}

/// `None` unless the bytes left have fallen since `before`.
pub(super) fn time_left((since, before): (Instant, u64), left: u64) -> Option<Duration> {
    let copied = before.checked_sub(left).filter(|it| *it > 0)?;
    Duration::try_from_secs_f64(
        (since.elapsed().as_secs_f64() * left as f64 / copied as f64).ceil(),
    )
    .ok()
}

/// Until none of the reassignments that `is_awaited` picks is under way.
pub(super) fn wait(
    client: &mut Client,
    is_awaited: impl Fn(&Partition, &OngoingPartitionReassignment) -> bool,
) -> Outcome {
    let (mut progress, mut most, mut latest) = (
        Progress::new(true),
        (Instant::now(), 0),
        None::<(Instant, u64)>,
    );
    loop {
        let moving = Moving::from_iter(
            client
                .moving()?
                .into_iter()
                .filter(|(partition, it)| is_awaited(partition, it)),
        );
        if moving.is_empty() {
            return Ok(());
        }
        if progress.is_enabled() && latest.is_none_or(|(at, _)| at.elapsed() >= MEASURE_INTERVAL) {
            let measured = *latest.insert((Instant::now(), client.bytes_left(&moving)));
            most = if measured.1 > most.1 { measured } else { most };
        }
        let left = latest.map_or(0, |it| it.1);
        progress.show(Some((most.1 - left, most.1)), || {
            let time = time_left(most, left).map_or(String::new(), |it| {
                format!(", about {}", super::output::span(it))
            });
            format!(
                "{} to move, {} left{time}",
                counted(moving.len(), "partition"),
                size(left)
            )
        });
        std::thread::sleep(POLL_INTERVAL);
    }
}

pub(super) fn partition_of(planned: &PlannedMove) -> Partition {
    Partition::new(&planned.topic, planned.partition_index)
}

impl MoveFlags {
    pub(super) fn wait_for_earlier(self, client: &mut Client) -> Outcome {
        if let count @ 1.. = client.moving()?.len() {
            say(format_args!(
                "note: waiting for {} being reassigned",
                counted(count, "partition")
            ));
            wait(client, |_, _| true)?;
        }
        Ok(())
    }

    /// Returns the moves in the order of their partitions.
    pub(super) fn start(
        self,
        client: &mut Client,
        request: &PlanReassignmentsRequest,
    ) -> Outcome<Vec<PlannedMove>> {
        let request = &PlanReassignmentsRequest {
            throttle: self.throttle.unwrap_or(0),
            ..request.clone()
        };
        let mut moves = match client.plan(request)? {
            Some(moves) => moves,
            None => {
                if let count @ 1.. = client.moving()?.len()
                    && (request.validate_only || self.no_wait)
                {
                    return Err(Failure::Other(format!(
                        "nothing can be planned with {} being reassigned",
                        counted(count, "partition")
                    )));
                }
                self.wait_for_earlier(client)?;
                client.plan_here(request)?
            }
        };
        moves.sort_by_key(partition_of);
        Ok(moves)
    }
}

/// Waits for `moves`, and fails if one of them was cancelled.
pub(super) fn finish(client: &mut Client, moves: &[PlannedMove]) -> Outcome {
    let own = BTreeSet::from_iter(moves.iter().map(partition_of));
    wait(client, |partition, _| own.contains(partition))?;
    let (started, nodes) = (Instant::now(), |list: &[i32]| {
        BTreeSet::from_iter(list.iter().copied())
    });
    loop {
        let placement = client.placement()?;
        let now = |it: &PlannedMove| placement.get(&partition_of(it));
        if moves
            .iter()
            .all(|it| now(it).is_none_or(|now| *now == it.to))
        {
            return Ok(());
        }
        if started.elapsed() >= METADATA_TIMEOUT {
            // The balancer may have moved it on since.
            let is_undone = |it: &&PlannedMove| {
                nodes(&it.from) != nodes(&it.to)
                    && now(it).is_some_and(|now| nodes(now) == nodes(&it.from))
            };
            return moves.iter().find(is_undone).map_or(Ok(()), |it| {
                Err(Failure::Other(format!(
                    "the move of {} was cancelled",
                    partition_of(it)
                )))
            });
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
