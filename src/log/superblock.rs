//! The file `superblock`: what the directory's other files must agree with.
//!
//! A file that is missing or was restored alone looks valid by itself. So the superblock counts the
//! writes of `metadata`, and says which journals exist. It fits a sector, and is rewritten in
//! place.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::lock::Mutex;

use super::journal::reader::DATA_LOSS_WARNING;
use super::layout;
use crate::codec::{Codec, codec, encoding};
use crate::io::{Host, Put, is_out_of_space, replace_file};

const MAGIC: [u8; 4] = *b"RMsb";
const SECTOR_BYTES: usize = 512;

/// Ends each message about a directory whose files disagree.
pub(crate) const RECOVERY_ADVICE: &str = "If you moved or replaced that file, undo it. Otherwise `ringmill cluster \
    recover` shows what is left, and can go on with it as a cluster of its own. A node of a cluster \
    can start on an empty directory instead, but keep this one: only partitions that have other \
    replicas are refilled";

/// The journals' next sequence numbers. Beyond this many, several share a sum, to fit the sector.
const JOURNAL_SUMS_MAX: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct JournalEnds {
    sums: Vec<u64>,
}

impl JournalEnds {
    pub(crate) fn add(&mut self, shard: usize, next_sequence: u64) {
        let at = shard % JOURNAL_SUMS_MAX;
        self.sums.resize(self.sums.len().max(at + 1), 0);
        self.sums[at] = self.sums[at].saturating_add(next_sequence);
    }

