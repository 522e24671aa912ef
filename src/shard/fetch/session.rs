//! One fetch session (KIP-227): the partitions a client reads, and what it was last told of each.
//!
//! A fetch looks only at the partitions that are *due*. A partition stops being due once the
//! client has all of it, and by then a watcher waits on it at its own shard. The watcher fires
//! once, which makes the partition due again. So a quiet partition costs a fetch nothing.

use std::collections::BTreeMap;
use std::future::{Pending, pending};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{Outcome, is_enough};
use crate::io::{Permit, race};
use crate::shard::ReplicaManager;
use crate::shard::mesh::{ByShard, Message};
use crate::shard::{Answer, FetchLimits, PartitionFetch, Shard, View};
use crate::wire::messages::FetchPartition;
use crate::wire::{ErrorCode, Offset, Uuid};

/// An entry, its place among the due, and both ends of its watcher.
const ENTRY_BYTES: usize = 512;

/// A partition as a client names it: by topic name or by topic id, with the other left empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    pub(crate) topic: Rc<str>,
    pub(crate) topic_id: Uuid,
    pub(crate) partition: i32,
}

impl PartitionKey {
    /// Makes keys that share one copy of the name.
    pub(crate) fn in_topic(name: &str, topic_id: Uuid) -> impl Fn(i32) -> Self + use<> {
        let topic = Rc::<str>::from(name);
        move |partition| Self {
            topic: topic.clone(),
            topic_id,
            partition,
        }
    }

    pub(crate) fn session_bytes(&self) -> usize {
        ENTRY_BYTES + self.topic.len()
    }
}

#[derive(Default)]
struct Entry {
    /// `None` once forgotten. The entry then stays while it is watched, so that a client that
    /// drops and adds a partition over and over makes only one watcher.
    asked: Option<FetchPartition>,
    /// The high watermark, the last stable offset and the log start.
    last_sent: Option<(Offset, Offset, Offset)>,
    /// Its place in the order in which the byte limit is divided.
    position: u64,
    is_watched: bool,
}

/// Resolves to its key when that partition changes.
struct Watch(PartitionKey, Answer<()>);

impl Future for Watch {
    type Output = PartitionKey;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<PartitionKey> {
        self.1.poll_unpin(cx).map(|_| self.0.clone())
    }
}

#[derive(Default)]
pub(crate) struct SessionPartitions {
    entries: BTreeMap<PartitionKey, Entry>,
    /// By position. None of them is forgotten.
    due: BTreeMap<u64, PartitionKey>,
    watches: FuturesUnordered<Watch>,
    last_position: u64,
    asked_count: usize,
    bytes: usize,
}

/// Each with its topic's name and id, in the order of their positions.
pub(in crate::shard) type PackedPartitions = Vec<(String, Uuid, FetchPartition)>;

impl SessionPartitions {
    pub(in crate::shard) fn pack(&self) -> PackedPartitions {
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_by_key(|(_, entry)| entry.position);
        let pack = |(key, entry): (&PartitionKey, &Entry)| {
            Some((key.topic.to_string(), key.topic_id, entry.asked.clone()?))
        };
        entries.into_iter().filter_map(pack).collect()
    }

