//! Whether the journals and checkpoints are all there, and as new as the files beside them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::io::{Arena, BLOCK, Host};
use crate::log::checkpoint::Checkpoint;
use crate::log::journal::format::FileHeader;
use crate::log::journal::reader::DATA_LOSS_WARNING;
use crate::log::layout;
use crate::log::superblock::{Superblock, refusal};

/// The files in `journal/`, each with its length and its bytes. A journal's first block will do.
pub(in crate::log) type Files = BTreeMap<PathBuf, (u64, Vec<u8>)>;

#[derive(Default)]
pub(in crate::log) struct Faults {
    /// Acknowledged records may be gone.
    pub(in crate::log) journals: Vec<String>,
    /// Nothing is gone, since the segments were synced before each was written.
    pub(in crate::log) checkpoints: Vec<String>,
}

/// Format 1 has no superblock. But once a start is over, each checkpoint has its journal.
fn journals_of_format_1(data_dir: &Path, files: &Files) -> (u64, usize) {
    let names = files.keys().filter_map(|it| it.file_name()?.to_str());
    let start_counts = names.filter(|name| !name.ends_with(".new"));
    let start_counts = Vec::from_iter(start_counts.filter_map(layout::checkpoint_start_count));
    let (start_count, shards) = (
        start_counts.first().copied().unwrap_or(0),
        start_counts.len(),
    );
    let has_logs = |shard| {
        let file = files.get(&layout::checkpoint(data_dir, start_count, shard));
        file.is_some_and(|(_, it)| Checkpoint::decode(it).is_ok_and(|it| !it.manifests.is_empty()))
    };
    let is_over = start_counts.iter().all(|it| *it == start_count) && (0..shards).any(has_logs);
    (start_count, if is_over { shards } else { 0 })
}

pub(in crate::log) fn faults(data_dir: &Path, superblock: &Superblock, files: &Files) -> Faults {
    let (start_count, shards) = match superblock.start_count {
        _ if superblock.accepts_loss => (0, 0),
        0 => journals_of_format_1(data_dir, files),
        start_count => (start_count, superblock.journals.into()),
    };
    let (mut faults, mut ends) = (Faults::default(), 0u64);
    for shard in 0..shards {
        let path = layout::checkpoint(data_dir, start_count, shard);
        let checkpoint = files.get(&path).map(|(_, bytes)| Checkpoint::decode(bytes));
        let sequence = (checkpoint.iter().flatten().next()).map(|it| it.replay_from.sequence);
        let journal = layout::journal(data_dir, shard);
        let header = match check_header(files.get(&journal), superblock.start_count, sequence) {
            Ok(header) => header,
            Err(fault) => {
                (faults.journals).push(format!("{journal:?} {fault}. {DATA_LOSS_WARNING}"));
                continue;
            }
        };
        ends = ends.saturating_add(header.replay_from.sequence);
        faults.checkpoints.extend(match checkpoint {
            None => Some(format!("{path:?} is missing")),
            Some(Err(cause)) => Some(format!("{path:?} is damaged: {cause}")),
            Some(Ok(_)) => (sequence < Some(header.replay_from.sequence))
                .then(|| format!("{path:?} is older than the files beside it")),
        });
    }
    if shards > 0 && faults.journals.is_empty() && superblock.closed_at > Some(ends) {
        let dir = data_dir.join(layout::JOURNAL_DIR);
        let fault = format!("{dir:?} is older than the files beside it. {DATA_LOSS_WARNING}");
        faults.journals.push(fault);
    }
    faults
}

/// `checkpointed` is the sequence number in the journal's checkpoint.
fn check_header(
    file: Option<&(u64, Vec<u8>)>,
    start_count: u64,
    checkpointed: Option<u64>,
) -> Result<FileHeader, String> {
    let (len, block) = file.ok_or("is missing")?;
    let header = FileHeader::decode(block).map_err(|it| format!("is damaged at byte 0: {it}"))?;
    if header.start_count > start_count {
        Err(format!("is newer than `{}`", layout::SUPERBLOCK_FILE))
    } else if header.start_count < start_count
        || (start_count > 0 && checkpointed > Some(header.checkpoint_begun))
    {
        Err("is older than the files beside it".into())
    } else if *len < header.file_bytes {
        Err(format!("has {len} of its {} bytes", header.file_bytes))
    } else {
        Ok(header)
    }
}

/// Changes nothing. Fails if acknowledged records may be gone, and returns true if no checkpoint is
/// missing, damaged or stale either.
pub(crate) async fn check_journals(
    host: &dyn Host,
    data_dir: &Path,
    superblock: &Superblock,
) -> io::Result<bool> {
    let (dir, mut files) = (data_dir.join(layout::JOURNAL_DIR), Files::new());
    let mut arena = Arena::new(BLOCK, 0);
    for entry in host.list(dir.clone()).await?.unwrap_or_default() {
        let path = dir.join(&entry.name);
        let bytes = if layout::journal_shard(&entry.name).is_some() {
            let file = host.open(path.clone(), false).await?;
            file.read(0, arena.take_blocks(BLOCK)).await?.to_vec()
        } else if layout::checkpoint_start_count(&entry.name).is_some() {
            host.get(path.clone()).await?.unwrap_or_default()
        } else {
            continue;
        };
        files.insert(path, (entry.size, bytes));
    }
    let faults = faults(data_dir, superblock, &files);
    for fault in &faults.checkpoints {
        tracing::warn!("{fault}; recovery will read more");
    }
    match faults.journals.into_iter().next() {
        Some(fault) => Err(refusal(fault)),
        None => Ok(faults.checkpoints.is_empty()),
    }
}
