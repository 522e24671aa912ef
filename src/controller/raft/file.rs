//! The file `metadata`: this member's identity, vote, log and snapshot, all also held in memory.
//!
//! A write appends its items, syncs, and then stores the new length in the file's header. Bytes
//! past that length were never acknowledged; damage before it stops the start-up. The header also
//! counts the writes, and so does the superblock, which exposes an old copy of this file.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use openraft::EntryPayload;

use super::formats::{Entry, EntryId, LeaderId, Snapshot, Vote};
use super::{MemberId, Membership};
use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::config::HostPort;
use crate::io::{Host, Put, replace_file, spawn};
use crate::log::layout;
use crate::log::superblock::{SuperblockFile, refusal};
use crate::metadata::Image;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::wire::Uuid;

const HEADER_MAGIC: [u8; 4] = *b"RMmd";
const ITEM_MAGIC: [u8; 4] = *b"RMme";
/// The header has a sector to itself, so rewriting it is atomic.
const HEADER_BYTES: usize = 512;
const SNAPSHOT_AFTER_BYTES_MIN: usize = 256 << 10;
/// The file is rewritten when it has doubled, and grown by at least this.
const SLACK_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 64 << 10 };

#[derive(Clone, Default)]
pub(in crate::controller) struct Identity {
    pub(in crate::controller) directory_id: u32,
    /// `None` until the node bootstraps or joins a cluster.
    pub(in crate::controller) cluster: Option<Uuid>,
    /// Set only on the node that bootstrapped the cluster.
    pub(in crate::controller) initial_voters: BTreeMap<MemberId, Option<HostPort>>,
}

pub(super) enum Item {
    Identity(Identity),
    Vote(Vote),
    Entry(Entry),
    TruncateFrom(u64),
    PurgeThrough(EntryId),
    Snapshot(Snapshot),
}

struct Header {
    len: u64,
    /// Zero in format 1.
    writes: u64,
}

codec! {
    struct Header { len } trailer { 1 => writes }
    struct Identity { directory_id, cluster, initial_voters }
    enum Item {
        1 => Identity(identity),
        2 => Vote(vote),
        3 => Entry(entry),
        4 => TruncateFrom(index),
        5 => PurgeThrough(id),
        6 => Snapshot(snapshot),
    }
}

#[derive(Default)]
pub(super) struct Contents {
    /// The write count when the file was read.
    pub(super) writes: u64,
    pub(super) identity: Identity,
    pub(super) vote: Option<Vote>,
    /// By index, each with its stored size.
    pub(super) entries: BTreeMap<u64, (Entry, usize)>,
    pub(super) purged: Option<EntryId>,
    pub(super) snapshot: Option<Snapshot>,
    bytes_since_snapshot: usize,
    snapshot_bytes: usize,
}

impl Contents {
    pub(super) fn apply(&mut self, item: Item, bytes: usize) {
        match item {
            Item::Identity(identity) => self.identity = identity,
            Item::Vote(vote) => self.vote = Some(vote),
            Item::Entry(entry) => {
                self.bytes_since_snapshot += bytes;
                self.entries.insert(entry.log_id.index, (entry, bytes));
            }
            Item::TruncateFrom(index) => drop(self.entries.split_off(&index)),
            Item::PurgeThrough(id) => {
                self.entries = self.entries.split_off(&id.index.saturating_add(1));
                self.purged = Some(id);
            }
            Item::Snapshot(snapshot) => {
                (
                    self.snapshot,
                    self.snapshot_bytes,
                    self.bytes_since_snapshot,
                ) = (Some(snapshot), bytes, 0)
            }
        }
    }

    pub(super) fn encode(&self, writes: u64) -> Vec<u8> {
        let entries = self.entries.values().map(|(entry, _)| entry.clone());
        let items = std::iter::once(Item::Identity(self.identity.clone()))
            .chain(self.vote.map(Item::Vote))
            .chain(self.snapshot.clone().map(Item::Snapshot))
            .chain(self.purged.map(Item::PurgeThrough))
            .chain(entries.map(Item::Entry));
        let mut bytes = Vec::new();
        items.for_each(|item| encoding::seal(&mut bytes, ITEM_MAGIC, |out| item.put(out)));
        [header((HEADER_BYTES + bytes.len()) as u64, writes), bytes].concat()
    }

    /// The error says what is wrong with the file at `path`.
    pub(super) fn decode(path: &Path, file: &[u8]) -> Result<Self, String> {
        Self::decode_items(file)
            .map_err(|(byte, cause)| format!("{path:?} is damaged at byte {byte}: {cause}"))
    }

