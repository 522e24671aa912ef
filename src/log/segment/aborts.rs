//! Files that list a log's aborted transactions, each named by its last marker's offset.
//!
//! A file is durable before any manifest refers to it, and is deleted only once none does.

use std::ops::Range;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::scan::Damage;
use crate::codec::{Codec, codec, encoding};
use crate::io::replace_file;
use crate::log::read::seek::take_offline;
use crate::log::{Log, LogError, LogManager, ReadFailure, layout};
use crate::wire::batch::BatchHeader;
use crate::wire::{Offset, ProducerId};

pub(in crate::log) const MAGIC: [u8; 4] = *b"RMab";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AbortedTxn {
    pub(crate) producer_id: ProducerId,
    pub(crate) first_offset: Offset,
    pub(crate) marker_offset: Offset,
}

codec! {
    struct AbortedTxn { producer_id, first_offset, marker_offset }
}

/// Gives the aborted transactions that overlap some offsets, as [`AbortedSet`] has them.
pub(crate) type FindAborted<'a> =
    &'a dyn Fn(Range<Offset>) -> LocalBoxFuture<'a, Result<AbortedSet, LogError>>;

/// Sorted by producer and then by offset.
#[derive(Default)]
pub(crate) struct AbortedSet(Vec<AbortedTxn>);

impl From<Vec<AbortedTxn>> for AbortedSet {
    fn from(mut list: Vec<AbortedTxn>) -> Self {
        list.sort_unstable_by_key(|it| (it.producer_id, it.marker_offset));
        Self(list)
    }
}

impl AbortedSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The transaction that this batch's records belong to, if it is one of these.
    pub(crate) fn owner_of(&self, header: &BatchHeader) -> Option<AbortedTxn> {
        let (producer, offset) = (header.producer_id?, header.base_offset);
        let next =
            (self.0).partition_point(|it| (it.producer_id, it.marker_offset) < (producer, offset));
        let has_records =
            header.is_transactional() && !header.is_control() && header.record_count > 0;
        (self.0.get(next).copied())
            .filter(|it| has_records && it.producer_id == producer && it.first_offset <= offset)
    }
}

pub(in crate::log) fn decode(
    file: Option<Vec<u8>>,
) -> Result<Vec<AbortedTxn>, encoding::Malformed> {
    let bytes = file.ok_or(encoding::Malformed("the file is missing"))?;
    Vec::get(&mut encoding::unseal(&mut &bytes[..], MAGIC)?)
}

impl LogManager {
    pub(crate) async fn save_aborts(
        &self,
        log: &Log,
        name: Offset,
        list: &Vec<AbortedTxn>,
    ) -> Result<(), LogError> {
        let _permit = log.maintenance.take(1).await;
        self.check_writable(log)?;
        let mut bytes = Vec::new();
        encoding::seal(&mut bytes, MAGIC, |out| list.put(out));
        self.check(replace_file(&*self.host, &layout::aborts(&log.dir, name), bytes).await)
    }

    /// A file that is missing or damaged takes the log offline, if it `is_needed` by then.
    pub(crate) async fn load_aborts(
        &self,
        log: &Log,
        name: Offset,
        is_needed: impl FnOnce() -> bool,
    ) -> Result<Vec<AbortedTxn>, LogError> {
        let file = layout::aborts(&log.dir, name);
        let read = self.host.get(file.clone()).await;
        log.check_online()?;
        if !is_needed() {
            return Err(LogError::Busy);
        }
        let decoded = read.map_err(ReadFailure::from).and_then(|bytes| {
            let byte = 0;
            decode(bytes).map_err(|encoding::Malformed(cause)| Damage { file, byte, cause }.into())
        });
        decoded.map_err(|failure| {
            take_offline(log, &failure);
            LogError::Offline
        })
    }

    /// Removes the files named below `offset`, which the log's observer no longer needs.
    pub(crate) async fn remove_aborts(
        self: &Rc<Self>,
        log: &Rc<Log>,
        offset: Offset,
    ) -> Result<(), LogError> {
        let _permit = log.maintenance.take(1).await;
        self.check_writable(log)?;
        let manifest = log.manifest();
        self.flush(log, manifest.segments.end().position, true)
            .await?;
        let on_disk = async {
            manifest.save(&*self.host, &log.dir).await?;
            for file in self.host.list(log.dir.clone()).await?.unwrap_or_default() {
                if layout::aborts_name(&file.name).is_some_and(|name| name < offset) {
                    self.host.remove(log.dir.join(file.name)).await?;
                }
            }
            Ok(())
        };
        self.check(on_disk.await)
    }
}
