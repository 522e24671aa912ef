//! The metadata file as openraft's log.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::rc::Rc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};

use super::file::Item;
use super::formats::{Entry, EntryId, Vote};
use super::{MetadataFile, Types};

/// The limit for one message to a follower, unless a single entry is larger.
const SEND_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct RaftLog(pub(super) Rc<MetadataFile>);

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        // Unlike `BTreeMap::range`, this takes a range that ends before it starts.
        let entries = &self.0.contents().entries;
        let from = entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        let wanted = from.take_while(|(index, _)| range.contains(index));
        Ok(wanted.map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (contents, mut bytes) = (self.0.contents(), 0);
        let wanted = (contents.entries.range(start..)).take_while(|(index, (_, size))| {
            let has_room = bytes == 0 || bytes + size <= SEND_BYTES_MAX;
            bytes += size;
            has_room && **index < end
        });
        Ok(wanted.map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.contents().vote)
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.0.contents();
        let last = contents.entries.values().next_back();
        Ok(LogState {
            last_purged_log_id: contents.purged,
            last_log_id: last.map(|(entry, _)| entry.log_id).or(contents.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.store([Item::Vote(*vote)]).await
    }

    /// Returns at once, so that a slow disk holds up no heartbeat.
    async fn append<I: IntoIterator<Item = Entry>>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let done = Box::new(|outcome| flushed.io_completed(outcome));
        self.0.submit(entries.into_iter().map(Item::Entry), done);
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<EntryId>) -> io::Result<()> {
        let from = last.map_or(0, |last| last.index + 1);
        self.0.store([Item::TruncateFrom(from)]).await
    }

    async fn purge(&mut self, through: EntryId) -> io::Result<()> {
        self.0.store([Item::PurgeThrough(through)]).await
    }
}