    pub(in crate::shard) fn unpack(&mut self, packed: PackedPartitions) {
        for (name, topic_id, asked) in packed {
            self.ask(
                PartitionKey::in_topic(&name, topic_id)(asked.partition),
                asked,
            );
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.asked_count == 0
    }

    pub(in crate::shard) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a partition, or changes what is asked of it.
    pub(crate) fn ask(&mut self, key: PartitionKey, asked: FetchPartition) {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            self.bytes += key.session_bytes();
            Entry::default()
        });
        if entry.asked.replace(asked).is_none() {
            self.asked_count += 1;
            self.last_position += 1;
            (entry.position, entry.last_sent) = (self.last_position, None);
        }
        self.due.insert(entry.position, key);
    }

    pub(crate) fn forget(&mut self, key: &PartitionKey) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        self.asked_count -= usize::from(entry.asked.take().is_some());
        self.due.remove(&entry.position);
        if !entry.is_watched {
            self.entries.remove(key);
            self.bytes -= key.session_bytes();
        }
    }

    fn note_moved(&mut self, key: PartitionKey) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.is_watched = false;
        match entry.asked {
            Some(_) => drop(self.due.insert(entry.position, key)),
            None => self.forget(&key),
        }
    }

    fn collect_due(&mut self) {
        while let Some(Some(key)) = self.watches.next().now_or_never() {
            self.note_moved(key);
        }
    }

    async fn until_moved(&mut self) {
        match self.watches.next().await {
            Some(key) => self.note_moved(key),
            None => pending().await,
        }
    }

    /// Takes the outcome for each due partition, and returns those that are news to the client.
    /// Only this changes what the client is known to have, so it is called only to make a reply.
    fn update_and_filter(&mut self, outcomes: Vec<Outcome>) -> Vec<(PartitionKey, Outcome)> {
        let mut news = Vec::new();
        for (key, outcome) in std::mem::take(&mut self.due).into_values().zip(outcomes) {
            let entry = self
                .entries
                .get_mut(&key)
                .expect("a due partition has an entry");
            let fetched = outcome.as_ref().ok().filter(|fetched| !fetched.is_urgent());
            let bounds = fetched.map(|it| {
                (
                    it.high_watermark,
                    it.last_stable_offset,
                    it.log_start_offset,
                )
            });
            let has_records = fetched.is_some_and(|fetched| fetched.records.bytes > 0);
            if has_records {
                // To the back, so that a busy partition cannot starve the others.
                self.last_position += 1;
                entry.position = self.last_position;
            }
            let is_caught_up = (fetched.zip(entry.asked.as_ref()))
                .is_some_and(|(fetched, asked)| asked.fetch_offset >= fetched.high_watermark.0);
            if !is_caught_up {
                self.due.insert(entry.position, key.clone());
            }
            let last_sent = std::mem::replace(&mut entry.last_sent, bounds);
            if has_records || bounds.is_none() || bounds != last_sent {
                news.push((key, outcome));
            }
        }
        news
    }
}

impl Shard {
    /// Like [`Shard::fetch`], but returns only the partitions with records, an error, or bounds
    /// that the client has not been told.
    pub(crate) async fn fetch_in_session(
        self: &Rc<Self>,
        session: &mut SessionPartitions,
        resolve: impl Fn(&View, &PartitionKey, &FetchPartition) -> Result<PartitionFetch, ErrorCode>,
        limits: FetchLimits,
        max_wait: Option<impl Future<Output = ()>>,
    ) -> (Vec<(PartitionKey, Outcome)>, Permit) {
        let mut may_wait = max_wait.is_some() && limits.bytes_min > 0;
        let mut gave_up = pin!(OptionFuture::from(max_wait).map(|_| false));
        if !may_wait && !session.watches.is_empty() {
            // An acknowledgement can overtake the news of its append, but this cannot.
            self.mesh.ask_all(async |_: Rc<ReplicaManager>| ()).await;
        }
        loop {
            session.collect_due();
            let mut fetches = self.watch_due(session, &resolve).await;
            let (outcomes, memory) = self.fetch(&mut fetches, limits, None::<Pending<()>>).await;
            if !may_wait
                || (!fetches.is_empty() && is_enough(&fetches, &outcomes, limits.bytes_min))
            {
                return (session.update_and_filter(outcomes), memory);
            }
            drop((outcomes, memory));
            may_wait = race(gave_up.as_mut(), session.until_moved().map(|()| true)).await;
        }
    }

    /// The mesh keeps order, so each watcher is in place before its partition is probed.
    async fn watch_due(
        self: &Rc<Self>,
        session: &mut SessionPartitions,
        resolve: impl Fn(&View, &PartitionKey, &FetchPartition) -> Result<PartitionFetch, ErrorCode>,
    ) -> Vec<Result<PartitionFetch, ErrorCode>> {
        let view = self.view();
        let (mut fetches, mut watchers) = (Vec::with_capacity(session.due.len()), Vec::new());
        for key in session.due.values() {
            let entry = session
                .entries
                .get_mut(key)
                .expect("a due partition has an entry");
            let asked = entry
                .asked
                .as_ref()
                .expect("a due partition is not forgotten");
            let fetch = resolve(&view, key, asked);
            if let Ok(PartitionFetch { route, .. }) = fetch
                && !std::mem::replace(&mut entry.is_watched, true)
            {
                let (changed, change) = self.mesh.reply_channel();
                session.watches.push(Watch(key.clone(), change));
                watchers.push((route.shard, (route.id, changed)));
            }
            fetches.push(fetch);
        }
        for (to, watchers) in ByShard::from_iter(watchers).0 {
            let bytes = size_of_val(&watchers[..]);
            self.mesh.send(to, bytes, Message::Watch(watchers)).await;
        }
        fetches
    }
}
