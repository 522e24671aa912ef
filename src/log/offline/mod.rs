//! Reads a data directory as recovery would leave it, and changes nothing.
//!
//! After a crash the segments alone are not the log: manifests may be older than checkpoints, and
//! acknowledged batches may be only in a journal. The steps here mirror those of `recovery`, with
//! the journals' bytes laid over the files in memory.

mod journals;
mod segment;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) use segment::{Visitor, read_segment};
pub(crate) use walk::{LogReport, Observed};

use self::segment::Patches;
use super::checkpoint::Checkpoint;
use super::manifest::Manifest;
use super::recovery::journals::faults;
use super::superblock::{JournalEnds, Superblock};
use super::{LogId, layout};
use crate::codec::encoding::Malformed;
use crate::wire::{LeaderEpoch, Offset};

/// The files in `dir` of a new log that holds `batches`, each with its path.
pub(crate) fn new_log(
    id: LogId,
    dir: &Path,
    batches: impl Iterator<Item = bytes::Bytes>,
) -> [(PathBuf, Vec<u8>); 2] {
    let (mut segment, mut offset) = (Vec::new(), Offset::ZERO);
    for batch in batches {
        let mut header =
            crate::wire::batch::BatchHeader::parse(&batch).expect("the batch was built here");
        (header.base_offset, header.leader_epoch) = (offset, LeaderEpoch(0));
        let start = segment.len();
        segment.extend_from_slice(&batch);
        header.seal(&mut segment[start..]);
        offset = header.next_offset();
    }
    // Recovery finds the batches beyond the manifest, and takes the loss of any for damage.
    let manifest = Manifest {
        promised_offset: offset,
        ..Manifest::empty(id, Offset::ZERO)
    };
    [
        (layout::segment(dir, Offset::ZERO), segment),
        (dir.join(layout::MANIFEST_FILE), manifest.to_file()),
    ]
}

/// What the metadata says of a log that this node holds.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    pub(crate) id: LogId,
    pub(crate) leader_epoch_max: LeaderEpoch,
}

pub(crate) struct StoredLog {
    pub(crate) name: String,
    dir: PathBuf,
    manifest: Manifest,
    /// What is wrong with the directory's own manifest.
    fault: Option<Malformed>,
    leader_epoch_max: LeaderEpoch,
    /// What the journals hold for each segment.
    patches: BTreeMap<Offset, Patches>,
}

#[derive(Default)]
pub(crate) struct DataDirScan {
    journal_ends: JournalEnds,
    /// By topic and partition.
    pub(crate) logs: Vec<StoredLog>,
    /// Damage that is not confined to one log.
    pub(crate) damage: Vec<String>,
    /// Anomalies that lose no records.
    pub(crate) notes: Vec<String>,
}

fn with_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot read {path:?}: {error}"))
}

/// `None` if there is no such file.
pub(crate) fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(with_path(path)),
    }
}

/// None if there is no such directory. A name that is not UTF-8 is none of ours.
pub(crate) fn names_in(dir: &Path) -> io::Result<BTreeSet<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
        other => other.and_then(io::Result::<Vec<_>>::from_iter),
    };
    let entries = entries.map_err(with_path(dir))?.into_iter();
    Ok((entries.filter_map(|it| it.file_name().into_string().ok())).collect())
}

/// The segment files of a directory, in order.
pub(crate) fn segments_in(dir: &Path) -> io::Result<BTreeMap<Offset, PathBuf>> {
    let segment = |name: String| Some((layout::base_offset(&name, ".log")?, dir.join(name)));
    Ok(names_in(dir)?.into_iter().filter_map(segment).collect())
}

impl DataDirScan {
    /// Surveys every log. Without a list from the metadata, the directories' manifests are trusted.
    pub(crate) fn of_all(
        data_dir: &Path,
        listed: Option<&BTreeMap<String, Listed>>,
    ) -> io::Result<Self> {
        let mut names = names_in(data_dir)?;
        names.retain(|name| layout::is_partition_dir_name(name) && data_dir.join(name).is_dir());
        let Some(listed) = listed else {
            return Self::of(data_dir, names.into_iter().map(|name| (name, None)));
        };
        let logs = listed.iter().map(|(name, it)| (name.clone(), Some(*it)));
        let mut scan = Self::of(data_dir, logs)?;
        for name in names.iter().filter(|name| !listed.contains_key(*name)) {
            scan.note_stray(name);
        }
        Ok(scan)
    }

