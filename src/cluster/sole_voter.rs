//! A quorum of one: a file of committed records on this node.
//!
//! A commit appends an entry, syncs, and then stores the new length in the
//! file's header. Bytes past that length were never acknowledged; damage
//! before it stops the start-up.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Buf, BufMut};
use futures_util::future::LocalBoxFuture;

use super::{Image, Quorum, Record};
use crate::io::{Host, Put, replace_file};
use crate::log::encoding::{self, Malformed};
use crate::log::layout;

const HEADER_MAGIC: [u8; 4] = *b"RMmd";
const ENTRY_MAGIC: [u8; 4] = *b"RMme";
/// The header has a sector to itself, so rewriting it is atomic.
const HEADER_BYTES: usize = 512;
/// The file is replaced by a snapshot when it has doubled, and grown by at least this.
const SNAPSHOT_SLACK_BYTES: u64 = 64 << 10;

pub(crate) struct SoleVoter {
    host: Rc<dyn Host>,
    path: PathBuf,
    len: u64,
    snapshot_at_len: u64,
    failed: bool,
}

fn header(len: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::seal(&mut bytes, HEADER_MAGIC, |out| out.put_u64(len));
    bytes.resize(HEADER_BYTES, 0);
    bytes
}

fn entry(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::seal(&mut bytes, ENTRY_MAGIC, |out| {
        encoding::put_list(out, records.iter(), |out, record| record.encode(out))
    });
    bytes
}

/// On failure, also the byte at which the unreadable part begins.
fn decode(file: &[u8]) -> Result<Vec<Record>, (usize, Malformed)> {
    let len =
        encoding::unseal(&mut &file[..], HEADER_MAGIC).and_then(|mut body| Ok(body.try_get_u64()?));
    let len = len.map_err(|cause| (0, cause))? as usize;
    let mut entries = file
        .get(HEADER_BYTES..len)
        .ok_or((file.len(), Malformed("it ends too early")))?;
    let mut records = Vec::new();
    while !entries.is_empty() {
        let byte = len - entries.len();
        let entry: Result<Vec<_>, _> = encoding::unseal(&mut entries, ENTRY_MAGIC)
            .and_then(|mut body| encoding::get_list(&mut body, Record::decode));
        records.extend(entry.map_err(|cause| (byte, cause))?);
    }
    Ok(records)
}

impl SoleVoter {
    /// Also returns the records committed so far.
    pub(crate) async fn open(
        host: Rc<dyn Host>,
        data_dir: &Path,
    ) -> io::Result<(Self, Vec<Record>)> {
        let path = data_dir.join(layout::METADATA_FILE);
        let unusable = |fault: String| {
            io::Error::other(format!(
                "{path:?} {fault}. It lists the topics; restore it from a backup"
            ))
        };
        let records = match host.get(path.clone()).await? {
            Some(file) => decode(&file)
                .map_err(|(byte, cause)| unusable(format!("is damaged at byte {byte}: {cause}")))?,
            None if host
                .list(data_dir.join(layout::JOURNAL_DIR))
                .await?
                .is_some() =>
            {
                return Err(unusable("is missing".into()));
            }
            None => Vec::new(),
        };
        // The first commit writes a snapshot, which also syncs what a killed process left unsynced.
        Ok((
            Self {
                host,
                path,
                len: 0,
                snapshot_at_len: 0,
                failed: false,
            },
            records,
        ))
    }

    async fn write(&mut self, records: &[Record], image: &Image) -> io::Result<()> {
        if self.len >= self.snapshot_at_len {
            let entry = entry(&image.snapshot());
            self.len = (HEADER_BYTES + entry.len()) as u64;
            self.snapshot_at_len = 2 * self.len + SNAPSHOT_SLACK_BYTES;
            return replace_file(&*self.host, &self.path, [header(self.len), entry].concat()).await;
        }
        let entry = entry(records);
        let position = self.len;
        self.len += entry.len() as u64;
        self.host
            .put(self.path.clone(), Put::At(position), entry)
            .await?;
        self.host
            .put(self.path.clone(), Put::At(0), header(self.len))
            .await
    }
}

impl Quorum for SoleVoter {
    fn commit<'a>(
        &'a mut self,
        records: &'a [Record],
        image: &'a Image,
    ) -> LocalBoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            // After a failure nobody knows what the file holds, until it is read again.
            if std::mem::replace(&mut self.failed, true) {
                return Err(io::Error::other(
                    "an earlier write failed; fix the disk and restart the broker",
                ));
            }
            self.write(records, image)
                .await
                .inspect_err(|error| tracing::error!(%error, "cannot store metadata"))?;
            self.failed = false;
            Ok(())
        })
    }
}
