//! A replica's size and producers, for the admin APIs.

use super::Replica;
use crate::wire::messages::ProducerState;
use crate::wire::{BrokerId, ErrorCode, Offset, ProducerId};

impl Replica {
    pub(crate) fn size_bytes(&self) -> Result<u64, ErrorCode> {
        self.log().check_online()?;
        Ok(self.log().size_bytes())
    }

    /// How many records each follower of this leader has yet to store.
    pub(crate) fn for_each_follower_lag(&self, mut visit: impl FnMut(BrokerId, i64)) {
        let (start, end) = (self.local_start_offset(), self.log_end_offset());
        self.state.read_leader(|leader, _| {
            for it in &leader.followers {
                visit(
                    it.node(),
                    (end.0 - it.durable.unwrap_or(start).max(start).0).max(0),
                );
            }
        });
    }

    pub(crate) fn describe_producers(&self) -> Result<Vec<ProducerState>, ErrorCode> {
        self.log().check_online()?;
        let producers = self.state.producers.borrow();
        let open_since = |id| self.state.transactions().open_since(ProducerId(id));
        let complete = |it: ProducerState| ProducerState {
            current_txn_start_offset: Offset::to_wire(open_since(it.producer_id)),
            ..it
        };
        Ok(producers.describe().map(complete).collect())
    }
}
