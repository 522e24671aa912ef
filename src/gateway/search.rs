//! Reading a topic's partitions together, in either direction, a bounded step at a time.
//!
//! A step keeps no state in the broker. It returns the offsets from which the next one goes on.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::filter::Filter;
use super::{Error, Gateway, Kind, Read, Result};
use crate::admin::Partition;
use crate::io::{now, sleep, timeout, yield_now};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::wire::Records;
use crate::wire::batch::{self, Record};
use crate::wire::messages::{EARLIEST, LATEST};

/// A search begins no more reads after this. Without a filter it reads every partition once.
const STEP_TIME: Duration = Duration::from_millis(500);
/// What one partition is read for in a step, and at most in one range of offsets.
const PARTITION_BYTES: usize = 8 << 20;
/// A search reads about 128 KiB at a time, and then leaves the shard to clients for this many times as long.
const SEARCH_READ_RECORDS: usize = 32;
const REST_FACTOR: u32 = 4;
const SEARCH_WIDTH: i64 = 256;

/// By partition.
pub(crate) type Cursor = BTreeMap<i32, i64>;

/// A place in each partition.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    Earliest,
    Latest,
    TsMs(i64),
    /// Or the nearest that the log has.
    Offset(i64),
    /// Only these partitions.
    Offsets(Cursor),
}

pub(crate) struct Search {
    pub(crate) partitions: Vec<i32>,
    pub(crate) from: Position,
    pub(crate) is_backward: bool,
    pub(crate) limit: usize,
    pub(crate) filter: Filter,
    pub(crate) read_committed: bool,
}

pub(crate) struct Found<T> {
    pub(crate) partition: i32,
    offset: i64,
    timestamp: i64,
    pub(crate) record: T,
}

pub(crate) struct Step<T> {
    /// In the search's direction.
    pub(crate) found: Vec<Found<T>>,
    pub(crate) start: Cursor,
    pub(crate) next: Cursor,
    /// How many offsets lie beyond `next`, and behind `start`.
    pub(crate) remaining: i64,
    pub(crate) behind: i64,
    /// The partitions that could not be read, and why.
    pub(crate) unavailable: BTreeMap<i32, String>,
}

/// Merges by time, and keeps the order within each list.
fn merge<T>(a: Vec<Found<T>>, b: Vec<Found<T>>, is_backward: bool) -> Vec<Found<T>> {
    let (mut a, mut b) = (a.into_iter().peekable(), b.into_iter().peekable());
    let merged = std::iter::from_fn(|| match (a.peek(), b.peek()) {
        (Some(x), Some(y))
            if x.timestamp != y.timestamp && (x.timestamp < y.timestamp) == is_backward =>
        {
            b.next()
        }
        _ => a.next().or_else(|| b.next()),
    });
    merged.collect()
}

impl Gateway {
    /// The readable offsets of each partition whose leader answers, and `position` within them.
    pub(crate) async fn resolve(
        &self,
        topic: &str,
        indexes: &[i32],
        position: &Position,
        read_committed: bool,
    ) -> BTreeMap<i32, (Range<i64>, i64)> {
        let partitions = Vec::from_iter(indexes.iter().map(|it| Partition::new(topic, *it)));
        let starts = self
            .list_offsets(&partitions, EARLIEST, read_committed)
            .await;
        let partitions = Vec::from_iter(starts.keys().cloned());
        let ends = self.list_offsets(&partitions, LATEST, read_committed).await;
        let by_time = match position {
            Position::TsMs(ms) => {
                self.list_offsets(&partitions, *ms.max(&0), read_committed)
                    .await
            }
            _ => Default::default(),
        };
        let resolved = ends.into_iter().filter_map(|(partition, end)| {
            let start = (*starts.get(&partition)?).min(end);
            let offset = match position {
                Position::Earliest => start,
                Position::Latest => end,
                Position::TsMs(_) => Some(*by_time.get(&partition)?)
                    .filter(|it| *it >= 0)
                    .unwrap_or(end),
                Position::Offset(offset) => *offset,
                Position::Offsets(offsets) => *offsets.get(&partition.index)?,
            };
            Some((partition.index, (start..end, offset.clamp(start, end))))
        });
        resolved.collect()
    }