    fn decode_items(file: &[u8]) -> Result<Self, (usize, Malformed)> {
        let header = encoding::unseal(&mut &file[..], HEADER_MAGIC);
        let header = header.and_then(|mut it| Header::get(&mut it));
        let Header { len, writes } = header.map_err(|cause| (0, cause))?;
        let len = len as usize;
        let mut items = file
            .get(HEADER_BYTES..len)
            .ok_or((file.len(), Malformed("it ends too early")))?;
        let mut contents = Self {
            writes,
            ..Self::default()
        };
        while !items.is_empty() {
            let byte = len - items.len();
            let item =
                encoding::unseal(&mut items, ITEM_MAGIC).and_then(|mut it| Item::get(&mut it));
            let item = item.map_err(|cause| (byte, cause))?;
            contents.apply(item, len - items.len() - byte);
        }
        Ok(contents)
    }

    /// The image that results if every entry is committed.
    pub(super) fn image(&self) -> Image {
        let mut image =
            (self.snapshot.as_ref()).map_or_else(Arc::default, |it| it.snapshot.clone());
        for (entry, _) in self.entries.values() {
            if let EntryPayload::Normal(batch) = &entry.payload {
                batch.apply_to(&mut image);
            }
        }
        Arc::unwrap_or_clone(image)
    }

    /// The newest membership, which in Raft takes effect as soon as it is in the log.
    pub(super) fn membership(&self) -> Membership {
        let snapshot = self.snapshot.as_ref().map(|it| &it.meta);
        let later = self.entries.values().rev().map(|(entry, _)| entry);
        let logged = later
            .take_while(|it| Some(it.log_id) > snapshot.and_then(|it| it.last_log_id))
            .find_map(|entry| match &entry.payload {
                EntryPayload::Membership(membership) => Some(membership),
                _ => None,
            });
        let membership = logged.or(snapshot.map(|it| it.last_membership.membership()));
        membership.cloned().unwrap_or_default()
    }
}

/// The error for a file whose write count is below the superblock's.
pub(super) fn outdated(path: &Path) -> String {
    format!("{path:?} is older than the files beside it")
}

fn header(len: u64, writes: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::seal(&mut bytes, HEADER_MAGIC, |out| {
        Header { len, writes }.put(out)
    });
    bytes.resize(HEADER_BYTES, 0);
    bytes
}

type Callback = Box<dyn FnOnce(io::Result<()>)>;

pub(in crate::controller) struct MetadataFile {
    host: Rc<dyn Host>,
    path: PathBuf,
    pub(in crate::controller) superblock: Rc<SuperblockFile>,
    contents: RefCell<Contents>,
    /// The items that are in `contents` but not yet being written, and their callbacks.
    queued: RefCell<(Vec<u8>, Vec<Callback>)>,
    is_writing: Cell<bool>,
    len: Cell<u64>,
    rewrite_at_len: Cell<u64>,
    /// After a failed write the file's contents are unknown until it is read again.
    failure: OnceCell<String>,
}

impl MetadataFile {
    pub(in crate::controller) async fn open(
        host: Rc<dyn Host>,
        dir: &Path,
        superblock: Rc<SuperblockFile>,
    ) -> io::Result<Rc<Self>> {
        let (path, expected) = (dir.join(layout::METADATA_FILE), superblock.get());
        let contents = match host.get(path.clone()).await? {
            Some(file) => Contents::decode(&path, &file).map_err(refusal)?,
            None => {
                let names = host.list(dir.to_owned()).await?.unwrap_or_default();
                if names.iter().any(|it| layout::follows_metadata(&it.name)) {
                    return Err(refusal(format!("{path:?} is missing")));
                }
                let mut contents = Contents::default();
                contents.identity.directory_id = host.random() as u32;
                contents
            }
        };
        (expected.check_against_metadata(dir, contents.writes))
            .map_or(Ok(()), |it| Err(refusal(it)))?;
        let (writes, is_outdated) = (contents.writes, contents.writes < expected.metadata_writes);
        #[cfg(test)]
        let is_outdated = is_outdated && !is_planted(Bug::TrustOldFile);
        if is_outdated && contents.membership().voter_ids().count() <= 1 {
            return Err(refusal(outdated(&path)));
        }
        if writes > expected.metadata_writes {
            // After a kill, what was read may not be durable yet.
            host.put(path.clone(), Put::At(0), Vec::new()).await?;
            host.sync_dir(dir.to_owned()).await?;
            superblock.update(|it| it.metadata_writes = writes).await?;
        }
        let file = Rc::new(Self {
            host,
            path,
            superblock,
            contents: RefCell::new(contents),
            queued: RefCell::default(),
            is_writing: Cell::new(false),
            len: Cell::new(0),
            rewrite_at_len: Cell::new(0),
            failure: OnceCell::new(),
        });
        if is_outdated {
            tracing::warn!(
                "{}, so it is fetched again from the other nodes",
                outdated(&file.path)
            );
            file.become_new_member().await?;
        } else {
            // This also syncs what a killed process left unsynced.
            file.store([]).await?;
        }
        Ok(file)
    }

