//! One member's acknowledgements and acquisitions, across shards.
//!
//! The shards are visited in turn, since the limits are for all partitions together. A visit waits
//! for no write. The request then waits for all its writes at once.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::select_all;

use super::partition::{Confirmation, SharePartitionLeader};
use crate::controller::ApiError;
use crate::coordinator::share::{Acknowledgement, Acquired, Demand, Holder};
use crate::io::{Permit, Slice, now, race, timeout, yield_now};
use crate::log::LogId;
use crate::metrics::{self, Counter};
use crate::replica::Isolation;
use crate::shard::mesh::{ByShard, Reply};
use crate::shard::replicas::ParkedFetch;
use crate::shard::{Answer, Route, Shard};
use crate::wire::{ErrorCode, Offset};

#[derive(Clone)]
pub(crate) struct ShareMember {
    pub(crate) group: Arc<str>,
    pub(crate) holder: Holder,
}

#[derive(Clone)]
pub(crate) struct PartitionRequest {
    pub(crate) id: LogId,
    pub(crate) acknowledgements: Vec<Acknowledgement>,
    pub(crate) fetches: bool,
    /// The member is new to it. An operator may have reset the group since its last write.
    pub(crate) is_new: bool,
    /// Releases all that the member still holds.
    pub(crate) closes: bool,
}

#[derive(Default)]
pub(crate) struct PartitionResult {
    pub(crate) acknowledge_error: Option<ApiError>,
    pub(crate) error: ErrorCode,
    pub(crate) acquired: Vec<Acquired>,
    pub(crate) records: Vec<Slice>,
}

/// What a visit has done to a partition.
#[derive(Default)]
struct Visited {
    result: PartitionResult,
    has_acknowledged: bool,
}

fn not_leader() -> ApiError {
    ApiError::new(
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
        "The acknowledgement may not have been stored.",
    )
}

impl SharePartitionLeader {
    /// Reads the batches of `result.acquired`, and takes out of it what they turn out not to have.
    /// Only a fetch's first read waits for memory, since a later one could wait for its own.
    async fn read_acquired(&self, holder: Holder, result: &mut PartitionResult, had_some: bool) {
        let all = std::mem::take(&mut result.acquired);
        let mut rest = &all[..];
        while let Some(first) = rest.first() {
            // Batches that follow each other closely are read together.
            let count = 1 + rest
                .windows(2)
                .take_while(|it| it[1].batch_bytes == 0 || it[1].batch_offset == it[0].offsets.end)
                .count();
            let bytes = rest[..count].iter().map(|it| it.batch_bytes).sum();
            let is_first = !had_some && result.records.is_empty();
            let read = async {
                self.replica()?
                    .read_isolated(
                        Offset(first.offsets.start),
                        bytes,
                        is_first,
                        Isolation::Uncommitted,
                    )
                    .await
            };
            let records = match read.await {
                Ok(read) if read.records.bytes > 0 => read.records,
                Ok(_) | Err(ErrorCode::OFFSET_OUT_OF_RANGE) => break,
                Err(code) => {
                    result.error = if result.acquired.is_empty() {
                        code
                    } else {
                        ErrorCode::NONE
                    };
                    break;
                }
            };
            for header in records.headers() {
                while let Some(it) = rest
                    .first()
                    .filter(|it| it.offsets.start < header.next_offset().0)
                {
                    if header.record_count > 0 && it.offsets.start >= header.base_offset.0 {
                        let count = (it.offsets.end - it.offsets.start) as usize;
                        metrics::add(Counter::ShareRecordsDelivered, count);
                        metrics::add(
                            Counter::ShareRecordsRedelivered,
                            if it.delivery_count > 1 { count } else { 0 },
                        );
                        result.acquired.push(it.clone());
                    } else {
                        // Compaction has removed the batch since it was first read.
                        self.change(|state| state.give_back(holder, it, true));
                    }
                    rest = &rest[1..];
                }
            }
            result.records.extend(records.slices);
        }
        rest.iter()
            .for_each(|it| _ = self.change(|state| state.give_back(holder, it, false)));
        if !rest.is_empty()
            && let Ok(replica) = self.replica()
        {
            self.change(|state| state.trim(replica.log_start_offset()));
        }
    }
}

