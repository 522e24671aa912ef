//! Reading this shard's replicas for a Fetch request, and parking the fetch when they have too little.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::{StreamExt, stream};

use super::{PARTITIONS_AT_ONCE, ReplicaManager};
use crate::log::{LogId, Records};
use crate::replica::{ReadResult, Replica, Watcher};
use crate::shard::ShardId;
use crate::shard::fetch::{Fetched, Outcome, PartitionFetch, PartitionRead};
use crate::shard::mesh::Reply;
use crate::wire::ErrorCode;

/// Kafka's delayed fetch. It waits on its replicas, and wakes the shard that has its connection.
pub(in crate::shard) struct ParkedFetch(RefCell<Option<Reply<()>>>);

impl ParkedFetch {
    pub(in crate::shard) fn new(changed: Reply<()>) -> Rc<Self> {
        Rc::new(Self(RefCell::new(Some(changed))))
    }
}

impl Watcher for ParkedFetch {
    fn fire(&self) {
        if let Some(reply) = self.0.take() {
            reply.send(());
        }
    }

    fn is_over(&self) -> bool {
        self.0.borrow().as_ref().is_none_or(Reply::is_unwanted)
    }
}

fn fetched(
    replica: &Replica,
    ReadResult { records, aborted }: ReadResult,
    available: usize,
) -> Fetched {
    let (high_watermark, log_start_offset) = (replica.high_watermark(), replica.log_start_offset());
    if records.bytes > 0 {
        replica.note_work(0);
    }
    Fetched {
        owner: ShardId::FIRST,
        high_watermark,
        last_stable_offset: replica.last_stable_offset(),
        aborted,
        log_start_offset,
        diverging: None,
        preferred_read_replica: None,
        records,
        available,
    }
}

/// `budget` is what this shard may still gather for the request.
fn probe(replica: &Replica, fetch: &PartitionFetch, budget: &mut usize) -> Outcome {
    let is_follower = fetch.can_fetch_from_follower
        && replica.serves_as_follower(fetch.leader_epoch, fetch.offset);
    if !is_follower {
        replica.check_leader(fetch.leader_epoch)?;
    }
    // A follower's log may have a tail that the leader's lacks, so only the leader checks the client's for divergence.
    if let Some(last_fetched_epoch) = fetch.last_fetched_epoch
        && !is_follower
    {
        let end = replica
            .end_of_epoch(last_fetched_epoch)
            .filter(|_| fetch.offset >= replica.log_start_offset());
        let (epoch, end_offset) = end.ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
        if epoch < last_fetched_epoch || end_offset < fetch.offset {
            return Ok(Fetched {
                diverging: Some((epoch, end_offset)),
                ..fetched(replica, ReadResult::default(), 0)
            });
        }
    }
    if let Some(node) =
        (fetch.rack_replica).filter(|node| replica.may_be_read_replica(*node, fetch.offset))
    {
        return Ok(Fetched {
            preferred_read_replica: Some(node),
            ..fetched(replica, ReadResult::default(), 0)
        });
    }
    match replica.is_remote_loaded(fetch.offset)? {
        Some(true) => {
            return Ok(fetched(
                replica,
                ReadResult::postponed(),
                fetch.bytes_max.max(1),
            ));
        }
        // As if there were no records yet, so that the fetch waits no longer than it asked to.
        Some(false) => return Ok(fetched(replica, ReadResult::default(), 0)),
        None => {}
    }
    let bytes_max = fetch.bytes_max.min(*budget);
    let reading = match replica.read_tail(fetch.offset, bytes_max, fetch.isolation)? {
        Some(reading) if reading.records.bytes > 0 || !reading.records.has_more => reading,
        _ => {
            let available = replica.bytes_from_at_most(fetch.offset, fetch.bytes_max.max(1));
            return Ok(fetched(replica, ReadResult::postponed(), available));
        }
    };
    let Records {
        bytes, has_more, ..
    } = reading.records;
    *budget -= bytes;
    Ok(fetched(
        replica,
        reading,
        if has_more { fetch.bytes_max } else { bytes },
    ))
}

async fn read(
    replica: &Replica,
    PartitionRead {
        fetch,
        share,
        is_first,
    }: PartitionRead,
) -> Outcome {
    let result = (replica.read_isolated(fetch.offset, share, is_first, fetch.isolation)).await?;
    let available = match result.records.has_more {
        true => fetch.bytes_max.max(result.records.bytes).max(1),
        false => result.records.bytes,
    };
    Ok(fetched(replica, result, available))
}

impl ReplicaManager {
    /// Never waits for the disk. With `changed`, the fetch also parks on its replicas.
    pub(in crate::shard) fn fetch(
        &self,
        fetches: impl Iterator<Item = (usize, PartitionFetch)>,
        mut budget: usize,
        changed: Option<Reply<()>>,
    ) -> impl Iterator<Item = (usize, Outcome)> {
        let parked = changed.map(ParkedFetch::new);
        let mut one = move |fetch: PartitionFetch| {
            let replica = self.get(fetch.route.id)?;
            if let Some(parked) = &parked {
                replica.watch(parked.clone());
            }
            probe(&replica, &fetch, &mut budget)
        };
        fetches.map(move |(slot, fetch)| (slot, one(fetch)))
    }

    pub(in crate::shard) async fn read(
        &self,
        reads: Vec<(usize, PartitionRead)>,
    ) -> Vec<(usize, Outcome)> {
        let one = async |(slot, it): (usize, PartitionRead)| match self.get(it.fetch.route.id) {
            Ok(replica) => (slot, read(&replica, it).await),
            Err(code) => (slot, Err(code)),
        };
        let outcomes = stream::iter(reads).map(one);
        outcomes
            .buffer_unordered(PARTITIONS_AT_ONCE)
            .collect()
            .await
    }

    pub(in crate::shard) fn watch(&self, watchers: Vec<(LogId, Reply<()>)>) {
        for (id, changed) in watchers {
            // Without a replica the reply is dropped, which also counts as a change.
            if let Ok(replica) = self.get(id) {
                replica.watch(ParkedFetch::new(changed));
            }
        }
    }
}
