//! The file `superblock`: what the directory's other files must agree with.
//!
//! A file that is missing or was restored alone looks sound by itself. So this one counts the
//! writes of `metadata`, and says which journals exist. It fits a sector, and is rewritten in place.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::lock::Mutex;

use super::codec::{Codec, codec};
use super::journal::reader::AT_STAKE;
use super::{encoding, layout};
use crate::io::{Host, Put, replace_file};

const MAGIC: [u8; 4] = *b"RMsb";
const SECTOR_BYTES: usize = 512;

/// Ends each message about a directory whose files disagree.
pub(crate) const CURE: &str = "If you moved or replaced that file, undo it. Otherwise `ringmill cluster \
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
    pub(in crate::log) fn fault_in(&self, data_dir: &Path, found: &Self) -> Option<String> {
        let is_short = |at: &usize| found.sums.get(*at).unwrap_or(&0) < &self.sums[*at];
        let path = layout::journal(data_dir, (0..self.sums.len()).find(is_short)?);
        Some(format!(
            "{path:?} is older than the files beside it. {AT_STAKE}"
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Superblock {
    /// As in the header of `metadata`, which is written first.
    pub(crate) metadata_writes: u64,
    /// In which the logs were last written (KIP-966).
    pub(crate) broker_epoch: Option<u64>,
    /// Drawn before the node registers, and kept until it has stored the outcome. By this it
    /// knows a registration as its own after a crash in between.
    pub(crate) registration_id: Option<u64>,
    /// Names the checkpoints, and stands in the journals' headers.
    pub(crate) run: u64,
    /// How many journals may hold records. None does while a start replaces them.
    pub(crate) journals: u16,
    /// After a clean stop: the sum of the sequence numbers at which the journals ended.
    pub(crate) closed_at: Option<u64>,
    /// An operator has said that the next start may do without what the journals have lost.
    pub(crate) accepts_loss: bool,
    /// Whether clients had to log in during the last run.
    pub(crate) needed_login: bool,
    /// `cluster recover` has made this cluster from a guarded one, and it has yet to start.
    pub(crate) needs_auth_setting: bool,
    /// What [`SuperblockFile::file_id`] gave when the node last registered. A copy gives another.
    pub(crate) file_id: Option<u64>,
    /// How far the journals of this run are known to reach.
    pub(crate) journal_ends: JournalEnds,
}

codec! {
    struct Superblock { metadata_writes } trailer {
        1 => broker_epoch,
        2 => registration_id,
        3 => run,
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
    pub(crate) fn fault_beside(&self, data_dir: &Path, metadata_writes: u64) -> Option<String> {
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
    writing: Mutex<()>,
}

impl SuperblockFile {
    pub(crate) async fn open(host: Rc<dyn Host>, data_dir: &Path) -> io::Result<Rc<Self>> {
        let path = data_dir.join(layout::SUPERBLOCK_FILE);
        let file = host.get(path.clone()).await?;
        let stored = Superblock::decode(data_dir, file.as_deref());
        Ok(Rc::new(Self {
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

    /// A copy has a new inode for this file, or was written over the old files. The second shows
    /// on `format`, which the broker does not write as it runs. Both files must exist.
    pub(crate) async fn file_id(&self) -> io::Result<u64> {
        let format = self.path.with_file_name(layout::FORMAT_FILE);
        let changed_ns = self.host.status(format).await?.changed_ns;
        Ok(self.host.status(self.path.clone()).await?.id ^ changed_ns.rotate_left(16))
    }

    /// The change shows once it is durable.
    pub(crate) async fn update(&self, change: impl FnOnce(&mut Superblock)) -> io::Result<()> {
        let _turn = self.writing.lock().await;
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
    io::Error::other(format!("{fault}. {CURE}"))
}