impl Shard {
    async fn visit_share_partition(
        self: &Rc<Self>,
        member: &ShareMember,
        (request, confirmation): (PartitionRequest, Confirmation),
        demand: &mut Demand,
        parked: Option<&Rc<ParkedFetch>>,
    ) -> Visited {
        let (mut visited, holder, has_acknowledgements) = (
            Visited::default(),
            member.holder,
            !request.acknowledgements.is_empty(),
        );
        let leader = self.share_partition(&member.group, request.id);
        if let Ok(leader) = &leader
            && (has_acknowledgements || request.closes)
        {
            timeout(
                self.timing().timeout,
                leader
                    .changed
                    .until(|| leader.read(|_| ()).is_some() || leader.error.get().is_some()),
            )
            .await;
        }
        let result = &mut visited.result;
        result.acknowledge_error = has_acknowledgements.then(not_leader);
        let leader = match leader {
            Ok(leader) => leader,
            Err(code) => {
                result.error = code;
                return visited;
            }
        };
        let had_some = demand.has_some;
        leader.change(|state| {
            let now = now();
            result.acknowledge_error = state
                .acknowledge(holder, &request.acknowledgements, now)
                .err();
            visited.has_acknowledged = has_acknowledgements && result.acknowledge_error.is_none();
            if request.closes {
                state.release_all(holder, now);
            } else if request.fetches {
                result.acquired = state.acquire(holder, demand, now);
            }
        });
        if visited.has_acknowledged || request.is_new || !result.acquired.is_empty() {
            leader.confirm(confirmation);
        }
        if !result.acquired.is_empty() {
            leader.read_acquired(holder, result, had_some).await;
        } else if request.fetches {
            result.error = leader.error.get().unwrap_or_default();
        }
        if let Some(parked) =
            parked.filter(|_| request.fetches && result.acquired.is_empty() && !demand.has_some)
        {
            leader.park(holder, parked.clone());
        }
        visited
    }

    /// Visits each partition once. Returns for each shard an answer that comes when it has records, if `watches`.
    async fn visit_share_partitions(
        self: &Rc<Self>,
        member: &ShareMember,
        requests: &mut [PartitionRequest],
        (mut demand, watches): (Demand, bool),
        mut found: impl FnMut(usize, Visited, Option<Answer<()>>),
    ) -> Vec<Answer<()>> {
        let mut routes = Vec::from_iter(requests.iter().map(|it| self.view().route_of(it.id)));
        let _route_guard = self
            .guard_routes(&mut routes, |it: &mut Result<Route, ErrorCode>| {
                it.as_mut().ok()
            })
            .await;
        let mut routed = Vec::new();
        for (slot, (request, route)) in requests.iter_mut().zip(&routes).enumerate() {
            // Acknowledgements are made once, however often the fetch is tried.
            let again = PartitionRequest {
                acknowledgements: Vec::new(),
                is_new: false,
                closes: false,
                ..*request
            };
            let request = std::mem::replace(request, again);
            match *route {
                Ok(route)
                    if request.fetches
                        || request.closes
                        || !request.acknowledgements.is_empty() =>
                {
                    routed.push((route.shard, (slot, request)))
                }
                Ok(_) => {}
                Err(error) => {
                    let acknowledge_error = (!request.acknowledgements.is_empty())
                        .then(|| ApiError::new(error, "This node does not lead the partition."));
                    found(
                        slot,
                        Visited {
                            result: PartitionResult {
                                error,
                                acknowledge_error,
                                ..Default::default()
                            },
                            has_acknowledged: false,
                        },
                        None,
                    );
                }
            }
        }
        let (mut by_shard, mut changes) = (ByShard::from_iter(routed).0, Vec::new());
        // The caller rotates the partitions, so that each is first in its turn.
        by_shard.sort_by_key(|it| it.1[0].0);
        for (to, items) in by_shard {
            let (changed, change): (Option<Reply<()>>, _) =
                watches.then(|| self.mesh.reply_channel()).unzip();
            changes.extend(change);
            let (mut answers, member) = (Vec::new(), member.clone());
            let items = Vec::from_iter(items.into_iter().map(|(slot, request)| {
                let (confirmation, answer) = self.mesh.reply_channel();
                answers.push((slot, answer));
                (request, confirmation)
            }));
            let (visits, left) = self
                .mesh
                .ask(
                    to,
                    size_of_val(&items[..]),
                    async move |owner: Rc<Shard>| {
                        let (parked, mut visits) = (changed.map(ParkedFetch::new), Vec::new());
                        for item in items {
                            visits.push(
                                owner
                                    .visit_share_partition(
                                        &member,
                                        item,
                                        &mut demand,
                                        parked.as_ref(),
                                    )
                                    .await,
                            );
                        }
                        (visits, demand)
                    },
                )
                .await;
            demand = left;
            answers
                .into_iter()
                .zip(visits)
                .for_each(|((slot, answer), visited)| found(slot, visited, Some(answer)));
        }
        changes
    }

