//! Replays a journal into memory. What it keeps is at most the journal's size.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::rc::Rc;

use futures_util::FutureExt;

use super::segment::read_at;
use super::{StoredLog, naming};
use crate::io::{File, Io, Slice, SliceMut};
use crate::log::journal::Cursor;
use crate::log::journal::format::{Content, Entry};
use crate::log::journal::reader::{Reader, damaged};

/// Its operations are done when first polled, so they need neither an executor nor io_uring.
struct ReadOnly(fs::File, PathBuf);

fn refusal() -> Io<()> {
    Box::pin(async { Err(ErrorKind::ReadOnlyFilesystem.into()) })
}

impl File for ReadOnly {
    fn read(self: Rc<Self>, position: u64, mut buffer: SliceMut) -> Io<Slice> {
        Box::pin(async move {
            let len = read_at(&self.0, &mut buffer, position).map_err(naming(&self.1))?;
            Ok(buffer.freeze().slice(0..len))
        })
    }

    fn write(self: Rc<Self>, _: u64, _: Vec<Slice>, _: bool) -> Io<()> {
        refusal()
    }

    fn sync(self: Rc<Self>) -> Io<()> {
        refusal()
    }

    fn allocate(self: Rc<Self>, _: u64, _: u64) -> Io<()> {
        refusal()
    }

    fn truncate(self: Rc<Self>, _: u64) -> Io<()> {
        refusal()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata().map_err(naming(&self.1))?.len())
    }
}

/// Returns what is wrong with the journal, if anything.
pub(super) fn replay(
    path: PathBuf,
    replay_from: &BTreeMap<u64, Cursor>,
    logs: &mut [StoredLog],
) -> io::Result<Option<String>> {
    let file = fs::File::open(&path).map_err(naming(&path))?;
    let mut logs = BTreeMap::from_iter(logs.iter_mut().map(|log| (log.manifest.id, log)));
    let read_all = async {
        let file = Rc::new(ReadOnly(file, path.clone()));
        let Some(mut reader) = Reader::over(file, path.clone()).await? else {
            return Ok(());
        };
        if let Some(cursor) = replay_from.get(&reader.header.nonce) {
            reader.start_at(*cursor);
        }
        while let Some(write) = reader.next().await? {
            let mut entries = &write[..];
            while !entries.is_empty() {
                let entry = Entry::decode(&mut entries).map_err(|it| damaged(&path, 0, it.0))?;
                if let Some(log) = logs.get_mut(&entry.id) {
                    log.take(&entry);
                }
            }
        }
        reader.damage().map_or(Ok(()), |(count, byte)| {
            let cause = format!("{count} of its synced writes cannot be read");
            Err(damaged(&path, byte, &cause))
        })
    };
    let outcome: io::Result<()> = read_all.now_or_never().expect("no read waits");
    Ok(outcome.err().map(|damage| damage.to_string()))
}

impl StoredLog {
    fn take(&mut self, entry: &Entry<'_>) {
        let manifest = &mut self.manifest;
        let end = manifest.shape.end().position;
        match entry.content {
            _ if entry.generation < manifest.generation => {}
            Content::Mark(offset) => {
                manifest.promised_offset = manifest.promised_offset.max(offset)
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
