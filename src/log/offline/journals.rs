//! Replays a journal into memory. What it keeps is at most the journal's size.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::FutureExt;

use super::segment::read_at;
use super::{StoredLog, names_in, read_if_there, with_path};
use crate::io::{BLOCK, File, Io, Slice, SliceMut};
use crate::log::journal::Cursor;
use crate::log::journal::format::{Content, Entry};
use crate::log::journal::reader::{Reader, damaged};
use crate::log::layout;
use crate::log::manifest::OLDER_THAN_THE_JOURNAL;
use crate::log::recovery::journals::Files;
use crate::log::superblock::JournalEnds;

/// Its operations are done when first polled, so they need neither an executor nor io_uring.
struct ReadOnly(fs::File, PathBuf);

fn read_only_error() -> Io<()> {
    Box::pin(async { Err(ErrorKind::ReadOnlyFilesystem.into()) })
}

impl File for ReadOnly {
    fn read(self: Rc<Self>, position: u64, mut buffer: SliceMut) -> Io<Slice> {
        Box::pin(async move {
            let len = read_at(&self.0, &mut buffer, position).map_err(with_path(&self.1))?;
            Ok(buffer.freeze().slice(0..len))
        })
    }

    fn write(self: Rc<Self>, _: u64, _: Vec<Slice>, _: bool) -> Io<()> {
        read_only_error()
    }

    fn sync(self: Rc<Self>) -> Io<()> {
        read_only_error()
    }

    fn allocate(self: Rc<Self>, _: u64, _: u64) -> Io<()> {
        read_only_error()
    }

    fn truncate(self: Rc<Self>, _: u64) -> Io<()> {
        read_only_error()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata().map_err(with_path(&self.1))?.len())
    }
}

/// Reads the journals and checkpoints as startup does to check them.
pub(super) fn files(data_dir: &Path) -> io::Result<Files> {
    let (dir, mut files) = (data_dir.join(layout::JOURNAL_DIR), Files::new());
    for name in names_in(&dir)? {
        let path = dir.join(&name);
        if layout::journal_shard(&name).is_some() {
            let (file, mut block) = (fs::File::open(&path), vec![0; BLOCK]);
            let read = file.and_then(|it| Ok((it.metadata()?.len(), read_at(&it, &mut block, 0)?)));
            let (len, filled) = read.map_err(with_path(&path))?;
            block.truncate(filled);
            files.insert(path, (len, block));
        } else if layout::checkpoint_start_count(&name).is_some() {
            let bytes = read_if_there(&path)?.unwrap_or_default();
            files.insert(path, (bytes.len() as u64, bytes));
        }
    }
    Ok(files)
}

/// Returns what is wrong with the journal, if anything.
pub(super) fn replay(
    (data_dir, shard): (&Path, usize),
    replay_from: &BTreeMap<u64, Cursor>,
    logs: &mut [StoredLog],
    ends: &mut JournalEnds,
) -> io::Result<Option<String>> {
    let path = layout::journal(data_dir, shard);
    let file = fs::File::open(&path).map_err(with_path(&path))?;
    let mut logs = BTreeMap::from_iter(logs.iter_mut().map(|log| (log.manifest.id, log)));
    let read_all = async {
        let file = Rc::new(ReadOnly(file, path.clone()));
        let Some(mut reader) = Reader::over(file, path.clone()).await? else {
            return Ok(());
        };
        reader.skip_checkpointed(replay_from);
        while let Some(write) = reader.next().await? {
            let mut entries = &write[..];
            while !entries.is_empty() {
                let entry = Entry::decode(&mut entries).map_err(|it| damaged(&path, 0, it.0))?;
                if let Some(log) = logs.get_mut(&entry.id) {
                    log.take(&entry);
                }
            }
        }
        ends.add(shard, reader.next_sequence());
        reader.damage().map_or(Ok(()), |(count, byte)| {
            let cause = format!("{count} of its writes cannot be read");
            Err(damaged(&path, byte, &cause))
        })
    };
    let outcome: io::Result<()> = read_all.now_or_never().expect("no read waits");
    Ok(outcome.err().map(|damage| damage.to_string()))
}

impl StoredLog {
    fn take(&mut self, entry: &Entry<'_>) {
        let manifest = &mut self.manifest;
        if manifest.generation < entry.generation {
            self.fault.get_or_insert(OLDER_THAN_THE_JOURNAL);
        }
        let end = manifest.segments.end().position;
        match entry.content {
            _ if entry.generation < manifest.generation => {}
            Content::WrittenPosition(_) => {}
            Content::LogWatermarks(mark) => {
                manifest.promised_offset = manifest.promised_offset.max(mark.promised_offset)
            }
            Content::Data(at, bytes) => {
                let is_covered =
                    (at.segment, at.byte + bytes.len() as u64) <= (end.segment, end.byte);
                if !is_covered || entry.generation > manifest.generation {
                    let patches = self.patches.entry(at.segment).or_default();
                    patches.add(at.byte, bytes);
                }
            }
        }
    }
}
