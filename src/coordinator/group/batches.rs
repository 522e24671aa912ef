//! Packs changes to groups into batches for `__consumer_offsets`.

use std::rc::Rc;

use bytes::Bytes;

use super::record::{GroupRecord, TOPIC_ID_HEADER};
use crate::replica::ProducerEpoch;
use crate::wire::Output;
use crate::wire::batch::{BatchBuilder, Compression, Marker};
use crate::wire::stored::GroupKey;

/// A batch is closed after the change that takes it past this.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) enum Change {
    /// What one operation did to one group.
    Entries {
        group: Rc<str>,
        at_ms: i64,
        /// The producer, if the records are in a transaction.
        producer: Option<ProducerEpoch>,
        entries: Vec<GroupRecord>,
    },
    /// A transaction marker and its timestamp.
    Marker(Marker, i64),
}

/// Yields one batch at a time, so that only one is in memory.
pub(super) struct Batches {
    changes: std::iter::Peekable<std::vec::IntoIter<Change>>,
    open: Option<(GroupKey, i64, std::vec::IntoIter<GroupRecord>)>,
    /// The producer of the last change opened. A batch has only one producer.
    producer: Option<ProducerEpoch>,
    /// A crash keeps a batch whole or not at all, so a change is split only above this size.
    split_bytes: usize,
}

impl Batches {
    pub(super) fn new(changes: Vec<Change>, split_bytes: usize) -> Self {
        Self {
            changes: changes.into_iter().peekable(),
            open: None,
            producer: None,
            split_bytes,
        }
    }
}

impl Iterator for Batches {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let mut batch = BatchBuilder::new(Compression::None);
        let (mut bytes, mut key_out, mut value_out) = (0, Output::default(), Output::default());
        while bytes < self.split_bytes {
            let Some((key, at_ms, entries)) = &mut self.open else {
                let fits = |next: &Change| match next {
                    Change::Entries { producer, .. } if *producer == self.producer => {
                        bytes < BATCH_BYTES
                    }
                    _ => bytes == 0,
                };
                match self.changes.next_if(fits) {
                    None => break,
                    Some(Change::Marker(marker, at_ms)) => return Some(marker.to_batch(at_ms)),
                    Some(Change::Entries {
                        group,
                        at_ms,
                        producer,
                        entries,
                    }) => {
                        let key = GroupKey {
                            group: group.to_string(),
                            ..GroupKey::default()
                        };
                        (self.open, self.producer) =
                            (Some((key, at_ms, entries.into_iter())), producer);
                    }
                }
                continue;
            };
            let Some(entry) = entries.next() else {
                self.open = None;
                continue;
            };
            key_out.clear();
            value_out.clear();
            entry.write_key(key, &mut key_out);
            let value = entry.write_value(&mut value_out);
            let header = match &entry {
                GroupRecord::Offset {
                    committed: Some(committed),
                    ..
                } => Some((TOPIC_ID_HEADER, Some(&committed.topic_id.0[..]))),
                _ => None,
            };
            let value = value.map(|()| &value_out.bytes[..]);
            batch.push(*at_ms, Some(&key_out.bytes), value, header.as_slice());
            bytes += key_out.bytes.len() + value_out.bytes.len();
        }
        if let Some(ProducerEpoch { id, epoch }) = self.producer {
            batch = batch.producer(id, epoch, -1).transactional();
        }
        (bytes > 0).then(|| batch.finish())
    }
}