    /// Discards everything but the cluster id, so that the node never votes under its old member
    /// id. Raft must not be running.
    pub(in crate::controller) async fn become_new_member(self: &Rc<Self>) -> io::Result<()> {
        let old = self.contents().encode(self.contents().writes);
        let kept = self.path.with_file_name(layout::OLD_METADATA_FILE);
        replace_file(&*self.host, &kept, old).await?;
        let identity = Identity {
            directory_id: self.host.random() as u32,
            cluster: self.identity().cluster,
            initial_voters: BTreeMap::new(),
        };
        self.contents.take();
        self.rewrite_at_len.set(0);
        self.set_identity(identity).await
    }

    /// Raises the term as if `member` had been a candidate `count` times. Raft must not be running.
    pub(in crate::controller) async fn skip_terms(
        self: &Rc<Self>,
        member: MemberId,
        count: u64,
    ) -> io::Result<()> {
        let term = self.position().0.map_or(0, |it| it.term);
        self.store([Item::Vote(Vote::new(term + count, member))])
            .await
    }

    /// The image from the stored entries, committed or not.
    pub(in crate::controller) fn image(&self) -> Image {
        self.contents().image()
    }

    pub(in crate::controller) fn membership(&self) -> Membership {
        self.contents().membership()
    }

    /// This member's last vote and last entry.
    pub(in crate::controller) fn position(&self) -> (Option<LeaderId>, Option<EntryId>) {
        let contents = self.contents();
        let last = contents.entries.values().next_back();
        let snapshot = contents
            .snapshot
            .as_ref()
            .and_then(|it| it.meta.last_log_id);
        let last = last.map(|(entry, _)| entry.log_id).max(snapshot);
        (contents.vote.map(|it| it.leader_id), last)
    }

    pub(super) fn contents(&self) -> Ref<'_, Contents> {
        self.contents.borrow()
    }

    pub(in crate::controller) fn identity(&self) -> Identity {
        self.contents().identity.clone()
    }

    /// Entries take ten times their stored size in memory, so few may follow a small snapshot.
    pub(in crate::controller) fn is_snapshot_due(&self) -> bool {
        let contents = self.contents();
        contents.bytes_since_snapshot > (contents.snapshot_bytes / 2).max(SNAPSHOT_AFTER_BYTES_MIN)
    }

    pub(in crate::controller) fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    pub(in crate::controller) async fn set_identity(
        self: &Rc<Self>,
        it: Identity,
    ) -> io::Result<()> {
        self.store([Item::Identity(it)]).await
    }

    /// The items can be read at once. `done` is called when they and all before them are durable.
    pub(super) fn submit(self: &Rc<Self>, items: impl IntoIterator<Item = Item>, done: Callback) {
        let (bytes, callbacks) = &mut *self.queued.borrow_mut();
        for item in items {
            let before = bytes.len();
            encoding::seal(bytes, ITEM_MAGIC, |out| item.put(out));
            self.contents.borrow_mut().apply(item, bytes.len() - before);
        }
        callbacks.push(done);
        if !self.is_writing.replace(true) {
            spawn(self.clone().write_queued());
        }
    }

    pub(super) async fn store(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Item>,
    ) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.submit(items, Box::new(|result| drop(done.send(result))));
        outcome.await.map_err(io::Error::other)?
    }

    async fn write_queued(self: Rc<Self>) {
        while let (bytes, callbacks) = self.queued.take()
            && !callbacks.is_empty()
        {
            if self.failure().is_none()
                && let Err(error) = self.write(bytes).await
            {
                tracing::error!(%error, "cannot store metadata");
                self.failure.get_or_init(|| error.to_string());
            }
            for done in callbacks {
                done((self.failure().cloned()).map_or(Ok(()), |it| Err(io::Error::other(it))));
            }
        }
        self.is_writing.set(false);
    }

    async fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        let (position, writes) = (self.len.get(), self.superblock.get().metadata_writes + 1);
        if position >= self.rewrite_at_len.get() {
            let file = self.contents().encode(writes);
            self.len.set(file.len() as u64);
            self.rewrite_at_len.set(2 * self.len.get() + SLACK_BYTES);
            replace_file(&*self.host, &self.path, file).await?;
        } else {
            self.len.set(position + bytes.len() as u64);
            (self.host.put(self.path.clone(), Put::At(position), bytes)).await?;
            let header = header(self.len.get(), writes);
            self.host.put(self.path.clone(), Put::At(0), header).await?;
        }
        self.superblock
            .update(|it| it.metadata_writes = writes)
            .await
    }
}
