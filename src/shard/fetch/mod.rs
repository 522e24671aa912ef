//! Reading many partitions, across shards, within one byte limit.
//!
//! A *probe* asks each shard what it has. What is in its tail cache comes back
//! at once, as references. The caller's shard then divides the limit in the
//! order of the request, and only what needs the disk or a smaller limit costs a
//! second trip. With too little to send, the fetch parks on its partitions,
//! as Kafka's delayed fetch does in its purgatory.

pub(super) mod session;
pub(super) mod session_cache;

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{join_all, select_all};

use super::mesh::{ByShard, Message};
use super::{Answer, Route, Shard, ShardId};
use crate::io::{Permit, race};
use crate::log::{AbortedTxn, Records};
use crate::replica::Isolation;
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, Offset};

/// However short of memory the shard is, a fetch may return this much.
const ALLOWANCE_MIN: usize = 64 << 10;
/// A slice, and its place in the reply.
const SLICE_OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct PartitionFetch {
    pub(crate) route: Route,
    pub(crate) offset: Offset,
    pub(crate) isolation: Isolation,
    pub(crate) bytes_max: usize,
    /// The current leader epoch, if the client knows it.
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset`, if the client knows it.
    pub(crate) last_fetched_epoch: Option<LeaderEpoch>,
    /// Whether the client can read from a follower (KIP-392).
    pub(crate) can_fetch_from_follower: bool,
    /// A follower in the client's rack.
    pub(crate) rack_replica: Option<BrokerId>,
}

#[derive(Clone, Copy)]
pub(crate) struct FetchLimits {
    pub(crate) bytes_min: usize,
    pub(crate) bytes_max: usize,
}

pub(crate) struct Fetched {
    /// The shard that has the partition.
    pub(crate) owner: ShardId,
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable_offset: Offset,
    pub(crate) log_start_offset: Offset,
    /// The client's log differs from ours after this epoch and offset.
    pub(crate) diverging: Option<(LeaderEpoch, Offset)>,
    /// The client is to read from this node instead.
    pub(crate) preferred_read_replica: Option<BrokerId>,
    pub(crate) records: Records,
    /// Under [`Isolation::Committed`], the transactions among `records` that the client must skip.
    pub(crate) aborted: Vec<AbortedTxn>,
    /// If `records` has more: an upper bound on what a read would give.
    pub(super) available: usize,
}

impl Fetched {
    fn drop_records(&mut self) {
        (self.records, self.aborted) = Default::default();
    }

    /// Whether the client has to act on it, so that it must be sent, and at once.
    pub(super) fn is_urgent(&self) -> bool {
        self.diverging.is_some() || self.preferred_read_replica.is_some()
    }
}

pub(crate) type Outcome = Result<Fetched, ErrorCode>;

/// A partition that is read in the second trip, with its share of the request's limit.
pub(crate) struct PartitionRead {
    pub(super) fetch: PartitionFetch,
    pub(super) share: usize,
    /// The first partition with records gives a batch even if that exceeds its share.
    pub(super) is_first: bool,
}

/// Whether to answer now. A partition with more than it may give counts with its limit.
pub(super) fn is_enough(
    fetches: &[Result<PartitionFetch, ErrorCode>],
    outcomes: &[Outcome],
    bytes_min: usize,
) -> bool {
    let mut total = 0;
    for (fetch, outcome) in fetches.iter().zip(outcomes) {
        match (fetch, outcome) {
            (Ok(_), Ok(fetched)) if !fetched.is_urgent() => total += fetched.available,
            _ => return true,
        }
    }
    total >= bytes_min || fetches.is_empty()
}

impl Shard {
    /// Waits for `bytes_min` until `max_wait` ends, like Kafka's DelayedFetch. The permit covers
    /// the records until they are sent.
    pub(crate) async fn fetch(
        self: &Rc<Self>,
        fetches: &mut [Result<PartitionFetch, ErrorCode>],
        limits: FetchLimits,
        max_wait: Option<impl Future<Output = ()>>,
    ) -> (Vec<Outcome>, Permit) {
        let mut may_wait = max_wait.is_some();
        let mut max_wait = pin!(async {
            if let Some(max_wait) = max_wait {
                max_wait.await;
            }
        });
        let mut for_large_reply = None;
        loop {
            let mut memory = self.memory.replies.take(1).await;
            let (mut outcomes, changes) = self
                .probe_all(fetches, self.allowance().min(limits.bytes_max), may_wait)
                .await;
            if !may_wait || is_enough(fetches, &outcomes, limits.bytes_min) {
                if self.memory.replies.is_overdrawn() {
                    // Other fetches took the room while this one probed.
                    drop((outcomes, memory));
                    self.memory.replies.until_not_overdrawn().await;
                    continue;
                }
                let allowance = self.allowance();
                let budget = allowance.min(limits.bytes_max);
                if self.fill(fetches, &mut outcomes, budget, &mut memory).await > allowance {
                    // A slow reader of one large batch must not hold up the readers of small ones.
                    let (large, bytes) = (&self.memory.large_replies, memory.amount());
                    let Some(permit) = for_large_reply.take().or_else(|| large.try_take(bytes))
                    else {
                        drop((outcomes, memory));
                        for_large_reply = Some(large.take(bytes).await);
                        continue;
                    };
                    memory = permit;
                    memory.resize(bytes);
                }
                if !may_wait || is_enough(fetches, &outcomes, limits.bytes_min) {
                    for (fetch, outcome) in fetches.iter().zip(&mut outcomes) {
                        if let (Ok(fetch), Ok(fetched)) = (fetch, outcome) {
                            fetched.owner = fetch.route.shard;
                        }
                    }
                    return (outcomes, memory);
                }
            }
            drop((outcomes, memory, for_large_reply.take()));
            let gave_up = async {
                max_wait.as_mut().await;
                false
            };
            let changed = async {
                select_all(changes).await;
                true
            };
            may_wait = race(gave_up, changed).await;
        }
    }

    /// Each fetch gets at most half of what is free, so a few slow readers cannot take it all.
    pub(super) fn allowance(&self) -> usize {
        (self.memory.replies.available() / 2).max(ALLOWANCE_MIN)
    }

    /// With `watch`, also returns for each shard an answer that comes when one of its partitions changes.
    async fn probe_all(
        self: &Rc<Self>,
        fetches: &mut [Result<PartitionFetch, ErrorCode>],
        budget: usize,
        watch: bool,
    ) -> (Vec<Outcome>, Vec<Answer<()>>) {
        let _route_guard = self
            .guard_routes(fetches, |it| Some(&mut it.as_mut().ok()?.route))
            .await;
        let (mut outcomes, mut changes) = (Vec::with_capacity(fetches.len()), Vec::new());
        outcomes.extend(fetches.iter().map(|it| Err(it.err().unwrap_or_default())));
        let mut watcher = || {
            let (changed, change) = watch.then(|| self.mesh.reply_channel()).unzip();
            changes.extend(change);
            changed
        };
        let listed = (fetches.iter().enumerate()).filter_map(|(slot, it)| Some((slot, it.ok()?)));
        let is_own = |(_, it): &(usize, PartitionFetch)| it.route.shard == self.id;
        if listed.clone().any(|it| is_own(&it)) {
            let own = self
                .replicas
                .fetch(listed.clone().filter(is_own), budget, watcher());
            own.for_each(|(slot, outcome)| outcomes[slot] = outcome);
        }
        let others = listed
            .filter(|it| !is_own(it))
            .map(|it| (it.1.route.shard, it));
        let calls = ByShard::from_iter(others)
            .0
            .into_iter()
            .map(|(to, fetches)| {
                let changed = watcher();
                async move {
                    let bytes = size_of_val(&fetches[..]);
                    let message = |reply| Message::Fetch {
                        fetches,
                        budget,
                        changed,
                        reply,
                    };
                    self.mesh.call(to, bytes, message).await
                }
            });
        for (slot, outcome) in join_all(calls).await.into_iter().flatten() {
            outcomes[slot] = outcome;
        }
        (outcomes, changes)
    }

    /// Divides `budget` in the request's order, and reads what the probe could not supply. Returns
    /// the bytes of all records.
    async fn fill(
        self: &Rc<Self>,
        fetches: &[Result<PartitionFetch, ErrorCode>],
        outcomes: &mut [Outcome],
        budget: usize,
        memory: &mut Permit,
    ) -> usize {
        let (mut left, mut is_first) = (budget, true);
        let (mut slots, mut reads) = (Vec::new(), Vec::new());
        for (slot, (fetch, outcome)) in fetches.iter().zip(outcomes.iter_mut()).enumerate() {
            let (Ok(fetch), Ok(fetched)) = (fetch, outcome) else {
                continue;
            };
            if (1..=left).contains(&fetched.records.bytes) {
                left -= fetched.records.bytes;
            } else if fetched.available > 0 {
                let share = fetched.available.min(left);
                left -= share;
                fetched.drop_records();
                if share > 0 || is_first {
                    slots.push(slot);
                    let read = PartitionRead {
                        fetch: *fetch,
                        share,
                        is_first,
                    };
                    reads.push(Ok((fetch.route, read)));
                }
            }
            is_first &= fetched.available == 0;
        }
        memory.resize(budget - left);

        if !reads.is_empty() {
            let read = async |to: ShardId, reads: Vec<(usize, Route, PartitionRead)>| {
                let reads = Vec::from_iter(reads.into_iter().map(|(slot, _, it)| (slot, it)));
                if to == self.id {
                    return self.replicas.read(reads).await;
                }
                let bytes = size_of_val(&reads[..]);
                self.mesh
                    .call(to, bytes, |reply| Message::Read { reads, reply })
                    .await
            };
            for (slot, outcome) in slots.into_iter().zip(self.scatter(reads, read).await) {
                outcomes[slot] = outcome;
            }
        }

        // A first batch above its share comes out of the later partitions' shares.
        let (mut total, mut slices) = (0, 0);
        for fetched in outcomes.iter_mut().flatten() {
            if total > 0 && total + fetched.records.bytes > budget {
                fetched.drop_records();
            }
            total += fetched.records.bytes;
            slices += fetched.records.slices.len();
        }
        memory.resize(total + slices * SLICE_OVERHEAD_BYTES);
        total
    }
}
