//! Decodes a snapshot of the replica state on its own, for checking a log offline.

use super::producer::quota::ProducerQuota;
use super::producer::state::ProducerStateManager;
use super::replication::leader_epochs::LeaderEpochCache;
use super::txn::index::Transactions;
use crate::codec::Codec;
use crate::codec::encoding::Malformed;
use crate::io::Budget;
use crate::log::offline::Observed;
use crate::wire::Offset;

pub(crate) fn read_snapshot(mut snapshot: &[u8]) -> Result<Observed, Malformed> {
    if snapshot.is_empty() {
        return Ok(Observed::default());
    }
    let _watermarks = <(Offset, Offset)>::get(&mut snapshot)?;
    let epochs = LeaderEpochCache::get(&mut snapshot)?;
    let quota = ProducerQuota::new(Budget::new(usize::MAX), Default::default());
    ProducerStateManager::new(quota).decode(&mut snapshot)?;
    let transactions = Transactions::get(&mut snapshot)?;
    Ok(Observed {
        epochs: epochs.0,
        abort_files: transactions.aborted_in(&(Offset::ZERO..Offset::MAX)).1,
    })
}
