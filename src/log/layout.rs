//! The names of everything in the data directory.

use std::path::{Path, PathBuf};

use crate::wire::Offset;

pub(crate) const FORMAT_FILE: &str = "format";
pub(crate) const METADATA_FILE: &str = "metadata";
/// The last `metadata` that was found to be an old copy, or that `cluster recover` replaced.
pub(crate) const OLD_METADATA_FILE: &str = "metadata.old";
pub(crate) const SUPERBLOCK_FILE: &str = "superblock";
pub(crate) const BALLAST_FILE: &str = "ballast";
pub(crate) const JOURNAL_DIR: &str = "journal";
pub(super) const TRASH_DIR: &str = "trash";
pub(super) const DAMAGED_DIR: &str = "damaged";
pub(crate) const UNSYNCED_FILE: &str = "unsynced";
pub(super) const MANIFEST_FILE: &str = "manifest";
/// An operator creates this file to allow a damaged log to be truncated at the damage.
pub(super) const ACCEPT_LOSS_FILE: &str = "accept-loss";
pub(super) const TORN_MARK: &str = ".torn-";

/// `topic` has passed the check on topic names, so this is one plain path component.
pub(crate) fn partition_dir_name(topic: &str, partition: i32) -> String {
    assert!(
        !topic.contains('/'),
        "topic names are checked before they reach the disk"
    );
    format!("{topic}-{partition}")
}

pub(crate) fn is_partition_dir_name(name: &str) -> bool {
    name.rsplit_once('-')
        .is_some_and(|(_, partition)| partition.parse::<u32>().is_ok())
}

/// Whether this name is created only after `metadata`, in a new data directory.
pub(crate) fn follows_metadata(name: &str) -> bool {
    [SUPERBLOCK_FILE, JOURNAL_DIR].contains(&name) || is_partition_dir_name(name)
}

pub(super) fn segment(dir: &Path, base_offset: Offset) -> PathBuf {
    dir.join(format!("{base_offset:020}.log"))
}

pub(super) fn index(dir: &Path, base_offset: Offset) -> PathBuf {
    dir.join(format!("{base_offset:020}.idx"))
}

pub(super) fn aborts(dir: &Path, last_marker_offset: Offset) -> PathBuf {
    dir.join(format!("{last_marker_offset:020}.aborts"))
}

/// The offset in such a name, also if the file is still temporary.
pub(super) fn aborts_name(name: &str) -> Option<Offset> {
    base_offset(name.trim_end_matches(".new"), ".aborts")
}

/// Where bytes truncated from `byte` onwards are kept.
pub(super) fn torn(dir: &Path, base_offset: Offset, byte: u64) -> PathBuf {
    dir.join(format!("{base_offset:020}{TORN_MARK}{byte:010}"))
}

/// Where the batches from `offset` on are kept when a truncation ends `generation`.
pub(super) fn truncated(dir: &Path, offset: Offset, generation: u32) -> PathBuf {
    dir.join(format!("{offset:020}.truncated-{generation}"))
}

/// The generation in such a name.
pub(super) fn truncated_generation(name: &str) -> Option<u32> {
    name.split_once(".truncated-")?.1.parse().ok()
}

/// A compacted segment that takes the place of `segment` in the manifest with this revision.
pub(super) fn compacted(dir: &Path, segment: Offset, revision: u64) -> PathBuf {
    dir.join(format!("{segment:020}.compacted-{revision}"))
}

/// The segment and revision in such a name.
pub(super) fn compacted_parts(name: &str) -> Option<(Offset, u64)> {
    let (segment, revision) = name.split_once(".compacted-")?;
    Some((base_offset(segment, "")?, revision.parse().ok()?))
}

/// The base offset in a file name with this extension.
pub(super) fn base_offset(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?;
    (digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| digits.parse().ok())?
}

pub(super) fn journal(data_dir: &Path, shard: usize) -> PathBuf {
    data_dir.join(JOURNAL_DIR).join(format!("{shard}.journal"))
}

pub(super) fn journal_shard(name: &str) -> Option<usize> {
    name.strip_suffix(".journal")?.parse().ok()
}

/// Each start of the broker is a new run, so its checkpoints overwrite none it still needs.
pub(super) fn checkpoint(data_dir: &Path, start_count: u64, shard: usize) -> PathBuf {
    data_dir
        .join(JOURNAL_DIR)
        .join(format!("{shard}-{start_count}.checkpoint"))
}

pub(super) fn checkpoint_start_count(name: &str) -> Option<u64> {
    name.trim_end_matches(".new")
        .strip_suffix(".checkpoint")?
        .split_once('-')?
        .1
        .parse()
        .ok()
}
