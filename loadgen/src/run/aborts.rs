//! Which batches of one partition's Fetch reply are aborted, worked out as the Java client does.
//! It uses only what the broker says, so that the ledger judges what an application would see.

use std::cmp::Reverse;
use std::collections::HashSet;

use ringmill::wire::batch::{BatchError, BatchHeader, Unpacked};
use ringmill::wire::messages::AbortedTransaction;

/// The type in a marker's key, after the version.
const ABORT: [u8; 2] = [0, 0];
const MARKER_BYTES_MAX: usize = 4096;

pub struct Aborts {
    /// The first offset and producer of those yet to begin, the earliest last.
    ahead: Vec<(i64, i64)>,
    /// The producers of those that have begun and not met their marker.
    open: HashSet<i64>,
}

impl Aborts {
    pub fn new(listed: &[AbortedTransaction]) -> Self {
        let mut ahead: Vec<_> = (listed.iter())
            .map(|it| (it.first_offset, it.producer_id))
            .collect();
        ahead.sort_unstable_by_key(|&it| Reverse(it));
        Self {
            ahead,
            open: HashSet::new(),
        }
    }

    /// Takes each batch in turn. Returns whether it holds aborted records.
    pub fn covers(&mut self, header: &BatchHeader, whole: &[u8]) -> Result<bool, BatchError> {
        while let Some((_, producer)) = self.ahead.pop_if(|it| it.0 <= header.last_offset()) {
            self.open.insert(producer);
        }
        let is_open = header.is_transactional() && self.open.contains(&header.producer_id);
        if is_open && header.is_control() && is_abort_marker(whole)? {
            self.open.remove(&header.producer_id);
        }
        Ok(is_open && !header.is_control())
    }
}

fn is_abort_marker(whole: &[u8]) -> Result<bool, BatchError> {
    let batch = Unpacked::new(whole, MARKER_BYTES_MAX)?;
    let key = batch.records().next().transpose()?.and_then(|it| it.key);
    Ok(key.and_then(|it| it.get(2..4)) == Some(&ABORT))
}