    /// Waits for records until `max_wait` ends. The results are in the order of `requests`, and all
    /// that they say is committed. The permit covers the records until they are sent.
    pub(crate) async fn share_fetch(
        self: &Rc<Self>,
        member: &ShareMember,
        mut requests: Vec<PartitionRequest>,
        demand: Demand,
        max_wait: Option<impl Future<Output = ()>>,
    ) -> (Vec<PartitionResult>, Permit) {
        let mut results = Vec::from_iter(requests.iter().map(|_| PartitionResult::default()));
        let (mut may_wait, mut unconfirmed) = (max_wait.is_some(), Vec::new());
        let mut max_wait = pin!(async {
            if let Some(max_wait) = max_wait {
                max_wait.await;
            }
            false
        });
        let mut memory = loop {
            let mut memory = self.memory.replies.take(1).await;
            let demand = Demand {
                bytes: demand.bytes.min(self.allowance()),
                ..demand
            };
            // Other fetches must not count on this room while this one reads.
            memory.resize(demand.bytes.min(self.memory.replies.capacity() / 64));
            let changes = self
                .visit_share_partitions(
                    member,
                    &mut requests,
                    (demand, may_wait),
                    |slot,
                     Visited {
                         mut result,
                         has_acknowledged,
                     },
                     answer| {
                        if has_acknowledged || !result.acquired.is_empty() {
                            unconfirmed.extend(answer.map(|it| (slot, has_acknowledged, it)));
                        }
                        result.acknowledge_error = result
                            .acknowledge_error
                            .or(results[slot].acknowledge_error.take());
                        results[slot] = result;
                    },
                )
                .await;
            if changes.is_empty()
                || results
                    .iter()
                    .any(|it| !it.acquired.is_empty() || it.error != ErrorCode::NONE)
            {
                break memory;
            }
            drop(memory);
            let changed = async {
                select_all(changes).await;
                true
            };
            may_wait = race(max_wait.as_mut(), changed).await;
            // A fetch whose records could not be read is woken at once.
            yield_now().await;
            if !may_wait {
                break self.memory.replies.take(1).await;
            }
        };
        let bytes = results
            .iter()
            .flat_map(|it| &it.records)
            .map(|it| it.len())
            .sum();
        if bytes > self.allowance() + memory.amount() {
            memory = self.memory.large_replies.try_take(bytes).unwrap_or(memory);
        }
        memory.resize(bytes);
        for (slot, has_acknowledged, answer) in unconfirmed {
            if answer.await.is_none() {
                let acknowledge_error = results[slot]
                    .acknowledge_error
                    .take()
                    .or_else(|| has_acknowledged.then(not_leader));
                results[slot] = PartitionResult {
                    acknowledge_error,
                    error: ErrorCode::NOT_LEADER_OR_FOLLOWER,
                    ..Default::default()
                };
            }
        }
        (results, memory)
    }
}