    /// What is wrong with journals that were `found` to end before these.
    pub(super) fn fault_in(&self, data_dir: &Path, found: &Self) -> Option<String> {
        let is_short = |at: &usize| found.sums.get(*at).unwrap_or(&0) < &self.sums[*at];
        let path = layout::journal(data_dir, (0..self.sums.len()).find(is_short)?);
        Some(format!(
            "{path:?} is older than the files beside it. {DATA_LOSS_WARNING}"
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Superblock {
    /// As in the header of `metadata`, which is written first.
    pub(crate) metadata_writes: u64,
    /// The broker epoch in which the logs were last written (KIP-966).
    pub(crate) broker_epoch: Option<u64>,
    /// Generated before the node registers, and kept until the result is stored, so that the node
    /// recognizes its own registration after a crash in between.
    pub(crate) registration_id: Option<u64>,
    /// The start counter. It names the checkpoints, and is in the journals' headers.
    pub(crate) start_count: u64,
    /// How many journals may hold records. None does while a start replaces them.
    pub(crate) journals: u16,
    /// After a clean stop: the sum of the sequence numbers at which the journals ended.
    pub(crate) closed_at: Option<u64>,
    /// An operator has said that the next start may proceed without what the journals have lost.
    pub(crate) accepts_loss: bool,
    /// Whether clients had to log in during the last run.
    pub(crate) needed_login: bool,
    /// `cluster recover` has made this cluster from one that required authentication, and it has
    /// yet to start.
    pub(crate) needs_auth_setting: bool,
    /// The id of this file, which is recreated when the node registers. A file with another id is a
    /// copy.
    pub(crate) file_id: Option<u64>,
    /// How far the journals of this run are known to reach.
    pub(crate) journal_ends: JournalEnds,
}

codec! {
    struct Superblock { metadata_writes } trailer {
        1 => broker_epoch,
        2 => registration_id,
        3 => start_count,
        4 => journals,
        5 => closed_at,
        6 => accepts_loss,
        7 => needed_login,
        8 => needs_auth_setting,
        9 => file_id,
        10 => journal_ends,
    }
    struct JournalEnds { sums }
}

impl Superblock {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoding::seal(&mut bytes, MAGIC, |out| self.put(out));
        assert!(bytes.len() <= SECTOR_BYTES, "a rewrite must be atomic");
        bytes.resize(SECTOR_BYTES, 0);
        bytes
    }

    /// A directory of format 1 has none, nor has a new one. The error says what is wrong.
    pub(crate) fn decode(data_dir: &Path, file: Option<&[u8]>) -> Result<Self, String> {
        let read = |mut file| Self::get(&mut encoding::unseal(&mut file, MAGIC)?);
        file.map_or(Ok(Self::default()), read).map_err(|cause| {
            let path = data_dir.join(layout::SUPERBLOCK_FILE);
            format!("{path:?} is damaged: {cause}")
        })
    }

    /// What is wrong with this file, given how often `metadata` says that it was written.
    pub(crate) fn check_against_metadata(
        &self,
        data_dir: &Path,
        metadata_writes: u64,
    ) -> Option<String> {
        let path = data_dir.join(layout::SUPERBLOCK_FILE);
        (metadata_writes > self.metadata_writes.saturating_add(1))
            .then(|| format!("{path:?} is missing, or older than the files beside it"))
    }
}

pub(crate) struct SuperblockFile {
    host: Rc<dyn Host>,
    path: PathBuf,
    stored: RefCell<Superblock>,
    exists: Cell<bool>,
    file_id: Cell<u64>,
    writing: Mutex<()>,
}

impl SuperblockFile {
    pub(crate) async fn open(host: Rc<dyn Host>, data_dir: &Path) -> io::Result<Rc<Self>> {
        let path = data_dir.join(layout::SUPERBLOCK_FILE);
        let file = host.get(path.clone()).await?;
        let stored = Superblock::decode(data_dir, file.as_deref());
        let file_id = match file {
            Some(_) => host.file_id(path.clone()).await?,
            None => 0,
        };
        Ok(Rc::new(Self {
            file_id: Cell::new(file_id),
            stored: RefCell::new(stored.map_err(refusal)?),
            exists: Cell::new(file.is_some()),
            writing: Mutex::new(()),
            host,
            path,
        }))
    }

    pub(crate) fn get(&self) -> Superblock {
        self.stored.borrow().clone()
    }

    /// Whether the file was copied here, or written over that of a later run.
    pub(crate) fn is_copy(&self) -> bool {
        (self.stored.borrow().file_id).is_some_and(|it| it != self.file_id.get())
    }

    /// From now on the file counts as a copy.
    pub(crate) async fn mark_as_copy(&self) -> io::Result<()> {
        self.update(|it| it.file_id = Some(!self.file_id.get()))
            .await
    }

    /// As [`Self::update`], but into a new file that has its own id in it. The old one must exist.
    pub(crate) async fn rewrite(&self, change: impl FnOnce(&mut Superblock)) -> io::Result<()> {
        let _guard = self.writing.lock().await;
        let (host, temp_path, mut next) = (
            &self.host,
            self.path.with_added_extension("new"),
            self.get(),
        );
        change(&mut next);
        let has_room = match host.put(temp_path.clone(), Put::Whole, next.encode()).await {
            Err(error) if is_out_of_space(&error) => false,
            outcome => outcome.map(|()| true)?,
        };
        let path = if has_room {
            temp_path
        } else {
            self.path.clone()
        };
        let file_id = host.file_id(path.clone()).await?;
        next.file_id = Some(file_id);
        host.put(path.clone(), Put::At(0), next.encode()).await?;
        if has_room {
            host.rename(path, self.path.clone()).await?;
            host.sync_dir(self.path.parent().unwrap_or(&self.path).to_owned())
                .await?;
        }
        self.file_id.set(file_id);
        self.stored.replace(next);
        Ok(())
    }

    /// The change shows once it is durable.
    pub(crate) async fn update(&self, change: impl FnOnce(&mut Superblock)) -> io::Result<()> {
        let _guard = self.writing.lock().await;
        let mut next = self.get();
        change(&mut next);
        match self.exists.get() {
            true => (self.host.put(self.path.clone(), Put::At(0), next.encode())).await?,
            false => replace_file(&*self.host, &self.path, next.encode()).await?,
        }
        self.exists.set(true);
        self.stored.replace(next);
        Ok(())
    }
}

/// The error with which a node refuses to start on a directory that has this fault.
pub(crate) fn refusal(fault: String) -> io::Error {
    io::Error::other(format!("{fault}. {RECOVERY_ADVICE}"))
}
