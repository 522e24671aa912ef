//! Finds the aborted batches in one partition's Fetch response, as the Java client does. It uses
//! only what the broker sends, so the verifier checks what an application would see.

use std::cmp::Reverse;
use std::collections::HashSet;

use ringmill::wire::ProducerId;
use ringmill::wire::batch::{BatchError, BatchHeader, Unpacked};
use ringmill::wire::messages::AbortedTransaction;

/// The type in a marker's key, after the version.
const ABORT: [u8; 2] = [0, 0];
const MARKER_BYTES_MAX: usize = 4096;

pub struct Aborts {
    /// The first offset and producer of each aborted transaction not yet reached, the earliest
    /// last.
    upcoming: Vec<(i64, i64)>,
    /// The producers whose aborted transaction has begun and not yet reached its marker.
    open: HashSet<i64>,
}

impl Aborts {
    pub fn new(listed: &[AbortedTransaction]) -> Self {
        let mut upcoming: Vec<_> = (listed.iter())
            .map(|it| (it.first_offset, it.producer_id))
            .collect();
        upcoming.sort_unstable_by_key(|&it| Reverse(it));
        Self {
            upcoming,
            open: HashSet::new(),
        }
    }

    /// Takes each batch in turn. Returns whether it holds aborted records.
    pub fn is_aborted(&mut self, header: &BatchHeader, whole: &[u8]) -> Result<bool, BatchError> {
        while let Some((_, producer)) = self.upcoming.pop_if(|it| it.0 <= header.last_offset().0) {
            self.open.insert(producer);
        }
        let producer_id = ProducerId::to_wire(header.producer_id);
        let is_open = header.is_transactional() && self.open.contains(&producer_id);
        if is_open && header.is_control() && is_abort_marker(whole)? {
            self.open.remove(&producer_id);
        }
        Ok(is_open && !header.is_control())
    }
}

fn is_abort_marker(whole: &[u8]) -> Result<bool, BatchError> {
    let batch = Unpacked::new(whole, MARKER_BYTES_MAX)?;
    let key = batch.records().next().transpose()?.and_then(|it| it.key);
    Ok(key.and_then(|it| it.get(2..4)) == Some(&ABORT))
}
