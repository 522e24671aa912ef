//! The file `metadata`: this member's identity, vote, log and snapshot, all also held in memory.
//!
//! A write appends its items, syncs, and then stores the new length in the file's header. Bytes
//! past that length were never acknowledged; damage before it stops the start-up.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use openraft::EntryPayload;

use super::MemberId;
use super::formats::{Entry, EntryId, Snapshot, Vote};
use crate::cluster::Image;
use crate::config::HostPort;
use crate::io::{Host, Put, replace_file, spawn};
use crate::log::codec::{Codec, codec};
use crate::log::encoding::{self, Malformed};
use crate::log::layout;
use crate::wire::Uuid;

const HEADER_MAGIC: [u8; 4] = *b"RMmd";
const ITEM_MAGIC: [u8; 4] = *b"RMme";
/// The header has a sector to itself, so rewriting it is atomic.
const HEADER_BYTES: usize = 512;
/// The file is written anew when it has doubled, and grown by at least this.
const SLACK_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 64 << 10 };

#[derive(Clone, Default)]
pub(in crate::cluster) struct Identity {
    pub(in crate::cluster) disk: u32,
    /// `None` until it founds or joins a cluster.
    pub(in crate::cluster) cluster: Option<Uuid>,
    /// Only on the node that founded the cluster: the first voters.
    pub(in crate::cluster) founders: BTreeMap<MemberId, Option<HostPort>>,
}

pub(super) enum Item {
    Identity(Identity),
    Vote(Vote),
    Entry(Entry),
    TruncateFrom(u64),
    PurgeThrough(EntryId),
    Snapshot(Snapshot),
}

codec! {
    struct Identity { disk, cluster, founders }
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
    identity: Identity,
    pub(super) vote: Option<Vote>,
    /// By index, each with its stored size.
    pub(super) entries: BTreeMap<u64, (Entry, usize)>,
    pub(super) purged: Option<EntryId>,
    pub(super) snapshot: Option<Snapshot>,
    bytes_since_snapshot: usize,
}

impl Contents {
    fn apply(&mut self, item: Item, bytes: usize) {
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
                (self.snapshot, self.bytes_since_snapshot) = (Some(snapshot), 0)
            }
        }
    }

    fn encode(&self) -> Vec<u8> {
        let entries = self.entries.values().map(|(entry, _)| entry.clone());
        let items = std::iter::once(Item::Identity(self.identity.clone()))
            .chain(self.vote.map(Item::Vote))
            .chain(self.snapshot.clone().map(Item::Snapshot))
            .chain(self.purged.map(Item::PurgeThrough))
            .chain(entries.map(Item::Entry));
        let mut bytes = Vec::new();
        items.for_each(|item| encoding::seal(&mut bytes, ITEM_MAGIC, |out| item.put(out)));
        bytes
    }

    /// On failure, also the byte at which the unreadable part begins.
    fn decode(file: &[u8]) -> Result<Self, (usize, Malformed)> {
        let len =
            encoding::unseal(&mut &file[..], HEADER_MAGIC).and_then(|mut it| u64::get(&mut it));
        let len = len.map_err(|cause| (0, cause))? as usize;
        let mut items = file
            .get(HEADER_BYTES..len)
            .ok_or((file.len(), Malformed("it ends too early")))?;
        let mut contents = Self::default();
        while !items.is_empty() {
            let byte = len - items.len();
            let item =
                encoding::unseal(&mut items, ITEM_MAGIC).and_then(|mut it| Item::get(&mut it));
            let item = item.map_err(|cause| (byte, cause))?;
            contents.apply(item, len - items.len() - byte);
        }
        Ok(contents)
    }
}

/// The image that a `metadata` file leads to, if all of its entries are committed.
pub(crate) fn stored_image(file: &[u8]) -> Result<Image, (usize, Malformed)> {
    let contents = Contents::decode(file)?;
    let mut image = (contents.snapshot).map_or_else(Arc::default, |it| it.snapshot);
    for (entry, _) in contents.entries.values() {
        if let EntryPayload::Normal(batch) = &entry.payload {
            batch.apply_to(&mut image);
        }
    }
    Ok(Arc::unwrap_or_clone(image))
}

fn header(len: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::seal(&mut bytes, HEADER_MAGIC, |out| len.put(out));
    bytes.resize(HEADER_BYTES, 0);
    bytes
}

type Callback = Box<dyn FnOnce(io::Result<()>)>;

pub(in crate::cluster) struct MetadataFile {
    host: Rc<dyn Host>,
    path: PathBuf,
    contents: RefCell<Contents>,
    /// What is in `contents` and not yet on its way to the disk, and who waits for it.
    queued: RefCell<(Vec<u8>, Vec<Callback>)>,
    is_writing: Cell<bool>,
    len: Cell<u64>,
    rewrite_at_len: Cell<u64>,
    /// After a failure nobody knows what the file holds, until it is read again.
    failure: OnceCell<String>,
}

impl MetadataFile {
    pub(in crate::cluster) async fn open(host: Rc<dyn Host>, dir: &Path) -> io::Result<Rc<Self>> {
        let path = dir.join(layout::METADATA_FILE);
        let unusable = |fault: String| {
            io::Error::other(format!(
                "{path:?} {fault}. It lists the topics. On a single node, restore it from a backup. In \
                 a cluster, empty the data directory, and the node is refilled from the other replicas"
            ))
        };
        let contents = match host.get(path.clone()).await? {
            Some(file) => Contents::decode(&file)
                .map_err(|(byte, cause)| unusable(format!("is damaged at byte {byte}: {cause}")))?,
            None if host.list(dir.join(layout::JOURNAL_DIR)).await?.is_some() => {
                return Err(unusable("is missing".into()));
            }
            None => {
                let mut contents = Contents::default();
                contents.identity.disk = host.random() as u32;
                contents
            }
        };
        let file = Rc::new(Self {
            host,
            path,
            contents: RefCell::new(contents),
            queued: RefCell::default(),
            is_writing: Cell::new(false),
            len: Cell::new(0),
            rewrite_at_len: Cell::new(0),
            failure: OnceCell::new(),
        });
        // This also syncs what a killed process left unsynced.
        file.store([]).await?;
        Ok(file)
    }

    pub(super) fn contents(&self) -> Ref<'_, Contents> {
        self.contents.borrow()
    }

    pub(in crate::cluster) fn identity(&self) -> Identity {
        self.contents().identity.clone()
    }

    pub(in crate::cluster) fn bytes_since_snapshot(&self) -> usize {
        self.contents().bytes_since_snapshot
    }

    pub(in crate::cluster) fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    pub(in crate::cluster) async fn set_identity(self: &Rc<Self>, it: Identity) -> io::Result<()> {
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
        let position = self.len.get();
        if position >= self.rewrite_at_len.get() {
            let items = self.contents().encode();
            let len = (HEADER_BYTES + items.len()) as u64;
            self.len.set(len);
            self.rewrite_at_len.set(2 * len + SLACK_BYTES);
            return replace_file(&*self.host, &self.path, [header(len), items].concat()).await;
        }
        self.len.set(position + bytes.len() as u64);
        (self.host.put(self.path.clone(), Put::At(position), bytes)).await?;
        let header = header(self.len.get());
        self.host.put(self.path.clone(), Put::At(0), header).await
    }
}