    /// Visits the records in `wanted`, until `visit` breaks or enough is read. Returns the offset
    /// that is next, and the bytes read.
    async fn scan(
        &self,
        (partition, search): (&Partition, &Search),
        mut wanted: Range<i64>,
        deadline: Option<Instant>,
        mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
    ) -> Result<(i64, usize)> {
        let (mut bytes, mut has_broken, is_browsing) = (0, false, search.filter.is_empty());
        while !wanted.is_empty()
            && !has_broken
            && bytes < PARTITION_BYTES
            && (bytes == 0 || deadline.is_none_or(|it| now() < it))
        {
            let records_max = if is_browsing {
                search.limit
            } else {
                SEARCH_READ_RECORDS
            };
            let (began, read) = (
                now(),
                Read {
                    offset: wanted.start,
                    records_max,
                    wait: Duration::ZERO,
                    read_committed: search.read_committed,
                },
            );
            let data = timeout(self.shard.timing().timeout, self.fetch(partition, read)).await;
            let data =
                data.ok_or_else(|| Error::new(Kind::Unavailable, "its leader does not answer"))??;
            let Records::Inline(batches) = &data.records else {
                unreachable!("a call returns its records inline")
            };
            let take = |record: &Record<'_>| match search.filter.passes(record) {
                true => visit(record).map_break(|()| has_broken = true),
                false => ControlFlow::Continue(()),
            };
            batch::read_visible(
                batches,
                data.aborted_transactions.unwrap_or_default(),
                &mut wanted,
                STORED_DECOMPRESSED_BYTES_MAX,
                take,
            )
            .map_err(|cause| {
                Error::new(
                    Kind::Unknown,
                    format!("a stored batch is unreadable: {cause}"),
                )
            })?;
            if batches.is_empty() {
                // Compaction has left nothing up to the end.
                wanted.start = wanted.end;
            }
            bytes += batches.len();
            match is_browsing {
                true => yield_now().await,
                false => sleep(((now() - began) * REST_FACTOR).min(STEP_TIME)).await,
            }
        }
        Ok((wanted.start, bytes))
    }

    /// A log is read forward only, so this reads one range after another, each below the last.
    async fn scan_backward<T>(
        &self,
        of: (&Partition, &Search),
        Range { start, mut end }: Range<i64>,
        deadline: Instant,
        convert: &impl Fn(&Record<'_>) -> Found<T>,
    ) -> Result<(Vec<Found<T>>, i64)> {
        let (limit, mut found, mut total, first_end) = (of.1.limit, Vec::new(), 0, end);
        let mut width = if of.1.filter.is_empty() {
            limit as i64
        } else {
            SEARCH_WIDTH
        };
        while end > start
            && found.len() < limit
            && (end == first_end
                || (total < PARTITION_BYTES && now() < deadline)
                || (of.1.filter.is_empty() && total < PARTITION_BYTES))
        {
            let (low, mut last) = (end.saturating_sub(width).max(start), VecDeque::new());
            let keep_last = |record: &Record<'_>| {
                last.push_front(convert(record));
                last.truncate(limit - found.len());
                ControlFlow::Continue(())
            };
            let (reached, bytes) = self.scan(of, low..end, None, keep_last).await?;
            total += bytes;
            if reached < end {
                // The range holds too much, and what was read of it is its older part.
                width = ((end - reached) / 2).clamp(1, (reached - low).max(1));
                continue;
            }
            found.extend(last);
            end = if found.len() == limit {
                found[limit - 1].offset
            } else {
                low
            };
            width = width.saturating_mul(if bytes < PARTITION_BYTES / 8 { 4 } else { 1 });
        }
        Ok((found, end))
    }

    pub(crate) async fn search<T>(
        &self,
        topic: &str,
        search: &Search,
        convert: impl Fn(&Record<'_>) -> T,
    ) -> Result<Step<T>> {
        self.authorize(
            crate::auth::acl::Operation::Read,
            crate::auth::acl::Kind::Topic,
            topic,
        )?;
        let places = self
            .resolve(
                topic,
                &search.partitions,
                &search.from,
                search.read_committed,
            )
            .await;
        let mut unavailable = BTreeMap::from_iter(
            (search
                .partitions
                .iter()
                .filter(|it| !places.contains_key(it)))
            .map(|it| (*it, "it has no leader that answers".to_owned())),
        );
        let start = Cursor::from_iter(places.iter().map(|(index, (_, offset))| (*index, *offset)));
        let ahead = |index: &i32, offset: i64| {
            if search.is_backward {
                places[index].0.start..offset
            } else {
                offset..places[index].0.end
            }
        };
        let count = |range: Range<i64>| range.end - range.start;

        // The longest first, so that all get their turn in a search of many steps.
        let mut order = Vec::from_iter(
            start
                .clone()
                .into_iter()
                .filter(|(index, at)| !ahead(index, *at).is_empty()),
        );
        order.sort_by_key(|(index, at)| -count(ahead(index, *at)));
        let (mut all, mut next, deadline) = (Vec::new(), start.clone(), now() + STEP_TIME);
        for (index, at) in order {
            if !search.filter.is_empty() && now() >= deadline {
                break;
            }
            let of = (&Partition::new(topic, index), search);
            let convert = |it: &Record<'_>| Found {
                partition: index,
                offset: it.offset.0,
                timestamp: it.timestamp,
                record: convert(it),
            };
            let scanned = match search.is_backward {
                true => {
                    self.scan_backward(of, ahead(&index, at), deadline, &convert)
                        .await
                }
                false => {
                    let mut found = Vec::new();
                    let keep = |record: &Record<'_>| match found.len() < search.limit {
                        true => {
                            found.push(convert(record));
                            ControlFlow::Continue(())
                        }
                        false => ControlFlow::Break(()),
                    };
                    let scanned = self
                        .scan(
                            of,
                            ahead(&index, at),
                            (!search.filter.is_empty()).then_some(deadline),
                            keep,
                        )
                        .await;
                    scanned.map(|(reached, _)| (found, reached))
                }
            };
            match scanned {
                Err(error) => drop(unavailable.insert(index, error.detail)),
                Ok((found, reached)) => {
                    next.insert(index, reached);
                    all = merge(all, found, search.is_backward);
                    // What does not fit is found again by the next step.
                    for it in all.drain(search.limit.min(all.len())..).rev() {
                        next.insert(it.partition, it.offset + i64::from(search.is_backward));
                    }
                }
            }
        }
        let readable = |(index, _): &(&i32, &i64)| !unavailable.contains_key(*index);
        let remaining = next
            .iter()
            .filter(readable)
            .map(|(index, at)| count(ahead(index, *at)))
            .sum();
        let behind = start
            .iter()
            .map(|(index, at)| count(places[index].0.clone()) - count(ahead(index, *at)))
            .sum();
        if let Position::Offsets(given) = &search.from {
            unavailable.retain(|index, _| {
                given.contains_key(index) || self.leader(topic, *index).is_err()
            });
            next = given.clone().into_iter().chain(next).collect();
        }
        Ok(Step {
            found: all,
            start,
            next,
            remaining,
            behind,
            unavailable,
        })
    }
}