    /// Adds the journals and checkpoints that are missing or old. True if records may be gone.
    pub(crate) fn check_journals(
        &mut self,
        data_dir: &Path,
        superblock: &Superblock,
    ) -> io::Result<bool> {
        let found = faults(data_dir, superblock, &journals::files(data_dir)?);
        // Replaying has found a damaged header too.
        (self.damage).retain(|known| !found.journals.contains(known));
        if found.journals.is_empty() && self.damage.is_empty() && !superblock.accepts_loss {
            (self.damage).extend(
                superblock
                    .journal_ends
                    .fault_in(data_dir, &self.journal_ends),
            );
        }
        self.damage.extend(found.journals);
        let may_have_lost = !self.damage.is_empty();
        let harmless = |fault| format!("{fault}. The next start does without it");
        (self.damage).extend(found.checkpoints.into_iter().map(harmless));
        Ok(may_have_lost)
    }

    /// Surveys the log in this directory. `None` unless it has a manifest.
    pub(crate) fn of_one(dir: &Path) -> io::Result<Option<Self>> {
        let dir = dir.canonicalize().map_err(with_path(dir))?;
        let name = dir.file_name().and_then(|name| name.to_str());
        let (Some(data_dir), Some(name)) = (dir.parent(), name) else {
            return Ok(None);
        };
        let scan = || Self::of(data_dir, [(name.to_owned(), None)].into_iter());
        let has_manifest = dir.join(layout::MANIFEST_FILE).exists();
        has_manifest.then(scan).transpose()
    }

    fn of(
        data_dir: &Path,
        logs: impl Iterator<Item = (String, Option<Listed>)>,
    ) -> io::Result<Self> {
        let mut scan = Self::default();
        let journal_dir = data_dir.join(layout::JOURNAL_DIR);
        let names = names_in(&journal_dir)?;
        let (mut checkpointed, mut replay_from) = (BTreeMap::new(), BTreeMap::new());
        for name in names.iter().filter(|name| name.ends_with(".checkpoint")) {
            let file = read_if_there(&journal_dir.join(name))?.unwrap_or_default();
            if let Ok(checkpoint) = Checkpoint::decode(&file) {
                replay_from.insert(checkpoint.nonce, checkpoint.replay_from);
                (checkpoint.manifests.into_values())
                    .for_each(|it| it.merge_into(&mut checkpointed));
            }
        }
        for (name, listed) in logs {
            scan.locate(data_dir.join(&name), name, listed, &mut checkpointed)?;
        }
        let place = |log: &StoredLog| {
            let (topic, _) = log.name.rsplit_once('-').unwrap_or_default();
            (topic.to_owned(), log.manifest.id.partition)
        };
        scan.logs.sort_by_cached_key(place);
        for shard in names.iter().filter_map(|name| layout::journal_shard(name)) {
            let (logs, ends) = (&mut scan.logs, &mut scan.journal_ends);
            let damage = journals::replay((data_dir, shard), &replay_from, logs, ends)?;
            scan.damage.extend(damage);
        }
        Ok(scan)
    }

    fn note_stray(&mut self, name: &str) {
        self.notes.push(format!(
            "the directory {name:?} belongs to no partition of this node, and was not checked"
        ));
    }

    fn locate(
        &mut self,
        dir: PathBuf,
        name: String,
        listed: Option<Listed>,
        checkpointed: &mut BTreeMap<LogId, Manifest>,
    ) -> io::Result<()> {
        let own = read_if_there(&dir.join(layout::MANIFEST_FILE))?;
        let own = own.map(|bytes| Manifest::from_file(&bytes));
        let own_id = own.as_ref().and_then(|it| Some(it.as_ref().ok()?.id));
        let id = listed.map(|it| it.id).or(own_id).unwrap_or(LogId {
            topic: Default::default(),
            partition: -1,
        });
        let checkpointed = checkpointed.remove(&id);
        let had_records = (checkpointed.iter()).any(|it| it.segments.next_offset > Offset::ZERO);
        let (own, fault) = match own {
            Some(Ok(own)) if own.id == id => (Some(own), None),
            Some(Ok(_)) if had_records => (None, Some(Malformed("it is another partition's"))),
            // The manifest of a deleted topic whose name has been reused.
            Some(Ok(_)) => {
                self.note_stray(&name);
                return Ok(());
            }
            Some(Err(cause)) => (None, Some(cause)),
            // Only a log whose creation was cut short may lack a manifest.
            None if !had_records && segments_in(&dir)?.is_empty() => (None, None),
            None => (None, Some(Malformed("the file is missing"))),
        };
        let manifest = own.into_iter().chain(checkpointed).reduce(Manifest::newest);
        self.logs.push(StoredLog {
            name,
            dir,
            manifest: manifest.unwrap_or_else(|| Manifest::empty(id, Offset::ZERO)),
            fault,
            leader_epoch_max: listed.map_or(LeaderEpoch::MAX, |it| it.leader_epoch_max),
            patches: BTreeMap::new(),
        });
        Ok(())
    }
}
